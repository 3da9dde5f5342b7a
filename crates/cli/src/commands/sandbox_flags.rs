//! The flags that confine a task.

use std::path::{self, Path};

use clap::Args;
use runtime::Sandbox;

const SANDBOX: &str = "The sandbox (each flag implies --sandbox)";

#[derive(Args, Default)]
#[group(skip)]
pub(super) struct SandboxFlags {
    /// Let it write only its folder, and hide your home and your secret variables from it
    #[arg(long, help_heading = SANDBOX)]
    sandbox: bool,
    /// Let it write this folder or file too; may be repeated
    #[arg(long, value_name = "DIR", value_parser = path, help_heading = SANDBOX)]
    allow_write: Vec<String>,
    /// Let it read this folder or file too; may be repeated
    #[arg(long, value_name = "DIR", value_parser = path, help_heading = SANDBOX)]
    allow_read: Vec<String>,
    /// Give it this variable even if it looks like a secret; may be repeated
    #[arg(long, value_name = "NAME", help_heading = SANDBOX)]
    allow_env: Vec<String>,
    /// Let it add prompts for this agent, or for team:NAME; may be repeated
    #[arg(long, value_name = "A", help_heading = SANDBOX)]
    allow_agent: Vec<String>,
    /// Give it no network, not even this machine's loopback
    #[arg(long, help_heading = SANDBOX)]
    no_network: bool,
}

impl SandboxFlags {
    pub(super) fn into_sandbox(self) -> Option<Sandbox> {
        let mut sandbox = Sandbox::default();
        (sandbox.allow_write, sandbox.allow_read) = (self.allow_write, self.allow_read);
        (sandbox.allow_env, sandbox.allow_agent) = (self.allow_env, self.allow_agent);
        sandbox.no_network = self.no_network;
        (self.sandbox || sandbox != Sandbox::default()).then_some(sandbox)
    }
}

/// A relative path starts from where the command is typed. Whether it exists is found at the start,
/// since an earlier task may make it.
fn path(text: &str) -> Result<String, String> {
    if Path::new(text).starts_with("~") {
        return Ok(text.into());
    }
    let absolute = path::absolute(text).map_err(|error| error.to_string())?;
    absolute.into_os_string().into_string().map_err(|_| "its path is not UTF-8".into())
}
