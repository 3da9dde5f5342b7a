//! A keeper takes one run after another, and nothing passes between them.

use runtime::{Probe, Runtime, Stop, Supervisor};
use rustix::process::Signal;

use crate::rig::{Rig, is_alive, signal, state_of, until};

/// Runs a line to its end as a dispatcher does, and gives its keeper.
async fn finish(rig: &mut Rig, line: &str) -> i32 {
    rig.next_run();
    rig.start(&format!("echo $PPID > keeper.pid; {line}")).await;
    rig.changed().await;
    rig.exit().await.result.unwrap();
    rig.pid("keeper.pid").await
}

/// A keeper waits only a second to be dismissed, which a busy machine can miss.
async fn spare(rig: &mut Rig) -> i32 {
    let mut last = 0;
    until("a keeper that is used again", async || {
        let keeper = finish(rig, "echo earlier").await;
        rig.runtime.forget(&rig.run).await;
        std::mem::replace(&mut last, keeper) == keeper
    })
    .await;
    last
}

#[tokio::test]
async fn stop_of_a_keepers_earlier_run_leaves_its_next_alone() {
    let mut rig = Rig::new();
    let keeper = spare(&mut rig).await;
    let earlier = rig.run.clone();
    signal(keeper, Signal::USR1);

    rig.next_run();
    rig.start("echo later; gate go").await;
    // A keeper looks at its signals in the same turn as it logs.
    until("its output", async || !rig.log().await.is_empty()).await;
    assert!(matches!(rig.runtime.stop(&earlier).await, Stop::Dead(Some(_))));
    rig.touch("go");
    rig.exit().await.result.unwrap();
    assert_eq!(rig.log().await, "later\n");
    assert!(matches!(rig.runtime.probe(&earlier).await, Probe::Exited(_)));
}

#[tokio::test]
async fn keeper_that_may_be_about_to_be_signalled_takes_no_other_run() {
    let mut rig = Rig::new();
    let found = finish(&mut rig, "true").await;
    let stopper = std::fs::File::open(rig.run_folder().join("state")).unwrap();
    stopper.lock_shared().unwrap();
    rig.runtime.forget(&rig.run).await;
    assert_ne!(finish(&mut rig, "true").await, found);
}

#[tokio::test]
async fn spare_that_was_killed_or_frozen_costs_no_attempt_and_starts_nothing_twice() {
    for blow in [Signal::KILL, Signal::TERM, Signal::STOP] {
        let mut rig = Rig::new();
        let keeper = spare(&mut rig).await;
        if is_alive(keeper) {
            signal(keeper, blow);
        }
        until("the blow", async || !is_alive(keeper) || state_of(keeper) == Some('T')).await;
        finish(&mut rig, "echo x >> starts").await;
        if is_alive(keeper) {
            signal(keeper, Signal::CONT);
        }
        until("its exit", async || !is_alive(keeper)).await;
        assert_eq!(rig.read("starts"), "x\n");
    }
}

#[tokio::test]
async fn spare_holds_no_folder_and_leaves_with_its_runtime() {
    let mut rig = Rig::new();
    let keeper = spare(&mut rig).await;
    let folder = || std::fs::read_link(format!("/proc/{keeper}/cwd")).ok();
    until("it moves out", async || folder().is_none_or(|folder| folder.as_os_str() == "/")).await;
    rig.restart();
    until("its exit", async || !is_alive(keeper)).await;
}

#[tokio::test]
async fn work_of_a_keepers_earlier_run_is_no_progress_of_its_next() {
    let mut rig = Rig::new();
    spare(&mut rig).await;
    // Until it has used a fifth of a second.
    finish(&mut rig, "until [ $(cut -d' ' -f17 /proc/$$/stat) -ge 20 ]; do :; done").await;
    rig.runtime.forget(&rig.run).await;

    rig.next_run();
    rig.start("exec sleep 60").await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert_eq!(rig.progress().await, 0);
    rig.stop().await;
}

#[tokio::test]
async fn frozen_spare_starts_nothing_even_once_the_runs_folder_is_gone() {
    let mut rig = Rig::new();
    let keeper = spare(&mut rig).await;
    if is_alive(keeper) {
        signal(keeper, Signal::STOP);
    }
    until("the freeze", async || !is_alive(keeper) || state_of(keeper) == Some('T')).await;
    finish(&mut rig, "echo x >> starts").await;

    std::fs::remove_dir_all(rig.run_folder()).unwrap();
    if is_alive(keeper) {
        signal(keeper, Signal::CONT);
    }

    until("its exit", async || !is_alive(keeper)).await;
    assert_eq!(rig.read("starts"), "x\n");
}

#[tokio::test]
async fn keeper_that_a_run_has_changed_or_swollen_takes_no_other() {
    for line in
        ["prlimit --pid $PPID --nofile=50", "renice -n 1 -p $PPID", "head -c 200000 /dev/zero"]
    {
        let mut rig = Rig::new();
        let spoilt = finish(&mut rig, line).await;
        rig.runtime.forget(&rig.run).await;
        assert_ne!(finish(&mut rig, "true").await, spoilt, "{line}");
    }
}
