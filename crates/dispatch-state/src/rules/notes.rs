//! Notes for a task's runs. Each is an event, and holds until the task succeeds.
//!
//! An agent's success counts only once it has heard every note. Otherwise it gets another turn.

use crate::txn::TaskDraft;
use crate::{
    EventId, EventKind, Kind, Refusal, StateError, Status, Task, TaskId, Token, Txn, View,
};

const MAX_NOTE_BYTES: usize = 8 << 10;

/// Lists a task's notes, oldest first. A step that runs again also gets those that its workflows
/// were given after it was added.
pub(crate) fn of(
    view: &(impl View + ?Sized),
    task: &Task,
) -> Result<Vec<(EventId, String)>, StateError> {
    let (mut notes, mut next) = (Vec::new(), Some(task.clone()));
    while let Some(bearer) = next {
        let (mut own, mut closed) = (Vec::new(), Vec::new());
        let noted =
            bearer.has_notes.then(|| view.events(Some(bearer.id), EventId::new(0), usize::MAX));
        for event in noted.transpose()?.into_iter().flatten() {
            match event.kind {
                EventKind::TaskNoted(note)
                    if bearer.id == task.id || event.at >= task.created_at =>
                {
                    own.push((event.id, note))
                }
                EventKind::RunSucceeded | EventKind::ReviewRequested | EventKind::TaskDone => {
                    closed = std::mem::take(&mut own)
                }
                EventKind::TurnAdded(heard) => {
                    own.extend(closed.drain(..).filter(|(id, _)| *id > heard))
                }
                _ => {}
            }
        }
        notes.append(&mut own);
        let workflow = bearer.parent.filter(|_| bearer.step.is_some() && task.attempts > 1);
        next = workflow.map(|workflow| view.task(workflow)).transpose()?;
    }
    notes.sort();
    Ok(notes)
}

impl Task {
    pub(super) fn has_unheard_notes(&self) -> bool {
        self.kind == Kind::Prompt && self.noted > self.heard
    }
}

impl Txn<'_> {
    /// Leaves a note for a task's next runs.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`], or [`Refusal::OverLimit`] past 8 KiB.
    pub fn leave_note(&mut self, task: TaskId, note: &str) -> Result<(), StateError> {
        Refusal::check_limit("bytes in a note", note.len(), MAX_NOTE_BYTES)?;
        self.write_note(task, note)
    }

    pub(super) fn write_note(&mut self, task: TaskId, note: &str) -> Result<(), StateError> {
        let mut task = self.draft(task)?;
        task.has_notes = true;
        let note = self.secrets_of(&task, None).mask(note);
        self.record(Some(task.id), EventKind::TaskNoted(note))?;
        task.noted = Some(self.last_event());
        self.save(task).map(drop)
    }

    /// Leaves a note for a prompt's agent, which hears it before the task may end.
    ///
    /// # Errors
    /// A [`Refusal`] unless the task is a prompt whose agent has yet to finish, or as for
    /// [`leave_note`](Self::leave_note).
    pub fn tell(&mut self, task: TaskId, message: &str) -> Result<Task, StateError> {
        let row = self.task(task)?;
        if row.kind != Kind::Prompt {
            return Err(row.wrong_kind("told").into());
        } else if row.succeeded || row.status.has_ended() || row.status == Status::Review {
            return Err(Refusal::AgentHasFinished(task).into());
        }
        self.leave_note(task, message)?;
        self.task(task)
    }

    /// Records that the run with this token has passed the notes up to an event on to its agent.
    #[doc(hidden)]
    pub fn mark_heard(&mut self, token: Token, until: EventId) -> Result<(), StateError> {
        let mut task = self.draft(self.claimant(token)?.task)?;
        task.heard = task.heard.max(Some(until).min(task.noted));
        self.save(task).map(drop)
    }

    /// Puts a task back in its queue, at no cost, for the notes that its agent has missed.
    pub(super) fn add_turn(&mut self, mut task: TaskDraft) -> Result<(), StateError> {
        let heard = task.heard.unwrap_or(EventId::new(0));
        (task.has_another_turn, task.feedback) = (true, None);
        self.transition(task, EventKind::TurnAdded(heard)).map(drop)
    }
}
