//! The sizes that an operator has given to pools. The ledger only keeps them.

use serde::{Deserialize, Serialize};

use crate::schema::Table;
use crate::{EventKind, StateError, Txn, index};

/// A pool's size, in place of the configured one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct PoolSize {
    pub pool: Option<String>,
    pub slots: u32,
    /// The size that was configured then. Once that is another, this row no longer counts.
    pub configured: u32,
}

#[doc(hidden)]
impl Txn<'_> {
    /// Stores a pool's size, unless that is the configured one.
    pub fn set_pool_size(&mut self, size: &PoolSize) -> Result<(), StateError> {
        match size.slots == size.configured {
            true => self.forget_pool_size(size.pool.as_deref())?,
            false => self.put(Table::PoolSizes, index::pool_key(size.pool.as_deref()), size)?,
        }
        self.record(None, EventKind::SlotsSet { pool: size.pool.clone(), slots: size.slots })
    }

    pub fn forget_pool_size(&mut self, pool: Option<&str>) -> Result<(), StateError> {
        self.remove(Table::PoolSizes, index::pool_key(pool))
    }
}
