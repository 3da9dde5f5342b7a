//! Adding tasks and schedules.

use std::ffi::OsString;

use dispatch_state::{self as ledger, NewTask, Run, Schedule, Submitted, View};
use dispatcher::{DispatchError, Timetable};
use runtime::OsText;
use topology::CheckedWorkflow;

use crate::caller::not_on_a_cluster;
use crate::error::Result;
use crate::new_task::{batch_items, spec_of, task_of, workflow_of};
use crate::sameness::{digest, is_same_work};
use crate::{Caller, NewSchedule, Receipt, Service, ServiceError, Submission, Work};

impl Service {
    /// Adds a task, or a batch of them, and resolves once that is durable.
    ///
    /// # Errors
    /// When the submission is malformed, names a pool, agent or task that is unknown, or asks for a
    /// worktree outside a repository. Nothing is added then.
    pub async fn submit(&self, new: Submission) -> Result<Receipt, ServiceError> {
        self.submit_as(&Caller::OPERATOR, new).await
    }

    /// Adds a task for this caller. A run may add only descendants of its own task.
    #[doc(hidden)]
    pub async fn submit_as(&self, caller: &Caller, mut new: Submission) -> Result<Receipt> {
        self.must_reach(caller, new.parent)?;
        new.after
            .iter()
            .chain(&new.on)
            .try_for_each(|task| self.must_reach(caller, Some(*task)))?;
        if new.key.as_ref().is_some_and(|key| key.starts_with("schedule:")) {
            let fault = "keys that begin with `schedule:` are the schedules' own";
            return Err(ServiceError::invalid(fault));
        }
        new.validate()?;
        let (last_event, mut parent) = (self.snapshot()?.last_event(), None);
        if let Some(id) = new.parent.filter(|_| new.inherits) {
            let view = self.snapshot()?;
            let spec = new.spec().inheriting(&spec_of(&view, parent.insert(view.task(id)?))?);
            new.set_spec(spec);
        }
        let acting = self.acting_run(caller)?;
        self.fill_in(&mut new, acting.as_ref())?;
        if new.worktree && caller.remote_run().is_some() {
            return Err(not_on_a_cluster("ask for a worktree"));
        }
        let start = self.start_for(&mut new).await?;
        let workflow = self.checked_workflow(&new).await?;
        if let Some(run) = caller.remote_run() {
            self.confine(&mut new, workflow.as_ref(), run)?;
        }
        let mut task = task_of(&new, parent.as_ref(), start, workflow.as_ref())?;
        if let Some(key) = &new.key
            && let view = self.snapshot()?
            && let Some((id, count)) = view.keyed(key)?
            && !is_same_work(&view, (id, count), &new, workflow.as_ref())?
        {
            return Ok(Receipt {
                id,
                count,
                created: false,
                differs: true,
                reused: false,
                last_event,
            });
        }
        if let Some(run) = acting.filter(|run| Some(run.task) == new.parent) {
            task = task.called_by(run.id, digest(&mut new, &run)?);
        }
        let Submitted { id, count, created, reused, .. } = match (workflow, &new.work) {
            (Some(workflow), _) => self.dispatcher.submit_checked_workflow(task, workflow).await?,
            (None, Work::Batch(_)) => self.submit_batch(task, new).await?,
            (None, _) => self.dispatcher.submit(task).await?,
        };
        Ok(Receipt { id, count, created, differs: false, reused, last_event })
    }

    /// Adds a schedule, and gives its row once that is durable.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit), or when its name is taken or its times cannot be read.
    pub async fn add_schedule(&self, new: NewSchedule) -> Result<Schedule, ServiceError> {
        self.add_schedule_as(&Caller::OPERATOR, new).await
    }

    /// Adds a schedule for this caller, who must bear no run's token.
    #[doc(hidden)]
    pub async fn add_schedule_as(&self, caller: &Caller, new: NewSchedule) -> Result<Schedule> {
        self.must_reach(caller, None)?;
        let NewSchedule { name, cron, tz, overlap, catch_up, replace, task: mut submission } = new;
        if matches!(submission.work, Work::Batch(_)) {
            let fault = "a schedule adds one task, not a batch; use a workflow with a map";
            return Err(ServiceError::invalid(fault));
        }
        let timetable = Timetable::new(&cron, &tz).map_err(ServiceError::invalid)?;
        submission.validate()?;
        submission.attachment = None;
        self.fill_in(&mut submission, self.acting_run(caller)?.as_ref())?;
        let start = self.start_for(&mut submission).await?;
        let checked = self.checked_workflow(&submission).await?;
        let task = task_of(&submission, None, start, checked.as_ref())?;

        let new = ledger::NewSchedule::new(name, task).overlap(overlap).catch_up(catch_up);
        let (new, dispatcher) = (new.replace(replace), &self.dispatcher);
        Ok(match workflow_of(&submission) {
            Some(workflow) => dispatcher.add_workflow_schedule(new, timetable, workflow).await?,
            None => dispatcher.add_schedule(new, timetable).await?,
        })
    }

    /// Gives a submission the configured shell, and takes from it the variable of its caller's slot,
    /// which the new task will not hold.
    fn fill_in(&self, new: &mut Submission, caller: Option<&Run>) -> Result<()> {
        let settings = self.dispatcher.settings();
        new.worktree |= new.needs_a_worktree();
        new.shell.get_or_insert_with(|| settings.shell.clone());
        let Some((run, entries)) = caller.zip(new.env.as_mut()) else { return Ok(()) };
        let Some((name, slot)) = settings.slot_variable(run) else { return Ok(()) };
        let of_the_slot = format!("{name}={slot}");
        let place = entries.iter().position(|entry| entry.as_bytes() == of_the_slot.as_bytes());
        if let Some(place) = place.filter(|_| !new.pass_env.contains(&name.into())) {
            let view = self.snapshot()?;
            let submitted = view.environment(&view.task(run.task)?)?.unwrap_or_default();
            let own = submitted
                .get(name)
                .map(|value| OsString::from_iter([name.as_ref(), "=".as_ref(), value]));
            entries.splice(place..=place, own.map(OsText::from));
        }
        Ok(())
    }

    async fn submit_batch(&self, like: NewTask, new: Submission) -> Result<Submitted> {
        let items = self.blocking(move |_| batch_items(&new)).await?;
        // On a task of its own: a caller that gives up must not leave a batch half staged.
        let dispatcher = self.dispatcher.clone();
        let submitting = tokio::spawn(async move { dispatcher.submit_batch(like, items).await });
        Ok(submitting.await.map_err(ServiceError::cannot("add the batch"))??)
    }

    async fn checked_workflow(&self, new: &Submission) -> Result<Option<CheckedWorkflow>> {
        let Some(workflow) = workflow_of(new) else { return Ok(None) };
        let names = self.dispatcher.settings().names();
        self.blocking(move |_| Ok(Some(workflow.validate(&names).map_err(DispatchError::from)?)))
            .await
    }
}
