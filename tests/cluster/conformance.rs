//! The suite that every runtime must pass, with real relays and keepers on a real Nomad.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use dispatch_state::{Claim, DispatchState, Kind, NewTask, Run, RunId, View};
use nomad_runtime::NomadRuntime;
use runtime::conformance::{Fixture, Order};
use runtime::{Command, Launch, Runtime};
use rustix::fs::{CWD, Mode};
use rustix::process::Pid;
use tempfile::TempDir;

use crate::rig::{Access, Cluster};
use crate::support::is_alive;

const POOL: &str = "cluster";

runtime::conformance_tests!(
    #[tokio::test]
    Nodes::new().await;
    ignored = "needs Nomad: cargo xtask cluster-test"
);

/// Each puppet is a shell with one child, which reads its orders from a FIFO.
struct Nodes {
    access: Access,
    url: String,
    desk: Desk,
    orders: RefCell<BTreeMap<RunId, File>>,
    folder: TempDir,
}

/// Where relays call. While no runtime is open, it answers as a proxy does whose daemon is away.
#[derive(Clone)]
struct Desk {
    state: DispatchState,
    open: Arc<Mutex<Weak<NomadRuntime>>>,
}

impl Nodes {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let state = DispatchState::open(folder.path().join("ledger.redb")).unwrap();
        let desk = Desk { state, open: Arc::default() };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(relay).with_state(desk.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { access: Cluster::shared().access(), url, desk, orders: RefCell::default(), folder }
    }

    fn settings(&self) -> nomad_runtime::Cluster {
        let mut cluster = nomad_runtime::Cluster::new(
            nomad_runtime::Access::new(&self.access.address),
            &self.url,
        );
        cluster.access.token = Some(self.access.token.clone());
        cluster.access.ca_cert = Some(self.access.ca.clone());
        cluster.access.namespace = Some(self.access.namespace.clone());
        cluster.program = env!("CARGO_BIN_EXE_dogwatch").into();
        (cluster.cpu_mhz, cluster.memory_mib, cluster.disk_mib) = (50, 64, 10);
        cluster.report_every = Duration::from_millis(100);
        cluster
    }

    /// One line for each start, with its two pids.
    fn record(&self, run: &Run) -> String {
        fs::read_to_string(self.folder.path().join(format!("starts.{}", run.id)))
            .unwrap_or_default()
    }
}

/// A relay would wait for ever for its daemon.
impl Drop for Nodes {
    fn drop(&mut self) {
        let cluster = Cluster::shared();
        for job in cluster.jobs(&self.access) {
            cluster.purge(&self.access, &job);
        }
    }
}

impl Fixture for Nodes {
    type Runtime = NomadRuntime;

    /// Only one daemon can be at an address, so callers share a runtime until the last drops it.
    async fn open(&self) -> Arc<NomadRuntime> {
        let mut open = self.desk.open.lock().unwrap();
        let runtime = open.upgrade().unwrap_or_else(|| {
            let runtime = NomadRuntime::new(self.desk.state.clone(), self.folder.path());
            runtime.reconfigure([(POOL.to_owned(), self.settings())]).unwrap();
            Arc::new(runtime)
        });
        *open = Arc::downgrade(&runtime);
        runtime
    }

    async fn prepare(&self) -> Launch {
        let claiming = self.desk.state.with_lock(|txn| {
            let task = txn.submit(NewTask::new(Kind::Command, "puppet").pool(POOL))?.id;
            txn.claim(task, Claim::new().remote(true))
        });
        let run = claiming.await.unwrap();
        let (id, folder) = (run.id, self.folder.path());
        let fifo = folder.join(format!("orders.{id}"));
        rustix::fs::mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
        self.orders
            .borrow_mut()
            .insert(id, File::options().read(true).write(true).open(fifo).unwrap());
        let puppet = format!("setsid sleep 120 & echo $$ $! >> starts.{id}; exec sh < orders.{id}");
        Launch::new(run, Command::shell(puppet).cwd(folder).to_payload())
    }

    async fn order(&self, run: &Run, order: Order) {
        writeln!(&self.orders.borrow()[&run.id], "{}", order.shell_line()).unwrap();
    }

    async fn record_death(&self, run: &Run) {
        let run = run.id;
        self.desk.state.with_lock(move |txn| txn.confirm_dead(run)).await.unwrap();
    }

    async fn starts(&self, run: &Run) -> usize {
        self.record(run).lines().count()
    }

    async fn is_running(&self, run: &Run) -> bool {
        let record = self.record(run);
        record.split_whitespace().any(|pid| is_alive(Pid::from_raw(pid.parse().unwrap()).unwrap()))
    }
}

async fn relay(
    State(desk): State<Desk>,
    head: HeaderMap,
    message: Bytes,
) -> Result<Vec<u8>, StatusCode> {
    let token = head["authorization"].to_str().unwrap().trim_start_matches("Bearer ");
    let run = desk.state.snapshot().unwrap().run_of(token.parse().unwrap()).unwrap();
    let open = desk.open.lock().unwrap().upgrade();
    // A clone, which does not keep the daemon open for the next `open`.
    let runtime = open.map(|runtime| (*runtime).clone()).ok_or(StatusCode::BAD_GATEWAY)?;
    Ok(runtime.hear(&run, message.into()).await.unwrap())
}
