//! A task-spooler server of our own, on a socket in a scratch folder.

use std::path::Path;
use std::process::Command;

use crate::Result;
use crate::child::{confined, read};

/// Dropping it ends the server.
pub(super) struct Spooler<'a>(&'a Path);

impl<'a> Spooler<'a> {
    pub(super) fn start(folder: &'a Path, slots: u64) -> Result<Self> {
        let spooler = Self(folder);
        spooler.ask(&["-S", &slots.to_string()])?;
        Ok(spooler)
    }

    /// What a client with these arguments prints.
    pub(super) fn ask(&self, arguments: &[&str]) -> Result<String> {
        read(self.command("tsp").args(arguments))
    }

    /// A command from which `tsp` reaches this server.
    pub(super) fn command(&self, program: &str) -> Command {
        let mut command = confined(program, self.0);
        command.env("TS_SOCKET", self.0.join("socket")).env("TS_MAXFINISHED", "1000000");
        command
    }

    /// The exit code of each job, once all have ended.
    pub(super) fn exit_codes(&self) -> Result<Option<Vec<String>>> {
        let code = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_id, "finished", _output, code, ..] => Some(code.to_owned()),
            _ => None,
        };
        Ok(self.ask(&["-l"])?.lines().skip(1).map(code).collect())
    }
}

impl Drop for Spooler<'_> {
    fn drop(&mut self) {
        let _ = self.ask(&["-K"]);
    }
}
