//! What a seed is about. Each uses only some of the faults: with all of them at once, little would
//! live long enough to reach the deeper states.

use std::collections::BTreeSet;
use std::time::Duration;

use dispatch_state::Overlap;
use dispatcher::{AgentLimits, Pool, QuietCommands, Settings};
use fastrand::Rng;
use team_routing::{Router, Team};

use crate::Fault;

pub(crate) const TICK: Duration = Duration::from_secs(1);
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(2);
/// Working runs show progress this often.
pub(crate) const PULSE: Duration = Duration::from_millis(400);
pub(crate) const SIDE_POOL: &str = "gpu";
pub(crate) const GROUP: &str = "nightly";
pub(crate) const AGENTS: [&str; 2] = ["ada", "bob"];
const SHARED_ACCOUNT: &str = "shared";
/// The last has a slow router, which each daemon brings with it.
pub(crate) const TEAMS: [&str; 3] = ["ordered", "least-busy", "asked"];

pub(crate) struct Scenario {
    pub(crate) faults: BTreeSet<Fault>,
    /// Faults and new work stop after this long.
    pub(crate) storm: Duration,
    /// How many more submissions there may be, without a parent and with one.
    pub(crate) roots_left: u32,
    pub(crate) children_left: u32,
    /// The longest ordinary delay of a commit or a call to the runtime.
    pub(crate) jitter_millis: u64,
    pub(crate) has_rival: bool,
    pub(crate) has_handlers: bool,
    pub(crate) has_worktrees: bool,
    pub(crate) removes_history: bool,
    /// What its schedule does about overlap, if it has one.
    pub(crate) overlap: Option<Overlap>,
    pub(crate) settings: Settings,
    share_an_account: bool,
}

impl Scenario {
    pub(crate) fn draw(chance: &mut Rng) -> Self {
        let share = chance.u8(10..=60);
        let faults = Fault::ALL.iter().copied().filter(|_| chance.u8(..100) < share).collect();

        let mut settings = Settings::default();
        settings.max_concurrent = chance.u32(1..=3);
        settings.pools.insert(SIDE_POOL.into(), Pool::of_size(1));
        let share_an_account = chance.bool();
        for agent in AGENTS {
            let mut limits = AgentLimits::default();
            limits.max_concurrent = chance.bool().then_some(1);
            limits.account = share_an_account.then(|| SHARED_ACCOUNT.into());
            limits.budget.runs = (chance.u8(..5) == 0).then(|| chance.u64(1..=2));
            settings.agents.insert(agent.into(), limits);
        }
        settings.teams.insert(TEAMS[0].into(), Team::new(AGENTS, Router::Ordered));
        settings.teams.insert(TEAMS[1].into(), Team::new(AGENTS, Router::LeastBusy));
        settings.watchdog_interval = TICK;
        settings.recovery.stuck_after = Some(STUCK_AFTER);
        settings.recovery.max_recoveries = chance.u32(..=2);
        settings.recovery.auto_recover = chance.u8(..10) > 0;
        if chance.u8(..4) > 0 {
            settings.recovery.quiet_commands = QuietCommands::Recover;
        }
        // Most races need only a few tasks, and many short seeds try more orders of them.
        let is_long = chance.u8(..10) == 0;
        Self {
            faults,
            storm: Duration::from_millis(chance.u64(2_000..if is_long { 10_000 } else { 5_000 })),
            roots_left: if is_long { chance.u32(4..=7) } else { chance.u32(2..=4) },
            children_left: if is_long { 5 } else { 2 },
            jitter_millis: [0, 3, 20, 150][chance.usize(..4)],
            has_rival: chance.u8(..3) == 0,
            has_handlers: chance.u8(..3) == 0,
            has_worktrees: chance.u8(..4) == 0,
            removes_history: chance.u8(..5) == 0,
            overlap: [Overlap::Skip, Overlap::Queue, Overlap::Allow]
                .get(chance.usize(..18))
                .copied(),
            settings,
            share_an_account,
        }
    }

    pub(crate) fn account_of<'a>(&self, agent: &'a str) -> &'a str {
        if self.share_an_account { SHARED_ACCOUNT } else { agent }
    }
}
