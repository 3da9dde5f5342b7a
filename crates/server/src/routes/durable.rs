//! A handler's steps and signals, and questions.

use axum::Json;
use axum::extract::State;
use dispatch_state::{Question, View};
use service::Span;

use super::page_size;
use super::tasks::{MAX_PAGE_BYTES, current};
use crate::api::{Ask, Asked, Page, RecordedStep, Reply, Signal, StepQuery, Task};
use crate::caller::{Operator, Worker};
use crate::context::Api;
use crate::error::Answer;
use crate::extract::{Addressed, Body, Query};

pub(super) async fn steps(
    State(api): State<Api>,
    Addressed(id): Addressed,
    Query(StepQuery { from, limit }): Query<StepQuery>,
) -> Answer<Page<RecordedStep>> {
    api.read(move |view| {
        let total = view.task(id).and_then(|_| view.recorded(id))?.steps;
        let (mut items, mut bytes, mut numbers) = (Vec::new(), 0, from..total);
        while bytes <= MAX_PAGE_BYTES
            && items.len() < page_size(limit)
            && let Some(number) = numbers.next()
            && let Some(row) = view.records(id, number, 1)?.pop()
        {
            bytes += row.outcome.as_ref().map_or(0, |result| result.as_str().len());
            items.push(RecordedStep::from_row(number, row));
        }
        Ok(Json(Page { items, more: !numbers.is_empty() }))
    })
    .await
}

pub(super) async fn signal(
    State(api): State<Api>,
    Addressed(id): Addressed,
    Body(signal): Body<Signal>,
) -> Answer<Task> {
    api.dispatcher().signal(id, signal.name, &signal.data).await?;
    current(&api, id).await
}

pub(super) async fn ask(
    State(api): State<Api>,
    Worker(run): Worker,
    Body(ask): Body<Ask>,
) -> Answer<Asked> {
    let question = Question::new(ask.question).choices(ask.choices);
    let asking = api.service.ask_as(&run, question, ask.request_id, ask.timeout.map(Span::get));
    let (asked, answer) = api.while_open(asking).await??;
    Ok(Json(Asked { id: asked.id, reused: asked.reused, answer }))
}

/// For operators alone: a run must not answer its own question.
pub(super) async fn answer(
    State(api): State<Api>,
    _: Operator,
    Addressed(id): Addressed,
    Body(reply): Body<Reply>,
) -> Answer<Task> {
    current(&api, api.service.answer(id, &reply.text).await?.id).await
}
