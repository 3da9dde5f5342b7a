//! All that outlives a daemon: the disk, the machine, the clock, chance, and the witness.

use std::fmt::{Display, Write};
use std::ops::RangeBounds;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};
use std::time::Duration;

use dispatch_state::testing::Disk;
use dispatch_state::{Clock, DispatchState, Json, ManualClock, Timestamp};
use fastrand::Rng;
use tokio::sync::Notify;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep};

use crate::actors::Actor;
use crate::daemon::{Daemon, Death};
use crate::faults::Trap;
use crate::scenario::Scenario;
use crate::witness::Witness;
use crate::{Breach, Coverage, Fault, Machine, Outcome, Path, Promise};

/// A seed that takes more commits and runtime calls than this is spinning.
const MAX_STEPS: u32 = 50_000;
/// How many small commits the journal of a simulated disk holds.
const JOURNAL_COMMITS: usize = 32;
const EPOCH_MILLIS: u64 = 1_893_456_000_000;

/// Ledgers with no task, and journals that are more and more full, so that even a short seed may
/// meet a checkpoint. If none can be made here, each seed meets the same error and reports it.
static BLANKS: LazyLock<Vec<Disk>> = LazyLock::new(|| {
    let (disk, mut blanks) = (Disk::new(), Vec::new());
    let opened = disk.open_stepped(DispatchState::builder().clock(ManualClock::new()));
    let Ok((ledger, mut writer)) = opened else { return vec![disk] };
    for number in 0..JOURNAL_COMMITS {
        blanks.push(disk.copy());
        let filler = Json::from_text(number.to_string());
        let section = pin!(unconstrained(ledger.with_lock(move |txn| txn.store_document(&filler))));
        let _ = section.poll(&mut Context::from_waker(Waker::noop()));
        writer.step(1);
    }
    blanks
});

/// Its clones are the same world. Everything runs on one thread, and nobody holds the lock while
/// awaiting or stepping the writer.
#[derive(Clone)]
pub(crate) struct World(Arc<Mutex<State>>);

pub(crate) struct State {
    pub(crate) chance: Rng,
    pub(crate) scenario: Scenario,
    pub(crate) disk: Disk,
    pub(crate) machine: Machine,
    pub(crate) witness: Witness,
    pub(crate) clock: VirtualClock,
    /// Absent while none is up.
    pub(crate) daemon: Option<Daemon>,
    /// How the daemon is about to die, or just has.
    pub(crate) doom: Option<Death>,
    pub(crate) doomed: Arc<Notify>,
    /// A fault that waits for the disk to be used.
    pub(crate) trap: Option<Trap>,
    /// The disk has filled, and has yet to refuse anything.
    pub(crate) is_newly_full: bool,
    /// The runtime cannot tell anything until then.
    pub(crate) dark_until: Duration,
    pub(crate) newcomers: Vec<Actor>,
    pub(crate) executor: Option<Waker>,
    pub(crate) is_over: bool,
    names: u32,
    steps: u32,
    breach: Option<Breach>,
    coverage: Coverage,
    trace: Option<String>,
}

/// Tokio's paused clock, and a calendar that can be set apart from it.
#[derive(Clone)]
pub(crate) struct VirtualClock {
    began: Instant,
    skew_millis: Arc<Mutex<i64>>,
}

impl World {
    pub(crate) fn new(seed: u64, trace: Option<String>) -> Self {
        let mut chance = Rng::with_seed(seed);
        let mut state = State {
            scenario: Scenario::draw(&mut chance),
            disk: BLANKS[chance.usize(..BLANKS.len())].copy(),
            chance,
            machine: Machine::default(),
            witness: Witness::default(),
            clock: VirtualClock { began: Instant::now(), skew_millis: Arc::default() },
            daemon: None,
            doom: None,
            doomed: Arc::default(),
            trap: None,
            is_newly_full: false,
            dark_until: Duration::ZERO,
            newcomers: Vec::new(),
            executor: None,
            is_over: false,
            names: 0,
            steps: 0,
            breach: None,
            coverage: Coverage::default(),
            trace,
        };
        let Scenario { storm, ref settings, .. } = state.scenario;
        let (slots, policy) = (settings.max_concurrent, settings.recovery.clone());
        state.note(format_args!("seed {seed}: faults for {storm:?}, {slots} slots, {policy:?}"));
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn spawn(&self, actor: impl Future<Output = ()> + Send + 'static) {
        let mut state = self.lock();
        state.newcomers.push(Box::pin(actor));
        state.executor.iter().for_each(Waker::wake_by_ref);
    }

    /// Sleeps for some of these milliseconds, or until the storm ends. False once it has.
    pub(crate) async fn weather(&self, millis: impl RangeBounds<u64>) -> bool {
        let span = self.lock().stormy_span(millis);
        sleep(span).await;
        self.lock().is_stormy()
    }

    /// An ordinary delay, which is what varies the order of things.
    pub(crate) async fn jitter(&self) {
        let span = self.lock().jitter();
        if !span.is_zero() {
            sleep(span).await;
        }
    }

    /// Also breaks the cycles that would keep this world in memory.
    pub(crate) fn finish(self) -> Outcome {
        let mut state = self.lock();
        let remains = (state.daemon.take(), std::mem::take(&mut state.newcomers));
        let outcome = Outcome {
            breach: state.breach.take(),
            coverage: std::mem::take(&mut state.coverage),
            trace: state.trace.take().unwrap_or_default(),
        };
        drop(state);
        drop(remains);
        outcome
    }
}

impl State {
    pub(crate) fn now(&self) -> Duration {
        self.clock.awake()
    }

    pub(crate) fn is_stormy(&self) -> bool {
        self.now() < self.scenario.storm
    }

    /// A span that ends with the storm at the latest, so that no fault reaches into the calm.
    pub(crate) fn stormy_span(&mut self, millis: impl RangeBounds<u64>) -> Duration {
        self.span(millis).min(self.scenario.storm.saturating_sub(self.now()))
    }

    pub(crate) fn span(&mut self, millis: impl RangeBounds<u64>) -> Duration {
        Duration::from_millis(self.chance.u64(millis))
    }

    pub(crate) fn one_in(&mut self, odds: u32) -> bool {
        self.chance.u32(..odds) == 0
    }

    pub(crate) fn allows(&self, fault: Fault) -> bool {
        self.is_stormy() && self.scenario.faults.contains(&fault)
    }

    /// Whether to set this fault up. It is counted where it takes effect.
    pub(crate) fn arms(&mut self, fault: Fault, one_in: u32) -> bool {
        self.allows(fault) && self.one_in(one_in)
    }

    /// Whether this fault strikes now. If so it is counted.
    pub(crate) fn strikes(&mut self, fault: Fault, one_in: u32) -> bool {
        let strikes = self.arms(fault, one_in);
        if strikes {
            self.struck(fault);
        }
        strikes
    }

    /// One of these faults that this seed uses.
    pub(crate) fn pick(&mut self, faults: &[Fault]) -> Option<Fault> {
        let allowed: Vec<_> = faults.iter().copied().filter(|fault| self.allows(*fault)).collect();
        self.chance.choice(allowed)
    }

    pub(crate) fn struck(&mut self, fault: Fault) {
        *self.coverage.faults.entry(fault).or_default() += 1;
        self.note(format_args!("FAULT {}", fault.text()));
    }

    pub(crate) fn took(&mut self, path: Path) {
        *self.coverage.paths.entry(path).or_default() += 1;
    }

    /// A title that no other submission has.
    pub(crate) fn fresh_title(&mut self) -> String {
        self.names += 1;
        format!("submission-{}", self.names)
    }

    pub(crate) fn note(&mut self, line: impl Display) {
        let seconds = self.now().as_secs_f64();
        if let Some(trace) = self.trace.as_mut().filter(|_| !self.is_over) {
            let _ = writeln!(trace, "{seconds:8.3}  {line}");
        }
    }

    /// Counts a step. False once the seed is over, as it is when it spins without time passing.
    pub(crate) fn step(&mut self) -> bool {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            self.breach(Promise::P6, format_args!("still busy after {MAX_STEPS} steps"));
        }
        !self.is_over
    }

    /// Ends the seed. Only the first breach counts, since the rest may follow from it.
    pub(crate) fn breach(&mut self, promise: Promise, detail: impl Display) {
        if self.breach.is_none() {
            let breach = Breach { promise, detail: detail.to_string() };
            self.note(format_args!("BREACH {breach}"));
            self.breach = Some(breach);
        }
        self.is_over = true;
        self.executor.iter().for_each(Waker::wake_by_ref);
    }

    fn jitter(&mut self) -> Duration {
        let longest = self.scenario.jitter_millis;
        if self.chance.bool() { self.stormy_span(..=longest) } else { Duration::ZERO }
    }
}

impl VirtualClock {
    pub(crate) fn jump(&self, millis: i64) {
        *self.skew_millis.lock().unwrap_or_else(PoisonError::into_inner) += millis;
    }
}

impl Clock for VirtualClock {
    fn wall(&self) -> Timestamp {
        let skew = *self.skew_millis.lock().unwrap_or_else(PoisonError::into_inner);
        let millis = EPOCH_MILLIS + self.awake().as_millis() as u64;
        Timestamp::from_millis(millis.saturating_add_signed(skew))
    }

    fn awake(&self) -> Duration {
        self.began.elapsed()
    }
}
