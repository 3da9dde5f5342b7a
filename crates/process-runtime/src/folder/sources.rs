//! Which bytes of a log's segment are standard output, and which are not.
//!
//! A segment starts as standard output, and most stay so. One that does not has a file beside it,
//! with eight bytes for each change: its place in the segment times four, plus the source's number.
//! A change is written before its bytes, so a reader that has the bytes finds it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use runtime::Source;

use super::none_on;

const RECORD_BYTES: u64 = 8;

pub(super) struct Writer {
    file: Option<File>,
    current: Source,
}

impl Default for Writer {
    fn default() -> Self {
        Self { file: None, current: Source::Stdout }
    }
}

impl Writer {
    pub(super) fn resume(segment: &Path) -> io::Result<Self> {
        let last = read(segment, u64::MAX / 4, 1)?.pop();
        Ok(Self { file: None, current: last.map_or(Source::Stdout, |(_, source)| source) })
    }

    /// Says that the segment's bytes come from this source, from `place` on.
    pub(super) fn switch(
        &mut self,
        segment: impl FnOnce() -> PathBuf,
        place: u64,
        source: Source,
    ) -> io::Result<()> {
        if source == self.current {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                none.insert(File::options().create(true).append(true).open(beside(&segment()))?)
            }
        };
        file.write_all(&(place * 4 + source as u64).to_le_bytes())?;
        self.current = source;
        Ok(())
    }
}

/// The changes of source within `length` bytes from `from`, as a `LogChunk` has them.
pub(super) fn read(segment: &Path, from: u64, length: u64) -> io::Result<Vec<(usize, Source)>> {
    let Some(file) = none_on(io::ErrorKind::NotFound, File::open(beside(segment)))? else {
        return Ok(Vec::new());
    };
    let count = file.metadata()?.len() / RECORD_BYTES;
    let changes_before = |place: u64| {
        let (mut low, mut high, mut record) = (0, count, [0; 8]);
        while low < high {
            let middle = low.midpoint(high);
            file.read_exact_at(&mut record, middle * RECORD_BYTES)?;
            if decode(record).0 < place { low = middle + 1 } else { high = middle }
        }
        io::Result::Ok(low)
    };
    let (first, end) =
        (changes_before(from + 1)?.saturating_sub(1), changes_before(from + length)?);
    let mut records = vec![0; (end.saturating_sub(first) * RECORD_BYTES) as usize];
    file.read_exact_at(&mut records, first * RECORD_BYTES)?;
    let changes = records.as_chunks().0.iter().map(|record| decode(*record));
    Ok(changes.map(|(place, source)| (place.saturating_sub(from) as usize, source)).collect())
}

pub(super) fn sync(segment: &Path) -> io::Result<()> {
    let file = none_on(io::ErrorKind::NotFound, File::open(beside(segment)))?;
    file.map_or(Ok(()), |file| file.sync_data())
}

pub(super) fn remove(segment: &Path) -> io::Result<()> {
    none_on(io::ErrorKind::NotFound, fs::remove_file(beside(segment))).map(drop)
}

fn decode(record: [u8; 8]) -> (u64, Source) {
    let number = u64::from_le_bytes(record);
    (number / 4, Source::ALL[(number % 4) as usize])
}

fn beside(segment: &Path) -> PathBuf {
    segment.with_added_extension("sources")
}
