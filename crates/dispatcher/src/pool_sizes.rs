//! Changing a pool's size while work goes on.
//!
//! The size is stored, so that a crash does not undo it. It lasts until the configured size changes.

use std::sync::Arc;

use dispatch_state::{DispatchState, PoolSize, StateError, Txn, View};

use crate::engine::Engine;
use crate::plan::Planner;
use crate::{DispatchError, Dispatcher, Pool, Settings};

impl Dispatcher {
    /// Gives a pool, or the default one, this many slots. Runs go on if it has shrunk. This outlasts
    /// restarts, and ends once the settings give that pool another size than they do now.
    ///
    /// # Errors
    /// When there is no such pool, or its slots have names and there are too few of those.
    pub async fn set_slots(&self, pool: Option<&str>, slots: u32) -> Result<(), DispatchError> {
        let mut trial = Settings::clone(&self.engine.planner.borrow().configured);
        let size =
            PoolSize { pool: pool.map(Into::into), slots, configured: trial.pool_size(pool)? };
        resize(&mut trial, &size)?;
        let stored = self.state().with_lock(move |txn| txn.set_pool_size(&size)).await;
        self.engine.resize(None);
        Ok(stored?)
    }

    /// The size that the settings give a pool, whatever [`set_slots`](Self::set_slots) has made it.
    ///
    /// # Errors
    /// When there is no such pool.
    pub fn configured_slots(&self, pool: Option<&str>) -> Result<u32, DispatchError> {
        self.engine.planner.borrow().configured.pool_size(pool)
    }
}

impl Engine {
    /// Puts the stored sizes in force, on top of new settings if there are any.
    pub(crate) fn resize(&self, configured: Option<Settings>) {
        self.planner.send_modify(|planner| {
            planner.configured = configured.map_or_else(|| planner.configured.clone(), Arc::new);
            planner.settings = Arc::new(applied_to(&planner.configured, &self.state));
            self.recovery.set_policy(planner.settings.recovery_policy());
        });
    }
}

impl Planner {
    /// Deletes the stored sizes of pools whose configured size has changed. Otherwise such a size
    /// would apply again if the settings were changed back.
    pub(crate) fn forget_outdated_sizes(&self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        let mut outdated = txn.pool_sizes()?.into_iter().filter(|it| !counts(it, &self.configured));
        outdated.try_for_each(|size| txn.forget_pool_size(size.pool.as_deref()))
    }
}

pub(crate) fn applied_to(configured: &Settings, state: &DispatchState) -> Settings {
    let mut settings = configured.clone();
    let sizes = state.snapshot().and_then(|view| view.pool_sizes()).unwrap_or_default();
    for size in sizes.iter().filter(|size| counts(size, configured)) {
        resize(&mut settings, size).unwrap_or_else(|error| logger::warn!("{error}"));
    }
    settings
}

fn counts(size: &PoolSize, configured: &Settings) -> bool {
    configured.pool_size(size.pool.as_deref()) == Ok(size.configured)
}

fn resize(settings: &mut Settings, size: &PoolSize) -> Result<(), DispatchError> {
    let Some(name) = &size.pool else {
        settings.max_concurrent = size.slots;
        return Ok(());
    };
    let pool = settings.pools.entry(name.clone()).or_insert(Pool::of_size(size.configured));
    let too_few = || format!("pool `{name}` has names for only {} slots", size.configured);
    *pool = pool.resized(size.slots).ok_or_else(|| DispatchError::BadSettings(too_few()))?;
    Ok(())
}
