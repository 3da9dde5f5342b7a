//! What is asked for when tasks and schedules are added. The API reads these same types as JSON.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use dispatch_state::{CatchUp, EventId, OnLost, Overlap, TaskId};
use jiff::Timestamp;
use runtime::{Attachment, OsText, RunSpec, Sandbox, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use serde_json::value::RawValue;
use topology::definition::{Bundle, rounded_integer};

use crate::environment::{RUN_VARIABLES, without_echo};
use crate::json::stand_in;
use crate::{Patience, ServiceError, Span, Table};

/// The most standard input that is stored with a task.
pub const MAX_INPUT_BYTES: usize = 4 << 20;

/// A task, or a batch of them, to add.
// It has no `Debug`, because environments hold secrets.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// What is to be done.
    pub work: Work,
    /// Its name, for people; the command line if absent.
    pub title: Option<String>,
    /// A label to select it by.
    pub group: Option<String>,
    /// The tasks that must be done or skipped before it starts.
    #[serde(default)]
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub after: Vec<TaskId>,
    /// The group whose present tasks must all be done or skipped before it starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_group: Option<String>,
    /// The time before which it does not start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub at: Option<Timestamp>,
    /// How long after it is added it may start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
    /// It never runs beside another task that has one of these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locks: Vec<String>,
    /// How many of its pool's slots it takes; 1 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slots: Option<NonZeroU32>,
    /// Its share of memory. It starts once that is free, and is stopped if it uses more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<stand_in::Size>")]
    pub memory: Option<Size>,
    /// What confines its work, its check, its children and its merge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<stand_in::Sandbox>")]
    pub sandbox: Option<Sandbox>,
    /// One task is added for each row, all or none. The work is a command, a shell line or a prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<Table>,
    /// For a batch or a table: how many of its tasks may run at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<NonZeroU32>,
    /// It does not start while this many tasks of its group are blocked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_failures: Option<NonZeroU32>,
    /// The open task that will wait for it.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub parent: Option<TaskId>,
    /// The same key returns the same task.
    pub key: Option<String>,
    /// Fresh for each submission, and the same when it is sent again after a lost answer.
    pub request_id: Option<String>,
    /// Higher starts first.
    #[serde(default)]
    pub priority: i32,
    /// The pool whose slots it runs in.
    pub pool: Option<String>,
    /// How many failures are retried; if absent 0, or 2 with a check unless it is a workflow.
    pub retries: Option<u32>,
    /// How long one run may take.
    pub timeout: Option<Span>,
    /// How long a run may go without progress.
    pub stuck_after: Option<Patience>,
    /// What happens when a run is lost.
    #[serde(default)]
    #[schemars(with = "stand_in::OnLost")]
    pub on_lost: OnLost,
    /// Whether success leads to `review`.
    #[serde(default)]
    pub review: bool,
    /// The absolute path of the folder to run in.
    #[schemars(with = "Option<stand_in::OsText>")]
    pub cwd: Option<OsText>,
    /// Whether that is only where the submitter happens to be. A run on a cluster then starts in an
    /// empty folder.
    #[serde(default)]
    pub cwd_is_implied: bool,
    /// The whole environment, as `NAME=value`; the last of a name counts. If absent, its parent's.
    #[serde(default, deserialize_with = "without_echo")]
    #[schemars(with = "Option<Vec<stand_in::OsText>>")]
    pub env: Option<Vec<OsText>>,
    /// The names in `env` that a run on a cluster gets too.
    #[serde(default)]
    #[schemars(with = "Vec<stand_in::OsText>")]
    pub pass_env: Vec<OsText>,
    /// A shell script that must exit 0 for a run to count.
    pub check: Option<String>,
    /// The shell for its text and its check: a program that takes `-c`, and any options. If absent,
    /// the configured one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    /// For a command or a shell line: its standard input, in base64. At most 4 MiB once decoded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin_base64: Option<String>,
    /// How the command's keeper finds the `dogwatch run` that waits for it.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub attachment: Option<Attachment>,
    /// Whether it works in a git worktree of the repository that holds `cwd`.
    #[serde(default)]
    pub worktree: bool,
    /// The branch that its worktree starts from and is merged into; if absent, the one checked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The task whose work its worktree starts from, as soon as that is in review.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub on: Option<TaskId>,
    /// A shell script that prepares its worktree, in place of the one in `.dogwatch.toml`. Like
    /// `base` and `on`, it implies `worktree`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// For a prompt: whether an agent whose session fails twice is asked for a split into subtasks.
    #[serde(default)]
    pub split: bool,
    /// Whether it takes its parent's folder, variables, shell, pool, priority and limits wherever it
    /// has the default, as a workflow's step does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherits: bool,
    /// The variables among the run options that it has inherited.
    // It also stands in for `#[non_exhaustive]`, which would stop the binary from naming every field.
    #[doc(hidden)]
    #[serde(skip)]
    pub inherited_env: BTreeMap<String, String>,
}

/// What a task is to do.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Work {
    /// A program and its arguments, passed as they are.
    #[schemars(with = "Vec<stand_in::OsText>")]
    Command(Vec<OsText>),
    /// Text for the shell. If it has several lines, it stops at a command that fails.
    #[schemars(with = "stand_in::OsText")]
    Shell(OsText),
    /// One task for each of these lines for the shell, all or none.
    #[schemars(with = "Vec<stand_in::OsText>")]
    Batch(Vec<OsText>),
    /// Work with this title, for a worker to claim.
    External(String),
    /// A prompt for an agent.
    Prompt {
        /// What is asked.
        text: String,
        /// An agent's name, or `team:NAME`.
        agent: String,
    },
    /// A workflow. The submission's limits are its steps' defaults, and its check is a last step.
    Workflow {
        /// Its files.
        #[schemars(with = "stand_in::Bundle")]
        bundle: Bundle,
        /// Its inputs, by name.
        #[serde(default, deserialize_with = "without_rounding")]
        inputs: BTreeMap<String, Value>,
    },
}

/// The answer to a [`Submission`]. A batch's ids are consecutive, unless `rows` lists them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Receipt {
    /// The task; for a batch, the first.
    #[schemars(with = "stand_in::TaskId")]
    pub id: TaskId,
    /// How many tasks there are.
    pub count: u64,
    /// False if the key or request id was known, so that nothing was added.
    pub created: bool,
    /// True if the key was known for other work than this.
    #[serde(default)]
    pub differs: bool,
    /// True if an earlier attempt of the parent added it. If it had failed, it is tried again.
    #[serde(default)]
    pub reused: bool,
    /// For a table whose rows have keys of their own, each row's task, in order. Some may be earlier ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub rows: Vec<TaskId>,
    /// The latest event before the submission: where to follow events from.
    #[schemars(with = "stand_in::EventId")]
    pub last_event: EventId,
}

/// A schedule to add.
// It has no `Debug`, because environments hold secrets.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewSchedule {
    /// Its name: ASCII letters, digits, `_`, `-` and `.`.
    pub name: String,
    /// When it is due, as in `30 2 * * mon-fri`.
    pub cron: String,
    /// The zone of those times, as in `America/New_York`.
    pub tz: String,
    /// What happens when its last task is still going; `skip` if absent.
    #[serde(default)]
    #[schemars(with = "stand_in::Overlap")]
    pub overlap: Overlap,
    /// Which missed occurrences are made up for; `latest` if absent.
    #[serde(default)]
    #[schemars(with = "stand_in::CatchUp")]
    pub catch_up: CatchUp,
    /// Whether it may take the place of a schedule of its name.
    #[serde(default)]
    pub replace: bool,
    /// What each fire submits: no batch, and with no `key`, `parent` or `after`. Its `request_id`
    /// stands for the adding of the schedule.
    pub task: Submission,
}

impl NewSchedule {
    /// Makes a schedule that submits `task` at the times that `cron` gives in the zone `tz`. Set
    /// fields for the rest.
    pub fn new(name: &str, cron: &str, tz: &str, task: Submission) -> Self {
        let (overlap, catch_up) = (Overlap::default(), CatchUp::default());
        let (name, cron, tz) = (name.into(), cron.into(), tz.into());
        Self { name, cron, tz, overlap, catch_up, replace: false, task }
    }
}

impl Submission {
    /// Makes a submission of this work, with every default. Set fields for the rest: a later
    /// release may add more.
    pub fn new(work: Work) -> Self {
        Self {
            work,
            title: None,
            group: None,
            after: Vec::new(),
            after_group: None,
            at: None,
            delay: None,
            locks: Vec::new(),
            slots: None,
            memory: None,
            sandbox: None,
            table: None,
            max_parallel: None,
            max_failures: None,
            parent: None,
            key: None,
            request_id: None,
            priority: 0,
            pool: None,
            retries: None,
            timeout: None,
            stuck_after: None,
            on_lost: OnLost::default(),
            review: false,
            cwd: None,
            cwd_is_implied: false,
            pass_env: Vec::new(),
            env: None,
            check: None,
            shell: None,
            stdin_base64: None,
            attachment: None,
            worktree: false,
            base: None,
            on: None,
            setup: None,
            split: false,
            inherits: false,
            inherited_env: BTreeMap::new(),
        }
    }

    /// Collects its run options.
    pub(crate) fn spec(&self) -> RunSpec {
        RunSpec {
            cwd: self.cwd.clone(),
            cwd_is_implied: self.cwd_is_implied,
            env: self.inherited_env.clone(),
            check: self.check.clone(),
            shell: self.shell.clone(),
            sandbox: self.sandbox.clone(),
            non_exhaustive: (),
        }
    }

    pub(crate) fn set_spec(&mut self, spec: RunSpec) {
        RunSpec {
            cwd: self.cwd,
            cwd_is_implied: self.cwd_is_implied,
            env: self.inherited_env,
            check: self.check,
            shell: self.shell,
            sandbox: self.sandbox,
            non_exhaustive: (),
        } = spec;
        self.inherited_env.retain(|name, _| !RUN_VARIABLES.contains(&name.as_str()));
    }

    /// True for a batch or a table.
    pub(crate) fn is_many(&self) -> bool {
        self.table.is_some() || matches!(self.work, Work::Batch(_))
    }

    pub(crate) fn needs_a_worktree(&self) -> bool {
        self.worktree || self.base.is_some() || self.on.is_some() || self.setup.is_some()
    }

    /// Refuses options that are malformed, or do not go with its kind of work.
    pub(crate) fn validate(&self) -> Result<(), ServiceError> {
        let is_external = matches!(self.work, Work::External(_));
        let fault = if self.cwd.as_ref().is_some_and(|cwd| cwd.as_bytes().contains(&0)) {
            "the folder holds a NUL byte"
        } else if self.cwd.as_ref().is_some_and(|cwd| Path::new(cwd.as_os_str()).is_relative()) {
            "cwd must be an absolute path"
        } else if self.check.as_ref().is_some_and(|check| check.trim().is_empty()) {
            "the check is empty"
        } else if let Some(fault) = self.shell.as_deref().and_then(runtime::shell_fault) {
            fault
        } else if (self.stdin_base64.is_some() || self.attachment.is_some())
            && !matches!(self.work, Work::Command(_) | Work::Shell(_))
        {
            "only a command or a shell line takes standard input"
        } else if self.env.is_none() && !self.pass_env.is_empty() {
            "`pass_env` names variables of `env`, and there is none"
        } else if self.at.is_some() && self.delay.is_some() {
            "give `at` or `delay`, not both"
        } else if self.table.is_some()
            && !matches!(self.work, Work::Command(_) | Work::Shell(_) | Work::Prompt { .. })
        {
            "a table goes with a command, a shell line or a prompt"
        } else if self.table.is_some() && (self.stdin_base64.is_some() || self.attachment.is_some())
        {
            "the tasks of a table take no standard input"
        } else if self.max_parallel.is_some() && !self.is_many() {
            "only a batch or a table takes `max_parallel`"
        } else if self.max_failures.is_some() && self.group.is_none() {
            "`max_failures` counts the blocked tasks of a group, so give it one"
        } else if (self.slots.is_some() || self.memory.is_some()) && is_external {
            "an external task runs nothing here, so it takes no slots or memory"
        } else if self.sandbox.is_some() && is_external {
            "an external task runs nothing here, so no sandbox can confine it"
        } else if let Some(fault) = self.sandbox.as_ref().and_then(Sandbox::fault) {
            fault
        } else if self.split && !matches!(self.work, Work::Prompt { .. }) {
            "only a prompt can be split"
        } else if self.setup.as_ref().is_some_and(|setup| setup.trim().is_empty()) {
            "the set-up is empty"
        } else if self.needs_a_worktree() && is_external {
            "an external task runs nothing here, so it takes no worktree"
        } else if self.check.is_some() && is_external {
            "an external task runs nothing here, so it takes no check"
        } else {
            return self.stdin_base64.as_deref().map_or(Ok(()), check_input);
        };
        Err(ServiceError::invalid(fault))
    }
}

impl Receipt {
    /// Lists the id of each of its tasks, in order.
    pub fn ids(&self) -> Vec<TaskId> {
        match self.rows.is_empty() {
            true => (self.id.get()..self.id.get() + self.count).map(TaskId::new).collect(),
            false => self.rows.clone(),
        }
    }
}

/// Quotes a command as one would type it. The result is for showing, never for running.
#[doc(hidden)]
pub fn command_line(argv: &[OsText]) -> String {
    let quoted = |word: &OsText| {
        let word = word.as_os_str().to_string_lossy();
        shlex::try_quote(&word).map_or_else(|_| word.to_string(), String::from)
    };
    argv.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

fn check_input(base64: &str) -> Result<(), ServiceError> {
    let bad = |error| ServiceError::Invalid(format!("stdin_base64: {error}"));
    if base64.len() > 2 * MAX_INPUT_BYTES
        || BASE64_STANDARD.decode(base64).map_err(bad)?.len() > MAX_INPUT_BYTES
    {
        return Err(ServiceError::TooLarge(
            "standard input is too large: the limit is 4 MiB".into(),
        ));
    }
    Ok(())
}

fn without_rounding<'de, D: Deserializer<'de>>(
    json: D,
) -> Result<BTreeMap<String, Value>, D::Error> {
    let text = Box::<RawValue>::deserialize(json)?;
    if let Some(number) = rounded_integer(text.get()) {
        return Err(de::Error::custom(format!(
            "the input {number} does not fit in 64 bits; write it as a string"
        )));
    }
    serde_json::from_str(text.get()).map_err(de::Error::custom)
}
