//! Outboxes. An event is durable together with its cause, so whoever must pass events on needs to
//! store only how far it has come.

use serde::{Deserialize, Serialize};

use crate::model::new_task::check_name;
use crate::model::reason::clipped;
use crate::schema::Table;
use crate::store::key::Key;
use crate::{EventId, EventKind, StateError, Txn};

/// A reader's position in the history. Every later event is
/// [kept](crate::View::oldest_event_needed).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Outbox {
    /// The last event that the reader has handled.
    pub after: EventId,
    /// How often delivering the current notice has failed.
    pub failures: u32,
    /// How many events were given up since one was last delivered.
    pub given_up: u64,
    /// The latest failure since one was last delivered.
    pub error: Option<String>,
}

impl Outbox {
    /// Creates an outbox that has handled all events up to `after`.
    pub fn new(after: EventId) -> Self {
        Self { after, failures: 0, given_up: 0, error: None }
    }

    /// Counts a failed delivery. A message over 8 KiB is truncated.
    pub fn fail(&mut self, why: String) {
        self.failures = self.failures.saturating_add(1);
        self.error = Some(clipped(why));
    }
}

// Not promised: these are for `dispatcher`.
#[doc(hidden)]
impl Txn<'_> {
    /// Stores the outbox of this name.
    ///
    /// # Errors
    /// [`Refusal::BadName`](crate::Refusal::BadName).
    pub fn set_outbox(&mut self, name: &str, outbox: &Outbox) -> Result<(), StateError> {
        check_name("outbox's name", name)?;
        self.put(Table::Outboxes, Key::new().name(name), outbox)
    }

    /// Removes the outbox of this name, if there is one.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn remove_outbox(&mut self, name: &str) -> Result<(), StateError> {
        self.remove(Table::Outboxes, Key::new().name(name))
    }

    /// Records that the notice of this event, which also covered `more` other events, will never be
    /// sent.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn give_up_notice(
        &mut self,
        event: EventId,
        more: u64,
        why: String,
    ) -> Result<(), StateError> {
        self.record(None, EventKind::NoticeGivenUp { event, more, why: clipped(why) })
    }
}
