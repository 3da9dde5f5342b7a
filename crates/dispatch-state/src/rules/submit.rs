//! Adding tasks.

use std::collections::BTreeSet;

use super::holdings::idempotency_key;
use crate::model::new_task::MAX_DEPTH;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{
    Assignee, EventKind, Json, Moment, NewTask, Refusal, StateError, Status, Submitted, Task,
    TaskId, Txn, Version, View,
};

impl Txn<'_> {
    /// Adds a task in `todo`, unless its key is known. Its parent's row is not written.
    ///
    /// # Errors
    /// A [`Refusal`] for an unknown dependency, an unknown or ended parent, a cycle, or a limit.
    pub fn submit(&mut self, new: NewTask) -> Result<Submitted, StateError> {
        if let Some(earlier) = self.find_again(&new)? {
            return self.drop_unheld_documents(&new).map(|()| earlier);
        }
        let task = self.admit(&new)?;
        let submitted = self.reserve(&new, &task, 1)?;
        self.insert(Task { id: submitted.id, ..task }, new.payload.as_ref())?;
        Ok(submitted)
    }

    /// Stores a document that many tasks refer to, once, and returns the number to read it by. The
    /// task that needs it must be submitted in the same section, [holding](NewTask::holding) it.
    ///
    /// # Errors
    /// When the ledger fails.
    #[doc(hidden)]
    pub fn store_document(&mut self, document: &Json) -> Result<u64, StateError> {
        self.store_once(document)
    }

    pub(crate) fn submitted_before(&self, new: &NewTask) -> Result<Option<Submitted>, StateError> {
        new.check_limits()?;
        let earlier =
            idempotency_key(new).map(|key| self.rows().get(Table::Keys, &key)).transpose()?;
        let open = new.unique.as_ref().map(|key| self.open_task_with(key)).transpose()?.flatten();
        Ok(earlier.flatten().or(open.map(|id| (id, 1))).map(|(id, count)| Submitted {
            id,
            count,
            created: false,
            reused: false,
        }))
    }

    /// Finds the open task that has this unique key.
    pub(crate) fn open_task_with(&self, key: &str) -> Result<Option<TaskId>, StateError> {
        let range = KeyRange::under(Key::new().name(key)).limit(1);
        Ok(self.rows().ids(Table::Unique, &range, TaskId::new)?.pop())
    }

    /// Checks a submission's parent, depth and dependencies, and returns its parent.
    pub(crate) fn check_place(&self, new: &NewTask) -> Result<Option<Task>, StateError> {
        let parent = new.parent.map(|parent| self.open_parent(parent)).transpose()?;
        let depth = depth_under(parent.as_ref());
        Refusal::check_limit("levels of children", depth as usize, MAX_DEPTH as usize)?;
        for dependency in &new.after {
            self.refuse_condemned(*dependency)?;
        }
        if let Some(parent) =
            new.parent.filter(|_| !new.after.is_empty() || new.after_group.is_some())
        {
            let members = self.unfinished_members(self.group_until_now(new).as_ref())?;
            self.refuse_cycle(&[&new.after[..], &members].concat(), parent)?;
        }
        Ok(parent)
    }

    /// Checks a submission, stores what its tasks share, and gives the row that they start from.
    pub(crate) fn admit(&mut self, new: &NewTask) -> Result<Task, StateError> {
        let parent = self.check_place(new)?;
        let environment =
            new.environment.as_ref().map(|variables| self.seal(variables)).transpose()?;
        let shared = parent.as_ref().and_then(|parent| {
            parent.workspace.map(|(_, description)| (parent.workspace(), description))
        });
        let own = new.workspace.as_ref().filter(|_| shared.is_none());
        let own = own.map(|description| self.store_once(description)).transpose()?;
        let mut row = Task::first_row(new, self.now());
        if let Some(parent) = parent.as_ref().filter(|_| environment.is_none()) {
            row.named_variables.clone_from(&parent.named_variables);
        }
        Ok(Task {
            depth: depth_under(parent.as_ref()),
            environment: environment.or(parent.as_ref().and_then(|parent| parent.environment)),
            is_sealed: environment.is_some()
                || parent.as_ref().is_none_or(|parent| parent.is_sealed),
            group: new.group.clone().or(parent.and_then(|parent| parent.group)),
            workspace: shared.or(own.map(|description| (None, description))),
            made_by: self.maker,
            after_group: self.group_until_now(new),
            ..row
        })
    }

    /// Takes ids for `count` tasks like this one, and counts them as open from now on.
    pub(crate) fn reserve(
        &mut self,
        new: &NewTask,
        like: &Task,
        count: u64,
    ) -> Result<Submitted, StateError> {
        let id = TaskId::new(self.counters.tasks + 1);
        self.counters.tasks += count;
        self.tally(like, None, count)?;
        let submitted = Submitted { id, count, created: true, reused: false };
        self.note_call(new, submitted)?;
        self.note_holdings(new, like, submitted).map(|()| submitted)
    }

    /// Writes the row of a reserved task.
    pub(crate) fn insert(
        &mut self,
        mut task: Task,
        payload: Option<&Json>,
    ) -> Result<(), StateError> {
        task.hold = self.hold_on(&task)?;
        self.write_task(Vec::new(), &task)?;
        for entry in self.dependent_entries(&task)? {
            self.put_bytes(Table::Dependents, entry, &[])?;
        }
        if let Some(payload) = payload {
            self.put_json(Table::Payloads, task.id.get(), payload)?;
        }
        self.record(Some(task.id), EventKind::TaskAdded)
    }

    fn group_until_now(&self, new: &NewTask) -> Option<(String, TaskId)> {
        new.after_group.clone().map(|group| (group, TaskId::new(self.counters.tasks)))
    }

    /// Refuses dependencies that wait for `parent`. A task waits for its dependencies and its
    /// children, and `parent` will wait for the new task. Ended tasks count too, because an
    /// operator can reopen them.
    fn refuse_cycle(&self, after: &[TaskId], parent: TaskId) -> Result<(), StateError> {
        // A sibling that waited for the parent would be a cycle already.
        let dependency =
            self.first_that_waits_for(after, parent, |it| it.parent != Some(parent))?;
        dependency.map_or(Ok(()), |dependency| Err(Refusal::Cycle { dependency, parent }.into()))
    }

    /// Finds the first of these tasks that is `awaited`, or waits for it through tasks that `may_lead` there.
    pub(super) fn first_that_waits_for(
        &self,
        after: &[TaskId],
        awaited: TaskId,
        may_lead: impl Fn(&Task) -> bool,
    ) -> Result<Option<TaskId>, StateError> {
        let mut seen = BTreeSet::new();
        let to_come = self.tasks_to_unfold()?;
        for dependency in after {
            let mut pending = vec![*dependency];
            while let Some(id) = pending.pop() {
                if id == awaited {
                    return Ok(Some(*dependency));
                }
                let task = self.task(id)?;
                if may_lead(&task) && seen.insert(id) {
                    pending.extend(self.unfinished_members(task.after_group.as_ref())?);
                    pending.extend(task.after);
                    pending.extend(self.children(id)?);
                    let children_to_come = to_come.iter().filter(|child| child.parent == Some(id));
                    pending.extend(children_to_come.flat_map(|child| &child.after));
                }
            }
        }
        Ok(None)
    }
}

impl Task {
    /// The row of a new task, before it has an id or anything that is stored apart.
    pub(crate) fn first_row(new: &NewTask, now: Moment) -> Self {
        Self {
            id: TaskId::new(0),
            version: Version::new(1),
            status: Status::Todo,
            reason: None,
            kind: new.kind,
            title: new.title.clone(),
            parent: new.parent,
            depth: 0,
            step: new.step.clone(),
            environment: None,
            is_sealed: true,
            group: new.group.clone(),
            key: new.key.clone(),
            after: BTreeSet::from_iter(&new.after).into_iter().copied().collect(),
            priority: new.priority,
            pool: new.pool.clone(),
            assignee: new.assignee.clone(),
            agent: new.assignee.as_ref().and_then(Assignee::agent).map(Into::into),
            pick_reason: None,
            policy: new.policy.clone(),
            attempts: 0,
            failures: 0,
            transient_failures: 0,
            session_failures: 0,
            failed_trials: 0,
            recoveries: 0,
            last_run: None,
            live_run: None,
            succeeded: false,
            interrupted: false,
            feedback: None,
            merges: false,
            timer: None,
            created_at: now.wall,
            started_at: None,
            ended_at: None,
            changed: now,
            workspace: None,
            hold: None,
            builds_on: BTreeSet::from_iter(&new.builds_on).into_iter().copied().collect(),
            on: new.on,
            landed: false,
            merging: false,
            made_by: None,
            refreshed_at: None,
            not_before: new.not_before.or(new.delay.map(|delay| now.wall + delay)),
            suspension: None,
            unique: new.unique.clone(),
            is_spawned: new.is_spawned,
            is_written_off: false,
            is_question: false,
            after_group: None,
            fresh_after: None,
            has_notes: false,
            noted: None,
            has_its_own_edit: false,
            cancelling: None,
            heard: None,
            has_another_turn: false,
            named_variables: new
                .environment
                .iter()
                .flat_map(crate::Environment::passed)
                .map(Into::into)
                .collect(),
        }
    }
}

fn depth_under(parent: Option<&Task>) -> u32 {
    parent.map_or(0, |parent| parent.depth + 1)
}
