//! A piece of a run's log, and where each of its bytes came from.

use serde::{Deserialize, Serialize};

/// A piece of a run's log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogChunk {
    /// The bytes, which need not be text. A cut in a capped log is marked among them.
    pub bytes: Vec<u8>,
    /// The offset to ask for next.
    pub next: u64,
    /// Each place in `bytes` at which the source changes, ascending. Before the first it is
    /// standard output.
    pub sources: Vec<(usize, Source)>,
}

/// Where some bytes of a log came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// The work's standard output.
    Stdout,
    /// The work's standard error, or anything that its check printed.
    Stderr,
    /// A remark of Dogwatch's own.
    Note,
    /// The mark that stands for bytes which are not kept.
    Cut,
}

impl LogChunk {
    /// Makes a chunk of standard output, which is followed by whatever is at `next`.
    pub fn new(bytes: Vec<u8>, next: u64) -> Self {
        Self { bytes, next, sources: Vec::new() }
    }

    /// Makes the chunk that stands for missing bytes, up to `next`.
    pub fn cut(mark: impl Into<Vec<u8>>, next: u64) -> Self {
        Self { bytes: mark.into(), next, sources: vec![(0, Source::Cut)] }
    }

    /// Splits the bytes wherever their source changes. No part is empty.
    pub fn parts(&self) -> impl Iterator<Item = (Source, &[u8])> {
        let starts = [(0, Source::Stdout)].into_iter().chain(self.sources.iter().copied());
        let ends = self.sources.iter().map(|(start, _)| *start).chain([self.bytes.len()]);
        let parts = starts
            .zip(ends)
            .filter_map(|((start, source), end)| Some((source, self.bytes.get(start..end)?)));
        parts.filter(|(_, bytes)| !bytes.is_empty())
    }
}

impl Source {
    /// Every source, each at the place of its number. Logs store the numbers.
    #[doc(hidden)]
    pub const ALL: [Self; 4] = [Self::Stdout, Self::Stderr, Self::Note, Self::Cut];
}
