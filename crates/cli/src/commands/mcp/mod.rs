//! `mcp`: a run's own part of the API, as tools for its agent.
//!
//! Every request bears the run's token, so the daemon confines it to that run's task.

mod arguments;
mod protocol;
mod tools;

use clap::{Args, Parser};
use tokio::task::LocalSet;

use super::worker::Holder;
use crate::client::Client;
use crate::error::{Exit, Result};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    holder: Holder,
    #[command(flatten)]
    allowances: Allowances,
}

#[derive(Parser)]
struct Allowances {
    /// Let subtasks be shell lines and have checks; they run outside the agent's sandbox
    #[arg(long)]
    allow_shell: bool,
    /// Let subtasks go to this agent or `team:NAME`, besides the task's own; may be repeated
    #[arg(long, value_name = "A")]
    allow_agent: Vec<String>,
}

/// Checks the `mcp` flags in an agent's config. Bad ones would otherwise leave the agent without
/// tools, and nobody would be told.
pub(crate) fn check_flags(flags: &[String]) -> Result<(), String> {
    let words = ["mcp"].into_iter().chain(flags.iter().map(String::as_str));
    Allowances::try_parse_from(words).map(drop).map_err(|_| {
        let flags = flags.join(" ");
        format!("`dogwatch mcp` takes `--allow-shell` and `--allow-agent NAME`, not `{flags}`")
    })
}

pub(super) async fn serve(options: Options, client: &Client) -> Result {
    let tools = tools::Tools {
        client: Client::new(client.home().clone()),
        token: options.holder.token()?,
        allows_shell: options.allowances.allow_shell,
        allowed_agents: options.allowances.allow_agent,
    };
    LocalSet::new().run_until(protocol::serve(tools)).await.map(|()| Exit::Fine)
}
