//! The arguments that pick tasks.

use std::ops::RangeInclusive;

use clap::{ArgGroup, Args};
use dispatch_state::{MAX_BATCH_TASKS, Status, TaskId};
use server::api::{Selection, StatusList, TaskQuery};

use super::task_pages;
use crate::client::Client;
use crate::error::{Error, Result};

const TOO_MANY: &str = "that is too many ids: the limit is 1,000,000";

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("which").required(true).multiple(true)))]
pub(crate) struct Options {
    /// These tasks, or ranges of them, as in 190-195
    #[arg(value_name = "ID", value_parser = id_range, value_delimiter = ',', group = "which")]
    #[arg(conflicts_with_all = ["group", "all"])]
    ids: Vec<IdRange>,
    /// This group's tasks
    #[arg(long, value_name = "G", group = "which")]
    group: Option<String>,
    /// Tasks with this status; repeat it, or use commas
    #[arg(long, value_delimiter = ',', group = "which")]
    status: Vec<Status>,
    /// Every task
    #[arg(long, group = "which")]
    all: bool,
}

/// One id, or two with a dash between them.
#[derive(Clone)]
pub(super) struct IdRange(RangeInclusive<u64>);

impl Options {
    /// Returns the task, if just one is named, and by its id.
    pub(super) fn only_id(&self) -> Option<TaskId> {
        let [IdRange(range)] = self.ids.as_slice() else { return None };
        (range.start() == range.end() && self.status.is_empty())
            .then(|| TaskId::new(*range.start()))
    }

    pub(super) fn has_a_status(&self) -> bool {
        !self.status.is_empty()
    }

    /// Ids with a status beside them stand for those of them that have it now.
    pub(super) async fn resolve(self, client: &Client) -> Result<Selection> {
        let Self { ids, group, status: statuses, all } = self;
        let mut ids = expand(&ids)?;
        if ids.is_empty() || statuses.is_empty() {
            let all = all && group.is_none() && statuses.is_empty();
            return Ok(Selection { ids, group, statuses, all });
        }
        let having = task_pages::among(&ids, statuses, client).await?;
        ids.retain(|id| having.contains(id));
        match ids.is_empty() {
            true => Err(Error::Failed("none of those tasks has that status".into())),
            false => Ok(Selection::of(ids)),
        }
    }

    /// Lists the tasks: as they were named, or else oldest first.
    pub(super) async fn list(self, client: &Client) -> Result<Vec<TaskId>> {
        let Selection { ids, group, statuses, .. } = self.resolve(client).await?;
        let query = TaskQuery { group, status: StatusList(statuses), ..TaskQuery::default() };
        if ids.is_empty() { task_pages::ids(query, client).await } else { Ok(ids) }
    }
}

pub(super) fn task_id(text: &str) -> Result<TaskId, &'static str> {
    text.trim().parse().map_err(|_| "a task's id is a whole number, as `dogwatch list` shows")
}

pub(super) fn id_range(text: &str) -> Result<IdRange, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (task_id(first)?.get(), task_id(last)?.get());
    match last.checked_sub(first) {
        None => Err("a range goes from the lower id to the higher, as in 190-195"),
        Some(span) if span >= MAX_BATCH_TASKS as u64 => Err(TOO_MANY),
        Some(_) => Ok(IdRange(first..=last)),
    }
}

/// Lists the ids in their order, each once.
pub(super) fn expand(ranges: &[IdRange]) -> Result<Vec<TaskId>> {
    let mut seen = std::collections::HashSet::new();
    let ids = ranges.iter().flat_map(|range| range.0.clone()).filter(|id| seen.insert(*id));
    let ids = Vec::from_iter(ids.take(MAX_BATCH_TASKS + 1).map(TaskId::new));
    if ids.len() > MAX_BATCH_TASKS { Err(Error::Usage(TOO_MANY.into())) } else { Ok(ids) }
}

/// Writes ids as a command takes them, as in `3 190-195`.
pub(super) fn as_ranges(ids: &[TaskId]) -> Vec<String> {
    let range = |run: &[TaskId]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(ToString::to_string).collect(),
    };
    ids.chunk_by(|one, next| one.get() + 1 == next.get()).map(range).collect()
}
