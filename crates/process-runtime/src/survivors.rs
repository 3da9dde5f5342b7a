//! Finds and ends what is left of a run whose keeper was killed.
//!
//! Its processes have been handed to init, and their pids may have been reused. So a process is
//! signalled only on proof: it is the recorded leader, it carries the run's mark, it is in a session
//! that is provably the run's, or it descends from one that is proved.

use std::collections::{BTreeSet, HashSet};
use std::io;

use serde::{Deserialize, Serialize};

use crate::linux::{self, Identity, Process};

pub(crate) const MARK_VARIABLE: &str = "DOGWATCH_RUN_MARK";
/// How often one stop looks again for processes that were forked while it looked.
const MAX_FREEZE_ROUNDS: usize = 8;

/// What a run's processes inherit from their keeper, and nothing else has.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Lineage {
    boot: String,
    /// Its pid is also the id of its session.
    keeper: Identity,
    session_serial: Option<u64>,
    mark: String,
}

impl Lineage {
    /// Reads this keeper's lineage. It belongs to no run until it has a mark.
    pub(crate) fn of_this_keeper() -> io::Result<Self> {
        let keeper = Process::this()?.identity;
        let session_serial = linux::session_serial(keeper.pid);
        Ok(Self { boot: linux::boot_id()?, keeper, session_serial, mark: String::new() })
    }

    /// Returns the lineage for the next run. The session can be used again, since nothing of the
    /// keeper's last run is left in it.
    pub(crate) fn with_new_mark(&self) -> io::Result<Self> {
        Ok(Self { boot: self.boot.clone(), mark: format!("{:032x}", linux::random()?), ..*self })
    }

    pub(crate) fn mark(&self) -> &str {
        &self.mark
    }

    /// Kills every survivor, and returns them. None is left once this returns none.
    ///
    /// There is no grace: their output has nowhere to go, and the death of a parent would take
    /// the only proof for some children. For the same reason all are frozen before any is killed.
    pub(crate) fn kill_survivors(
        &self,
        boot: &str,
        known: &[Identity],
    ) -> io::Result<Vec<Identity>> {
        if self.boot != boot {
            return Ok(Vec::new());
        }
        let mut frozen = BTreeSet::new();
        for _ in 0..MAX_FREEZE_ROUNDS {
            let before = frozen.len();
            for survivor in self.survivors(known)? {
                if frozen.insert(survivor) {
                    // The kill below meets the same error, and reports it.
                    let _ = survivor.freeze();
                }
            }
            if frozen.len() == before {
                break;
            }
        }
        let refusals: Vec<_> = frozen.iter().filter_map(|survivor| survivor.kill().err()).collect();
        refusals.into_iter().next().map_or_else(|| Ok(frozen.into_iter().collect()), Err)
    }

    fn survivors(&self, known: &[Identity]) -> io::Result<Vec<Identity>> {
        let mut candidates = linux::processes(|_| true)?;
        candidates
            .retain(|process| process.identity.born >= self.keeper.born && !process.is_this());
        let mut ours: HashSet<i32> = candidates
            .iter()
            .filter(|process| known.contains(&process.identity) || self.is_inherited_by(process))
            .map(|process| process.identity.pid)
            .collect();
        // A session is entered only by being forked in it, so one proved member proves the rest.
        let holds_keepers_session = candidates.iter().any(|process| {
            process.session == self.keeper.pid && ours.contains(&process.identity.pid)
        });
        linux::add_members(&mut ours, &candidates, |process, ours| {
            ours.contains(&process.parent)
                || ours.contains(&process.session)
                || (holds_keepers_session && process.session == self.keeper.pid)
        });
        Ok(candidates
            .iter()
            .filter(|process| ours.contains(&process.identity.pid) && !process.is_dead)
            .map(|process| process.identity)
            .collect())
    }

    fn is_inherited_by(&self, process: &Process) -> bool {
        let pid = process.identity.pid;
        let in_session = process.session == self.keeper.pid
            && self.session_serial.is_some()
            && linux::session_serial(pid) == self.session_serial;
        in_session || linux::has_variable(pid, MARK_VARIABLE, &self.mark)
    }
}
