//! Editing tasks: the ledger's edit, with what it means for checks and for a workflow's steps.

use std::sync::Arc;

use dispatch_state::{
    Edit, Environment, Kind, Refusal, StateError, Status, Task, TaskId, Txn, View,
};
use runtime::{Payload, RunSpec};
use topology::{Correction, Workflows};

use crate::plan::Planner;
use crate::steer::{retry, set_priority};
use crate::{DispatchError, Dispatcher, Selection, Steered, recheck};

/// A task that is being edited, with its payload decoded.
#[doc(hidden)]
pub struct Draft {
    pub row: Edit,
    /// Absent unless it is a command or a prompt. Its own run options do not count.
    pub work: Option<Payload>,
    /// Absent for a kind of task that has no run options.
    pub spec: Option<RunSpec>,
}

/// What is done to each task beside its edit, in the same section.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct EditTerms {
    pub environment: Option<Environment>,
    pub correction: Correction,
    pub retry: bool,
    pub note: Option<String>,
}

impl Dispatcher {
    /// Changes tasks as [`Txn::edit`] does, each whole or not at all. A workflow's unfinished steps
    /// follow its new defaults. With no status given, a selection means its open tasks.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn edit(
        &self,
        selection: impl Into<Selection>,
        change: impl Fn(&mut Edit) + Send + Sync + 'static,
    ) -> Result<Steered, DispatchError> {
        let change = move |_: &Task, draft: &mut Draft| {
            change(&mut draft.row);
            Ok(())
        };
        self.edit_drafts(selection.into(), EditTerms::default(), change).await
    }

    /// With `retry` and no status given, a selection means its blocked tasks.
    #[doc(hidden)]
    pub async fn edit_drafts(
        &self,
        selection: Selection,
        terms: EditTerms,
        change: impl Fn(&Task, &mut Draft) -> Result<(), Refusal> + Send + Sync + 'static,
    ) -> Result<Steered, DispatchError> {
        let by_default = if terms.retry { &[Status::Blocked] } else { Status::OPEN };
        let tasks = selection.ids(&self.state().snapshot()?, by_default)?;
        let statuses = selection.statuses(by_default).map(Vec::from);
        let parts = Arc::new((self.engine.planner.borrow().clone(), terms, change));
        let edit = move |txn: &mut Txn<'_>, task: TaskId| {
            let (planner, terms, change) = &*parts;
            match planner.edit(txn, task, terms, change) {
                Err(StateError::Aborted(why)) => Err(txn.task(task)?.uneditable(why).into()),
                edited => edited,
            }
        };
        self.steer(tasks, statuses, edit).await
    }
}

impl Planner {
    pub(crate) fn edit(
        &self,
        txn: &mut Txn<'_>,
        id: TaskId,
        terms: &EditTerms,
        change: &dyn Fn(&Task, &mut Draft) -> Result<(), Refusal>,
    ) -> Result<Task, StateError> {
        if let Some(environment) = &terms.environment {
            txn.refresh_environment(id, environment)?;
        }
        let (old, is_corrected) = (txn.task(id)?, !terms.correction.is_empty());
        let (before, mut draft) = (Draft::of(txn, &old)?, Draft::of(txn, &old)?);
        change(&old, &mut draft)?;
        if is_corrected
            && (old.kind != Kind::Workflow || old.succeeded || old.status == Status::InProgress)
        {
            return Err(old.uneditable("only a workflow that is blocked, cancelled or not started takes another file or input").into());
        }
        if draft.row.priority != old.priority {
            set_priority(txn, id, draft.row.priority)?;
        }
        let check = |draft: &Draft| draft.spec.as_ref().and_then(|spec| spec.check.clone());
        let has_a_new_check = check(&draft) != check(&before);
        if has_a_new_check && old.succeeded && old.status == Status::Cancelled {
            return Err(old.uneditable("it was cancelled after its work had succeeded; `retry` it, and then change its check").into());
        }
        self.encode(txn, id, &mut draft, &before, &terms.correction)?;
        let payload = draft.row.payload.clone();
        let task = txn.edit(id, draft.row)?;

        let needs =
            |it: &Task| (it.pool.clone(), it.assignee.clone(), it.slots(), it.policy.memory);
        if needs(&task) != needs(&old) {
            self.check_task(&task).map_err(|error| old.uneditable(error))?;
        }
        let reaches_steps =
            (&task.pool, &task.policy, &payload) != (&old.pool, &old.policy, &before.row.payload);
        if task.kind == Kind::Workflow && reaches_steps {
            self.runtimes.workflows.remake_children(txn, id, is_corrected)?;
        }
        let sandbox =
            |draft: &Option<RunSpec>| draft.as_ref().and_then(|spec| spec.sandbox.clone());
        if let Some(new) =
            sandbox(&draft.spec).filter(|new| Some(new) != sandbox(&before.spec).as_ref())
        {
            self.hand_down(txn, id, &new)?;
        }
        if let Some(spec) = draft.spec.filter(|_| has_a_new_check) {
            recheck::after_an_edit(txn, &task, &spec)?;
        }
        if let Some(note) = &terms.note {
            txn.leave_note(id, note)?;
        }
        let task = txn.task(id)?;
        let is_held_by_a_child = task.status == Status::InProgress
            && task.live_run.is_none()
            && txn.child_counts(id)?.of(Status::Blocked) > 0;
        let has_stopped =
            is_held_by_a_child || matches!(task.status, Status::Blocked | Status::Cancelled);
        if has_stopped && (terms.retry || is_corrected) { retry(txn, id) } else { Ok(task) }
    }

    /// Puts a draft's work and run options back into its payload, if they have changed.
    fn encode(
        &self,
        txn: &mut Txn<'_>,
        id: TaskId,
        draft: &mut Draft,
        before: &Draft,
        correction: &Correction,
    ) -> Result<(), StateError> {
        let (spec, was) =
            (draft.spec.clone().unwrap_or_default(), before.spec.clone().unwrap_or_default());
        let RunSpec { cwd, cwd_is_implied: _, env, check, shell, sandbox, non_exhaustive: () } =
            &spec;
        let parts = [
            ("work", draft.work != before.work),
            ("workflow", !correction.is_empty()),
            ("cwd", *cwd != was.cwd),
            ("variables", *env != was.env),
            ("shell", *shell != was.shell),
            ("check", *check != was.check),
            ("sandbox", *sandbox != was.sandbox),
        ];
        let parts =
            Vec::from_iter(parts.iter().filter(|(_, differs)| *differs).map(|(name, _)| *name));
        if parts.is_empty() {
            return Ok(());
        }
        draft.row.is_the_same_work = parts.iter().all(|part| ["check", "sandbox"].contains(part));
        draft.row.parts.extend(parts);
        match draft.work.take() {
            Some(work) => draft.row.payload = work.with_spec(spec).to_payload(),
            None => {
                let options = (spec, self.settings.shell.as_str());
                self.runtimes.workflows.correct(txn, (id, &mut draft.row), options, correction)?;
            }
        }
        Ok(())
    }
}

impl Draft {
    fn of(view: &impl View, task: &Task) -> Result<Self, StateError> {
        let work = Payload::of(view, task)?;
        let spec = match task.kind {
            // A step that was skipped has no payload.
            Kind::Workflow => Workflows::options_of(view, task.id).unwrap_or_default(),
            _ => work.as_ref().map(Payload::spec),
        };
        Ok(Self { row: Edit::of(view, task)?, work, spec })
    }
}
