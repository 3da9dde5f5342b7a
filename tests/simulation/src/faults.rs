//! Faults of the daemon, its disk, its clock and its machine. Those of a single run or call strike
//! where that run or call is made.

use dispatch_state::testing::Fault as DiskFault;

use crate::Fault;
use crate::daemon::Death;
use crate::world::{State, World};

/// About as many writes and syncs as a commit takes, and as opening a ledger does.
const COMMIT_OPERATIONS: usize = 24;
const OPENING_OPERATIONS: usize = 8;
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
            Some(fault) => arm(&world, fault, COMMIT_OPERATIONS),
            None => {}
        }
    }
    world.lock().disk.heal();
}

/// A daemon may die again while it repairs the ledger.
pub(crate) fn before_start(world: &World) {
    let mut state = world.lock();
    if state.allows(Fault::CrashInRepair) && state.one_in(3) {
        drop(state);
        arm(world, Fault::CrashInRepair, OPENING_OPERATIONS);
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

/// Has the fault strike inside one of the disk's next operations.
fn arm(world: &World, fault: Fault, within: usize) {
    let (mut state, world) = (world.lock(), world.clone());
    let count = state.chance.usize(..within);
    state.disk.after_operations(count, move || inflict(&world, fault));
}

fn inflict(world: &World, mut fault: Fault) {
    let mut state = world.lock();
    let is_up = state.daemon.is_some();
    if !state.is_stormy() || (matches!(fault, Fault::Crash | Fault::Upgrade) && !is_up) {
        return;
    }
    if fault == Fault::CrashInRepair && is_up {
        fault = Fault::CrashInCommit;
    }
    state.struck(fault);
    match fault {
        Fault::Upgrade => state.kill_daemon(Death::Exit),
        Fault::PowerLoss | Fault::DroppedWrites | Fault::TornWrites => state.cut_power(fault),
        Fault::FailedWrite => state.disk.inject(DiskFault::Write),
        Fault::FailedSync => state.disk.inject(DiskFault::Sync),
        Fault::FullDisk => {
            state.disk.inject(DiskFault::Full);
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
            state.clock.jump(jump);
        }
        Fault::CannotTell => state.dark_until = state.now() + state.stormy_span(..5_000),
        _ => state.kill_daemon(Death::Kill),
    }
}

impl State {
    /// After a reboot a run with no exit record is gone, even one that was never launched.
    fn cut_power(&mut self, fault: Fault) {
        self.kill_daemon(Death::PowerLoss);
        let kept = if fault == Fault::DroppedWrites { 0 } else { self.chance.u8(1..100) };
        self.disk.lose_power(|| self.chance.u8(..100) < kept);
        for run in self.witness.undead_processes() {
            self.machine.cut_power(run, self.chance.bool());
        }
    }
}
