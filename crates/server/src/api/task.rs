//! Tasks and runs as they are shown.

use std::time::Duration;

use dispatch_state::{
    self as ledger, Assignee, Kind, RunId, StateError, Status, TaskId, Version, View,
};
use dispatcher::Call;
use jiff::Timestamp;
use runtime::Payload;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Explanation, Headway, Span, TaskOptions, Usage, Worktree, time};
use service::json::stand_in;

/// All that is shown of a task. Its environment never is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    /// Its id.
    #[schemars(with = "stand_in::TaskId")]
    pub id: TaskId,
    /// Its name, for people.
    pub title: String,
    /// What carries it out.
    #[schemars(with = "stand_in::Kind")]
    pub kind: Kind,
    /// Where it stands.
    #[schemars(with = "stand_in::Status")]
    pub status: Status,
    /// Goes up with every write to it.
    #[schemars(with = "stand_in::Version")]
    pub version: Version,
    /// The task that waits for it.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub parent: Option<TaskId>,
    /// Its step's id in its parent's workflow.
    pub step: Option<String>,
    /// Its item's place in a map, from 0.
    pub item: Option<u32>,
    /// Its children, oldest first.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub children: Vec<TaskId>,
    /// The agent or worker that has it.
    pub agent: Option<String>,
    /// The team that it is addressed to.
    pub team: Option<String>,
    /// Why that team's router picked its agent.
    pub pick_reason: Option<String>,
    /// Its group.
    pub group: Option<String>,
    /// Its idempotency key.
    pub key: Option<String>,
    /// The tasks that it starts after.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub after: Vec<TaskId>,
    /// The schedule that added it.
    #[serde(default)]
    pub schedule: Option<String>,
    /// What it runs, and how.
    #[serde(flatten)]
    pub options: TaskOptions,
    /// The notes for its next run, oldest first.
    #[serde(default)]
    pub notes: Vec<String>,
    /// What a gate or a question asks.
    pub question: Option<String>,
    /// For a question, the answers that it takes. If there are none, it takes any.
    #[serde(default)]
    pub choices: Option<Vec<String>>,
    /// The name of the handler that it calls.
    #[serde(default)]
    pub handler: Option<String>,
    /// What that handler is given.
    #[serde(default)]
    #[schemars(with = "Option<serde_json::Value>")]
    pub input: Option<Box<RawValue>>,
    /// How many steps that handler has recorded.
    #[serde(default)]
    pub steps: u32,
    /// How much of its work that handler has said is done.
    #[serde(default)]
    pub progress: Option<Headway>,
    /// The time before which it does not start.
    #[serde(default)]
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub not_before: Option<Timestamp>,
    /// The worktree that it works in. `cwd` stands for the same place there.
    pub worktree: Option<Worktree>,
    /// What its runs and its descendants' have used, if any reported it.
    pub usage: Option<Usage>,
    /// How often it was recovered since an operator last retried it.
    pub recoveries: u32,
    /// Why it is blocked or cancelled.
    pub reason: Option<Explanation>,
    /// Its result.
    #[schemars(with = "Option<serde_json::Value>")]
    pub output: Option<Box<RawValue>>,
    /// When it was submitted.
    #[schemars(with = "stand_in::Timestamp")]
    pub created_at: Timestamp,
    /// When it first started.
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub started_at: Option<Timestamp>,
    /// When it ended.
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub ended_at: Option<Timestamp>,
    /// Its attempts, oldest first.
    pub runs: Vec<Run>,
}

/// A task's row in a table. Its cost does not grow with its children or its output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// Its id.
    #[schemars(with = "stand_in::TaskId")]
    pub id: TaskId,
    /// Its name, for people.
    pub title: String,
    /// Where it stands.
    #[schemars(with = "stand_in::Status")]
    pub status: Status,
    /// The task that waits for it.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub parent: Option<TaskId>,
    /// Its group.
    pub group: Option<String>,
    /// How many runs it has had.
    pub attempts: u32,
    /// Why it is blocked or cancelled.
    pub reason: Option<Explanation>,
    /// When it was submitted.
    #[schemars(with = "stand_in::Timestamp")]
    pub created_at: Timestamp,
    /// When it first started.
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub started_at: Option<Timestamp>,
    /// When it ended.
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub ended_at: Option<Timestamp>,
    /// How long its runs have taken together; without runs, the time from its start until it rested.
    pub time: Option<Span>,
    /// For a task with a worktree of its own, its work at a glance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<super::WorkSummary>,
}

/// One attempt at a task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// Its id.
    #[schemars(with = "stand_in::RunId")]
    pub id: RunId,
    /// Its number among its task's runs, from 1.
    pub attempt: u32,
    /// `running`, `succeeded`, `failed`, `superseded`, `lost`, `cancelled`, `suspended` or `cut_off`.
    pub status: String,
    /// Whether it is not yet confirmed dead. A run that has ended may still be stopping.
    pub live: bool,
    /// Its program's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended its program.
    pub signal: Option<i32>,
    /// Why it failed.
    pub failure: Option<Explanation>,
    /// What was stopped, cut or dropped without failing it.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The agent or worker that had it.
    pub agent: Option<String>,
    /// The cluster's node that it started on.
    pub node: Option<String>,
    /// The agent's own name for its session.
    pub session: Option<String>,
    /// What its agent used, if it reported that.
    pub usage: Option<Usage>,
    /// The most bytes of memory that its processes were seen to hold at once.
    #[serde(default)]
    pub peak_memory: Option<u64>,
    /// The CPU time of its processes.
    #[serde(default)]
    pub cpu_time: Option<Span>,
    /// When it was claimed.
    #[schemars(with = "stand_in::Timestamp")]
    pub started_at: Timestamp,
    /// When it ended.
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub ended_at: Option<Timestamp>,
}

impl Task {
    pub(crate) fn read(view: &impl View, row: ledger::Task) -> Result<Self, StateError> {
        let (question, choices) = question_of(view, &row)?.unzip();
        let (call, recorded) = match row.kind {
            Kind::Handler => (Call::read(&view.payload(row.id)?).ok(), view.recorded(row.id)?),
            _ => Default::default(),
        };
        let (handler, input) = call.unzip();
        let output = view.output(row.id)?.map(|json| RawValue::from_string(json.as_str().into()));
        let not_json = |_| StateError::Damaged(format!("task {}'s output is not JSON", row.id));
        Ok(Self {
            output: output.transpose().map_err(not_json)?,
            children: view.children(row.id)?,
            runs: view.runs(&row)?.into_iter().map(Run::from_row).collect(),
            reason: Explanation::of_reason(&row),
            options: TaskOptions::of(&row, Payload::of(view, &row)?),
            notes: view.notes(&row)?,
            schedule: row.schedule().map(Into::into),
            id: row.id,
            title: row.title,
            kind: row.kind,
            status: row.status,
            version: row.version,
            parent: row.parent,
            item: row.step.as_ref().and_then(|step| step.item),
            step: row.step.map(|step| step.name),
            agent: row.agent,
            team: match row.assignee {
                Some(Assignee::Team(team)) => Some(team),
                _ => None,
            },
            pick_reason: row.pick_reason,
            group: row.group,
            key: row.key,
            after: row.after,
            question,
            choices: choices.flatten(),
            handler,
            input: input.and_then(|json| RawValue::from_string(json.as_str().into()).ok()),
            steps: recorded.steps,
            progress: recorded.progress.map(|(done, total)| Headway { done, total }),
            not_before: row.not_before.map(time),
            worktree: None,
            usage: Usage::if_any(view.usage(row.id)?),
            recoveries: row.recoveries,
            created_at: time(row.created_at),
            started_at: row.started_at.map(time),
            ended_at: row.ended_at.map(time),
        })
    }

    /// Roughly how many bytes its parts of no fixed size take.
    pub(crate) fn weight(&self) -> usize {
        let command: usize =
            self.options.command.iter().flatten().map(|word| word.as_bytes().len()).sum();
        let output =
            self.output.iter().chain(&self.input).map(|json| json.get().len()).sum::<usize>();
        let texts: usize = self
            .options
            .prompt
            .iter()
            .chain(&self.question)
            .chain(&self.notes)
            .map(String::len)
            .sum();
        command + texts + output + size_of_val(&*self.children) + size_of_val(&*self.runs)
    }
}

impl Summary {
    /// With its worktree's work, for which it asks git, so it may block.
    pub(crate) fn with_work(
        service: &service::Service,
        view: &impl View,
        row: ledger::Task,
    ) -> Result<Self, StateError> {
        Ok(Self { work: super::WorkSummary::read(service, view, &row), ..Self::read(view, row)? })
    }

    pub(crate) fn read(view: &impl View, row: ledger::Task) -> Result<Self, StateError> {
        Ok(Self {
            work: None,
            time: time_taken(view, &row)?.map(Span::from),
            reason: Explanation::of_reason(&row),
            id: row.id,
            title: row.title,
            status: row.status,
            parent: row.parent,
            group: row.group,
            attempts: row.attempts,
            created_at: time(row.created_at),
            started_at: row.started_at.map(time),
            ended_at: row.ended_at.map(time),
        })
    }
}

impl Run {
    fn from_row(row: ledger::Run) -> Self {
        Self {
            id: row.id,
            attempt: row.attempt,
            status: row.status_name().into(),
            usage: Usage::if_any(row.usage()),
            node: row.holder().map(|holder| holder.node.clone()),
            session: row.recap.and_then(|recap| recap.session),
            live: !row.dead,
            peak_memory: row.resources.map(|used| used.peak_memory),
            cpu_time: row.resources.map(|used| Duration::from_millis(used.cpu_millis).into()),
            exit_code: row.exit_code,
            signal: row.signal,
            notes: row.notes,
            failure: row.failure.map(|failure| Explanation::new(failure.kind.name(), &failure)),
            agent: row.agent,
            started_at: time(row.claimed.wall),
            ended_at: row.ended_at.map(time),
        }
    }
}

/// What a gate asks, and if it is a question, its choices.
pub(crate) type Asking = (String, Option<Vec<String>>);

pub(crate) fn question_of(
    view: &impl View,
    row: &ledger::Task,
) -> Result<Option<Asking>, StateError> {
    Ok(match row.kind {
        _ if row.is_question => view.question(row.id)?.map(|it| (it.text, Some(it.choices))),
        Kind::Gate => {
            serde_json::from_str(view.payload(row.id)?.as_str()).ok().map(|it| (it, None))
        }
        _ => None,
    })
}

fn time_taken(view: &impl View, row: &ledger::Task) -> Result<Option<Duration>, StateError> {
    let now = view.now().wall;
    let between = |start, end: Option<_>| {
        Duration::try_from(time(end.unwrap_or(now)).duration_since(time(start))).unwrap_or_default()
    };
    let runs = view.runs(row)?;
    let of_runs = runs.iter().map(|run| between(run.claimed.wall, run.ended_at));
    let rested = row.ended_at.or((row.status != Status::InProgress).then_some(row.changed.wall));
    Ok(of_runs.reduce(Duration::saturating_add).or(row.started_at.map(|at| between(at, rested))))
}
