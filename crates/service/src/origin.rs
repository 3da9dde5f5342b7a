//! Finding what a submission's worktree starts from: its repository, its base, and the tasks below it.

use std::path::Path;

use dispatch_state::{Environment, NewTask, TaskId, View};
use topology::RETRIES_WITH_CHECK;
use worktrees::{Origin, Worktree};

use crate::environment::environment;
use crate::error::Result;
use crate::{Service, ServiceError, Submission, Work};

/// What a new worktree starts from.
pub(crate) struct Start {
    origin: Origin,
    on: Option<TaskId>,
    below: Vec<TaskId>,
}

impl Start {
    pub(crate) fn give_to(self, mut task: NewTask) -> NewTask {
        for lower in self.below {
            task = task.building_on(lower);
        }
        if let Some(lower) = self.on {
            task = task.on(lower);
        }
        task.workspace(self.origin.to_description())
    }
}

impl Service {
    /// Finds where a submission's own worktree starts, and gives the submission its project's
    /// defaults. A child shares its parent's worktree instead.
    pub(crate) async fn start_for(&self, new: &mut Submission) -> Result<Option<Start>> {
        if !new.worktree {
            return Ok(None);
        }
        self.worktrees()?;
        let is_a_prompt = matches!(new.work, Work::Prompt { .. });
        // The options are cloned without the work, which may be a million lines.
        let work = std::mem::replace(&mut new.work, Work::Batch(Vec::new()));
        let options = new.clone();
        new.work = work;
        let found = self.blocking(move |service| {
            let variables = options.env.as_deref().map(|entries| environment(entries, &[]));
            let variables = variables.transpose()?.unwrap_or_default();
            let start = service.find_start(&options, &variables)?;
            let has_hooks =
                is_a_prompt && start.as_ref().is_some_and(|it| it.origin.has_hooks(&variables));
            Ok((start, has_hooks))
        });
        let (start, has_hooks) = found.await?;
        if let Some(start) = &start {
            new.check = start.origin.check().map(Into::into);
        }
        // An agent can answer a hook's refusal, as it can a check's.
        new.retries = new.retries.or(has_hooks.then_some(RETRIES_WITH_CHECK));
        Ok(start)
    }

    fn find_start(&self, new: &Submission, variables: &Environment) -> Result<Option<Start>> {
        let view = self.snapshot()?;
        let tree_of = |task| self.worktree_of(&view, &view.task(task)?);
        let cwd = new.cwd.as_ref().map(|cwd| Path::new(cwd.as_os_str()));
        if let Some(shared) = new.parent.map(tree_of).transpose()?.flatten() {
            return must_fit(&shared, new, cwd).map(|()| None);
        }
        let cwd =
            cwd.ok_or_else(|| ServiceError::invalid("a worktree needs a `cwd` in its repository"))?;
        let own_tree_of = |task| {
            tree_of(task)?.filter(|tree| tree.owner() == task).ok_or(ServiceError::NoWorktree(task))
        };
        let lower = new.on.map(own_tree_of).transpose()?;
        let base = new.base.as_deref().or(lower.as_ref().map(|lower| lower.origin().base()));
        let mut origin = Origin::find(cwd, base, variables)?;
        if let Some(lower) = lower.filter(|lower| !lower.origin().has_the_base_of(&origin)) {
            let (task, theirs) = (lower.owner(), lower.origin());
            let (base, repository) = (theirs.base(), theirs.repository().display());
            return Err(ServiceError::Invalid(format!(
                "task {task} goes to `{base}` in `{repository}`, and a task on top of it must too"
            )));
        }
        if let Some(check) = &new.check {
            origin = origin.checked_by(check);
        }
        if let Some(setup) = &new.setup {
            origin = origin.set_up_by(setup);
        }
        let mut below = Vec::new();
        for dependency in &new.after {
            let tree = tree_of(*dependency)?.filter(|tree| tree.origin().has_the_base_of(&origin));
            below.extend(tree.map(|tree| tree.owner()));
        }
        Ok(Some(Start { origin, on: new.on, below }))
    }
}

/// Refuses a child that cannot share its parent's worktree: one in another repository, or one
/// that asks for a start or a set-up of its own.
fn must_fit(shared: &Worktree, new: &Submission, cwd: Option<&Path>) -> Result<()> {
    let fault = match cwd.filter(|cwd| shared.place_of(cwd).is_none()) {
        Some(cwd) => format!("`{}` is not in that repository", cwd.display()),
        None if new.on.is_some() || new.base.is_some() || new.setup.is_some() => {
            "so takes no `on`, `base` or `setup`".into()
        }
        None => return Ok(()),
    };
    Err(ServiceError::Invalid(format!(
        "a child shares the worktree of task {}, and {fault}",
        shared.owner()
    )))
}
