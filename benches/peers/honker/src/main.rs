//! No-op jobs on honker. Its settings are `stock`, which syncs no commit, and `full-sync`.
//!
//! It blocks, and has one connection. So one thread claims and acknowledges jobs in batches.

#[path = "../../protocol.rs"]
mod protocol;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use honker::{Database, EnqueueOpts, QueueOpts};
use tokio::task::spawn_blocking;

use protocol::{Queue, Request, Result, Tally, WORKERS};

const POLL: Duration = Duration::from_millis(1);

#[derive(Clone)]
struct Honker {
    database: Database,
    /// It deletes a finished job, so its storage cannot count them.
    acknowledged: Arc<AtomicU64>,
}

#[tokio::main]
async fn main() -> Result {
    let request = Request::read()?;
    let database = Database::open(request.folder.join("honker.db"))?;
    match request.setting.as_str() {
        "stock" => {}
        "full-sync" => database.with_conn(|it| it.pragma_update(None, "synchronous", "FULL"))?,
        other => return Err(format!("there is no setting `{other}`").into()),
    }
    let (honker, tally) =
        (Honker { database, acknowledged: Arc::default() }, Tally::up_to(request.tasks));
    let (worker, counting, tasks) = (honker.clone(), tally.clone(), request.tasks);
    let working = std::thread::spawn(move || worker.work(&counting, tasks));
    let elapsed = request.time(honker.clone(), &tally).await?;
    working.join().map_err(|_| "the worker panicked")??;
    let count = "SELECT count(*) FROM _honker_live";
    match honker.database.with_conn(|it| it.query_row(count, [], |row| row.get::<_, i64>(0)))? {
        0 => protocol::answer(elapsed),
        left => Err(format!("{left} jobs are left").into()),
    }
}

impl Honker {
    fn queue(&self) -> honker::Queue {
        self.database.queue("noop", QueueOpts::default())
    }

    fn work(&self, tally: &Tally, tasks: u64) -> Result {
        let queue = self.queue();
        while self.acknowledged.load(Relaxed) < tasks {
            let jobs = queue.claim_batch("worker", WORKERS.into())?;
            if jobs.is_empty() {
                std::thread::sleep(POLL);
                continue;
            }
            jobs.iter().for_each(|_| tally.count());
            let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
            self.acknowledged.fetch_add(queue.ack_batch(&ids, "worker")?.try_into()?, Relaxed);
        }
        Ok(())
    }
}

impl Queue for Honker {
    async fn submit(&mut self) -> Result {
        let queue = self.queue();
        spawn_blocking(move || queue.enqueue(&(), EnqueueOpts::default())).await??;
        Ok(())
    }

    async fn submit_in_bulk(&mut self, tasks: u64) -> Result {
        let (queue, transaction) = (self.queue(), self.database.transaction()?);
        for _ in 0..tasks {
            queue.enqueue_tx(&transaction, &(), EnqueueOpts::default())?;
        }
        Ok(transaction.commit()?)
    }

    async fn done(&self) -> Result<u64> {
        Ok(self.acknowledged.load(Relaxed))
    }
}
