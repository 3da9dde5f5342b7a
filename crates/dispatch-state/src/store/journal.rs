//! The front of the ledger's file: a header, and a fixed stretch where commits are laid end to end.
//!
//! A commit in redb writes a path of pages for each table that it touches. A commit here is one
//! write, over bytes that the file already has, and one sync. When the stretch is full its writes go
//! to redb together, and it is filled again from its start.
//!
//! Each frame begins on a sector of its own, so a torn write cannot harm an earlier one. It holds a
//! checksum, the commit's number, the record's length and the record. Once a commit is synced its
//! number is noted in the header, in an empty frame. So a bad frame up to that number was once whole,
//! and is damage; a later one was cut off, and never acknowledged.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;

use super::checksum::checksum;
use super::medium::Device;
use crate::{FORMAT_VERSION, StateError};

/// In every release the file begins with this, its format, and the format's complement. So any
/// release can refuse a newer file before it reads anything else.
const MAGIC: &[u8; 16] = b"dogwatch ledger\n";
const HEADER_BYTES: u64 = 4096;
const SECTOR_BYTES: usize = 512;
/// Where the number of the latest commit is noted that is synced in the journal, and in redb.
const FRAME_NOTE_AT: u64 = SECTOR_BYTES as u64;
const CHECKPOINT_NOTE_AT: u64 = 2 * SECTOR_BYTES as u64;
/// A checkpoint's last write is to redb's first page, and all its others are synced before that.
const REDB_HEADER_BYTES: usize = 4096;
const FRAME_HEAD_BYTES: usize = 24;
/// How much is read at a time in a replay, which mostly ends long before the journal does.
const READ_BYTES: usize = 128 << 10;
/// A frame is read whole, so a header that allows more is refused.
const MAX_BYTES: u64 = 1 << 30;

pub(crate) struct Journal {
    device: Arc<Device>,
    capacity: usize,
    /// Keys the checksums, so that a user's bytes in an old frame cannot pass for a frame.
    salt: u64,
    /// Where the next frame goes.
    position: usize,
}

impl Journal {
    /// Writes an empty journal of this size, a whole number of pages, to an empty device.
    pub(crate) fn format(device: Arc<Device>, capacity: usize) -> io::Result<Self> {
        let journal =
            Self { device, capacity, salt: RandomState::new().hash_one(MAGIC), position: 0 };
        let front = journal.header();
        // Written and not left as a hole, so that no later commit waits for blocks to be allocated.
        let zeros = vec![0; journal.end() as usize - front.len()];
        journal.device.medium.set_len(journal.end())?;
        journal.device.write(0, &[front, zeros].concat())?;
        Ok(journal)
    }

    pub(crate) fn open(device: Arc<Device>) -> Result<Self, StateError> {
        let damaged = |detail: &str| Err(StateError::Damaged(detail.into()));
        let (length, mut header) = (device.medium.len().map_err(StateError::from_io)?, [0; 48]);
        match length {
            0 => return damaged("it is empty"),
            1..HEADER_BYTES => return damaged("it is too short to be a ledger"),
            _ => device.medium.read(0, &mut header).map_err(StateError::from_io)?,
        }
        let format = number_at(&header, MAGIC.len()) as u32;
        if format > FORMAT_VERSION && header.starts_with(&signature(format)) {
            return Err(StateError::NewerFormat(format));
        }
        let (capacity, salt) = (number_at(&header, 24), number_at(&header, 32));
        if !header.starts_with(&signature(format))
            || number_at(&header, 40) != checksum(0, &[&header[..40]])
            || capacity > MAX_BYTES
        {
            return damaged("it does not begin as a ledger does");
        }
        if length <= HEADER_BYTES + capacity {
            return damaged("it is cut short");
        }
        Ok(Self { device, capacity: capacity as usize, salt, position: 0 })
    }

    /// Opens a journal whose header may be damaged. The salt can be read from a header with one
    /// flipped bit, and without it no frame can be trusted.
    pub(super) fn open_damaged(
        device: Arc<Device>,
        usual_capacity: usize,
    ) -> Result<Self, StateError> {
        let mut header = [0; 48];
        let _ = device.medium.read(0, &mut header);
        let flipped = (0..=header.len() * 8).map(|bit| {
            let mut header = header;
            header.get_mut(bit / 8).into_iter().for_each(|byte| *byte ^= 1 << (bit % 8));
            header
        });
        let is_whole = |header: &[u8; 48]| number_at(header, 40) == checksum(0, &[&header[..40]]);
        let (capacity, salt) = match flipped.into_iter().find(is_whole) {
            Some(header) if number_at(&header, MAGIC.len()) as u32 > FORMAT_VERSION => {
                return Err(StateError::NewerFormat(number_at(&header, MAGIC.len()) as u32));
            }
            Some(header) => {
                (number_at(&header, 24).min(MAX_BYTES) as usize, number_at(&header, 32))
            }
            None => (usual_capacity, 0),
        };
        Ok(Self { device, capacity, salt, position: 0 })
    }

    /// Lists every whole record after a commit, or else after the last checkpoint, in order. With them
    /// comes the number of the last commit that is known to have been made, or the largest if none is.
    pub(super) fn whole_records(&self, commit: Option<u64>) -> (Vec<(u64, Vec<u8>)>, u64) {
        let [in_journal, in_redb] =
            [FRAME_NOTE_AT, CHECKPOINT_NOTE_AT].map(|at| self.noted(at).unwrap_or(0));
        let stored = self.device.medium.len().unwrap_or(0).saturating_sub(HEADER_BYTES);
        let mut bytes = vec![0; self.capacity.min(stored as usize)];
        let _ = self.device.medium.read(HEADER_BYTES, &mut bytes);
        let frames = (0..bytes.len()).step_by(SECTOR_BYTES).filter_map(|at| {
            let head = bytes.get(at..at + FRAME_HEAD_BYTES)?;
            let frame =
                bytes[at..].get(..FRAME_HEAD_BYTES.checked_add(number_at(head, 16) as usize)?)?;
            let number = number_at(head, 8);
            (number > commit.unwrap_or(in_redb) && self.is_whole(frame))
                .then(|| (number, frame[FRAME_HEAD_BYTES..].to_vec()))
        });
        let mut records: Vec<_> = frames.collect();
        records.sort();
        (records, if self.salt == 0 { u64::MAX } else { in_journal.max(in_redb) })
    }

    /// Durably writes the current format into the header, so that earlier releases refuse the file.
    /// The write is within one sector, so it is atomic.
    pub(crate) fn raise_format(&self) -> io::Result<()> {
        self.device.write(0, &self.header())?;
        self.device.sync()
    }

    /// Where redb's part of the file begins.
    pub(crate) fn end(&self) -> u64 {
        HEADER_BYTES + self.capacity as u64
    }

    /// Gives each record after the commit with this number, in order. Unless the last commit is
    /// noted as synced, returns the offset and length of the write that made it.
    pub(crate) fn replay(
        &mut self,
        mut commit: u64,
        mut apply: impl FnMut(&[u8]) -> Result<(), StateError>,
    ) -> Result<Option<(u64, usize)>, StateError> {
        let mut bytes = Vec::new();
        let mut last_write = (self.end(), REDB_HEADER_BYTES);
        self.position = 0;
        while let Some(record) =
            self.next_record(&mut bytes, commit + 1).map_err(StateError::from_io)?
        {
            apply(record)?;
            last_write = (HEADER_BYTES + self.position as u64, frame_bytes(record.len()));
            self.position += frame_bytes(record.len());
            commit += 1;
        }
        let in_journal = self.noted(FRAME_NOTE_AT).map_err(StateError::from_io)?;
        let in_redb = self.noted(CHECKPOINT_NOTE_AT).map_err(StateError::from_io)?;
        if in_journal.max(in_redb) > commit {
            return Err(StateError::Damaged(format!("commit {} is unreadable", commit + 1)));
        }
        // Frames that redb seems to hold are about to be overwritten, so they vouch for nothing.
        let synced = if self.position == 0 { in_redb } else { in_journal };
        Ok((synced < commit).then_some(last_write))
    }

    pub(crate) fn has_room_for(&self, record: &[u8]) -> bool {
        self.position + frame_bytes(record.len()) <= self.capacity
    }

    /// Makes a commit durable. After an error the journal must be opened again.
    pub(crate) fn append(&mut self, commit: u64, record: &[u8]) -> io::Result<()> {
        self.write_frame(HEADER_BYTES + self.position as u64, commit, record)?;
        self.device.sync()?;
        self.position += frame_bytes(record.len());
        self.note(FRAME_NOTE_AT, commit);
        Ok(())
    }

    /// Starts again, now that every commit up to this one is durable in redb.
    pub(crate) fn restart(&mut self, commit: u64) {
        self.position = 0;
        self.note(CHECKPOINT_NOTE_AT, commit);
    }

    fn header(&self) -> Vec<u8> {
        let mut header = signature(FORMAT_VERSION);
        header.extend([self.capacity as u64, self.salt].map(u64::to_le_bytes).as_flattened());
        header.extend(checksum(0, &[&header]).to_le_bytes());
        header
    }

    /// Notes a synced commit's number in the header. The commit stands even if this write fails.
    fn note(&self, offset: u64, commit: u64) {
        let _ = self.write_frame(offset, commit, &[]);
    }

    fn noted(&self, offset: u64) -> io::Result<u64> {
        let mut note = [0; FRAME_HEAD_BYTES];
        self.device.medium.read(offset, &mut note)?;
        Ok(if self.is_whole(&note) { number_at(&note, 8) } else { 0 })
    }

    fn write_frame(&self, offset: u64, commit: u64, record: &[u8]) -> io::Result<()> {
        let (number, length) = (commit.to_le_bytes(), (record.len() as u64).to_le_bytes());
        let check = checksum(self.salt, &[&number, &length, record]).to_le_bytes();
        self.device.write(offset, &[&check, &number, &length, record].concat())
    }

    /// The record at the current position, if it is whole and is this commit's. `bytes` holds what
    /// has been read of the journal.
    fn next_record<'b>(&self, bytes: &'b mut Vec<u8>, commit: u64) -> io::Result<Option<&'b [u8]>> {
        let head_end = self.position + FRAME_HEAD_BYTES;
        if !self.read_up_to(bytes, head_end)? || number_at(bytes, self.position + 8) != commit {
            return Ok(None);
        }
        let end = head_end.saturating_add(number_at(bytes, self.position + 16) as usize);
        let is_whole = self.read_up_to(bytes, end)? && self.is_whole(&bytes[self.position..end]);
        Ok(is_whole.then(|| &bytes[head_end..end]))
    }

    /// Reads the journal up to `end`. Returns false if that is past the journal's end.
    fn read_up_to(&self, bytes: &mut Vec<u8>, end: usize) -> io::Result<bool> {
        let read = bytes.len();
        if read < end && end <= self.capacity {
            bytes.resize(end.next_multiple_of(READ_BYTES).min(self.capacity), 0);
            self.device.medium.read(HEADER_BYTES + read as u64, &mut bytes[read..])?;
        }
        Ok(end <= self.capacity)
    }

    fn is_whole(&self, frame: &[u8]) -> bool {
        number_at(frame, 0) == checksum(self.salt, &[&frame[8..]])
    }
}

fn frame_bytes(record_bytes: usize) -> usize {
    (FRAME_HEAD_BYTES + record_bytes).next_multiple_of(SECTOR_BYTES)
}

fn signature(format: u32) -> Vec<u8> {
    [&MAGIC[..], &format.to_le_bytes(), &(!format).to_le_bytes()].concat()
}

fn number_at(bytes: &[u8], offset: usize) -> u64 {
    bytes[offset..].first_chunk().map_or(0, |number| u64::from_le_bytes(*number))
}
