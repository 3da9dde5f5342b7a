//! The flags of `dogwatch mcp` that an agent's config may hold.

use clap::Parser;

#[derive(Parser)]
pub(crate) struct Allowances {
    /// Let subtasks be shell lines and have checks; they run outside the agent's sandbox
    #[arg(long)]
    pub(crate) allow_shell: bool,
    /// Let subtasks go to this agent or `team:NAME`, besides the task's own; may be repeated
    #[arg(long, value_name = "A")]
    pub(crate) allow_agent: Vec<String>,
}

/// Checks the `mcp` flags in an agent's config. Bad ones would otherwise leave the agent without
/// tools, and nobody would be told.
pub(super) fn check(flags: &[String]) -> Result<(), String> {
    let words = ["mcp"].into_iter().chain(flags.iter().map(String::as_str));
    Allowances::try_parse_from(words).map(drop).map_err(|_| {
        let flags = flags.join(" ");
        format!("`dogwatch mcp` takes `--allow-shell` and `--allow-agent NAME`, not `{flags}`")
    })
}
