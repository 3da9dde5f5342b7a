//! Durable functions whose steps only count.

use std::time::{Duration, Instant};

use dispatch_state::DispatchState;
use dispatcher::{Dispatcher, Failure, Handler, Handlers, Job, Settings};

use crate::protocol::{Result, WORKERS};

const COUNT: Handler<u64, u64> = Handler::new("count");

/// From the first submission until the last result is read.
pub async fn time(state: DispatchState, functions: u64, steps: u64) -> Result<Duration> {
    let mut settings = Settings::default();
    settings.max_concurrent = WORKERS.into();
    let handlers = Handlers::new(()).on(COUNT, count);
    let dispatcher = Dispatcher::builder(state).settings(settings).handlers(handlers).start();
    let (started, mut tickets) = (Instant::now(), Vec::new());
    for _ in 0..functions {
        tickets.push(dispatcher.enqueue(COUNT.call(&steps)?).await?);
    }
    for ticket in tickets {
        if dispatcher.result(ticket).await? != steps {
            return Err("a function left steps out".into());
        }
    }
    let elapsed = started.elapsed();
    dispatcher.shutdown().await;
    Ok(elapsed)
}

async fn count(job: Job, steps: u64) -> std::result::Result<u64, Failure> {
    let mut count = 0;
    for _ in 0..steps {
        count = job.step("add", async || Ok(count + 1)).await?;
    }
    Ok(count)
}
