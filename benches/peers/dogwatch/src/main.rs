//! No-op handlers on a real ledger, with the default durability, which is the only one.
//!
//! Beside the protocol's cases it has `fill`, which adds `TASKS` finished tasks to the folder's
//! ledger, and `tick`, which times the watchdog there with `TASKS` live runs.

mod functions;
mod history;
#[path = "../../protocol.rs"]
mod protocol;

use std::time::Duration;

use dispatch_state::{DispatchState, Kind, NewTask, Status, View};
use dispatcher::{Call, Dispatcher, Job, Settings};

use protocol::{Queue, Request, Result, Tally, WORKERS};

#[tokio::main]
async fn main() -> Result {
    let request = Request::read()?;
    if request.setting != "stock" {
        return Err(format!("there is no setting `{}`", request.setting).into());
    }
    let state = DispatchState::open(request.folder.join("ledger.redb"))?;
    let elapsed = match request.case.as_str() {
        "fill" => history::fill(&state, request.tasks).await?,
        "tick" => history::tick(&state, request.tasks).await?,
        _ => match request.functions() {
            Some((count, steps)) => functions::time(state.clone(), count, steps).await?,
            None => handle(state.clone(), &request).await?,
        },
    };
    state.close().await;
    protocol::answer(elapsed)
}

async fn handle(state: DispatchState, request: &Request) -> Result<Duration> {
    let mut settings = Settings::default();
    settings.max_concurrent = WORKERS.into();
    let tally = Tally::up_to(request.tasks);
    let counting = tally.clone();
    let dispatcher = Dispatcher::builder(state)
        .settings(settings)
        .handler("noop", move |_: Job, (): ()| {
            counting.count();
            async { Ok(()) }
        })
        .start();
    let elapsed = request.time(dispatcher.clone(), &tally).await;
    dispatcher.shutdown().await;
    elapsed
}

impl Queue for Dispatcher {
    async fn submit(&mut self) -> Result {
        Dispatcher::submit(self, Call::new("noop", &())?).await?;
        Ok(())
    }

    async fn submit_in_bulk(&mut self, tasks: u64) -> Result {
        let items = (0..tasks).map(|_| Ok(Call::new("noop", &())?.into()));
        self.submit_batch(NewTask::new(Kind::Handler, ""), items.collect::<Result<_>>()?).await?;
        Ok(())
    }

    async fn done(&self) -> Result<u64> {
        Ok(self.state().snapshot()?.counts().of(Status::Done))
    }
}
