//! How long the rest of a set of tasks will take, if they go as fast as the first did.

use std::time::{Duration, Instant};

use super::duration;

/// Less than this is not worth a word.
const SHORTEST: Duration = Duration::from_secs(1);

pub(crate) struct Pace {
    began: Instant,
    open: u64,
    finished: u64,
    /// How long it took until the latest task finished.
    took: Duration,
}

impl Pace {
    pub(crate) fn new(open: u64) -> Self {
        Self { began: Instant::now(), open, finished: 0, took: Duration::ZERO }
    }

    /// Takes the number of tasks that are open now, and gives words such as "about 3m 2s left".
    pub(crate) fn time_left(&mut self, open: u64) -> Option<String> {
        let left = self.estimate(open, self.began.elapsed())?;
        (left >= SHORTEST).then(|| format!("about {} left", duration(left)))
    }

    /// It counts down between two finishes, and gives nothing once it is overdue.
    fn estimate(&mut self, open: u64, elapsed: Duration) -> Option<Duration> {
        if let finished @ 1.. = std::mem::replace(&mut self.open, open).saturating_sub(open) {
            (self.finished, self.took) = (self.finished + finished, elapsed);
        }
        let rest = self.took.as_secs_f64() * open as f64 / self.finished as f64;
        Duration::try_from_secs_f64(rest).ok()?.checked_sub(elapsed - self.took)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_follows_the_tasks_that_have_finished() {
        let mut pace = Pace::new(10);
        let mut left = |open, seconds| {
            pace.estimate(open, Duration::from_secs(seconds)).map(|it| it.as_secs())
        };
        assert_eq!(
            [left(10, 5), left(8, 10), left(8, 15), left(12, 15), left(12, 99)],
            [None, Some(40), Some(35), Some(55), None]
        );
    }
}
