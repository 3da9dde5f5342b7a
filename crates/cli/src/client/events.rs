//! Following the event stream, and picking it up again where it broke off.

use http_client::{Incoming, next_piece};
use server::api::{Event, EventQuery};

use super::{Call, Client, RESEND_DELAY, decode};
use crate::error::Result;

/// Gives each event once and in order, however often the daemon restarts.
pub(crate) struct EventStream<'a> {
    client: &'a Client,
    query: EventQuery,
    body: Option<Incoming>,
    unfinished_line: Vec<u8>,
}

impl<'a> EventStream<'a> {
    pub(crate) fn new(client: &'a Client, query: EventQuery) -> Self {
        Self { client, query, body: None, unfinished_line: Vec::new() }
    }

    /// The next events; at least one.
    pub(crate) async fn next(&mut self) -> Result<Vec<Event>> {
        loop {
            let Some(body) = &mut self.body else {
                let call = Call::query("/events/stream", &self.query)?;
                self.body = Some(
                    self.client.send_with_retries(&call, async |sse| Ok(sse.into_body())).await?,
                );
                self.unfinished_line.clear();
                continue;
            };
            let Ok(Some(piece)) = next_piece(body).await else {
                self.body = None;
                tokio::time::sleep(RESEND_DELAY).await;
                continue;
            };
            self.unfinished_line.extend_from_slice(&piece);
            let events = self.take_whole_lines()?;
            if let Some(last) = events.last() {
                self.query.after = Some(last.id);
                return Ok(events);
            }
        }
    }

    /// The server puts each event's JSON on one `data` line, and that holds the id too.
    fn take_whole_lines(&mut self) -> Result<Vec<Event>> {
        let whole =
            self.unfinished_line.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let lines: Vec<u8> = self.unfinished_line.drain(..whole).collect();
        let data =
            lines.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
        data.map(decode).collect()
    }
}
