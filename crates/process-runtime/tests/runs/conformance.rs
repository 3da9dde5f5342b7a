//! The suite that every runtime must pass.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use dispatch_state::{Run, RunId};
use process_runtime::{Keeper, ProcessRuntime};
use runtime::Launch;
use runtime::conformance::{Fixture, Order};
use rustix::fs::{CWD, Mode};

use crate::rig::{KEEPER, Rig, is_alive, launch_of};

runtime::conformance_tests!(
    #[tokio::test]
    Shells { rig: Rig::new(), orders: RefCell::default() }
);

/// Each puppet is a shell with one child. It reads its orders from a FIFO, and both leave when
/// that is closed.
struct Shells {
    rig: Rig,
    orders: RefCell<BTreeMap<RunId, File>>,
}

impl Shells {
    /// One line for each start, with its two pids.
    fn record(&self, run: &Run) -> String {
        self.rig.read(&format!("starts.{}", run.id))
    }
}

impl Fixture for Shells {
    type Runtime = ProcessRuntime;

    async fn open(&self) -> Arc<ProcessRuntime> {
        Arc::new(
            ProcessRuntime::builder(self.rig.path("runs"), Keeper::at(KEEPER)).build().unwrap(),
        )
    }

    async fn prepare(&self) -> Launch {
        let run = dispatch_state::testing::run(self.orders.borrow().len() as u64 + 1);
        let fifo = self.rig.path(&format!("orders.{}", run.id));
        rustix::fs::mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
        let orders = File::options().read(true).write(true).open(fifo).unwrap();
        self.orders.borrow_mut().insert(run.id, orders);
        let id = run.id;
        let puppet = format!("setsid sleep 120 & echo $$ $! >> starts.{id}; exec sh < orders.{id}");
        launch_of(&run, &self.rig.shell(&puppet))
    }

    async fn order(&self, run: &Run, order: Order) {
        writeln!(&self.orders.borrow()[&run.id], "{}", order.shell_line()).unwrap();
    }

    async fn starts(&self, run: &Run) -> usize {
        self.record(run).lines().count()
    }

    async fn is_running(&self, run: &Run) -> bool {
        self.record(run).split_whitespace().any(|pid| is_alive(pid.parse().unwrap()))
    }
}
