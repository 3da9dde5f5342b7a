//! A stand-in for Nomad, whose jobs are simulated relays. Each speaks as a real one does, over a new
//! connection for every message.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::routing::post;
use http_client::{Bytes, Connection, Request, read_body};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{MissedTickBehavior, interval_at, sleep, timeout};

/// The default of `report_every`.
pub(crate) const GAP: Duration = Duration::from_secs(2);
/// As in a real relay. The kernel would back off for minutes from a queue that overflows.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const LINE: &str = "a line of about the length that a build or an agent prints, again and again\n";

pub(crate) struct Cluster {
    pub(crate) daemon: SocketAddr,
    pub(crate) started: AtomicUsize,
    /// Whether every report brings a line of log, and not only progress.
    pub(crate) is_printing: AtomicBool,
    pub(crate) must_finish: AtomicBool,
    /// How long each report has taken, or `None` if it failed.
    pub(crate) reports: Mutex<Vec<Option<Duration>>>,
}

impl Cluster {
    /// Gives it with the address of its API.
    pub(crate) async fn start(daemon: SocketAddr) -> (Arc<Self>, SocketAddr) {
        let cluster = Arc::new(Self {
            daemon,
            started: AtomicUsize::new(0),
            is_printing: AtomicBool::new(false),
            must_finish: AtomicBool::new(false),
            reports: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let pending = async || r#"[{"Status":"pending"}]"#;
        let router = axum::Router::new()
            .route("/v1/jobs", post(register))
            .route("/v1/job/{id}/evaluations", axum::routing::get(pending))
            .fallback(async || "[]");
        tokio::spawn(axum::serve(listener, router.with_state(cluster.clone())).into_future());
        (cluster, address)
    }

    /// The body of a successful answer.
    pub(crate) async fn exchange(&self, request: Request<String>) -> Option<Bytes> {
        let connecting = timeout(CONNECT_WITHIN, TcpStream::connect(self.daemon));
        let mut connection = Connection::over(connecting.await.ok()?.ok()?).await.ok()?;
        let answer = connection.send(request.map(Into::into), Duration::MAX).await.ok()?;
        let is_success = answer.status().is_success();
        let body = read_body(answer.into_body(), usize::MAX, Duration::MAX).await.ok()?;
        is_success.then(|| body.into())
    }

    async fn send(&self, token: &str, message: Value, log: &str) -> Option<Value> {
        let request = request("POST", "/v1/run/relay", token, format!("{message}\n{log}"));
        serde_json::from_slice(&self.exchange(request).await?).ok()
    }

    async fn relay(self: Arc<Self>, token: String) {
        let ask = json!({"ask": {"process": "p", "allocation": "a", "node": "simulated"}});
        while !self.send(&token, ask.clone(), "").await.is_some_and(|it| it["start"].is_object()) {
            sleep(GAP).await;
        }
        // Real runs start at all times, so their reports do not come in step.
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let phase = GAP.mul_f64((number as f64 * 0.618_034).fract());
        let mut ticks = interval_at(tokio::time::Instant::now() + phase, GAP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut log_end = 0;
        for progress in 1_u64.. {
            ticks.tick().await;
            let exit = json!({"exited": {"code": 0, "result": {"Ok": "42"}}});
            let report = json!({"report": {
                "allocation": "a", "progress": progress, "every": GAP,
                "log_from": log_end, "log_offset": log_end, "log_length": log_end,
                "outcome": self.must_finish.load(Ordering::Relaxed).then_some(exit),
            }});
            let log = if self.is_printing.load(Ordering::Relaxed) { LINE } else { "" };
            let sent = Instant::now();
            let answer = self.send(&token, report, log).await;
            self.reports.lock().unwrap().push(answer.as_ref().map(|_| sent.elapsed()));
            match answer {
                Some(answer) if answer == "leave" => return,
                Some(answer) => log_end = answer["heard"]["log_end"].as_u64().unwrap(),
                None => {}
            }
        }
    }
}

pub(crate) fn request(method: &str, path: &str, token: &str, body: String) -> Request<String> {
    let head = Request::builder().method(method).uri(path).header("host", "localhost");
    let head =
        head.header("connection", "close").header("authorization", format!("Bearer {token}"));
    head.body(body).unwrap()
}

async fn register(State(cluster): State<Arc<Cluster>>, job: Bytes) -> &'static str {
    let job: Value = serde_json::from_slice(&job).unwrap();
    let token = &job["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]["DOGWATCH_RUN_TOKEN"];
    tokio::spawn(cluster.relay(token.as_str().unwrap().into()));
    "{}"
}
