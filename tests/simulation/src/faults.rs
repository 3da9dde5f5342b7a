//! Faults of the daemon, its disk, its clock and its machine. Those of a single run or call strike
//! where that run or call is made.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use dispatch_state::testing::Fault as DiskFault;

use crate::Fault;
use crate::daemon::Death;
use crate::world::{State, World};

/// The writes and syncs of a commit to the journal. A checkpoint has about this many more.
const COMMIT_OPERATIONS: usize = 3;
const CHECKPOINT_OPERATIONS: usize = 30;
const EIGHT_HOURS_MILLIS: i64 = 8 * 3_600_000;

const STRIKES: &[Fault] = &[
    Fault::Crash,
    Fault::CrashInCommit,
    Fault::Upgrade,
    Fault::PowerLoss,
    Fault::DroppedWrites,
    Fault::TornWrites,
    Fault::FailedWrite,
    Fault::FailedSync,
    Fault::FullDisk,
    Fault::ClockJump,
    Fault::CannotTell,
];

/// A fault that strikes once a single step of the writer has made this many writes and syncs.
#[derive(Clone, Copy)]
pub(crate) struct Trap(Fault, usize);

/// Strikes now and then until the storm ends, and leaves the disk sound.
pub(crate) async fn strike(world: World) {
    while world.weather(..2_000).await {
        let fault = world.lock().pick(STRIKES);
        match fault {
            Some(
                fault @ (Fault::Crash
                | Fault::Upgrade
                | Fault::PowerLoss
                | Fault::ClockJump
                | Fault::CannotTell),
            ) => {
                inflict(&world, fault);
            }
            Some(fault) => world.lock().lay_trap(fault),
            None => {}
        }
    }
    world.lock().disk.heal();
}

/// Uses the disk with the trap set, if there is one.
pub(crate) fn with_trap<T>(world: &World, use_disk: impl FnOnce() -> T) -> T {
    let (disk, trap) = {
        let state = world.lock();
        (state.disk.clone(), state.trap)
    };
    let was_in_checkpoint = Arc::new(AtomicBool::new(false));
    if let Some(Trap(fault, operations)) = trap {
        let (world, was_in_checkpoint) = (world.clone(), was_in_checkpoint.clone());
        disk.after_operations(operations, move || {
            let mut state = world.lock();
            state.trap = None;
            // What follows a failed call is a reopening.
            let is_deep = !state.count_failed_calls() && operations >= COMMIT_OPERATIONS;
            was_in_checkpoint.store(is_deep && state.is_stormy(), SeqCst);
            drop(state);
            inflict(&world, fault);
        });
    }
    let result = use_disk();
    disk.after_operations(usize::MAX, || {});
    let mut state = world.lock();
    let has_struck =
        state.count_failed_calls() || matches!(state.doom, Some(Death::Kill | Death::PowerLoss));
    if has_struck && was_in_checkpoint.load(SeqCst) {
        state.struck(Fault::InCheckpoint);
    }
    result
}

/// A daemon may die again while it opens the ledger.
pub(crate) fn before_start(world: &World) {
    let mut state = world.lock();
    if state.allows(Fault::CrashInOpening) && state.one_in(3) {
        state.trap = Some(Trap(Fault::CrashInOpening, 0));
    }
}

/// Or before it has seen to the runs that it inherits.
pub(crate) fn after_start(world: &World) {
    let mut state = world.lock();
    if state.allows(Fault::CrashInRecovery)
        && !state.witness.inherited.is_empty()
        && state.one_in(2)
    {
        let (later, longest) = (world.clone(), 2 * state.scenario.jitter_millis);
        drop(state);
        world.spawn(async move {
            later.weather(..=longest).await;
            inflict(&later, Fault::Crash);
        });
    }
}

fn inflict(world: &World, fault: Fault) {
    let mut state = world.lock();
    let is_up = state.daemon.is_some();
    if !state.is_stormy() || (matches!(fault, Fault::Crash | Fault::Upgrade) && !is_up) {
        return;
    }
    match fault {
        Fault::PowerLoss | Fault::DroppedWrites | Fault::TornWrites => state.cut_power(fault),
        Fault::FailedWrite => state.disk.inject(DiskFault::Write),
        Fault::FailedSync => state.disk.inject(DiskFault::Sync),
        Fault::FullDisk => {
            state.disk.inject(DiskFault::Full);
            state.is_newly_full = true;
            drop(state);
            let later = world.clone();
            world.spawn(async move {
                later.weather(..5_000).await;
                let mut state = later.lock();
                state.note("the disk has room");
                state.disk.heal();
            });
        }
        Fault::ClockJump => {
            let jump = state.chance.i64(-EIGHT_HOURS_MILLIS..=EIGHT_HOURS_MILLIS);
            state.struck(fault);
            state.clock.jump(jump);
        }
        Fault::CannotTell => state.dark_until = state.now() + state.stormy_span(..5_000),
        _ => {
            state.struck(fault);
            state.kill_daemon(if fault == Fault::Upgrade { Death::Exit } else { Death::Kill });
        }
    }
}

impl State {
    /// Counts the disk's faults that have struck since this was last asked. False if none has.
    fn count_failed_calls(&mut self) -> bool {
        let strikes = self.disk.take_strikes();
        for strike in &strikes {
            match strike {
                DiskFault::Write => self.struck(Fault::FailedWrite),
                DiskFault::Sync => self.struck(Fault::FailedSync),
                DiskFault::Full if self.is_newly_full => {
                    self.is_newly_full = false;
                    self.struck(Fault::FullDisk);
                }
                DiskFault::Full => {}
            }
        }
        !strikes.is_empty()
    }

    fn lay_trap(&mut self, fault: Fault) {
        let is_deep = self.allows(Fault::InCheckpoint) && self.chance.bool();
        let operations = match is_deep {
            true => COMMIT_OPERATIONS + self.chance.usize(..CHECKPOINT_OPERATIONS),
            // Only a frame that is written and not yet synced can be torn.
            false if fault == Fault::TornWrites => 1,
            false => self.chance.usize(..COMMIT_OPERATIONS),
        };
        self.trap = Some(Trap(fault, operations));
    }

    /// After a reboot a run with no exit record is gone, even one that was never launched.
    fn cut_power(&mut self, fault: Fault) {
        self.struck(Fault::PowerLoss);
        self.kill_daemon(Death::PowerLoss);
        let share = if fault == Fault::DroppedWrites { 0 } else { self.chance.u8(10..90) };
        let (mut kept, mut lost) = (false, false);
        self.disk.lose_power(|| {
            let survives = self.chance.u8(..100) < share;
            (kept, lost) = (kept || survives, lost || !survives);
            survives
        });
        if lost {
            self.struck(if kept { Fault::TornWrites } else { Fault::DroppedWrites });
        }
        for run in self.witness.undead_processes() {
            self.see_exit(run);
            self.machine.cut_power(run, self.chance.bool());
        }
    }
}
