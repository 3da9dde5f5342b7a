//! Typed reads over the tables, which is all that [`View`](crate::View) is made of.

use serde::de::DeserializeOwned;

use super::key::{Key, Span};
use super::overlay::Overlay;
use super::{COUNTERS_KEY, Counters, Table, decode};
use crate::progress::Progress;
use crate::{Json, Moment, StateError};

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
    pub(crate) now: Moment,
}

impl Rows<'_> {
    pub(crate) fn get<T: DeserializeOwned>(
        self,
        table: Table,
        key: &Key,
    ) -> Result<Option<T>, StateError> {
        self.source.get(table, key)?.map(|bytes| decode(table, &bytes)).transpose()
    }

    pub(crate) fn json(self, table: Table, key: &Key) -> Result<Option<Json>, StateError> {
        let text =
            self.source.get(table, key)?.map(|bytes| String::from_utf8(bytes.into())).transpose();
        Ok(text.map_err(|error| table.damaged(error))?.map(Json::from_text))
    }

    pub(crate) fn has(self, table: Table, key: &Key) -> Result<bool, StateError> {
        Ok(self.source.get(table, key)?.is_some())
    }

    pub(crate) fn values<T: DeserializeOwned>(
        self,
        table: Table,
        span: &Span,
    ) -> Result<Vec<T>, StateError> {
        self.source.scan(table, span)?.iter().map(|(_, bytes)| decode(table, bytes)).collect()
    }

    pub(crate) fn keys(self, table: Table, span: &Span) -> Result<Vec<Key>, StateError> {
        Ok(self.source.scan(table, span)?.into_iter().map(|(key, _)| key).collect())
    }

    pub(crate) fn first_key(self, table: Table, span: Span) -> Result<Option<Key>, StateError> {
        Ok(self.source.scan(table, &span.limit(1))?.pop().map(|(key, _)| key))
    }

    /// The ids that the keys of an index end with.
    pub(crate) fn ids<Id>(
        self,
        table: Table,
        span: &Span,
        id: fn(u64) -> Id,
    ) -> Result<Vec<Id>, StateError> {
        Ok(self
            .source
            .scan(table, span)?
            .into_iter()
            .map(|(key, _)| id(key.last_number()))
            .collect())
    }
}

pub(crate) fn counters(source: &Overlay) -> Result<Counters, StateError> {
    let bytes = source.get(Table::Meta, &COUNTERS_KEY.into())?;
    decode(Table::Meta, &bytes.ok_or_else(|| Table::Meta.damaged("the counters are missing"))?)
}
