//! A runtime between a Nomad that says what a test wants, and relays that the test plays.
//!
//! Messages and answers are spelled out as JSON, so a change to what is on the wire fails here.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use dispatch_state::{Claim, DispatchState, EventId, Kind, ManualClock, NewTask, Run, View};
use runtime::{Command, Launch, Probe, Runtime, Supervisor};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::{Cluster, NomadRuntime};

pub(super) const MINUTE: Duration = Duration::from_secs(60);

pub(super) struct Rig {
    pub(super) runtime: NomadRuntime,
    pub(super) state: DispatchState,
    pub(super) run: Run,
    pub(super) launch: Launch,
    pub(super) cluster: Cluster,
    pub(super) nomad: watch::Sender<Nomad>,
    pub(super) folder: TempDir,
    clock: ManualClock,
}

#[derive(Default)]
pub(super) struct Nomad {
    /// The method, target and body of each call about one job.
    pub(super) calls: Vec<(Method, String, String)>,
    /// By the last word of the path. What is missing is an empty list.
    answers: BTreeMap<&'static str, (u16, String)>,
}

impl Rig {
    pub(super) async fn claimed(configure: impl FnOnce(&mut Cluster)) -> Self {
        let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
        let state = DispatchState::builder().clock(clock.clone());
        let state = state.open(folder.path().join("ledger.redb")).unwrap();
        let claiming = state.with_lock(|txn| {
            let task = txn.submit(NewTask::new(Kind::Command, "work").pool("big"))?.id;
            txn.claim(task, Claim::new().remote(true))
        });
        let run = claiming.await.unwrap();

        let nomad = watch::Sender::default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut access = crate::Access::new(format!("http://{}", listener.local_addr().unwrap()));
        access.namespace = Some("a b".into());
        let mut cluster = Cluster::new(access, "http://127.0.0.1:1/");
        configure(&mut cluster);
        let router = axum::Router::new().fallback(answer).with_state(nomad.clone());
        tokio::spawn(axum::serve(listener, router).into_future());

        let launch = Launch::new(run.clone(), Command::shell("make ${secret}").to_payload());
        let runtime = NomadRuntime::new(state.clone(), folder.path());
        let mut rig = Self { runtime, state, run, launch, cluster, nomad, folder, clock };
        rig.restart();
        rig
    }

    pub(super) async fn launched(configure: impl FnOnce(&mut Cluster)) -> Self {
        let rig = Self::claimed(configure).await;
        rig.launch().await;
        rig
    }

    /// Its relay is the process `first`, in the allocation `a1`, and has reported once.
    pub(super) async fn running(configure: impl FnOnce(&mut Cluster)) -> Self {
        let rig = Self::launched(configure).await;
        assert!(rig.ask("first", "a1").await["start"].is_object());
        assert!(rig.report(json!({}), b"").await["heard"].is_object());
        rig
    }

    /// Another daemon's runtime takes over.
    pub(super) fn restart(&mut self) {
        self.runtime = NomadRuntime::new(self.state.clone(), self.folder.path());
        self.runtime.reconfigure([("big".to_owned(), self.cluster.clone())]).unwrap();
    }

    /// As `restart`, with the ledger opened again too.
    pub(super) async fn reopen(&mut self) {
        self.state.close().await;
        let state = DispatchState::builder().clock(self.clock.clone());
        self.state = state.open(self.folder.path().join("ledger.redb")).unwrap();
        self.restart();
    }

    pub(super) fn calls(&self, method: Method) -> Vec<String> {
        let calls = &self.nomad.borrow().calls;
        calls.iter().filter(|call| call.0 == method).map(|call| call.1.clone()).collect()
    }

    pub(super) async fn launch(&self) {
        self.runtime.launch(self.launch.clone()).await.unwrap();
    }

    pub(super) async fn ask(&self, process: &str, allocation: &str) -> Value {
        let ask = json!({"ask": {"process": process, "allocation": allocation, "node": "one"}});
        self.send(&ask, b"").await.unwrap()
    }

    /// A report from `a1`, with these fields changed.
    pub(super) async fn report(&self, fields: Value, log: &[u8]) -> Value {
        self.send(&report(fields), log).await.unwrap()
    }

    pub(super) async fn send(&self, message: &Value, log: &[u8]) -> std::io::Result<Value> {
        let bytes = [message.to_string().as_bytes(), b"\n", log].concat();
        Ok(serde_json::from_slice(&self.runtime.hear(&self.run, bytes).await?).unwrap())
    }

    pub(super) fn nomad_says(&self, about: &'static str, status: u16, body: impl ToString) {
        self.nomad.send_modify(|nomad| _ = nomad.answers.insert(about, (status, body.to_string())));
    }

    pub(super) fn pass(&self, span: Duration) {
        self.clock.advance(span);
    }

    pub(super) async fn probe(&self) -> Probe {
        self.runtime.probe(&self.run).await
    }

    /// Has the follower look again and again, until the probe is as wanted.
    pub(super) async fn until(&self, holds: impl Fn(&Probe) -> bool) -> Probe {
        for _ in 0..6000 {
            self.runtime.remote(&self.run).wake.notify_one();
            match self.probe().await {
                probe if holds(&probe) => return probe,
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        panic!("it stays {:?}", self.probe().await);
    }

    /// The probe once the follower has acted on what Nomad says now, or has ended the run.
    pub(super) async fn after_a_look(&self) -> Probe {
        let enough = self.nomad.borrow().calls.len() + 5;
        let is_over = |probe: &Probe| matches!(probe, Probe::Gone | Probe::Exited(_));
        self.until(|probe| is_over(probe) || self.nomad.borrow().calls.len() >= enough).await
    }

    pub(super) async fn log(&self) -> String {
        let (mut text, mut offset) = (Vec::new(), 0);
        loop {
            let chunk = self.runtime.log(&self.run, offset, 1 << 20).await.unwrap();
            if chunk.bytes.is_empty() {
                return String::from_utf8(text).unwrap();
            }
            text.extend(chunk.bytes);
            offset = chunk.next;
        }
    }

    /// The events since the claim.
    pub(super) fn describe(&self) -> Vec<&'static str> {
        let events = self.state.snapshot().unwrap().events(None, EventId::new(2), 100).unwrap();
        events.iter().map(|event| event.kind.name()).collect()
    }
}

pub(super) fn report(fields: Value) -> Value {
    let mut report = json!({
        "allocation": "a1", "progress": 0, "every": {"secs": 2, "nanos": 0},
        "log_from": 0, "log_offset": 0, "log_length": 0, "outcome": null,
    });
    report.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"report": report})
}

/// A list with `a1` alone. `task` is its state and last event, as its node has reported them.
pub(super) fn allocation(desired: &str, status: &str, task: Option<(&str, &str)>) -> Value {
    let states = task.map(|(state, message)| {
        let events = json!([
            {"Type": "Driver Failure", "DisplayMessage": message},
            {"Type": "Not Restarting", "DisplayMessage": "Error was unrecoverable"},
        ]);
        json!({"run": {"State": state, "Events": events}})
    });
    json!([{
        "ID": "a1", "NodeName": "one", "CreateIndex": 7,
        "DesiredStatus": desired, "ClientStatus": status, "TaskStates": states,
    }])
}

async fn answer(
    State(nomad): State<watch::Sender<Nomad>>,
    method: Method,
    target: Uri,
    body: String,
) -> (StatusCode, String) {
    let is_a_listing = target.query().unwrap().starts_with("prefix=");
    let about = if is_a_listing { "listing" } else { target.path().rsplit('/').next().unwrap() };
    let (status, answer) = nomad.borrow().answers.get(about).cloned().unwrap_or((200, "[]".into()));
    if !is_a_listing {
        nomad.send_modify(|nomad| nomad.calls.push((method, target.to_string(), body)));
    }
    (StatusCode::from_u16(status).unwrap(), answer)
}
