//! Keeping the children of a confined task in its sandbox.

use std::ffi::{OsStr, OsString};

use dispatch_state::{Assignee, Run, Task, TaskId, View};
use runtime::{RunSpec, Sandbox};

use crate::environment::{entry_of, environment};
use crate::error::Result;
use crate::new_task::spec_of;
use crate::{Service, ServiceError, Submission, Work};

impl Service {
    /// Returns what confines a task: `own`, the sandbox among its options, or else its worktree's.
    #[doc(hidden)]
    pub fn sandbox_of(
        &self,
        view: &impl View,
        task: &Task,
        own: Option<Sandbox>,
    ) -> Result<Option<Sandbox>> {
        if own.is_some() {
            return Ok(own);
        }
        Ok(self.worktree_of(view, task)?.and_then(|tree| tree.sandbox()))
    }

    /// Gives a child its parent's sandbox, and refuses one that asks for more. Returns true if a confined
    /// run is adding it, so that nothing in it can be trusted.
    pub(crate) fn hand_down_sandbox(
        &self,
        new: &mut Submission,
        acting: Option<&Run>,
    ) -> Result<bool> {
        let view = self.snapshot()?;
        let Some((parent, RunSpec { sandbox: Some(parents), cwd, .. })) =
            self.nearest_confined(&view, new.parent)?
        else {
            return Ok(false);
        };
        let refuse = |what: String| {
            Err(ServiceError::OutOfReach(format!(
                "task {} is in a sandbox, so its child cannot {what}",
                parent.id
            )))
        };
        if let Some(grant) = new.sandbox.as_ref().and_then(|own| own.grant_beyond(&parents)) {
            return refuse(format!("be allowed `{grant}`; allow it for the parent"));
        } else if new.needs_a_worktree() && parent.workspace().is_none() {
            return refuse("have a worktree of its own".into());
        }
        let mut sandbox = parents.for_a_child(cwd.as_ref(), new.sandbox.as_ref());
        let author =
            self.nearest_confined(&view, acting.map(|run| run.task))?.map(|(task, _)| task);
        if let Some((author, handed_down)) = author.as_ref().zip(sandbox.handed_down.as_mut()) {
            handed_down.by_a_run = true;
            let own = author
                .agent
                .clone()
                .into_iter()
                .chain(author.assignee.as_ref().map(Assignee::to_string));
            let own = Vec::from_iter(own.filter(|address| !sandbox.allow_agent.contains(address)));
            sandbox.allow_agent.extend(own);
            sandbox.allow_agent.dedup();
        }
        if let (Work::Prompt { agent, .. }, None) = (&new.work, &new.table) {
            dispatcher::must_allow(&sandbox, &Assignee::from_address(agent))?;
        }
        new.sandbox = Some(sandbox);
        Ok(author.is_some())
    }

    /// Has the variables that a confined run gives its child set only inside the child's sandbox. Outside,
    /// where git runs and the sandbox is laid out, the child has the variables of the run's own task.
    pub(crate) fn keep_variables_inside(&self, new: &mut Submission, run: &Run) -> Result<()> {
        let Some(entries) = new.env.take() else { return Ok(()) };
        let (view, given) = (self.snapshot()?, environment(&entries, &[])?);
        let stored = view
            .environment_to_run(&view.task(run.task)?)?
            .filter(|_| !run.is_remote())
            .unwrap_or_default();
        let inside = |name: &OsStr| OsString::from_iter([Sandbox::INSIDE_PREFIX.as_ref(), name]);
        let outside = stored.iter().map(|(name, value)| entry_of(name, value));
        new.env = Some(
            outside
                .chain(given.iter().map(|(name, value)| entry_of(inside(name), value)))
                .collect(),
        );
        let passed =
            stored.iter().filter(|(name, _)| stored.is_passed(name)).map(|(name, _)| name.into());
        new.pass_env =
            passed.chain(new.pass_env.iter().map(|name| inside(name.as_os_str()).into())).collect();
        Ok(())
    }

    /// Finds the first of a task and those above it that is confined, by its own options or by its worktree.
    fn nearest_confined(
        &self,
        view: &impl View,
        mut next: Option<TaskId>,
    ) -> Result<Option<(Task, RunSpec)>> {
        while let Some(task) = next.map(|id| view.task(id)).transpose()? {
            let mut spec = spec_of(view, &task)?;
            spec.sandbox = self.sandbox_of(view, &task, spec.sandbox.take())?;
            if spec.sandbox.is_some() {
                return Ok(Some((task, spec)));
            }
            next = task.parent;
        }
        Ok(None)
    }
}
