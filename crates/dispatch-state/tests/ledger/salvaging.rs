//! Seeded damage to a ledger's file, and what a salvage makes of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use dispatch_state::{
    Claim, DispatchState, Environment, Exit, Filter, Json, Salvage, StateError, Status, TaskId,
    Txn, View, audit,
};

use crate::rig::{command, workflow};

const PAGE: usize = 4096;
/// `DOGWATCH_TEST_FLIPS` asks for more.
const QUICK_FLIPS: u64 = 100;

/// All that decides how a task runs.
type Work = (Status, u32, String, Option<Environment>, Vec<TaskId>);

fn work_in(state: &DispatchState) -> Result<BTreeMap<TaskId, Work>, StateError> {
    let view = state.snapshot()?;
    let read = |task: dispatch_state::Task| {
        let (payload, environment) =
            (view.payload(task.id)?.as_str().into(), view.environment(&task)?);
        Ok((task.id, (task.status, task.attempts, payload, environment, task.after)))
    };
    view.tasks(&Filter::new())?.into_iter().map(read).collect()
}

/// Adds a workflow whose first step is done, whose second runs, and whose third waits.
fn add_work(txn: &mut Txn<'_>, number: u32) -> Result<(), StateError> {
    let environment = Environment::from_iter([("NUMBER", (number % 5).to_string())]);
    let top = txn.submit(workflow().environment(environment).key(format!("key-{number}")))?.id;
    txn.start(top)?;
    let step =
        |name: &str| command().parent(top).payload(Json::from_text(format!("\"{name} {number}\"")));
    let [first, second] = [txn.submit(step("first"))?.id, txn.submit(step("second"))?.id];
    txn.submit(step("third").after(second))?;
    let run = txn.claim(first, Claim::new())?;
    txn.settle(run.id, Exit::new(Ok(Some(Json::from_text("1")))))?;
    txn.claim(second, Claim::new()).map(drop)
}

/// Gives the file as a kill would leave it, with rows in redb and in the journal.
async fn sample(path: &Path) -> (Vec<u8>, BTreeMap<TaskId, Work>) {
    let mut state = DispatchState::open(path).unwrap();
    for number in 0..80 {
        state.with_lock(move |txn| add_work(txn, number)).await.unwrap();
        if number == 30 || number == 70 {
            state.close().await;
            state = DispatchState::open(path).unwrap();
        }
    }
    (fs::read(path).unwrap(), work_in(&state).unwrap())
}

#[tokio::test]
async fn any_flipped_bit_or_zeroed_page_is_harmless_or_salvaged_with_each_loss_named() {
    let folder = tempfile::tempdir().unwrap();
    let (sound, before) = sample(&folder.path().join("sample")).await;
    let is_written = |page: &usize| sound[page * PAGE..][..PAGE].iter().any(|byte| *byte != 0);
    let pages: Vec<_> = (0..sound.len() / PAGE).filter(is_written).collect();
    let flips = std::env::var("DOGWATCH_TEST_FLIPS").map_or(QUICK_FLIPS, |it| it.parse().unwrap());
    let (mut harmless, mut whole, mut kept, mut open) = (0, 0, 0, 0);

    for seed in 0..flips {
        let (mut dice, mut bytes) = (fastrand::Rng::with_seed(seed), sound.clone());
        let page = &mut bytes[pages[dice.usize(..pages.len())] * PAGE..][..PAGE];
        match seed % 2 {
            0 => {
                page[dice.usize(..=page.iter().rposition(|byte| *byte != 0).unwrap())] ^=
                    1 << dice.u8(..8)
            }
            _ => page.fill(0),
        }
        let place = tempfile::tempdir_in(&folder).unwrap();
        let path = place.path().join("ledger.redb");
        fs::write(&path, bytes).unwrap();

        let salvaged =
            Salvage::new().at(&path).await.unwrap_or_else(|it| panic!("seed {seed}: {it}"));

        let state = DispatchState::open(&path).unwrap();
        assert_eq!(audit(&state.snapshot().unwrap()).unwrap(), [], "seed {seed}");
        let after = work_in(&state).unwrap();
        let Some(salvaged) = salvaged else {
            assert!(after == before, "seed {seed} changed a task, and was not reported");
            harmless += 1;
            continue;
        };
        let told = |id: &TaskId| {
            salvaged
                .notes
                .iter()
                .filter_map(|it| {
                    it.strip_prefix("any task after task ")?.strip_suffix(" is lost")?.parse().ok()
                })
                .any(|last: u64| id.get() > last)
        };
        let mut lost = 0;
        for (id, work) in before.iter().filter(|(_, work)| !work.0.has_ended()) {
            let is_named = salvaged.lost.iter().any(|(task, _)| task == id) || told(id);
            let is_kept = after.get(id) == Some(work);
            assert!(
                is_named || is_kept,
                "seed {seed}: task {id} was {work:?}, and is {:?}",
                after.get(id)
            );
            (lost, kept, open) =
                (lost + u32::from(is_named), kept + u32::from(!is_named), open + 1);
        }
        for (id, (status, ..)) in &after {
            assert!(
                *status != Status::Todo || before[id].1 == 0,
                "seed {seed}: task {id} would run again"
            );
        }
        whole += u32::from(lost == 0);
    }
    println!(
        "{harmless} harmless, {whole} salvaged with no open task lost; {kept} of {open} open tasks kept"
    );
    assert!(harmless < flips && kept > open / 2);
}
