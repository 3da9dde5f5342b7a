//! Runs outlive their daemon. This program is the test, the daemon and the keeper.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    reason = "tests"
)]

mod rig;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use dispatch_state::testing::run;
use process_runtime::{Keeper, ProcessRuntime};
use rig::{PRELUDE, Rig, is_alive, launch_of, until};
use runtime::{Command, Probe, Runtime};
use rustix::process::{Pid, Signal, kill_process_group};

const DAEMON: &str = "--be-the-daemon";

macro_rules! run_tests {
    ($($test:ident),*) => {$(
        $test().await;
        println!("test {} ... ok", stringify!($test));
    )*};
}

fn main() {
    process_runtime::keep_if_asked();
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
    tokio.unwrap().block_on(async {
        if std::env::args().any(|argument| argument == DAEMON) {
            return serve().await;
        }
        run_tests!(
            runs_keep_their_status_and_log_when_the_daemons_whole_group_is_killed,
            a_daemon_killed_inside_launch_leaves_the_run_started_or_not_started,
            this_program_is_still_a_keeper_after_an_upgrade_replaced_it
        );
    });
}

async fn runs_keep_their_status_and_log_when_the_daemons_whole_group_is_killed() {
    let mut rig = Rig::new();
    let lines = [
        "echo 1 >> starts; echo before; echo $$ > first; gate down; echo after; exit 7",
        "echo before; gate first; echo 2 >> starts; echo $$ > second; gate up; echo after",
    ];
    let mut daemon = Daemon::start(&rig, &std::env::current_exe().unwrap());
    daemon.launch(1, lines[0]);
    daemon.launch(2, lines[1]);
    let first = rig.pid("first").await;
    rig.pid("second").await;
    drop(daemon);
    rig.touch("down");
    until("the first run's exit", async || !is_alive(first)).await;

    rig.restart();
    rig.start(lines[0]).await;
    assert_eq!(rig.exit().await.code, Some(7));
    assert_eq!(rig.log().await, "before\nafter\n");
    rig.next_run();
    rig.start(lines[1]).await;
    assert!(matches!(rig.probe().await, Probe::Alive { .. }));
    rig.touch("up");
    assert_eq!(rig.exit().await.code, Some(0));
    assert_eq!(rig.log().await, "before\nafter\n");
    assert_eq!(rig.read("starts"), "1\n2\n");
}

/// The kills are spread over the time that a launch takes. Any point must give the same result.
async fn a_daemon_killed_inside_launch_leaves_the_run_started_or_not_started() {
    let mut rig = Rig::new();
    rig.finish_line("true").await;
    for round in 0..30 {
        rig.next_run();
        let line = format!("echo x >> starts-{round}");
        let mut daemon = Daemon::start(&rig, &std::env::current_exe().unwrap());
        daemon.launch(rig.run.id.get(), &line);
        std::thread::sleep(Duration::from_micros(150) * round);
        drop(daemon);

        assert_ne!(rig.probe().await, Probe::Gone);
        rig.start(&line).await;
        rig.exit().await.result.unwrap();
        rig.runtime.forget(&rig.run).await;
        assert_eq!(rig.read(&format!("starts-{round}")), "x\n");
    }
}

async fn this_program_is_still_a_keeper_after_an_upgrade_replaced_it() {
    let rig = Rig::new();
    let installed = rig.path("installed");
    std::fs::copy(std::env::current_exe().unwrap(), &installed).unwrap();
    let mut daemon = Daemon::start(&rig, &installed);
    std::fs::rename(rig.script("upgrade", "#!/bin/sh\nexit 1"), &installed).unwrap();

    daemon.launch(1, "exit 7");
    until("the start", async || rig.probe().await != Probe::NotStarted).await;
    assert_eq!(rig.exit().await.code, Some(7));
}

/// Launches each line of its input, which is a run id and a shell line.
async fn serve() {
    let runtime = ProcessRuntime::builder("runs", Keeper::this_program()).build().unwrap();
    println!("ready");
    for request in std::io::stdin().lines() {
        let request = request.unwrap();
        let (id, line) = request.split_once(' ').unwrap();
        let command = Command::shell(format!("{PRELUDE}{line}"));
        runtime.launch(launch_of(&run(id.parse().unwrap()), &command)).await.unwrap();
    }
}

/// Dropping it kills its whole process group.
struct Daemon(Child);

impl Daemon {
    fn start(rig: &Rig, program: &Path) -> Self {
        let mut command = std::process::Command::new(program);
        command.arg(DAEMON).current_dir(rig.path("")).process_group(0);
        let mut daemon =
            Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let greeting = BufReader::new(daemon.0.stdout.take().unwrap()).lines().next();
        assert_eq!(greeting.unwrap().unwrap(), "ready");
        daemon
    }

    fn launch(&mut self, id: u64, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{id} {line}").unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.0), Signal::KILL).unwrap();
        self.0.wait().unwrap();
    }
}
