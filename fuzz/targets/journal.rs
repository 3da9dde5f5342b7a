//! Whatever is in the journal, the ledger opens and can be audited, or is refused as damaged.
#![no_main]

use std::hash::Hasher;
use std::sync::LazyLock;

use dispatch_state::testing::Disk;
use dispatch_state::{DispatchState, Kind, ManualClock, NewTask, audit};

const SALT_AT: usize = 32;
const LAST_CHECKPOINT_AT: usize = 1024 + 8;
const JOURNAL_AT: usize = 4096;

/// A ledger with a few tasks, closed, so that its journal is empty.
static CLOSED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let disk = Disk::new();
    let state = disk.open(DispatchState::builder()).unwrap();
    let add = state.with_lock(|txn| {
        (0..3).try_for_each(|_| txn.submit(NewTask::new(Kind::External, "work")).map(drop))
    });
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(add).unwrap();
    drop(state);
    disk.bytes()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = CLOSED.clone();
    match bytes {
        // Most bytes would only fail a checksum, so this kind is given a right one.
        [0..0xC0, record @ ..] => {
            let frame = framed(number_at(SALT_AT), number_at(LAST_CHECKPOINT_AT) + 1, record);
            file[JOURNAL_AT..].iter_mut().zip(frame).for_each(|(old, new)| *old = new);
        }
        [_, sector, changes @ ..] => {
            let part = &mut file[usize::from(sector % 10) * 512..JOURNAL_AT + (16 << 10)];
            part.iter_mut().zip(changes).for_each(|(old, change)| *old ^= change);
        }
        _ => return,
    }
    let disk = Disk::holding(file);
    if let Ok((state, _writer)) =
        disk.open_stepped(DispatchState::builder().clock(ManualClock::new()))
    {
        let _ = state.snapshot().and_then(|view| audit(&view));
        // Closing would write a checkpoint, which is slow and parses nothing.
        disk.crash();
    }
});

fn number_at(offset: usize) -> u64 {
    u64::from_le_bytes(*CLOSED[offset..].first_chunk().unwrap())
}

#[expect(deprecated, reason = "it is the journal's checksum")]
fn framed(salt: u64, commit: u64, record: &[u8]) -> Vec<u8> {
    let rest = [&commit.to_le_bytes(), &(record.len() as u64).to_le_bytes(), record].concat();
    let mut hasher = std::hash::SipHasher::new_with_keys(salt, 0);
    hasher.write(&rest);
    [&hasher.finish().to_le_bytes()[..], &rest].concat()
}
