//! Notes for a task's next runs. Each is an event, and holds until the task succeeds.

use crate::{EventId, EventKind, Refusal, StateError, Task, TaskId, Txn, View};

const MAX_NOTE_BYTES: usize = 8 << 10;

/// Lists a task's notes, oldest first. A step that runs again also gets those that its workflows
/// were given after it was added.
pub(crate) fn of(view: &(impl View + ?Sized), task: &Task) -> Result<Vec<String>, StateError> {
    let (mut notes, mut next) = (Vec::new(), Some(task.clone()));
    while let Some(bearer) = next {
        let mut own = Vec::new();
        let noted =
            bearer.has_notes.then(|| view.events(Some(bearer.id), EventId::new(0), usize::MAX));
        for event in noted.transpose()?.into_iter().flatten() {
            match event.kind {
                EventKind::TaskNoted(note) if event.at >= task.created_at => {
                    own.push((event.id, note))
                }
                EventKind::RunSucceeded | EventKind::ReviewRequested | EventKind::TaskDone => {
                    own.clear()
                }
                _ => {}
            }
        }
        notes.append(&mut own);
        let workflow = bearer.parent.filter(|_| bearer.step.is_some() && task.attempts > 1);
        next = workflow.map(|workflow| view.task(workflow)).transpose()?;
    }
    notes.sort();
    Ok(notes.into_iter().map(|(_, note)| note).collect())
}

impl Txn<'_> {
    /// Leaves a note for a task's next runs.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`], or [`Refusal::OverLimit`] past 8 KiB.
    pub fn leave_note(&mut self, task: TaskId, note: &str) -> Result<(), StateError> {
        Refusal::check_limit("bytes in a note", note.len(), MAX_NOTE_BYTES)?;
        let mut task = self.draft(task)?;
        task.has_notes = true;
        self.record(Some(task.id), EventKind::TaskNoted(self.secrets_of(&task).mask(note)))?;
        self.save(task).map(drop)
    }
}
