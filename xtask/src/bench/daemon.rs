//! A daemon of our own, in a scratch home.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use procfs::process::Process;

use super::programs::{Program, read, until};
use super::{Bench, Result};

/// Dropping it is a `kill -9`.
pub(super) struct Daemon<'a> {
    bench: &'a Bench,
    home: &'a Path,
    child: Child,
}

impl<'a> Daemon<'a> {
    /// Returns as soon as it listens.
    pub(super) fn start(bench: &'a Bench, home: &'a Path, slots: u64) -> Result<Self> {
        fs::write(home.join("config.toml"), format!("[dispatch]\nmax_concurrent = {slots}\n"))?;
        let log = home.join("serve.log");
        let mut serve = dogwatch(bench, home)?;
        let child = serve.arg("serve").stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
        let mut daemon = Self { bench, home, child };
        until("the daemon listens", || match daemon.child.try_wait()? {
            Some(status) => Err(format!("`serve`: {status}: {}", fs::read_to_string(&log)?).into()),
            None => Ok(UnixStream::connect(home.join("dogwatch.sock")).is_ok()),
        })?;
        Ok(daemon)
    }

    /// What a client with these arguments prints.
    pub(super) fn ask(&self, arguments: &[&str]) -> Result<String> {
        read(dogwatch(self.bench, self.home)?.args(arguments))
    }

    /// How many tasks have this status.
    pub(super) fn count(&self, status: &str) -> Result<usize> {
        let overview: serde_json::Value = serde_json::from_str(&self.ask(&["status", "--json"])?)?;
        Ok(overview["counts"][status].as_u64().unwrap_or(0).try_into()?)
    }

    pub(super) fn process(&self) -> Result<Process> {
        Ok(Process::new(self.child.id().cast_signed())?)
    }

    pub(super) fn shut_down(mut self) -> Result {
        self.ask(&["shutdown"])?;
        until("the daemon leaves", || Ok(self.child.try_wait()?.is_some()))
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn dogwatch(bench: &Bench, home: &Path) -> Result<Command> {
    let mut command = bench.programs.command(Program::Dogwatch, home)?;
    command.env("DOGWATCH_HOME", home).env("DOGWATCH_AUTOSTART", "0");
    Ok(command)
}
