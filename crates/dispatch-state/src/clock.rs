//! The clocks that a ledger reads.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

use crate::Timestamp;

/// How often a [`SystemClock`] notes that the process is awake.
const TICK: Duration = Duration::from_millis(200);
/// A longer gap between two notes means that the process was frozen, and counts as only this.
const LONGEST_GAP: Duration = Duration::from_millis(400);

/// A source of wall time and of awake time.
pub trait Clock: Send + Sync + 'static {
    /// Returns the wall time.
    fn wall(&self) -> Timestamp;

    /// Returns how long this process has been awake, from any fixed start. It never goes back.
    fn awake(&self) -> Duration;

    /// Returns a channel that is notified each time the clock is moved by hand, if it can be.
    fn moves(&self) -> Option<watch::Receiver<()>> {
        None
    }
}

/// Tells a loop that sleeps that the clock has been moved by hand since it last asked.
#[doc(hidden)]
pub struct Timer(pub(crate) Option<watch::Receiver<()>>);

/// The machine's clock, less any time in which this process was suspended or frozen.
#[derive(Debug)]
pub(crate) struct SystemClock(Arc<Mutex<Awake>>);

/// A clock that moves only when told to, and then wakes a dispatcher's timers. Its clones move with it.
#[derive(Clone, Debug)]
pub struct ManualClock {
    wall_millis: Arc<AtomicU64>,
    awake_millis: Arc<AtomicU64>,
    moves: watch::Sender<()>,
}

#[derive(Debug)]
struct Awake {
    noted: Instant,
    total: Duration,
}

impl SystemClock {
    /// Starts the clock, and the thread that notices freezes.
    pub(crate) fn start() -> std::io::Result<Self> {
        let awake = Arc::new(Mutex::new(Awake { noted: Instant::now(), total: Duration::ZERO }));
        let weak = Arc::downgrade(&awake);
        std::thread::Builder::new().name("clock".into()).spawn(move || tick(&weak))?;
        Ok(Self(awake))
    }
}

impl Clock for SystemClock {
    fn wall(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn awake(&self) -> Duration {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).note(Instant::now())
    }
}

impl ManualClock {
    /// Creates a clock that stands at the start of 2030.
    pub fn new() -> Self {
        Self {
            wall_millis: Arc::new(AtomicU64::new(1_893_456_000_000)),
            awake_millis: Arc::default(),
            moves: watch::Sender::new(()),
        }
    }

    /// Moves both the wall time and the awake time forward.
    pub fn advance(&self, duration: Duration) {
        let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        self.wall_millis.fetch_add(millis, SeqCst);
        self.awake_millis.fetch_add(millis, SeqCst);
        self.moves.send_replace(());
    }

    /// Moves the wall clock alone, as a suspend or a correction does.
    pub fn set_wall(&self, wall: Timestamp) {
        self.wall_millis.store(wall.as_millis(), SeqCst);
        self.moves.send_replace(());
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn wall(&self) -> Timestamp {
        Timestamp::from_millis(self.wall_millis.load(SeqCst))
    }

    fn awake(&self) -> Duration {
        Duration::from_millis(self.awake_millis.load(SeqCst))
    }

    fn moves(&self) -> Option<watch::Receiver<()>> {
        Some(self.moves.subscribe())
    }
}

impl Timer {
    /// Resolves once the clock has been moved by hand, which a real clock never is.
    pub async fn moved(&mut self) {
        if let Some(moves) = &mut self.0
            && moves.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

impl Awake {
    fn note(&mut self, now: Instant) -> Duration {
        self.total += now.duration_since(self.noted).min(LONGEST_GAP);
        self.noted = now;
        self.total
    }
}

fn tick(awake: &Weak<Mutex<Awake>>) {
    while let Some(clock) = awake.upgrade().map(SystemClock) {
        clock.awake();
        drop(clock);
        std::thread::sleep(TICK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freeze_counts_as_one_short_gap() {
        let start = Instant::now();
        let mut awake = Awake { noted: start, total: Duration::ZERO };
        assert_eq!(awake.note(start + TICK), TICK);
        assert_eq!(awake.note(start + Duration::from_secs(8 * 3600)), TICK + LONGEST_GAP);
    }
}
