//! A keeper on a cluster's node, which must not let its work outlive its relay or its lease.

use std::time::Duration;

use process_runtime::Keeper;
use process_runtime::remote::{Job, Moment, TetheredRun};
use runtime::{Probe, Stop};

use crate::rig::{KEEPER, Rig, is_alive, until};

const HOUR: Duration = Duration::from_secs(3600);
/// Neither it nor its child, in a session of its own, would leave for a TERM.
const STUBBORN: &str = "trap '' TERM; setsid sleep 120 & echo $! > child; gate never";

fn open(rig: &Rig) -> TetheredRun {
    TetheredRun::at(&rig.path("runs"), Keeper::at(KEEPER)).unwrap()
}

async fn start(rig: &Rig, line: &str, until: Moment) -> TetheredRun {
    let job = Job {
        memory: None,
        command: rig.shell(line),
        environment: Default::default(),
        timeout: None,
        stuck_after: None,
        stop_grace: HOUR,
        max_log_size: 1024,
    };
    let run = open(rig);
    run.start(job, until).await.unwrap();
    run
}

async fn ended(run: &TetheredRun) -> Probe {
    until("the run's end", async || !matches!(run.probe().unwrap(), Probe::Alive { .. })).await;
    run.probe().unwrap()
}

#[tokio::test]
async fn tree_is_killed_when_its_relay_goes_even_in_its_grace_period() {
    for is_stopping in [false, true] {
        let rig = Rig::new();
        let run = start(&rig, STUBBORN, Moment::NEVER).await;
        let child = rig.pid("child").await;
        if is_stopping {
            assert_eq!(run.stop().unwrap(), Stop::Dying);
        }
        drop(run);
        let probe = ended(&open(&rig)).await;
        assert!(!is_alive(child) && (is_stopping || probe == Probe::Gone), "{probe:?}");
    }
}

#[tokio::test]
async fn keeper_ends_the_lease_with_no_word_from_its_relay() {
    let rig = Rig::new();
    let run = start(&rig, STUBBORN, Moment::now() + HOUR).await;
    let child = rig.pid("child").await;
    run.renew(Moment::now() + Duration::from_millis(50));

    assert_eq!(ended(&run).await, Probe::Gone);
    assert!(!is_alive(child));
}

#[tokio::test]
async fn work_does_not_start_on_a_lease_that_is_over() {
    let rig = Rig::new();
    let run = start(&rig, "echo started", Moment::now()).await;
    assert_eq!(ended(&run).await, Probe::Gone);
    assert!(
        rig.read("runs/run/state").lines().nth(1).is_some_and(|leader| leader.trim() == "null")
    );
}

#[tokio::test]
async fn later_relay_finds_the_result_and_the_log_with_its_cut() {
    let rig = Rig::new();
    let line = "seq 10000; echo 7 > \"$DOGWATCH_OUTPUT\"";
    start(&rig, line, Moment::NEVER).await.finished().await;

    let later = open(&rig);
    let Stop::Dead(Some(exit)) = later.stop().unwrap() else { panic!("no exit") };
    assert_eq!(exit.result.unwrap().unwrap().as_str(), "7");
    let (offset, head) = later.log(0, 4096).unwrap();
    let (resumes, nothing) = later.log(head.bytes.len() as u64, 4096).unwrap();
    assert!(
        offset == 0
            && head.bytes.starts_with(b"1\n2\n")
            && nothing.bytes.is_empty()
            && resumes > 40_000
    );
}

#[tokio::test]
async fn work_that_its_node_gives_up_is_lost_and_not_failed() {
    let rig = Rig::new();
    let run = start(&rig, "echo $$ > leader; gate never", Moment::NEVER).await;
    rig.pid("leader").await;
    run.abandon().unwrap();
    assert_eq!(ended(&run).await, Probe::Gone);
}
