//! Reading without the lock.

use std::sync::Arc;

use crate::rows::{Rows, Sealed};
use crate::schema::Committed;
use crate::state::Shared;
use crate::{Moment, StateError, View};

/// The ledger as of its latest durable commit. Read it through [`View`].
///
/// It is out of date as soon as it is taken, so it may pick candidates but never decide. Keep it
/// briefly: the file cannot reuse the pages that a snapshot still sees.
pub struct Snapshot {
    committed: Arc<Committed>,
    shared: Arc<Shared>,
    now: Moment,
}

impl Snapshot {
    pub(crate) fn take(shared: &Arc<Shared>) -> Result<Self, StateError> {
        Ok(Self { committed: shared.latest()?, shared: shared.clone(), now: shared.now() })
    }
}

impl Sealed for Snapshot {
    fn rows(&self) -> Rows<'_> {
        Rows {
            source: &self.committed.durable.overlay,
            counters: &self.committed.counters,
            progress: &self.shared.progress,
            secret_picker: &self.shared.secret_picker,
            keyring: &self.committed.durable.keyring,
            new_master_key: None,
            now: self.now,
        }
    }
}

impl View for Snapshot {}
