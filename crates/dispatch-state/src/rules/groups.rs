//! Rules over a group's tasks: waiting for them all, stopping after failures, and the group's end.

use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::KeyRange;
use crate::{
    EventKind, Filter, Reason, Refusal, StateError, Status, Task, TaskId, Txn, View, index,
};

/// How many failed fires one success looks at, and how many cancelled tasks are read at a time.
const CHUNK: usize = 256;

/// Finds a task of its [`after_group`](Task::after_group) that a task must still wait for.
///
/// One that needs a person comes first, and then the newest, which is likely to end last. So a
/// waiter is filed again only a few times, however large the group.
pub(crate) fn awaited_member(
    view: &(impl View + ?Sized),
    task: &Task,
) -> Result<Option<TaskId>, StateError> {
    use Status::{Blocked, Cancelled, InProgress, Review, Todo};
    let Some((group, last)) = &task.after_group else { return Ok(None) };
    for status in [Blocked, Review, Todo, InProgress, Cancelled] {
        let mut beyond = TaskId::new(last.get() + 1);
        let members = Filter::new().group(group).statuses(&[status]).newest_first();
        let members = members.limit(if status == Cancelled { CHUNK } else { 1 });
        while let page @ [.., oldest] = &view.tasks(&members.clone().beyond(beyond))?[..] {
            for member in page {
                let top = top_of_its_group(view, member.clone())?;
                let is_overtaken = matches!(top.reason, Some(Reason::Overtaken { .. }));
                if !top.status.satisfies_dependents() && !is_overtaken {
                    return Ok(Some(top.id));
                }
            }
            beyond = oldest.id;
        }
    }
    Ok(None)
}

/// Refuses a task whose group has [too many](crate::Policy::max_failures) blocked tasks.
pub(crate) fn too_many_failures(
    view: &(impl View + ?Sized),
    task: &Task,
) -> Result<Option<Refusal>, StateError> {
    let Some((most, group)) = task.policy.max_failures.zip(task.group.as_ref()) else {
        return Ok(None);
    };
    let blocked = view.group_counts(group)?.of(Status::Blocked);
    Ok((blocked >= most.into()).then(|| Refusal::TooManyFailures { group: group.clone(), blocked }))
}

/// Returns a task's highest ancestor in the same group, or the task itself. Its status is the one
/// that counts, since a parent may be done without a child that was cancelled.
fn top_of_its_group(view: &(impl View + ?Sized), mut task: Task) -> Result<Task, StateError> {
    while let Some(parent) = task.parent.map(|parent| view.task(parent)).transpose()?
        && parent.group == task.group
    {
        task = parent;
    }
    Ok(task)
}

impl Txn<'_> {
    /// Lists the tasks of a group, up to an id, that are not done or skipped.
    pub(super) fn unfinished_members(
        &self,
        of: Option<&(String, TaskId)>,
    ) -> Result<Vec<TaskId>, StateError> {
        let Some((group, last)) = of else { return Ok(Vec::new()) };
        let members = Filter::new().group(group).statuses(Status::UNFINISHED).newest_first();
        self.task_ids(&members.beyond(TaskId::new(last.get() + 1)))
    }

    /// Does what a task's change of status means for the rest of its group.
    pub(super) fn tell_group(&mut self, moved: &Task, from: Status) -> Result<(), StateError> {
        let Some(group) = &moved.group else { return Ok(()) };
        let is_active = |status| matches!(status, Status::Todo | Status::InProgress);
        if from == Status::Blocked {
            self.release_after_a_failure(group)?;
        }
        if moved.parent.is_some() || !is_active(from) || is_active(moved.status) {
            return Ok(());
        }
        if moved.schedule().is_some() {
            return self.overtake_failed_fires(moved, group);
        }
        let counts = self.group_counts(group)?;
        let has_ended = counts.of(Status::Todo) + counts.of(Status::InProgress) == 0;
        // A lone task has an event for its own end.
        if has_ended && counts.total() > 1 + self.child_counts(moved.id)?.total() {
            let (group, counts) = (group.clone(), Box::new(counts));
            self.record(None, EventKind::GroupEnded { group, counts })?;
        }
        Ok(())
    }

    /// Moves a task to another group, with the descendants that shared its group.
    pub(super) fn regroup(&mut self, top: &Task, group: Option<&String>) -> Result<(), StateError> {
        let mut pending = vec![top.id];
        while let Some(next) = pending.pop() {
            let mut task = self.draft(next)?;
            if task.group != top.group {
                continue;
            }
            pending.extend(self.children(next)?);
            let status = task.status;
            if let Some(old) = &top.group {
                self.recount(index::group_key(old), |counts| counts.drop_one(status))?;
            }
            if let Some(new) = group {
                self.recount(index::group_key(new), |counts| counts.shift(None, status, 1))?;
            }
            task.group = group.cloned();
            self.refile(task)?;
            self.release(index::task_key(next))?;
            if let Some(old) = top.group.as_ref().filter(|_| status == Status::Blocked) {
                self.release_after_a_failure(old)?;
            }
        }
        Ok(())
    }

    /// Frees the tasks for which a group had just one blocked task too many.
    fn release_after_a_failure(&mut self, group: &str) -> Result<(), StateError> {
        let key = index::failures_key(group, self.group_counts(group)?.of(Status::Blocked) + 1);
        let held = self.rows().first_key(Table::Held, KeyRange::under(key.clone()))?;
        held.map_or(Ok(()), |_| self.release(key))
    }

    /// Cancels a schedule's earlier tasks that have failed, once a later one has succeeded. One that
    /// was lost, rejected or not merged still needs a look.
    fn overtake_failed_fires(&mut self, later: &Task, group: &str) -> Result<(), StateError> {
        if !later.succeeded || !matches!(later.status, Status::Done | Status::Review) {
            return Ok(());
        }
        let blocked = Filter::new().group(group).statuses(&[Status::Blocked]).limit(CHUNK);
        for earlier in self.tasks(&blocked)? {
            if earlier.id < later.id
                && earlier.schedule() == later.schedule()
                && self.has_only_failed(earlier.clone())?
            {
                self.call_off(earlier.id, Reason::Overtaken { by: later.id })?;
                self.release(index::task_key(earlier.id))?;
            }
        }
        Ok(())
    }

    fn has_only_failed(&self, mut task: Task) -> Result<bool, StateError> {
        while let Some(Reason::StepFailed { task: step, .. }) = task.reason {
            task = self.task(step)?;
        }
        Ok(matches!(task.reason, Some(Reason::Failed(_) | Reason::RecoveriesExhausted { .. })))
    }
}
