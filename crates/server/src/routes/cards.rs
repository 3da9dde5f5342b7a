//! Tasks with their causes, as a board shows them.
//!
//! No index holds titles or depths, since every write would pay for it. Such a search reads rows,
//! and hands its place back to the client after a bounded number.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use dispatch_state::{Filter, Snapshot, StateError, Task, TaskId, View};
use topology::{Outline, Outlines};

use super::page_size;
use super::tasks::standing;
use super::tree::present;
use crate::api::question_of;
use crate::api::{Ancestor, Card, CardQuery, Cards, MAX_CARDS, Progress, Summary, Usage, time};
use crate::caller::Operator;
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::{Addressed, Query};

/// How many rows one request looks at.
const MAX_ROWS_SEARCHED: usize = 10_000;
const MAX_QUESTION_BYTES: usize = 500;

pub(super) async fn list(
    State(api): State<Api>,
    _: Operator,
    Query(query): Query<CardQuery>,
) -> Answer<Cards> {
    let context = Arc::clone(&api);
    let mut cards = api
        .read(move |view| {
            let (rows, next) = select(view, &query)?;
            let cards = rows.into_iter().map(|row| card(view, &context.outlines, row));
            Ok(Cards { items: cards.collect::<Result<_, _>>()?, next })
        })
        .await?;
    for card in &mut cards.items {
        explain(&api, card).await?;
    }
    Ok(Json(cards))
}

/// For operators alone, since a card names its task's ancestors.
pub(super) async fn show(
    State(api): State<Api>,
    _: Operator,
    Addressed(id): Addressed,
) -> Answer<Card> {
    let context = Arc::clone(&api);
    let mut card = api.read(move |view| Ok(card(view, &context.outlines, view.task(id)?)?)).await?;
    explain(&api, &mut card).await?;
    Ok(Json(card))
}

/// The rows of one page, and where the next begins.
fn select(view: &Snapshot, query: &CardQuery) -> Result<(Vec<Task>, Option<TaskId>), StateError> {
    query.parent.map(|parent| view.task(parent)).transpose()?;
    let size = page_size(query.limit).clamp(1, MAX_CARDS);
    let search = Search::parse(query.search.as_deref().unwrap_or_default());
    let (mut rows, mut place, mut searched) = (Vec::new(), query.beyond, 0);
    // Most pages are filled by their first candidates, so few are fetched at first.
    for batch in [size + 1, MAX_ROWS_SEARCHED] {
        let ids = candidates(view, query, &search, place, batch)?;
        for id in &ids {
            if rows.len() == size || searched == MAX_ROWS_SEARCHED {
                return Ok((rows, place));
            }
            let row = view.task(*id)?;
            if search.finds(&row) && admits(view, query, &row)? {
                rows.push(row);
            }
            (place, searched) = (Some(*id), searched + 1);
        }
        if ids.len() < batch {
            break;
        }
    }
    Ok((rows, None))
}

/// The next ids from the narrowest index that covers the query.
fn candidates(
    view: &Snapshot,
    query: &CardQuery,
    search: &Search,
    beyond: Option<TaskId>,
    limit: usize,
) -> Result<Vec<TaskId>, StateError> {
    let mut ids = match (search, query.alert) {
        (Search::Only(id), _) => Vec::from_iter(view.task_if_kept(*id)?.map(|task| task.id)),
        (_, Some(true)) => view.alerts()?.into_iter().map(|alert| alert.task).collect(),
        _ => {
            let mut filter = Filter::new().statuses(&query.status.0).limit(limit);
            filter = match (query.parent, &query.group) {
                (Some(parent), _) => filter.parent(parent),
                (None, group) => group.iter().fold(filter, Filter::group),
            };
            filter = beyond.into_iter().fold(filter, Filter::beyond);
            return view.task_ids(&if query.newest_first { filter.newest_first() } else { filter });
        }
    };
    if query.newest_first {
        ids.reverse();
    }
    ids.retain(|id| {
        beyond.is_none_or(|last| if query.newest_first { *id < last } else { *id > last })
    });
    ids.truncate(limit);
    Ok(ids)
}

fn admits(view: &Snapshot, query: &CardQuery, row: &Task) -> Result<bool, StateError> {
    let fits = (query.status.0.is_empty() || query.status.0.contains(&row.status))
        && (query.group.is_none() || query.group == row.group)
        && (query.parent.is_none() || query.parent == row.parent)
        && (!query.top_level || row.parent.is_none());
    match query.alert {
        Some(wanted) if fits => Ok(view.alert(row)?.is_some() == wanted),
        _ => Ok(fits),
    }
}

enum Search {
    Anything,
    Only(TaskId),
    /// In lower case, and as an id if it is one.
    Text(String, Option<TaskId>),
}

impl Search {
    fn parse(text: &str) -> Self {
        let text = text.trim();
        match text.strip_prefix('#').and_then(|digits| digits.parse().ok()) {
            Some(id) => Self::Only(id),
            None if text.is_empty() => Self::Anything,
            None => Self::Text(text.to_lowercase(), text.parse().ok()),
        }
    }

    fn finds(&self, row: &Task) -> bool {
        match self {
            Self::Anything => true,
            Self::Only(id) => *id == row.id,
            Self::Text(text, id) => *id == Some(row.id) || row.title.to_lowercase().contains(text),
        }
    }
}

fn card(view: &Snapshot, outlines: &Outlines, row: Task) -> Result<Card, StateError> {
    Ok(Card {
        kind: row.kind,
        version: row.version,
        changed_at: time(row.changed.wall),
        ancestors: ancestors(view, &row)?,
        agent: row.agent.clone(),
        live: row.live_run.is_some(),
        question: question(view, &row)?,
        cause: None,
        step: None,
        progress: progress(view, outlines, &row)?,
        usage: Usage::if_any(view.usage(row.id)?),
        worktree_of: row.workspace(),
        task: Summary::read(view, row)?,
    })
}

/// The cause comes from a later snapshot than the card, so it is left out if it no longer fits.
async fn explain(api: &Api, card: &mut Card) -> Result<(), ApiError> {
    if !card.task.status.has_ended() {
        let standing = standing(api, card.task.id).await?;
        if standing.status == card.task.status {
            (card.cause, card.step) = (Some(standing.cause), standing.step);
        }
    }
    Ok(())
}

fn ancestors(view: &Snapshot, row: &Task) -> Result<Vec<Ancestor>, StateError> {
    let (mut ancestors, mut next) = (Vec::new(), row.parent);
    while let Some(above) = next.map(|id| view.task(id)).transpose()? {
        next = above.parent;
        ancestors.push(Ancestor { id: above.id, title: above.title });
    }
    ancestors.reverse();
    Ok(ancestors)
}

fn question(view: &Snapshot, row: &Task) -> Result<Option<String>, StateError> {
    Ok(question_of(view, row)?.map(|(text, _)| {
        match text.floor_char_boundary(MAX_QUESTION_BYTES) {
            cut if cut < text.len() => format!("{}…", &text[..cut]),
            _ => text,
        }
    }))
}

fn progress(
    view: &Snapshot,
    outlines: &Outlines,
    row: &Task,
) -> Result<Option<Progress>, StateError> {
    let children = view.child_counts(row.id)?;
    let mut counts = present(children);
    let total = match outlines.of(view, row)? {
        // A rewind leaves the tasks that it replaced among the children.
        Some(Outline::Steps(steps)) => {
            counts.clear();
            for task in steps.iter().filter_map(|(_, task)| *task) {
                *counts.entry(view.task(task)?.status).or_default() += 1;
            }
            steps.len() as u64
        }
        Some(Outline::Map(items)) => items.max(children.total()),
        _ => children.total(),
    };
    Ok((total > 0).then_some(Progress { counts, total }))
}
