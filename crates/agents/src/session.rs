//! Whether a run goes on in an earlier session, and in which.

use dispatch_state::{FailureKind, Run, RunEnd, TaskId, Usage};
use runtime::Briefing;

pub(crate) struct Session<'a> {
    pub(crate) id: &'a str,
    /// Its runs so far, oldest first.
    pub(crate) runs: Vec<&'a Run>,
    pub(crate) spent: Usage,
}

impl<'a> Session<'a> {
    /// The latest session of this run's agent, unless a fresh one is the better bet.
    pub(crate) fn to_resume(run: &Run, briefing: &'a Briefing) -> Option<Self> {
        // A run with no recap never got as far as its program, and says nothing of any session.
        let own = || {
            history(briefing)
                .filter(|earlier| earlier.agent == run.agent && earlier.recap.is_some())
        };
        // A session is a file on the machine that had it, and a cluster may pick any other.
        let is_at_hand = |earlier: &&Run| !earlier.is_remote() && !run.is_remote();
        let latest = own().next_back().filter(is_at_hand).filter(|_| !briefing.split)?;
        let id = id_of(latest)?;
        let runs: Vec<_> = own().filter(|earlier| id_of(earlier) == Some(id)).collect();
        let is_spoilt = match latest.failure.as_ref().map(|failure| failure.kind) {
            Some(FailureKind::ContextOverflow) => true,
            _ => runs.len() > 1 && broke_down(latest) && !has_spoken(latest),
        };
        (!is_spoilt).then(|| Self { id, spent: runs.iter().map(|run| run.usage()).sum(), runs })
    }

    /// Whether the session holds this task's prompt. A program may not save one that its model never
    /// answered, and the prompt of a rewound step may have changed.
    pub(crate) fn knows_the_task(&self, task: TaskId) -> bool {
        self.runs.iter().any(|run| run.task == task && has_spoken(run))
    }
}

/// The agents' runs that lead up to this one. A success that nobody sent back closes the matter: if
/// the task runs again, it starts over.
pub(crate) fn history(briefing: &Briefing) -> impl DoubleEndedIterator<Item = &Run> {
    let was_sent_back =
        briefing.feedback.is_some() || briefing.was_rewound || briefing.is_another_turn;
    let closes = |run: &Run| run.end == Some(RunEnd::Succeeded) && !was_sent_back;
    let start = briefing.earlier.iter().rposition(closes).map_or(0, |last| last + 1);
    briefing.earlier[start..].iter().filter(|run| run.agent.is_some())
}

pub(crate) fn last_words(run: &Run) -> Option<&str> {
    run.recap.as_ref()?.last_words.as_deref()
}

fn id_of(run: &Run) -> Option<&str> {
    run.recap.as_ref()?.session.as_deref()
}

fn has_spoken(run: &Run) -> bool {
    last_words(run).is_some()
}

/// Whether the run failed in a way that a damaged session could cause. A usage limit is not one.
fn broke_down(run: &Run) -> bool {
    let kind = run.failure.as_ref().map(|failure| failure.kind);
    matches!(kind, Some(FailureKind::SessionDied | FailureKind::Transient))
        || run.end == Some(RunEnd::Superseded)
}
