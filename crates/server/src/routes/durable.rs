//! A handler's steps and signals, questions, and messages for agents.

use axum::Json;
use axum::extract::State;
use dispatch_state::{Question, View};
use service::Span;

use super::page_size;
use super::tasks::{MAX_PAGE_BYTES, current};
use crate::api::{Ask, Asked, Inbox, Message, Page, RecordedStep, Reply, Signal, StepQuery, Task};
use crate::caller::{Operator, Worker};
use crate::context::Api;
use crate::error::{Answer, ApiError};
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
    let mut question = Question::new(ask.question).choices(ask.choices);
    question.is_for_one_run = ask.for_this_run;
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

pub(super) async fn tell(
    State(api): State<Api>,
    Addressed(id): Addressed,
    Body(message): Body<Reply>,
) -> Answer<Task> {
    if message.text.trim().is_empty() {
        return Err(ApiError::bad_request("the message is empty"));
    }
    current(&api, api.dispatcher().tell(id, message.text).await?.id).await
}

pub(super) async fn inbox(
    State(api): State<Api>,
    Worker(run): Worker,
    Body(inbox): Body<Inbox>,
) -> Answer<Page<Message>> {
    if let Some(heard) = inbox.heard {
        api.dispatcher().write(move |txn| txn.mark_heard(run.token, heard)).await?;
    }
    let patience = inbox.timeout.map(Span::get).unwrap_or_default();
    let waiting =
        tokio::time::timeout(patience, api.dispatcher().unheard_notes(run.token, inbox.after));
    let notes = api.while_open(waiting).await?.unwrap_or(Ok(Vec::new()))?;
    Ok(Json(Page {
        items: notes.into_iter().map(|(id, text)| Message { id, text }).collect(),
        more: false,
    }))
}
