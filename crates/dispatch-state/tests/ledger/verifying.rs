//! Checking the file of a ledger that is open.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc;

use dispatch_state::testing::Disk;
use dispatch_state::*;
use tempfile::TempDir;

use crate::rig::*;

/// An open ledger, with one title in redb and another in the journal.
struct Live {
    state: DispatchState,
    path: PathBuf,
    _folder: TempDir,
}

impl Live {
    async fn with_history(megabytes: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger.redb");
        let state = DispatchState::open(&path).unwrap();
        let fill = move |txn: &mut Txn<'_>| {
            txn.submit(titled("in a page"))?;
            (0..megabytes).try_for_each(|_| txn.submit(command().payload(text(1 << 20))).map(drop))
        };
        state.with_lock(fill).await.unwrap();
        drop(state);
        let state = DispatchState::open(&path).unwrap();
        state.with_lock(|txn| txn.submit(titled("in a frame"))).await.unwrap();
        assert_sound(&state);
        assert_eq!(state.verify_file(), Ok(()));
        Self { state, path, _folder: folder }
    }

    fn find(&self, text: &[u8]) -> u64 {
        let bytes = fs::read(&self.path).unwrap();
        bytes.windows(text.len()).rposition(|window| window == text).unwrap() as u64
    }

    fn file(&self) -> fs::File {
        fs::File::options().write(true).open(&self.path).unwrap()
    }

    #[track_caller]
    fn assert_damaged(&self) {
        let before = fs::read(&self.path).ok();
        let verified = self.state.verify_file();
        assert!(matches!(verified, Err(StateError::Damaged(_))), "{verified:?}");
        assert!(fs::read(&self.path).ok() == before, "it was changed");
    }
}

#[tokio::test]
async fn damage_that_the_caches_hide_is_found_in_the_header_a_frame_and_a_page() {
    for text in ["dogwatch ledger", "in a frame", "in a page"] {
        let live = Live::with_history(0).await;
        live.file().write_all_at(b"?", live.find(text.as_bytes())).unwrap();

        assert_sound(&live.state);
        live.assert_damaged();
    }
}

#[tokio::test]
async fn the_pages_of_a_large_ledger_are_checked_too() {
    let live = Live::with_history(17).await;
    live.file().write_all_at(b"?", live.find(b"in a page")).unwrap();
    live.assert_damaged();
}

#[tokio::test]
async fn a_file_that_is_whole_but_lacks_a_commit_is_damaged() {
    let live = Live::with_history(0).await;
    let earlier = fs::read(&live.path).unwrap();
    live.state.with_lock(|txn| txn.submit(command())).await.unwrap();

    live.file().write_all_at(&earlier, 0).unwrap();

    live.assert_damaged();
}

#[tokio::test]
async fn a_file_that_was_cut_short_replaced_or_removed_is_damaged() {
    let live = Live::with_history(0).await;
    live.file().set_len(live.find(b"in a page")).unwrap();
    live.assert_damaged();

    let live = Live::with_history(0).await;
    let copy = live.path.with_extension("copy");
    fs::copy(&live.path, &copy).unwrap();
    fs::rename(&copy, &live.path).unwrap();
    live.assert_damaged();

    fs::remove_file(&live.path).unwrap();
    live.assert_damaged();
}

#[tokio::test]
async fn a_check_needs_no_lock_and_passes_in_the_middle_of_a_commit_or_a_checkpoint() {
    let disk = Disk::new();
    let state = disk.open(DispatchState::builder()).unwrap();
    for payload_bytes in [10, 64 << 10, 10, 64 << 10] {
        let ((verdicts, verdict), checker) = (mpsc::channel(), state.clone());
        disk.before_next_sync(move || verdicts.send(checker.verify_file()).unwrap());
        let task = command().payload(text(payload_bytes));
        state.with_lock(move |txn| txn.submit(task)).await.unwrap();
        assert_eq!(verdict.try_recv(), Ok(Ok(())));
    }
}

#[tokio::test]
async fn commits_and_checkpoints_beside_a_check_raise_no_alarm() {
    let state = Disk::new().open(DispatchState::builder()).unwrap();
    let checker = state.clone();
    let checks = std::thread::spawn(move || (0..40).try_for_each(|_| checker.verify_file()));
    while !checks.is_finished() {
        state.with_lock(|txn| txn.submit(command().payload(text(5 << 10)))).await.unwrap();
    }
    assert_eq!(checks.join().unwrap(), Ok(()));
}
