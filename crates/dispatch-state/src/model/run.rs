//! The run row: one attempt at a task.

use serde::{Deserialize, Serialize};

use crate::encoding::since;
use crate::{
    Failure, Holder, Json, Kind, Moment, NewTask, Permit, Recap, Resources, RunId, StartId, TaskId,
    Timestamp, Token, Usage, Wake,
};

/// One attempt at a task, as a copy of its row.
///
/// A run is *fenced* the moment it has an [`end`](Self::end): its token is worth nothing from then
/// on. It stays *live*, and keeps its task and its slot, until it is confirmed [`dead`](Self::dead).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The run's id.
    pub id: RunId,
    /// The task that it is an attempt at.
    pub task: TaskId,
    /// The task's kind.
    pub kind: Kind,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// The task's previous run.
    pub previous: Option<RunId>,
    /// The secret that its reports must carry.
    pub token: Token,
    /// The agent or worker that claimed it.
    pub agent: Option<String>,
    /// The account that its agent works on.
    pub account: Option<String>,
    /// The owner of the workspace that it works in.
    pub workspace: Option<TaskId>,
    /// True if its task [merges](crate::Task::merges).
    pub merges: bool,
    /// The task's pool.
    pub pool: Option<String>,
    /// Its slot in that pool, from 0.
    pub slot: Option<u32>,
    /// Its start permit, if it was claimed for another machine.
    #[doc(hidden)]
    pub permit: Option<Permit>,
    /// The opening of the ledger during which it was claimed.
    pub start: StartId,
    /// When it was claimed.
    pub claimed: Moment,
    /// How it ended.
    pub end: Option<RunEnd>,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// True once nothing of the run can still be running.
    pub dead: bool,
    /// Its program's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended its program.
    pub signal: Option<i32>,
    /// Why it failed.
    pub failure: Option<Failure>,
    /// Its agent's session, usage and last message.
    pub recap: Option<Box<Recap>>,
    pub(crate) nonce: u32,
    /// True once the run's program has exited successfully, and its runtime may commit or merge the
    /// work. See [`Txn::begin_finishing`](crate::Txn::begin_finishing).
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub finishing: bool,
    /// True once the run has reported success, which counts when its processes have ended. See
    /// [`Txn::complete_on_exit`](crate::Txn::complete_on_exit).
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub reported: bool,
    /// See [`Exit::consumed_input`].
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub consumed_input: bool,
    /// See [`Exit::notes`].
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub notes: Vec<String>,
    /// The keys of the [limits](crate::Limit) that it counts against.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub limits: Vec<String>,
    /// The slots that it has beside [`slot`](Self::slot), if its task takes several.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub more_slots: Vec<u32>,
    /// The limits that workflows above it hold, each with its workflow. They are set when the run
    /// is fenced, and stay taken until it is dead.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) limits_above: Vec<(String, TaskId)>,
    /// Its [share of memory](crate::NewTask::memory), in bytes.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub memory: Option<u64>,
    /// See [`Exit::resources`].
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub resources: Option<Resources>,
}

/// The ways that a run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunEnd {
    /// The run succeeded.
    Succeeded,
    /// It reported a failure.
    Failed,
    /// The watchdog found it stale.
    Superseded,
    /// It vanished without a report.
    Lost,
    /// Its task was cancelled or moved.
    Cancelled,
    /// Its handler had only to wait, or its dispatcher was shutting down. A later run goes on from there.
    Suspended,
    /// Its dispatcher shut down while it was at work.
    CutOff,
}

/// The options of a [claim](crate::Txn::claim).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Claim {
    pub(crate) agent: Option<String>,
    pub(crate) account: Option<String>,
    pub(crate) slots: Vec<u32>,
    pub(crate) lender: Option<RunId>,
    pub(crate) is_remote: bool,
}

/// The outcome of a run whose processes are all dead, for [`Txn::settle`](crate::Txn::settle).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exit {
    /// Its program's exit code.
    pub code: Option<i32>,
    /// The signal that ended its program.
    pub signal: Option<i32>,
    /// Its output, or why it failed.
    pub result: Result<Option<Json>, Failure>,
    /// Its agent's session, usage and last message. This is stored even if the result no longer
    /// counts.
    pub recap: Option<Box<Recap>>,
    /// What was stopped, cut or dropped without failing the run, for people. Each becomes an event.
    #[serde(default)]
    pub notes: Vec<String>,
    /// True if the failure means that work was cut off or not saved, so that it overrules a success
    /// which the run has reported.
    #[serde(default)]
    pub is_unfinished: bool,
    /// True if the run read input that cannot be given again. Its failure is then not retried.
    #[serde(default)]
    pub consumed_input: bool,
    /// What its processes used, if its runtime measures that.
    #[serde(default)]
    pub resources: Option<Resources>,
    /// If it succeeded, these become its task's children, each to start after the one before.
    #[serde(skip)]
    pub subtasks: Vec<NewTask>,
    /// If set, the run has no result, and its task waits for this.
    #[doc(hidden)]
    #[serde(skip)]
    pub suspension: Option<Box<Wake>>,
}

impl Run {
    /// Lists all of its slots.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.slot.iter().chain(&self.more_slots).copied()
    }

    /// Returns a name for the run's folder or job. Unlike the id, it differs between ledgers, so
    /// what another ledger left behind is never mistaken for this run.
    pub fn key(&self) -> String {
        format!("{}-{:08x}", self.id, self.nonce)
    }

    /// True if the run was claimed for another machine. No later change of settings moves it.
    pub fn is_remote(&self) -> bool {
        self.permit.is_some()
    }

    /// Returns the process that has taken the run's start permit.
    pub fn holder(&self) -> Option<&Holder> {
        self.permit.as_ref()?.holder()
    }

    /// True if it is a merge whose landing is decided. Nothing can end it now but its outcome.
    pub fn is_landing(&self) -> bool {
        self.merges && self.finishing && self.end.is_none()
    }

    /// Returns the usage that the run's agent reported.
    pub fn usage(&self) -> Usage {
        self.recap.as_ref().map(|recap| recap.usage).unwrap_or_default()
    }

    /// Returns `running`, or the name of the way that the run ended.
    pub fn status_name(&self) -> &'static str {
        self.end.map_or("running", RunEnd::name)
    }
}

impl RunEnd {
    /// Returns the name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Superseded => "superseded",
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
            Self::Suspended => "suspended",
            Self::CutOff => "cut_off",
        }
    }
}

impl Claim {
    /// Creates a claim that names no agent and takes no slot.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the agent or worker.
    pub fn agent(mut self, agent: impl Into<String>) -> Self {
        self.agent = Some(agent.into());
        self
    }

    /// Names the account that the agent works on, which must not be parked.
    pub fn account(mut self, account: impl Into<String>) -> Self {
        self.account = Some(account.into());
        self
    }

    /// Takes this slot of the task's pool, which must be free.
    pub fn slot(self, slot: u32) -> Self {
        self.slots([slot])
    }

    /// Takes all these slots, for a task that [needs several](crate::NewTask::slots).
    pub fn slots(mut self, slots: impl IntoIterator<Item = u32>) -> Self {
        self.slots = slots.into_iter().collect();
        self
    }

    /// Says whether the run is for another machine, and so has a start permit.
    #[doc(hidden)]
    pub fn remote(mut self, is_remote: bool) -> Self {
        self.is_remote = is_remote;
        self
    }

    /// Shares the slot of an ancestor's run in the same pool, which waits for this task. No later
    /// run may be in that slot.
    #[doc(hidden)]
    pub fn borrowing_from(mut self, lender: &Run) -> Self {
        self.slots = Vec::from_iter(lender.slot);
        self.lender = Some(lender.id);
        self
    }
}

impl Exit {
    /// Creates an exit with no code or signal.
    pub fn new(result: Result<Option<Json>, Failure>) -> Self {
        Self {
            code: None,
            signal: None,
            result,
            recap: None,
            notes: Vec::new(),
            is_unfinished: false,
            consumed_input: false,
            resources: None,
            subtasks: Vec::new(),
            suspension: None,
        }
    }

    /// True if this exit makes the run a success: it is one, or the run has reported one and its
    /// work was not cut off.
    pub fn is_success_of(&self, run: &Run) -> bool {
        self.result.is_ok() || (run.reported && !self.is_unfinished)
    }

    /// Makes it a failure that no reported success overrules.
    pub fn cut_off(&mut self, failure: Failure) {
        (self.result, self.is_unfinished) = (Err(failure), true);
    }

    /// Sets the exit code.
    #[must_use]
    pub fn code(mut self, code: i32) -> Self {
        self.code = Some(code);
        self
    }

    /// Sets the agent's recap.
    #[must_use]
    pub fn recap(mut self, recap: Recap) -> Self {
        self.recap = Some(Box::new(recap));
        self
    }

    /// Sets the signal that ended the program.
    #[must_use]
    pub fn signal(mut self, signal: i32) -> Self {
        self.signal = Some(signal);
        self
    }
}
