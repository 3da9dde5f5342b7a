//! No-op tasks on apalis-sqlite. Its settings are `stock` and `no-index`.
//!
//! With the index `LIdx`, SQLite reads every pending row for each fetch, so `no-index` drops it.

#[path = "../../protocol.rs"]
mod protocol;

use std::time::Duration;

use apalis::prelude::*;
use apalis_sqlite::{Config, SqliteConnectOptions, SqlitePoolOptions, SqliteStorage};

use protocol::{Request, Result, Tally, WORKERS};

/// How soon an idle worker looks again.
const FETCH_EVERY: Duration = Duration::from_millis(5);
/// SQLite's write lock is not fair, and the default of 5 s fails a starved submitter.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(120);

#[tokio::main]
async fn main() -> Result {
    let request = Request::read()?;
    let file = SqliteConnectOptions::new()
        .filename(request.folder.join("apalis.db"))
        .create_if_missing(true)
        .busy_timeout(MAX_LOCK_WAIT);
    let pool = SqlitePoolOptions::new().acquire_timeout(MAX_LOCK_WAIT).connect_with(file).await?;
    SqliteStorage::setup(&pool).await?;
    match request.setting.as_str() {
        "stock" => {}
        "no-index" => drop(sqlx::query("DROP INDEX LIdx").execute(&pool).await?),
        other => return Err(format!("there is no setting `{other}`").into()),
    }

    let config = Config::default().queue("noop").batch_size(WORKERS.into());
    let storage = SqliteStorage::<()>::new(&pool).with_config(config);
    let tally = Tally::up_to(request.tasks);
    let counting = tally.clone();
    let worker = WorkerBuilder::new("worker")
        .backend(storage.clone().poll_with_interval(FETCH_EVERY))
        .concurrency(WORKERS.into())
        .build(move |(): ()| {
            counting.count();
            async { Ok::<_, BoxDynError>(()) }
        });
    tokio::select! {
        elapsed = request.time(storage, &tally) => protocol::answer(elapsed?),
        ended = worker.run() => Err(format!("the worker ended: {ended:?}").into()),
    }
}

impl protocol::Queue for SqliteStorage<()> {
    async fn submit(&mut self) -> Result {
        Ok(self.push(()).await?)
    }

    async fn submit_in_bulk(&mut self, tasks: u64) -> Result {
        Ok(self.push_bulk(vec![(); tasks.try_into()?]).await?)
    }

    async fn done(&self) -> Result<u64> {
        let count = sqlx::query_scalar("SELECT count(*) FROM Jobs WHERE status = 'Done'");
        Ok(count.fetch_one(self.pool()).await?)
    }
}
