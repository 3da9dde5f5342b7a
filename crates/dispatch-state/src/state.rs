//! The handle to a ledger: the lock, snapshots, and signs of life.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};

use crate::batch::Stagers;
use crate::progress::Progress;
use crate::rules::secrets::SecretPicker;
use crate::schema::{Committed, SCHEMA};
use crate::store::freeze::Freezable;
use crate::store::verify;
use crate::writer::{self, Request, Writer};
use crate::{
    Actor, Builder, Clock, Moment, Observer, Report, RunId, Snapshot, StartId, StateError, TaskId,
    Timer, Token, Txn, View, WaitTerms, Waiting, Watched,
};

/// An open ledger. Clones share it, and it closes when the last one is dropped.
#[derive(Clone)]
pub struct DispatchState(Arc<Handle>);

struct Handle {
    // Dropped before `_writer`, whose thread ends once the queue has no sender.
    queue: mpsc::Sender<Request>,
    shared: Arc<Shared>,
    _writer: JoinOnDrop,
}

/// The state that the handle, the writer and snapshots share.
pub(crate) struct Shared {
    pub(crate) latest: RwLock<Latest>,
    pub(crate) medium: RwLock<Freezable>,
    /// The file's path. `None` if the ledger is on a test's disk.
    pub(crate) path: Option<PathBuf>,
    /// Held while an older ledger's environments are encrypted.
    pub(crate) sealing: tokio::sync::Mutex<()>,
    /// Salts the hashes that number the environments stored by this opening.
    pub(crate) salt: OnceLock<[u8; 16]>,
    pub(crate) is_disk_full: AtomicBool,
    pub(crate) is_refusing: AtomicBool,
    pub(crate) progress: Progress,
    pub(crate) secret_picker: SecretPicker,
    pub(crate) stagers: Stagers,
    pub(crate) observer: OnceLock<Box<dyn Observer>>,
    pub(crate) changes: watch::Sender<()>,
    pub(crate) closed: watch::Sender<bool>,
    pub(crate) start: StartId,
    pub(crate) clock: Box<dyn Clock>,
    /// The clock's reading at this start, and the watched time that it carries on from.
    pub(crate) origin: (Duration, Watched),
}

/// The latest durable commit, or why there is none just now.
pub(crate) type Latest = Result<Arc<Committed>, StateError>;

struct JoinOnDrop(Option<JoinHandle<()>>);

impl DispatchState {
    /// Opens the ledger at `path`, creating it if there is none.
    ///
    /// # Errors
    /// As for [`Builder::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StateError> {
        Self::builder().open(path)
    }

    /// Returns a builder, for opening a ledger with another clock.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs `section` with the lock held, and resolves once its writes are durable.
    ///
    /// Sections run one at a time, in the order in which their futures were first polled. If a
    /// section returns `Err` or panics, its writes vanish; so a refusal that must be recorded is an
    /// `Ok`. Dropping the future does not undo a section that is already queued: it runs whole.
    ///
    /// A section is synchronous, so nothing can happen between its reads and its writes:
    ///
    /// ```compile_fail,E0728
    /// # use dispatch_state::*;
    /// # async fn example(state: DispatchState, task: TaskId) {
    /// state.with_lock(move |txn| {
    ///     let seen = txn.task(task)?;
    ///     tokio::task::yield_now().await;
    ///     txn.cancel(seen.id)
    /// });
    /// # }
    /// ```
    ///
    /// Nor can it hand its `Txn` to a future:
    ///
    /// ```compile_fail
    /// # use dispatch_state::*;
    /// # async fn example(state: DispatchState, task: TaskId) {
    /// state.with_lock(move |txn| Ok(async move { txn.cancel(task) }));
    /// # }
    /// ```
    ///
    /// # Errors
    /// The section's own, a failed commit's, or [`StateError::Reentered`] from inside a section.
    pub fn with_lock<T, F>(
        &self,
        section: F,
    ) -> impl Future<Output = Result<T, StateError>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    {
        // Checked both here and at the first poll: a section might make the future and have it
        // polled elsewhere, or the reverse.
        let made_in_section = writer::in_section();
        let (state, actor) = (self.clone(), Actor::current());
        async move {
            if made_in_section || writer::in_section() {
                return Err(StateError::Reentered);
            }
            if state.0.shared.is_refusing.load(Ordering::SeqCst) {
                return Err(StateError::Closed);
            }
            let (request, answer) = Request::section(section, actor, state.0.shared.stopwatch());
            state.0.queue.send(request).await.map_err(|_| StateError::Closed)?;
            answer.await.map_err(|_| StateError::Closed)?
        }
    }

    /// Returns a view of the latest commit. It never waits for the lock, only for the file to be
    /// reopened after a failed write. Snapshots from before that failure can no longer be read.
    ///
    /// # Errors
    /// When the ledger is closed, or its disk has failed.
    pub fn snapshot(&self) -> Result<Snapshot, StateError> {
        Snapshot::take(&self.0.shared)
    }

    /// Checks the file on disk: its header, its journal and every page. Other reads may come from
    /// memory. This blocks for as long as it takes to read the file, and commits go on meanwhile.
    ///
    /// # Errors
    /// [`StateError::Damaged`] if a start would refuse the file or miss a commit, a failure of the
    /// disk, or [`StateError::Aborted`] if 256 MiB are overwritten during the check.
    pub fn verify_file(&self) -> Result<(), StateError> {
        let commits = self.0.shared.latest()?.counters.commits;
        verify::verify(&self.medium(), SCHEMA, commits)
    }

    /// Returns a channel that is notified after each commit, and when a run starts to wait.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.shared.changes.subscribe()
    }

    /// Reports the timing of every later section and commit to `observer`. Returns false if the
    /// ledger already has one.
    pub fn observe(&self, observer: impl Observer) -> bool {
        self.0.shared.observer.set(Box::new(observer)).is_ok()
    }

    /// Returns how many sections are waiting for the lock.
    pub fn queued(&self) -> usize {
        self.0.queue.max_capacity() - self.0.queue.capacity()
    }

    /// Returns the time by this ledger's clock.
    pub fn now(&self) -> Moment {
        self.0.shared.now()
    }

    /// Returns the id of this opening of the ledger. Restart recovery handles the runs of earlier
    /// openings.
    pub fn start_id(&self) -> StartId {
        self.0.shared.start
    }

    /// Records a sign of life from the holder of `token`. It takes the lock only if the run has
    /// ended, to record the late report, or had been silent for long.
    ///
    /// # Errors
    /// [`Refusal::BadToken`](crate::Refusal::BadToken), or a failure of the ledger.
    pub async fn heartbeat(&self, token: Token) -> Result<Report, StateError> {
        let run = self.snapshot()?.run_of(token)?;
        if run.end.is_some() || self.0.shared.progress.beat(run.id, self.now().watched) {
            return self.with_lock(move |txn| txn.heartbeat(token)).await;
        }
        Ok(Report::Accepted)
    }

    /// Notes a run's progress mark. A mark that differs from the last, at first 0, is a sign of life.
    #[doc(hidden)]
    pub fn note_progress(&self, run: RunId, mark: u64) {
        self.note_output(run, mark, 0);
    }

    /// Notes a run's progress mark, and how often it has only repeated itself since that changed.
    #[doc(hidden)]
    pub fn note_output(&self, run: RunId, mark: u64, repeats: u64) {
        self.0.shared.progress.mark(run, (mark, repeats), self.now().watched);
    }

    /// Notes the loop that a mark shows, ahead of [`note_output`](Self::note_output). What a run repeats
    /// while it is excused does not count.
    #[doc(hidden)]
    pub fn note_loop(
        &self,
        run: RunId,
        mark: (u64, u64),
        pattern: Option<crate::Loop>,
        is_excused: bool,
    ) {
        self.0.shared.progress.note_loop(run, mark, pattern, is_excused);
    }

    /// Marks a run as waiting for these tasks, until the returned guard is dropped.
    #[doc(hidden)]
    pub fn waiting_for(&self, run: RunId, tasks: &[TaskId], terms: WaitTerms) -> Waiting {
        Waiting::begin(self.0.shared.clone(), run, tasks, terms)
    }

    /// Does work for a run, and meanwhile tells recovery that the run cannot be interrupted.
    #[doc(hidden)]
    pub fn unstoppably<T>(&self, run: RunId, work: impl FnOnce() -> T) -> T {
        let Shared { progress, .. } = self.shared();
        progress.count_unstoppable(run, 1);
        let done = catch_unwind(AssertUnwindSafe(work));
        progress.beat(run, self.now().watched);
        progress.count_unstoppable(run, -1);
        done.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Returns a timer that also wakes when this ledger's clock is moved by hand.
    #[doc(hidden)]
    pub fn timer(&self) -> Timer {
        Timer(self.0.shared.clock.moves())
    }

    /// Returns the path of the ledger's file.
    #[doc(hidden)]
    pub fn path(&self) -> Option<&Path> {
        self.0.shared.path.as_deref()
    }

    /// Refuses every section that is not queued yet, but keeps the file until it is [closed](Self::close).
    #[doc(hidden)]
    pub fn refuse_sections(&self) {
        self.0.shared.is_refusing.store(true, Ordering::SeqCst);
    }

    /// Finishes the queued sections, and closes the file for every clone of this handle.
    pub async fn close(&self) {
        if !writer::in_section() {
            // If the queue is shut, someone else has asked, and the file may still be open.
            let _ = self.0.queue.send(Request::Close).await;
            let _ = self.0.shared.closed.subscribe().wait_for(|closed| *closed).await;
        }
    }

    /// True if the latest write found the disk full.
    pub fn is_disk_full(&self) -> bool {
        self.0.shared.is_disk_full.load(Ordering::Relaxed)
    }

    pub(crate) fn medium(&self) -> Freezable {
        self.0.shared.medium.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    /// Has the writer do something between two commits.
    pub(crate) async fn with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, StateError> {
        let (caller, answer) = oneshot::channel();
        let request = Request::Upkeep(Box::new(|writer| drop(caller.send(work(writer)))));
        self.0.queue.send(request).await.map_err(|_| StateError::Closed)?;
        answer.await.map_err(|_| StateError::Closed)?
    }

    pub(crate) fn new(
        queue: mpsc::Sender<Request>,
        shared: Arc<Shared>,
        writer: Option<JoinHandle<()>>,
    ) -> Self {
        Self(Arc::new(Handle { queue, shared, _writer: JoinOnDrop(writer) }))
    }
}

impl std::fmt::Debug for DispatchState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DispatchState").field("start", &self.start_id()).finish_non_exhaustive()
    }
}

impl Shared {
    pub(crate) fn now(&self) -> Moment {
        let (reading, watched) = self.origin;
        Moment {
            wall: self.clock.wall(),
            watched: watched + self.clock.awake().saturating_sub(reading),
        }
    }

    /// Reads the real time, but only if there is an observer.
    pub(crate) fn stopwatch(&self) -> Option<Instant> {
        self.observer.get().map(|_| Instant::now())
    }

    pub(crate) fn latest(&self) -> Latest {
        let latest = self.latest.read().unwrap_or_else(PoisonError::into_inner).clone()?;
        latest.durable.damage.get().cloned().map_or(Ok(latest), Err)
    }
}

impl Drop for JoinOnDrop {
    /// Waits for the file to close, so that it can be opened again at once.
    fn drop(&mut self) {
        let thread = self.0.take();
        // A section may own the last handle, and a thread cannot wait for itself.
        if let Some(thread) =
            thread.filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}
