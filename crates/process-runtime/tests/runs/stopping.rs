//! Nothing of a run outlives it, and nothing else is touched.

use std::fs;
use std::time::Duration;

use dispatch_state::FailureKind;
use runtime::{Probe, Runtime, Stop, Supervisor};
use rustix::process::Signal;

use crate::rig::{Bystander, Rig, failure, is_alive, signal, state_of, until};

const SHORT: Duration = Duration::from_millis(200);
const HOUR: Duration = Duration::from_secs(3600);
/// Leaves an orphan that ignores TERM in a session of its own, holding the log's pipe.
const ESCAPE: &str =
    r#"(setsid sh -c 'trap "" TERM; echo $$ > escaped; exec sleep 120' &); gate escaped; "#;

#[tokio::test]
async fn a_stop_gives_the_leader_its_grace() {
    let rig = Rig::with(|builder| builder.stop_grace(HOUR));
    rig.start("trap 'touch asked; gate go; echo saved; exit 0' TERM; echo $$ > leader; gate never")
        .await;
    rig.pid("leader").await;
    assert_eq!(rig.runtime.stop(&rig.run).await, Stop::Dying);
    until("TERM", async || rig.path("asked").exists()).await;
    assert!(tokio::time::timeout(SHORT, rig.runtime.changed(&rig.run)).await.is_err());

    rig.touch("go");
    let exit = rig.stop().await.unwrap();
    assert_eq!(exit.code, Some(0));
    assert!(failure(exit).message.starts_with("was stopped"));
    assert!(rig.log().await.ends_with("saved\n"));
}

#[tokio::test]
async fn the_children_of_a_shell_that_dies_of_term_get_their_grace() {
    let rig = Rig::with(|builder| builder.stop_grace(HOUR));
    let child = r#"trap 'echo $1 saved; exit' TERM; echo $$ > $1; while :; do sleep 0.05; done"#;
    fs::write(rig.path("child.sh"), child).unwrap();
    rig.start("setsid sh child.sh apart & sh child.sh near; true").await;
    rig.pid("apart").await;
    rig.pid("near").await;
    assert_eq!(rig.stop().await.unwrap().signal, Some(15));
    let log = rig.log().await;
    assert!(log.contains("apart saved") && log.contains("near saved"), "{log}");
}

#[tokio::test]
async fn a_tree_that_ignores_term_is_dead_before_the_stop_says_so() {
    let rig = Rig::with(|builder| builder.stop_grace(HOUR));
    rig.runtime.set_stop_grace(SHORT);
    rig.start("trap '' TERM; sleep 120 & echo $! > child; echo $$ > leader; wait").await;
    let pids = [rig.pid("child").await, rig.pid("leader").await];
    assert_eq!(rig.stop().await.unwrap().signal, Some(9));
    assert_eq!(pids.map(state_of), [None, None]);
}

#[tokio::test]
async fn a_double_fork_into_its_own_session_dies_and_a_namesake_lives() {
    let rig = Rig::with(|builder| builder.stop_grace(SHORT));
    rig.start(&format!("{ESCAPE} echo $$ > leader; sleep 120")).await;
    rig.pid("leader").await;
    let escaped = rig.pid("escaped").await;
    let namesake = Bystander::start().await;
    rig.stop().await.unwrap();
    assert_eq!(state_of(escaped), None);
    namesake.assert_untouched();
}

#[tokio::test]
async fn a_grandchild_that_holds_the_pipe_is_killed_after_its_grace() {
    let mut rig = Rig::with(|builder| builder.stop_grace(SHORT));
    let exit =
        rig.finish_line(&format!("{ESCAPE} until [ -s escaped ]; do :; done; echo done")).await;
    assert_eq!(state_of(rig.pid("escaped").await), None);
    exit.result.unwrap();
    assert!(rig.log().await.starts_with("done\n[dogwatch: stopped what it left running"));
}

#[tokio::test]
async fn a_stranger_that_holds_the_pipe_does_not_delay_the_end() {
    let rig = Rig::new();
    rig.start("echo $$ > leader; gate go").await;
    let pipe = format!("/proc/{}/fd/1", rig.pid("leader").await);
    let _held = fs::File::options().write(true).open(pipe).unwrap();
    rig.touch("go");
    rig.exit().await.result.unwrap();
}

#[tokio::test]
async fn a_frozen_keeper_is_alive_and_can_be_stopped() {
    let rig = Rig::with(|builder| builder.stop_grace(HOUR));
    rig.start("kill -STOP $PPID; echo $PPID > keeper.pid; exec sleep 120").await;
    let keeper = rig.pid("keeper.pid").await;
    until("the freeze", async || state_of(keeper) == Some('T')).await;
    assert_eq!(rig.progress().await, 0);
    assert_eq!(rig.stop().await.unwrap().signal, Some(15));
}

#[tokio::test]
async fn a_task_that_keeps_freezing_its_keeper_can_be_stopped() {
    let rig = Rig::with(|builder| builder.stop_grace(SHORT));
    rig.start("trap '' TERM; echo $$ > leader; while [ -e leader ]; do kill -STOP $PPID; done")
        .await;
    let leader = rig.pid("leader").await;
    rig.stop().await;
    assert!(!is_alive(leader));
}

#[tokio::test]
async fn survivors_of_a_killed_keeper_are_ended_by_a_later_daemon() {
    let mut rig = Rig::new();
    rig.start(&format!(
        "{ESCAPE} (env -i sleep 120 & echo $! > unmarked)
         env -i setsid sleep 120 & echo $! > child
         echo $PPID > keeper.pid; echo $$ > leader; exec env -i sleep 120"
    ))
    .await;
    let mut pids = Vec::new();
    for name in ["escaped", "unmarked", "child", "leader"] {
        let pid = rig.pid(name).await;
        until(name, async || fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "sleep\n")
            .await;
        pids.push(pid);
    }
    let namesake = Bystander::start().await;
    signal(rig.pid("keeper.pid").await, Signal::KILL);
    rig.restart();

    assert_eq!(rig.ended().await, Probe::Gone);
    assert!(pids.iter().all(|&pid| is_alive(pid)));
    assert_eq!(rig.stop().await, None);
    assert_eq!(pids.into_iter().find(|&pid| is_alive(pid)), None);
    namesake.assert_untouched();
}

#[tokio::test]
async fn a_survivor_with_no_mark_and_no_living_parent_is_known_by_its_session() {
    let rig = Rig::new();
    rig.start("env -i sh -c 'echo $$ > orphan; exec sleep 120' & echo $$ > leader; gate go; kill -9 $PPID").await;
    let (orphan, leader) = (rig.pid("orphan").await, rig.pid("leader").await);
    rig.touch("go");
    until("the leader's exit", async || !is_alive(leader)).await;
    // Until init reaps the leader, its zombie would be proof enough.
    let state = rig.run_folder().join("state");
    fs::write(&state, fs::read_to_string(&state).unwrap().replace("\n{\"pid\"", "\n{\"was\""))
        .unwrap();
    assert_eq!(rig.stop().await, None);
    let is_provable = fs::exists("/proc/self/autogroup").unwrap();
    assert_eq!(is_alive(orphan), !is_provable);
}

#[tokio::test]
async fn a_recorded_pid_that_now_names_a_stranger_gets_no_signal() {
    let rig = Rig::new();
    rig.start("echo $PPID > keeper.pid; echo $$ > leader; gate go").await;
    let pids = [rig.pid("keeper.pid").await, rig.pid("leader").await];
    let state = rig.run_folder().join("state");
    let records = |pid| format!(r#""pid":{pid},"#);
    until("the leader's record", async || {
        fs::read_to_string(&state).unwrap().contains(&records(pids[1]))
    })
    .await;
    signal(pids[0], Signal::KILL);
    rig.touch("go");
    until("both deaths", async || !pids.into_iter().any(is_alive)).await;

    // Start times count in hundredths of a second, and no pid is reused that quickly.
    tokio::time::sleep(Duration::from_millis(20)).await;
    let stranger = Bystander::start().await;
    let mut text = String::new();
    for line in fs::read_to_string(&state).unwrap().lines() {
        let reused = pids.iter().fold(line.to_owned(), |line, &pid| {
            line.replace(&records(pid), &records(stranger.pid()))
        });
        text += &format!("{:1$}\n", reused.trim_end(), line.len());
    }
    assert_eq!(text.matches(&records(stranger.pid())).count(), 2);
    fs::write(&state, text).unwrap();

    assert_eq!(rig.probe().await, Probe::Gone);
    assert_eq!(rig.stop().await, None);
    stranger.assert_untouched();
}

#[tokio::test]
async fn a_shutdown_of_the_machine_loses_the_run_and_does_not_fail_it() {
    let rig = Rig::new();
    rig.start("echo $PPID > keeper.pid; echo $$ > leader; exec sleep 120").await;
    let leader = rig.pid("leader").await;
    signal(rig.pid("keeper.pid").await, Signal::TERM);
    assert_eq!(rig.ended().await, Probe::Gone);
    assert_eq!(state_of(leader), None);
}

#[tokio::test]
async fn a_timeout_ends_the_command_or_its_check() {
    let mut rig = Rig::new();
    for (line, check) in [("sleep 120", None), ("yes", None), ("true", Some("sleep 120"))] {
        rig.next_run();
        let mut command = rig.shell(line);
        command.check = check.map(Into::into);
        let mut launch = rig.launch_of(&command);
        launch.timeout = Some(SHORT);
        rig.runtime.launch(launch).await.unwrap();
        let failure = failure(rig.exit().await);
        assert_eq!(failure.kind, FailureKind::TimedOut);
        assert!(failure.message.starts_with("timed out after 200ms"), "{failure:?}");
    }
}

#[tokio::test]
async fn time_frozen_does_not_use_up_a_timeout() {
    let rig = Rig::new();
    let mut launch =
        rig.launch_of(&rig.shell("kill -STOP $PPID; sleep 3.2; kill -CONT $PPID; sleep 0.2"));
    launch.timeout = Some(Duration::from_secs(3));
    rig.runtime.launch(launch).await.unwrap();
    rig.exit().await.result.unwrap();
}
