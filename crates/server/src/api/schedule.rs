//! Schedules as they are shown.

use std::iter::successors;

use dispatch_state::{self as ledger, Calendar, CatchUp, Kind, Overlap, StateError, TaskId, View};
use dispatcher::Timetable;
use jiff::Timestamp;
use runtime::Payload;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Summary, TaskOptions, time};
use service::json::stand_in;

const LATER_TIMES: usize = 4;

/// All that is shown of a schedule. Its environment never is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Schedule {
    /// Its name.
    pub name: String,
    /// When it is due.
    pub cron: String,
    /// The zone of those times.
    pub tz: String,
    /// What happens when its last task is still going.
    #[schemars(with = "stand_in::Overlap")]
    pub overlap: Overlap,
    /// Which missed occurrences are made up for.
    #[schemars(with = "stand_in::CatchUp")]
    pub catch_up: CatchUp,
    /// Its tasks' title.
    pub title: String,
    /// Its tasks' kind.
    #[schemars(with = "stand_in::Kind")]
    pub kind: Kind,
    /// Its tasks' group.
    pub group: String,
    /// When it was added, or last replaced.
    #[schemars(with = "stand_in::Timestamp")]
    pub created_at: Timestamp,
    /// When it is next due.
    #[schemars(with = "Option<stand_in::Timestamp>")]
    pub next: Option<Timestamp>,
    /// The times after that one, up to four.
    #[serde(default)]
    #[schemars(with = "Vec<stand_in::Timestamp>")]
    pub later: Vec<Timestamp>,
    /// Whether it is paused. It then has no `next`.
    #[serde(default)]
    pub paused: bool,
    /// Its tasks' agent, or `team:NAME`.
    #[serde(default)]
    pub agent: Option<String>,
    /// What its tasks run, and how; `null` once it is removed.
    #[serde(default)]
    pub options: Option<TaskOptions>,
    /// How many fires wait for their turn.
    pub waiting: usize,
    /// What came of it last.
    pub last: Option<Fire>,
    /// The latest task that it added, while that is kept.
    pub task: Option<Summary>,
}

/// One time at which a schedule was due, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fire {
    /// That time.
    #[schemars(with = "stand_in::Timestamp")]
    pub due: Timestamp,
    /// `fired`, `skipped` or `failed`.
    pub outcome: String,
    /// The task that it added.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub task: Option<TaskId>,
    /// What came of it and why, for people.
    pub message: String,
}

impl Schedule {
    pub(crate) fn read(view: &impl View, row: ledger::Schedule) -> Result<Self, StateError> {
        let task = row.task.map_or(Ok(None), |task| view.task_if_kept(task))?;
        let template =
            view.schedule(&row.name)?.map(|_| view.schedule_task(&row.name)).transpose()?;
        let timetable = Timetable::of(&row).ok();
        let times = successors(row.next.clone(), |due| timetable.as_ref()?.after(due.at));
        Ok(Self {
            later: times.skip(1).take(LATER_TIMES).map(|due| time(due.at)).collect(),
            paused: row.is_paused,
            agent: template
                .as_ref()
                .and_then(|(task, _)| Some(task.assignee.as_ref()?.to_string())),
            options: template.map(|(task, payload)| {
                TaskOptions::of(&task, Payload::decode(task.kind, &payload))
            }),
            name: row.name,
            cron: row.expression,
            tz: row.zone,
            overlap: row.overlap,
            catch_up: row.catch_up,
            title: row.title,
            kind: row.kind,
            group: row.group,
            created_at: time(row.created_at),
            next: row.next.map(|next| time(next.at)),
            waiting: row.waiting.len(),
            last: row.last.map(|fire| Fire {
                due: time(fire.due.at),
                outcome: fire.outcome.name().into(),
                task: fire.outcome.task(),
                message: fire.to_string(),
            }),
            task: task.map(|task| Summary::read(view, task)).transpose()?,
        })
    }
}
