//! Which events are worth a notice. One incident makes one, however many events it has.

use dispatch_state::{
    Event, EventKind, Finding, FireOutcome, Reason, StateError, Status, Task, TaskId, View,
};
use serde::{Deserialize, Serialize};

/// What a notice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Topic {
    /// A task or an account needs a person, or a schedule could not add its task.
    Blocked,
    /// A task or a gate waits for approval.
    Review,
    /// An alert was raised, a run was superseded, or a task was recovered.
    Stuck,
    /// A task with no parent is done, cancelled or skipped.
    Finished,
    /// A question waits for its answer.
    Question,
    /// No task of a group is queued or in progress any more.
    Group,
}

/// Whether an event of some topic makes a notice.
pub(super) enum Worth {
    Notice,
    Nothing,
    /// A step has blocked, and its workflow has yet to say whether it goes on without it.
    Undecided,
}

impl Topic {
    /// Every topic.
    pub const ALL: &[Self] =
        &[Self::Blocked, Self::Review, Self::Stuck, Self::Finished, Self::Question, Self::Group];

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Review => "review",
            Self::Stuck => "stuck",
            Self::Finished => "finished",
            Self::Question => "question",
            Self::Group => "group",
        }
    }

    /// The topic that an event would fall under. It reads no row, since most events have none.
    pub(super) fn of(event: &Event) -> Option<Self> {
        use EventKind::*;
        let finding = event.evidence.as_ref().map(|evidence| &evidence.finding);
        match &event.kind {
            TaskBlocked(_) | AccountStuck { .. } | TaskMoved { to: Status::Blocked, .. } => {
                Some(Self::Blocked)
            }
            ScheduleFired { fire, .. } if matches!(fire.outcome, FireOutcome::Failed(_)) => {
                Some(Self::Blocked)
            }
            ReviewRequested | TaskMoved { to: Status::Review, .. } => Some(Self::Review),
            QuestionAsked => Some(Self::Question),
            GroupEnded { .. } => Some(Self::Group),
            // The task was blocked before, and that made a notice.
            TaskCancelled(Reason::Overtaken { .. }) => None,
            // The `RunSuperseded` event has made a notice already.
            TaskRecovered { .. } if matches!(finding, Some(Finding::Superseded { .. })) => None,
            AlertRaised | RunSuperseded | TaskRecovered { .. } => Some(Self::Stuck),
            TaskDone | TaskApproved | TaskMerged | TaskSkipped | TaskCancelled(_) => {
                Some(Self::Finished)
            }
            TaskMoved { to, .. } if to.has_ended() => Some(Self::Finished),
            _ => None,
        }
    }

    pub(super) fn worth(self, view: &impl View, event: &Event) -> Result<Worth, StateError> {
        let Some(task) = task_if_kept(view, event.task)? else { return Ok(Worth::Notice) };
        match &event.kind {
            EventKind::TaskBlocked(reason) => worth_of_block(view, &task, reason),
            _ if self == Self::Finished && task.parent.is_some() => Ok(Worth::Nothing),
            _ => Ok(Worth::Notice),
        }
    }
}

pub(super) fn task_if_kept(
    view: &impl View,
    task: Option<TaskId>,
) -> Result<Option<Task>, StateError> {
    task.map_or(Ok(None), |task| view.task_if_kept(task))
}

/// Decides whether a blocked task makes a notice. A step does and its workflow does not, since the
/// step has the cause and may block hours earlier.
fn worth_of_block(view: &impl View, task: &Task, reason: &Reason) -> Result<Worth, StateError> {
    if task.parent.map_or(Ok(false), |parent| view.has_news_of(parent, task.id))? {
        return Ok(Worth::Undecided);
    }
    // A parent that goes on without a child, or takes its failure over, cancels it with its own reason.
    let written_off = task.status == Status::Cancelled && task.reason.as_ref() == Some(reason);
    let is_echo = match reason {
        // A step that was cancelled has had no notice to stand for this one.
        Reason::StepFailed { task: step, .. } => {
            task.status != Status::Blocked
                || view.task_if_kept(*step)?.is_some_and(|it| it.status != Status::Cancelled)
        }
        // Its parent is blocked with the same cause.
        _ => task.merges,
    };
    // A spawned child's failure is its parent's to handle, or to be blocked by.
    Ok(if written_off || is_echo || task.is_spawned { Worth::Nothing } else { Worth::Notice })
}
