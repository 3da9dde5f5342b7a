//! Random histories, played on the ledger and on a model that has no indexes, tallies or disk.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` choose other histories than the usual few.

mod operation;
mod oracle;

use std::collections::BTreeSet;

use dispatch_state::testing::Fault;
use dispatch_state::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::operation::{Operation, operation};
use self::oracle::Oracle;
use crate::rig::*;

const CASES: u32 = 48;
const SEED: u64 = 1;

/// What happens to an operation, or just after it.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Commits,
    Aborts,
    DiskFails(Fault),
    Reopen,
    Crash,
    PowerLoss,
}

fn fate() -> impl Strategy<Value = Fate> {
    use Fate::*;
    let faults = [Fault::Write, Fault::Sync, Fault::Full].map(DiskFails);
    let mishaps = [faults, [Reopen, Crash, PowerLoss], [Aborts; 3]].concat();
    prop_oneof![7 => Just(Commits), 1 => prop::sample::select(mishaps)]
}

#[test]
fn the_ledger_agrees_with_a_simple_model_through_faults_and_reopening() {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = CASES;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(SEED);
    }
    let histories = prop::collection::vec((operation(), fate()), 1..120);

    let outcome = TestRunner::new(config).run(&histories, |history| {
        let (mut rig, mut oracle) = (Rig::new(), Oracle::default());
        for (operation, fate) in history {
            play(&mut rig, &mut oracle, operation, fate);
            compare(&rig, &oracle);
            every_task_that_can_start_is_offered(&mut rig, &oracle);
        }
        Ok(())
    });

    outcome.unwrap_or_else(|error| panic!("{error}"));
}

fn play(rig: &mut Rig, oracle: &mut Oracle, operation: Operation, fate: Fate) {
    let Some(operation) = operation.aimed(oracle) else { return };
    let mut expected = oracle.clone();
    let allowed = expected.apply(&operation).is_some();
    let before = rig.view();
    let (rows_before, events_before) = (rows(&before), before.last_event());
    if let Fate::DiskFails(fault) = fate {
        rig.disk.inject(fault);
    }
    // The model does not know how long a back-off is, only that an hour ends it.
    if let Operation::PassAnHour = operation {
        rig.disk.heal();
        rig.clock.advance(HOUR);
    }
    let aborts = matches!(fate, Fate::Aborts) && !matches!(operation, Operation::PassAnHour);
    if aborts {
        // A neighbour that writes, or the group would be thrown away and no undo needed.
        drop(rig.queue(|txn| testing::set_format(txn, FORMAT_VERSION)));
    }

    let answer = operation.perform(rig, aborts);
    rig.disk.heal();

    match answer {
        Ok(()) => assert!(allowed, "the model refuses {operation:?}"),
        Err(StateError::Refused(ref refusal)) => assert!(!allowed, "{operation:?}: {refusal}"),
        Err(StateError::Aborted(_)) => assert!(aborts),
        Err(ref error) => assert!(matches!(fate, Fate::DiskFails(_)), "{operation:?}: {error}"),
    }
    // A failed sync on this disk always leaves the commit readable.
    let landed = matches!(answer, Ok(()) | Err(StateError::OutcomeUnknown(_)));
    let late = operation.reporter().is_some_and(|run| oracle.run(run).end.is_some());
    if !landed || late {
        assert_eq!(rows(&rig.view()), rows_before, "{operation:?} must change nothing");
        assert_eq!(rig.view().last_event().get(), events_before.get() + u64::from(landed));
    }
    if landed {
        *oracle = expected;
    }
    match fate {
        Fate::Crash => rig.disk.crash(),
        Fate::PowerLoss => rig.disk.lose_power(|| false),
        Fate::Reopen => {}
        _ => return,
    }
    rig.reopen();
}

/// Every task with its runs and output.
fn rows(view: &Snapshot) -> Vec<(Vec<Run>, Option<Json>, Task)> {
    let tasks = view.tasks(&Filter::new()).unwrap().into_iter();
    tasks.map(|task| (view.runs(&task).unwrap(), view.output(task.id).unwrap(), task)).collect()
}

/// The model gives each new task and run the next id, so agreeing with it means that none is reused.
fn compare(rig: &Rig, oracle: &Oracle) {
    let view = rig.view();
    assert_eq!(audit(&view).unwrap(), []);
    let rows = rows(&view);
    assert!(rows.iter().map(|(.., task)| task.id).eq(oracle.task_ids()));
    for (runs, _, task) in rows {
        let expected = oracle.task(task.id);
        let counts = [task.failures, task.transient_failures, task.recoveries];
        assert_eq!(
            (task.status, task.succeeded, task.timer.is_some(), counts, task.priority),
            (
                expected.status,
                expected.succeeded,
                expected.timed,
                expected.counts,
                expected.priority
            ),
            "{task:?}"
        );
        assert!(runs.iter().filter(|run| !run.dead).count() <= 1, "{runs:?}");
        assert!(runs.iter().map(|run| run.id).eq(oracle.runs_of(task.id)), "{runs:?}");
        for run in runs {
            assert_eq!((run.end, run.dead), (oracle.run(run.id).end, oracle.run(run.id).dead));
        }
    }
}

/// Drains every lane as a dispatcher would, in a section that is then undone.
fn every_task_that_can_start_is_offered(rig: &mut Rig, oracle: &Oracle) {
    let oracle = oracle.clone();
    let undone = || Err::<(), _>(StateError::Aborted("only looking".into()));
    let answer = rig.attempt(move |txn| {
        let mut offered = BTreeSet::new();
        for lane in txn.lanes()? {
            let mut order = Vec::new();
            while let Some(task) = txn.next_ready(&lane)? {
                txn.move_to(task.id, Status::InProgress)?;
                order.push((std::cmp::Reverse(task.priority), task.id));
                offered.insert(task.id);
            }
            assert!(order.is_sorted());
        }
        assert_eq!(offered, oracle.task_ids().filter(|task| oracle.can_start(*task)).collect());
        undone()
    });
    assert_eq!(answer, undone());
}
