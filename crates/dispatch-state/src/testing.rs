//! For tests of this crate and of those built on it. Nothing here is promised to stay.

mod disk;

use std::time::Duration;

pub use self::disk::{Disk, Fault, SteppedWriter};
use crate::schema::Table;
use crate::store::key::Key;
use crate::store::volume::FORMAT_KEY;
use crate::{Kind, Moment, Run, RunId, StartId, StateError, Task, TaskId, Token, Txn};

/// The most ancestors that a task may have.
pub const MAX_DEPTH: u32 = crate::model::new_task::MAX_DEPTH;
/// The most occurrences that wait in one schedule.
pub const MAX_WAITING_FIRES: usize = crate::rules::schedule::MAX_WAITING_FIRES;
/// How long a trial run must last to unpark its account.
pub const TRIAL_TIME: Duration = crate::rules::park::TRIAL_TIME;
/// How many transient failures are retried.
pub const TRANSIENT_RETRIES: u32 = crate::rules::retry::TRANSIENT_RETRIES;

/// A run that no ledger knows, for testing a runtime by itself.
pub fn run(id: u64) -> Run {
    Run {
        id: RunId::new(id),
        task: TaskId::new(id),
        kind: Kind::Command,
        attempt: 1,
        previous: None,
        token: Token::new(RunId::new(id), id.into()),
        agent: None,
        account: None,
        workspace: None,
        merges: false,
        pool: None,
        slot: None,
        permit: None,
        start: StartId::new(1),
        claimed: Moment { wall: std::time::SystemTime::now().into(), ..Moment::default() },
        end: None,
        ended_at: None,
        dead: false,
        exit_code: None,
        signal: None,
        failure: None,
        recap: None,
        nonce: 0,
        finishing: false,
        reported: false,
        consumed_input: false,
        notes: Vec::new(),
        limits: Vec::new(),
        more_slots: Vec::new(),
        limits_above: Vec::new(),
        memory: None,
        resources: None,
    }
}

/// How many rows each table has, by its name, leaving out the empty ones.
pub fn census(view: &impl crate::View) -> Result<Vec<(&'static str, usize)>, StateError> {
    let count = |table: &Table| {
        Ok((table.name(), view.rows().keys(*table, &crate::store::key::KeyRange::all())?.len()))
    };
    Table::ALL.iter().map(count).filter(|found| !matches!(found, Ok((_, 0)))).collect()
}

/// Overwrites a task's row with bytes that cannot be read.
pub fn damage_task(txn: &mut Txn<'_>, task: TaskId) -> Result<(), StateError> {
    txn.put_bytes(Table::Tasks, Key::of(task.get()), &[0xFF; 3])
}

/// Overwrites a task's row, past every rule and index.
pub fn overwrite_task(txn: &mut Txn<'_>, task: &Task) -> Result<(), StateError> {
    txn.put(Table::Tasks, Key::of(task.id.get()), task)
}

/// Stamps the ledger with another format version.
pub fn set_format(txn: &mut Txn<'_>, version: u32) -> Result<(), StateError> {
    txn.put_bytes(
        Table::Meta,
        FORMAT_KEY.into(),
        &postcard::to_stdvec(&version).unwrap_or_default(),
    )
}
