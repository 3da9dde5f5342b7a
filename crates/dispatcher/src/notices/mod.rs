//! Telling someone what needs them: the seam, its settings, and what is still to be sent.

mod courier;
mod log_tail;
mod topic;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use dispatch_state::{DispatchState, Event, EventId, Task, View};
use tokio::sync::watch;

pub use self::topic::Topic;
use crate::engine::Engine;
use crate::{DispatchError, Dispatcher, Settings};

const TIMEOUT: Duration = Duration::from_secs(30);
const LOG_LINES: usize = 15;

/// Carries notices to someone. It is never called under the lock, and at most twice at once.
#[async_trait]
pub trait Notifier: Send + Sync + 'static {
    /// Delivers a notice. The call is dropped at the timeout.
    ///
    /// # Errors
    /// After an error, as after a crash, the notice comes again with the same event: up to 20 times,
    /// over about an hour.
    async fn notify(&self, notice: &Notice) -> Result<(), NotifyError>;
}

/// Why a notice was not delivered. It is logged, stored and shown, so it must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct NotifyError {
    message: String,
    is_final: bool,
    retry_after: Option<Duration>,
}

/// An event that someone should hear of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Notice {
    /// What it is about.
    pub topic: Topic,
    /// What happened.
    pub event: Event,
    /// The event's task, as it is now.
    pub task: Option<Task>,
    /// The top of that task's tree, if it has a parent.
    pub root: Option<Task>,
    /// In a flood, the later events of this topic that the notice stands for too.
    pub more: Vec<Event>,
    /// The schedule that added the task or its root, or that the event is about.
    pub schedule: Option<String>,
    /// For a command or handler that is blocked or stuck, the end of its log, with secrets masked.
    pub log: Option<String>,
}

/// Who is told, and of what: the value of [`Settings::notices`].
#[derive(Clone)]
#[must_use]
pub struct Notices {
    notifier: Arc<dyn Notifier>,
    topics: Vec<Topic>,
    timeout: Duration,
    log_lines: usize,
}

/// The notices that have not been delivered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// How many events wait. Each of the two queues counts up to 1,000.
    pub waiting: usize,
    /// How often the first of them has failed.
    pub failures: u32,
    /// How many were given up since their queue last delivered one.
    pub given_up: u64,
    /// The latest failure, unless its queue has delivered since.
    pub error: Option<String>,
}

/// What the couriers share with the dispatcher's handle.
pub(crate) struct NoticeQueues {
    subscription: watch::Sender<Subscription>,
    queues: [Queue; 2],
}

#[derive(Clone)]
struct Subscription {
    notices: Option<Notices>,
    /// Where a queue that is only now turned on starts. It is read when the settings are given, so
    /// nothing that happens afterwards is missed, however late a courier sees them.
    since: Option<EventId>,
}

/// Notices that keep their order. A flood of finished tasks has its own, and holds up no other.
struct Queue {
    outbox: &'static str,
    topics: &'static [Topic],
    waiting: AtomicUsize,
}

impl NotifyError {
    /// An error with this message.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), is_final: false, retry_after: None }
    }

    /// Says that this very notice will never be taken, so that it is given up at once.
    #[must_use]
    pub fn for_good(self) -> Self {
        Self { is_final: true, ..self }
    }

    /// Has the next attempt wait this long, up to an hour.
    #[must_use]
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }
}

impl Notices {
    /// Tells this notifier of every topic, and gives it 30 seconds for each notice.
    pub fn new(notifier: Arc<dyn Notifier>) -> Self {
        Self { notifier, topics: Topic::ALL.to_vec(), timeout: TIMEOUT, log_lines: LOG_LINES }
    }

    /// Tells it of these topics alone.
    pub fn on(mut self, topics: impl IntoIterator<Item = Topic>) -> Self {
        self.topics = topics.into_iter().collect();
        self
    }

    /// Sends at most this many of a log's last lines, and none for 0. The default is 15.
    pub fn log_lines(mut self, lines: usize) -> Self {
        self.log_lines = lines;
        self
    }

    /// Counts a delivery that takes longer as failed.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

impl fmt::Debug for Notices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notices").field("topics", &self.topics).finish_non_exhaustive()
    }
}

impl Dispatcher {
    /// The notices that wait or fail; `None` if notices are off.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn notice_backlog(&self) -> Result<Option<Backlog>, DispatchError> {
        let notices = &self.engine.notices;
        if notices.subscription.borrow().notices.is_none() {
            return Ok(None);
        }
        let (view, mut backlog) = (self.state().snapshot()?, Backlog::default());
        for queue in &notices.queues {
            let Some(outbox) = view.outbox(queue.outbox)? else { continue };
            backlog.waiting += queue.waiting.load(Relaxed);
            backlog.failures = backlog.failures.max(outbox.failures);
            backlog.given_up += outbox.given_up;
            backlog.error = backlog.error.or(outbox.error);
        }
        Ok(Some(backlog))
    }
}

impl Engine {
    pub(crate) async fn send_notices(self: Arc<Self>) {
        let NoticeQueues { subscription, queues: [urgent, routine] } = &self.notices;
        let serve = |queue| courier::serve(&self, queue, subscription.subscribe());
        tokio::join!(biased; serve(urgent), serve(routine));
    }
}

impl NoticeQueues {
    pub(crate) fn new(state: &DispatchState, settings: &Settings) -> Self {
        let queue = |outbox, topics| Queue { outbox, topics, waiting: AtomicUsize::new(0) };
        Self {
            subscription: watch::Sender::new(Subscription::new(state, settings)),
            queues: [
                queue(
                    "urgent notices",
                    [Topic::Blocked, Topic::Review, Topic::Stuck, Topic::Question].as_slice(),
                ),
                queue("routine notices", [Topic::Finished, Topic::Group].as_slice()),
            ],
        }
    }

    pub(crate) fn reconfigure(&self, state: &DispatchState, settings: &Settings) {
        self.subscription.send_replace(Subscription::new(state, settings));
    }
}

impl Subscription {
    fn new(state: &DispatchState, settings: &Settings) -> Self {
        let since = state.snapshot().ok().map(|view| view.last_event());
        Self { notices: settings.notices.clone(), since }
    }
}
