//! Handlers keep the contract of every runtime, but for what an in-process function cannot do.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use dispatch_state::{Claim, DispatchState, Failure, FailureKind, Run, RunId, StateError, View};
use runtime::Launch;
use runtime::conformance::{Fixture, Order};
use serde_json::value::RawValue;
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::{Registry, Running};
use crate::{Call, Job};

runtime::conformance_tests!(
    #[tokio::test]
    Process::new();
    no_adoption = "a handler dies with its process";
    no_log = "a handler logs lines of text, a moment later"
);

/// A ledger has one process at a time. So the next starts only once every handle on the last is gone.
struct Process {
    folder: TempDir,
    handlers: RefCell<Weak<Running>>,
    puppets: Puppets,
}

type Puppets = Arc<Mutex<HashMap<RunId, Puppet>>>;

struct Puppet {
    starts: usize,
    orders: mpsc::UnboundedSender<Order>,
    /// Its future takes this, and so closes it when it is dropped.
    inbox: Option<mpsc::UnboundedReceiver<Order>>,
}

impl Process {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { folder, handlers: RefCell::default(), puppets: Puppets::default() }
    }

    fn handlers(&self) -> Arc<Running> {
        self.handlers.borrow().upgrade().unwrap()
    }

    async fn next_ledger(&self) -> DispatchState {
        loop {
            match DispatchState::open(self.folder.path().join("ledger.redb")) {
                // The last process's futures have yet to be dropped.
                Err(StateError::AlreadyOpen) => tokio::task::yield_now().await,
                opened => return opened.unwrap(),
            }
        }
    }
}

impl Fixture for Process {
    type Runtime = Running;

    async fn open(&self) -> Arc<Running> {
        if let Some(handlers) = self.handlers.borrow().upgrade() {
            return handlers;
        }
        let (mut registry, puppets) = (Registry::default(), self.puppets.clone());
        registry.add("puppet".into(), Arc::new(()), move |job, ()| obey(puppets.clone(), job));
        let handlers =
            Arc::new(Running::new(registry, self.next_ledger().await, Default::default(), None));
        self.handlers.replace(Arc::downgrade(&handlers));
        handlers
    }

    async fn prepare(&self) -> Launch {
        let claimed = self.handlers().state.with_lock(|txn| {
            let task = txn.submit(Call::new("puppet", &()).unwrap().into())?.id;
            Ok(Launch::new(txn.claim(task, Claim::new())?, txn.payload(task)?))
        });
        let launch = claimed.await.unwrap();
        let (orders, inbox) = mpsc::unbounded_channel();
        let puppet = Puppet { starts: 0, orders, inbox: Some(inbox) };
        self.puppets.lock().unwrap().insert(launch.run.id, puppet);
        launch
    }

    async fn order(&self, run: &Run, order: Order) {
        match order {
            Order::Vanish => self.handlers().runs()[&run.id].as_ref().unwrap().task.abort(),
            order => self.puppets.lock().unwrap()[&run.id].orders.send(order).unwrap(),
        }
    }

    async fn record_death(&self, run: &Run) {
        let run = run.id;
        self.handlers().state.with_lock(move |txn| txn.confirm_dead(run)).await.unwrap();
    }

    async fn starts(&self, run: &Run) -> usize {
        self.puppets.lock().unwrap()[&run.id].starts
    }

    async fn is_running(&self, run: &Run) -> bool {
        let puppet = &self.puppets.lock().unwrap()[&run.id];
        puppet.starts > 0 && !puppet.orders.is_closed()
    }
}

async fn obey(puppets: Puppets, job: Job) -> Result<Option<Box<RawValue>>, Failure> {
    let inbox = puppets.lock().unwrap().get_mut(&job.run().id).and_then(|puppet| {
        puppet.starts += 1;
        puppet.inbox.take()
    });
    let mut inbox = inbox.expect("it was started twice");
    loop {
        match inbox.recv().await.unwrap() {
            Order::Print(_) => job.heartbeat(),
            Order::Succeed(output) => {
                return Ok(output.map(|json| RawValue::from_string(json.as_str().into()).unwrap()));
            }
            _ => return Err(Failure::new(FailureKind::Failed, "as ordered")),
        }
    }
}
