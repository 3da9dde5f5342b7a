//! A log that keeps its head and its tail.
//!
//! It is a few files that only grow, each named by the offset of its first byte in all that the run
//! printed. The cap drops the oldest file but the head, and a full disk drops writes. Either leaves a
//! gap between offsets, which a reader marks. So a reader needs no lock, and never sees wrong bytes.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use runtime::{LogChunk, Source};

use super::{none_on, sources};

const PREFIX: &str = "log.";
/// Half of the cap is the head, and the other half is this many files.
const TAIL_SEGMENTS: u64 = 4;
/// More than the cap needs, since each spell of a full disk starts another.
const MAX_SEGMENTS: usize = 64;
/// How often a reader starts over because the writer dropped the file that it wanted.
const MAX_READ_ATTEMPTS: usize = 8;

pub(crate) struct LogWriter<'a> {
    folder: &'a Path,
    max_size: u64,
    length: u64,
    segments: VecDeque<Segment>,
    /// The last segment, while it has room and ends at `length`.
    open: Option<File>,
    sources: sources::Writer,
}

impl<'a> LogWriter<'a> {
    pub(super) fn new(folder: &'a Path, max_size: u64) -> Self {
        Self {
            folder,
            max_size,
            length: 0,
            segments: VecDeque::new(),
            open: None,
            sources: sources::Writer::default(),
        }
    }

    /// Goes on from what an earlier writer has left.
    pub(super) fn resume(folder: &'a Path, max_size: u64) -> io::Result<Self> {
        let mut writer = Self::new(folder, max_size);
        let mut starts = segment_starts(folder)?;
        starts.sort_unstable();
        for start in starts {
            let length = segment_path(folder, start).metadata()?.len();
            let capacity = writer.next_capacity().max(length);
            writer.segments.push_back(Segment { start, length, capacity });
            writer.length = start + length;
        }
        if let Some(last) = writer.segments.back().filter(|last| last.length < last.capacity) {
            let path = segment_path(folder, last.start);
            writer.sources = sources::Writer::resume(&path)?;
            writer.open = Some(File::options().append(true).open(path)?);
        }
        Ok(writer)
    }

    /// Leaves a gap up to `offset`.
    pub(crate) fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        if offset > self.length {
            self.length = offset;
            self.open = Some(self.begin_segment()?);
        }
        Ok(())
    }

    /// How much was printed, kept or not.
    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// Drops what the disk will not take, and returns how many bytes that is.
    pub(crate) fn append(&mut self, source: Source, bytes: &[u8]) -> u64 {
        let end = self.length + bytes.len() as u64;
        let _ = self.try_append(source, bytes);
        let dropped = end - std::mem::replace(&mut self.length, end);
        // Under a cap with no room for a byte, all is cut and nothing is lost.
        if self.next_capacity() == 0 { 0 } else { dropped }
    }

    /// Stops at what the disk will not take.
    pub(crate) fn try_append(&mut self, source: Source, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let taken = if !self.segments.is_empty()
                && self.open.is_none()
                && bytes.len() as u64 > self.max_size
            {
                // Under a small cap, these would be written only to be dropped again.
                bytes.len() - at_most(bytes.len(), self.max_size)
            } else {
                self.write(source, bytes).inspect_err(|_| self.close_after_error())?
            };
            self.length += taken as u64;
            bytes = &bytes[taken..];
        }
        Ok(())
    }

    fn write(&mut self, source: Source, bytes: &[u8]) -> io::Result<usize> {
        let mut file = match self.open.take() {
            Some(file) => file,
            None => self.begin_segment()?,
        };
        let room = self.segments.back().map_or(0, |last| last.capacity - last.length);
        let bytes = &bytes[..at_most(bytes.len(), room)];
        self.make_room(bytes.len() as u64)?;
        if let Some(last) = self.segments.back() {
            self.sources.switch(|| segment_path(self.folder, last.start), last.length, source)?;
        }
        let written = file.write(bytes)?;
        match self.segments.back_mut() {
            Some(last) if written > 0 => last.length += written as u64,
            _ => return Err(io::ErrorKind::WriteZero.into()),
        }
        self.open = Some(file).filter(|_| (written as u64) < room);
        Ok(written)
    }

    fn begin_segment(&mut self) -> io::Result<File> {
        let capacity = self.next_capacity();
        let file = File::create_new(segment_path(self.folder, self.length))?;
        self.sources = sources::Writer::default();
        self.segments.push_back(Segment { start: self.length, length: 0, capacity });
        Ok(file)
    }

    fn next_capacity(&self) -> u64 {
        let half = self.max_size / 2;
        if self.segments.is_empty() { half } else { half.div_ceil(TAIL_SEGMENTS) }
    }

    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let kept = |segments: &VecDeque<Segment>| {
            segments.iter().map(|segment| segment.length).sum::<u64>()
        };
        while self.segments.len() > 2
            && (kept(&self.segments) + bytes > self.max_size || self.segments.len() > MAX_SEGMENTS)
        {
            remove_segment(self.folder, self.segments[1].start)?;
            self.segments.remove(1);
        }
        Ok(())
    }

    fn close_after_error(&mut self) {
        if let Some(empty) = self.segments.back().filter(|last| last.length == 0) {
            let _ = remove_segment(self.folder, empty.start);
            self.segments.pop_back();
        }
    }
}

/// What the log of a dead run reads as, once its folder has been removed.
pub(crate) fn removed_log() -> LogChunk {
    const GONE: &[u8] = b"[dogwatch: this log is no longer kept]\n";
    LogChunk::cut(GONE, GONE.len() as u64)
}

/// The mark of a cut is a chunk of its own, and comes whole however small `limit` is.
pub(super) fn read(
    folder: &Path,
    offset: u64,
    limit: usize,
    final_length: u64,
) -> io::Result<LogChunk> {
    let mut resumes = None;
    for _ in 0..MAX_READ_ATTEMPTS {
        let starts = segment_starts(folder)?;
        if let Some(start) = starts.iter().copied().filter(|&start| start <= offset).max() {
            let Some(file) =
                none_on(io::ErrorKind::NotFound, File::open(segment_path(folder, start)))?
            else {
                continue;
            };
            let bytes = read_from(file, offset - start, limit)?;
            if !bytes.is_empty() || limit == 0 {
                let (path, length) = (segment_path(folder, start), bytes.len() as u64);
                let mut chunk = LogChunk::new(bytes, offset + length);
                chunk.sources = sources::read(&path, offset - start, length)?;
                // Its sources go after it, so if it is still there they were too.
                if !path.try_exists()? {
                    continue;
                }
                return Ok(chunk);
            }
        }
        let next = starts.into_iter().filter(|&start| start > offset).min().unwrap_or(final_length);
        if next <= offset {
            break;
        }
        // A listing can miss a file that is made meanwhile, so only a second one proves a gap.
        if resumes.replace(next).is_some() {
            let mark = format!("\n[dogwatch: {} bytes cut]\n", next - offset);
            return Ok(LogChunk::cut(mark, next));
        }
    }
    Ok(LogChunk::new(Vec::new(), offset))
}

pub(super) fn sync(folder: &Path) -> io::Result<()> {
    segment_starts(folder)?
        .into_iter()
        .map(|start| segment_path(folder, start))
        .try_for_each(|path| sources::sync(&path).and_then(|()| File::open(path)?.sync_data()))
}

fn remove_segment(folder: &Path, start: u64) -> io::Result<()> {
    let path = segment_path(folder, start);
    none_on(io::ErrorKind::NotFound, fs::remove_file(&path))?;
    sources::remove(&path)
}

struct Segment {
    start: u64,
    length: u64,
    capacity: u64,
}

fn read_from(mut file: File, position: u64, limit: usize) -> io::Result<Vec<u8>> {
    let length = at_most(limit, file.metadata()?.len().saturating_sub(position));
    let mut bytes = Vec::with_capacity(length);
    if length > 0 {
        file.seek(SeekFrom::Start(position))?;
        file.take(length as u64).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn segment_starts(folder: &Path) -> io::Result<Vec<u64>> {
    let mut starts = Vec::new();
    for entry in none_on(io::ErrorKind::NotFound, fs::read_dir(folder))?.into_iter().flatten() {
        let name = entry?.file_name();
        starts
            .extend(name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u64>().ok()));
    }
    Ok(starts)
}

fn segment_path(folder: &Path, start: u64) -> PathBuf {
    folder.join(format!("{PREFIX}{start}"))
}

fn at_most(length: usize, limit: u64) -> usize {
    usize::try_from(limit).map_or(length, |limit| length.min(limit))
}
