//! Cuts a stream into lines, in bounded memory.

/// Room for the largest answer, however it is escaped, and for most tools' results.
const MAX_LINE_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub(crate) struct Lines {
    held: Vec<u8>,
    dropped: u64,
}

pub(crate) struct Line<'a> {
    /// Without its line feed.
    pub(crate) bytes: &'a [u8],
    /// How many more bytes it had.
    pub(crate) dropped: u64,
}

impl Lines {
    /// Hands over each line that these bytes complete.
    pub(crate) fn feed(&mut self, bytes: &[u8], mut take: impl FnMut(Line<'_>)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let ended = piece.strip_suffix(b"\n");
            let piece = ended.unwrap_or(piece);
            let kept = piece.len().min(MAX_LINE_BYTES - self.held.len());
            self.held.extend_from_slice(&piece[..kept]);
            self.dropped += (piece.len() - kept) as u64;
            if ended.is_some() {
                self.release(&mut take);
            }
        }
    }

    /// Hands over a last line that has no line feed.
    pub(crate) fn finish(&mut self, take: impl FnOnce(Line<'_>)) {
        if !self.held.is_empty() {
            self.release(take);
        }
    }

    fn release(&mut self, take: impl FnOnce(Line<'_>)) {
        let Self { held, dropped } = std::mem::take(self);
        take(Line { bytes: &held, dropped });
    }
}
