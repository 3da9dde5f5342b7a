//! Running `git` so that it asks nothing, ends in time, and acts only where it is pointed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use dispatch_state::Environment;
use process_group::{Options, Stdout};
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::process::umask;
use tokio::process::Command;

use crate::error::{Result, WorktreeError};

/// Room for a large checkout. What takes longer has hung, as a filter may on a dead network.
pub(crate) const MAX_GIT_TIME: Duration = Duration::from_secs(15 * 60);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_STDERR_BYTES: u64 = 4 << 10;

/// Laid over the user's configuration.
const SETTINGS: &[&str] = &[
    // Signing is asked for where it is wanted.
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

/// With one of these, git would act on the submitter's checkout.
pub(crate) const CHECKOUT_VARIABLES: &[&str] = &[
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

pub(crate) const WAS_KILLED: &str = "it was killed";

/// One git command.
pub(crate) struct Git<'a> {
    command: Command,
    verb: String,
    lock: Option<&'a File>,
    input: Vec<u8>,
    marker: Option<PathBuf>,
    umask: Option<u32>,
    timeout: Duration,
}

impl<'a> Git<'a> {
    /// In whichever repository holds this folder, with the submitter's variables. It runs no hook.
    pub(crate) fn within(folder: &Path, variables: &Environment) -> Self {
        Self::with_hooks(folder, variables).setting("core.hooksPath=/dev/null")
    }

    pub(crate) fn with_hooks(folder: &Path, variables: &Environment) -> Self {
        let mut command = Command::new("git");
        let own = ["PATH", "HOME"].into_iter().filter_map(|it| Some((it, std::env::var_os(it)?)));
        command.env_clear().envs(own).envs(variables.iter().filter(|(name, _)| is_harmless(name)));
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0")]);
        command.env("GIT_EDITOR", ":").current_dir("/").arg("-C").arg(folder);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        let (verb, input, timeout) = (String::new(), Vec::new(), MAX_GIT_TIME);
        Self { command, verb, lock: None, input, marker: None, umask: None, timeout }
    }

    /// In the checkout at `top`. Were its `.git` missing, a search would find some repository further up.
    pub(crate) fn pinned_to(self, top: &Path) -> Self {
        self.env("GIT_DIR", top.join(".git")).env("GIT_WORK_TREE", top)
    }

    /// The lock is git's standard input, so it stays held while git outlives a killed daemon.
    pub(crate) fn holding(self, lock: &'a File) -> Self {
        Self { lock: Some(lock), ..self }
    }

    /// Its standard input, which reaches it through the lock that it [holds](Self::holding).
    pub(crate) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// A file that [`run`](Self::run) leaves behind if git is killed. Its lock files are no older.
    pub(crate) fn marking(self, marker: PathBuf) -> Self {
        Self { marker: Some(marker), ..self }
    }

    /// For the files that [`run`](Self::run) makes, in place of this process's.
    pub(crate) fn umask(self, umask: Option<u32>) -> Self {
        Self { umask, ..self }
    }

    pub(crate) fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn setting(mut self, setting: impl AsRef<OsStr>) -> Self {
        self.command.arg("-c").arg(setting);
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

    pub(crate) fn path(mut self, path: impl AsRef<OsStr>) -> Self {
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
        // One that is there already is that of an earlier git, and stays.
        let marker = self.marker.take().filter(|marker| File::create_new(marker).is_ok());
        let ended = self.execute(Stdout::Discard)?;
        if let Some(marker) = marker.filter(|_| ended.status.code().is_some()) {
            let _ = std::fs::remove_file(marker);
        }
        self.output_of(ended).map(drop)
    }

    /// The line that it prints.
    pub(crate) fn line(self) -> Result<String> {
        Ok(text(self.bytes()?))
    }

    /// The same, or nothing if it exits with 1, which is git's "no".
    pub(crate) fn answer(mut self) -> Result<Option<String>> {
        match self.execute(Stdout::CloseAfter(MAX_OUTPUT_BYTES))? {
            ended if ended.status.code() == Some(1) => Ok(None),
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

    /// The paths that it prints under `-z`, exactly.
    pub(crate) fn paths(self) -> Result<Vec<PathBuf>> {
        Ok(split_paths(&self.bytes()?))
    }

    pub(crate) fn bytes(mut self) -> Result<Vec<u8>> {
        let ended = self.execute(Stdout::CloseAfter(MAX_OUTPUT_BYTES))?;
        self.output_of(ended)
    }

    /// Its output up to the last `separator` within `limit` bytes, and whether there was more.
    pub(crate) fn head(mut self, limit: usize, separator: u8) -> Result<(String, bool)> {
        let ended = self.execute(Stdout::CloseAfter(limit as u64 + 1))?;
        if ended.stdout.len() <= limit {
            return Ok((String::from_utf8_lossy(&self.output_of(ended)?).into(), false));
        }
        let last = ended.stdout[..limit].iter().rposition(|byte| *byte == separator);
        Ok((String::from_utf8_lossy(&ended.stdout[..last.map_or(0, |at| at + 1)]).into(), true))
    }

    fn output_of(&self, ended: Output) -> Result<Vec<u8>> {
        match text(ended.stderr) {
            _ if ended.status.success() => Ok(ended.stdout),
            _ if ended.status.code().is_none() => Err(self.failure(WAS_KILLED)),
            reason if reason.is_empty() => Err(self.failure("it gave no reason")),
            reason => Err(self.failure(reason)),
        }
    }

    fn failure(&self, said: impl ToString) -> WorktreeError {
        WorktreeError::Git { command: self.verb.clone(), said: said.to_string() }
    }

    fn execute(&mut self, stdout: Stdout) -> Result<Output> {
        self.try_execute(stdout).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => WorktreeError::NoGit,
            _ => self.failure(error),
        })
    }

    fn try_execute(&mut self, stdout: Stdout) -> io::Result<Output> {
        // In memory, since a daemon may outlive the temporary folder of the shell that started it.
        let mut errors = File::from(memfd_create("git", MemfdFlags::CLOEXEC)?);
        if let Some(mut lock) = self.lock.filter(|_| !self.input.is_empty()) {
            lock.set_len(0).and_then(|()| lock.rewind())?;
            lock.write_all(&self.input).and_then(|()| lock.rewind())?;
        }
        let input = self.lock.map(File::try_clone).transpose()?.map_or(Stdio::null(), Stdio::from);
        self.command.stdin(input).stderr(errors.try_clone()?);
        // A timeout sends TERM first, on which git removes its lock files.
        let options = Options { stdout, timeout: Some(self.timeout), ..Options::default() };
        let mut output = process_group::run_blocking(&mut self.command, options)?;
        errors.rewind()?;
        errors.take(MAX_STDERR_BYTES).read_to_end(&mut output.stderr)?;
        Ok(output)
    }
}

pub(crate) fn split_paths(list: &[u8]) -> Vec<PathBuf> {
    let paths = list.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

pub(crate) fn join_paths<'p>(paths: impl IntoIterator<Item = &'p PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}

/// False for a variable that would point git elsewhere, or change what it prints or takes.
fn is_harmless(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let others = ["GIT_DIFF_OPTS", "GIT_NAMESPACE", "GIT_REFLOG_ACTION", "GIT_SEQUENCE_EDITOR"];
    !(CHECKOUT_VARIABLES.iter().chain(&others).any(|it| name == *it)
        || name.starts_with("GIT_TRACE")
        || name.ends_with("_PATHSPECS"))
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(bytes.trim_ascii()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_that_hangs_is_stopped() {
        let mut git = Git::within(Path::new("/"), &Environment::default())
            .setting("alias.hang=!sleep 600")
            .args(["hang"]);
        git.timeout = Duration::from_millis(200);
        let error = git.line().unwrap_err().to_string();
        assert_eq!(error, "`git hang` failed: it was stopped after 200ms");
    }
}
