//! Listening, and leaving off.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use dispatcher::Dispatcher;
use tokio::net::UnixListener;
use worktrees::Worktrees;

use crate::context::{Api, Context, Leave};
use crate::error::ApiError;
use crate::routes;

/// How long requests in hand may take to finish, so that a stalled reader cannot hold up the end.
const CLOSING_GRACE: Duration = Duration::from_secs(5);

/// Serves one dispatcher's API.
pub struct Server(Api);

impl Server {
    /// A server that is not listening yet.
    pub fn new(dispatcher: Dispatcher) -> Self {
        Self(Arc::new(Context::new(dispatcher, None, None)))
    }

    /// Tells clients that the settings come from this file.
    #[must_use]
    pub fn config_file(self, path: PathBuf) -> Self {
        let Context { dispatcher, worktrees, .. } = &*self.0;
        Self(Arc::new(Context::new(dispatcher.clone(), Some(path.into()), worktrees.clone())))
    }

    /// Lets tasks ask for a worktree. The dispatcher must run its commands on a
    /// [`WorktreeRuntime`](worktrees::WorktreeRuntime) with these same worktrees.
    #[must_use]
    pub fn worktrees(self, worktrees: Worktrees) -> Self {
        let Context { dispatcher, config, .. } = &*self.0;
        Self(Arc::new(Context::new(dispatcher.clone(), config.clone(), Some(worktrees))))
    }

    /// Answers requests until `until` resolves. It then breaks off waits and streams, which their
    /// clients can resume elsewhere, and finishes the other requests in hand.
    pub async fn serve(&self, listener: UnixListener, until: impl Future<Output = ()>) {
        let api = self.0.clone();
        api.closing.send_replace(false);
        let router = routes::router().layer(middleware::from_fn_with_state(api.clone(), admit));
        let closing = api.clone();
        let serving = axum::serve(listener, router.with_state(api.clone()))
            .with_graceful_shutdown(async move { closing.closed().await });
        let deadline = async {
            until.await;
            api.closing.send_replace(true);
            tokio::time::sleep(CLOSING_GRACE).await;
        };
        tokio::select! {
            // axum handles every error of its own, and always ends with `Ok`.
            _ = serving.into_future() => {}
            () = deadline => logger::warn!("some requests were still unfinished at the end"),
        }
    }

    /// Resolves once a client has asked for the end and, if it asked for a drain, that is over.
    pub async fn shutdown_requested(&self) {
        let mut leave = self.0.leave.subscribe();
        let _ = leave.wait_for(|leave| *leave != Leave::No).await;
        tokio::select! {
            biased;
            _ = leave.wait_for(|leave| *leave == Leave::Now) => {}
            () = self.0.drain() => {}
        }
    }

    /// How long it has had no request in hand.
    pub fn unused_for(&self) -> Duration {
        self.0.unused_for()
    }
}

async fn admit(State(api): State<Api>, request: Request, next: Next) -> Result<Response, ApiError> {
    let _in_hand = api.in_hand();
    if *api.closing.borrow() {
        return Err(ApiError::shutting_down());
    }
    Ok(next.run(request).await)
}
