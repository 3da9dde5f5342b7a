//! A run starts at most once, and "not started" is said only when it is certain.

use std::fs;

use dispatch_state::{FailureKind, StartId, Timestamp};
use process_runtime::{Keeper, ProcessRuntime, SetupError};
use runtime::{Probe, Runtime, Stop, Supervisor};

use crate::rig::{Rig, is_alive, state_of, until};

/// Leaves the runs folder as a power cut could: of another boot, and without the run's folder.
fn cut_the_power(rig: &mut Rig) {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    fs::write(rig.path("runs/boot"), rig.read("runs/boot").replace(boot.trim(), "earlier"))
        .unwrap();
    fs::remove_dir_all(rig.run_folder()).unwrap();
    reboot(rig);
}

/// No machine is back within the millisecond of a claim, as a runtime alone can be.
fn reboot(rig: &mut Rig) {
    rig.run.claimed.wall = Timestamp::from_millis(1);
    rig.restart();
}

#[tokio::test]
async fn keepers_that_race_start_the_run_once() {
    let rig = Rig::new();
    let held = rig.runtime_after("echo >> waiting; gate go");
    let launch = rig.launch_of(&rig.shell("echo x >> starts"));
    let launches: Vec<_> = (0..4)
        .map(|_| {
            let (held, launch) = (held.clone(), launch.clone());
            tokio::spawn(async move { held.launch(launch).await })
        })
        .collect();
    until("four keepers", async || rig.read("waiting").len() == 4).await;
    rig.touch("go");
    for launch in launches {
        launch.await.unwrap().unwrap();
    }
    rig.exit().await;
    rig.runtime.launch(launch).await.unwrap();
    rig.exit().await;
    assert_eq!(rig.read("starts"), "x\n");
}

#[tokio::test]
async fn a_late_keeper_never_starts_a_run_that_was_written_off() {
    let rig = Rig::new();
    let held = rig.runtime_after("echo $$ > keeper.pid; gate go");
    let launch = rig.launch_of(&rig.shell("touch started"));
    let launching = tokio::spawn(async move { held.launch(launch).await });
    let keeper = rig.pid("keeper.pid").await;
    assert_eq!(rig.probe().await, Probe::NotStarted);

    assert_eq!(rig.runtime.stop(&rig.run).await, Stop::Dead(None));
    rig.touch("go");
    launching.await.unwrap().unwrap();
    until("the keeper's exit", async || !is_alive(keeper)).await;

    assert!(!rig.path("started").exists());
    assert_eq!(rig.probe().await, Probe::Gone);
}

#[tokio::test]
async fn orders_that_are_cut_short_leave_the_run_not_started() {
    let rig = Rig::new();
    let launch = rig.launch_of(&rig.shell("echo x >> starts"));
    for length in [0, 1, 5, 60, 150] {
        let cut = rig.runtime_after(&format!("head -c {length} > orders; exec < orders"));
        assert_eq!(cut.launch(launch.clone()).await.unwrap_err().kind, FailureKind::Transient);
        assert_eq!(rig.probe().await, Probe::NotStarted);
    }
    rig.runtime.launch(launch).await.unwrap();
    rig.exit().await;
    assert_eq!(rig.read("starts"), "x\n");
}

#[tokio::test]
async fn a_run_whose_folder_a_power_cut_took_is_gone_and_never_starts_again() {
    let mut rig = Rig::new();
    rig.run.claimed.wall = Timestamp::from_millis(1);
    rig.start("echo x >> starts").await;
    rig.exit().await;
    cut_the_power(&mut rig);
    assert_eq!(rig.probe().await, Probe::Gone);
    rig.start("echo x >> starts").await;
    assert_eq!(rig.ended().await, Probe::Gone);

    // A later start launches, and another takes over: only the earlier boot's run is in doubt.
    let old = rig.run.clone();
    rig.next_run();
    rig.run.start = StartId::new(old.start.get() + 1);
    assert_eq!(rig.probe().await, Probe::NotStarted);
    rig.start("true").await;
    rig.exit().await;
    rig.restart();
    rig.run.id = dispatch_state::testing::run(9).id;
    assert_eq!(rig.probe().await, Probe::NotStarted);
    assert_eq!(rig.runtime.probe(&old).await, Probe::Gone);
    assert_eq!(rig.read("starts"), "x\n");
}

#[tokio::test]
async fn a_late_launch_by_an_earlier_runtime_does_not_hide_a_later_start() {
    let mut rig = Rig::new();
    let earlier = rig.runtime.clone();
    let late = rig.launch_of(&rig.shell("true"));
    rig.restart();
    rig.next_run();
    rig.run.start = StartId::new(late.run.start.get() + 1);
    rig.start("true").await;
    rig.exit().await;

    earlier.launch(late).await.unwrap();
    cut_the_power(&mut rig);
    assert_eq!(rig.probe().await, Probe::Gone);
}

#[tokio::test]
async fn a_restored_ledger_launches_new_runs_after_a_reboot() {
    let mut rig = Rig::new();
    rig.run.start = StartId::new(50);
    rig.start("true").await;
    rig.exit().await;
    cut_the_power(&mut rig);

    rig.next_run();
    rig.run.claimed.wall = std::time::SystemTime::now().into();
    assert_eq!(rig.probe().await, Probe::NotStarted, "a worktree's launch asks this first");
    rig.start("exit 5").await;
    assert_eq!(rig.exit().await.code, Some(5));
    rig.next_run();
    assert_eq!(rig.probe().await, Probe::NotStarted);
}

#[tokio::test]
async fn what_a_power_cut_tore_is_gone_not_a_success() {
    let mut rig = Rig::new();
    for file in ["output", "state"] {
        rig.finish_line("echo 12345 > $DOGWATCH_OUTPUT").await.result.unwrap();
        fs::write(rig.run_folder().join(file), "12").unwrap();
        assert_eq!(rig.probe().await, Probe::Gone);
        assert_eq!(rig.stop().await, None);
    }
    rig.next_run();
    fs::write(rig.path("runs/boot"), "{").unwrap();
    reboot(&mut rig);
    assert_eq!(rig.probe().await, Probe::Gone);
}

#[tokio::test]
async fn a_run_folder_that_cannot_be_read_is_cannot_tell() {
    let rig = Rig::new();
    fs::write(rig.run_folder(), "not a folder").unwrap();
    assert!(matches!(rig.probe().await, Probe::CannotTell(why) if why.contains(&rig.run.key())));
    assert!(matches!(rig.runtime.stop(&rig.run).await, Stop::CannotTell(_)));
}

#[tokio::test]
async fn a_keeper_leaves_no_zombie_whether_or_not_its_record_is_taken() {
    let mut rig = Rig::new();
    for is_taken in [true, false] {
        let exit = rig.finish_line("echo $PPID > keeper.pid; echo bye").await;
        let keeper = rig.pid("keeper.pid").await;
        if is_taken {
            rig.runtime.forget(&rig.run).await;
            rig.restart();
        }
        until("the keeper's reaping", async || state_of(keeper).is_none()).await;
        assert_eq!(rig.exit().await, exit);
        assert_eq!(rig.log().await, "bye\n");
    }
}

#[test]
fn a_keeper_that_cannot_work_is_refused_at_set_up() {
    let rig = Rig::new();
    let build = |keeper| ProcessRuntime::builder(rig.path("runs"), keeper).build();
    assert!(matches!(build(Keeper::this_program()), Err(SetupError::NotAKeeper)));
    assert!(matches!(build(Keeper::at(rig.path("none"))), Err(SetupError::Keeper { .. })));
}

#[tokio::test]
async fn run_whose_worktree_nothing_has_prepared_is_refused() {
    let rig = Rig::new();
    let mut launch = rig.launch_of(&rig.shell("echo overwritten > edit"));
    launch.workspace = Some(dispatch_state::Workspace::new(rig.run.task, Default::default()));

    let failure = rig.runtime.launch(launch).await.unwrap_err();

    assert_eq!(failure.kind, FailureKind::Structural);
    assert!(failure.message.contains("WorktreeRuntime"), "{failure}");
    assert_eq!(rig.runtime.probe(&rig.run).await, Probe::NotStarted);
}
