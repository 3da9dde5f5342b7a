//! Choosing what starts next. All of it happens inside one section, so caps cannot be overrun.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use dispatch_state::{Claim, Failure, Lane, StateError, Task, TaskId, Txn, View};
use team_routing::{Inquiry, Resolution};

use crate::decision::Decision;
use crate::runtimes::Runtimes;
use crate::{Cause, Settings};

/// How many tasks one section starts or blocks in a pool. Its commit wakes the planner for the rest.
const MAX_STARTS: usize = 256;
/// How many tasks of one lane a slow router is asked about at once.
const MAX_INQUIRIES: usize = 8;

/// What a section needs to know to start tasks.
#[derive(Clone)]
pub(crate) struct Planner {
    /// The settings in force: `configured`, with the sizes that an operator has given to pools.
    pub(crate) settings: Arc<Settings>,
    pub(crate) configured: Arc<Settings>,
    pub(crate) runtimes: Arc<Runtimes>,
    /// While set, nothing starts but what a running task waits for.
    pub(crate) draining: bool,
}

/// What came of offering a slot to a task.
pub(crate) enum Offer {
    Taken,
    /// The task cannot start under this dispatcher, and has left its lane.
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
            inquiries.extend(self.lend_slots(txn)?);
            for (pool, lanes) in pools {
                inquiries.extend(self.fill_pool(txn, pool.as_deref(), lanes)?);
            }
        }
        Ok(inquiries)
    }

    /// Offers a slot to a task, and claims the task if it can start. If the ledger refuses the claim
    /// for good, that task is blocked and the others go on.
    pub(crate) fn offer(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
        claim: Claim,
    ) -> Result<Offer, StateError> {
        match txn.attempt(|txn| self.act_on_decision(txn, task, claim)) {
            Err(StateError::Refused(refusal)) if refusal.is_a_wait() => Ok(Offer::Declined),
            Err(StateError::Refused(refusal)) => block(txn, task, Failure::structural(refusal)),
            offer => offer,
        }
    }

    fn act_on_decision(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
        claim: Claim,
    ) -> Result<Offer, StateError> {
        let agent = match self.decide(txn, task, None)? {
            Decision::Start => task.agent.clone(),
            Decision::Route(team) | Decision::Wait(Cause::Routing(team)) => {
                match self.route(txn, task.id, &team)? {
                    Resolution::Agent(agent) => Some(agent),
                    Resolution::Ask(inquiry) => return Ok(Offer::Unrouted(inquiry)),
                    Resolution::Blocked => return Ok(Offer::Blocked),
                    _ => return Ok(Offer::Declined),
                }
            }
            Decision::Wait(Cause::NoRuntime(_)) => {
                return txn.wait_for_a_runtime(task.id).map(|()| Offer::Blocked);
            }
            Decision::Wait(cause) => {
                // Its team's other members may be able to take what was routed to this one.
                if let Some(agent) = task.agent.as_ref().filter(|_| cause.holds_agent_back()) {
                    txn.drop_picks_of(agent)?;
                }
                return Ok(Offer::Declined);
            }
            Decision::Never(error) => return block(txn, task, Failure::structural(error)),
        };
        // `decide` does not check memory for a task that waits for its router, so check it now.
        if task.agent.is_none() && agent.is_some() && self.lack_of_memory(txn, task)?.is_some() {
            return Ok(Offer::Declined);
        }
        let mut claim = claim.remote(self.settings.is_remote(task.pool.as_deref()));
        if let Some(agent) = &agent {
            if let Err(error) = self.confine(txn, task, agent)? {
                return block(txn, task, Failure::structural(error));
            }
            claim = claim.account(self.settings.account_of(agent));
        }
        txn.claim(task.id, claim).map(|_| Offer::Taken)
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
        lanes: Vec<Lane>,
    ) -> Result<Vec<Inquiry>, StateError> {
        let (mut free, mut inquiries) = (self.free_slots(txn, pool)?.0, Vec::new());
        // Each lane's first task, by rank. A lane that declines a slot is not asked again.
        let (mut heads, mut unseen, mut starts) = (BTreeMap::new(), lanes, 0);
        while free.count > 0 && starts < MAX_STARTS && !self.draining {
            let mut just_read = None;
            for lane in unseen.drain(..) {
                just_read = txn.next_ready(&lane)?;
                heads.extend(just_read.as_ref().map(|task| (rank(task), lane)));
            }
            let Some((first, lane)) = heads.pop_first() else { break };
            // A start since an earlier look may have put an obstacle in its way.
            if just_read.as_ref().is_none_or(|task| rank(task) != first) {
                just_read = txn.next_ready(&lane)?;
            }
            let Some(task) = &just_read else { continue };
            if self.must_leave_memory(txn, task)? {
                continue;
            } else if task.slots() > free.count {
                match self.decide(txn, task, None)? {
                    // Slots are kept for it as they come free, or smaller tasks would starve it.
                    Decision::Start | Decision::Route(_) | Decision::Wait(Cause::Routing(_)) => {
                        break;
                    }
                    // An offer moves it out of its lane's way, and starts nothing.
                    Decision::Wait(_) | Decision::Never(_) => {}
                }
            }
            let slots = free.first(task.slots().min(free.count));
            match self.offer(txn, task, Claim::new().slots(slots.clone()))? {
                offer @ (Offer::Taken | Offer::Blocked) => {
                    if matches!(offer, Offer::Taken) {
                        free.take(&slots);
                    }
                    unseen.push(lane);
                    starts += 1;
                }
                Offer::Declined => {}
                // No slot is kept for it meanwhile, so a slow router holds up nothing else.
                Offer::Unrouted(inquiry) => inquiries.extend(self.inquiries_in(
                    txn,
                    &task.lane(),
                    inquiry.team(),
                    free.count as usize,
                )?),
            }
        }
        Ok(inquiries)
    }

    /// Lists the inquiries for a lane's first tasks, and no more than could start.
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

/// The order in which tasks start: by priority, then by failed trial runs, then by age.
pub(crate) fn rank(task: &Task) -> impl Ord + use<> {
    (Reverse(task.priority), task.failed_trials, task.id)
}

fn block(txn: &mut Txn<'_>, task: &Task, failure: Failure) -> Result<Offer, StateError> {
    txn.fail_to_start(task.id, failure).map(|_| Offer::Blocked)
}
