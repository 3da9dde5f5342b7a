//! Real files: made private, opened once, and never changed when they are refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use dispatch_state::*;
use tempfile::TempDir;

use crate::rig::*;

const PAGE_BYTES: usize = 4096;
const TASKS: usize = 60;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn ledger(&self) -> PathBuf {
        self.0.path().join("ledger.redb")
    }

    fn open(&self) -> Result<DispatchState, StateError> {
        DispatchState::builder().clock(ManualClock::new()).open(self.ledger())
    }

    /// Opens a ledger file with these bytes, and checks that it keeps them if it is refused.
    #[track_caller]
    fn open_bytes(&self, bytes: &[u8]) -> Result<DispatchState, StateError> {
        fs::write(self.ledger(), bytes).unwrap();
        let opened = self.open();
        assert!(opened.is_ok() || fs::read(self.ledger()).unwrap() == bytes, "it was changed");
        opened
    }

    #[track_caller]
    fn assert_damaged(&self, bytes: &[u8]) {
        match self.open_bytes(bytes) {
            Err(StateError::Damaged(detail)) => assert!(detail.contains("ledger.redb"), "{detail}"),
            other => panic!("{} bytes gave {other:?}", bytes.len()),
        }
    }
}

/// A ledger's bytes as a crash would leave them, and after a clean close.
async fn crashed_and_closed(format: u32) -> [Vec<u8>; 2] {
    let folder = Folder::new();
    let state = folder.open().unwrap();
    let fill = move |txn: &mut Txn<'_>| {
        testing::set_format(txn, format)?;
        (0..TASKS).try_for_each(|n| txn.submit(titled(&format!("needle {n}"))).map(drop))
    };
    state.with_lock(fill).await.unwrap();
    let crashed = fs::read(folder.ledger()).unwrap();
    drop(state);
    [crashed, fs::read(folder.ledger()).unwrap()]
}

/// A row is in the journal first, and after a checkpoint further on too, where it then counts.
fn latest_copy(bytes: &[u8], text: &[u8]) -> usize {
    bytes.windows(text.len()).rposition(|window| window == text).unwrap()
}

/// A ledger too large to be checked before it opens, whose first task has this title.
async fn large_and_closed(title: &'static str) -> Vec<u8> {
    let folder = Folder::new();
    let state = folder.open().unwrap();
    state.with_lock(|txn| txn.submit(titled(title))).await.unwrap();
    let fill = |txn: &mut Txn<'_>| {
        (0..3).try_for_each(|_| txn.submit(command().payload(text(6 << 20))).map(drop))
    };
    state.with_lock(fill).await.unwrap();
    drop(state);
    fs::read(folder.ledger()).unwrap()
}

#[tokio::test]
async fn a_large_ledger_is_checked_beside_its_requests_and_no_damaged_row_is_ever_read() {
    let (folder, mut bytes) = (Folder::new(), large_and_closed("needle").await);
    let overflow_the_journal = |txn: &mut Txn<'_>| txn.submit(command().payload(text(5 << 20)));
    folder.open_bytes(&bytes).unwrap().with_lock(overflow_the_journal).await.unwrap();
    let row = latest_copy(&bytes, b"needle");
    bytes[row] ^= 1;

    let state = folder.open_bytes(&bytes).unwrap();

    let read = state.snapshot().and_then(|view| view.task(TaskId::new(1)));
    assert!(matches!(read, Err(StateError::Damaged(_))), "{read:?}");
    // A checkpoint waits for the check.
    let written = state.with_lock(overflow_the_journal).await;
    assert!(matches!(written, Err(StateError::Damaged(_))), "{written:?}");
    assert!(matches!(state.snapshot(), Err(StateError::Damaged(_))));
    drop(state);
    assert!(fs::read(folder.ledger()).unwrap() == bytes, "it was changed");
}

#[tokio::test]
async fn a_ledger_opens_after_a_crash_and_after_a_close() {
    for bytes in crashed_and_closed(FORMAT_VERSION).await {
        let state = Folder::new().open_bytes(&bytes).unwrap();
        assert_eq!(titles(&state).len(), TASKS);
        assert_sound(&state);
    }
}

#[tokio::test]
async fn one_changed_bit_in_a_row_is_reported_and_the_file_left_alone() {
    for mut bytes in crashed_and_closed(FORMAT_VERSION).await {
        let row = latest_copy(&bytes, b"needle 30");
        bytes[row] ^= 1;
        Folder::new().assert_damaged(&bytes);
    }
}

#[tokio::test]
async fn damage_to_any_page_is_reported_or_costs_no_task() {
    let folder = Folder::new();
    for sound in crashed_and_closed(FORMAT_VERSION).await {
        let mut reported = 0;
        let pages = sound.chunks(PAGE_BYTES).enumerate();
        for (page, _) in pages.filter(|(_, page)| **page != [0; PAGE_BYTES]) {
            let mut bytes = sound.clone();
            // The first byte says what kind of page it is, and redb trusts the rest accordingly.
            bytes[page * PAGE_BYTES..][1..PAGE_BYTES].fill([0, 0xFF, 0x01][page % 3]);
            match folder.open_bytes(&bytes) {
                Ok(state) => assert_eq!(titles(&state).len(), TASKS, "page {page}"),
                Err(StateError::Damaged(_)) => reported += 1,
                Err(other) => panic!("page {page}: {other}"),
            }
        }
        assert!(reported > 5);
    }
}

#[tokio::test]
async fn a_truncated_file_is_reported_and_left_alone() {
    let folder = Folder::new();
    for bytes in crashed_and_closed(FORMAT_VERSION).await {
        let row = latest_copy(&bytes, b"needle 30");
        for length in [1, 9, 100, PAGE_BYTES, 2 * PAGE_BYTES, row, row - row % PAGE_BYTES] {
            folder.assert_damaged(&bytes[..length]);
        }
    }
}

#[test]
fn a_file_that_is_empty_or_not_a_ledger_is_reported_and_left_alone() {
    let folder = Folder::new();
    drop(redb::Database::create(folder.ledger()).unwrap());
    let someone_elses_database = fs::read(folder.ledger()).unwrap();

    for bytes in [&b""[..], b"shopping: eggs, milk\n", &[0; 1 << 16], &someone_elses_database] {
        folder.assert_damaged(bytes);
    }
    assert!(folder.open_bytes(b"").unwrap_err().to_string().contains("it is empty"));
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    for bytes in crashed_and_closed(FORMAT_VERSION + 1).await {
        let refused = Folder::new().open_bytes(&bytes).err();
        assert_eq!(refused, Some(StateError::NewerFormat(FORMAT_VERSION + 1)));
    }
}

#[test]
fn a_header_of_a_newer_format_is_refused_whatever_follows_its_number() {
    let newer = FORMAT_VERSION + 1;
    let front = [&b"dogwatch ledger\n"[..], &newer.to_le_bytes(), &(!newer).to_le_bytes()].concat();
    let refused = Folder::new().open_bytes(&[front, vec![7; 1 << 16]].concat()).err();
    assert_eq!(refused, Some(StateError::NewerFormat(newer)));
}

#[tokio::test]
async fn a_second_open_is_refused_until_the_first_is_closed() {
    let folder = Folder::new();
    let mut state = folder.open().unwrap();
    for _ in ["made just now", "opened again"] {
        assert_eq!(folder.open().err(), Some(StateError::AlreadyOpen));
        state.with_lock(|txn| txn.submit(command())).await.unwrap();
        let _outliving = state.snapshot().unwrap();

        state.close().await;

        state = folder.open().unwrap();
    }
    assert_eq!(titles(&state).len(), 2);
}

#[test]
fn of_many_racing_to_make_a_ledger_one_gets_it() {
    let (folder, barrier) = (Folder::new(), std::sync::Barrier::new(4));
    let race = || {
        barrier.wait();
        folder.open()
    };

    let opened = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(race)).map(|racer| racer.join().unwrap())
    });

    let refused = opened.iter().filter(|opened| matches!(opened, Err(StateError::AlreadyOpen)));
    assert_eq!(refused.count(), 3);
    assert_sound(opened.iter().flatten().next().unwrap());
}

#[test]
fn a_new_ledger_is_private_even_if_an_earlier_start_left_a_draft() {
    for left_a_draft in [false, true] {
        let folder = Folder::new();
        if left_a_draft {
            let draft = folder.ledger().with_added_extension("new");
            fs::write(&draft, "half a ledger").unwrap();
            fs::set_permissions(&draft, fs::Permissions::from_mode(0o644)).unwrap();
        }

        assert_sound(&folder.open().unwrap());

        assert_eq!(fs::metadata(folder.ledger()).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
    }
}

#[test]
fn a_path_that_cannot_be_a_ledger_is_named_and_not_replaced() {
    let folder = Folder::new();
    let link = folder.0.path().join("link");
    std::os::unix::fs::symlink("unmounted/ledger.redb", &link).unwrap();

    for path in [folder.0.path().join("missing/ledger.redb"), folder.0.path().into(), link.clone()]
    {
        let error = DispatchState::open(&path).unwrap_err().to_string();
        assert!(error.contains(path.to_str().unwrap()), "{error}");
    }
    assert!(link.is_symlink());
}
