//! A handler that has only to wait ends its run, and its task goes back to `todo` until a time, a
//! child or a signal wakes it.
//!
//! What it waits for may have come since it last looked. So the section that suspends it looks
//! again, and from then on each section that brings such a thing wakes it.

use super::limits::first_reached;
use crate::model::new_task::check_name;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::txn::TaskDraft;
use crate::{
    EventKind, Json, Kind, MAX_STEPS, MAX_TEXT_BYTES, Refusal, Run, RunEnd, StateError, Task,
    TaskId, Txn, View, Wake,
};

/// A row lists no more children than this, since each child that ends reads it.
const MAX_LISTED: usize = 64;

impl Txn<'_> {
    /// Sends a handler's task a signal. It is kept until the handler asks for it, and signals of one
    /// name are taken in order.
    ///
    /// # Errors
    /// A [`Refusal`] unless the task is a handler's whose work is not over, or for data past
    /// [`MAX_TEXT_BYTES`].
    pub fn signal(&mut self, task: TaskId, name: &str, data: &Json) -> Result<(), StateError> {
        check_name("signal's name", name)?;
        Refusal::check_limit("bytes in a signal", data.as_str().len(), MAX_TEXT_BYTES)?;
        let row = self.task(task)?;
        if row.kind != Kind::Handler {
            return Err(row.wrong_kind("sent a signal").into());
        }
        if row.status.has_ended() {
            return Err(row.wrong_status("sent a signal").into());
        }
        self.append_signal(task, name, data.as_str().as_bytes())?;
        self.record(Some(task), EventKind::SignalSent(name.into()))?;
        let awaits_it = |wake: &Wake| wake.signals.iter().any(|(awaited, _)| awaited == name);
        if row.suspension.as_deref().is_some_and(awaits_it) { self.wake(row) } else { Ok(()) }
    }

    /// Stores a signal. Those of one name are numbered from 1, with no gaps.
    pub(super) fn append_signal(
        &mut self,
        task: TaskId,
        name: &str,
        data: &[u8],
    ) -> Result<(), StateError> {
        let prefix = Key::of(task.get()).name(name);
        let last = KeyRange::under(prefix.clone()).backwards(true);
        let number =
            self.rows().first_key(Table::Signals, last)?.map_or(0, |it| it.last_number()) + 1;
        Refusal::check_limit("signals of one name", number as usize, MAX_STEPS as usize)?;
        self.put_bytes(Table::Signals, prefix.number(number), data)
    }

    /// Ends a run that is dead and has no result, and has its task wait.
    pub(super) fn suspend(
        &mut self,
        mut task: TaskDraft,
        run: Run,
        mut wake: Box<Wake>,
    ) -> Result<(), StateError> {
        self.fence(&mut task, run, RunEnd::Suspended, EventKind::RunSuspended.into())?;
        if wake.at.is_some_and(|at| at <= self.now().wall) || has_come(self, task.id, &wake)? {
            *wake = Wake::default();
        }
        wake.any_child = wake.children.len() > MAX_LISTED;
        wake.children.truncate(MAX_LISTED);
        task.suspension = Some(wake);
        self.transition(task, EventKind::TaskSuspended).map(drop)
    }

    /// Lets a handler that is recovered in the middle of its steps keep its limits, as its children
    /// may still be at work under them. If another task has taken one since, it queues like any other.
    pub(super) fn keep_limits(&self, task: &mut Task) -> Result<(), StateError> {
        if task.kind == Kind::Handler && task.interrupted && self.recorded(task.id)?.steps > 0 {
            task.suspension = Some(Box::default());
            if first_reached(self, task)?.is_some() {
                task.suspension = None;
            }
        }
        Ok(())
    }

    /// Wakes a parent that waits for this child, if the child can now be joined.
    pub(super) fn wake_for_child(&mut self, parent: Task, child: &Task) -> Result<(), StateError> {
        let awaits_it = |wake: &Wake| wake.any_child || wake.children.contains(&child.id);
        if child.is_joinable() && parent.suspension.as_deref().is_some_and(awaits_it) {
            self.wake(parent)?;
        }
        Ok(())
    }

    /// Ends a `todo` task's wait for a time, a child or a signal.
    pub(super) fn wake(&mut self, task: Task) -> Result<(), StateError> {
        let mut task = TaskDraft::from(task);
        task.not_before = None;
        task.suspension.iter_mut().for_each(|wake| **wake = Wake::default());
        self.refile(task)
    }
}

/// True if a child or a signal that a task waits for is there.
pub(crate) fn has_come(view: &impl View, task: TaskId, wake: &Wake) -> Result<bool, StateError> {
    for child in &wake.children {
        if view.task(*child)?.is_joinable() {
            return Ok(true);
        }
    }
    for (name, taken) in &wake.signals {
        if view.signal_after(task, name, *taken)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
