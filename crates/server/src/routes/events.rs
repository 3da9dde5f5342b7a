//! History, as pages and as a stream.
//!
//! A stream is only a cursor into the ledger, read when its client can take more. So a slow reader
//! holds up nobody, misses nothing, and can resume at any id.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use dispatch_state::{EventId, TaskId, View};
use futures_util::{StreamExt, stream};
use service::json::stand_in;

use super::{page, page_size};
use crate::api::{Event, EventQuery, Page};
use crate::caller::Caller;
use crate::context::{Api, InHand};
use crate::error::{Answer, ApiError};
use crate::extract::Query;
use crate::openapi::{Describe, Operation};

/// How many events a stream holds in memory for a reader that has stalled.
const READ_AHEAD: usize = 256;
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
    LastEventId(resumed_at): LastEventId,
    Query(query): Query<EventQuery>,
) -> Result<Cursor, ApiError> {
    check(&api, &caller, query.task)?;
    let after = resumed_at.or(query.after).unwrap_or(BEGINNING);
    // An event that cannot be read is an error here, and not one more stream that ends at once.
    read(&api, query.task, after, READ_AHEAD).await?;
    Ok(Cursor { _in_hand: api.in_hand(), api, caller, task: query.task, after })
}

/// The header by which a client says how far it had come.
pub(super) struct LastEventId(Option<EventId>);

pub(super) struct Cursor {
    api: Api,
    caller: Caller,
    task: Option<TaskId>,
    after: EventId,
    _in_hand: InHand,
}

impl Cursor {
    /// Any failure ends the stream; its client resumes, and then gets the error itself.
    async fn next(mut self) -> Option<(Vec<Event>, Self)> {
        let mut changes = self.api.dispatcher().state().changes();
        loop {
            self.api.service.must_reach(&self.caller, self.task).ok()?;
            let events = read(&self.api, self.task, self.after, READ_AHEAD).await.ok()?;
            if let Some(last) = events.last() {
                self.after = last.id;
                return Some((events, self));
            }
            self.api.while_open(changes.changed()).await.ok()?.ok()?;
        }
    }
}

impl IntoResponse for Cursor {
    fn into_response(self) -> Response {
        let events = stream::unfold(self, Self::next).flat_map(stream::iter);
        let messages =
            events.map(|event| sse::Event::default().id(event.id.to_string()).json_data(event));
        // Otherwise nginx holds events back until its buffer is full.
        let unbuffered = [("x-accel-buffering", "no")];
        (unbuffered, Sse::new(messages).keep_alive(KeepAlive::default())).into_response()
    }
}

impl Describe for Cursor {
    fn describe(operation: &mut Operation<'_>) {
        operation.event_stream::<Event>(
            "Each message has an event's id as `id`, and its JSON as `data`.",
        );
    }
}

impl FromRequestParts<Api> for LastEventId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Api) -> Result<Self, ApiError> {
        let Some(value) = parts.headers.get("last-event-id") else { return Ok(Self(None)) };
        let id = value.to_str().ok().and_then(|text| text.parse().ok());
        let malformed = || ApiError::bad_request("Last-Event-ID is not an event's id");
        Ok(Self(Some(id.ok_or_else(malformed)?)))
    }
}

impl Describe for LastEventId {
    fn describe(operation: &mut Operation<'_>) {
        let about = "The stream starts after this event. It overrides `after`.";
        operation.header::<stand_in::EventId>("Last-Event-ID", about);
    }
}

fn check(api: &Api, caller: &Caller, task: Option<TaskId>) -> Result<(), ApiError> {
    api.service.must_reach(caller, task)?;
    let view = api.snapshot()?;
    task.map(|task| view.task(task)).transpose()?;
    Ok(())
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
