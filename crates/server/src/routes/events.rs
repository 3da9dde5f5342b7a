//! History, as pages and as a stream.
//!
//! A stream is only a cursor into the ledger, read when its client can take more. So a slow reader
//! holds up nobody, misses nothing, and can resume at any id.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use dispatch_state::{EventId, TaskId, View};
use futures_util::{StreamExt, stream};

use super::{page, page_size};
use crate::api::{Event, EventQuery, MAX_PAGE, Page};
use crate::caller::Caller;
use crate::context::{Api, InHand};
use crate::error::{Answer, ApiError};
use crate::extract::Query;

const BEGINNING: EventId = EventId::new(0);

pub(super) async fn list(
    State(api): State<Api>,
    caller: Caller,
    Query(query): Query<EventQuery>,
) -> Answer<Page<Event>> {
    check(&api, &caller, query.task)?;
    let size = page_size(query.limit);
    Ok(Json(page(read(&api, query.task, query.after.unwrap_or(BEGINNING), size + 1).await?, size)))
}

pub(super) async fn stream(
    State(api): State<Api>,
    caller: Caller,
    headers: HeaderMap,
    Query(query): Query<EventQuery>,
) -> Result<Response, ApiError> {
    check(&api, &caller, query.task)?;
    let after = resumed_at(&headers)?.or(query.after).unwrap_or(BEGINNING);
    let cursor = Cursor { _in_hand: api.in_hand(), api, caller, task: query.task, after };
    let events = stream::unfold(cursor, Cursor::next).flat_map(stream::iter);
    let messages =
        events.map(|event| sse::Event::default().id(event.id.to_string()).json_data(event));
    Ok(Sse::new(messages).keep_alive(KeepAlive::default()).into_response())
}

struct Cursor {
    api: Api,
    caller: Caller,
    task: Option<TaskId>,
    after: EventId,
    _in_hand: InHand,
}

impl Cursor {
    /// Any failure ends the stream; its client resumes, and then gets the error itself.
    async fn next(mut self) -> Option<(Vec<Event>, Self)> {
        let mut changes = self.api.dispatcher.state().changes();
        loop {
            self.caller.must_reach(self.task, &self.api).ok()?;
            let events = read(&self.api, self.task, self.after, MAX_PAGE).await.ok()?;
            if let Some(last) = events.last() {
                self.after = last.id;
                return Some((events, self));
            }
            self.api.while_open(changes.changed()).await.ok()?.ok()?;
        }
    }
}

fn check(api: &Api, caller: &Caller, task: Option<TaskId>) -> Result<(), ApiError> {
    caller.must_reach(task, api)?;
    let view = api.snapshot()?;
    task.map(|task| view.task(task)).transpose()?;
    Ok(())
}

fn resumed_at(headers: &HeaderMap) -> Result<Option<EventId>, ApiError> {
    let Some(value) = headers.get("last-event-id") else { return Ok(None) };
    let id = value.to_str().ok().and_then(|text| text.parse().ok());
    id.map(Some).ok_or_else(|| ApiError::bad_request("Last-Event-ID is not an event's id"))
}

async fn read(
    api: &Api,
    task: Option<TaskId>,
    after: EventId,
    limit: usize,
) -> Result<Vec<Event>, ApiError> {
    api.read(move |view| {
        Ok(view.events(task, after, limit)?.into_iter().map(Event::from_row).collect())
    })
    .await
}
