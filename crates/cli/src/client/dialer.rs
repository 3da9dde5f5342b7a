//! Getting a connection: when to start a daemon, when to wait for one, and when to give up.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use http_client::Connection;
use tokio::net::UnixStream;

use super::autostart;
use super::remote::Remote;
use crate::error::{Error, Result};
use crate::home::{Home, enclosing_run_token};
use crate::terminal;

/// How long a daemon may take to start, or to come back for a request that it dropped.
const MAX_START: Duration = Duration::from_secs(120);
/// How long a run, or a command that follows work, waits for a daemon.
const MAX_ABSENCE: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a service manager has to restart a crashed daemon before a follower does.
const RESTART_GRACE: Duration = Duration::from_secs(1);
/// How long a command waits before it says that it does.
pub(super) const NOTE_AFTER: Duration = Duration::from_secs(3);
const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(200);

/// How far a client has come with its daemon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Fresh,
    Connected,
    Following,
}

/// Opens connections to one home's daemon.
pub(super) struct Dialer {
    pub(super) home: Home,
    pub(super) remote: Option<Remote>,
    pub(super) stage: Cell<Stage>,
}

impl Dialer {
    pub(super) fn new(home: Home) -> Self {
        Self { remote: Remote::of_enclosing_run(&home), home, stage: Cell::new(Stage::Fresh) }
    }

    /// The token that every request bears, from a node or a sandbox.
    pub(super) fn token(&self) -> Option<String> {
        let is_confined = self.home.folder().ends_with(runtime::Sandbox::SOCKET_FOLDER);
        self.remote
            .as_ref()
            .map(|remote| remote.token.clone())
            .or_else(|| is_confined.then(enclosing_run_token)?)
    }

    /// Connects to the daemon, after starting one or waiting for one if that is called for.
    pub(super) async fn connect(&self) -> Result<Connection> {
        if let Some(remote) = &self.remote {
            return remote.connect(MAX_ABSENCE).await;
        }
        let (began, stage) = (Instant::now(), self.stage.get());
        let (mut delay, mut noted) = (FIRST_POLL, false);
        let folder = self.home.folder().display();
        loop {
            let refusal = match self.dial().await {
                Ok(stream) => {
                    if stage == Stage::Fresh {
                        self.stage.set(Stage::Connected);
                    }
                    return Ok(stream);
                }
                Err(error) => match error.kind() {
                    kind @ (ErrorKind::NotFound | ErrorKind::ConnectionRefused) => kind,
                    ErrorKind::NotADirectory => ErrorKind::NotFound,
                    _ => {
                        return Err(Error::cannot(format!("reach the daemon of `{folder}`"))(
                            error,
                        ));
                    }
                },
            };
            // A daemon started from inside a run would be ended with that run's tree.
            let in_run = enclosing_run_token().is_some();
            let patient = in_run || stage == Stage::Following;
            if began.elapsed() > if patient { MAX_ABSENCE } else { MAX_START } {
                return Err(Error::Unreachable(format!(
                    "no daemon answers on `{}`",
                    self.home.socket().display()
                )));
            }
            // A daemon that leaves on purpose removes its socket; one that crashes cannot.
            let crashed =
                refusal == ErrorKind::ConnectionRefused && began.elapsed() > RESTART_GRACE;
            if !in_run && (crashed || stage != Stage::Following) && self.home.daemon_pid().is_none()
            {
                match self.home.must_not_be_embedded() {
                    Ok(()) if autostart::is_allowed() => autostart::start(&self.home).await?,
                    _ if stage != Stage::Fresh => {}
                    Err(embedded) => return Err(embedded),
                    Ok(()) => {
                        return Err(Error::Unreachable(format!(
                            "no daemon is running on `{folder}`, and DOGWATCH_AUTOSTART is off; start one with `dogwatch serve`"
                        )));
                    }
                }
            }
            if began.elapsed() > NOTE_AFTER && !std::mem::replace(&mut noted, true) {
                terminal::note(format_args!("waiting for the daemon of `{folder}`"));
            }
            tokio::time::sleep(delay).await;
            delay = LONGEST_POLL.min(delay * 2);
        }
    }

    /// Tries the home's socket once.
    pub(super) async fn dial(&self) -> io::Result<Connection> {
        let stream = self.home.layout().connect()?;
        stream.set_nonblocking(true)?;
        Connection::over(UnixStream::from_std(stream)?).await.map_err(io::Error::other)
    }
}
