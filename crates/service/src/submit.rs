//! Adding tasks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dispatch_state::{
    BatchItem, EventId, Limit, NewTask, Run, StateError, Submitted, TaskId, View,
};
use dispatcher::{DispatchError, Pool};
use topology::CheckedWorkflow;

use crate::caller::not_on_a_cluster;
use crate::environment::entry_of;
use crate::error::Result;
use crate::new_task::{batch_items, spec_of, task_of, workflow_of};
use crate::sameness::{digest, first_that_differs, is_same_work};
use crate::table::{Row, must_not_be_a_schedules_key, take_rows};
use crate::{Caller, Receipt, Service, ServiceError, Submission, Work};

/// What the key of a batch's own limit begins with.
pub(crate) const JOBS: &str = "jobs:";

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
        new.key.as_deref().map_or(Ok(()), must_not_be_a_schedules_key)?;
        if let Some(group) = &new.after_group {
            self.must_reach(caller, None)?;
            self.must_have_group(group)?;
        }
        new.validate()?;
        let (last_event, mut parent) = (self.snapshot()?.last_event(), None);
        if let Some(id) = new.parent.filter(|_| new.inherits) {
            let view = self.snapshot()?;
            let spec = new.spec().inheriting(&spec_of(&view, parent.insert(view.task(id)?))?);
            new.set_spec(spec);
        }
        let acting = caller.acting_run();
        let is_untrusted = self.hand_down_sandbox(&mut new, acting)?;
        self.fill_in(&mut new, acting)?;
        if new.worktree && caller.remote_run().is_some() {
            return Err(not_on_a_cluster("ask for a worktree"));
        }
        let start = self.start_for(&mut new).await?;
        let workflow = self.checked_workflow(&new).await?;
        if let Some(run) = caller.remote_run() {
            self.confine(&mut new, workflow.as_ref(), run)?;
        }
        let caller = acting.filter(|run| Some(run.task) == new.parent);
        let call = caller.map(|run| digest(&mut new, run).map(|it| (run.id, it))).transpose()?;
        if let Some(run) = acting.filter(|_| is_untrusted) {
            self.keep_variables_inside(&mut new, run)?;
        }
        let (new, rows) = self.take_rows(new).await?;
        let mut task = task_of(&new, parent.as_ref(), start, workflow.as_ref())?;
        if let Some((run, digest)) = call {
            task = task.called_by(run, digest);
        }
        if let Some(most) = new.max_parallel {
            task = task.limit(Limit::at_once(jobs_key(last_event), most.get()));
        }
        let mut receipt = Receipt {
            id: TaskId::new(0),
            count: 0,
            created: false,
            differs: false,
            reused: false,
            rows: Vec::new(),
            last_event,
        };
        if let Some(other) = self.other_work_under_its_key(&new, &rows, workflow.as_ref())? {
            ((receipt.id, receipt.count), receipt.differs) = (other, true);
            return Ok(receipt);
        }
        let submitted = match (workflow, &new.work) {
            (Some(workflow), _) => self.dispatcher.submit_checked_workflow(task, workflow).await?,
            _ if !rows.is_empty() => return self.submit_rows(task, rows, receipt).await,
            (None, Work::Batch(_)) => {
                self.submit_batch(task, self.blocking(move |_| batch_items(&new)).await?).await?
            }
            (None, _) => self.dispatcher.submit(task).await?,
        };
        Ok(receipt.of(submitted))
    }

    pub(crate) fn must_have_group(&self, group: &str) -> Result<()> {
        match self.snapshot()?.group_counts(group)?.total() {
            0 => Err(ServiceError::NoSuchGroup(group.into())),
            _ => Ok(()),
        }
    }

    async fn take_rows(&self, mut new: Submission) -> Result<(Submission, Vec<Row>)> {
        if new.table.is_none() {
            return Ok((new, Vec::new()));
        }
        let settings = self.dispatcher.settings();
        let variables =
            Vec::from_iter(settings.pools.values().filter_map(Pool::variable_name).map(Into::into));
        self.blocking(move |_| take_rows(&mut new, &variables).map(|rows| (new, rows))).await
    }

    /// Finds the first task, and their number, if a key of the submission's stands for other work.
    fn other_work_under_its_key(
        &self,
        new: &Submission,
        rows: &[Row],
        workflow: Option<&CheckedWorkflow>,
    ) -> Result<Option<(TaskId, u64)>> {
        let view = self.snapshot()?;
        let Some((id, count)) = new.key.as_ref().map(|key| view.keyed(key)).transpose()?.flatten()
        else {
            let mut known = Vec::new();
            for (key, row) in rows.iter().filter_map(|row| Some((row.options.key.as_ref()?, row))) {
                known.extend(view.keyed(key)?.map(|(id, _)| (id, row)));
            }
            return Ok(first_that_differs(&view, known, new)?.map(|id| (id, 1)));
        };
        let is_same = match rows.len() as u64 {
            0 => is_same_work(&view, (id, count), new, workflow)?,
            length if length != count => false,
            _ => first_that_differs(&view, (id.get()..).map(TaskId::new).zip(rows), new)?.is_none(),
        };
        Ok((!is_same).then_some((id, count)))
    }

    /// Adds the rows of a table, but for those whose own key is known.
    async fn submit_rows(
        &self,
        like: NewTask,
        rows: Vec<Row>,
        mut receipt: Receipt,
    ) -> Result<Receipt> {
        let sorting = self.blocking(move |service| {
            let (view, mut keys, mut items) = (service.snapshot()?, Vec::new(), Vec::new());
            for row in rows {
                let known =
                    row.options.key.as_ref().map(|key| view.keyed(key)).transpose()?.flatten();
                keys.extend(row.options.key.clone());
                items.extend(known.is_none().then(|| row.into_item()));
            }
            Ok((keys, items))
        });
        let (keys, items) = sorting.await?;
        if !items.is_empty() {
            receipt = receipt.of(self.submit_batch(like, items).await?);
        }
        if keys.is_empty() {
            return Ok(receipt);
        }
        self.blocking(move |service| {
            let view = service.snapshot()?;
            for key in &keys {
                let unwritten = || {
                    StateError::OutcomeUnknown(
                        "the table is added, and its rows are yet to be written".into(),
                    )
                };
                receipt.rows.push(view.keyed(key)?.ok_or_else(unwritten)?.0);
            }
            Ok(Receipt { id: receipt.rows[0], count: keys.len() as u64, ..receipt })
        })
        .await
    }

    /// Gives a submission the configured shell, and takes from it the variable of its caller's slot,
    /// which the new task will not hold.
    pub(crate) fn fill_in(&self, new: &mut Submission, caller: Option<&Run>) -> Result<()> {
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
            let own = submitted.get(name).map(|value| entry_of(name, value));
            entries.splice(place..=place, own);
        }
        Ok(())
    }

    async fn submit_batch(&self, like: NewTask, items: Vec<BatchItem>) -> Result<Submitted> {
        // On a task of its own: a caller that gives up must not leave a batch half staged.
        let dispatcher = self.dispatcher.clone();
        let submitting = tokio::spawn(async move { dispatcher.submit_batch(like, items).await });
        Ok(submitting.await.map_err(ServiceError::cannot("add the batch"))??)
    }

    pub(crate) async fn checked_workflow(
        &self,
        new: &Submission,
    ) -> Result<Option<CheckedWorkflow>> {
        let Some(workflow) = workflow_of(new) else { return Ok(None) };
        let names = self.dispatcher.settings().names();
        self.blocking(move |_| Ok(Some(workflow.validate(&names).map_err(DispatchError::from)?)))
            .await
    }
}

impl Receipt {
    fn of(self, Submitted { id, count, created, reused, .. }: Submitted) -> Self {
        Self { id, count, created, reused, ..self }
    }
}

/// Makes a key for the limit of one batch. No two get the same, in this process or a later one.
fn jobs_key(last_event: EventId) -> String {
    static MADE: AtomicU64 = AtomicU64::new(0);
    format!("{JOBS}{last_event}.{}", MADE.fetch_add(1, Relaxed))
}
