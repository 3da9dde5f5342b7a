//! The lock: a queue of sections, and the one writer that serves it.
//!
//! The writer runs every section that is waiting, commits once, and only then answers them. Even a
//! section that wrote nothing waits for that commit, since it may have read its neighbour's writes.

use std::cell::Cell;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use crate::atomic_file::sync_parent;
use crate::schema::{Committed, Table, decode};
use crate::state::{Latest, Shared};
use crate::store::key::{Key, KeyRange};
use crate::store::rewrite::Rewrite;
use crate::store::volume::Volume;
use crate::store::writable::Writable;
use crate::txn::Written;
use crate::{Actor, RunId, StateError, Txn};

/// A group ends at either bound, so that its first caller is not kept waiting by a stream of others.
const MAX_GROUP_SECTIONS: usize = 1024;
const MAX_GROUP_BYTES: usize = 4 << 20;

/// How long a file that was replaced stays readable.
const RETIREMENT: Duration = Duration::from_secs(300);

thread_local! {
    static IN_SECTION: Cell<bool> = const { Cell::new(false) };
}

pub(crate) enum Request {
    Section(Box<dyn Section>),
    Upkeep(Upkeep),
    Close,
}

/// Work on the file itself, which is done between two commits.
type Upkeep = Box<dyn FnOnce(&mut Writer) + Send>;

/// A caller's closure and the channel for its result, with the result's type erased.
pub(crate) trait Section: Send {
    fn run(&mut self, txn: &mut Txn<'_>);

    fn answer(self: Box<Self>, committed: Result<(), StateError>);
}

pub(crate) struct Writer {
    requests: mpsc::Receiver<Request>,
    shared: Arc<Shared>,
    volume: Volume,
    entropy: Box<dyn Read + Send>,
    upkeep: Vec<Upkeep>,
    /// The file that a rewrite has replaced, kept open for the snapshots that still read it.
    retired: Option<(Volume, Instant)>,
}

struct Pending<T, F> {
    section: Option<F>,
    actor: Option<Actor>,
    asked: Option<Instant>,
    result: Result<T, StateError>,
    caller: oneshot::Sender<Result<T, StateError>>,
}

pub(crate) fn in_section() -> bool {
    IN_SECTION.get()
}

impl Request {
    pub(crate) fn section<T, F>(
        section: F,
        actor: Option<Actor>,
        asked: Option<Instant>,
    ) -> (Self, oneshot::Receiver<Result<T, StateError>>)
    where
        T: Send + 'static,
        F: FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    {
        let (caller, answer) = oneshot::channel();
        let pending = Pending {
            section: Some(section),
            actor,
            asked,
            result: Err(StateError::Closed),
            caller,
        };
        (Self::Section(Box::new(pending)), answer)
    }
}

impl<T: Send, F: FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send> Section for Pending<T, F> {
    fn run(&mut self, txn: &mut Txn<'_>) {
        if let Some(section) = self.section.take() {
            let began = self.asked.map(|asked| (asked, Instant::now()));
            IN_SECTION.set(true);
            self.result = txn.run_section(self.actor, section);
            IN_SECTION.set(false);
            if let Some((observer, (asked, began))) = txn.shared.observer.get().zip(began) {
                observer.section(began - asked, began.elapsed());
            }
        }
    }

    fn answer(self: Box<Self>, committed: Result<(), StateError>) {
        // The caller may have stopped waiting.
        let _ = self.caller.send(committed.and(self.result));
    }
}

impl Writer {
    pub(crate) fn new(
        requests: mpsc::Receiver<Request>,
        shared: Arc<Shared>,
        volume: Volume,
        entropy: Box<dyn Read + Send>,
    ) -> Result<Self, StateError> {
        let writer = Self { requests, shared, volume, entropy, upkeep: Vec::new(), retired: None };
        writer.reconcile()?;
        Ok(writer)
    }

    pub(crate) fn serve(mut self) {
        while let Some(request) = self.requests.blocking_recv() {
            self.serve_group(request, MAX_GROUP_SECTIONS);
        }
        // Otherwise the next start would carry on from the time of the last write.
        self.serve_group(Request::section(|txn| txn.write_counters(), None, None).0, 1);
    }

    #[cfg(feature = "testing")]
    pub(crate) fn set_entropy(&mut self, entropy: Box<dyn Read + Send>) {
        self.entropy = entropy;
    }

    /// Serves up to `limit` waiting sections as one group. False if none was waiting.
    #[cfg(feature = "testing")]
    pub(crate) fn step(&mut self, limit: usize) -> bool {
        self.requests.try_recv().map(|request| self.serve_group(request, limit)).is_ok()
    }

    /// Starts to save each commit's record, for a copy to catch up with. Returns the commit to
    /// copy.
    pub(crate) fn begin_rewrite(&mut self) -> Result<Arc<Committed>, StateError> {
        self.volume.records = Some(Vec::new());
        self.shared.latest()
    }

    /// Brings a copy up to date, and puts it in the file's place.
    pub(crate) fn finish_rewrite(
        &mut self,
        copy: Result<Rewrite, StateError>,
    ) -> Result<(), StateError> {
        let broken_off =
            || StateError::Aborted("the disk failed while the ledger was copied".into());
        let (records, latest) =
            (self.volume.records.take().ok_or_else(broken_off)?, self.shared.latest()?);
        let Committed { durable, counters } = &*latest;
        let (volume, durable, draft, path) =
            copy?.finish(&records, counters.commits, &durable.keyring)?;
        draft.rename(&path).map_err(StateError::from_io)?;
        *self.shared.medium.write().unwrap_or_else(PoisonError::into_inner) = volume.medium.clone();
        self.retired = Some((std::mem::replace(&mut self.volume, volume), Instant::now()));
        // If the new name might not outlast a power loss, no commit to that file may be acknowledged.
        let named = sync_parent(&path)
            .map_err(|error| StateError::Damaged(format!("cannot sync its folder: {error}")));
        drop(
            self.publish(
                named.clone().map(|()| Arc::new(Committed { durable, counters: *counters })),
            ),
        );
        named
    }

    fn serve_group(&mut self, first: Request, limit: usize) {
        if let Some(first) = accept(first, &mut self.requests, &mut self.upkeep) {
            self.serve_sections(first, limit);
        }
        self.shared.is_disk_full.store(self.volume.was_full, Ordering::Relaxed);
        std::mem::take(&mut self.upkeep).into_iter().for_each(|work| work(self));
        if let Some((mut volume, _)) =
            self.retired.take_if(|(_, since)| since.elapsed() > RETIREMENT)
        {
            volume.close(None);
        }
    }

    fn serve_sections(&mut self, first: Box<dyn Section>, limit: usize) {
        let mut group = vec![first];
        // Kept until the answers are out, so that no caller waits for it to be freed.
        let superseded = self.shared.latest();
        let committed = self.run_and_commit(&mut group, limit);
        for section in group {
            // A result that nobody waits for is dropped here, and its `Drop` is the caller's code.
            let _ = catch_unwind(AssertUnwindSafe(|| section.answer(committed.clone())));
        }
        drop(superseded);
    }

    fn run_and_commit(
        &mut self,
        group: &mut Vec<Box<dyn Section>>,
        limit: usize,
    ) -> Result<(), StateError> {
        let latest = match self.shared.latest() {
            Err(error) if !matches!(error, StateError::Damaged(_)) => self.reopen()?,
            latest => latest?,
        };
        let tables =
            Writable::new(latest.durable.overlay.clone(), self.volume.allow_writes().err());
        let mut txn = Txn::begin(tables, &latest, &self.shared, &mut self.entropy);
        while let Some(section) = group.last_mut() {
            section.run(&mut txn);
            let has_room = group.len() < limit && txn.bytes_written() < MAX_GROUP_BYTES;
            let request = has_room.then(|| self.requests.try_recv().ok()).flatten();
            match request.and_then(|request| accept(request, &mut self.requests, &mut self.upkeep))
            {
                Some(next) => group.push(next),
                None => break,
            }
        }
        let finished = txn.finish_group();
        // A read failed, and redb refuses everything after an I/O error until it is reopened.
        if let Some(error) = self.volume.failure() {
            logger::error!(%error, "the disk failed; reopening the ledger");
            let _ = self.reopen();
            return Err(error);
        }
        let Some(Written { tables, counters, died, new_master_key }) = finished? else {
            return Ok(());
        };
        let began = self.shared.stopwatch();
        match self.volume.commit(tables, counters.commits, new_master_key) {
            Ok(durable) => drop(self.publish(Ok(Arc::new(Committed { durable, counters })))),
            Err(error @ StateError::Damaged(_)) => {
                logger::error!(%error, "the ledger takes no more requests");
                drop(self.publish(Err(error.clone())));
                return Err(error);
            }
            Err(error) => return Err(self.after_failed_commit(error, latest.counters.commits)),
        }
        if let Some((observer, began)) = self.shared.observer.get().zip(began) {
            observer.commit(group.len(), began.elapsed());
        }
        died.into_iter().for_each(|run| self.shared.progress.forget(run));
        self.shared.changes.send_replace(());
        Ok(())
    }

    /// A failed commit may still have landed. Only a reopened file without it proves that it did not.
    fn after_failed_commit(&mut self, error: StateError, commits_before: u64) -> StateError {
        logger::error!(%error, "a commit failed; reopening the ledger");
        match (error, self.reopen()) {
            (error, Ok(latest)) if latest.counters.commits == commits_before => error,
            (StateError::DiskFull, _) => StateError::OutcomeUnknown("the disk is full".into()),
            (error, _) => StateError::OutcomeUnknown(error.to_string()),
        }
    }

    fn reopen(&mut self) -> Result<Arc<Committed>, StateError> {
        // Held throughout, so that a new snapshot waits for the file instead of failing.
        let mut slot = self.shared.latest.write().unwrap_or_else(PoisonError::into_inner);
        let was_unreadable = slot.is_err();
        *slot = self.volume.open().and_then(Committed::read).map(Arc::new);
        if was_unreadable {
            self.shared.progress.forgive_silences(self.shared.now().watched);
        }
        drop(slot);
        self.reconcile()?;
        self.shared.changes.send_replace(());
        self.shared.latest()
    }

    /// Brings what is kept in memory into line with the file.
    fn reconcile(&self) -> Result<(), StateError> {
        let latest = self.shared.latest()?;
        let live = latest.durable.overlay.scan(Table::LiveRuns.id(), &KeyRange::all())?;
        let with_silence = |key: &Key| {
            let stored = latest.durable.overlay.get(Table::Silences.id(), key).ok()??;
            decode(Table::Silences, &stored).ok()
        };
        let live: Vec<_> = live
            .iter()
            .map(|(key, _)| (RunId::new(key.last_number()), with_silence(key)))
            .collect();
        self.shared.progress.track_only(&live, self.shared.now().watched);
        Ok(())
    }

    /// Sets what new snapshots see. Returns the old value, so that it is freed outside the lock.
    fn publish(&self, latest: Latest) -> Latest {
        std::mem::replace(
            &mut self.shared.latest.write().unwrap_or_else(PoisonError::into_inner),
            latest,
        )
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let latest = self.publish(Err(StateError::Closed));
        self.volume.close(latest.as_ref().ok().map(|latest| &latest.durable));
        self.retired.iter_mut().for_each(|(volume, _)| volume.close(None));
        self.shared.closed.send_replace(true);
        self.shared.changes.send_replace(());
    }
}

/// Returns the request's section, if it is one. Upkeep is saved for after the commit, and a request
/// to close shuts the queue to new requests.
fn accept(
    request: Request,
    requests: &mut mpsc::Receiver<Request>,
    upkeep: &mut Vec<Upkeep>,
) -> Option<Box<dyn Section>> {
    match request {
        Request::Section(section) => Some(section),
        Request::Upkeep(work) => {
            upkeep.push(work);
            None
        }
        Request::Close => {
            requests.close();
            None
        }
    }
}
