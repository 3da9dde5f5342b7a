//! What every handler shares.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dispatch_state::Snapshot;
use dispatcher::Dispatcher;
use runtime::OsText;
use service::Service;
use tokio::sync::{mpsc, oneshot, watch};
use topology::Outlines;

use crate::error::ApiError;
use crate::metrics::Metrics;
use crate::tcp::Tcp;
use crate::transcripts::Transcripts;

const DRAIN_RETRY: Duration = Duration::from_secs(1);

pub(crate) type Api = Arc<Context>;

/// A client's request to read the config again. The answer is what is wrong with it, if anything.
#[doc(hidden)]
pub type Reload = oneshot::Sender<Result<(), String>>;

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) service: Service,
    pub(crate) config: Option<OsText>,
    pub(crate) config_error: watch::Sender<Option<String>>,
    pub(crate) reloads: Option<mpsc::UnboundedSender<Reload>>,
    pub(crate) tcp: Option<Tcp>,
    pub(crate) metrics: Metrics,
    pub(crate) outlines: Arc<Outlines>,
    pub(crate) leave: watch::Sender<Leave>,
    pub(crate) is_replaceable: bool,
    pub(crate) closing: watch::Sender<bool>,
    pub(crate) transcripts: Arc<Transcripts>,
    usage: watch::Sender<Usage>,
}

/// Whether a client has asked the daemon to leave, from least to most urgent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Leave {
    No,
    OnceDrained,
    ForASuccessor,
    Now,
}

/// Keeps the server in use for as long as it lives.
pub(crate) struct InHand(Api);

struct Usage {
    in_hand: usize,
    last_finished: Instant,
}

impl Context {
    pub(crate) fn new(service: Service) -> Self {
        Self {
            metrics: Metrics::observe(service.dispatcher().state()),
            service,
            config: None,
            config_error: watch::Sender::new(None),
            reloads: None,
            tcp: None,
            outlines: Arc::default(),
            leave: watch::Sender::new(Leave::No),
            is_replaceable: false,
            closing: watch::Sender::new(false),
            transcripts: Arc::default(),
            usage: watch::Sender::new(Usage { in_hand: 0, last_finished: Instant::now() }),
        }
    }

    pub(crate) fn dispatcher(&self) -> &Dispatcher {
        self.service.dispatcher()
    }

    /// For a read of a few rows.
    pub(crate) fn snapshot(&self) -> Result<Snapshot, ApiError> {
        Ok(self.dispatcher().state().snapshot()?)
    }

    /// For a read of many rows, which must not hold up the threads that dispatch.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let view = self.snapshot()?;
        aside(move || read(&view)).await
    }

    pub(crate) async fn closed(&self) {
        let _ = self.closing.subscribe().wait_for(|closing| *closing).await;
    }

    /// Every wait of no fixed length goes through here, so that none outlasts the server.
    pub(crate) async fn while_open<T>(&self, wait: impl Future<Output = T>) -> Result<T, ApiError> {
        tokio::select! {
            biased;
            answer = wait => Ok(answer),
            () = self.closed() => Err(ApiError::shutting_down()),
        }
    }

    /// Drains the dispatcher, and tries again after an error such as a full disk.
    pub(crate) async fn drain(&self) {
        while let Err(error) = self.dispatcher().drain().await {
            logger::warn!("cannot drain yet: {error}");
            tokio::time::sleep(DRAIN_RETRY).await;
        }
    }

    pub(crate) fn in_hand(self: &Arc<Self>) -> InHand {
        self.usage.send_modify(|usage| usage.in_hand += 1);
        InHand(self.clone())
    }

    pub(crate) fn unused_for(&self) -> Duration {
        let usage = self.usage.borrow();
        if usage.in_hand > 0 { Duration::ZERO } else { usage.last_finished.elapsed() }
    }
}

impl Drop for InHand {
    fn drop(&mut self) {
        self.0.usage.send_modify(|usage| {
            *usage = Usage { in_hand: usage.in_hand - 1, last_finished: Instant::now() };
        });
    }
}

/// Does long work on a thread of its own.
pub(crate) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}
