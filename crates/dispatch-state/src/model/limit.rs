//! Limits that tasks share by key, and a task's own back-off.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A limit that all tasks with the same key share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limit {
    /// What is limited, such as a customer or a repository.
    pub key: String,
    /// The task starts only while fewer runs than this have the key.
    pub at_once: Option<u32>,
    /// The task starts only while fewer attempts than this have begun within this period.
    pub rate: Option<(u32, Duration)>,
}

/// How long a task waits before each retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackOff {
    first: Duration,
    longest: Duration,
}

impl Limit {
    /// Creates a limit of so many runs at once, and at least one.
    pub fn at_once(key: impl Into<String>, runs: u32) -> Self {
        Self { key: key.into(), at_once: Some(runs.max(1)), rate: None }
    }

    /// Creates a limit of one run at a time.
    pub fn lock(key: impl Into<String>) -> Self {
        Self::at_once(key, 1)
    }

    /// Creates a limit of so many attempts, and at least one, in any `period` by the calendar.
    pub fn rate(key: impl Into<String>, attempts: u32, period: Duration) -> Self {
        Self { key: key.into(), at_once: None, rate: Some((attempts.max(1), period)) }
    }
}

impl BackOff {
    /// Waits `first`, and twice as long for each later retry, up to `longest`. Up to half is taken
    /// off each wait, so that tasks which failed together spread out.
    pub const fn doubling(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// Waits exactly this long before each retry.
    pub const fn fixed(delay: Duration) -> Self {
        Self { first: delay, longest: delay }
    }

    /// Returns the wait before a task's nth retry, from 1. The jitter comes from `seed` and that
    /// number, so a simulation replays exactly.
    pub(crate) fn before(self, retry: u32, seed: u64) -> Duration {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        if self.first >= self.longest {
            return self.longest;
        }
        let full = self.first.saturating_mul(2u32.saturating_pow(retry - 1)).min(self.longest);
        let jitter = seed.wrapping_add(u64::from(retry) << 32).wrapping_mul(GOLDEN_RATIO) >> 56;
        full - full / 512 * jitter as u32
    }
}

impl Default for BackOff {
    /// Doubles from a second up to five minutes.
    fn default() -> Self {
        Self::doubling(Duration::from_secs(1), Duration::from_secs(300))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn back_off_doubles_up_to_the_cap_and_is_never_under_half() {
        for (retry, seconds) in [(1, 1), (2, 2), (3, 4), (9, 256), (10, 300), (u32::MAX, 300)] {
            let full = Duration::from_secs(seconds);
            let delays: BTreeSet<_> =
                (1..100).map(|task| BackOff::default().before(retry, task)).collect();
            assert!(delays.iter().all(|delay| full / 2 <= *delay && *delay <= full), "{retry}");
            assert!(delays.len() > 50, "tasks that fail together must spread out");
        }
    }
}
