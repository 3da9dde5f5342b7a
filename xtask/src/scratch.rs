//! A Dogwatch home in a scratch folder, and a daemon of our own in it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use procfs::process::Process;

use crate::Result;
use crate::child::{confined, read, until};

/// What every daemon of a home has written to its standard error.
pub(crate) const LOG: &str = "serve.log";

/// The folder is also the working folder of every client, and so of their tasks.
pub(crate) struct Home {
    program: PathBuf,
    folder: PathBuf,
    variables: Vec<(String, String)>,
}

/// Dropping it is a `kill -9`.
pub(crate) struct Daemon {
    home: Home,
    child: Child,
}

impl Home {
    /// Writes `config` to the folder's `config.toml`.
    pub(crate) fn new(program: &Path, folder: &Path, config: &str) -> Result<Self> {
        let program = program
            .canonicalize()
            .map_err(|error| format!("cannot find `{}`: {error}", program.display()))?;
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        fs::write(folder.join("config.toml"), config)?;
        Ok(Self { program, folder: folder.to_owned(), variables: Vec::new() })
    }

    /// Sets a variable for the daemon and every client.
    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A client, which never starts a daemon.
    pub(crate) fn dogwatch(&self, arguments: &[&str]) -> Command {
        let mut command = confined(&self.program, &self.folder);
        command.args(arguments).env("DOGWATCH_HOME", &self.folder).env("DOGWATCH_AUTOSTART", "0");
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Starts a daemon, and leaves the waiting and the killing to the caller.
    pub(crate) fn spawn_daemon(&self) -> Result<Child> {
        let log = File::options().create(true).append(true).open(self.path(LOG))?;
        Ok(self.dogwatch(&["serve"]).stdout(Stdio::null()).stderr(log).spawn()?)
    }

    /// Starts a daemon, and returns as soon as it listens.
    pub(crate) fn serve(self) -> Result<Daemon> {
        let mut daemon = Daemon { child: self.spawn_daemon()?, home: self };
        let (log, socket) = (daemon.home.path(LOG), daemon.home.path("dogwatch.sock"));
        until("the daemon listens", || match daemon.child.try_wait()? {
            Some(status) => Err(format!("`serve`: {status}: {}", fs::read_to_string(&log)?).into()),
            None => Ok(UnixStream::connect(&socket).is_ok()),
        })?;
        Ok(daemon)
    }
}

impl Daemon {
    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    /// What a client with these arguments prints. It must succeed.
    pub(crate) fn ask(&self, arguments: &[&str]) -> Result<String> {
        read(&mut self.home.dogwatch(arguments))
    }

    /// How many tasks have this status.
    pub(crate) fn count(&self, status: &str) -> Result<usize> {
        let overview: serde_json::Value = serde_json::from_str(&self.ask(&["status", "--json"])?)?;
        Ok(overview["counts"][status].as_u64().unwrap_or(0).try_into()?)
    }

    pub(crate) fn process(&self) -> Result<Process> {
        Ok(Process::new(self.child.id().cast_signed())?)
    }

    pub(crate) fn shut_down(mut self) -> Result {
        self.ask(&["shutdown"])?;
        until("the daemon leaves", || Ok(self.child.try_wait()?.is_some()))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
