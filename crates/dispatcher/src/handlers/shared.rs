//! What a job's calls, its driver and its runtime share.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Poll, Waker};

use dispatch_state::{
    Failure, MAX_HANDLER_LOG_BYTES, Reason, Record, Run, RunId, StateError, TaskId, Txn, Usage,
};
use tokio::sync::{Notify, SetOnce};

use super::replay::Replay;
use super::running::Witness;
use super::waits::Waits;
use crate::engine::Engine;

tokio::task_local! {
    /// The job whose handler is being polled.
    pub(super) static CURRENT: Arc<Shared>;
    /// The run whose step's work is being polled.
    pub(super) static IN_A_STEP: RunId;
}

/// One run of a handler.
pub(crate) struct Shared {
    pub(crate) run: Run,
    pub(super) feedback: Option<Reason>,
    pub(super) heartbeats: AtomicU64,
    pub(super) cancelled: SetOnce<()>,
    pub(super) is_late: SetOnce<()>,
    /// Wakes the driver, after a change to `inner` that it may have to act on.
    pub(super) news: Arc<Notify>,
    pub(super) has_notes: Notify,
    witness: Weak<Witness>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
pub(super) struct Inner {
    pub(super) replay: Replay,
    pub(super) waits: Waits,
    pub(super) notes: Notes,
    /// How many calls and pieces of blocking work are under way, waits included.
    pub(super) busy: usize,
    /// Set once the run does nothing more.
    pub(super) halt: Option<Halt>,
    /// True once the dispatcher is shutting down, so that no new call is carried out.
    pub(super) is_stopping: bool,
    /// The children that the handler has been told have failed, by a wait that is not recorded.
    pub(super) failed_children: Vec<TaskId>,
    /// True if the handler was last seen to await something that is no call, such as a timeout.
    pub(super) awaits_its_own: bool,
    /// The wakers of the futures that await `Job::cancelled`. These do not keep an idle job in
    /// memory.
    pub(super) listeners: BTreeMap<u64, Waker>,
    calls: u64,
}

/// One entry of [`Inner::listeners`].
struct Listener<'a>(&'a Shared, u64);

/// A run's log, usage and progress.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) text: String,
    pub(super) usage: Usage,
    pub(super) progress: Option<(u64, u64)>,
    /// How often they have changed, and how many of those changes are durable.
    pub(super) version: u64,
    pub(super) stored: u64,
}

/// Why a run does nothing more.
#[derive(Clone)]
pub(super) enum Halt {
    /// Its task must be blocked, whatever the handler would make of it.
    Fault(Failure),
    /// It vanishes, as in a crash. Tests ask for this.
    Crash,
    /// Its handler has ended or been dropped.
    Over,
}

/// Counts a call as under way, and keeps its run live, until it is dropped.
pub(super) struct Busy {
    pub(super) shared: Arc<Shared>,
    pub(super) witness: Arc<Witness>,
    pub(super) number: u64,
}

impl Shared {
    pub(super) fn new(
        run: Run,
        feedback: Option<Reason>,
        (records, seen_since): (Vec<Record>, Vec<u32>),
        witness: Weak<Witness>,
    ) -> Self {
        let inner = Inner {
            waits: Waits::of(&records),
            replay: Replay::of(records, seen_since),
            ..Inner::default()
        };
        Self {
            run,
            feedback,
            heartbeats: AtomicU64::new(0),
            cancelled: SetOnce::new(),
            is_late: SetOnce::new(),
            news: Arc::default(),
            has_notes: Notify::new(),
            witness,
            inner: Mutex::new(inner),
        }
    }

    /// Returns the job whose handler is calling, if it is one of this engine's.
    pub(crate) fn current(engine: &Arc<Engine>) -> Option<Arc<Self>> {
        let is_ours = |it: Arc<Witness>| std::ptr::eq(it.engine.as_ptr(), Arc::as_ptr(engine));
        CURRENT.try_with(Arc::clone).ok().filter(|job| job.witness.upgrade().is_some_and(is_ours))
    }

    /// Notes that the handler has been told that this child of its task has failed.
    pub(crate) fn saw_fail(&self, child: TaskId) {
        self.lock().failed_children.push(child);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn heartbeat(&self) {
        self.heartbeats.fetch_add(1, Relaxed);
    }

    pub(super) fn cancel(&self) {
        // An error means that it was cancelled already.
        let _ = self.cancelled.set(());
        self.lock().listeners.values().for_each(Waker::wake_by_ref);
    }

    pub(super) async fn until_cancelled(&self) {
        let listener = {
            let mut inner = self.lock();
            inner.calls += 1;
            Listener(self, inner.calls)
        };
        let cancelled = poll_fn(|context| {
            self.lock().listeners.insert(listener.1, context.waker().clone());
            if self.cancelled.initialized() { Poll::Ready(()) } else { Poll::Pending }
        });
        cancelled.await;
    }

    /// Changes the notes, unless the run is still replaying: an earlier run has then stored the
    /// same.
    pub(super) fn note(&self, change: impl FnOnce(&mut Notes)) {
        self.heartbeat();
        let mut inner = self.lock();
        if inner.replay.is_over() {
            change(&mut inner.notes);
            inner.notes.version += 1;
            self.has_notes.notify_one();
        }
    }

    /// Has the run do nothing more, and wakes every call so that it finds out. The first reason stands.
    pub(super) fn halt(&self, why: Halt) {
        let mut inner = self.lock();
        inner.halt.get_or_insert(why);
        inner.replay.wake_all();
        inner.waits.wake_all();
        self.news.notify_one();
    }

    pub(super) fn begin_stopping(&self) {
        self.lock().is_stopping = true;
        self.news.notify_one();
    }
}

impl Notes {
    /// Writes what is not durable yet, and returns the version that then is.
    pub(super) fn store(&self, txn: &mut Txn<'_>, run: &Run) -> Result<u64, StateError> {
        if self.version > self.stored && !run.dead {
            txn.note(run, &self.text, self.usage, self.progress)?;
        }
        Ok(self.version)
    }

    pub(super) fn log(&mut self, line: &str) {
        let Some(room) = MAX_HANDLER_LOG_BYTES.checked_sub(self.text.len()) else { return };
        self.text.push_str(&line[..line.floor_char_boundary(room)]);
        self.text.push('\n');
        if line.len() >= room {
            self.text.push_str("[dogwatch: the log has reached 1 MiB, and the rest is not kept]\n");
        }
    }
}

impl Busy {
    pub(super) fn begin(shared: &Arc<Shared>) -> Result<Self, Failure> {
        let witness = shared.witness.upgrade().ok_or_else(run_is_over)?;
        let mut inner = shared.lock();
        inner.busy += 1;
        inner.calls += 1;
        Ok(Self { shared: shared.clone(), witness, number: inner.calls })
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.0.lock().listeners.remove(&self.1);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut inner = self.shared.lock();
        inner.busy -= 1;
        inner.replay.let_go(self.number);
        inner.waits.remove(self.number);
        if !inner.waits.is_empty() {
            self.shared.news.notify_one();
        }
    }
}

pub(super) fn run_is_over() -> Failure {
    Failure::failed("the run is over")
}
