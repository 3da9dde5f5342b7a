//! Turning workflow definitions into child tasks, and joining those again.
//!
//! A workflow has no run. Its state is its children's rows and a small memo, so advancing it is a
//! function of the ledger that can be repeated at any time: after a child comes to rest, after a
//! retry, or after a recovery. A step becomes a task only when its turn has come.

mod cancel;
mod correct;
mod frame;
mod library;
mod map;
mod outline;
mod rewind;
mod spawn;
mod steps;
mod submit;
mod tear_down;
mod vet;
mod work;

use dispatch_state::{
    Failure, FailureKind, Json, Kind, Lane, Reason, StateError, Status, Task, TaskId, Txn, View,
};

pub use self::correct::Correction;
use self::frame::Frame;
pub use self::frame::spec_of;
use self::library::Library;
pub use self::outline::{Outline, Outlines};
pub use self::rewind::replaced_tasks;
pub use self::spawn::RETRIES_WITH_CHECK;
pub use self::submit::{CheckedWorkflow, NewWorkflow, WorkflowError};
pub use self::vet::unfenced;
pub use self::work::{Instruction, Work};

/// How many workflows one call advances. What is left stays marked in the ledger.
const MAX_ADVANCES: usize = 256;

/// Drives the workflows of one ledger. It holds only caches, so a new one carries on from any other.
///
/// Whoever runs the steps passes each output through [`vet`](Self::vet) before it is stored.
pub struct Workflows {
    library: Library,
    encode: Box<dyn Fn(Work) -> Result<Json, Failure> + Send + Sync>,
}

/// Which children of a workflow have changed.
#[derive(Clone, Copy)]
enum News<'a> {
    /// Any may have, as when the workflow has just been started or resumed.
    Unknown,
    Of(&'a [TaskId]),
}

impl Workflows {
    /// `encode` makes the payload of a command or prompt step, in the form that its runtime reads.
    /// A step for which it fails is blocked, with that message.
    pub fn new(encode: impl Fn(Work) -> Result<Json, Failure> + Send + Sync + 'static) -> Self {
        Self { library: Library::new(), encode: Box::new(encode) }
    }

    /// Starts ready workflows and gates, and passes children's news up their trees. Call it at the
    /// end of any section that may have settled a task. It does a bounded share, and gives true
    /// if there may be more.
    ///
    /// `slots` is how many tasks can run at once; a map keeps enough items open to fill them.
    ///
    /// # Errors
    /// When the ledger fails. A workflow that cannot be advanced is blocked, and stops no other.
    pub fn advance(&self, txn: &mut Txn<'_>, slots: u64) -> Result<bool, StateError> {
        for _ in 0..MAX_ADVANCES {
            let (task, children) = match txn.take_join()? {
                Some((workflow, children)) => (workflow, Some(children)),
                None => match txn.next_ready(&Lane::Coordinator)? {
                    Some(ready) => (txn.start(ready.id)?.id, None),
                    None => return Ok(false),
                },
            };
            let news = children.as_deref().map_or(News::Unknown, News::Of);
            match txn.attempt(|txn| self.advance_one(txn, task, news, slots)) {
                Err(
                    error @ (StateError::Refused(_)
                    | StateError::Aborted(_)
                    | StateError::Damaged(_)
                    | StateError::Panicked(_)),
                ) => {
                    let reason =
                        Reason::Failed(Failure::new(FailureKind::Structural, error.to_string()));
                    if txn.attempt(|txn| txn.block(task, reason)).is_err() {
                        logger::error!(%task, %error, "cannot advance a workflow");
                    }
                }
                advanced => advanced?,
            }
        }
        Ok(true)
    }

    fn advance_one(
        &self,
        txn: &mut Txn<'_>,
        task: TaskId,
        news: News<'_>,
        slots: u64,
    ) -> Result<(), StateError> {
        let task = txn.task(task)?;
        let (task, news) = match (task.status, &task.reason) {
            _ if task.kind != Kind::Workflow || task.succeeded => return Ok(()),
            (Status::InProgress, _) => (task, news),
            // A step may have been retried or overridden.
            (Status::Blocked, Some(Reason::StepFailed { .. })) => {
                (txn.start(task.id)?, News::Unknown)
            }
            _ => return Ok(()),
        };
        match Frame::read(txn, task.id)? {
            Frame::Steps(frame) => steps::advance(self, txn, &task, &frame, news),
            Frame::Map(frame) => match &task.cancelling {
                Some(reason) => self.halt_map(txn, &task, reason),
                None => map::advance(self, txn, &task, &frame, slots),
            },
            Frame::Broken(message) => Err(StateError::Aborted(message)),
        }
    }

    /// Ends a workflow or a map that has nothing left to do.
    fn finish(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
        output: Option<Json>,
    ) -> Result<(), StateError> {
        match self.vet(txn, task, output)? {
            Ok(output) => txn.finish(task.id, output),
            Err(failure) => txn.block(task.id, Reason::Failed(failure)).map(drop),
        }
    }
}

/// The children that will come to rest by themselves, or by a review.
fn active_children(view: &impl View, parent: TaskId) -> Result<u64, StateError> {
    let counts = view.child_counts(parent)?;
    Ok(counts.open() - counts.of(Status::Blocked))
}

fn has_failed(step: &Task) -> bool {
    matches!(step.status, Status::Blocked | Status::Cancelled)
}

/// True for a step that its workflow has stopped, even if its tear-down then failed. `on_failure`
/// does not apply to it, since its work has not had its chance.
fn was_interrupted(step: &Task) -> bool {
    matches!(step.cancelling.as_deref().or(step.reason.as_ref()), Some(Reason::Abandoned { .. }))
}

/// Gives up on a blocked step, keeping its own reason. An ended parent can have no open child.
fn write_off(txn: &mut Txn<'_>, step: &Task) -> Result<(), StateError> {
    let (Status::Blocked, Some(reason)) = (step.status, &step.reason) else { return Ok(()) };
    // The step that a nested workflow names goes first, or it would lose its reason.
    if let Reason::StepFailed { task, .. } = reason {
        write_off(txn, &txn.task(*task)?)?;
    }
    txn.call_off(step.id, reason.clone()).map(drop)
}

/// The reason of a parent that cannot go on without this step.
fn failure_of(step: &Task) -> Reason {
    let name = step.step.clone().unwrap_or_else(|| dispatch_state::Step::new(&*step.title));
    Reason::StepFailed { task: step.id, step: name }
}
