//! Tasks with their causes, as a board shows them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use dispatch_state::{FailureKind, Kind, Reason, RunEnd, Snapshot, StateError, Status, Task, View};
use topology::{Outline, Outlines};

use super::card_search::select;
use super::standing::{alone, deepest_step, look};
use super::tree::present;
use crate::api::question_of;
use crate::api::{Ancestor, Card, CardQuery, Cards, Headway, Progress, Summary, Usage, time};
use crate::caller::Operator;
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::{Addressed, Query};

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
            let cards = rows.into_iter().map(|row| card(view, &context, row));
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
    let mut card = api.read(move |view| Ok(card(view, &context, view.task(id)?)?)).await?;
    explain(&api, &mut card).await?;
    Ok(Json(card))
}

fn card(view: &Snapshot, api: &Api, row: Task) -> Result<Card, StateError> {
    let (question, choices) = question_of(view, &row)?.unzip();
    let recorded = (row.kind == Kind::Handler).then(|| view.recorded(row.id)).transpose()?;
    let runs = view.runs(&row)?;
    let below = view.below(row.id)?.into_iter().filter(|lower| lower.status != Status::Done);
    Ok(Card {
        kind: row.kind,
        version: row.version,
        changed_at: time(row.changed.wall),
        ancestors: ancestors(view, &row)?,
        agent: row.agent.clone(),
        live: row.live_run.is_some(),
        question: question.map(start_of),
        choices: choices.flatten(),
        times_stuck: runs.iter().filter(|run| run.end == Some(RunEnd::Superseded)).count() as u32,
        headway: recorded.and_then(|it| it.progress).map(|(done, total)| Headway { done, total }),
        unapproved_below: below.map(|lower| lower.id).collect(),
        merge_was_hindered: matches!(&row.reason, Some(Reason::MergeFailed(failure))
            if matches!(failure.kind, FailureKind::Structural | FailureKind::Transient)),
        priority: row.priority,
        cause: None,
        step: None,
        progress: progress(view, &api.outlines, &row)?,
        usage: Usage::if_any(view.usage(row.id)?),
        worktree_of: row.workspace(),
        task: Summary::with_work(&api.service, view, row)?,
    })
}

/// Adds its cause to a card. That comes from a later snapshot, so it is left out if the status
/// has changed since.
async fn explain(api: &Api, card: &mut Card) -> Result<(), ApiError> {
    if !card.task.status.has_ended() {
        let (task, cause) = look(api, card.task.id).await?;
        if task.status == card.task.status {
            card.step = deepest_step(api, &task, &cause).await?;
            card.cause = Some(alone(task, &cause).cause);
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

fn start_of(question: String) -> String {
    match question.floor_char_boundary(MAX_QUESTION_BYTES) {
        cut if cut < question.len() => format!("{}…", &question[..cut]),
        _ => question,
    }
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
