//! Notices as they are sent.

use dispatch_state::{self as ledger, EventId, Kind, Status, TaskId};
use dispatcher::Topic;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Event, Explanation, time};

/// An event with enough around it to write a message. No prompt or environment is in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    /// What happened. Its `id` is the same when the notice is sent again.
    #[serde(flatten)]
    pub event: Event,
    /// What it is about.
    pub topic: Topic,
    /// All of it in a sentence.
    pub summary: String,
    /// The event's task, as it is now.
    pub about: Option<Subject>,
    /// The top of that task's tree, if it has a parent.
    pub root: Option<Subject>,
    /// In a flood, the later events that this notice stands for too.
    pub more: Vec<Mention>,
    /// The schedule that added the task, or that it is about.
    pub schedule: Option<String>,
    /// For a blocked or stuck command, the end of its log, with secrets masked and no escapes.
    pub log: Option<String>,
}

/// A task in a notice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    /// Its id.
    pub id: TaskId,
    /// Its name, for people.
    pub title: String,
    /// What carries it out.
    pub kind: Kind,
    /// Where it stands.
    pub status: Status,
    /// Why it is blocked or cancelled.
    pub reason: Option<Explanation>,
    /// The task that waits for it.
    pub parent: Option<TaskId>,
    /// Its step, as in `fix[3]`.
    pub step: Option<String>,
    /// Its group.
    pub group: Option<String>,
    /// The agent or worker that has it.
    pub agent: Option<String>,
    /// How many runs it has had.
    pub attempts: u32,
    /// When it first started.
    pub started_at: Option<Timestamp>,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
}

/// An event that has no notice of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mention {
    /// Its place in the history.
    pub id: EventId,
    /// The task that it happened to.
    pub task: Option<TaskId>,
    /// What happened, as in `task_done`.
    pub kind: String,
}

impl From<&dispatcher::Notice> for Notice {
    fn from(notice: &dispatcher::Notice) -> Self {
        let mention = |event: &ledger::Event| Mention {
            id: event.id,
            task: event.task,
            kind: event.kind.name().into(),
        };
        Self {
            event: Event::from_row(notice.event.clone()),
            topic: notice.topic,
            summary: summary(notice),
            about: notice.task.clone().map(Subject::from_row),
            root: notice.root.clone().map(Subject::from_row),
            more: notice.more.iter().map(mention).collect(),
            schedule: notice.schedule.clone(),
            log: notice.log.as_ref().map(|log| anstream::adapter::strip_str(log).to_string()),
        }
    }
}

impl Subject {
    fn from_row(row: ledger::Task) -> Self {
        Self {
            reason: Explanation::of_reason(&row),
            id: row.id,
            title: row.title,
            kind: row.kind,
            status: row.status,
            parent: row.parent,
            step: row.step.map(|step| step.to_string()),
            group: row.group,
            agent: row.agent,
            attempts: row.attempts,
            started_at: row.started_at.map(time),
            ended_at: row.ended_at.map(time),
        }
    }
}

/// As in "task 9 (test) of task 7 (release): blocked: exited with status 1".
fn summary(notice: &dispatcher::Notice) -> String {
    let named = notice.task.iter().chain(&notice.root);
    let named: Vec<_> = named.map(|task| format!("task {} ({})", task.id, task.title)).collect();
    let schedule = notice.schedule.as_ref().map(|name| format!(", of schedule `{name}`"));
    let subject = match named.is_empty() {
        true => String::new(),
        false => format!("{}{}: ", named.join(" of "), schedule.unwrap_or_default()),
    };
    match notice.more.len() {
        0 => format!("{subject}{}", notice.event),
        more => format!("{subject}{}; and {more} more like it", notice.event),
    }
}
