//! Runs the real ledger, recovery, watchdog and dispatcher under seeded faults, and holds them to
//! their promises.
//!
//! Only the edges are simulated: the disk, the clock, and the machine that runs the work. A seed
//! decides the workload, the faults and every delay, so it replays exactly. The checks must never
//! take the ledger's word for what ran.
//!
//! ```
//! let outcome = simulation::simulate(7)?;
//! assert_eq!(outcome.breach, None);
//! # Ok::<(), std::io::Error>(())
//! ```

mod actors;
mod calm;
mod coverage;
mod daemon;
mod durable;
mod edits;
mod faults;
mod job;
mod link;
mod machine;
mod operator;
mod rival;
mod scenario;
mod upkeep;
mod witness;
mod workload;
mod world;

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Once};

pub use coverage::{Coverage, Fault, Path};
pub use machine::Machine;
pub use witness::{Breach, Promise};
use world::World;

/// What came of one seed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The first promise that was broken.
    pub breach: Option<Breach>,
    /// The faults that struck, and the paths that the product took.
    pub coverage: Coverage,
    /// All that happened, a line each. Only [`replay`] fills it.
    pub trace: String,
}

/// Runs one seed.
///
/// # Errors
/// When no tokio runtime can be made.
pub fn simulate(seed: u64) -> io::Result<Outcome> {
    run(seed, None)
}

/// Runs one seed just as [`simulate`] does, and keeps its trace.
///
/// # Errors
/// When no tokio runtime can be made.
pub fn replay(seed: u64) -> io::Result<Outcome> {
    run(seed, Some(String::new()))
}

thread_local! {
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

fn run(seed: u64, trace: Option<String>) -> io::Result<Outcome> {
    note_panics();
    let doorbell = Arc::new(daemon::Doorbell::default());
    let on_idle = doorbell.clone();
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .on_thread_park(move || on_idle.ring_if_sections_wait())
        .build()?;
    Ok(tokio.block_on(async {
        let world = World::new(seed, trace);
        world.spawn(daemon::keep_running(world.clone(), doorbell));
        world.spawn(workload::submit_for_a_while(world.clone()));
        world.spawn(job::claim_external_tasks(world.clone()));
        world.spawn(durable::send_signals(world.clone()));
        world.spawn(upkeep::add_a_schedule(world.clone()));
        world.spawn(upkeep::remove_history(world.clone()));
        world.spawn(operator::meddle(world.clone()));
        world.spawn(operator::attend(world.clone(), Fault::Answer, 2_000));
        if world.lock().scenario.has_worktrees {
            world.spawn(operator::attend(world.clone(), Fault::Merge, 500));
        }
        world.spawn(rival::watch(world.clone()));
        world.spawn(faults::strike(world.clone()));
        world.spawn(calm::see_everything_settle(world.clone()));
        actors::run(&world).await;
        if let Some(panic) = PANIC.take() {
            world.lock().breach(Promise::Sound, panic);
        }
        world.finish()
    }))
}

/// The ledger and tokio both catch panics and carry on, so a seed would otherwise pass with one.
fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            usual(panic);
        }));
    });
}
