//! Getting a connection: when to start a daemon, when to wait for one, and when to give up.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use http_client::Connection;
use server::api::Daemon;
use tokio::net::UnixStream;

use super::{Call, Client, autostart};
use crate::error::{Error, Result};
use crate::home::enclosing_run_token;
use crate::terminal;

/// How long a daemon may take to start, or to come back for a request that it dropped.
const MAX_START: Duration = Duration::from_secs(120);
/// How long a run, or a command that follows work, waits for a daemon.
const MAX_ABSENCE: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a service manager has to restart a crashed daemon before a follower does.
const RESTART_GRACE: Duration = Duration::from_secs(1);
const NOTE_AFTER: Duration = Duration::from_secs(3);
const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(200);

/// How far a client has come with its daemon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Fresh,
    Connected,
    Following,
}

impl Client {
    /// From now on this client waits out a daemon's absence, and never undoes a `shutdown`.
    pub(crate) async fn follow(&self) -> Result<()> {
        // From a node there is no daemon to start, and the token would not reach that route.
        if self.stage.get() == Stage::Fresh && self.remote.is_none() {
            self.ask::<Daemon>(Call::get("/daemon")).await?;
        }
        self.stage.set(Stage::Following);
        Ok(())
    }

    /// Sends a request if a daemon listens just now, and neither starts one nor waits for one.
    pub(crate) async fn ask_if_running<T: serde::de::DeserializeOwned>(
        &self,
        call: Call,
    ) -> Option<T> {
        let response = super::exchange(self.dial().await.ok()?, &call, None).await.ok()?;
        super::decode(&super::whole(response.into_body()).await.ok()?).ok()
    }

    /// Says so if `--config` names another file than the running daemon reads.
    pub(crate) async fn warn_of_an_ignored_config(&self) {
        let Some(named) = self.home.named_config() else { return };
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
            if !in_run && (crashed || stage != Stage::Following) && self.home.tenant().is_none() {
                if autostart::is_allowed() {
                    autostart::start(&self.home).await?;
                } else if stage == Stage::Fresh {
                    return Err(Error::Unreachable(format!(
                        "no daemon is running on `{folder}`, and DOGWATCH_AUTOSTART is off; start one with `dogwatch serve`"
                    )));
                }
            }
            if began.elapsed() > NOTE_AFTER && !std::mem::replace(&mut noted, true) {
                terminal::note(format_args!("waiting for the daemon of `{folder}`"));
            }
            tokio::time::sleep(delay).await;
            delay = LONGEST_POLL.min(delay * 2);
        }
    }

    async fn dial(&self) -> io::Result<Connection> {
        let stream = self.home.at_socket(|path| std::os::unix::net::UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        Connection::over(UnixStream::from_std(stream)?).await.map_err(io::Error::other)
    }
}
