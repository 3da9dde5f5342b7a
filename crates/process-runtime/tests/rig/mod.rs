//! A runtime in a scratch folder, and ways to wait for real processes.
#![allow(dead_code, reason = "each test program uses a part")]

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dispatch_state::{Exit, Failure, Run};
use process_runtime::{Builder, Keeper, ProcessRuntime};
use runtime::{Command, Launch, Probe, Runtime, Stop, Supervisor};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

pub(crate) const KEEPER: &str = env!("CARGO_BIN_EXE_dogwatch-keeper");
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// Defines `gate NAME`, which waits for that file, or for the scratch folder to go.
pub(crate) const PRELUDE: &str =
    r#"gate() { while [ ! -e "$1" ]; do [ -d "$PWD" ] || exit 99; sleep 0.05; done; }; "#;

pub(crate) struct Rig {
    pub(crate) runtime: ProcessRuntime,
    pub(crate) run: Run,
    scratch: TempDir,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(|builder| builder)
    }

    pub(crate) fn with(configure: impl FnOnce(Builder) -> Builder) -> Self {
        Self::inside(&std::env::temp_dir(), configure)
    }

    pub(crate) fn inside(parent: &Path, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let scratch = tempfile::tempdir_in(parent).unwrap();
        let builder = ProcessRuntime::builder(scratch.path().join("runs"), Keeper::at(KEEPER));
        Self {
            runtime: configure(builder).build().unwrap(),
            run: dispatch_state::testing::run(1),
            scratch,
        }
    }

    /// Another daemon's view of the same runs.
    pub(crate) fn restart(&mut self) {
        self.runtime = self.runtime_with(Path::new(KEEPER));
    }

    /// A runtime whose keepers run this shell line first.
    pub(crate) fn runtime_after(&self, line: &str) -> ProcessRuntime {
        let folder = self.scratch.path().display();
        let text = format!("#!/bin/sh\ncd '{folder}'; {PRELUDE}{line}\nexec '{KEEPER}' \"$@\"");
        self.runtime_with(&self.script("keeper", &text))
    }

    /// Written by another process: a descriptor of ours could leak into a fork, and make it "busy".
    pub(crate) fn script(&self, name: &str, text: &str) -> PathBuf {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", r#"printf '%s\n' "$1" > "$0" && chmod +x "$0""#]);
        assert!(shell.arg(self.path(name)).arg(text).status().unwrap().success());
        self.path(name)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(crate) fn run_folder(&self) -> PathBuf {
        self.path("runs").join(self.run.key())
    }

    pub(crate) fn touch(&self, name: &str) {
        std::fs::write(self.path(name), "").unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn shell(&self, line: &str) -> Command {
        Command::shell(format!("{PRELUDE}{line}")).cwd(self.scratch.path())
    }

    pub(crate) fn launch_of(&self, command: &Command) -> Launch {
        launch_of(&self.run, command)
    }

    pub(crate) async fn start(&self, line: &str) {
        self.runtime.launch(self.launch_of(&self.shell(line))).await.unwrap();
    }

    /// Runs the command to its end, as a new run.
    pub(crate) async fn finish(&mut self, command: &Command) -> Exit {
        self.next_run();
        self.runtime.launch(self.launch_of(command)).await.unwrap();
        self.exit().await
    }

    pub(crate) async fn finish_line(&mut self, line: &str) -> Exit {
        self.finish(&self.shell(line)).await
    }

    pub(crate) fn next_run(&mut self) {
        self.run = dispatch_state::testing::run(self.run.id.get() + 1);
    }

    pub(crate) async fn probe(&self) -> Probe {
        self.runtime.probe(&self.run).await
    }

    pub(crate) async fn changed(&self) {
        let changed = tokio::time::timeout(PATIENCE, self.runtime.changed(&self.run));
        changed.await.expect("`changed` never returned");
    }

    pub(crate) async fn ended(&self) -> Probe {
        loop {
            match self.probe().await {
                Probe::Alive { .. } => self.changed().await,
                other => return other,
            }
        }
    }

    pub(crate) async fn exit(&self) -> Exit {
        match self.ended().await {
            Probe::Exited(exit) => exit,
            other => panic!("the run did not exit: {other:?}"),
        }
    }

    pub(crate) async fn progress(&self) -> u64 {
        match self.probe().await {
            Probe::Alive { progress } => progress,
            other => panic!("the run is not alive: {other:?}"),
        }
    }

    /// Stops the run as a dispatcher does, and fails if that spins.
    pub(crate) async fn stop(&self) -> Option<Exit> {
        for _ in 0..30 {
            match self.runtime.stop(&self.run).await {
                Stop::Dead(exit) => return exit,
                Stop::Dying => self.changed().await,
                other => panic!("the stop failed: {other:?}"),
            }
        }
        panic!("the stop spins, or never ends");
    }

    pub(crate) async fn log_bytes(&self) -> Vec<u8> {
        let (mut bytes, mut offset) = (Vec::new(), 0);
        loop {
            let chunk = self.runtime.log(&self.run, offset, 1 << 16).await.unwrap();
            if chunk.bytes.is_empty() {
                return bytes;
            }
            bytes.extend(chunk.bytes);
            offset = chunk.next;
        }
    }

    pub(crate) async fn log(&self) -> String {
        String::from_utf8_lossy(&self.log_bytes().await).into_owned()
    }

    /// The pid that the task wrote to this file, once it has.
    pub(crate) async fn pid(&self, name: &str) -> i32 {
        until(name, async || self.read(name).ends_with('\n')).await;
        self.read(name).trim().parse().unwrap()
    }

    fn runtime_with(&self, keeper: &Path) -> ProcessRuntime {
        ProcessRuntime::builder(self.path("runs"), Keeper::at(keeper)).build().unwrap()
    }
}

pub(crate) fn launch_of(run: &Run, command: &Command) -> Launch {
    let mut launch = Launch::new(run.clone(), command.to_payload());
    launch.environment.set("PATH", "/usr/bin:/bin");
    launch
}

pub(crate) fn failure(exit: Exit) -> Failure {
    exit.result.expect_err("the run succeeded")
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The letter that `ps` shows, or `None` once the process is reaped.
pub(crate) fn state_of(pid: i32) -> Option<char> {
    Some(procfs::process::Process::new(pid).ok()?.stat().ok()?.state)
}

pub(crate) fn is_alive(pid: i32) -> bool {
    state_of(pid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

pub(crate) fn signal(pid: i32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// A process of the test's own that no run may touch.
pub(crate) struct Bystander(std::process::Child);

impl Bystander {
    /// It leads a session, as a keeper does.
    pub(crate) async fn start() -> Self {
        let child = std::process::Command::new("setsid").args(["sleep", "120"]).spawn();
        let bystander = Self(child.unwrap());
        let name = format!("/proc/{}/comm", bystander.pid());
        until("its start", async || std::fs::read_to_string(&name).unwrap() == "sleep\n").await;
        bystander
    }

    pub(crate) fn pid(&self) -> i32 {
        self.0.id().try_into().unwrap()
    }

    /// Ends it with a signal of our own, which it would never see had it been killed or frozen.
    pub(crate) fn assert_untouched(mut self) {
        use std::os::unix::process::ExitStatusExt;
        assert_ne!(state_of(self.pid()), Some('T'));
        signal(self.pid(), Signal::ALARM);
        assert_eq!(self.0.wait().unwrap().signal(), Some(Signal::ALARM.as_raw()));
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
