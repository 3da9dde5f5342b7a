//! The watchdog, on a manual clock.

mod faults;
mod races;
mod verdicts;

use dispatch_state::{Kind, NewTask};
use recovery::Policy;
use recovery::testing::Rig;
use watchdog::Watchdog;

fn watched() -> (Rig, Watchdog) {
    watched_with(|_| {})
}

fn watched_with(adjust: impl FnOnce(&mut Policy)) -> (Rig, Watchdog) {
    let mut policy = Policy::default();
    adjust(&mut policy);
    let rig = Rig::new();
    let watchdog = Watchdog::new(rig.recovery(policy));
    (rig, watchdog)
}

/// A task that is recovered when it goes stale.
fn agent() -> NewTask {
    NewTask::new(Kind::Prompt, "agent")
}
