//! Reading a task's logs on through its attempts, for `logs` and `run`.

use agents::Transcript;
use dispatch_state::TaskId;
use runtime::LogChunk;
use server::api::{MAX_LOG_PIECE, Waited};

use super::wait::at_rest;
use crate::client::{Client, LogCursor, Piece};
use crate::error::Result;

/// A run that never stops printing always has more. A piece is short only at a seam of the log,
/// of which there are far fewer than this, or once the reader has caught up with the run.
const MAX_SHORT_PIECES: u32 = 256;
pub(super) const CUT: &str = "is not kept, because of `max_log_size`, retention or a full disk";
const TAIL_LINES: usize = 15;
const TAIL_BYTES: usize = 4096;

/// The last lines of a task's latest log.
pub(super) async fn tail(id: TaskId, client: &Client) -> Result<String> {
    let (mut kept, mut reader) = (Vec::new(), Reader::of(id));
    let mut keep = |piece: &Piece| {
        kept.extend_from_slice(&reader.read(piece).chunk.bytes);
        kept.drain(..kept.len().saturating_sub(TAIL_BYTES));
        Ok(())
    };
    so_far(&mut LogCursor::new(id, None), client, &mut keep).await?;
    let text = String::from_utf8_lossy(&kept);
    let lines: Vec<_> = text.trim_end().lines().collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

/// Prints attempt after attempt, until the task has ended or needs a person.
pub(super) async fn until_at_rest(
    id: TaskId,
    mut cursor: LogCursor,
    client: &Client,
    mut print: impl FnMut(&Piece) -> Result<()>,
) -> Result<Waited> {
    let mut waiting = std::pin::pin!(at_rest(id, client));
    let waited = loop {
        tokio::select! {
            ended = rest_of_attempt(&mut cursor, client, &mut print) => ended?,
            waited = &mut waiting => break waited?,
        }
    };
    while so_far(&mut cursor, client, &mut print).await? {}
    Ok(waited)
}

pub(super) async fn rest_of_attempt(
    cursor: &mut LogCursor,
    client: &Client,
    print: &mut impl FnMut(&Piece) -> Result<()>,
) -> Result<()> {
    loop {
        let piece = cursor.await_more(client).await?;
        if piece.complete || !piece.chunk.bytes.is_empty() {
            print(&piece)?;
        }
        if piece.complete {
            return Ok(());
        }
    }
}

/// Prints what one attempt has logged by now. True if that attempt is over.
pub(super) async fn so_far(
    cursor: &mut LogCursor,
    client: &Client,
    print: &mut impl FnMut(&Piece) -> Result<()>,
) -> Result<bool> {
    let mut short_pieces = 0;
    while let Some(piece) = cursor.read(client).await? {
        print(&piece)?;
        short_pieces += u32::from(piece.chunk.bytes.len() < MAX_LOG_PIECE);
        if piece.chunk.bytes.is_empty() || short_pieces == MAX_SHORT_PIECES {
            return Ok(piece.complete);
        }
    }
    Ok(false)
}

/// Makes a transcript of each attempt whose log is an agent's stream.
pub(super) struct Reader {
    task: TaskId,
    transcript: Transcript,
}

impl Reader {
    pub(super) fn of(task: TaskId) -> Self {
        Self { task, transcript: Transcript::of(task) }
    }

    pub(super) fn read(&mut self, piece: &Piece) -> Piece {
        let mut bytes = self.transcript.feed(&piece.chunk.bytes);
        if piece.complete {
            bytes.extend(std::mem::replace(self, Self::of(self.task)).transcript.finish());
        }
        Piece { chunk: LogChunk::new(bytes, piece.chunk.next), ..*piece }
    }
}
