//! Reading a task's logs, piece by piece.

use std::str::FromStr;

use dispatch_state::TaskId;
use http_client::{Bytes, Response};
use runtime::{LogChunk, Source};
use server::api::{LOG_ATTEMPT, LOG_COMPLETE, LOG_NEXT_OFFSET, LogQuery, Problem};

use super::{Call, Client};
use crate::error::{Error, Result};

/// A place in a task's logs. It moves only once a piece has arrived, so a read may be dropped.
pub(crate) struct LogCursor {
    task: TaskId,
    query: LogQuery,
}

/// Some of one attempt's log.
pub(crate) struct Piece {
    pub(crate) attempt: u32,
    /// It tells its sources apart only if the cursor was made [`with_sources`](LogCursor::with_sources).
    pub(crate) chunk: LogChunk,
    /// Whether this attempt will never log anything more. The cursor is then at the next one.
    pub(crate) complete: bool,
}

impl LogCursor {
    /// At the start of this attempt, or of the latest.
    pub(crate) fn new(task: TaskId, attempt: Option<u32>) -> Self {
        Self { task, query: LogQuery { attempt, ..LogQuery::default() } }
    }

    pub(crate) fn with_sources(mut self, is_wanted: bool) -> Self {
        self.query.framed = is_wanted;
        self
    }

    /// What is there now; `None` if the attempt has not begun.
    pub(crate) async fn read(&mut self, client: &Client) -> Result<Option<Piece>> {
        match self.advance(client, false).await {
            Err(Error::Refused { problem, .. }) if problem.code == Problem::NO_SUCH_ATTEMPT => {
                Ok(None)
            }
            piece => piece.map(Some),
        }
    }

    /// Waits a while for more. The piece is empty if none came.
    pub(crate) async fn await_more(&mut self, client: &Client) -> Result<Piece> {
        self.advance(client, true).await
    }

    async fn advance(&mut self, client: &Client, wait: bool) -> Result<Piece> {
        self.query.wait = wait;
        let call = Call::query(&format!("/tasks/{}/log", self.task), &self.query)?;
        let response = client.fetch(&call).await?;
        let (attempt, complete) =
            (header(&response, LOG_ATTEMPT)?, header(&response, LOG_COMPLETE)?);
        let next = header(&response, LOG_NEXT_OFFSET)?;
        self.query.offset = if complete { 0 } else { next };
        self.query.attempt = Some(attempt + u32::from(complete));
        let chunk = match self.query.framed {
            true => unframed(response.body(), next).ok_or_else(|| {
                Error::Failed("the daemon's piece of the log is malformed".into())
            })?,
            false => LogChunk::new(response.into_body().into(), next),
        };
        Ok(Piece { attempt, chunk, complete })
    }
}

fn unframed(mut body: &[u8], next: u64) -> Option<LogChunk> {
    let mut chunk = LogChunk::new(Vec::with_capacity(body.len()), next);
    while let Some(([source, length @ ..], rest)) = body.split_first_chunk::<5>() {
        let (part, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        chunk.sources.push((chunk.bytes.len(), *Source::ALL.get(usize::from(*source))?));
        chunk.bytes.extend_from_slice(part);
        body = rest;
    }
    body.is_empty().then_some(chunk)
}

fn header<T: FromStr>(response: &Response<Bytes>, name: &str) -> Result<T> {
    let value = response.headers().get(name).and_then(|value| value.to_str().ok()?.parse().ok());
    value.ok_or_else(|| Error::Failed(format!("the daemon's answer has no `{name}` header")))
}
