//! A run's log, a piece at a time.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use dispatch_state::{Run, TaskId, View};
use runtime::{LogChunk, Source};
use tokio::time::Instant;

use crate::api::{LOG_ATTEMPT, LOG_COMPLETE, LOG_NEXT_OFFSET, LogQuery, MAX_LOG_PIECE, Problem};
use crate::context::Api;
use crate::error::ApiError;
use crate::extract::{Addressed, Query};
use crate::openapi::{Describe, Operation};
use crate::terminal;

/// How long an answer is held back for something new.
const MAX_HOLD: Duration = Duration::from_secs(20);
/// Output makes no commit, so it is polled for: eagerly at first, and less so once a run is quiet.
const FIRST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(100);
/// How many pieces that hold only the other stream are passed over in one request.
const MAX_SKIPPED: u32 = 1024;

pub(super) struct Piece {
    attempt: u32,
    chunk: LogChunk,
    complete: bool,
}

pub(super) async fn read(
    State(api): State<Api>,
    Addressed(task): Addressed,
    Query(query): Query<LogQuery>,
) -> Result<Piece, ApiError> {
    if query.terminal && (query.framed || query.stream.is_some()) {
        return Err(ApiError::bad_request("`terminal` goes with neither `framed` nor `stream`"));
    }
    let deadline = Instant::now() + if query.wait { MAX_HOLD } else { Duration::ZERO };
    let (mut wanted, mut offset, mut delay) = (query.attempt, query.offset, FIRST_POLL);
    let mut skipped = 0;
    loop {
        // The row is read before the log, so that nothing is missing from a dead run's.
        let (attempt, run) = find(&api, task, wanted)?;
        wanted = Some(attempt);
        let (chunk, is_at_end) = match &run {
            Some(run) if query.transcript => {
                api.transcripts.read(api.dispatcher(), run, offset).await?
            }
            Some(run) => {
                let chunk = api.dispatcher().log(run, offset, MAX_LOG_PIECE).await?;
                let is_at_end = chunk.bytes.is_empty();
                (selected(chunk, &query), is_at_end)
            }
            None if query.wait => (LogChunk::new(Vec::new(), offset), true),
            None => {
                let message = format!("task {task} has no attempt {attempt}");
                return Err(ApiError::new(
                    StatusCode::NOT_FOUND,
                    Problem::NO_SUCH_ATTEMPT,
                    message,
                ));
            }
        };
        let is_dead = run.is_some_and(|run| run.dead);
        let complete = is_at_end && is_dead;
        let chunk = match query.terminal {
            true => for_a_terminal(chunk, is_dead)?,
            false => chunk,
        };
        if query.stream.is_some() && chunk.bytes.is_empty() && !is_at_end && skipped < MAX_SKIPPED {
            (offset, skipped) = (chunk.next, skipped + 1);
            continue;
        }
        if complete || !chunk.bytes.is_empty() || Instant::now() >= deadline {
            return Ok(Piece { attempt, chunk, complete });
        }
        offset = chunk.next;
        api.while_open(tokio::time::sleep(delay)).await?;
        delay = LONGEST_POLL.min(delay * 2);
    }
}

fn selected(chunk: LogChunk, query: &LogQuery) -> LogChunk {
    if query.stream.is_none() && !query.framed {
        return chunk;
    }
    let is_wanted =
        |source| source == Source::Cut || query.stream.is_none_or(|it| it.source() == source);
    let mut body = Vec::new();
    for (source, bytes) in chunk.parts().filter(|(source, _)| is_wanted(*source)) {
        if query.framed {
            body.push(source as u8);
            body.extend((bytes.len() as u32).to_be_bytes());
        }
        body.extend_from_slice(bytes);
    }
    LogChunk::new(body, chunk.next)
}

/// Parses a piece. A letter or a sequence that it only begins is left for the next piece.
fn for_a_terminal(chunk: LogChunk, is_dead: bool) -> Result<LogChunk, ApiError> {
    let (parts, open) = terminal::parse(&chunk.bytes);
    // A dead run will never finish what it began.
    let is_final = is_dead && open == chunk.bytes.len();
    let next = chunk.next.saturating_sub(if is_final { 0 } else { open as u64 });
    let json = if parts.is_empty() { Ok(Vec::new()) } else { serde_json::to_vec(&parts) };
    Ok(LogChunk::new(json.map_err(ApiError::internal)?, next))
}

impl IntoResponse for Piece {
    fn into_response(self) -> Response {
        let headers = [
            (LOG_ATTEMPT, self.attempt.to_string()),
            (LOG_NEXT_OFFSET, self.chunk.next.to_string()),
            (LOG_COMPLETE, self.complete.to_string()),
        ];
        (headers, self.chunk.bytes).into_response()
    }
}

impl Describe for Piece {
    fn describe(operation: &mut Operation<'_>) {
        operation.raw_answer("application/octet-stream", "The next bytes, which may be none.");
        operation.answer_header::<u32>(LOG_ATTEMPT, "The attempt's number.");
        operation.answer_header::<u64>(LOG_NEXT_OFFSET, "The `offset` to ask for next.");
        operation.answer_header::<bool>(LOG_COMPLETE, "The run is dead, and there is no more.");
    }
}

/// The attempt asked for, or else the latest, or else the first; and its run, if it has begun.
fn find(api: &Api, task: TaskId, attempt: Option<u32>) -> Result<(u32, Option<Run>), ApiError> {
    let view = api.snapshot()?;
    let task = view.task(task)?;
    let attempt = attempt.unwrap_or(task.attempts.max(1));
    let mut next = task.last_run.filter(|_| attempt <= task.attempts);
    while let Some(run) = next.map(|run| view.run(run)).transpose()? {
        if run.attempt == attempt {
            return Ok((attempt, Some(run)));
        }
        next = run.previous;
    }
    Ok((attempt, None))
}
