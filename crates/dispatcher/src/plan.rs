//! Choosing what starts next. All of it happens inside one section, so caps cannot be overrun.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use dispatch_state::{Assignee, Claim, Kind, Lane, Pause, StateError, Task, TaskId, Txn, View};
use team_routing::{Inquiry, Load, Resolution};

use crate::runtimes::Runtimes;
use crate::{Cause, DispatchError, Settings};

/// How many tasks one section starts or blocks in a pool. Its commit wakes the planner for the rest.
const MAX_STARTS: usize = 256;
/// How many tasks of one lane a slow router is asked about at once.
const MAX_INQUIRIES: usize = 8;

/// What a section needs to know to start tasks.
#[derive(Clone)]
pub(crate) struct Planner {
    pub(crate) settings: Arc<Settings>,
    pub(crate) runtimes: Arc<Runtimes>,
    /// While set, nothing starts but what a running task waits for.
    pub(crate) draining: bool,
}

/// What came of offering a slot to a task.
pub(crate) enum Offer {
    Taken,
    /// The task can never start, and has left its lane.
    Blocked,
    /// Its agent or team cannot take it now, nor any other task of its lane.
    Declined,
    /// A slow router must be asked first.
    Unrouted(Inquiry),
}

impl Planner {
    /// Advances workflows and fills free slots. Gives the tasks that wait for a slow router, which
    /// is asked once this section is durable.
    pub(crate) fn start_what_can(&self, txn: &mut Txn<'_>) -> Result<Vec<Inquiry>, StateError> {
        self.runtimes.workflows.advance(txn, self.settings.total_slots())?;
        let mut pools: BTreeMap<Option<String>, Vec<Lane>> = BTreeMap::new();
        for lane in txn.lanes()? {
            match &lane {
                Lane::Pool { pool, .. } => pools.entry(pool.clone()).or_default().push(lane),
                // Workers claim these themselves. Looking clears held tasks out of their way.
                _ => _ = txn.next_ready(&lane)?,
            }
        }
        let mut inquiries = Vec::new();
        if !pools.is_empty() {
            for (pool, lanes) in pools.into_iter().filter(|_| !self.draining) {
                inquiries.extend(self.fill_pool(txn, pool.as_deref(), lanes)?);
            }
            inquiries.extend(self.lend_slots(txn)?);
        }
        Ok(inquiries)
    }

    /// Why a task of this shape can never start under these settings, if so.
    pub(crate) fn check(
        &self,
        kind: Kind,
        pool: Option<&str>,
        assignee: Option<&Assignee>,
    ) -> Result<(), DispatchError> {
        self.settings.pool_size(pool)?;
        if kind.has_runs() && kind != Kind::External {
            self.runtimes.for_kind(kind, self.settings.is_remote(pool))?;
            assignee.map_or(Ok(()), |assignee| self.settings.check_assignee(assignee))?;
        }
        Ok(())
    }

    /// Claims a task if it can start, routing it first if it is a team's.
    pub(crate) fn offer(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
        claim: Claim,
    ) -> Result<Offer, StateError> {
        let picked = task.agent.clone().map(Assignee::Agent);
        let pool = task.pool.as_deref();
        let checked = self.check(task.kind, pool, picked.as_ref().or(task.assignee.as_ref()));
        let reaches = |_| self.settings.must_be_local(pool);
        if let Err(never) = checked.and_then(|()| task.workspace().map_or(Ok(()), reaches)) {
            return txn.fail_to_start(task.id, never.as_failure()).map(|_| Offer::Blocked);
        }
        let claim = claim.remote(self.settings.is_remote(pool));
        let agent = match (&task.agent, &task.assignee) {
            (None, Some(Assignee::Team(team))) => match self.route(txn, task.id, team)? {
                Resolution::Agent(agent) => Some(agent),
                Resolution::Ask(inquiry) => return Ok(Offer::Unrouted(inquiry)),
                Resolution::Blocked => return Ok(Offer::Blocked),
                _ => return Ok(Offer::Declined),
            },
            (agent, _) => agent.clone(),
        };
        let Some(agent) = agent else { return txn.claim(task.id, claim).map(|_| Offer::Taken) };
        match self.load(txn, &agent)? {
            Load::Free(_) => {
                let claim = claim.account(self.settings.account_of(&agent));
                txn.claim(task.id, claim).map(|_| Offer::Taken)
            }
            Load::Parked => txn.drop_picks_of(&agent).map(|()| Offer::Declined),
            _ => Ok(Offer::Declined),
        }
    }

    /// A run that waits for its descendants lends them its place under the cap, as it does its slot.
    pub(crate) fn load(&self, view: &impl View, agent: &str) -> Result<Load, StateError> {
        if self.standstill_of(view, agent)?.is_some() {
            return Ok(Load::Parked);
        }
        let waiting = view.waiting_runs();
        let runs = view.agent_runs(agent)?.iter().filter(|run| !waiting.contains(run)).count();
        let cap = self.settings.agents.get(agent).and_then(|limits| limits.max_concurrent);
        Ok(if cap.is_some_and(|cap| runs >= cap as usize) { Load::Full } else { Load::Free(runs) })
    }

    /// Why an agent takes no task now, however few it has.
    pub(crate) fn standstill_of(
        &self,
        view: &impl View,
        agent: &str,
    ) -> Result<Option<Cause>, StateError> {
        let pause = Pause::Agent(agent.to_owned());
        if view.is_paused(&pause)? {
            return Ok(Some(Cause::Paused(pause)));
        }
        let park = view.park(self.settings.account_of(agent))?;
        if let Some(park) = park.filter(|park| !park.wants_probe(view.now())) {
            return Ok(Some(Cause::Parked { park, now: view.now() }));
        }
        let Some(limits) = self.settings.agents.get(agent) else { return Ok(None) };
        Ok(limits.budget.overspent(view, agent)?.map(Cause::OverBudget))
    }

    /// The first of a pool's free slots, as many as one section may fill.
    pub(crate) fn free_slots(
        &self,
        view: &impl View,
        pool: Option<&str>,
    ) -> Result<Vec<u32>, StateError> {
        let mut taken: Vec<u32> = view.slots(pool)?.into_iter().map(|(slot, _)| slot).collect();
        taken.dedup();
        // A pool that is no longer configured gets slots, so that its tasks are reached and blocked.
        let size = self.settings.pool_size(pool).unwrap_or(u32::MAX);
        // After a pool has shrunk, runs in slots that it no longer has still count against it.
        let room = (size as usize).saturating_sub(taken.len()).min(MAX_STARTS);
        Ok((0..size).filter(|slot| taken.binary_search(slot).is_err()).take(room).collect())
    }

    fn route(&self, txn: &mut Txn<'_>, task: TaskId, team: &str) -> Result<Resolution, StateError> {
        team_routing::resolve(txn, task, self.settings.teams.get(team), |txn, agent| {
            self.load(txn, agent)
        })
    }

    fn fill_pool(
        &self,
        txn: &mut Txn<'_>,
        pool: Option<&str>,
        mut lanes: Vec<Lane>,
    ) -> Result<Vec<Inquiry>, StateError> {
        let mut free = self.free_slots(txn, pool)?;
        free.reverse();
        let mut inquiries = Vec::new();
        for _ in 0..MAX_STARTS {
            let Some(slot) = free.last().copied() else { break };
            let Some(task) = best_of(txn, &lanes)? else { break };
            match self.offer(txn, &task, Claim::new().slot(slot))? {
                Offer::Taken => {
                    free.pop();
                    continue;
                }
                Offer::Blocked => continue,
                Offer::Declined => {}
                // No slot is kept for it meanwhile, so a slow router holds up nothing else.
                Offer::Unrouted(inquiry) => inquiries.extend(self.inquiries_in(
                    txn,
                    &task.lane(),
                    inquiry.team(),
                    free.len(),
                )?),
            }
            lanes.retain(|lane| *lane != task.lane());
        }
        Ok(inquiries)
    }

    /// Asks only about as many tasks as could start.
    fn inquiries_in(
        &self,
        txn: &mut Txn<'_>,
        lane: &Lane,
        team: &str,
        room: usize,
    ) -> Result<Vec<Inquiry>, StateError> {
        let mut inquiries = Vec::new();
        for task in txn.ready(lane, room.min(MAX_INQUIRIES))? {
            if let Ok(Resolution::Ask(inquiry)) = txn.attempt(|txn| self.route(txn, task, team)) {
                inquiries.push(inquiry);
            }
        }
        Ok(inquiries)
    }
}

/// The order in which tasks start: by priority, then by failed probes, then by age.
pub(crate) fn rank(task: &Task) -> impl Ord + use<> {
    (Reverse(task.priority), task.failed_trials, task.id)
}

fn best_of(txn: &mut Txn<'_>, lanes: &[Lane]) -> Result<Option<Task>, StateError> {
    let heads: Result<Vec<_>, _> = lanes.iter().map(|lane| txn.next_ready(lane)).collect();
    Ok(heads?.into_iter().flatten().min_by_key(rank))
}
