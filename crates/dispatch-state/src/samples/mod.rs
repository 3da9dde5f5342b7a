//! Every release opens the ledgers of every earlier one. These tests hold it to that, with the
//! samples in `tests/samples/` at the top of the repository.
//!
//! A format's two samples have the same rows. In one the writer was killed, so nearly all of them
//! are in the journal; in the other it closed the file, so all are in redb.

mod rows;
mod story;
mod upgrade;
mod writing;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::rows::Sealed;
use crate::schema::Table;
use crate::{
    Claim, DispatchState, FORMAT_VERSION, Json, Kind, ManualClock, NewTask, Pause, Report, Status,
    View, audit,
};
use rows::Reading;
use story::{BATCH_TASKS, FiveMinutes, titled};

const ENDINGS: [&str; 2] = ["killed", "closed"];

const BROKEN: &str = "\
If this fails, the stored format has changed, and ledgers that a release wrote may no longer open. \
A released format needs a new FORMAT_VERSION, and `since` on each new field: see .claude/knowledge/releasing.md. \
For one that is not yet released, run `cargo xtask samples`.";

#[tokio::test]
async fn fresh_samples_hold_every_table_variant_and_field() {
    let folder = TempDir::new().unwrap();
    let ledgers = ENDINGS.map(|ending| folder.path().join(ending));
    writing::write(&ledgers[0], &ledgers[1]).await;
    let written = ledgers.each_ref().map(|ledger| fs::read(ledger).unwrap());
    assert_complete(&ledgers, "add them to the story in samples/story.rs");

    for (ending, bytes) in ENDINGS.into_iter().zip(written) {
        let path = sample(FORMAT_VERSION, ending);
        if std::env::var_os("DOGWATCH_TEST_KEEP_SAMPLES").is_some() && !path.exists() {
            fs::create_dir_all(folder_of(FORMAT_VERSION)).unwrap();
            let mut packed = GzEncoder::new(File::create(path).unwrap(), Compression::best());
            packed.write_all(&bytes).unwrap();
            packed.finish().unwrap();
        }
    }
}

#[test]
fn stored_samples_of_this_format_hold_every_table_variant_and_field() {
    println!("{BROKEN}");
    let folder = TempDir::new().unwrap();
    let ledgers = ENDINGS.map(|ending| unpack(FORMAT_VERSION, ending, &folder));
    assert_complete(&ledgers, "they were written before these were added");
}

#[test]
fn stored_samples_of_every_format_read_row_for_row_as_recorded() {
    println!("{BROKEN}");
    for format in 1..=FORMAT_VERSION {
        let folder = TempDir::new().unwrap();
        let [killed, closed] = ENDINGS.map(|ending| {
            let state = open(&unpack(format, ending, &folder));
            state.verify_file().unwrap();
            let view = state.snapshot().unwrap();
            assert_eq!(audit(&view).unwrap(), []);
            Reading::of(&view).text
        });
        expect_test::expect_file![folder_of(format).join("rows.txt")].assert_eq(&killed);
        assert_eq!(closed, killed);
    }
}

#[tokio::test]
async fn stored_samples_of_every_format_go_on_from_where_they_stopped() {
    println!("{BROKEN}");
    for (format, ending) in (1..=FORMAT_VERSION).flat_map(|it| ENDINGS.map(|ending| (it, ending))) {
        let folder = TempDir::new().unwrap();
        let ledger = unpack(format, ending, &folder);
        let state = open(&ledger);
        go_on(&state).await;
        state.close().await;
        assert_eq!(audit(&open(&ledger).snapshot().unwrap()).unwrap(), []);
    }
}

#[tokio::test]
async fn stored_environments_of_format_1_are_sealed_beside_other_commits_and_leave_no_plain_text() {
    for ending in ENDINGS {
        let folder = TempDir::new().unwrap();
        let ledger = unpack(1, ending, &folder);
        let has_plain_text = || fs::read(&ledger).unwrap().windows(8).any(|it| it == b"GREETING");
        let state = open(&ledger);
        let early = state.snapshot().unwrap();
        assert!(has_plain_text());

        let mut added = Vec::new();
        let adding = async {
            loop {
                let new = NewTask::new(Kind::Command, "beside")
                    .environment(crate::Environment::from_iter([("N", added.len().to_string())]));
                added.push(state.with_lock(|txn| txn.submit(new)).await.unwrap().id);
            }
        };
        tokio::select! {
            sealed = state.seal_old_environments() => sealed.unwrap(),
            () = adding => {}
        }

        assert!(!has_plain_text() && titled(&early, "build").is_ok());
        state.verify_file().unwrap();
        state.close().await;
        let state = open(&ledger);
        let view = state.snapshot().unwrap();
        assert_eq!((audit(&view).unwrap(), fs::read_dir(&folder).unwrap().count()), (vec![], 1));
        for task in added.into_iter().chain([titled(&view, "build").unwrap().id]) {
            assert!(view.environment(&view.task(task).unwrap()).unwrap().is_some());
        }
        let schedule = crate::rules::schedule::template(&view, "queue").unwrap();
        assert!(schedule.environment.is_some() && schedule.task.environment.is_none());
    }
}

/// Whatever a rule must find by a key is found here, since the rows' text cannot show that.
async fn go_on(state: &DispatchState) {
    let section = state.with_lock(|txn| {
        let build = titled(txn, "build")?;
        let environment = txn.environment(&build)?.unwrap();
        assert_eq!(environment.get("GREETING").unwrap(), "héllo");
        assert!(environment.is_passed("GREETING") && !environment.is_passed("SECRET"));
        for (again, title) in [
            (NewTask::new(Kind::Command, "again").key("build-1"), "build"),
            (NewTask::new(Kind::Command, "again").request_id("request-1"), "deploy"),
        ] {
            assert_eq!(txn.submit(again)?.id, titled(txn, title)?.id);
        }
        let workspace = txn.workspace(&titled(txn, "change")?)?.unwrap();
        assert_eq!(workspace.description.as_str(), r#"{"base":"main"}"#);
        assert_eq!(txn.spending("fixer")?.len(), 2);
        assert_eq!((txn.park("work")?.unwrap().strikes, txn.agent_runs("fixer")?.len()), (2, 1));
        assert_eq!(txn.outbox("notices")?.unwrap().failures, 1);

        txn.drop_picks_of("mender")?;
        assert_eq!(titled(txn, "picked")?.agent, None);

        let condemned = titled(txn, "condemned")?.id;
        assert!(txn.resume(Pause::All)?);
        while txn.catch_up()? {}
        assert!(txn.task(condemned).is_err() && titled(txn, "never published").is_err());
        let batch = txn.tasks(&crate::Filter::new().group("published"))?;
        assert_eq!(batch.iter().filter(|task| task.title == "published").count(), BATCH_TASKS);

        assert!(txn.resume(Pause::Group("nightly".into()))?);
        assert!(txn.resume(Pause::Agent("sleeper".into()))?);
        let worker = txn.run(titled(txn, "item 0")?.live_run.unwrap())?;
        assert_eq!(txn.complete(worker.token, None)?, Report::Accepted);
        for title in ["in a paused group", "for a paused worker", "being released", "item 1"] {
            let task = titled(txn, title)?;
            assert!(txn.ready(&task.lane(), usize::MAX)?.contains(&task.id), "{title}");
            let run = txn.claim(task.id, Claim::new())?;
            txn.complete(run.token, None)?;
        }
        let (workflow, _) = txn.take_join()?.unwrap();
        txn.finish(workflow, Some(Json::from_text("7")))?;
        assert_eq!(titled(txn, "workflow")?.status, Status::Done);

        let schedule = txn.schedule("allow")?.unwrap();
        txn.fire_schedule(&schedule, &FiveMinutes, |txn, task| txn.submit(task))?;
        let fired = txn.task(txn.schedule("allow")?.unwrap().task.unwrap())?;
        assert_eq!((&*fired.title, Some(fired.id) > batch.last().map(|it| it.id)), ("tick", true));
        Ok(())
    });
    section.await.unwrap();
}

#[track_caller]
fn assert_complete([killed, closed]: &[PathBuf; 2], remedy: &str) {
    let (killed, closed) = (open(killed), open(closed));
    let (killed, closed) = (killed.snapshot().unwrap(), closed.snapshot().unwrap());
    let mut missing = Reading::of(&closed).missing();
    let layers = killed.rows().source.layers().iter().zip(closed.rows().source.layers());
    for (table, (replayed, unclosed)) in Table::ALL.iter().zip(layers) {
        missing.extend(replayed.is_empty().then(|| format!("`{}` in the journal", table.name())));
        assert!(unclosed.is_empty(), "`{}` was not moved to redb", table.name());
    }
    assert!(missing.is_empty(), "the samples lack {missing:#?}; {remedy}");
}

/// Two hours after the story began.
fn open(ledger: &Path) -> DispatchState {
    let clock = ManualClock::new();
    clock.advance(Duration::from_secs(2 * 3600));
    DispatchState::builder().clock(clock).open(ledger).unwrap()
}

fn unpack(format: u32, ending: &str, folder: &TempDir) -> PathBuf {
    let ledger = folder.path().join(ending);
    fs::write(&ledger, unpacked(format, ending)).unwrap();
    ledger
}

fn unpacked(format: u32, ending: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(sample(format, ending)).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn sample(format: u32, ending: &str) -> PathBuf {
    folder_of(format).join(format!("{ending}.redb.gz"))
}

fn folder_of(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/samples/format-{format}"))
}
