//! Giving a task another environment after it was submitted.

use crate::{Environment, EventKind, Filter, Refusal, StateError, Status, Task, TaskId, Txn, View};

impl Txn<'_> {
    /// Gives a task this environment, and likewise its descendants that share its present one and
    /// have not succeeded. A live run keeps what it has. A task that has ended keeps the new one for
    /// seven days. Each variable that was [set by name](Environment::pass) keeps its value.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`], [`Refusal::VariableErased`], or [`Refusal::OverLimit`].
    pub fn refresh_environment(
        &mut self,
        task: TaskId,
        environment: &Environment,
    ) -> Result<Task, StateError> {
        self.must_have_no_interest(task)?;
        environment.check_size()?;
        let (old, mut environment) = (self.task(task)?, environment.clone());
        // A variable such as `DRY_RUN` must never just vanish.
        let stored = self.environment(&old)?;
        let named = old.named_variables.iter().map(std::ffi::OsString::as_os_str);
        for name in named.chain(stored.iter().flat_map(Environment::passed)) {
            match stored.as_ref().map(|stored| stored.get(name)) {
                Some(Some(value)) => environment.set(name, value),
                None if environment.get(name).is_none() => {
                    return Err(
                        Refusal::VariableErased { task, name: name.display().to_string() }.into()
                    );
                }
                _ => {}
            }
            environment.pass(name);
        }
        self.replace_environment(&old, &environment)?;
        self.record(Some(task), EventKind::EnvironmentRefreshed)?;
        self.task(task)
    }

    /// Sets variables by name, on top of a task's environment. False if it had those values already.
    pub(super) fn set_variables(
        &mut self,
        task: &Task,
        named: &Environment,
    ) -> Result<bool, StateError> {
        let stored = self.environment_to_run(task)?;
        let stored = stored.ok_or_else(|| task.uneditable("it has no environment of its own"))?;
        let mut environment = stored.clone();
        for (name, value) in named.iter() {
            environment.set(name, value);
            environment.pass(name);
        }
        environment.check_size()?;
        if environment == stored {
            return Ok(false);
        }
        self.replace_environment(task, &environment).map(|()| true)
    }

    fn replace_environment(
        &mut self,
        old: &Task,
        environment: &Environment,
    ) -> Result<(), StateError> {
        let (number, mut pending) = (self.seal(environment)?, vec![old.id]);
        while let Some(next) = pending.pop() {
            let mut row = self.draft(next)?;
            if row.environment == old.environment {
                let unfinished = Filter::new().parent(next).statuses(Status::UNFINISHED);
                pending.extend(self.task_ids(&unfinished)?);
                (row.environment, row.is_sealed) = (Some(number), true);
                row.refreshed_at = row.status.has_ended().then_some(self.now().wall);
                row.made_by = row.made_by.or(self.maker);
                row.named_variables = environment.passed().map(Into::into).collect();
                self.save(row)?;
            }
        }
        Ok(())
    }
}
