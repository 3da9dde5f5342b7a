//! Measures how much memory a run's processes hold together.

use std::time::Duration;

use crate::linux::memory::{held_at_most, held_in_proportion, kills_for_memory};

/// The exact measure is slow. It is taken again once the quick one has moved by this share, or has
/// stood for this long, since a fork that writes its pages moves only the exact one.
const NOTABLE_SHARE: u64 = 32;
const MAX_EXACT_AGE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct MemoryWatch {
    /// The most that the processes were seen to hold.
    pub(super) peak: u64,
    /// When the exact measure was last taken, and what the quick one said then.
    last_exact: (Duration, u64),
    /// The kernel's count at the first sample, which spares a short run the look.
    kills_before: Option<u64>,
}

impl MemoryWatch {
    pub(super) fn sample(&mut self, now: Duration, members: &[i32]) {
        self.kills_before = self.kills_before.or_else(kills_for_memory);
        let at_most: u64 = members.iter().copied().map(held_at_most).sum();
        let (then, at_most_then) = self.last_exact;
        let is_news = at_most.abs_diff(at_most_then) > at_most_then / NOTABLE_SHARE
            || now - then >= MAX_EXACT_AGE;
        if members.len() == 1 {
            self.peak = self.peak.max(at_most);
        } else if at_most > self.peak && is_news {
            self.last_exact = (now, at_most);
            self.peak = self.peak.max(members.iter().copied().map(held_in_proportion).sum());
        }
    }

    /// True if the kernel has killed some process for memory since the run began.
    pub(super) fn has_the_kernel_killed(&self) -> bool {
        self.kills_before.is_some_and(|before| kills_for_memory() > Some(before))
    }
}
