//! Reading without the lock.

use std::sync::Arc;

use crate::state::Shared;
use crate::store::Counters;
use crate::store::rows::{self, Rows, Sealed};
use crate::store::tables::Frozen;
use crate::{Moment, StateError, View};

/// The ledger as of its latest durable commit. Read it through [`View`].
///
/// It is out of date as soon as it is taken, so it may pick candidates but never decide. Keep it
/// briefly: the file cannot reuse the pages that a snapshot still sees.
pub struct Snapshot {
    tables: Frozen,
    counters: Counters,
    shared: Arc<Shared>,
    now: Moment,
}

impl Snapshot {
    pub(crate) fn take(shared: &Arc<Shared>) -> Result<Self, StateError> {
        let tables = shared.frozen()?;
        let counters = rows::counters(&tables)?;
        Ok(Self { tables, counters, shared: shared.clone(), now: shared.now() })
    }
}

impl Sealed for Snapshot {
    fn rows(&self) -> Rows<'_> {
        Rows {
            source: &self.tables,
            counters: &self.counters,
            progress: &self.shared.progress,
            now: self.now,
        }
    }
}

impl View for Snapshot {}
