//! A scratch home with a daemon of its own, for tests that go through the binary.
//!
//! Include it with `#[path = "../support/mod.rs"] mod support;`.
#![allow(dead_code, reason = "each test binary uses its own part of this")]

mod http;
mod process;
mod pty;
mod sweep;
pub(crate) mod tcp;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub(crate) use process::{Finished, Running};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_dogwatch");

/// Generous, for a busy machine. Only a test that fails waits this long.
pub(crate) const DEADLINE: Duration = Duration::from_secs(90);

/// Commits what is staged, if anything. A scratch home has no identity for git.
pub(crate) const COMMIT: &str =
    "git -c user.name=Tester -c user.email=tester@example.com commit -q --allow-empty";

/// A home, and a working folder beside it. The first command starts a daemon, unless the test has
/// called [`serve`](Self::serve). Dropping it kills all that it started, runs included.
pub(crate) struct Scratch {
    root: TempDir,
    home: PathBuf,
    autostart: bool,
    /// The user that its programs run as, with a copy of the binary, if that is not the test's own.
    user: Option<u32>,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self::with_home("home")
    }

    pub(crate) fn with_config(config: &str) -> Self {
        let scratch = Self::new();
        scratch.configure(config);
        scratch
    }

    /// The home is this path below the scratch folder, and does not exist yet.
    pub(crate) fn with_home(home: impl AsRef<Path>) -> Self {
        let root = tempfile::Builder::new().prefix("dogwatch-").tempdir().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        Self { home: root.path().join(home), root, autostart: true, user: None }
    }

    /// Has its programs run as a user who is not root, even if the test is root's.
    pub(crate) fn unprivileged() -> Self {
        const NOBODY: u32 = 65534;
        let mut scratch = Self::new();
        if rustix::process::geteuid().is_root() {
            scratch.user = Some(NOBODY);
            let copy = scratch.binary();
            fs::create_dir(copy.parent().unwrap()).unwrap();
            // By another process: a descriptor of ours could leak into a fork, and make it "busy".
            let copy_it = || Command::new("cp").arg(BINARY).arg(&copy).status().map(drop);
            fs::hard_link(BINARY, &copy).or_else(|_| copy_it()).unwrap();
            fs::DirBuilder::new().mode(0o700).create(&scratch.home).unwrap();
            for folder in [scratch.root.path(), &scratch.home, &scratch.path("")] {
                std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        scratch
    }

    fn binary(&self) -> PathBuf {
        self.user.map_or(BINARY.into(), |_| self.root.path().join("programs/dogwatch"))
    }

    /// For tests that start and kill each daemon themselves.
    pub(crate) fn without_autostart(mut self) -> Self {
        self.autostart = false;
        self
    }

    pub(crate) fn home(&self) -> &Path {
        &self.home
    }

    /// A path in the folder that commands, and so tasks, run in.
    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Empty if there is no such file yet.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn configure(&self, config: impl AsRef<[u8]>) {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.home).unwrap();
        fs::write(self.home.join("config.toml"), config).unwrap();
    }

    /// The binary, with nothing of the test's own environment but `PATH`. Tasks find it on theirs.
    pub(crate) fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.program(self.binary());
        command.args(arguments);
        command
    }

    /// Another program in the same surroundings, such as a shell that calls `dogwatch`.
    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut path = self.binary().parent().unwrap().as_os_str().to_owned();
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.root.path())
            .env(sweep::MARK, self.root.path())
            .env("DOGWATCH_HOME", &self.home)
            .env("DOGWATCH_AUTOSTART", if self.autostart { "1" } else { "0" })
            .stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub(crate) fn spawn(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.command(arguments))
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).finish()
    }

    /// Runs a shell line, in which `dogwatch` is the binary under test.
    pub(crate) fn shell(&self, line: &str) -> Finished {
        Running::start(self.program("sh").args(["-c", line])).finish()
    }

    /// Makes the working folder a repository, with one empty commit on `main`.
    #[track_caller]
    pub(crate) fn make_repository(&self) {
        self.shell(&format!("git init -qb main && {COMMIT} -m First")).exits(0);
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, arguments: &[&str]) -> String {
        self.run(arguments).exits(0).stdout
    }

    /// What a command that must succeed prints with `--json`.
    #[track_caller]
    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        self.run(&[&["--json"], arguments].concat()).exits(0).json()
    }

    /// Adds a task, and gives its id.
    #[track_caller]
    pub(crate) fn add(&self, arguments: &[&str]) -> String {
        self.ok(&[&["add"], arguments].concat()).trim().to_owned()
    }

    #[track_caller]
    pub(crate) fn task(&self, id: &str) -> Value {
        self.json(&["show", id])
    }

    /// The kinds of a task's events, in order.
    #[track_caller]
    pub(crate) fn event_kinds(&self, id: &str) -> Vec<String> {
        let events = self.json(&["events", id]);
        column(&events, "kind").iter().map(|kind| kind.as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub(crate) fn await_status(&self, id: &str, status: &str) {
        eventually(&format!("task {id} is {status}"), || self.task(id)["status"] == status);
    }

    #[track_caller]
    pub(crate) fn await_file(&self, name: &str) {
        eventually(&format!("{name} exists"), || self.path(name).exists());
    }

    /// Starts a daemon in the foreground, and returns once it answers.
    #[track_caller]
    pub(crate) fn serve(&self) -> Running {
        let daemon = self.spawn(&["serve"]);
        daemon.await_stderr("listening on");
        daemon
    }

    /// The daemon that answers just now. Asking starts none.
    pub(crate) fn daemon(&self) -> Option<Pid> {
        let mut status = self.command(&["status", "--json"]);
        let status = Running::start(status.env("DOGWATCH_AUTOSTART", "0")).finish();
        let pid = || status.json()["daemon"]["pid"].as_i64()?.try_into().ok();
        Pid::from_raw((status.code == Some(0)).then(pid)??)
    }

    #[track_caller]
    pub(crate) fn signal_daemon(&self, signal: Signal) {
        kill_process(self.daemon().expect("no daemon is running"), signal).unwrap();
    }

    /// `kill -9`, and returns once the daemon is dead.
    #[track_caller]
    pub(crate) fn kill_daemon(&self) {
        let daemon = self.daemon().expect("no daemon is running");
        kill_process(daemon, Signal::KILL).unwrap();
        eventually("the daemon is dead", || !is_alive(daemon));
    }

    /// `kill -9` to the daemon, every keeper and every task, as in a power cut.
    pub(crate) fn kill_everything(&self) {
        self.kill_daemon();
        // Stopped first, so that no keeper lives to record its task's death.
        self.processes().into_iter().for_each(|pid| _ = kill_process(pid, Signal::STOP));
        sweep::kill_processes_of(self.root.path());
        eventually("nothing is left", || self.processes().is_empty());
    }

    /// The live processes of this scratch: clients, daemons, keepers and tasks.
    pub(crate) fn processes(&self) -> Vec<Pid> {
        sweep::processes_of(self.root.path())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        sweep::kill_processes_of(self.root.path());
    }
}

/// A shell line that waits until a file exists, so that the test decides when a task ends.
pub(crate) fn until_exists(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.05; done")
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let (began, mut delay) = (Instant::now(), Duration::from_millis(2));
    while !holds() {
        assert!(began.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(delay);
        delay = (delay * 2).min(Duration::from_millis(50));
    }
}

/// A zombie is not alive, once all of its threads have ended and so let go of its files.
pub(crate) fn is_alive(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()));
    status.is_ok_and(|status| !(status.contains("State:\tZ") && status.contains("Threads:\t1\n")))
}

/// One field of each object in a JSON array.
pub(crate) fn column(array: &Value, field: &str) -> Vec<Value> {
    array.as_array().unwrap().iter().map(|object| object[field].clone()).collect()
}
