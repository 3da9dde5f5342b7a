//! Serves a transcript a piece at a time, though each piece depends on all of the log before it.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use agents::Transcript;
use dispatch_state::{Run, RunId};
use dispatcher::Dispatcher;
use runtime::LogChunk;

use crate::api::MAX_LOG_PIECE;
use crate::error::ApiError;

/// With more readers than this, some have the log read again from its start.
const MAX_BOOKMARKS: usize = 32;

/// Where the latest readers have got to.
#[derive(Default)]
pub(crate) struct Transcripts(Mutex<VecDeque<Bookmark>>);

struct Bookmark {
    run: RunId,
    offset: u64,
    transcript: Transcript,
}

impl Transcripts {
    /// What the log shows from `offset` on, and whether that is all that it has for now.
    pub(crate) async fn read(
        &self,
        dispatcher: &Dispatcher,
        run: &Run,
        offset: u64,
    ) -> Result<(LogChunk, bool), ApiError> {
        let mut mark = self.take(run, offset);
        let (mut shown, mut is_at_end) = (Vec::new(), false);
        while shown.is_empty() && !is_at_end {
            let behind = usize::try_from(offset.saturating_sub(mark.offset)).unwrap_or(usize::MAX);
            let limit = if behind > 0 { behind.min(MAX_LOG_PIECE) } else { MAX_LOG_PIECE };
            let chunk = dispatcher.log(run, mark.offset, limit).await?;
            let text = mark.transcript.feed(&chunk.bytes);
            (mark.offset, is_at_end) = (chunk.next, chunk.bytes.is_empty());
            // A cut in the log may reach past the offset, and the reader is then told of it.
            if mark.offset > offset {
                shown = text;
            }
        }
        let next = mark.offset.max(offset);
        if is_at_end && run.dead {
            shown = mark.transcript.finish();
        } else {
            self.keep(mark);
        }
        Ok((LogChunk::new(shown, next), is_at_end))
    }

    fn take(&self, run: &Run, offset: u64) -> Bookmark {
        let mut marks = self.marks();
        let found = marks.iter().position(|mark| (mark.run, mark.offset) == (run.id, offset));
        found.and_then(|index| marks.remove(index)).unwrap_or_else(|| Bookmark {
            run: run.id,
            offset: 0,
            transcript: Transcript::of(run.task),
        })
    }

    fn keep(&self, mark: Bookmark) {
        let mut marks = self.marks();
        marks.push_front(mark);
        marks.truncate(MAX_BOOKMARKS);
    }

    fn marks(&self) -> MutexGuard<'_, VecDeque<Bookmark>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
