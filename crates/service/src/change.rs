//! Changing tasks after they were submitted.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use dispatch_state::{
    Assignee, Environment, Kind, Limit, OnLost, Schedule, Secrets, Status, StuckAfter, Task,
    TaskId, Timestamp,
};
use dispatcher::{DispatchError, Draft, EditTerms, Selection, Steered};
use runtime::{Command, OsText, Payload, RunSpec, Sandbox, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use topology::Correction;
use worktrees::Origin;

use crate::environment::{environment, without_echo};
use crate::error::Result;
use crate::json::stand_in;
use crate::new_task::{is_title_of, ledger_time, prompt, runnable, shell_command, title_of_prompt};
use crate::submit::JOBS;
use crate::{Caller, Patience, Service, ServiceError, Span, Work};

/// New options for a task. What is absent stays as it is. Each means what it does in a submission.
// It has no `Debug`, because environments hold secrets.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Change {
    /// Other work of the same kind. A workflow that gets a file keeps its finished steps, and is retried.
    pub work: Option<Work>,
    /// For a workflow: new values for these inputs. It is retried.
    pub inputs: BTreeMap<String, Value>,
    /// For a prompt: its words.
    pub prompt: Option<String>,
    /// For a prompt: an agent's name, or `team:NAME`.
    pub agent: Option<String>,
    /// Its name, for people.
    pub title: Option<String>,
    /// Its group.
    pub group: Option<String>,
    /// Its dependencies, in place of those that it has.
    #[schemars(with = "Option<Vec<stand_in::TaskId>>")]
    pub after: Option<Vec<TaskId>>,
    /// The group whose older tasks it starts after.
    pub after_group: Option<String>,
    /// The time before which it does not start.
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub at: Option<jiff::Timestamp>,
    /// The same, counted from now.
    pub delay: Option<Span>,
    /// Higher starts first.
    pub priority: Option<i32>,
    /// Its pool.
    pub pool: Option<String>,
    /// How many slots it takes.
    pub slots: Option<NonZeroU32>,
    /// Its share of memory.
    #[schemars(with = "Option<stand_in::Size>")]
    pub memory: Option<Size>,
    /// Confines it. What this allows is added to what its sandbox allows already.
    #[schemars(with = "Option<stand_in::Sandbox>")]
    pub sandbox: Option<Sandbox>,
    /// Its locks, in place of those that it has.
    pub locks: Option<Vec<String>>,
    /// For a task of a batch or table that has this limit: how many of those may run at once.
    pub max_parallel: Option<NonZeroU32>,
    /// It does not start while this many tasks of its group are blocked.
    pub max_failures: Option<NonZeroU32>,
    /// How many failures are retried.
    pub retries: Option<u32>,
    /// How long one run may take.
    pub timeout: Option<Span>,
    /// How long a run may go without progress.
    pub stuck_after: Option<Patience>,
    /// What happens when a run is lost.
    #[schemars(with = "Option<stand_in::OnLost>")]
    pub on_lost: Option<OnLost>,
    /// Whether success leads to `review`.
    pub review: Option<bool>,
    /// Whether an agent whose session fails twice is asked for a split.
    pub split: Option<bool>,
    /// The absolute path of the folder to run in.
    #[schemars(with = "Option<stand_in::OsText>")]
    pub cwd: Option<OsText>,
    /// Variables to set, as `NAME=value`. One may be a column of its table.
    #[serde(deserialize_with = "without_echo")]
    #[schemars(with = "Vec<stand_in::OsText>")]
    pub env: Vec<OsText>,
    /// A whole new environment, as `NAME=value`. The variables that were set by name stay.
    #[serde(deserialize_with = "without_echo")]
    #[schemars(with = "Option<Vec<stand_in::OsText>>")]
    pub refresh_env: Option<Vec<OsText>>,
    /// Its check. Work that has passed the old one must pass this too.
    pub check: Option<String>,
    /// The shell for its text and its check.
    pub shell: Option<String>,
    /// The script that prepares its worktree.
    pub setup: Option<String>,
    /// The options that go back to their defaults.
    pub unset: Vec<Unset>,
    /// Whether it is also retried, if it is blocked or cancelled.
    pub retry: bool,
    /// A note for its next runs.
    pub note: Option<String>,
}

/// An option that can go back to its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the field of `Change` with that name")]
pub enum Unset {
    After,
    AfterGroup,
    At,
    Check,
    Group,
    Lock,
    MaxFailures,
    Memory,
    Pool,
    Sandbox,
    StuckAfter,
    Timeout,
}

impl Service {
    /// Changes tasks, each whole or not at all. With no status given, a selection means its open
    /// tasks or, with `retry`, its blocked ones.
    ///
    /// # Errors
    /// When the change is malformed. A task that cannot take it is listed as refused.
    pub async fn edit(
        &self,
        tasks: impl Into<Selection>,
        change: Change,
    ) -> Result<Steered, ServiceError> {
        self.edit_as(&Caller::OPERATOR, tasks.into(), change).await
    }

    /// Changes tasks for this caller. A run may change only a title or a priority, since any other
    /// option could get it round a check or a pool.
    #[doc(hidden)]
    pub async fn edit_as(
        &self,
        caller: &Caller,
        tasks: Selection,
        mut change: Change,
    ) -> Result<Steered> {
        self.must_reach_all(caller, &tasks)?;
        let rest = Change { title: None, priority: None, ..change.clone() };
        if serde_json::to_value(rest).ok() != serde_json::to_value(Change::default()).ok() {
            self.must_reach(caller, None)?;
        }
        change.validate()?;
        change.after_group.iter().try_for_each(|group| self.must_have_group(group))?;
        let (mut inputs, mut file) = (std::mem::take(&mut change.inputs), None);
        if let Some(Work::Workflow { bundle, inputs: more }) =
            change.work.take_if(|it| matches!(it, Work::Workflow { .. }))
        {
            inputs.extend(more);
            file = Some(bundle);
        }
        let names = self.dispatcher.settings().names();
        let correction = move |_: &Self| {
            Ok(Correction::new(file, inputs.into_iter().collect(), &names)
                .map_err(DispatchError::from)?)
        };
        let terms = EditTerms {
            environment: change.refresh_env.take().map(|it| environment(&it, &[])).transpose()?,
            correction: self.blocking(correction).await?,
            retry: change.retry,
            note: change.note.clone(),
        };
        let (variables, now) = (environment(&change.env, &[])?, self.dispatcher.state().now().wall);
        let adds_to_the_sandbox =
            change.sandbox.is_some() && !change.unset.contains(&Unset::Sandbox);
        let worktrees = self.worktrees.clone().filter(|_| adds_to_the_sandbox);
        let apply = move |task: &Task, draft: &mut Draft| {
            // Its sandbox so far may be its repository's, which only its worktree has noted.
            if let Some(spec) = draft.spec.as_mut().filter(|spec| spec.sandbox.is_none())
                && let Some((all, owner)) = worktrees.as_ref().zip(task.workspace())
            {
                spec.sandbox = all.sandbox_of(owner);
            }
            change
                .apply_to_row(task, draft, now)
                .and_then(|()| change.apply_to_work(task, draft, &variables))
                .map_err(|fault| task.uneditable(fault))
        };
        Ok(self.dispatcher.edit_drafts(tasks, terms, apply).await?)
    }
}

impl Change {
    fn validate(&self) -> Result<()> {
        let is_blank = |text: &Option<String>| text.as_ref().is_some_and(|it| it.trim().is_empty());
        let is_bad =
            |cwd: &OsText| cwd.as_bytes().contains(&0) || Path::new(cwd.as_os_str()).is_relative();
        Err(ServiceError::invalid(
            if matches!(self.work, Some(Work::Batch(_) | Work::External(_))) {
                "a task's work can become a command, a shell line, a prompt or a workflow"
            } else if self.at.is_some() && self.delay.is_some() {
                "give `at` or `delay`, not both"
            } else if self.timeout.is_some_and(|timeout| timeout.get().is_zero()) {
                "the timeout must be longer than zero"
            } else if self.cwd.as_ref().is_some_and(is_bad) {
                "cwd must be an absolute path"
            } else if [&self.check, &self.setup, &self.note, &self.title].into_iter().any(is_blank)
            {
                "a check, set-up, note or title cannot be empty"
            } else if let Some(fault) = self.shell.as_deref().and_then(runtime::shell_fault) {
                fault
            } else if let Some(fault) = self.sandbox.as_ref().and_then(Sandbox::fault) {
                fault
            } else {
                return Ok(());
            },
        ))
    }

    /// Returns an option's next value: the new one, or else the old one unless it is being unset.
    fn or_unset<T: Clone>(&self, option: Unset, new: Option<T>, old: &Option<T>) -> Option<T> {
        new.or_else(|| old.clone().filter(|_| !self.unset.contains(&option)))
    }

    fn apply_to_row(
        &self,
        task: &Task,
        Draft { row, .. }: &mut Draft,
        now: Timestamp,
    ) -> Result<()> {
        row.title = self.title.clone().unwrap_or(row.title.clone());
        row.priority = self.priority.unwrap_or(row.priority);
        row.group = self.or_unset(Unset::Group, self.group.clone(), &row.group);
        row.pool = self.or_unset(Unset::Pool, self.pool.clone(), &row.pool);
        row.after = self
            .or_unset(Unset::After, self.after.clone(), &Some(row.after.clone()))
            .unwrap_or_default();
        row.after_group =
            self.or_unset(Unset::AfterGroup, self.after_group.clone(), &row.after_group);
        let start = self.at.map(ledger_time).or(self.delay.map(|delay| now + delay.get()));
        row.not_before = self.or_unset(Unset::At, start, &row.not_before);

        let policy = &mut row.policy;
        policy.retries = self.retries.or(policy.retries);
        policy.timeout =
            self.or_unset(Unset::Timeout, self.timeout.map(Span::get), &policy.timeout);
        let limit = self.stuck_after.map(|it| it.get().map_or(StuckAfter::Off, StuckAfter::After));
        policy.stuck_after =
            self.or_unset(Unset::StuckAfter, limit, &Some(policy.stuck_after)).unwrap_or_default();
        policy.on_lost = self.on_lost.unwrap_or(policy.on_lost);
        policy.review = self.review.unwrap_or(policy.review);
        policy.split = self.split.unwrap_or(policy.split);
        policy.slots =
            self.slots.map_or(policy.slots, |slots| Some(slots.get()).filter(|it| *it > 1));
        policy.memory = self.or_unset(Unset::Memory, self.memory.map(Size::bytes), &policy.memory);
        policy.max_failures = self.or_unset(
            Unset::MaxFailures,
            self.max_failures.map(NonZeroU32::get),
            &policy.max_failures,
        );
        if self.locks.is_some() || self.unset.contains(&Unset::Lock) {
            policy.limits.retain(|limit| !is_a_lock(limit));
            for name in self.locks.iter().flatten() {
                policy.limits.retain(|limit| limit.key != *name);
                policy.limits.push(Limit::lock(name));
            }
        }
        // Each task is held to its own limit as it starts, so one that has started needs no other.
        if let Some(most) = self
            .max_parallel
            .filter(|_| !matches!(task.status, Status::InProgress | Status::Review))
        {
            let jobs = policy.limits.iter_mut().find(|limit| limit.key.starts_with(JOBS));
            jobs.ok_or_else(|| ServiceError::invalid("it was added without `-j`"))?.at_once =
                Some(most.get());
        }
        let is_a_prompt = task.kind == Kind::Prompt;
        if !is_a_prompt && (self.agent.is_some() || self.split == Some(true)) {
            return Err(ServiceError::invalid("only a prompt has an agent"));
        } else if policy.max_failures.is_some() && row.group.is_none() {
            return Err(ServiceError::invalid("`max_failures` needs a group"));
        }
        let named =
            if let Some(Work::Prompt { agent, .. }) = &self.work { Some(agent) } else { None };
        if let Some(agent) = self.agent.as_ref().or(named) {
            row.assignee = Some(Assignee::from_address(agent));
        }
        Ok(())
    }

    fn apply_to_work(&self, task: &Task, draft: &mut Draft, variables: &Environment) -> Result<()> {
        let Draft { row, work, spec } = draft;
        let has_new_work = self.work.is_some() || self.prompt.is_some();
        let sets_an_option = self.cwd.is_some()
            || self.check.is_some()
            || self.shell.is_some()
            || self.sandbox.is_some();
        row.variables = variables.clone();
        let Some(RunSpec { cwd, cwd_is_implied, env, check, shell, sandbox, non_exhaustive: () }) =
            spec
        else {
            let is_fine = !(has_new_work || sets_an_option || self.setup.is_some());
            let fault = || {
                ServiceError::invalid(
                    "it has no command, folder, shell, sandbox or check of its own",
                )
            };
            return is_fine.then_some(()).ok_or_else(fault);
        };
        self.apply_to_sandbox(sandbox)?;
        if let Some(folder) = self.cwd.as_ref().filter(|it| Some(*it) != cwd.as_ref()) {
            if task.workspace().is_some() {
                return Err(ServiceError::invalid(
                    "its worktree goes with its folder; add it again",
                ));
            }
            (*cwd, *cwd_is_implied) = (Some(folder.clone()), false);
        }
        // A table's column or a step's `env` would hide the new value.
        for (name, new) in variables.texts() {
            let Some(old) = env.remove(name) else { continue };
            if task.kind == Kind::Workflow {
                return Err(ServiceError::Invalid(format!(
                    "its file sets `{name}`; correct that, and use `--workflow`"
                )));
            }
            let (old, new) = (
                format!(" {name}={old} "),
                Secrets::among([(name, new)]).mask(&format!(" {name}={new} ")),
            );
            row.title = format!(" {} ", row.title).replacen(&old, &new, 1).trim().into();
        }
        let new_check = self.or_unset(Unset::Check, self.check.clone(), check);
        let has_a_new_check = std::mem::replace(check, new_check) != *check;
        let has_a_new_shell =
            self.shell.as_ref().is_some_and(|new| shell.replace(new.clone()).as_ref() != Some(new));

        if let Some(description) =
            row.workspace.as_mut().filter(|_| has_a_new_check || self.setup.is_some())
        {
            let mut origin = Origin::from_description(description)?;
            if has_a_new_check {
                origin =
                    check.as_ref().map_or(origin.clone().unchecked(), |it| origin.checked_by(it));
            }
            if let Some(setup) = &self.setup {
                origin = origin.set_up_by(setup);
                row.parts.push("setup");
            }
            (*description, row.is_the_same_work) = (origin.to_description(), true);
        } else if self.setup.is_some() {
            return Err(ServiceError::invalid("it has no worktree of its own to set up"));
        }
        if has_new_work || has_a_new_shell {
            let title = self.replace_work(work, spec.clone().unwrap_or_default(), &task.title)?;
            row.title = self.title.clone().or(title).unwrap_or(row.title.clone());
        }
        Ok(())
    }

    fn apply_to_sandbox(&self, sandbox: &mut Option<Sandbox>) -> Result<()> {
        let is_unset = self.unset.contains(&Unset::Sandbox);
        if let Some(parents) = sandbox.as_ref().filter(|it| it.handed_down.is_some())
            && (is_unset
                || self.sandbox.as_ref().is_some_and(|new| new.grant_beyond(parents).is_some()))
        {
            return Err(ServiceError::invalid(
                "a child cannot be less confined than its parent; change the parent's sandbox, and its children follow",
            ));
        }
        sandbox.take_if(|_| is_unset);
        self.sandbox.iter().for_each(|more| sandbox.get_or_insert_default().join(more));
        Ok(())
    }

    /// Puts the new command or prompt in place. Returns a new title if the old one was the default.
    fn replace_work(
        &self,
        work: &mut Option<Payload>,
        spec: RunSpec,
        title: &str,
    ) -> Result<Option<String>> {
        let before = work.as_ref().map(default_title);
        let text = if let Some(Work::Prompt { text, .. }) = &self.work {
            Some(text)
        } else {
            self.prompt.as_ref()
        };
        match (work.as_mut(), &self.work, text) {
            (Some(Payload::Prompt(old)), None | Some(Work::Prompt { .. }), Some(text)) => {
                old.text = prompt(text)?.text
            }
            (Some(Payload::Command(old)), None | Some(Work::Shell(_) | Work::Command(_)), None) => {
                let new = match (&self.work, old.shell_text.zip(old.argv.last())) {
                    (Some(Work::Command(argv)), _) => Command::new(argv.clone()),
                    (Some(Work::Shell(line)), _) => shell_command(line, spec)?,
                    (_, Some((form, text))) => Command::in_shell(text.clone(), form, spec),
                    _ => return Ok(None),
                };
                let new = runnable(new)?;
                (old.argv, old.shell_text) = (new.argv, new.shell_text);
            }
            (_, None, None) => {}
            _ => return Err(ServiceError::invalid("its work is of another kind; add a new task")),
        }
        Ok(before.filter(|old| is_title_of(title, old)).and(work.as_ref().map(default_title)))
    }
}

/// True for a lock that its submitter gave it, and not its batch or its schedule.
#[doc(hidden)]
pub fn is_a_lock(limit: &Limit) -> bool {
    *limit == Limit::lock(&limit.key)
        && !limit.key.starts_with(JOBS)
        && !limit.key.starts_with(Schedule::PREFIX)
}

fn default_title(work: &Payload) -> String {
    match work {
        Payload::Prompt(prompt) => title_of_prompt(&prompt.text),
        Payload::Command(Command { argv, shell_text: Some(_), .. }) => {
            argv.last().map(|text| text.as_os_str().to_string_lossy().into()).unwrap_or_default()
        }
        Payload::Command(command) => crate::command_line(&command.argv),
        _ => String::new(),
    }
}
