//! Orchestrations on duroxide whose activities only count. It syncs no commit.
//!
//! Its five connections collide, so four are held out of the pool. It logs to standard output, so the
//! answer is the last line there.

#[allow(dead_code, reason = "it has none of the cases of a plain queue")]
#[path = "../../protocol.rs"]
mod protocol;

use std::sync::Arc;
use std::time::{Duration, Instant};

use duroxide::providers::sqlite::SqliteProvider;
use duroxide::runtime::registry::ActivityRegistry;
use duroxide::runtime::{Runtime, RuntimeOptions};
use duroxide::{
    ActivityContext, Client, OrchestrationContext, OrchestrationRegistry, OrchestrationStatus,
};

use protocol::{Request, Result};

/// The fastest for many functions. A lone one is fastest with no pause, and one worker of each kind.
const POLL: Duration = Duration::from_millis(10);
const MAX_WAIT: Duration = Duration::from_secs(300);
const CONNECTIONS_HELD_OUT: usize = 4;

#[tokio::main]
async fn main() -> Result {
    let request = Request::read()?;
    let (functions, steps) = request.functions().ok_or("it has only the cases of functions")?;
    let url = format!("sqlite:{}?mode=rwc", request.folder.join("duroxide.db").display());
    let store = Arc::new(SqliteProvider::new(&url, None).await?);
    let mut held_out = Vec::new();
    while held_out.len() < CONNECTIONS_HELD_OUT {
        held_out.push(store.get_pool().acquire().await?);
    }
    let activities = ActivityRegistry::builder().register("add", add).build();
    let orchestrations = OrchestrationRegistry::builder().register("count", count).build();
    let mut options = RuntimeOptions { dispatcher_min_poll_interval: POLL, ..Default::default() };
    if functions == 1 {
        options.dispatcher_min_poll_interval = Duration::ZERO;
        (options.orchestration_concurrency, options.worker_concurrency) = (1, 1);
    }
    let runtime =
        Runtime::start_with_options(store.clone(), activities, orchestrations, options).await;

    let (client, started) = (Client::new(store), Instant::now());
    for name in 0..functions {
        client.start_orchestration(name.to_string(), "count", steps.to_string()).await?;
    }
    for name in 0..functions {
        match client.wait_for_orchestration(&name.to_string(), MAX_WAIT).await? {
            OrchestrationStatus::Completed { output, .. } if output == steps.to_string() => {}
            other => return Err(format!("an orchestration ended as {other:?}").into()),
        }
    }
    let elapsed = started.elapsed();
    runtime.shutdown(Some(0)).await;
    protocol::answer(elapsed)
}

async fn count(
    context: OrchestrationContext,
    steps: String,
) -> std::result::Result<String, String> {
    let mut count = "0".to_owned();
    while count != steps {
        count = context.schedule_activity("add", count).await?;
    }
    Ok(count)
}

async fn add(_: ActivityContext, count: String) -> std::result::Result<String, String> {
    count.parse().map(|count: u64| (count + 1).to_string()).map_err(|error| format!("{error}"))
}
