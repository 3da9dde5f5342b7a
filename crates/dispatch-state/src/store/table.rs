//! How the store names a table.

use std::fmt::Display;

use crate::StateError;

/// A table's place in its schema's list. The journal stores this number, and redb the table's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableId(pub(crate) u8);

impl TableId {
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

/// Returns the error for an unreadable row in the table of this name.
pub(crate) fn damaged_row(table: &str, detail: impl Display) -> StateError {
    StateError::Damaged(format!("a row of `{table}` is unreadable: {detail}"))
}
