//! Typed reads over the tables, which is all that [`View`](crate::View) is made of.

use serde::de::DeserializeOwned;

use crate::progress::Progress;
use crate::rules::secrets::SecretPicker;
use crate::schema::{Counters, Table, decode};
use crate::store::key::{Key, KeyRange};
use crate::store::keyring::{Keyring, MasterKey};
use crate::store::overlay::{Overlay, Value};
use crate::{Json, Moment, Refusal, StateError, encoding};

/// Keeps [`View`](crate::View) to this crate's two types.
pub trait Sealed {
    /// The tables behind the view.
    fn rows(&self) -> Rows<'_>;
}

/// The tables behind a view.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub(crate) source: &'a Overlay,
    pub(crate) counters: &'a Counters,
    pub(crate) progress: &'a Progress,
    pub(crate) secret_picker: &'a SecretPicker,
    pub(crate) keyring: &'a Keyring,
    /// A master key that this group of sections has made, and that is not in the header yet.
    pub(crate) new_master_key: Option<&'a MasterKey>,
    pub(crate) now: Moment,
}

impl<'a> Rows<'a> {
    pub(crate) fn bytes(self, table: Table, key: &Key) -> Result<Option<Value<'a>>, StateError> {
        self.source.get(table.id(), key)
    }

    pub(crate) fn scan(
        self,
        table: Table,
        range: &KeyRange,
    ) -> Result<Vec<(Key, Value<'a>)>, StateError> {
        self.source.scan(table.id(), range)
    }

    pub(crate) fn get<T: DeserializeOwned>(
        self,
        table: Table,
        key: &Key,
    ) -> Result<Option<T>, StateError> {
        let Some(bytes) = self.bytes(table, key)? else { return Ok(None) };
        encoding::decode_as(&bytes, Some, |error| table.damaged(error))
    }

    /// Reads a row that is refused as `missing` if there is none.
    pub(crate) fn require<T: DeserializeOwned>(
        self,
        table: Table,
        key: &Key,
        missing: Refusal,
    ) -> Result<T, StateError> {
        decode(table, &self.bytes(table, key)?.ok_or(missing)?)
    }

    pub(crate) fn json(self, table: Table, key: &Key) -> Result<Option<Json>, StateError> {
        let text = self.bytes(table, key)?.map(|bytes| String::from_utf8(bytes.into())).transpose();
        Ok(text.map_err(|error| table.damaged(error))?.map(Json::from_text))
    }

    pub(crate) fn has(self, table: Table, key: &Key) -> Result<bool, StateError> {
        Ok(self.bytes(table, key)?.is_some())
    }

    pub(crate) fn has_any(self, table: Table) -> Result<bool, StateError> {
        Ok(self.first_key(table, KeyRange::all())?.is_some())
    }

    pub(crate) fn values<T: DeserializeOwned>(
        self,
        table: Table,
        range: &KeyRange,
    ) -> Result<Vec<T>, StateError> {
        self.scan(table, range)?.iter().map(|(_, bytes)| decode(table, bytes)).collect()
    }

    pub(crate) fn keys(self, table: Table, range: &KeyRange) -> Result<Vec<Key>, StateError> {
        Ok(self.scan(table, range)?.into_iter().map(|(key, _)| key).collect())
    }

    pub(crate) fn first_key(
        self,
        table: Table,
        range: KeyRange,
    ) -> Result<Option<Key>, StateError> {
        Ok(self.scan(table, &range.limit(1))?.pop().map(|(key, _)| key))
    }

    /// The ids that the keys of an index end with.
    pub(crate) fn ids<Id>(
        self,
        table: Table,
        range: &KeyRange,
        id: fn(u64) -> Id,
    ) -> Result<Vec<Id>, StateError> {
        // `iter` and not `into_iter`, which would shrink the scan's buffer in place. That costs
        // more than a new allocation.
        Ok(self.scan(table, range)?.iter().map(|(key, _)| id(key.last_number())).collect())
    }
}
