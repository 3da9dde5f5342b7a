//! A task before it is submitted, and the result of submitting it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::encoding::since;
use crate::{
    Assignee, BackOff, Environment, Json, Kind, Limit, MAX_TEXT_BYTES, OnLost, Policy, Refusal,
    RunId, Step, StuckAfter, Task, TaskId, Timestamp,
};

/// The most ancestors that a task may have: 32 nested workflows with a map in each, and room for subtasks.
pub(crate) const MAX_DEPTH: u32 = 128;

const MAX_NAME_BYTES: usize = 512;
const MAX_LIMITS: usize = 16;
const MAX_TITLE_CHARS: usize = 200;
const MAX_DEPENDENCIES: usize = 10_000;
/// Room for the longest prompt, escaped as JSON, and what goes with it.
const MAX_PAYLOAD_BYTES: usize = 8 * MAX_TEXT_BYTES;

/// A task to submit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct NewTask {
    pub(crate) kind: Kind,
    pub(crate) title: String,
    pub(crate) payload: Option<Json>,
    pub(crate) environment: Option<Environment>,
    pub(crate) workspace: Option<Json>,
    pub(crate) documents: Vec<u64>,
    pub(crate) parent: Option<TaskId>,
    pub(crate) step: Option<Step>,
    pub(crate) group: Option<String>,
    pub(crate) key: Option<String>,
    pub(crate) request: Option<String>,
    pub(crate) after: Vec<TaskId>,
    pub(crate) priority: i32,
    pub(crate) pool: Option<String>,
    pub(crate) assignee: Option<Assignee>,
    pub(crate) policy: Policy,
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) builds_on: Vec<TaskId>,
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) on: Option<TaskId>,
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) not_before: Option<Timestamp>,
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) delay: Option<Duration>,
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) unique: Option<String>,
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) after_group: Option<String>,
    #[serde(skip)]
    pub(crate) is_spawned: bool,
    /// True if it may have any number of dependencies.
    #[serde(skip)]
    pub(crate) joins_siblings: bool,
    /// The parent's run that asks for it, and a digest of all that is asked.
    #[serde(skip)]
    pub(crate) call: Option<(RunId, u128)>,
}

/// The tasks that a submission added, or had added before. Their ids are consecutive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Submitted {
    /// The task's id. For a batch, the first task's.
    pub id: TaskId,
    /// The number of tasks.
    pub count: u64,
    /// False if the key was known, so that these are the tasks submitted with it before.
    pub created: bool,
    /// True if an earlier run of their parent added these tasks. See [`NewTask::called_by`].
    pub reused: bool,
}

impl NewTask {
    /// Creates a task of this kind. A title over 200 characters is truncated.
    pub fn new(kind: Kind, title: impl Into<String>) -> Self {
        Self {
            kind,
            title: shortened(title.into()),
            payload: None,
            environment: None,
            workspace: None,
            documents: Vec::new(),
            parent: None,
            step: None,
            group: None,
            key: None,
            request: None,
            after: Vec::new(),
            priority: 0,
            pool: None,
            assignee: None,
            policy: Policy::default(),
            builds_on: Vec::new(),
            on: None,
            not_before: None,
            delay: None,
            unique: None,
            after_group: None,
            is_spawned: false,
            joins_siblings: false,
            call: None,
        }
    }

    /// Sets the payload, which tells the runtime or worker what to do.
    pub fn payload(mut self, payload: Json) -> Self {
        self.payload = Some(payload);
        self
    }

    /// Sets the environment variables. A child without any gets its parent's. If no ancestor has
    /// any either, a dispatcher uses those of its own process.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.environment = Some(environment);
        self
    }

    /// Gives the task a [`Workspace`](crate::Workspace) with this description, unless its parent
    /// has one.
    pub fn workspace(mut self, description: Json) -> Self {
        self.workspace = Some(description);
        self
    }

    /// Keeps a [stored document](crate::Txn::store_document) for as long as this task is kept.
    #[doc(hidden)]
    pub fn holding(mut self, document: u64) -> Self {
        self.documents.push(document);
        self
    }

    /// Makes the task a child of an open task, which then waits for it.
    pub fn parent(mut self, parent: TaskId) -> Self {
        self.parent = Some(parent);
        self
    }

    /// Says that this run of its parent asks for the task. `content` is a digest of all that decides
    /// its work. A later run of the parent that asks for the same gets this task again, and a failed
    /// one is retried.
    #[doc(hidden)]
    pub fn called_by(mut self, run: RunId, content: u128) -> Self {
        self.call = Some((run, content));
        self
    }

    /// Sets the task's place in its parent's workflow.
    #[doc(hidden)]
    pub fn step(mut self, step: Step) -> Self {
        self.step = Some(step);
        self
    }

    /// Sets a label to select the task by. A child without one gets its parent's.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Sets an idempotency key: submitting the same key again returns the same task, and adds
    /// nothing.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets a hidden idempotency key, used only if there is no [`key`](Self::key). A client sets a
    /// fresh one on each submission, so that it can safely send again when the answer was lost.
    pub fn request_id(mut self, id: impl Into<String>) -> Self {
        self.request = Some(id.into());
        self
    }

    /// Adds a dependency: the task starts only once `task` is done or skipped. May be repeated.
    pub fn after(mut self, task: TaskId) -> Self {
        self.after.push(task);
        self
    }

    /// Adds a dependency on each of these, however many: a parent's children have no limit.
    #[doc(hidden)]
    pub fn after_siblings(mut self, siblings: impl IntoIterator<Item = TaskId>) -> Self {
        self.after.extend(siblings);
        self.joins_siblings = true;
        self
    }

    /// Starts the task only once every task that is now in this group is done or skipped.
    pub fn after_group(mut self, group: impl Into<String>) -> Self {
        self.after_group = Some(group.into());
        self
    }

    /// Has each run take this many of its pool's slots. While the task is first in its pool's
    /// queue, smaller ones do not start ahead of it.
    pub fn slots(mut self, slots: u32) -> Self {
        self.policy.slots = (slots > 1).then_some(slots);
        self
    }

    /// Has each run wait until this many bytes of the dispatcher's memory are free. A process that
    /// uses more is stopped.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.policy.memory = Some(bytes);
        self
    }

    /// Holds the task back while this many tasks of its group, and at least one, are blocked.
    pub fn max_failures(mut self, failures: u32) -> Self {
        self.policy.max_failures = Some(failures.max(1));
        self
    }

    /// Makes the task's workspace start from that of `task`, which must be among its dependencies or
    /// an ancestor of one. May be repeated.
    pub fn building_on(mut self, task: TaskId) -> Self {
        self.builds_on.push(task);
        self
    }

    /// Makes the task [build on](Self::building_on) `task`, and start as soon as that is in review.
    pub fn on(mut self, task: TaskId) -> Self {
        self.on = Some(task);
        self.after(task).building_on(task)
    }

    /// Adds a limit that the task shares with others. May be repeated, and one key may have a limit
    /// of each sort.
    pub fn limit(mut self, limit: Limit) -> Self {
        match self.policy.limits.iter_mut().find(|earlier| earlier.key == limit.key) {
            Some(earlier) => {
                earlier.at_once = limit.at_once.or(earlier.at_once);
                earlier.rate = limit.rate.or(earlier.rate);
            }
            None => self.policy.limits.push(limit),
        }
        self
    }

    /// Starts the task no earlier than this time.
    pub fn at(mut self, time: impl Into<Timestamp>) -> Self {
        (self.not_before, self.delay) = (Some(time.into()), None);
        self
    }

    /// Starts the task no earlier than this long after it is added, by the calendar.
    pub fn delay(mut self, delay: Duration) -> Self {
        (self.not_before, self.delay) = (None, Some(delay));
        self
    }

    /// Adds nothing while an open task has this key, and returns that task. Unlike
    /// [`key`](Self::key), it is free again once the task has ended.
    pub fn unique(mut self, key: impl Into<String>) -> Self {
        self.unique = Some(key.into());
        self
    }

    /// Sets how long the task waits before each retry.
    pub fn back_off(mut self, back_off: BackOff) -> Self {
        self.policy.back_off = Some(back_off);
        self
    }

    /// Makes the task a child that its parent's recorded steps name. That record takes the place of
    /// any key, which could return another's task.
    #[doc(hidden)]
    pub fn spawned_by(mut self, parent: TaskId) -> Self {
        (self.key, self.request, self.unique, self.is_spawned) = (None, None, None, true);
        self.parent(parent)
    }

    /// Says that the task's workflow goes on when it fails. Its own steps are then optional too.
    #[doc(hidden)]
    pub fn optional(mut self, optional: bool) -> Self {
        self.policy.optional = optional;
        self
    }

    /// Sets the priority. Higher starts first, and the default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// Sets the pool whose slots the task runs in. An external task takes no slot.
    pub fn pool(mut self, pool: impl Into<String>) -> Self {
        self.pool = Some(pool.into());
        self
    }

    /// Addresses the task to an agent or a team, in whose [lane](crate::Lane::Pool) it then waits.
    /// An external task stays open to every worker.
    pub fn assignee(mut self, assignee: Assignee) -> Self {
        self.assignee = Some(assignee);
        self
    }

    /// Sets how many failures are retried before the task blocks. If this is not set none is
    /// retried, and a workflow's steps use their own defaults.
    pub fn retries(mut self, retries: u32) -> Self {
        self.policy.retries = Some(retries);
        self
    }

    /// Sets how long a run may take before it fails.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = Some(timeout);
        self
    }

    /// Sets how long a run may go without progress.
    pub fn stuck_after(mut self, stuck_after: StuckAfter) -> Self {
        self.policy.stuck_after = stuck_after;
        self
    }

    /// Sets what happens when a run is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.policy.on_lost = on_lost;
        self
    }

    /// Sets whether success leads to `review` instead of `done`.
    pub fn review(mut self, review: bool) -> Self {
        self.policy.review = review;
        self
    }

    /// Sets whether an agent whose session fails twice is asked to split the work into subtasks.
    pub fn split(mut self, split: bool) -> Self {
        self.policy.split = split;
        self
    }

    /// Sets how many of a workflow's steps may be in progress or in review at once.
    #[doc(hidden)]
    pub fn max_parallel(mut self, steps: u32) -> Self {
        self.policy.max_parallel = Some(steps.max(1));
        self
    }

    /// Copies the options that a child inherits from its parent: priority, pool, timeout,
    /// `stuck_after` and `on_lost`. Later calls override them.
    pub fn inheriting(mut self, parent: &Task) -> Self {
        // No `..` in either pattern, so a new option does not compile until it is listed here.
        let Self {
            priority,
            pool,
            policy,
            // `Txn::submit` gives these to every child that has none of its own.
            environment: _,
            workspace: _,
            group: _,
            // These describe one task.
            kind: _,
            title: _,
            payload: _,
            documents: _,
            parent: _,
            step: _,
            key: _,
            request: _,
            after: _,
            assignee: _,
            builds_on: _,
            on: _,
            not_before: _,
            delay: _,
            unique: _,
            after_group: _,
            is_spawned: _,
            joins_siblings: _,
            call: _,
        } = &mut self;
        let Policy {
            timeout,
            stuck_after,
            on_lost,
            memory,
            // A step or a subtask asks for its parent's retries itself. A check is never retried.
            retries: _,
            back_off: _,
            // These apply to the parent's work as a whole.
            review: _,
            split: _,
            max_parallel: _,
            limits: _,
            optional: _,
            slots: _,
            max_failures: _,
        } = policy;
        (*priority, *pool) = (parent.priority, parent.pool.clone());
        *timeout = parent.policy.timeout;
        *stuck_after = parent.policy.stuck_after;
        *on_lost = parent.policy.on_lost;
        *memory = parent.policy.memory;
        self
    }

    /// Returns the task's kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Returns the pool that the task asks for.
    #[doc(hidden)]
    pub fn requested_pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }

    /// Returns the task's payload.
    #[doc(hidden)]
    pub fn requested_payload(&self) -> Option<&Json> {
        self.payload.as_ref()
    }

    /// Returns the limits that the task asks for.
    #[doc(hidden)]
    pub fn requested_policy(&self) -> &Policy {
        &self.policy
    }

    /// Returns the parent that the task asks for.
    #[doc(hidden)]
    pub fn requested_parent(&self) -> Option<TaskId> {
        self.parent
    }

    /// True if the task asks for a workspace of its own.
    #[doc(hidden)]
    pub fn requests_workspace(&self) -> bool {
        self.workspace.is_some()
    }

    /// Returns the agent or team that the task is addressed to.
    #[doc(hidden)]
    pub fn requested_assignee(&self) -> Option<&Assignee> {
        self.assignee.as_ref()
    }

    pub(crate) fn check_limits(&self) -> Result<(), Refusal> {
        let assignee =
            self.assignee.as_ref().map(|(Assignee::Agent(name) | Assignee::Team(name))| name);
        for (field, name) in [
            ("group", self.group.as_ref()),
            ("group", self.after_group.as_ref()),
            ("key", self.key.as_ref()),
            ("request id", self.request.as_ref()),
            ("unique key", self.unique.as_ref()),
            ("pool", self.pool.as_ref()),
            ("agent", assignee),
            ("step", self.step.as_ref().map(|step| &step.name)),
        ] {
            name.map_or(Ok(()), |name| check_name(field, name))?;
        }
        Refusal::check_limit("limits of a task", self.policy.limits.len(), MAX_LIMITS)?;
        self.policy.limits.iter().try_for_each(|limit| check_name("limit's key", &limit.key))?;
        if !self.joins_siblings {
            Refusal::check_limit("dependencies of a task", self.after.len(), MAX_DEPENDENCIES)?;
        }
        self.environment.iter().try_for_each(Environment::check_size)?;
        self.payload.iter().chain(&self.workspace).try_for_each(check_payload)
    }
}

impl Submitted {
    /// Iterates over the tasks' ids, in order.
    pub fn ids(&self) -> impl Iterator<Item = TaskId> + use<> {
        (self.id.get()..self.id.get() + self.count).map(TaskId::new)
    }
}

pub(crate) fn check_payload(payload: &Json) -> Result<(), Refusal> {
    Refusal::check_limit("bytes in a payload", payload.as_str().len(), MAX_PAYLOAD_BYTES)
}

/// Checks a name's length and characters. Names become parts of keys, where a NUL ends them.
#[doc(hidden)]
pub fn check_name(field: &'static str, name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(Refusal::BadName { field, limit: MAX_NAME_BYTES });
    }
    Ok(())
}

pub(crate) fn shortened(mut title: String) -> String {
    if let Some((cut, _)) = title.char_indices().nth(MAX_TITLE_CHARS) {
        title.truncate(cut);
        title.push('…');
    }
    title
}
