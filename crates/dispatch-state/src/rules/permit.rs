//! Runs on other machines, where no file or lock is shared. Starting and stopping race for the
//! run's permit instead, and the dispatch state lock decides.

use crate::index;
use crate::model::new_task::check_name;
use crate::{EventKind, Holder, Permit, Run, RunId, StateError, Token, Txn, View};

// Not promised: these are for `dispatcher` and `nomad-runtime`.
#[doc(hidden)]
impl Txn<'_> {
    /// Gives a run's start permit to the first process that asks while the run holds its claim.
    /// Returns true if `holder` has it, so a process may ask again if the answer was lost. A
    /// refusal is recorded.
    ///
    /// # Errors
    /// [`Refusal::BadToken`](crate::Refusal::BadToken), or [`BadName`](crate::Refusal::BadName).
    pub fn take_permit(&mut self, token: Token, holder: Holder) -> Result<bool, StateError> {
        check_name("process", &holder.process)?;
        check_name("allocation", &holder.allocation)?;
        check_name("node", &holder.node)?;
        let run = self.run_of(token)?;
        let (task, id, node) = (Some(run.task), run.id, holder.node.clone());
        match run.permit.as_ref().filter(|_| run.end.is_none()) {
            Some(Permit::Taken(first)) if first.process == holder.process => Ok(true),
            Some(Permit::Open) => {
                self.set_permit(run, Permit::Taken(Box::new(holder)))?;
                self.record(task, EventKind::RunPlaced { node }.of_run(id)).map(|()| true)
            }
            _ => self.record(task, EventKind::StartRefused { node }.of_run(id)).map(|()| false),
        }
    }

    /// Makes sure that nobody takes a run's permit from now on. Returns the process that took it
    /// before, if any.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`](crate::Refusal::NoSuchRun).
    pub fn withhold_permit(&mut self, run: RunId) -> Result<Option<Holder>, StateError> {
        let run = self.run(run)?;
        match run.permit {
            Some(Permit::Open) => self.set_permit(run, Permit::Withheld).map(|()| None),
            _ => Ok(run.holder().cloned()),
        }
    }

    /// Records an operator's declaration that nothing of a run is left. Repeating this changes
    /// nothing.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`](crate::Refusal::NoSuchRun).
    pub fn declare_dead(&mut self, run: RunId) -> Result<(), StateError> {
        let run = self.run(run)?;
        if !run.dead {
            self.record(Some(run.task), EventKind::RunDeclaredDead.of_run(run.id))?;
        }
        self.confirm_dead(run.id)
    }

    fn set_permit(&mut self, run: Run, permit: Permit) -> Result<(), StateError> {
        self.write_run(index::of_run(&run), &Run { permit: Some(permit), ..run })
    }
}
