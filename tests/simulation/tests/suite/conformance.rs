//! The simulated machine keeps the same contract as every real runtime.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{Failure, FailureKind, Json, Run, RunId};
use runtime::Launch;
use runtime::conformance::{Fixture, Order};
use simulation::Machine;
use tokio::sync::mpsc;

const MOMENT: Duration = Duration::from_millis(1);

runtime::conformance_tests!(
    #[tokio::test(start_paused = true)]
    Puppets::default()
);

#[derive(Default)]
struct Puppets {
    machine: Machine,
    orders: RefCell<BTreeMap<RunId, mpsc::UnboundedSender<Order>>>,
}

impl Fixture for Puppets {
    type Runtime = Machine;

    async fn open(&self) -> Arc<Machine> {
        Arc::new(self.machine.clone())
    }

    async fn prepare(&self) -> Launch {
        let run = dispatch_state::testing::run(self.orders.borrow().len() as u64 + 1);
        // Both ways of dying are used by the simulation.
        self.machine.slow_to_stop(run.id, Duration::from_millis(run.id.get() % 2 * 500));
        let (sender, orders) = mpsc::unbounded_channel();
        self.orders.borrow_mut().insert(run.id, sender);
        tokio::spawn(obey(self.machine.clone(), run.id, orders));
        Launch::new(run, Json::default())
    }

    async fn order(&self, run: &Run, order: Order) {
        assert!(self.orders.borrow()[&run.id].send(order).is_ok());
    }

    async fn starts(&self, run: &Run) -> usize {
        self.machine.starts(run.id)
    }

    async fn is_running(&self, run: &Run) -> bool {
        self.machine.is_running(run.id)
    }
}

async fn obey(machine: Machine, run: RunId, mut orders: mpsc::UnboundedReceiver<Order>) {
    while let Some(order) = orders.recv().await {
        while machine.starts(run) == 0 {
            tokio::time::sleep(MOMENT).await;
        }
        match order {
            Order::Print(bytes) => machine.print(run, &bytes),
            Order::Succeed(output) => machine.exit(run, Ok(output)),
            Order::Fail => machine.exit(run, Err(Failure::new(FailureKind::Failed, "as ordered"))),
            Order::Vanish => machine.kill_keeper(run),
        }
    }
}
