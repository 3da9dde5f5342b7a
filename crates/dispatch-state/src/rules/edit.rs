//! Changing a task after it was submitted.
//!
//! A run reads its task's row and payload when it is launched, which may be long after its claim.
//! So what a run is made from cannot change while it holds that claim.

use std::collections::BTreeSet;

use crate::model::new_task::shortened;
use crate::schema::Table;
use crate::{
    Assignee, Environment, EventKind, Filter, Json, Kind, NewTask, Policy, Reason, StateError,
    Status, Task, TaskId, Timestamp, Txn, View,
};

/// All of a task that can change. Start from [`Edit::of`], set fields, and give it to [`Txn::edit`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edit {
    /// Its name, for people.
    pub title: String,
    /// Its group. The descendants that share it move too.
    pub group: Option<String>,
    /// Its dependencies.
    pub after: Vec<TaskId>,
    /// The group whose older tasks it starts after.
    pub after_group: Option<String>,
    /// Its priority.
    pub priority: i32,
    /// Its pool.
    pub pool: Option<String>,
    /// Its agent or team.
    pub assignee: Option<Assignee>,
    /// Its retries, timeout and other limits.
    pub policy: Policy,
    /// The time before which it does not start.
    pub not_before: Option<Timestamp>,
    /// Its payload.
    pub payload: Json,
    /// Variables to set on top of its environment.
    pub variables: Environment,
    /// The description of its own workspace.
    #[doc(hidden)]
    pub workspace: Option<Json>,
    /// How the event names what has changed in the payload or the workspace.
    #[doc(hidden)]
    pub parts: Vec<&'static str>,
    /// True if the new payload is the same work, so that what earlier runs did may still be reused.
    #[doc(hidden)]
    pub is_the_same_work: bool,
    /// The documents that the new payload names.
    #[doc(hidden)]
    pub documents: Vec<u64>,
    kind: Kind,
    is_by_its_workflow: bool,
}

/// How far into a task's life an option can still change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// At any time.
    Label,
    /// Until it is approved or done: it says what follows a run.
    Outcome,
    /// Only between runs.
    Run,
    /// Only while it is queued or stopped: it says when the task starts.
    Start,
}

impl Edit {
    /// Reads a task as an edit that changes nothing.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn of(view: &impl View, task: &Task) -> Result<Self, StateError> {
        let own = task.workspace.filter(|(owner, _)| owner.is_none());
        Ok(Self {
            title: task.title.clone(),
            group: task.group.clone(),
            after: task.after.clone(),
            after_group: task.after_group.clone().map(|(group, _)| group),
            priority: task.priority,
            pool: task.pool.clone(),
            assignee: task.assignee.clone(),
            policy: task.policy.clone(),
            not_before: task.not_before,
            payload: view.payload(task.id)?,
            variables: Environment::default(),
            workspace: own.map(|(_, blob)| view.document(blob)).transpose()?.flatten(),
            parts: Vec::new(),
            is_the_same_work: false,
            documents: Vec::new(),
            kind: task.kind,
            is_by_its_workflow: false,
        })
    }

    /// Lists the options that differ from `old`, each with its reach.
    fn changes(&self, old: &Self) -> Vec<(&'static str, Reach)> {
        use Reach::{Label, Outcome, Run, Start};
        // No `..`, so a new option does not compile until it has its reach.
        let Policy {
            retries,
            timeout,
            stuck_after,
            on_lost,
            review,
            split,
            max_parallel,
            limits,
            optional,
            back_off,
            slots,
            max_failures,
            memory,
        } = &self.policy;
        let was = &old.policy;
        let has_other_payload = (&self.payload, &self.workspace) != (&old.payload, &old.workspace);
        let options = [
            ("title", Label, self.title != old.title),
            ("priority", Label, self.priority != old.priority),
            ("group", Outcome, self.group != old.group),
            ("retries", Outcome, *retries != was.retries),
            ("back_off", Outcome, *back_off != was.back_off),
            ("on_lost", Outcome, *on_lost != was.on_lost),
            ("review", Outcome, *review != was.review),
            ("max_failures", Outcome, *max_failures != was.max_failures),
            ("pool", Run, self.pool != old.pool),
            ("slots", Run, *slots != was.slots),
            ("memory", Run, *memory != was.memory),
            ("agent", Run, self.assignee != old.assignee),
            ("timeout", Run, *timeout != was.timeout),
            ("stuck_after", Run, *stuck_after != was.stuck_after),
            ("split", Run, *split != was.split),
            ("max_parallel", Run, *max_parallel != was.max_parallel),
            ("on_failure", Run, *optional != was.optional),
            ("work", Run, has_other_payload && self.parts.is_empty()),
            ("lock", Start, *limits != was.limits),
            ("after", Start, self.after != old.after || self.after_group != old.after_group),
            ("at", Start, self.not_before != old.not_before),
        ];
        let changed = options.into_iter().filter(|(.., differs)| *differs);
        let parts = self.parts.iter().filter(|_| has_other_payload).map(|part| (*part, Run));
        changed.map(|(name, reach, _)| (name, reach)).chain(parts).collect()
    }

    fn check_limits(&self) -> Result<(), crate::Refusal> {
        let like = NewTask {
            group: self.group.clone(),
            after: self.after.clone(),
            after_group: self.after_group.clone(),
            pool: self.pool.clone(),
            assignee: self.assignee.clone(),
            policy: self.policy.clone(),
            ..NewTask::new(self.kind, "").payload(self.payload.clone())
        };
        like.check_limits()
    }
}

impl Txn<'_> {
    /// Changes a task, and records what has changed. It keeps its id, key, workspace and dependents.
    ///
    /// # Errors
    /// [`Refusal::Uneditable`](crate::Refusal::Uneditable) if a run holds the task and would be
    /// affected, if the task is done, or for a cycle of dependencies; or as for [`submit`](Self::submit).
    pub fn edit(&mut self, task: TaskId, mut edit: Edit) -> Result<Task, StateError> {
        self.must_have_no_interest(task)?;
        let old = self.task(task)?;
        edit.title = shortened(edit.title);
        let kept = old.on.iter().chain(&old.builds_on).filter(|it| old.after.contains(it));
        edit.after =
            BTreeSet::from_iter(edit.after.iter().chain(kept)).into_iter().copied().collect();
        edit.check_limits()?;
        let before = Edit::of(self, &old)?;
        let mut changes = edit.changes(&before);
        let sets_variables = edit.variables.iter().next().is_some();
        changes.extend(sets_variables.then_some(("env", Reach::Run)));
        self.must_be_within_reach(&old, &changes, sets_variables)?;
        if sets_variables && !self.set_variables(&old, &edit.variables)? {
            changes.pop();
        }
        if changes.is_empty() {
            return Ok(old);
        }
        let is_other_work = edit.payload != before.payload && !edit.is_the_same_work;
        if is_other_work && old.succeeded {
            return Err(old.uneditable("its work has succeeded; reject it first").into());
        }
        let is_regrouped = edit.group != old.group;
        let is_its_own = old.step.is_some()
            && !edit.is_by_its_workflow
            && changes.iter().any(|(_, reach)| *reach == Reach::Run);
        let has_its_own_edit = is_its_own || (old.has_its_own_edit && !edit.is_by_its_workflow);
        if is_regrouped {
            self.regroup(&old, edit.group.as_ref())?;
        }
        self.store_parts(task, &edit, &before)?;
        self.store_row(
            &old,
            edit,
            has_its_own_edit,
            is_other_work || changes.contains(&("env", Reach::Run)),
        )?;
        if is_regrouped {
            self.must_not_wait_for_itself(&self.task(task)?)?;
        }
        let names = changes.into_iter().map(|(name, _)| name.into()).collect();
        self.record(Some(task), EventKind::TaskEdited(names))?;
        self.task(task)
    }

    /// Makes a step what `new` would have been, and keeps its place and history.
    #[doc(hidden)]
    pub fn remake(&mut self, step: TaskId, new: NewTask) -> Result<Task, StateError> {
        let NewTask { kind, title, pool, assignee, policy, payload, documents, .. } = new;
        let (old, payload) = (Edit::of(self, &self.task(step)?)?, payload.unwrap_or_default());
        let is_the_same_work = kind == Kind::Workflow;
        self.edit(
            step,
            Edit {
                kind,
                title,
                pool,
                assignee,
                policy,
                payload,
                documents,
                is_the_same_work,
                is_by_its_workflow: true,
                ..old
            },
        )
    }

    /// Ends a step for good, so that no retry of its workflow brings it back.
    #[doc(hidden)]
    pub fn outdate(&mut self, step: TaskId) -> Result<(), StateError> {
        let mut step = self.draft(step)?;
        if step.status.has_ended() {
            step.reason = step.reason.as_ref().map(|_| Reason::Outdated);
            return self.save(step).map(drop);
        }
        self.transition(step, EventKind::TaskCancelled(Reason::Outdated)).map(drop)
    }

    /// Has a task whose work has succeeded wait for `check`, as its child, before that counts. If it
    /// is in review, it comes back there afterwards.
    #[doc(hidden)]
    pub fn check_again(&mut self, task: TaskId, check: NewTask) -> Result<TaskId, StateError> {
        let check = self.submit(check.parent(task))?.id;
        let mut task = self.draft(task)?;
        if task.status == Status::Review {
            (task.succeeded, task.policy.review) = (true, true);
            self.transition(task, EventKind::PassVoided)?;
        }
        Ok(check)
    }

    fn must_be_within_reach(
        &self,
        task: &Task,
        changes: &[(&str, Reach)],
        reaches_children: bool,
    ) -> Result<(), StateError> {
        let Some((name, reach)) = changes.iter().max_by_key(|(_, reach)| *reach) else {
            return Ok(());
        };
        let is_about_runs = *reach >= Reach::Run;
        let why = if *reach == Reach::Label {
            return Ok(());
        } else if task.status.satisfies_dependents() {
            format!("it is {}", task.status)
        } else if task.merges || task.merging {
            "its work is being landed".into()
        } else if is_about_runs
            && let Some(running) =
                self.running_in(task, reaches_children || task.kind == Kind::Workflow)?
        {
            let subject = if running == task.id { "it".into() } else { format!("task {running}") };
            format!(
                "`{name}` cannot change while {subject} runs; cancel it first, and add `--retry`"
            )
        } else if *reach == Reach::Start
            && matches!(task.status, Status::InProgress | Status::Review)
        {
            format!("`{name}` says when it starts, and it has started")
        } else {
            return Ok(());
        };
        Err(task.uneditable(why).into())
    }

    /// Finds the task itself, or else a descendant, if a run holds its claim on it.
    fn running_in(&self, task: &Task, looks_below: bool) -> Result<Option<TaskId>, StateError> {
        let has_children = looks_below && self.child_counts(task.id)?.open() > 0;
        let runs = if has_children { self.live_runs(None)? } else { Vec::from_iter(task.live_run) };
        for run in runs {
            let run = self.run(run)?;
            if run.end.is_none()
                && (run.task == task.id || self.descends_from(run.task, task.id)?)
            {
                return Ok(Some(run.task));
            }
        }
        Ok(task.suspension.as_ref().map(|_| task.id))
    }

    /// Replaces a task's payload, with no event and no check.
    #[doc(hidden)]
    pub fn replace_payload(&mut self, task: TaskId, payload: &Json) -> Result<(), StateError> {
        self.put_json(Table::Payloads, task.get(), payload)
    }

    fn store_parts(&mut self, task: TaskId, edit: &Edit, before: &Edit) -> Result<(), StateError> {
        if edit.payload != before.payload {
            self.replace_payload(task, &edit.payload)?;
        }
        edit.documents.iter().try_for_each(|document| self.hold_blob(task, *document))?;
        let changed = edit.workspace.as_ref().filter(|_| edit.workspace != before.workspace);
        let Some(description) = changed.filter(|_| before.workspace.is_some()) else {
            return Ok(());
        };
        let (blob, mut pending) = (self.store_once(description)?, vec![task]);
        self.hold_blob(task, blob)?;
        while let Some(next) = pending.pop() {
            let unfinished = Filter::new().parent(next).statuses(Status::UNFINISHED);
            pending.extend(self.task_ids(&unfinished)?);
            let mut sharer = self.draft(next)?;
            sharer.workspace.iter_mut().for_each(|(_, description)| *description = blob);
            self.save(sharer)?;
        }
        Ok(())
    }

    fn store_row(
        &mut self,
        old: &Task,
        edit: Edit,
        has_its_own_edit: bool,
        starts_afresh: bool,
    ) -> Result<(), StateError> {
        let mut task = self.draft(old.id)?;
        if edit.after_group.as_ref() != old.after_group.as_ref().map(|(group, _)| group) {
            // Within its own group it comes after the older tasks, or the members would wait for one another.
            let last = match &edit.after_group {
                Some(group) if task.group.as_ref() != Some(group) => {
                    self.task_ids(&Filter::new().group(group).newest_first().limit(1))?.pop()
                }
                _ => None,
            };
            task.after_group =
                edit.after_group.map(|it| (it, last.unwrap_or(TaskId::new(old.id.get() - 1))));
        }
        (task.after, task.has_its_own_edit) = (edit.after, has_its_own_edit);
        if (&task.after, &task.after_group) != (&old.after, &old.after_group) {
            self.change_dependencies(old, &task)?;
        }
        if edit.assignee != task.assignee {
            (task.assignee, task.pick_reason) = (edit.assignee, None);
            task.drop_claimant();
        }
        (task.kind, task.title, task.priority) = (edit.kind, edit.title, edit.priority);
        (task.pool, task.policy, task.not_before) = (edit.pool, edit.policy, edit.not_before);
        if starts_afresh {
            (task.fresh_after, task.made_by) = (task.last_run, self.maker.or(task.made_by));
        }
        self.refile(task)?;
        // Wake the next task under each old limit, and the workflow's next step. They may have been
        // waiting for this task to leave its lane.
        old.policy.limits.iter().try_for_each(|limit| self.pass_room(&limit.key))?;
        if old.status == Status::Todo { self.pass_turn(old) } else { Ok(()) }
    }

    fn must_not_wait_for_itself(&self, task: &Task) -> Result<(), StateError> {
        let awaited =
            [task.after.clone(), self.unfinished_members(task.after_group.as_ref())?].concat();
        match self.first_that_waits_for(&awaited, task.id, |_| true)? {
            Some(other) => Err(task
                .uneditable(format!("task {other} would wait for it, so that is a cycle"))
                .into()),
            None => Ok(()),
        }
    }

    fn change_dependencies(&mut self, old: &Task, new: &Task) -> Result<(), StateError> {
        let added = Vec::from_iter(new.after.iter().copied().filter(|it| !old.after.contains(it)));
        for dependency in &added {
            self.refuse_condemned(*dependency)?;
            if new.workspace.is_some() && self.task(*dependency)?.workspace.is_some() {
                let why = format!(
                    "its worktree would not start from the work of task {dependency}; add it again"
                );
                return Err(old.uneditable(why).into());
            }
        }
        self.must_not_wait_for_itself(new)?;
        for entry in self.dependent_entries(old)? {
            self.remove(Table::Dependents, entry)?;
        }
        let entries = self.dependent_entries(new)?;
        entries.into_iter().try_for_each(|entry| self.put_bytes(Table::Dependents, entry, &[]))
    }
}
