//! Running `git` so that it asks nothing, ends in time, and acts only where it is pointed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, umask, waitid};

use crate::error::{Result, WorktreeError};

/// Room for a large checkout. What takes longer has hung, as a filter may on a dead network.
pub(crate) const MAX_GIT_TIME: Duration = Duration::from_secs(15 * 60);
/// On TERM git removes its lock files.
const STOP_GRACE: Duration = Duration::from_secs(5);
const MAX_OUTPUT_BYTES: usize = 256 << 20;
const MAX_COMPLAINT_BYTES: u64 = 4 << 10;

/// Laid over the user's configuration.
const SETTINGS: &[&str] = &[
    // Nobody is there to answer a hook or unlock a key.
    "core.hooksPath=/dev/null",
    "commit.gpgSign=false",
    "merge.verifySignatures=false",
    // Nothing may stay behind, holding the worktree's lock.
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    // Nothing may reach the user's other branches, their stash or their recorded resolutions.
    "rebase.updateRefs=false",
    "rebase.autoStash=false",
    "merge.autoStash=false",
    "rerere.enabled=false",
    "submodule.recurse=false",
    // `git worktree remove` believes this setting, and would delete what it hides.
    "status.showUntrackedFiles=normal",
    // The ledger is about to say that the commit exists.
    "core.fsync=all",
    "core.quotePath=false",
    "diff.suppressBlankEmpty=false",
];

/// The daemon has the variables of whoever started it, perhaps a git hook. These alone are kept.
const INSTALLATION_VARIABLES: &[&str] =
    &["GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_SYSTEM", "GIT_EXEC_PATH"];

/// One git command.
pub(crate) struct Git<'a> {
    command: Command,
    verb: String,
    lock: Option<&'a File>,
    umask: Option<u32>,
    patience: Duration,
}

struct Ended {
    code: Option<i32>,
    output: Vec<u8>,
    complaint: String,
}

impl<'a> Git<'a> {
    /// In whichever repository holds this folder.
    pub(crate) fn within(folder: &Path) -> Self {
        let mut command = Command::new("git");
        for (name, _) in std::env::vars_os() {
            let is_kept = INSTALLATION_VARIABLES.iter().any(|kept| name == *kept);
            if name.as_bytes().starts_with(b"GIT_") && !is_kept {
                command.env_remove(name);
            }
        }
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0")]);
        command.env("GIT_EDITOR", ":").current_dir("/").arg("-C").arg(folder);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        // A Ctrl-C that is meant for the daemon must not break off a checkout.
        command.process_group(0);
        Self { command, verb: String::new(), lock: None, umask: None, patience: MAX_GIT_TIME }
    }

    /// The lock is git's standard input, so it stays held while git outlives a killed daemon.
    pub(crate) fn holding(self, lock: &'a File) -> Self {
        Self { lock: Some(lock), ..self }
    }

    /// For the files that [`run`](Self::run) makes, in place of this process's.
    pub(crate) fn umask(self, umask: Option<u32>) -> Self {
        Self { umask, ..self }
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn setting(mut self, setting: &str) -> Self {
        self.command.args(["-c", setting]);
        self
    }

    pub(crate) fn args<'w>(mut self, words: impl IntoIterator<Item = &'w str>) -> Self {
        for word in words {
            if self.verb.is_empty() {
                self.verb = word.into();
            }
            self.command.arg(word);
        }
        self
    }

    pub(crate) fn path(mut self, path: &Path) -> Self {
        self.command.arg(path);
        self
    }

    /// For a command that writes. It gets no pipe, which would break when the daemon died.
    #[allow(unsafe_code, reason = "only a hook can give a child a umask of its own")]
    pub(crate) fn run(mut self) -> Result<()> {
        if let Some(mask) = self.umask.map(Mode::from_bits_truncate) {
            let set = move || {
                umask(mask);
                Ok(())
            };
            // SAFETY: between fork and exec it makes one system call, and neither locks nor allocates.
            unsafe { self.command.pre_exec(set) };
        }
        let ended = self.execute(None)?;
        self.output_of(ended).map(drop)
    }

    /// The line that it prints.
    pub(crate) fn line(self) -> Result<String> {
        Ok(text(self.bytes()?))
    }

    /// The same, or nothing if it exits with 1, which is git's "no".
    pub(crate) fn answer(mut self) -> Result<Option<String>> {
        match self.execute(Some(MAX_OUTPUT_BYTES))? {
            Ended { code: Some(1), .. } => Ok(None),
            ended => self.output_of(ended).map(text).map(Some),
        }
    }

    pub(crate) fn printed_path(self) -> Result<PathBuf> {
        let mut bytes = self.bytes()?;
        bytes.pop_if(|last| *last == b'\n');
        Ok(OsString::from_vec(bytes).into())
    }

    /// What it prints under `-z`, for showing and comparing.
    pub(crate) fn entries(self) -> Result<Vec<String>> {
        Ok(String::from_utf8_lossy(&self.bytes()?).split_terminator('\0').map(Into::into).collect())
    }

    pub(crate) fn bytes(mut self) -> Result<Vec<u8>> {
        let ended = self.execute(Some(MAX_OUTPUT_BYTES))?;
        self.output_of(ended)
    }

    /// Its output up to the last `separator` within `limit` bytes, and whether there was more.
    pub(crate) fn head(mut self, limit: usize, separator: u8) -> Result<(String, bool)> {
        let ended = self.execute(Some(limit + 1))?;
        if ended.output.len() <= limit {
            return Ok((String::from_utf8_lossy(&self.output_of(ended)?).into(), false));
        }
        let last = ended.output[..limit].iter().rposition(|byte| *byte == separator);
        Ok((String::from_utf8_lossy(&ended.output[..last.map_or(0, |at| at + 1)]).into(), true))
    }

    fn output_of(&self, ended: Ended) -> Result<Vec<u8>> {
        match ended.code {
            Some(0) => Ok(ended.output),
            _ if ended.complaint.is_empty() => Err(self.failure("it gave no reason")),
            _ => Err(self.failure(ended.complaint)),
        }
    }

    fn failure(&self, said: impl ToString) -> WorktreeError {
        WorktreeError::Git { command: self.verb.clone(), said: said.to_string() }
    }

    fn execute(&mut self, limit: Option<usize>) -> Result<Ended> {
        // In memory, since a daemon may outlive the temporary folder of the shell that started it.
        let complaints = memfd_create("git", MemfdFlags::CLOEXEC).map_err(|it| self.failure(it))?;
        let complaints = File::from(complaints);
        match self.spawn(limit.is_some(), &complaints) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(WorktreeError::NoGit),
            spawned => spawned
                .and_then(|child| finish(child, limit.unwrap_or(0), self.patience, complaints))
                .map_err(|error| self.failure(error)),
        }
    }

    fn spawn(&mut self, is_read: bool, complaints: &File) -> io::Result<Child> {
        let input = self.lock.map(File::try_clone).transpose()?.map_or(Stdio::null(), Stdio::from);
        let output = if is_read { Stdio::piped() } else { Stdio::null() };
        self.command.stdin(input).stdout(output).stderr(complaints.try_clone()?).spawn()
    }
}

fn finish(
    mut child: Child,
    limit: usize,
    patience: Duration,
    mut complaints: File,
) -> io::Result<Ended> {
    let (group, pipe, mut output) = (Pid::from_child(&child), child.stdout.take(), Vec::new());
    // The child is reaped only after the timer has ended, so its id cannot be another's meanwhile.
    let watched = thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let timer = thread::Builder::new().spawn_scoped(scope, move || {
            let is_late = ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout);
            if is_late {
                let _ = kill_process_group(group, Signal::TERM);
                let _ = ended.recv_timeout(STOP_GRACE);
                let _ = kill_process_group(group, Signal::KILL);
            }
            is_late
        })?;
        pipe.map(|pipe| pipe.take(limit as u64).read_to_end(&mut output)).transpose()?;
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        retry_on_intr(|| waitid(WaitId::Pid(group), options))?;
        drop(running);
        match timer.join() {
            Ok(false) => Ok(()),
            _ => Err(io::Error::other(format!("it was stopped after {patience:?}"))),
        }
    });
    let code = child.wait()?.code();
    watched?;
    let mut complaint = Vec::new();
    complaints.rewind()?;
    complaints.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint)?;
    Ok(Ended { code, output, complaint: text(complaint) })
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(bytes.trim_ascii()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_that_hangs_is_stopped_with_its_children() {
        let mut git = Git::within(Path::new("/")).setting("alias.hang=!sleep 600").args(["hang"]);
        git.patience = Duration::from_millis(200);
        // The read ends only once `sleep`, which shares the pipe, is dead too.
        let error = git.line().unwrap_err().to_string();
        assert_eq!(error, "`git hang` failed: it was stopped after 200ms");
    }
}
