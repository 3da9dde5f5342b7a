//! The witness keeps its own record of what ran, what was acknowledged and what the ledger
//! has shown, and holds each new commit and each call to the machine against it.

mod accounts;
mod budgets;
mod causes;
mod durability;
mod events;
mod fires;
mod merges;
mod orders;
mod removals;
mod runs;
mod silence;
mod steps;
mod tear_downs;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use accounts::Parked;
use dispatch_state::{
    Event, EventId, EventKind, Exit, Kind, Reason, Run, RunEnd, RunId, Task, TaskId,
};
pub(crate) use durability::Ack;
pub(crate) use orders::Order;
use orders::Standing;
use silence::Look;

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breach {
    /// Which.
    pub promise: Promise,
    /// How.
    pub detail: String,
}

/// What the product must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// A task never has two live attempts.
    P1,
    /// Recovery never touches a task that has a working run in its scope.
    P2,
    /// What was acknowledged survives, and nothing happens before it is durable.
    P3,
    /// Only the run that holds the claim can report on it.
    P4,
    /// Running work survives the daemon, with its exit status.
    P5,
    /// Every open task is running, waits for a named cause, or is settled in time.
    P6,
    /// A merge lands and is recorded, or does neither.
    P8,
    /// The ledger passes its audit, limits hold, and nothing panics.
    Sound,
}

#[derive(Default)]
pub(crate) struct Witness {
    /// The rows and events that the ledger has shown, all of which must be durable.
    pub(crate) tasks: BTreeMap<TaskId, Task>,
    pub(crate) history: Vec<Event>,
    /// False while the ledger may hold more than has been seen.
    pub(crate) is_current: bool,
    /// The runs of earlier daemons that this one has not seen to yet.
    pub(crate) inherited: BTreeSet<RunId>,
    pub(crate) steps: steps::Steps,
    /// Titles of the submissions whose clients have not given up yet.
    pub(crate) submitting: BTreeSet<String>,
    /// The tasks that a removal of history has been allowed to take, and those that are gone.
    pub(crate) may_be_removed: BTreeSet<TaskId>,
    pub(crate) removed: BTreeSet<TaskId>,
    last_event: Option<EventId>,
    /// For each agent, when each of its runs stops counting against its budget.
    spent: BTreeMap<String, Vec<u64>>,
    fires: fires::Fires,
    /// The merges that have really moved their base.
    landed: BTreeMap<RunId, Exit>,
    attempts: BTreeMap<RunId, Attempt>,
    conduct: BTreeMap<RunId, Conduct>,
    /// Tasks whose own run has succeeded, and that nobody has asked to run again.
    finished: BTreeSet<TaskId>,
    /// Tasks that an operator has moved or retried.
    overridden: BTreeSet<TaskId>,
    standings: BTreeMap<TaskId, Standing>,
    /// The workflows that are tearing down, with the reason for which each will be cancelled.
    cancelling: BTreeMap<TaskId, dispatch_state::Reason>,
    /// How many retries each task has had cause to spend.
    failures: BTreeMap<TaskId, u32>,
    parks: BTreeMap<String, Parked>,
    /// What operators have asked for, and may yet take effect.
    orders: Vec<Order>,
    unverified: Vec<Ack>,
    /// Titles of submissions that were told that nothing was saved.
    refused: BTreeSet<String>,
    syncs: u64,
    /// What is read next was committed no earlier than this.
    read_until: Duration,
    /// When the latest daemon started.
    started: Duration,
}

/// A run, by the events so far.
struct Attempt {
    run: Run,
    end: Option<RunEnd>,
    /// By the ledger's word.
    is_dead: bool,
}

/// What a run really did.
#[derive(Default)]
pub(crate) struct Conduct {
    /// Whether it has come to this in a way that the machine does not show.
    pub(crate) may_succeed: bool,
    pub(crate) may_fail: bool,
    /// It has at some time waited for its children.
    pub(crate) has_waited: bool,
    pub(crate) is_waiting: bool,
    /// It waits for other tasks or has exited, so its silence is no sign of a hang.
    pub(crate) is_excused: bool,
    claimed: Duration,
    last_sign: Duration,
    /// By the latest probe that this daemon has had an answer to.
    latest_look: Look,
    /// The longest silence that a commit not yet read could have known of.
    quiet_at_commit: Duration,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.detail)
    }
}

impl Witness {
    pub(crate) fn conduct(&mut self, run: RunId) -> &mut Conduct {
        self.conduct.entry(run).or_default()
    }

    pub(crate) fn end_of(&self, run: RunId) -> Option<RunEnd> {
        self.attempts.get(&run)?.end
    }

    /// True if the run has reported a success, which counts once it has exited.
    pub(crate) fn has_reported(&self, run: RunId) -> bool {
        let mut events = self.history.iter().filter(|event| event.run == Some(run));
        events.any(|event| event.kind == dispatch_state::EventKind::RunReported)
    }

    pub(crate) fn last_sign(&self, run: RunId, now: Duration) -> Duration {
        self.conduct.get(&run).filter(|it| !it.is_excused).map_or(now, |it| it.last_sign)
    }

    /// How many slots of the default pool have a run that does not wait, or that has a timeout.
    pub(crate) fn working_slots(&self) -> usize {
        let waits = |run| self.conduct.get(&run).is_some_and(|it| it.is_waiting);
        let runs = self.attempts.values().filter(|it| !it.is_dead && it.run.pool.is_none());
        let slots = runs
            .filter(|it| {
                it.end.is_some()
                    || !waits(it.run.id)
                    || self
                        .tasks
                        .get(&it.run.task)
                        .is_some_and(|task| task.policy.timeout.is_some())
            })
            .filter_map(|it| it.run.slot);
        std::collections::BTreeSet::from_iter(slots).len()
    }

    pub(crate) fn has_waited(&self, run: RunId) -> bool {
        self.conduct.get(&run).is_some_and(|it| it.has_waited)
    }

    /// The runs on the machine whose death the ledger has not recorded.
    pub(crate) fn undead_processes(&self) -> Vec<RunId> {
        let undead =
            self.attempts.values().filter(|it| !it.is_dead && it.run.kind != Kind::External);
        undead.map(|attempt| attempt.run.id).collect()
    }

    pub(crate) fn has_undead_descendant(&self, task: TaskId) -> bool {
        let mut others = self.attempts.values().filter(|it| !it.is_dead && it.run.task != task);
        others.any(|it| self.is_in_scope(it.run.task, task))
    }

    pub(crate) fn has_undead_agent(&self) -> bool {
        self.attempts.values().any(|it| !it.is_dead && it.run.agent.is_some())
    }

    pub(crate) fn has_seen_rejection(&self) -> bool {
        self.rejected().next().is_some()
    }

    fn rejected(&self) -> impl Iterator<Item = TaskId> {
        self.history.iter().filter_map(|event| match event.kind {
            EventKind::TaskBlocked(Reason::Rejected { .. }) => event.task,
            _ => None,
        })
    }

    fn is_in_scope(&self, task: TaskId, of: TaskId) -> bool {
        self.line(task).any(|above| above.id == of)
    }

    /// A task, and then its ancestors.
    fn line(&self, task: TaskId) -> impl Iterator<Item = &Task> {
        std::iter::successors(self.tasks.get(&task), |task| self.tasks.get(&task.parent?))
    }
}
