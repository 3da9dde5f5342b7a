//! The ledger's history. An event is written in the same section as the change that it records.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::roughly;
use crate::encoding::since;
use crate::{
    Actor, Counts, EventId, Evidence, Failure, Fire, FireOutcome, Pause, Reason, RunEnd, RunId,
    Status, TaskId, Timestamp,
};

/// An entry in the ledger's history. `Display` shows it as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The event's id, which orders the history.
    pub id: EventId,
    /// When it happened.
    pub at: Timestamp,
    /// The task that it happened to.
    pub task: Option<TaskId>,
    /// The run that it happened to.
    pub run: Option<RunId>,
    /// What happened.
    pub kind: EventKind,
    /// For a verdict or an alert, the evidence behind it.
    pub evidence: Option<Evidence>,
    /// The run whose request caused the event. `None` if the event is about that same run.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub by: Option<Actor>,
}

/// The kinds of event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum EventKind {
    /// A task was submitted.
    TaskAdded,
    /// A workflow started or resumed, or a parent went back to waiting for its children.
    TaskStarted,
    /// A task finished successfully.
    TaskDone,
    /// A step's condition was false.
    TaskSkipped,
    /// A task was cancelled.
    TaskCancelled(Reason),
    /// A task needs a person.
    TaskBlocked(Reason),
    /// A stranded task went back to `todo`.
    #[non_exhaustive]
    TaskRecovered {
        /// How many times the task has been recovered, this time included.
        recoveries: u32,
    },
    /// A task was retried, with its counts reset.
    TaskRetried,
    /// An operator overrode a task's status.
    #[non_exhaustive]
    TaskMoved {
        /// The old status.
        from: Status,
        /// The new status.
        to: Status,
    },
    /// A task waits for approval.
    ReviewRequested,
    /// A reviewer approved a task.
    TaskApproved,
    /// A task will be tried again.
    #[non_exhaustive]
    RetryScheduled {
        /// The back-off before the next attempt.
        delay: Duration,
        /// What went wrong.
        failure: Failure,
    },
    /// A team's router picked a member.
    #[non_exhaustive]
    TaskRouted {
        /// The member.
        agent: String,
        /// The router's reason, for a person to read.
        reason: String,
    },
    /// A task's priority was set.
    #[non_exhaustive]
    PriorityChanged {
        /// The new priority.
        priority: i32,
    },
    /// A task looks stuck, and was left as it is.
    AlertRaised,
    /// An attempt began.
    #[non_exhaustive]
    RunClaimed {
        /// The attempt's number, from 1.
        attempt: u32,
    },
    /// A new daemon found a run alive, and took it over.
    RunAdopted,
    /// A run succeeded.
    RunSucceeded,
    /// A run failed.
    RunFailed(Failure),
    /// A stale run lost its claim.
    RunSuperseded,
    /// A run vanished.
    RunLost,
    /// A run lost its claim because its task was cancelled or moved.
    RunCancelled,
    /// A run that had already ended was confirmed dead.
    RunStopped,
    /// A run's report came after the run had ended in this way, and was ignored.
    ReportRefused(RunEnd),
    /// Dispatch was paused.
    Paused(Pause),
    /// A pause was lifted.
    Resumed(Pause),
    /// An account was parked.
    #[non_exhaustive]
    AccountParked {
        /// The account.
        account: String,
        /// How long it is until a trial run may start.
        wait: Duration,
    },
    /// This account is no longer parked.
    AccountUnparked(String),
    /// A reviewer approved a task, which this child is to merge.
    MergeRequested(TaskId),
    /// An approved task was merged, and is done.
    TaskMerged,
    /// The schedule of this name was added or replaced.
    ScheduleAdded(String),
    /// The schedule of this name was removed.
    ScheduleRemoved(String),
    /// A schedule was due.
    #[non_exhaustive]
    ScheduleFired {
        /// The schedule's name.
        schedule: String,
        /// The occurrence and its outcome.
        fire: Box<Fire>,
    },
    /// A notice could not be delivered, and will not be tried again.
    #[non_exhaustive]
    NoticeGivenUp {
        /// The event that the notice was about.
        event: EventId,
        /// How many other events the notice covered.
        more: u64,
        /// The last delivery error.
        why: String,
    },
    /// The ledger was restored from a backup.
    Restored,
    /// A process took a run's start permit.
    #[non_exhaustive]
    RunPlaced {
        /// The node that the process is on.
        node: String,
    },
    /// A process asked for a start permit that was taken or withheld. It started nothing.
    #[non_exhaustive]
    StartRefused {
        /// The node that the process is on.
        node: String,
    },
    /// An operator declared that a run is dead.
    RunDeclaredDead,
    /// A run reported success, which counts once its processes have ended.
    RunReported,
    /// Something of a run was stopped, cut or dropped, without failing it.
    RunNoted(String),
    /// A later run of a task's parent asked for the same work, and was given this task.
    TaskReused,
    /// A task is back in review, because this task below it is no longer approved.
    ApprovalVoided(TaskId),
    /// A task was given a new environment.
    EnvironmentRefreshed,
    /// The ledger was made from what was intact in a damaged one.
    Salvaged,
    /// A handler's run ended in order to wait.
    RunSuspended,
    /// A task went back to `todo` to wait, and has spent nothing.
    TaskSuspended,
    /// A run lost its claim because its dispatcher shut down.
    RunCutOff,
    /// A task was sent a signal of this name.
    SignalSent(String),
    /// A question waits for its answer.
    QuestionAsked,
    /// A question was given this answer.
    QuestionAnswered(String),
    /// A task's recorded steps were removed, so that it starts afresh.
    StepsForgotten,
    /// A task's options of these names were changed.
    TaskEdited(Vec<String>),
    /// A task was given this note for its next runs.
    TaskNoted(String),
    /// A task that had passed its check must pass the one that it has now.
    PassVoided,
    /// No task of a group is queued or in progress any more.
    #[non_exhaustive]
    GroupEnded {
        /// The group.
        group: String,
        /// Its tasks, by status.
        counts: Box<Counts>,
    },
    /// The schedule of this name was paused.
    SchedulePaused(String),
    /// The schedule of this name was resumed.
    ScheduleResumed(String),
    /// An operator set the size of a pool.
    #[non_exhaustive]
    SlotsSet {
        /// The pool; the default one when absent.
        pool: Option<String>,
        /// Its slots.
        slots: u32,
    },
    /// An agent has ended its turn without having heard the notes after this event, so it gets another.
    TurnAdded(EventId),
    /// An account is parked for a cause that may not pass by itself.
    #[non_exhaustive]
    AccountStuck {
        /// The account.
        account: String,
        /// What its provider said.
        cause: String,
    },
    /// A workflow will be cancelled with this reason, once its tear-down steps have run.
    CancelBegun(Reason),
}

impl EventKind {
    /// Returns the variant's name, as used in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::TaskAdded => "task_added",
            Self::TaskStarted => "task_started",
            Self::TaskDone => "task_done",
            Self::TaskSkipped => "task_skipped",
            Self::TaskCancelled(_) => "task_cancelled",
            Self::TaskBlocked(_) => "task_blocked",
            Self::TaskRecovered { .. } => "task_recovered",
            Self::TaskRetried => "task_retried",
            Self::TaskMoved { .. } => "task_moved",
            Self::ReviewRequested => "review_requested",
            Self::TaskApproved => "task_approved",
            Self::RetryScheduled { .. } => "retry_scheduled",
            Self::TaskRouted { .. } => "task_routed",
            Self::PriorityChanged { .. } => "priority_changed",
            Self::AlertRaised => "alert_raised",
            Self::RunClaimed { .. } => "run_claimed",
            Self::RunAdopted => "run_adopted",
            Self::RunSucceeded => "run_succeeded",
            Self::RunFailed(_) => "run_failed",
            Self::RunSuperseded => "run_superseded",
            Self::RunLost => "run_lost",
            Self::RunCancelled => "run_cancelled",
            Self::RunStopped => "run_stopped",
            Self::ReportRefused(_) => "report_refused",
            Self::Paused(_) => "paused",
            Self::Resumed(_) => "resumed",
            Self::AccountParked { .. } => "account_parked",
            Self::AccountUnparked(_) => "account_unparked",
            Self::MergeRequested(_) => "merge_requested",
            Self::TaskMerged => "task_merged",
            Self::ScheduleAdded(_) => "schedule_added",
            Self::ScheduleRemoved(_) => "schedule_removed",
            Self::ScheduleFired { fire, .. } => match fire.outcome {
                FireOutcome::Added(_) => "schedule_fired",
                FireOutcome::Failed(_) => "schedule_failed",
                _ => "schedule_skipped",
            },
            Self::NoticeGivenUp { .. } => "notice_given_up",
            Self::Restored => "restored",
            Self::RunPlaced { .. } => "run_placed",
            Self::StartRefused { .. } => "start_refused",
            Self::RunDeclaredDead => "run_declared_dead",
            Self::RunReported => "run_reported",
            Self::RunNoted(_) => "run_noted",
            Self::TaskReused => "task_reused",
            Self::EnvironmentRefreshed => "environment_refreshed",
            Self::Salvaged => "salvaged",
            Self::ApprovalVoided(_) => "approval_voided",
            Self::RunSuspended => "run_suspended",
            Self::TaskSuspended => "task_suspended",
            Self::RunCutOff => "run_cut_off",
            Self::SignalSent(_) => "signal_sent",
            Self::QuestionAsked => "question_asked",
            Self::QuestionAnswered(_) => "question_answered",
            Self::StepsForgotten => "steps_forgotten",
            Self::TaskEdited(_) => "task_edited",
            Self::TaskNoted(_) => "task_noted",
            Self::TurnAdded(_) => "turn_added",
            Self::AccountStuck { .. } => "account_stuck",
            Self::PassVoided => "pass_voided",
            Self::CancelBegun(_) => "cancel_begun",
            Self::GroupEnded { .. } => "group_ended",
            Self::SchedulePaused(_) => "schedule_paused",
            Self::ScheduleResumed(_) => "schedule_resumed",
            Self::SlotsSet { .. } => "slots_set",
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TaskAdded => f.write_str("added"),
            Self::TaskStarted => f.write_str("started"),
            Self::TaskDone => f.write_str("done"),
            Self::TaskSkipped => f.write_str("skipped"),
            Self::TaskCancelled(reason) => write!(f, "cancelled: {reason}"),
            Self::TaskBlocked(reason) => write!(f, "blocked: {reason}"),
            Self::TaskRecovered { recoveries: count } => {
                write!(f, "back in todo, recovery {count}")
            }
            Self::TaskRetried => f.write_str("retried"),
            Self::TaskMoved { from, to } => write!(f, "moved from {from} to {to} by an operator"),
            Self::ReviewRequested => f.write_str("waits for review"),
            Self::TaskApproved => f.write_str("approved"),
            Self::RetryScheduled { delay, failure } if delay.is_zero() => {
                write!(f, "back in the queue, with no retry spent: {failure}")
            }
            Self::RetryScheduled { delay, failure } => {
                write!(f, "will be tried again in {}: {failure}", roughly(*delay))
            }
            Self::TaskRouted { agent, reason } => write!(f, "routed to `{agent}`: {reason}"),
            Self::PriorityChanged { priority } => write!(f, "priority set to {priority}"),
            Self::AlertRaised => f.write_str("looks stuck, left as it is"),
            Self::RunClaimed { attempt } => write!(f, "attempt {attempt} claimed"),
            Self::RunAdopted => f.write_str("run adopted after a restart"),
            Self::RunSucceeded => f.write_str("run succeeded"),
            Self::RunFailed(failure) => write!(f, "run failed: {failure}"),
            Self::RunSuperseded => f.write_str("run superseded"),
            Self::RunLost => f.write_str("run lost"),
            Self::RunCancelled => f.write_str("run cancelled"),
            Self::RunStopped => f.write_str("run confirmed dead"),
            Self::ReportRefused(end) => {
                write!(f, "late report refused: the run had ended as {}", end.name())
            }
            Self::Paused(pause) => write!(f, "{pause} paused"),
            Self::Resumed(pause) => write!(f, "{pause} resumed"),
            Self::AccountParked { account, wait } => {
                write!(f, "account `{account}` parked for {}", roughly(*wait))
            }
            Self::AccountUnparked(account) => write!(f, "account `{account}` is no longer parked"),
            Self::MergeRequested(merge) => write!(f, "approved; task {merge} lands it"),
            Self::TaskMerged => f.write_str("landed"),
            Self::ScheduleAdded(name) => write!(f, "schedule `{name}` added"),
            Self::ScheduleRemoved(name) => write!(f, "schedule `{name}` removed"),
            Self::ScheduleFired { schedule: name, fire } => write!(f, "schedule `{name}` {fire}"),
            Self::NoticeGivenUp { event, more: 0, why } => {
                write!(f, "gave up the notice of event {event}: {why}")
            }
            Self::NoticeGivenUp { event, more, why } => {
                write!(f, "gave up the notice of event {event} and {more} more: {why}")
            }
            Self::Restored => f.write_str("restored from a backup"),
            Self::RunPlaced { node } => write!(f, "run started on node `{node}`"),
            Self::StartRefused { node } => write!(f, "a copy on node `{node}` was not let start"),
            Self::RunDeclaredDead => f.write_str("run declared dead by an operator"),
            Self::RunReported => f.write_str("run reported success, and has yet to exit"),
            Self::RunNoted(note) => f.write_str(note),
            Self::EnvironmentRefreshed => f.write_str("given a new environment"),
            Self::Salvaged => f.write_str("salvaged from a damaged ledger"),
            Self::RunSuspended => f.write_str("run suspended"),
            Self::TaskSuspended => f.write_str("waits, with no run"),
            Self::RunCutOff => f.write_str("run cut off by a shutdown"),
            Self::SignalSent(name) => write!(f, "sent the signal `{name}`"),
            Self::QuestionAsked => f.write_str("waits for an answer"),
            Self::QuestionAnswered(answer) => write!(f, "answered: {answer}"),
            Self::StepsForgotten => f.write_str("its recorded steps were removed"),
            Self::TaskEdited(options) => write!(f, "edited: {}", options.join(", ")),
            Self::TurnAdded(_) => f.write_str("gets another turn, to hear its messages"),
            Self::AccountStuck { account, cause } => {
                write!(f, "account `{account}` needs a person: {cause}")
            }
            Self::TaskNoted(note) => write!(f, "given a note: {note}"),
            Self::PassVoided => f.write_str("must pass its new check"),
            Self::CancelBegun(reason) => write!(f, "tears down, and is then cancelled: {reason}"),
            Self::GroupEnded { group, counts } => {
                let present = Status::ALL.iter().filter(|status| counts.of(**status) > 0);
                let tally = Vec::from_iter(present.map(|it| format!("{} {it}", counts.of(*it))));
                write!(f, "group `{group}` has come to its end: {}", tally.join(", "))
            }
            Self::SchedulePaused(name) => write!(f, "schedule `{name}` paused"),
            Self::ScheduleResumed(name) => write!(f, "schedule `{name}` resumed"),
            Self::SlotsSet { pool: None, slots } => write!(f, "slots set to {slots}"),
            Self::SlotsSet { pool: Some(pool), slots } => {
                write!(f, "slots of pool `{pool}` set to {slots}")
            }
            Self::TaskReused => f.write_str("reused by a later attempt of its parent"),
            Self::ApprovalVoided(below) => {
                write!(f, "back in review, since task {below} below it is no longer approved")
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Actor { run, task }) = self.by else {
            return match &self.evidence {
                Some(evidence) => write!(f, "{}: {evidence}", self.kind),
                None => self.kind.fmt(f),
            };
        };
        match &self.kind {
            EventKind::TaskMoved { from, to } => write!(f, "moved from {from} to {to}")?,
            EventKind::TaskCancelled(Reason::Operator) => f.write_str("cancelled")?,
            kind => kind.fmt(f)?,
        }
        write!(f, " (by run {run} of task {task})")
    }
}
