//! An agent starts no run past its daily budget, and waits for the budget only while it is reached.

use dispatch_state::{Assignee, Clock, Event, Task, Timestamp};

use crate::scenario::AGENTS;
use crate::world::State;
use crate::{Path, Promise};

const HOUR_MILLIS: u64 = 3_600_000;

impl State {
    /// Counts a claim against its agent's budget, for 24 hours from the start of its hour.
    pub(super) fn see_spending(&mut self, agent: &str, claim: &Event) {
        if self.is_over_budget(agent, claim.at) {
            self.breach(Promise::Sound, format_args!("agent {agent} starts a run past its budget"));
        }
        let (now, lapses) =
            (claim.at.as_millis(), self.witness.spent.entry(agent.into()).or_default());
        lapses.retain(|lapse| *lapse > now);
        lapses.push(now - now % HOUR_MILLIS + 24 * HOUR_MILLIS);
    }

    /// True if all who could take the task are held back, and this agent by its budget.
    pub(super) fn waits_for_budget(&self, task: &Task, agent: &str) -> bool {
        let agents = agents_for(task);
        agents.contains(&agent)
            && self.is_over_budget(agent, self.clock.wall())
            && agents.iter().all(|agent| self.is_held_back(agent))
    }

    /// Lets a day go by on the calendar, after which the budget must hold nothing back.
    pub(crate) fn wait_out_the_budget(&mut self) {
        self.took(Path::OverBudget);
        self.note("a day goes by");
        self.clock.jump(24 * HOUR_MILLIS as i64);
    }

    pub(super) fn is_over_budget(&self, agent: &str, now: Timestamp) -> bool {
        let limit = self.scenario.settings.agents.get(agent).and_then(|it| it.budget.runs);
        let lapses = self.witness.spent.get(agent).into_iter().flatten();
        // What was spent under a clock that was far ahead does not count.
        let counted = now.as_millis() + 1..=now.as_millis() + 50 * HOUR_MILLIS;
        limit.is_some_and(|limit| lapses.filter(|it| counted.contains(it)).count() as u64 >= limit)
    }
}

/// Lists the agents that could take a task.
pub(super) fn agents_for(task: &Task) -> Vec<&str> {
    match (&task.agent, &task.assignee) {
        (Some(agent), _) => vec![agent.as_str()],
        (None, Some(Assignee::Team(_))) => AGENTS.into(),
        _ => Vec::new(),
    }
}
