//! Choosing what starts next. All of it happens inside one section, so caps cannot be overrun.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dispatch_state::{Claim, Kind, Lane, StateError, Task, Txn, View};

use crate::runtimes::Runtimes;
use crate::{DispatchError, Settings};

/// How many tasks one section starts or blocks in a pool. Its commit wakes the planner for the rest.
const MAX_STARTS: usize = 256;

/// What a section needs to know to start tasks.
#[derive(Clone)]
pub(crate) struct Planner {
    pub(crate) settings: Arc<Settings>,
    pub(crate) runtimes: Arc<Runtimes>,
    /// While set, nothing starts but what a running task waits for.
    pub(crate) draining: bool,
}

impl Planner {
    pub(crate) fn start_what_can(&self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        let mut pools: BTreeMap<Option<String>, Vec<Lane>> = BTreeMap::new();
        for lane in txn.lanes()? {
            match &lane {
                Lane::Pool { pool, .. } => pools.entry(pool.clone()).or_default().push(lane),
                // Workers claim these themselves. Looking clears held tasks out of their way.
                _ => _ = txn.next_ready(&lane)?,
            }
        }
        if pools.is_empty() {
            return Ok(());
        }
        if !self.draining {
            pools
                .iter()
                .try_for_each(|(pool, lanes)| self.fill_pool(txn, pool.as_deref(), lanes))?;
        }
        self.lend_slots(txn)
    }

    /// Why a task of this shape can never start under these settings, if so.
    pub(crate) fn check(&self, kind: Kind, pool: Option<&str>) -> Result<(), DispatchError> {
        self.settings.pool_size(pool)?;
        match kind {
            Kind::External => Ok(()),
            kind if kind.has_runs() => self.runtimes.of(kind).map(drop),
            _ => Ok(()),
        }
    }

    /// Claims a task, or blocks it if it can never start. True if it took the slot.
    pub(crate) fn start(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
        claim: Claim,
    ) -> Result<bool, StateError> {
        match self.check(task.kind, task.pool.as_deref()) {
            Ok(()) => txn.claim(task.id, claim).map(|_| true),
            Err(never) => txn.fail_to_start(task.id, never.as_failure()).map(|_| false),
        }
    }

    fn fill_pool(
        &self,
        txn: &mut Txn<'_>,
        pool: Option<&str>,
        lanes: &[Lane],
    ) -> Result<(), StateError> {
        let taken: BTreeSet<u32> = txn.slots(pool)?.into_iter().map(|(slot, _)| slot).collect();
        // A pool that is no longer configured gets a slot, so that its tasks are reached and blocked.
        let size = self.settings.pool_size(pool).unwrap_or(u32::MAX);
        // After a pool has shrunk, runs in slots that it no longer has still count against it.
        let room = (size as usize).saturating_sub(taken.len());
        let mut free = (0..size).filter(|slot| !taken.contains(slot)).take(room).peekable();
        for _ in 0..MAX_STARTS {
            let Some(slot) = free.peek().copied() else { break };
            let Some(task) = best_of(txn, lanes)? else { break };
            if self.start(txn, &task, Claim::new().slot(slot))? {
                free.next();
            }
        }
        Ok(())
    }
}

/// The order in which tasks start: by priority, then by age.
pub(crate) fn rank(task: &Task) -> impl Ord + use<> {
    (Reverse(task.priority), task.id)
}

fn best_of(txn: &mut Txn<'_>, lanes: &[Lane]) -> Result<Option<Task>, StateError> {
    let heads: Result<Vec<_>, _> = lanes.iter().map(|lane| txn.next_ready(lane)).collect();
    Ok(heads?.into_iter().flatten().min_by_key(rank))
}
