//! What a workflow task has yet to do, which its children do not show: they are made as needed.

use dispatch_state::{StateError, Status, Step as Position, Task, TaskId, View};

use super::frame::{Frame, abort};
use super::library::Library;
use super::rewind::Rewinds;
use super::steps::CHECK_STEP;

/// The whole plan of a task of kind `workflow`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outline {
    /// A file's step ids in order, and then its check's, each with its task if its turn has come.
    Steps(Vec<(String, Option<TaskId>)>),
    /// A map of this many items.
    Map(u64),
}

/// Reads the outlines of one ledger. Its caches are its own, so looking never slows dispatch.
pub struct Outlines(Library);

impl Outlines {
    /// `None` for a task that has no plan: one of another kind, or one that was skipped or is broken.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn of(&self, view: &impl View, task: &Task) -> Result<Option<Outline>, StateError> {
        if task.kind != dispatch_state::Kind::Workflow {
            return Ok(None);
        }
        match self.read(view, task) {
            Err(StateError::Aborted(_)) => Ok(None),
            outline => outline.map(Some),
        }
    }

    /// Gives, for each of a workflow's [steps](Outline::Steps), the places of those that it needs.
    ///
    /// # Errors
    /// When the ledger fails, or the workflow is broken.
    pub fn needs(&self, view: &impl View, task: TaskId) -> Result<Vec<Vec<usize>>, StateError> {
        let Frame::Steps(frame) = Frame::read(view, task)? else { return Ok(Vec::new()) };
        let compiled = self.0.compiled(view, frame.place)?;
        let steps = &frame.place.within(&compiled)?.steps;
        let is_last = |place: &usize| steps.iter().all(|step| !step.needs.contains(place));
        let of_the_check =
            frame.check.is_some().then(|| (0..steps.len()).filter(is_last).collect());
        Ok(steps.iter().map(|step| step.needs.clone()).chain(of_the_check).collect())
    }

    fn read(&self, view: &impl View, task: &Task) -> Result<Outline, StateError> {
        match Frame::read(view, task.id)? {
            Frame::Steps(frame) => {
                let compiled = self.0.compiled(view, frame.place)?;
                let rewinds = Rewinds::read(view, task.id)?;
                let of_the_file = frame.place.within(&compiled)?.steps.iter().map(|step| &*step.id);
                let steps =
                    of_the_file.chain(frame.check.is_some().then_some(CHECK_STEP)).map(|step| {
                        let latest = view.step(task.id, &Position::new(step))?;
                        Ok((step.to_owned(), latest.filter(|task| !rewinds.is_void(step, *task))))
                    });
                steps.collect::<Result<_, _>>().map(Outline::Steps)
            }
            Frame::Map(_) if task.status == Status::Done => {
                Ok(Outline::Map(view.child_counts(task.id)?.total()))
            }
            Frame::Map(frame) => self.0.length(view, frame).map(Outline::Map),
            Frame::Broken(message) => Err(abort(message)),
        }
    }
}

impl Default for Outlines {
    fn default() -> Self {
        Self(Library::new())
    }
}
