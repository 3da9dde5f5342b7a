//! A handler's steps, signals, and questions with their answers.

use dispatch_state::{Record, RunId, TaskId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Explanation, Span, time};
use service::json::stand_in;

/// A step that a handler has recorded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecordedStep {
    /// Its place among the task's steps, from 0.
    pub number: u32,
    /// `step`, `spawn`, `join`, `cancel`, `submit`, `sleep`, `wake`, `ask`, `answer` or `signal`.
    pub kind: String,
    /// The name that the handler gave it.
    pub name: String,
    /// How many steps of that kind and name came before it.
    pub count: u32,
    /// What it gave. For a sleep, when that ends, in milliseconds since 1970.
    #[schemars(with = "Option<serde_json::Value>")]
    pub result: Option<Box<RawValue>>,
    /// Why it failed.
    pub failure: Option<Explanation>,
    /// True for a failure that ended its run, so that the step is done again.
    pub void: bool,
    /// The task that it added or waited for.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub task: Option<TaskId>,
    /// The run that recorded it.
    #[schemars(with = "stand_in::RunId")]
    pub run: RunId,
    /// When it was recorded.
    #[schemars(with = "stand_in::Timestamp")]
    pub at: Timestamp,
}

/// How much of its work a handler has said is done.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Headway {
    /// So much,
    pub done: u64,
    /// out of so much.
    pub total: u64,
}

/// Selects a page of a task's recorded steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StepQuery {
    /// The number of the first.
    pub from: u32,
    /// At most this many; 100 if absent.
    pub limit: Option<usize>,
}

/// A signal for a handler.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    /// The name that the handler asks for.
    pub name: String,
    /// What the handler is given; `null` if absent.
    #[schemars(with = "Option<serde_json::Value>")]
    pub data: Option<Box<RawValue>>,
}

/// A run's question for a person.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ask {
    /// What is asked.
    pub question: String,
    /// The answers that it takes. With none, it takes any.
    #[serde(default)]
    pub choices: Vec<String>,
    /// Fresh for each question, and the same when it is sent again to go on waiting.
    pub request_id: Option<String>,
    /// How long to wait for the answer at most.
    pub timeout: Option<Span>,
    /// True for a request for permission. No later run gets its answer, and it is withdrawn when this run ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_this_run: bool,
}

/// Asks for a run's messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Inbox {
    /// Give only the messages after the one with this id.
    #[schemars(with = "Option<stand_in::EventId>")]
    pub after: Option<dispatch_state::EventId>,
    /// The run's agent has been given the messages up to the one with this id.
    #[schemars(with = "Option<stand_in::EventId>")]
    pub heard: Option<dispatch_state::EventId>,
    /// How long to wait for one; not at all if absent.
    pub timeout: Option<Span>,
}

/// What a person has told a running agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    /// Its event.
    #[schemars(with = "stand_in::EventId")]
    pub id: dispatch_state::EventId,
    /// Its words.
    pub text: String,
}

/// A question that was asked.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Asked {
    /// The question's task.
    #[schemars(with = "stand_in::TaskId")]
    pub id: TaskId,
    /// True if an earlier attempt asked it.
    pub reused: bool,
    /// The answer, unless the timeout came first.
    pub answer: Option<String>,
}

/// A person's answer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    /// The answer.
    pub text: String,
}

impl RecordedStep {
    pub(crate) fn from_row(number: u32, row: Record) -> Self {
        let (task, result) = (row.task(), row.outcome.as_ref().ok());
        Self {
            number,
            kind: row.step.kind.name().into(),
            result: result.and_then(|json| RawValue::from_string(json.as_str().into()).ok()),
            failure: row
                .outcome
                .err()
                .map(|failure| Explanation::new(failure.kind.name(), &failure)),
            name: row.step.name,
            count: row.step.count,
            void: row.is_void,
            task,
            run: row.run,
            at: time(row.at),
        }
    }
}
