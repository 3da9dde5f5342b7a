//! No-op jobs on effectum. Its settings are `stock` and `wal`.
//!
//! effectum means to turn WAL on, but misspells the pragma. The mode is kept in the file, so `wal`
//! sets it beforehand. With effectum's fixed `synchronous=NORMAL`, commits are then not synced.

#[path = "../../protocol.rs"]
mod protocol;

use std::sync::Arc;
use std::time::Duration;

use effectum::{Job, JobRunner, RunningJob, Worker};
use rusqlite::Connection;

use protocol::{Queue, Request, Result, Tally, WORKERS};

#[derive(Clone)]
struct Effectum {
    queue: Arc<effectum::Queue>,
    worker: Arc<Worker>,
}

#[tokio::main]
async fn main() -> Result {
    let request = Request::read()?;
    let file = request.folder.join("effectum.db");
    let expected_mode = match request.setting.as_str() {
        "stock" => "delete",
        "wal" => {
            Connection::open(&file)?
                .pragma_update_and_check(None, "journal_mode", "wal", |_| Ok("wal"))?
        }
        other => return Err(format!("there is no setting `{other}`").into()),
    };
    let queue = Arc::new(effectum::Queue::new(&file).await?);
    let tally = Tally::up_to(request.tasks);
    let worker = Worker::builder(&queue, tally.clone())
        .max_concurrency(WORKERS)
        .jobs([JobRunner::builder("noop", noop).build()])
        .build()
        .await?;
    let elapsed = request.time(Effectum { queue: queue.clone(), worker: worker.into() }, &tally);
    let elapsed = elapsed.await?;
    queue.close(Duration::from_secs(10)).await?;

    let stored = Connection::open(&file)?;
    let mode: String = stored.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
    let succeeded: u64 =
        stored.query_row("SELECT count(*) FROM jobs WHERE status = 'succeeded'", [], |row| {
            row.get(0)
        })?;
    if (mode.as_str(), succeeded) != (expected_mode, request.tasks) {
        return Err(format!("{succeeded} jobs succeeded, in journal mode `{mode}`").into());
    }
    protocol::answer(elapsed)
}

async fn noop(_job: RunningJob, tally: Arc<Tally>) -> effectum::Result<()> {
    tally.count();
    Ok(())
}

impl Queue for Effectum {
    async fn submit(&mut self) -> Result {
        self.queue.add_job(Job::builder("noop").build()).await?;
        Ok(())
    }

    async fn submit_in_bulk(&mut self, tasks: u64) -> Result {
        self.queue.add_jobs((0..tasks).map(|_| Job::builder("noop").build()).collect()).await?;
        Ok(())
    }

    /// From its own counter, since a reader would hold up its writer. `main` checks the file.
    async fn done(&self) -> Result<u64> {
        Ok(self.worker.counts().finished)
    }
}
