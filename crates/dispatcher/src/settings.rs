//! What a dispatcher may run at once, and how it watches.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{DispatchError, Policy};

/// A dispatcher's limits. Start from the default, and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The slots of the default pool, where tasks that name no pool run. The default is 4.
    pub max_concurrent: u32,
    /// The other pools, by name. Each is a limit of its own.
    pub pools: BTreeMap<String, Pool>,
    /// How long the watchdog rests between ticks. The default is 5 seconds.
    pub watchdog_interval: Duration,
    /// When work counts as stuck, and what happens then.
    pub recovery: Policy,
}

/// A set of slots, each of which runs one task at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pool {
    size: u32,
    names: Vec<String>,
    variable: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_concurrent: 4,
            pools: BTreeMap::new(),
            watchdog_interval: Duration::from_secs(5),
            recovery: Policy::default(),
        }
    }
}

impl Settings {
    pub(crate) fn pool_size(&self, pool: Option<&str>) -> Result<u32, DispatchError> {
        let Some(name) = pool else { return Ok(self.max_concurrent) };
        self.pools
            .get(name)
            .map(Pool::size)
            .ok_or_else(|| DispatchError::unknown("pool", name, self.pools.keys()))
    }
}

impl Pool {
    /// This many slots, named by their numbers from 0.
    pub fn of_size(size: u32) -> Self {
        Self { size, names: Vec::new(), variable: None }
    }

    /// One slot for each name.
    pub fn of_slots(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        Self { size: u32::try_from(names.len()).unwrap_or(u32::MAX), names, variable: None }
    }

    /// Gives each run its slot's name in this environment variable.
    pub fn variable(mut self, name: impl Into<String>) -> Self {
        self.variable = Some(name.into());
        self
    }

    /// How many slots it has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The variable and value that tell a run which slot it has.
    pub(crate) fn assignment(&self, slot: u32) -> Option<(&str, String)> {
        let name = self.names.get(slot as usize).cloned().unwrap_or_else(|| slot.to_string());
        Some((self.variable.as_deref()?, name))
    }
}
