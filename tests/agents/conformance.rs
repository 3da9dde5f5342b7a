//! The suite that every runtime must pass, with the binary as the keeper.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use agents::{Agent, AgentRuntime};
use dispatch_state::{Run, RunId};
use process_runtime::{Keeper, ProcessRuntime};
use runtime::conformance::{Fixture, Order};
use runtime::{Launch, Prompt};
use rustix::fs::{CWD, Mode};
use rustix::process::Pid;

use crate::support::{BINARY, Scratch, is_alive};

runtime::conformance_tests!(
    #[tokio::test]
    Puppets { scratch: Scratch::new(), orders: RefCell::default() }
);

/// The agent is a shell, and its prompt tells it to take its orders from a FIFO.
struct Puppets {
    scratch: Scratch,
    orders: RefCell<BTreeMap<RunId, File>>,
}

impl Fixture for Puppets {
    type Runtime = AgentRuntime;

    async fn open(&self) -> Arc<AgentRuntime> {
        let processes = ProcessRuntime::builder(self.scratch.path("runs"), Keeper::at(BINARY));
        Arc::new(AgentRuntime::new(
            Arc::new(processes.build().unwrap()),
            [("shell".into(), Agent::command(["sh"]))],
        ))
    }

    async fn prepare(&self) -> Launch {
        let mut run = dispatch_state::testing::run(self.orders.borrow().len() as u64 + 1);
        run.agent = Some("shell".into());
        let id = run.id;
        let fifo = self.scratch.path(format!("orders.{id}"));
        rustix::fs::mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
        self.orders
            .borrow_mut()
            .insert(id, File::options().read(true).write(true).open(fifo).unwrap());

        let mut prompt = Prompt::new(format!("echo $$ >> starts.{id}; exec sh < orders.{id}"));
        prompt.cwd = Some(self.scratch.path("").into());
        let mut launch = Launch::new(run, prompt.to_payload());
        // These mark it as the scratch's, which ends it.
        for (name, value) in self.scratch.program("sh").get_envs() {
            launch.environment.set(name, value.unwrap());
        }
        launch
    }

    async fn order(&self, run: &Run, order: Order) {
        let print = |bytes: &[u8]| {
            format!(
                "printf '{}'",
                bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>()
            )
        };
        let line = match order {
            // Standard output would be its answer.
            Order::Print(bytes) => print(&bytes) + " >&2",
            Order::Succeed(None) => "exit".into(),
            Order::Succeed(Some(output)) => {
                print(output.as_str().as_bytes()) + " > \"$DOGWATCH_OUTPUT\"; exit"
            }
            Order::Fail => "exit 3".into(),
            Order::Vanish => "kill -9 $PPID".into(),
        };
        writeln!(&self.orders.borrow()[&run.id], "{line}").unwrap();
    }

    async fn starts(&self, run: &Run) -> usize {
        self.scratch.read(&format!("starts.{}", run.id)).lines().count()
    }

    async fn is_running(&self, run: &Run) -> bool {
        let starts = self.scratch.read(&format!("starts.{}", run.id));
        starts.lines().any(|pid| is_alive(Pid::from_raw(pid.parse().unwrap()).unwrap()))
    }
}
