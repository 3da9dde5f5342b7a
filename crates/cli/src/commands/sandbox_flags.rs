//! The flags that confine a task.

use std::path::{self, Path, PathBuf};

use clap::Args;
use runtime::Sandbox;

use crate::error::{Error, Result};

const SANDBOX: &str = "The sandbox (each flag implies --sandbox)";

#[derive(Args, Default)]
#[group(skip)]
pub(super) struct SandboxFlags {
    /// Let it write only its folder, and hide your home and your secret variables from it
    #[arg(long, help_heading = SANDBOX)]
    sandbox: bool,
    /// Let it write this folder or file too; may be repeated
    #[arg(long, value_name = "DIR", help_heading = SANDBOX)]
    allow_write: Vec<PathBuf>,
    /// Let it read this folder or file too; may be repeated
    #[arg(long, value_name = "DIR", help_heading = SANDBOX)]
    allow_read: Vec<PathBuf>,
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
    /// Has its relative paths start from this folder, and not from the current one.
    pub(super) fn start_from(&mut self, root: &Path) {
        let paths = self.allow_write.iter_mut().chain(&mut self.allow_read);
        for path in paths.filter(|path| !path.starts_with("~")) {
            *path = root.join(&path);
        }
    }

    pub(super) fn into_sandbox(self) -> Result<Option<Sandbox>> {
        let mut sandbox = Sandbox::default();
        sandbox.allow_write =
            self.allow_write.iter().map(|it| absolute(it)).collect::<Result<_>>()?;
        sandbox.allow_read =
            self.allow_read.iter().map(|it| absolute(it)).collect::<Result<_>>()?;
        (sandbox.allow_env, sandbox.allow_agent) = (self.allow_env, self.allow_agent);
        sandbox.no_network = self.no_network;
        Ok((self.sandbox || sandbox != Sandbox::default()).then_some(sandbox))
    }
}

/// Makes a path absolute, unless it starts with `~`. Whether it exists is found at the start, since
/// an earlier task may make it.
fn absolute(path: &Path) -> Result<String> {
    let refuse = |why: &str| Error::Usage(format!("cannot allow `{}`: {why}", path.display()));
    let absolute = if path.starts_with("~") { Ok(path.into()) } else { path::absolute(path) };
    let absolute = absolute.map_err(|error| refuse(&error.to_string()))?;
    absolute.into_os_string().into_string().map_err(|_| refuse("its path is not UTF-8"))
}
