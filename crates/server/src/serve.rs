//! Listening, and leaving off.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dispatch_state::EventId;
use dispatcher::Dispatcher;
use runtime::Archive;
use service::{Folder, Retention, Service};
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use worktrees::Worktrees;

use crate::caller::{Confined, Peer};
use crate::context::{Api, Context, Leave};
use crate::routes;
use crate::tcp::{self, Tcp};

/// How long requests in hand may take to finish, so that a stalled reader cannot hold up the end.
const CLOSING_GRACE: Duration = Duration::from_secs(5);

/// Serves the HTTP API and the board.
pub struct Server(Api);

impl Server {
    /// Makes a server for a service. It is not listening yet. It becomes the ledger's observer, for
    /// `/metrics`.
    pub fn for_service(service: Service) -> Self {
        Self(Arc::new(Context::new(service)))
    }

    /// Makes a server for a dispatcher whose runtimes you have stacked yourself.
    pub fn new(dispatcher: Dispatcher) -> Self {
        Self::for_service(dispatcher.into())
    }

    /// Tells clients that the settings come from this file.
    #[must_use]
    #[doc(hidden)]
    pub fn config_file(mut self, path: PathBuf) -> Self {
        Arc::make_mut(&mut self.0).config = Some(path.into());
        self
    }

    /// Tells clients why the latest reload of the settings was refused, or that it was not.
    #[doc(hidden)]
    pub fn set_config_error(&self, error: Option<String>) {
        self.0.config_error.send_replace(error);
    }

    /// Passes clients' requests to read the config again on to this channel.
    #[must_use]
    #[doc(hidden)]
    pub fn reloads(mut self, reloads: tokio::sync::mpsc::UnboundedSender<crate::Reload>) -> Self {
        Arc::make_mut(&mut self.0).reloads = Some(reloads);
        self
    }

    /// Lets a client ask it to leave, so as to start another in its place.
    #[must_use]
    #[doc(hidden)]
    pub fn replaceable(mut self, is_replaceable: bool) -> Self {
        Arc::make_mut(&mut self.0).is_replaceable = is_replaceable;
        self
    }

    /// True if it was asked to leave only so that another could take its place.
    #[doc(hidden)]
    pub fn is_being_replaced(&self) -> bool {
        *self.0.leave.borrow() == Leave::ForASuccessor
    }

    /// Lets tasks ask for a worktree. The dispatcher must run its commands on a
    /// [`WorktreeRuntime`](worktrees::WorktreeRuntime) with these same worktrees.
    #[must_use]
    pub fn worktrees(mut self, worktrees: Worktrees) -> Self {
        Arc::make_mut(&mut self.0).service = self.0.service.clone().with_worktrees(worktrees);
        self
    }

    /// Lets clean-ups remove logs from here.
    #[must_use]
    pub fn logs(mut self, archive: impl Archive + 'static) -> Self {
        Arc::make_mut(&mut self.0).service = self.0.service.clone().with_logs(archive);
        self
    }

    /// Serves on TCP too, from when `tcp` listens.
    #[must_use]
    pub fn tcp(mut self, tcp: Tcp) -> Self {
        Arc::make_mut(&mut self.0).tcp = Some(tcp);
        self
    }

    /// Has `/metrics` count the events after this one, and not only those since [`new`](Self::new).
    /// Restart recovery may have ruled before there was a server.
    #[must_use]
    #[doc(hidden)]
    pub fn count_events_after(self, event: EventId) -> Self {
        self.0.metrics.count_events_after(event);
        self
    }

    /// From now on, removes what is past these ages while it serves. A server made by
    /// [`new`](Self::new) removes nothing until then.
    pub fn set_retention(&self, retention: Retention) {
        self.0.service.set_retention(retention);
    }

    /// Answers requests until `until` resolves. It then breaks off waits and streams, which their
    /// clients can resume elsewhere, and finishes the other requests in hand.
    pub async fn serve(&self, listener: UnixListener, until: impl Future<Output = ()>) {
        let api = self.0.clone();
        api.closing.send_replace(false);
        let router = routes::router(&api);
        let on_socket = async |listener: UnixListener, router: axum::Router| {
            let closing = api.clone();
            let service = router.into_make_service_with_connect_info::<Peer>();
            let serving = axum::serve(listener, service)
                .with_graceful_shutdown(async move { closing.closed().await });
            // On a worker, which can answer what it accepts without waking another thread. axum
            // handles every error of its own, and always ends with `Ok`.
            JoinSet::from_iter([serving.into_future()]).join_all().await;
        };
        let for_sandboxes = async {
            match api.service.folder_for_sandboxes().map(|folder| folder.listen()) {
                Some(Ok(listener)) => {
                    on_socket(listener, router.clone().layer(axum::Extension(Confined))).await
                }
                Some(Err(error)) => {
                    logger::warn!(%error, "runs in a sandbox cannot reach the daemon")
                }
                None => {}
            }
        };
        let serving = async {
            tokio::join!(
                on_socket(listener, router.clone()),
                for_sandboxes,
                tcp::serve(&api, router.clone())
            )
        };
        let deadline = async {
            until.await;
            api.closing.send_replace(true);
            tokio::time::sleep(CLOSING_GRACE).await;
        };
        tokio::select! {
            _ = serving => {}
            () = api.service.enforce_retention() => {}
            () = deadline => logger::warn!("some requests were still unfinished at the end"),
        }
    }

    /// Serves the folder of its ledger as a home, so that `dogwatch --home FOLDER` and its `ui` work
    /// on this program. It returns once the dispatcher has stopped, or `dogwatch shutdown` has asked
    /// for that. Shut the dispatcher down then.
    ///
    /// ```no_run
    /// # async fn example(dispatcher: dispatcher::Dispatcher) -> std::io::Result<()> {
    /// server::Server::new(dispatcher.clone()).serve_home().await?;
    /// dispatcher.shutdown().await;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// When the ledger's file is not named `ledger.redb`, or the socket cannot be made beside it.
    pub async fn serve_home(mut self) -> io::Result<()> {
        let dispatcher = self.0.dispatcher().clone();
        let ledger = dispatcher.state().path();
        let folder = ledger.and_then(Path::parent).map(Folder::new);
        let folder = folder.filter(|folder| Some(&*folder.ledger()) == ledger);
        let folder =
            folder.ok_or_else(|| io::Error::other("a home's ledger is named `ledger.redb`"))?;
        let occupied =
            || io::Error::other(format!("`{}` is served already", folder.path().display()));
        let _lock = folder.occupy()?.ok_or_else(occupied)?;
        dispatcher::mark_as_embedded(dispatcher.state());
        Arc::make_mut(&mut self.0).tcp.get_or_insert_with(|| Tcp::new(folder.token()));
        let until = async {
            tokio::select! {
                () = self.shutdown_requested() => {}
                _ = dispatcher.stopped() => {}
            }
            let _ = std::fs::remove_file(folder.socket());
        };
        self.serve(folder.listen()?, until).await;
        Ok(())
    }

    /// Resolves once a client has asked for the end and, if it asked for a drain, that is over.
    pub async fn shutdown_requested(&self) {
        let mut leave = self.0.leave.subscribe();
        let _ = leave.wait_for(|leave| *leave != Leave::No).await;
        tokio::select! {
            biased;
            _ = leave.wait_for(|leave| *leave >= Leave::ForASuccessor) => {}
            () = self.0.drain() => {}
        }
    }

    /// How long it has had no request in hand.
    #[doc(hidden)]
    pub fn unused_for(&self) -> Duration {
        self.0.unused_for()
    }
}
