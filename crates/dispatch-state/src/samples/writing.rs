//! Plays the story into a file, one section at a time.

use std::fs;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;

use super::story::{BATCH_TASKS, CHAPTERS, prologue};
use crate::schema::SCHEMA;
use crate::store::file;
use crate::{
    Assignee, BatchItem, DispatchState, ItemOptions, Json, Kind, Limit, ManualClock, NewTask,
    Restore,
};

const BETWEEN_CHAPTERS: Duration = Duration::from_secs(600);

/// Leaves the ledger at `killed` as a `kill -9` would, and at `closed` as a clean exit would.
pub(super) async fn write(killed: &Path, closed: &Path) {
    let clock = ManualClock::new();
    let builder = || DispatchState::builder().clock(clock.clone());

    let backup = closed.with_extension("backup");
    let state = builder().open(closed.with_extension("lost")).unwrap();
    state.with_lock(prologue).await.unwrap();
    state.back_up(&backup).unwrap();
    Restore::from_file(backup).to(closed).await.unwrap();

    let (queue, shared, mut writer) =
        builder().assemble(file::open(closed, SCHEMA).unwrap()).unwrap();
    let state = DispatchState::new(queue, shared, None);
    for chapter in CHAPTERS {
        clock.advance(BETWEEN_CHAPTERS);
        let mut section = pin!(state.with_lock(*chapter));
        assert!(section.as_mut().now_or_never().is_none() && writer.step(1));
        section.await.unwrap();
    }

    // A batch of two chunks is begun, staged, staged, and published. These two are cut off.
    for (name, sections) in [("never published", 2), ("published", 4)] {
        let mut items = vec![BatchItem::new(name, Json::from_text("0")); BATCH_TASKS];
        let own = ItemOptions {
            key: Some(name.into()),
            pool: Some("gpu".into()),
            assignee: Some(Assignee::Agent("mender".into())),
            slots: Some(2),
            limits: vec![Limit::lock("item")],
        };
        items[0] = items[0].clone().with(own);
        let like = NewTask::new(Kind::Handler, "").group(name);
        let mut batch = pin!(state.submit_batch(like, items));
        for _ in 0..sections {
            assert!(batch.as_mut().now_or_never().is_none() && writer.step(1));
        }
    }
    fs::copy(closed, killed).unwrap();
}
