//! Reading the tasks that a query selects, page by page.

use std::collections::HashSet;

use dispatch_state::{Status, TaskId};
use serde::de::DeserializeOwned;
use server::api::{Page, StatusList, Summary, TaskQuery};

use crate::client::{Call, Client};
use crate::error::Result;

/// Lists the id of every task that a query selects.
pub(super) async fn ids(query: TaskQuery, client: &Client) -> Result<Vec<TaskId>> {
    let mut ids = Vec::new();
    let note = |task: Summary| {
        ids.push(task.id);
        Ok(task.id)
    };
    walk("/summaries", query, usize::MAX, client, note).await?;
    Ok(ids)
}

/// Picks those of some tasks that have one of these statuses.
pub(super) async fn among(
    tasks: &[TaskId],
    statuses: Vec<Status>,
    client: &Client,
) -> Result<HashSet<TaskId>> {
    let beyond = tasks.iter().min().map(|lowest| TaskId::new(lowest.get().saturating_sub(1)));
    let query = TaskQuery { status: StatusList(statuses), beyond, ..TaskQuery::default() };
    let having = HashSet::<_>::from_iter(ids(query, client).await?);
    Ok(tasks.iter().copied().filter(|task| having.contains(task)).collect())
}

/// Lists up to `limit` tasks, newest first. True if there are more.
pub(super) async fn newest(
    mut query: TaskQuery,
    limit: usize,
    client: &Client,
) -> Result<(Vec<Summary>, bool)> {
    query.newest_first = true;
    let mut tasks = Vec::new();
    let more = walk("/summaries", query, limit, client, |task: Summary| {
        let id = task.id;
        tasks.push(task);
        Ok(id)
    })
    .await?;
    Ok((tasks, more))
}

/// Hands up to `limit` items to `each`, which gives back the item's id. True if there are more.
pub(super) async fn walk<T: DeserializeOwned>(
    path: &str,
    mut query: TaskQuery,
    mut limit: usize,
    client: &Client,
    mut each: impl FnMut(T) -> Result<TaskId>,
) -> Result<bool> {
    loop {
        query.limit = Some(limit);
        let page: Page<T> = client.ask(Call::query(path, &query)?).await?;
        limit = limit.saturating_sub(page.items.len());
        for item in page.items {
            query.beyond = Some(each(item)?);
        }
        if !page.more || limit == 0 {
            return Ok(page.more);
        }
    }
}
