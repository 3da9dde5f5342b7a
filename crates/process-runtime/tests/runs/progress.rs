//! The progress mark, and waiting for a change.

use std::time::Duration;

use runtime::Runtime;

use crate::rig::{Rig, until};

async fn watched(line: &str) -> Rig {
    let mut rig = Rig::new();
    let mut launch = rig.launch_of(&rig.shell(line));
    launch.stuck_after = Some(Duration::from_millis(400));
    rig.runtime.launch(launch).await.unwrap();
    rig.restart();
    rig
}

#[tokio::test]
async fn output_is_progress_at_once() {
    let rig = Rig::new();
    rig.start("gate go; printf .; sleep 120").await;
    assert_eq!(rig.progress().await, 0);
    rig.touch("go");
    until("progress", async || rig.progress().await > 0).await;
    rig.stop().await;
}

#[tokio::test]
async fn silent_work_anywhere_in_the_tree_is_progress() {
    for work in [
        "while [ -d runs ]; do :; done",
        "while [ -d runs ]; do printf %20000s x > file; sleep 0.2; done",
    ] {
        let rig = watched(&format!("(setsid sh -c '{work}' &); sleep 120")).await;
        until(work, async || rig.progress().await >= 3).await;
        rig.stop().await;
    }
}

#[tokio::test]
async fn work_that_begins_after_a_long_sleep_is_progress() {
    let rig = watched("sleep 1; sh -c 'while [ -d runs ]; do :; done'; true").await;
    until("progress", async || rig.progress().await >= 3).await;
    rig.stop().await;
}

#[tokio::test]
async fn an_idle_loop_is_not_progress() {
    let rig = watched("for n in 1 2 3 4 5 6 7 8; do sleep 0.2; echo $n >> trickle; done; echo $$ > done; sleep 120").await;
    rig.pid("done").await;
    assert_eq!(rig.progress().await, 0);
    rig.stop().await;
}

#[tokio::test]
async fn one_wait_of_a_later_daemon_lasts_until_the_run_ends() {
    let rig = watched("while [ ! -e go ] && [ -d runs ]; do echo busy; sleep 0.05; done").await;
    let mut changed = std::pin::pin!(rig.changed());
    assert!(tokio::time::timeout(Duration::from_millis(500), &mut changed).await.is_err());
    rig.touch("go");
    changed.await;
    assert!(matches!(rig.probe().await, runtime::Probe::Exited(_)));
    rig.changed().await;
}
