//! Checking and copying the file of a ledger that is in use, whose own reads come from caches.
//!
//! Between any two writes the file is just what a `kill -9` would leave, so it must open and hold
//! every commit that was acknowledged. The check opens such an instant as a start would.

use super::freeze::{Freezable, Frozen};
use super::medium::Medium;
use super::volume::{Schema, Volume};
use crate::StateError;

const COPY_BYTES: usize = 1 << 20;

/// Fails unless a start would find the medium sound, with at least this many commits.
pub(crate) fn verify(medium: &Freezable, schema: Schema, commits: u64) -> Result<(), StateError> {
    let frozen = medium.freeze()?;
    medium.check_place().map_err(StateError::from_io)?;
    verify_frozen(&frozen, schema, commits)
}

/// Verifies one instant of the medium and copies it, even if its file has lost its name.
pub(crate) fn copy(
    medium: &Freezable,
    schema: Schema,
    commits: u64,
    mut write: impl FnMut(&[u8]) -> Result<(), StateError>,
) -> Result<(), StateError> {
    let frozen = medium.freeze()?;
    verify_frozen(&frozen, schema, commits)?;
    let (length, mut buffer) = (frozen.len().map_err(StateError::from_io)?, vec![0; COPY_BYTES]);
    for offset in (0..length).step_by(COPY_BYTES) {
        let part = &mut buffer[..(length - offset).min(COPY_BYTES as u64) as usize];
        frozen
            .read(offset, part)
            .map_err(|error| StateError::Aborted(format!("cannot copy the ledger: {error}")))?;
        write(part)?;
    }
    Ok(())
}

fn verify_frozen(frozen: &Frozen, schema: Schema, commits: u64) -> Result<(), StateError> {
    let mut volume = Volume::on(frozen.clone(), schema);
    let opened = volume.open().and_then(|found| volume.await_check().map(|()| found));
    frozen.check_intact()?;
    match opened?.commit {
        found if found < commits => {
            Err(StateError::Damaged(format!("commit {} is unreadable", found + 1)))
        }
        _ => Ok(()),
    }
}
