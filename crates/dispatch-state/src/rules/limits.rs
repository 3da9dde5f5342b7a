//! Limits that tasks share by key.
//!
//! A task that meets a reached limit is filed under it, out of its lane's way. Room is never handed
//! to all of them at once: only the first of each lane goes back, and when that one leaves its lane,
//! by starting or otherwise, the next one does.

use crate::model::task::Hold;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{RunId, StateError, Task, TaskId, Txn, View, index};

/// How many tasks one call moves on to other holds.
const MAX_REFILED: usize = 256;

/// The place of the first of a task's limits that is reached, and a run that counts against it.
pub(super) fn first_reached(
    view: &(impl View + ?Sized),
    task: &Task,
) -> Result<Option<(usize, RunId)>, StateError> {
    for (place, limit) in task.policy.limits.iter().enumerate() {
        let room = limit.at_once as usize;
        let holders = KeyRange::under(Key::new().name(&limit.key)).limit(room);
        let holders = view.rows().ids(Table::Holders, &holders, RunId::new)?;
        if let Some(holder) = holders.first().filter(|_| holders.len() == room) {
            return Ok(Some((place, *holder)));
        }
    }
    Ok(None)
}

impl Txn<'_> {
    /// Returns the first task of each lane that waits for this limit, if it now has room.
    pub(crate) fn pass_room(&mut self, key: &str) -> Result<(), StateError> {
        let all = index::limit_key(key);
        let mut range = KeyRange::under(all.clone());
        for _ in 0..MAX_REFILED {
            let first = self.rows().first_key(Table::Held, range.clone())?;
            let Some(entry) = first.filter(|entry| entry.starts_with(&all)) else { return Ok(()) };
            let Some(task) = self.readable(TaskId::new(entry.last_number()))? else {
                range = KeyRange::past(&entry);
                continue;
            };
            let (hold, lane) = (self.hold_on(&task)?, index::limit_lane_key(key, &task.lane()));
            let stays = hold == task.hold && matches!(hold, Some(Hold::Limit(_)));
            if stays || hold.is_none() {
                range = KeyRange::past(&lane);
            }
            if !stays {
                self.refile(task.into())?;
            }
        }
        self.put_bytes(Table::Releases, all, &[])
    }
}
