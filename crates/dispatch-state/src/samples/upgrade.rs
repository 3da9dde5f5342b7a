//! The first opening of an older ledger, interrupted at every write and sync.

use std::pin::pin;

use futures_util::FutureExt;

use super::{ENDINGS, unpacked};
use crate::encoding::split_mark;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::testing::{Disk, Fault, SteppedWriter};
use crate::{DispatchState, FORMAT_VERSION, Kind, ManualClock, NewTask, StateError, audit};

type AllRows = Vec<(Table, Key, Vec<u8>)>;

/// How many of the latest unsynced sectors survive a power loss. If all do, that is a kill.
const SURVIVORS: [usize; 4] = [0, 1, 2, usize::MAX];

#[test]
fn stored_rows_of_format_1_have_no_mark_and_tasks_runs_and_events_never_begin_with_zero() {
    for ending in ENDINGS {
        for (table, key, row) in rows_on(&Disk::holding(unpacked(1, ending))) {
            let begins_with_id = matches!(table, Table::Tasks | Table::Runs | Table::Events);
            assert!(
                split_mark(&row).0 == 1 && !(begins_with_id && row[0] == 0),
                "{table:?} {key:?}"
            );
        }
    }
}

#[test]
fn opening_raises_the_format_once_and_rewrites_no_row() {
    for (format, sample) in older_samples() {
        let before = sample.bytes();
        let opened = open(&sample).unwrap();
        let after = sample.bytes();
        assert_eq!((format_in(&before), format_in(&after)), (format, FORMAT_VERSION));
        assert!(before[512..] == after[512..], "only the header's sector may change");
        drop(opened);

        start_and_submit(&sample).unwrap();
        sample.after_operations(1, || panic!("an opening syncs, and writes nothing"));
        open(&sample).unwrap();
    }
}

#[test]
fn a_kill_or_power_loss_at_any_point_of_the_first_start_loses_nothing() {
    for (_, sample) in older_samples() {
        let (before, after) = before_and_after(&sample);
        for survivors in SURVIVORS {
            for operations in 0.. {
                let disk = sample.copy();
                let (struck, strikes) = std::sync::mpsc::channel();
                let failing = disk.clone();
                disk.after_operations(operations, move || {
                    lose_power(&failing, survivors);
                    struck.send(()).unwrap();
                });

                let submitted = start_and_submit(&disk);

                let rows = checked_rows_on(&disk);
                let is_whole = rows == after || (submitted.is_err() && rows == before);
                assert!(is_whole, "stopped after {operations} operations, with {survivors} kept");
                if strikes.try_recv().is_err() {
                    assert!(operations > 8, "the start must raise, commit and checkpoint");
                    break;
                }
            }
        }
    }
}

/// The header then reads as raised, and a power loss takes that back unless it is written again.
#[test]
fn a_raise_whose_sync_failed_in_an_earlier_process_is_made_durable_before_any_new_row() {
    for (_, sample) in older_samples() {
        let (_, after) = before_and_after(&sample);
        let failing = sample.clone();
        sample.after_operations(1, move || failing.inject(Fault::Sync));
        assert!(open(&sample).is_err() && format_in(&sample.bytes()) == FORMAT_VERSION);

        start_and_submit(&sample).unwrap();
        lose_power(&sample, 0);

        assert!(checked_rows_on(&sample) == after);
    }
}

#[test]
fn on_a_full_disk_an_older_ledger_opens_and_is_raised_before_its_first_commit() {
    for (format, sample) in older_samples() {
        let (_, after) = before_and_after(&sample);
        sample.inject(Fault::Full);
        let (state, mut writer) = open(&sample).unwrap();
        assert_eq!(audit(&state.snapshot().unwrap()).unwrap(), []);
        assert_eq!(submit(&state, &mut writer), Err(StateError::DiskFull));
        assert_eq!(format_in(&sample.bytes()), format);

        sample.heal();
        submit(&state, &mut writer).unwrap();
        lose_power(&sample, 0);

        assert!(checked_rows_on(&sample) == after);
    }
}

fn older_samples() -> impl Iterator<Item = (u32, Disk)> {
    let samples = |format| ENDINGS.map(|ending| (format, Disk::holding(unpacked(format, ending))));
    (1..FORMAT_VERSION).flat_map(samples)
}

/// The sample's rows, and its rows after an undisturbed [`start_and_submit`].
fn before_and_after(sample: &Disk) -> (AllRows, AllRows) {
    let finished = sample.copy();
    start_and_submit(&finished).unwrap();
    (rows_on(sample), rows_on(&finished))
}

/// Opens the ledger, commits a task to the journal, and closes it, which is a checkpoint.
fn start_and_submit(disk: &Disk) -> Result<(), StateError> {
    let (state, mut writer) = open(disk)?;
    submit(&state, &mut writer)
}

fn submit(state: &DispatchState, writer: &mut SteppedWriter) -> Result<(), StateError> {
    let mut section = pin!(state.with_lock(|txn| txn.submit(NewTask::new(Kind::Command, "new"))));
    assert!(section.as_mut().now_or_never().is_none() && writer.step(1));
    section.now_or_never().unwrap().map(drop)
}

fn open(disk: &Disk) -> Result<(DispatchState, SteppedWriter), StateError> {
    disk.open_stepped(DispatchState::builder().clock(ManualClock::new()))
}

fn lose_power(disk: &Disk, survivors: usize) {
    let mut sectors = 0..survivors;
    disk.lose_power(|| sectors.next().is_some());
}

/// Also asserts that a release that takes the file by its header would find no row too new for it.
fn checked_rows_on(disk: &Disk) -> AllRows {
    let (rows, format) = (rows_on(disk), format_in(&disk.bytes()));
    assert!(rows.iter().all(|(_, _, row)| split_mark(row).0 <= format), "a row outruns the header");
    rows
}

fn rows_on(disk: &Disk) -> AllRows {
    let copy = disk.copy();
    let (state, _writer) = open(&copy).unwrap();
    let view = state.snapshot().unwrap();
    let mut rows = Vec::new();
    for &table in Table::ALL {
        let found = view.rows().scan(table, &KeyRange::all()).unwrap();
        rows.extend(found.into_iter().map(|(key, row)| (table, key, row.into_owned())));
    }
    // This spares the closing checkpoint.
    copy.crash();
    rows
}

/// The number after the magic, which every release compares with its own format before all else.
fn format_in(file: &[u8]) -> u32 {
    u32::from_le_bytes(*file[16..].first_chunk().unwrap())
}
