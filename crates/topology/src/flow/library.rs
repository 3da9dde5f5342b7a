//! Compiled definitions and evaluated map lists, kept so that a step or an item costs the same
//! however large those are.
//!
//! Entries are keyed by documents, which are named by their content. A task's id would not do: a
//! section that is undone gives its ids out again.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dispatch_state::{StateError, View};
use lru::LruCache;
use serde::de::DeserializeOwned;

use super::frame::{MapFrame, Place, abort, from_json};
use super::map::Items;
use crate::definition::{Body, Bundle, Compiled, Names, Workflow};

const BUNDLES_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const MAPS_KEPT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(super) struct Library {
    pub(super) bundles: Cache<u64, Compiled>,
    pub(super) maps: Cache<MapFrame, Items>,
    lengths: Cache<MapFrame, u64>,
}

pub(super) struct Cache<K, V>(Mutex<LruCache<K, Arc<V>>>);

impl Library {
    pub(super) fn new() -> Self {
        Self {
            bundles: Cache(Mutex::new(LruCache::new(BUNDLES_KEPT))),
            maps: Cache(Mutex::new(LruCache::new(MAPS_KEPT))),
            lengths: Cache(Mutex::new(LruCache::new(MAPS_KEPT))),
        }
    }

    /// Returns a stored bundle, compiled. Names are not checked again: a step whose agent has gone
    /// is blocked when its turn comes.
    pub(super) fn compiled(
        &self,
        view: &impl View,
        place: Place,
    ) -> Result<Arc<Compiled>, StateError> {
        self.bundles.get_or_make(place.bundle, || {
            document::<Bundle>(view, place.bundle)?.compile_stored(&Names::new()).map_err(abort)
        })
    }

    /// Returns a map's evaluated list.
    pub(super) fn items(
        &self,
        view: &impl View,
        frame: MapFrame,
    ) -> Result<Arc<Items>, StateError> {
        self.maps.get_or_make(frame, || self.evaluate(view, frame))
    }

    /// Returns the length of a map's list, without keeping the list in memory.
    pub(super) fn length(&self, view: &impl View, frame: MapFrame) -> Result<u64, StateError> {
        let count = || self.evaluate(view, frame).map(|items| items.list.len() as u64);
        Ok(*self.lengths.get_or_make(frame, count)?)
    }

    fn evaluate(&self, view: &impl View, frame: MapFrame) -> Result<Items, StateError> {
        let compiled = self.compiled(view, frame.place)?;
        match frame.place.within(&compiled)?.steps.get(frame.step).map(|step| &step.body) {
            Some(Body::Map { items, .. }) => Items::new(items, document(view, frame.context)?),
            _ => Err(abort("the stored workflow lacks this map")),
        }
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    fn get_or_make(
        &self,
        key: K,
        make: impl FnOnce() -> Result<V, StateError>,
    ) -> Result<Arc<V>, StateError> {
        if let Some(kept) = self.lock().get(&key) {
            return Ok(kept.clone());
        }
        let made = Arc::new(make()?);
        self.put(key, made.clone());
        Ok(made)
    }

    pub(super) fn put(&self, key: K, value: Arc<V>) {
        self.lock().put(key, value);
    }

    pub(super) fn remove(&self, key: &K) {
        self.lock().pop(key);
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<K, Arc<V>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    pub(super) fn within(self, compiled: &Compiled) -> Result<&Workflow, StateError> {
        compiled.workflow(self.workflow).ok_or_else(|| abort("the stored workflow lacks a file"))
    }
}

pub(super) fn document<T: DeserializeOwned>(
    view: &impl View,
    number: u64,
) -> Result<T, StateError> {
    from_json("a stored part of this workflow", &view.document(number)?.unwrap_or_default())
}
