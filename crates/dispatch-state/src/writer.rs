//! The lock: a queue of sections, and the one writer that serves it.
//!
//! The writer runs every section that is waiting, commits once, and only then answers them. Even a
//! section that wrote nothing waits for that commit, since it may have read its neighbour's writes.

use std::cell::Cell;
use std::io::Read;
use std::sync::{Arc, PoisonError};

use redb::Database;
use tokio::sync::{mpsc, oneshot};

use crate::state::Shared;
use crate::store::file::Medium;
use crate::store::key::Span;
use crate::store::tables::{Source, Writable};
use crate::store::{Table, rows};
use crate::{RunId, StateError, Txn};

/// A group ends at either bound, so that its first caller is not kept waiting by a stream of others.
const MAX_GROUP_SECTIONS: usize = 1024;
const MAX_GROUP_BYTES: usize = 4 << 20;

thread_local! {
    static IN_SECTION: Cell<bool> = const { Cell::new(false) };
}

pub(crate) enum Request {
    Section(Box<dyn Section>),
    Close(oneshot::Sender<()>),
}

/// A caller's closure and its way back, with the result's type hidden.
pub(crate) trait Section: Send {
    fn run(&mut self, txn: &mut Txn<'_>);

    fn answer(self: Box<Self>, committed: Result<(), StateError>);
}

pub(crate) struct Writer {
    requests: mpsc::Receiver<Request>,
    shared: Arc<Shared>,
    medium: Box<dyn Medium>,
    entropy: Box<dyn Read + Send>,
    closers: Vec<oneshot::Sender<()>>,
}

struct Pending<T, F> {
    section: Option<F>,
    result: Result<T, StateError>,
    caller: oneshot::Sender<Result<T, StateError>>,
}

pub(crate) fn in_section() -> bool {
    IN_SECTION.get()
}

impl Request {
    pub(crate) fn section<T, F>(section: F) -> (Self, oneshot::Receiver<Result<T, StateError>>)
    where
        T: Send + 'static,
        F: FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    {
        let (caller, answer) = oneshot::channel();
        let pending = Pending { section: Some(section), result: Err(StateError::Closed), caller };
        (Self::Section(Box::new(pending)), answer)
    }
}

impl<T: Send, F: FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send> Section for Pending<T, F> {
    fn run(&mut self, txn: &mut Txn<'_>) {
        if let Some(section) = self.section.take() {
            txn.next_section();
            IN_SECTION.set(true);
            self.result = txn.attempt(section);
            IN_SECTION.set(false);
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
        medium: Box<dyn Medium>,
        entropy: Box<dyn Read + Send>,
    ) -> Result<Self, StateError> {
        let writer = Self { requests, shared, medium, entropy, closers: Vec::new() };
        writer.reconcile()?;
        Ok(writer)
    }

    pub(crate) fn serve(mut self) {
        while let Some(request) = self.requests.blocking_recv() {
            self.serve_group(request, MAX_GROUP_SECTIONS);
        }
    }

    /// Serves up to `limit` waiting sections as one group. False if none was waiting.
    #[cfg(feature = "testing")]
    pub(crate) fn step(&mut self, limit: usize) -> bool {
        self.requests.try_recv().map(|request| self.serve_group(request, limit)).is_ok()
    }

    fn serve_group(&mut self, first: Request, limit: usize) {
        let Some(first) = accept(first, &mut self.requests, &mut self.closers) else { return };
        let mut group = vec![first];
        let committed = self.run_and_commit(&mut group, limit);
        for section in group {
            section.answer(committed.clone());
        }
    }

    fn run_and_commit(
        &mut self,
        group: &mut Vec<Box<dyn Section>>,
        limit: usize,
    ) -> Result<(), StateError> {
        let transaction =
            self.begin().or_else(|error| self.reopen(error).and_then(|_| self.begin()))?;
        let mut txn = Txn::begin(Writable::new(&transaction), &self.shared, &mut self.entropy)?;
        let commits_before = txn.counters.commits;
        while let Some(section) = group.last_mut() {
            section.run(&mut txn);
            let has_room = group.len() < limit && txn.bytes_written() < MAX_GROUP_BYTES;
            let request = has_room.then(|| self.requests.try_recv().ok()).flatten();
            match request.and_then(|request| accept(request, &mut self.requests, &mut self.closers))
            {
                Some(next) => group.push(next),
                None => break,
            }
        }
        let Some(died) = txn.finish_group()? else { return Ok(()) };
        if let Err(error) = transaction.commit() {
            return Err(self.after_failed_commit(error, commits_before));
        }
        died.into_iter().for_each(|run| self.shared.progress.forget(run));
        self.shared.changes.send_replace(());
        Ok(())
    }

    fn begin(&self) -> Result<redb::WriteTransaction, StateError> {
        self.shared.with_database(|database| database.begin_write().map_err(StateError::from_redb))
    }

    /// A failed commit may still have landed. Only a reopened file without it proves that it did not.
    fn after_failed_commit(&mut self, error: redb::CommitError, commits_before: u64) -> StateError {
        logger::error!(%error, "a commit failed; reopening the ledger");
        let unknown = StateError::OutcomeUnknown(error.to_string());
        let error = StateError::from_redb(error);
        match self.reopen(error.clone()) {
            Ok(commits) if commits == commits_before => error,
            _ => unknown,
        }
    }

    /// redb refuses everything after an I/O error until it is reopened. Gives the commits on file.
    fn reopen(&mut self, why: StateError) -> Result<u64, StateError> {
        self.replace_database(Err(why));
        let reopened = self.medium.open();
        self.replace_database(reopened);
        let commits = self.reconcile()?;
        self.shared.changes.send_replace(());
        Ok(commits)
    }

    /// Brings what is kept in memory into line with the file. Gives the commits on file.
    fn reconcile(&self) -> Result<u64, StateError> {
        let tables = self.shared.frozen()?;
        let live = tables.scan(Table::LiveRuns, &Span::all())?;
        let live: Vec<_> = live.iter().map(|(key, _)| RunId::new(key.last_number())).collect();
        self.shared.progress.track_only(&live, self.shared.now().watched);
        Ok(rows::counters(&tables)?.commits)
    }

    fn replace_database(&self, new: Result<Database, StateError>) {
        let mut slot = self.shared.database.write().unwrap_or_else(PoisonError::into_inner);
        let old = std::mem::replace(&mut *slot, new);
        // Closing writes to the disk, and snapshots must not wait for that.
        drop(slot);
        drop(old);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.replace_database(Err(StateError::Closed));
        self.shared.changes.send_replace(());
        for closer in self.closers.drain(..) {
            let _ = closer.send(());
        }
    }
}

/// Gives the section in a request. A request to close shuts the queue to newcomers instead.
fn accept(
    request: Request,
    requests: &mut mpsc::Receiver<Request>,
    closers: &mut Vec<oneshot::Sender<()>>,
) -> Option<Box<dyn Section>> {
    match request {
        Request::Section(section) => Some(section),
        Request::Close(closer) => {
            requests.close();
            closers.push(closer);
            None
        }
    }
}
