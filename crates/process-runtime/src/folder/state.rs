//! The state file: a keeper's proof of life, its progress mark and its exit record.
//!
//! It is four lines of JSON, each padded to a fixed size. The whole is written before the run
//! starts, so later writes need no new room on the disk.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use dispatch_state::{Exit, Failure, Json, Recap, Resources};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::linux::{Handle, Identity, locks};
use crate::survivors::Lineage;

const FORMAT: u32 = 1;

const HEADER: Range<usize> = 0..384;
const LEADER: Range<usize> = 384..448;
const PROGRESS: Range<usize> = 448..480;
const EXIT: Range<usize> = 480..4096;

/// The byte that a keeper has locked until its exit record is written.
const RUNNING: Range<u8> = 0..1;
/// The byte that a keeper has locked until it exits, or leaves for another run.
const PRESENT: Range<u8> = 1..2;

/// A keeper must open this once only: closing any descriptor of a file drops its process's locks.
pub(crate) struct StateFile(File);

impl StateFile {
    pub(super) fn create(path: &Path, header: &Header) -> io::Result<Self> {
        let file = File::create_new(path)?;
        locks::take(&file, RUNNING.start..PRESENT.end)?;
        let mut lines = line(&HEADER, header)?;
        for slot in [LEADER, PROGRESS, EXIT] {
            lines.extend(line(&slot, &())?);
        }
        file.write_all_at(&lines, 0)?;
        Ok(Self(file))
    }

    pub(super) fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    pub(super) fn is_removed(&self) -> bool {
        self.0.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    pub(super) fn is_running(&self) -> io::Result<bool> {
        Ok(locks::holder(&self.0, RUNNING)?.is_some())
    }

    /// The process that holds the lock. No recorded pid is believed.
    ///
    /// It takes no other run while this file stays open, so a signal sent meanwhile harms none.
    pub(crate) fn keeper(&self) -> io::Result<Option<Handle>> {
        // This fails only in the middle of `leave`, and then there is no holder.
        let _ = self.0.try_lock_shared();
        let Some(pid) = locks::holder(&self.0, PRESENT)? else {
            return Ok(None);
        };
        let handle = Handle::open(pid)?;
        // Still the holder, so the pid was not reused before the handle pinned it.
        let is_pinned = locks::holder(&self.0, PRESENT)? == Some(pid);
        Ok(handle.filter(|_| is_pinned))
    }

    pub(crate) fn header(&self) -> io::Result<Option<Header>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        match self.get(HEADER)? {
            Some(Versioned { format: FORMAT }) => self.get(HEADER),
            Some(Versioned { format }) => Err(io::Error::other(format!(
                "it is in format {format}, and this version reads {FORMAT}; upgrade Dogwatch"
            ))),
            None => Ok(None),
        }
    }

    pub(crate) fn leader(&self) -> io::Result<Option<Identity>> {
        self.get(LEADER)
    }

    pub(crate) fn set_leader(&self, leader: Identity) -> io::Result<()> {
        self.set(LEADER, &leader)
    }

    /// A read that races a write may be torn, but only while the mark is changing anyway.
    pub(crate) fn progress(&self) -> io::Result<u64> {
        Ok(self.get(PROGRESS)?.unwrap_or(0))
    }

    pub(crate) fn set_progress(&self, mark: u64) -> io::Result<()> {
        self.set(PROGRESS, &mark)
    }

    pub(super) fn exit(&self) -> io::Result<Option<ExitRecord>> {
        self.get(EXIT)
    }

    /// Cuts out the middle of a failure's message or advice that does not fit.
    pub(crate) fn set_exit(&self, mut record: ExitRecord) -> io::Result<()> {
        while line(&EXIT, &record).is_err()
            && let Some(Failure { message, advice, .. }) = &mut record.failure
            && let Some(longest) = advice.iter_mut().chain([message]).max_by_key(|text| text.len())
            && longest.chars().count() > 3
        {
            let characters: Vec<char> = longest.chars().collect();
            let kept = characters.len() / 3;
            let ends = [&characters[..kept], &['…'], &characters[characters.len() - kept..]];
            *longest = ends.concat().into_iter().collect();
        }
        self.set(EXIT, &record)
    }

    /// Says that the run is no longer alive.
    pub(crate) fn finish(&self) -> io::Result<()> {
        locks::release(&self.0, RUNNING)
    }

    /// Gives up being this run's keeper. False if someone who has found us may be about to signal.
    pub(crate) fn leave(self) -> io::Result<bool> {
        locks::release(&self.0, PRESENT)?;
        Ok(self.0.try_lock().is_ok())
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.0.sync_all()
    }

    /// A line that is unset, missing or torn is `None`.
    fn get<T: DeserializeOwned>(&self, slot: Range<usize>) -> io::Result<Option<T>> {
        let mut bytes = vec![0; slot.len()];
        let read = self.0.read_exact_at(&mut bytes, slot.start as u64);
        Ok(super::none_on(io::ErrorKind::UnexpectedEof, read)?
            .and_then(|()| serde_json::from_slice(bytes.trim_ascii_end()).ok()))
    }

    fn set(&self, slot: Range<usize>, value: &impl Serialize) -> io::Result<()> {
        self.0.write_all_at(&line(&slot, value)?, slot.start as u64)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    format: u32,
    pub(crate) lineage: Lineage,
    pub(crate) stop_grace: Duration,
}

impl Header {
    pub(crate) fn new(lineage: Lineage, stop_grace: Duration) -> Self {
        Self { format: FORMAT, lineage, stop_grace }
    }
}

/// An [`Exit`] without its output, which is too large and has its own file.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ExitRecord {
    code: Option<i32>,
    signal: Option<i32>,
    failure: Option<Failure>,
    output_bytes: Option<usize>,
    log_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recap: Option<Box<Recap>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unfinished: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    consumed_input: bool,
    #[serde(default)]
    resources: Option<Resources>,
}

impl ExitRecord {
    pub(crate) fn new(exit: &Exit, log_bytes: u64) -> Self {
        let output = exit.result.as_ref().ok().and_then(Option::as_ref);
        Self {
            code: exit.code,
            signal: exit.signal,
            failure: exit.result.as_ref().err().cloned(),
            output_bytes: output.map(|json| json.as_str().len()),
            log_bytes,
            recap: exit.recap.clone(),
            notes: exit.notes.clone(),
            is_unfinished: exit.is_unfinished,
            consumed_input: exit.consumed_input,
            resources: exit.resources,
        }
    }

    pub(super) fn output_bytes(&self) -> Option<usize> {
        self.output_bytes
    }

    pub(super) fn log_bytes(&self) -> u64 {
        self.log_bytes
    }

    pub(super) fn into_exit(self, output: Option<Json>) -> Exit {
        let mut exit = Exit::new(self.failure.map_or(Ok(output), Err));
        exit.code = self.code;
        exit.signal = self.signal;
        exit.recap = self.recap;
        exit.notes = self.notes;
        exit.is_unfinished = self.is_unfinished;
        exit.consumed_input = self.consumed_input;
        exit.resources = self.resources;
        exit
    }
}

fn line(slot: &Range<usize>, value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![b' '; slot.len() - 1];
    serde_json::to_writer(bytes.as_mut_slice(), value)?;
    bytes.push(b'\n');
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_with_long_advice_is_cut_to_fit() {
        let file = StateFile(tempfile::tempfile().unwrap());
        let failure = Failure::failed("it broke").advising("mend it ".repeat(1000));

        file.set_exit(ExitRecord::new(&Exit::new(Err(failure)), 0)).unwrap();

        let stored = file.exit().unwrap().unwrap().failure.unwrap();
        assert_eq!(stored.message, "it broke");
        assert!(stored.advice.unwrap().contains('…'));
    }
}
