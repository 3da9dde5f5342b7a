//! The HTTP client on a home's socket, or from a cluster's node on TCP. It outlasts a daemon that dies or restarts.

mod autostart;
mod dialer;
mod events;
mod log;
mod remote;

use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use dispatch_state::TaskId;
use http_client::{Bytes, Connection, Incoming, Method, Request, Response, header};
use process_runtime::ProcessLimits;
use serde::Serialize;
use serde::de::DeserializeOwned;
use server::api::{Daemon, ErrorBody, Overview, Problem, Shutdown, Task};

use dialer::{Dialer, NOTE_AFTER, Stage};
pub(crate) use events::EventStream;
pub(crate) use log::{LogCursor, Piece};

use crate::error::{Error, Result};
use crate::home::{Home, enclosing_run_token};
use crate::terminal;

/// How often in a row a request is sent again, each time to a daemon that took it and then failed.
const MAX_RESENDS: u32 = 20;
const RESEND_DELAY: Duration = Duration::from_millis(50);
/// A request that was held this long had a working daemon, so its loss starts a new count.
const HEALTHY_AFTER: Duration = Duration::from_secs(2);
/// How long a daemon may take to make way for another.
const MAX_REPLACEMENT: Duration = Duration::from_secs(30);

/// Talks to one home's daemon, over a new connection for each request.
pub(crate) struct Client {
    dialer: Dialer,
}

/// A request, kept whole so that it can be sent again.
pub(crate) struct Call {
    method: Method,
    target: String,
    body: Bytes,
    bearer: Option<String>,
    repeatable: bool,
}

/// Why one try gave no answer to pass on.
enum SendError {
    /// The daemon did not act.
    ShuttingDown,
    /// The daemon may have acted.
    Unknown(String),
    Final(Error),
}

impl Call {
    /// `path` is below `/v1`.
    pub(crate) fn get(path: &str) -> Self {
        let (target, body) = (format!("/v1{path}"), Bytes::new());
        Self { method: Method::GET, target, body, bearer: None, repeatable: true }
    }

    pub(crate) fn query(path: &str, query: &impl Serialize) -> Result<Self> {
        let query = serde_urlencoded::to_string(query).map_err(Error::cannot("write the query"))?;
        Ok(Self::get(&format!("{path}?{query}")))
    }

    pub(crate) fn post(path: &str, body: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_vec(body).map_err(Error::cannot("write the request"))?.into();
        Ok(Self { method: Method::POST, body, repeatable: false, ..Self::get(path) })
    }

    pub(crate) fn patch(path: &str, body: &impl Serialize) -> Result<Self> {
        Ok(Self { method: Method::PATCH, ..Self::post(path, body)? })
    }

    pub(crate) fn delete(path: &str) -> Self {
        Self { method: Method::DELETE, repeatable: false, ..Self::get(path) }
    }

    /// Says that acting on it twice does no more than acting on it once.
    pub(crate) fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    pub(crate) fn bearer(self, token: String) -> Self {
        Self { bearer: Some(token), ..self }
    }
}

impl Client {
    pub(crate) fn new(home: Home) -> Self {
        Self { dialer: Dialer::new(home) }
    }

    pub(crate) fn home(&self) -> &Home {
        &self.dialer.home
    }

    /// Sends a request, and reads its JSON answer.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        decode(self.fetch(&call).await?.body())
    }

    pub(crate) async fn task(&self, id: TaskId) -> Result<Task> {
        self.ask(Call::get(&format!("/tasks/{id}"))).await
    }

    pub(crate) async fn overview(&self) -> Result<Overview> {
        self.ask(Call::get("/status")).await
    }

    /// From now on this client waits out a daemon's absence, and never undoes a `shutdown`.
    pub(crate) async fn follow(&self) -> Result<()> {
        // From a node or a sandbox there is no daemon to start, and the token would not reach that route.
        if self.dialer.stage.get() == Stage::Fresh && self.dialer.token().is_none() {
            self.ask::<Daemon>(Call::get("/daemon")).await?;
        }
        self.outlast_the_daemon();
        Ok(())
    }

    /// Like [`follow`](Self::follow), but does not first make sure that a daemon runs.
    pub(crate) fn outlast_the_daemon(&self) {
        self.dialer.stage.set(Stage::Following);
    }

    /// Sends a request if a daemon listens just now, and neither starts one nor waits for one.
    pub(crate) async fn ask_if_running<T: DeserializeOwned>(&self, call: Call) -> Option<T> {
        let response = exchange(self.dialer.dial().await.ok()?, &call, &self.dialer).await.ok()?;
        decode(&whole(response.into_body()).await.ok()?).ok()
    }

    /// Has an autostarted daemon leave if it inherited limits that would hold this caller's task back.
    /// The next request starts another, which adopts its runs.
    pub(crate) async fn replace_a_limited_daemon(&self, own: &ProcessLimits) -> Result<()> {
        let daemon = self.home().daemon_pid().filter(|pid| *pid > 0);
        let limits = daemon.and_then(|pid| ProcessLimits::of(pid.try_into().ok()?).ok());
        // All of our limits must be at least the daemon's. Otherwise two callers with different
        // limits would keep replacing each other's daemon.
        let is_limited =
            limits.is_some_and(|theirs| own.beyond(&theirs).is_some() && own.covers(&theirs));
        if !is_limited || !autostart::is_allowed() || enclosing_run_token().is_some() {
            return Ok(());
        }
        let request = Call::post("/shutdown", &Shutdown { drain: false, replace: true })?;
        if self.ask_if_running::<Daemon>(request).await.is_some() {
            let began = Instant::now();
            while self.home().daemon_pid() == daemon && began.elapsed() < MAX_REPLACEMENT {
                tokio::time::sleep(RESEND_DELAY / 10).await;
            }
        }
        Ok(())
    }

    /// Says so if `--config` names another file than the running daemon reads.
    pub(crate) async fn warn_of_an_ignored_config(&self) {
        let Some(named) = self.dialer.home.named_config() else { return };
        let asking = self.ask_if_running::<Daemon>(Call::get("/daemon"));
        let Ok(Some(Daemon { config: Some(used), .. })) =
            tokio::time::timeout(NOTE_AFTER, asking).await
        else {
            return;
        };
        let used = Path::new(used.as_os_str());
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        if real(used) != real(named) {
            terminal::note(format_args!(
                "--config is ignored: a daemon is running with `{}`; `dogwatch shutdown` ends it",
                used.display()
            ));
        }
    }

    async fn fetch(&self, call: &Call) -> Result<Response<Bytes>> {
        self.send_with_retries(call, async |response| {
            let (head, body) = response.into_parts();
            Ok(Response::from_parts(head, whole(body).await?.into()))
        })
        .await
    }

    /// Sends until a success has been `read`, or sending again would be unsafe or pointless.
    async fn send_with_retries<T>(
        &self,
        call: &Call,
        read: impl AsyncFn(Response<Incoming>) -> Result<T, SendError>,
    ) -> Result<T> {
        let mut resends = 0;
        loop {
            let connection = self.dialer.connect().await?;
            let sent = Instant::now();
            let trying = async { read(exchange(connection, call, &self.dialer).await?).await };
            let cause = match trying.await {
                Ok(answer) => return Ok(answer),
                Err(SendError::Final(error)) => return Err(error),
                Err(SendError::ShuttingDown) => "it is shutting down".into(),
                Err(SendError::Unknown(cause)) if call.repeatable => cause,
                Err(SendError::Unknown(cause)) => return Err(unanswered(&cause)),
            };
            resends = if sent.elapsed() > HEALTHY_AFTER { 1 } else { resends + 1 };
            if resends > MAX_RESENDS {
                return Err(unanswered(&cause));
            }
            tokio::time::sleep(RESEND_DELAY * resends).await;
        }
    }
}

/// Makes an id by which the daemon recognises a request that is sent twice.
/// It begins with the time, because the ledger stores ascending keys much faster.
pub(crate) fn request_id() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    format!("{now:016x}{:016x}", fastrand::u64(..))
}

impl From<http_client::Error> for SendError {
    fn from(error: http_client::Error) -> Self {
        Self::Unknown(error.to_string())
    }
}

async fn exchange(
    mut connection: Connection,
    call: &Call,
    dialer: &Dialer,
) -> Result<Response<Incoming>, SendError> {
    let remote = dialer.remote.as_ref();
    let base = remote.map_or_else(|| "http://localhost".into(), |remote| remote.url.to_string());
    let mut request = Request::builder()
        .method(&call.method)
        .uri(format!("{}{}", base.trim_end_matches('/'), call.target))
        .header(header::CONTENT_TYPE, "application/json");
    if let Some(token) = call.bearer.clone().or_else(|| dialer.token()) {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    let request = request.body(call.body.clone());
    let request = request.map_err(Error::cannot("write the request")).map_err(SendError::Final)?;

    // The daemon holds some requests for as long as the caller waits.
    let response = connection.send(request, Duration::MAX).await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = whole(response.into_body()).await?;
    let ErrorBody { error: mut problem } = decode(&body).map_err(|error| match remote {
        Some(_) if status.is_server_error() => {
            SendError::Unknown(format!("its proxy answers {status}"))
        }
        _ => SendError::Final(error),
    })?;
    Err(match problem.code.as_str() {
        Problem::SHUTTING_DOWN => SendError::ShuttingDown,
        Problem::OUTCOME_UNKNOWN => SendError::Unknown(problem.message),
        _ => {
            // This program sends no field that its own release does not know.
            if problem.message.contains("unknown field `") {
                problem.message +=
                    "; the daemon is of an older release, and `dogwatch shutdown` ends it";
            }
            SendError::Final(Error::Refused { status, problem })
        }
    })
}

async fn whole(body: Incoming) -> Result<Vec<u8>, SendError> {
    Ok(http_client::read_body(body, usize::MAX, Duration::MAX).await?)
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        Error::Failed(format!(
            "cannot read the daemon's answer: {error}; if it is of another release, run `dogwatch shutdown`"
        ))
    })
}

fn unanswered(cause: &str) -> Error {
    Error::Unreachable(format!(
        "the daemon gave no answer ({cause}), and may or may not have acted; `dogwatch events` tells"
    ))
}
