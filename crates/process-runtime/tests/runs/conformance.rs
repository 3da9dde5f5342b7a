//! The suite that every runtime must pass.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use dispatch_state::{Run, RunId};
use process_runtime::{Keeper, ProcessRuntime};
use procfs::process::{FDTarget, all_processes};
use runtime::conformance::{Fixture, Order};
use runtime::{Launch, Sandbox};
use rustix::fs::{CWD, Mode};
use rustix::process::Signal;

use crate::rig::{KEEPER, Rig, launch_of, signal};

runtime::conformance_tests!(
    #[tokio::test]
    Shells { rig: Rig::new(), orders: RefCell::default(), is_confined: false }
);

mod in_a_sandbox {
    use super::*;

    runtime::conformance_tests!(
        #[tokio::test]
        Shells { rig: Rig::new(), orders: RefCell::default(), is_confined: true }
    );
}

/// Each puppet is a shell with one child, and both hold a lock on its record of starts. It reads its
/// orders from a FIFO, and leaves when that is closed.
struct Shells {
    rig: Rig,
    orders: RefCell<BTreeMap<RunId, File>>,
    is_confined: bool,
}

impl Shells {
    /// A run in a sandbox cannot see its keeper, which is the process that has a file open in the run's folder.
    fn kill_the_keeper_of(&self, run: &Run) {
        let folder = self.rig.path("runs").join(run.key());
        for process in all_processes().unwrap().flatten() {
            let is_a_keeper = process.cmdline().is_ok_and(|words| {
                words.last().is_some_and(|last| *last == *self.rig.path("runs").to_string_lossy())
            });
            let in_its_folder =
                |file: &FDTarget| matches!(file, FDTarget::Path(path) if path.starts_with(&folder));
            if is_a_keeper
                && process
                    .fd()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .any(|file| in_its_folder(&file.target))
            {
                signal(process.pid, Signal::KILL);
            }
        }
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
        let puppet = format!(
            "exec 9>> starts.{id}; flock --shared 9; setsid sleep 120 & echo >&9; exec sh < orders.{id}"
        );
        let mut command = self.rig.shell(&puppet);
        command.sandbox = self.is_confined.then(Sandbox::default);
        launch_of(&run, &command)
    }

    async fn order(&self, run: &Run, order: Order) {
        if self.is_confined && matches!(order, Order::Vanish) {
            return self.kill_the_keeper_of(run);
        }
        writeln!(&self.orders.borrow()[&run.id], "{}", order.shell_line()).unwrap();
    }

    async fn starts(&self, run: &Run) -> usize {
        self.rig.read(&format!("starts.{}", run.id)).lines().count()
    }

    async fn is_running(&self, run: &Run) -> bool {
        // By another process: a descriptor of ours could leak into a fork, and keep the lock.
        let mut flock = std::process::Command::new("flock");
        !flock
            .arg("--nonblock")
            .arg(self.rig.path(&format!("starts.{}", run.id)))
            .arg("true")
            .status()
            .unwrap()
            .success()
    }
}
