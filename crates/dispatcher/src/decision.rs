//! Deciding whether a queued task can start, and what it waits for if not.
//!
//! The planner acts on this decision and `why` prints it, so the two cannot disagree. The ledger's own
//! obstacles, such as a dependency, come before it: the planner is never offered a task that has one.

use std::time::Duration;

use dispatch_state::{Assignee, Kind, Pause, Policy, StateError, Task, View};
use team_routing::{Choice, Load, Router};

use crate::lending::{FreeSlots, Occupancy};
use crate::plan::Planner;
use crate::{Cause, DispatchError};

/// What the planner does with a queued task.
pub(crate) enum Decision {
    /// Claims it.
    Start,
    /// Has this team's router pick its agent, and then claims it.
    Route(String),
    /// Leaves it queued.
    Wait(Cause),
    /// Blocks it, since it cannot start under these settings.
    Never(DispatchError),
}

impl Planner {
    /// Decides on a task that has no obstacle in the ledger. `no_room` says why it has no slot, if
    /// it has none.
    pub(crate) fn decide(
        &self,
        view: &impl View,
        task: &Task,
        no_room: Option<Cause>,
    ) -> Result<Decision, StateError> {
        let decision = match (self.check_task(task), &task.agent, &task.assignee) {
            (Err(DispatchError::NoRuntime(kind)), ..) => {
                return Ok(Decision::Wait(Cause::NoRuntime(kind)));
            }
            (Err(never), ..) => Decision::Never(never),
            (_, Some(agent), _) => self.decide_for_agent(view, agent)?,
            (_, None, Some(Assignee::Team(team))) => self.decide_for_team(view, team)?,
            _ => Decision::Start,
        };
        // Of two causes, name the one that is likely to last longer.
        Ok(match (decision, no_room) {
            (_, Some(Cause::Draining)) => Decision::Wait(Cause::Draining),
            (Decision::Wait(cause), _) if cause.holds_agent_back() => Decision::Wait(cause),
            (_, Some(cause)) => Decision::Wait(cause),
            (decision @ (Decision::Start | Decision::Route(_)), None) => {
                self.lack_of_memory(view, task)?.map_or(decision, Decision::Wait)
            }
            (decision, None) => decision,
        })
    }

    /// Returns a pool's free slots, and the cause to report for a task that has to wait for one.
    pub(crate) fn free_slots(
        &self,
        view: &impl View,
        pool: Option<&str>,
    ) -> Result<(FreeSlots, Cause), StateError> {
        let now = Occupancy::of(view, pool)?;
        let (busy, slots) = (now.busy_for_others(), self.settings.pool_size(pool).ok());
        // A pool that is no longer configured gets slots, so that its tasks are reached and blocked.
        // After a pool has shrunk, runs in slots that it no longer has still count against it.
        let free = now.into_free(slots.unwrap_or(u32::MAX).saturating_sub(busy));
        let (pool, slots) = (pool.map(Into::into), slots.unwrap_or(0));
        Ok((free, Cause::Queued { pool, busy, slots, needs: 1, ahead: None }))
    }

    /// Refuses a task of this shape if it can never start under these settings.
    pub(crate) fn check(
        &self,
        kind: Kind,
        (pool, policy): (Option<&str>, &Policy),
        assignee: Option<&Assignee>,
    ) -> Result<(), DispatchError> {
        let (needs, slots) = (policy.slots.unwrap_or(1), self.settings.pool_size(pool)?);
        if kind.has_runs() && kind != Kind::External {
            if needs > slots.max(1) {
                return Err(DispatchError::TooFewSlots { needs, slots });
            }
            if let Some((needs, budget)) =
                self.memory_terms(pool, policy).filter(|(needs, budget)| needs > budget)
            {
                return Err(DispatchError::TooLittleMemory {
                    needs: needs.into(),
                    budget: budget.into(),
                });
            }
            self.runtimes.for_kind(kind, self.settings.is_remote(pool))?;
            assignee.map_or(Ok(()), |assignee| self.settings.check_assignee(assignee))?;
        }
        Ok(())
    }

    /// Says whether an agent can take a task.
    pub(crate) fn load(&self, view: &impl View, agent: &str) -> Result<Load, StateError> {
        match self.held_back(view, agent)? {
            Some(_) => Ok(Load::Parked),
            None => self.load_unless_held_back(view, agent),
        }
    }

    /// Says why an agent can take no task whatever its load: a pause, a parked account or a budget.
    pub(crate) fn held_back(
        &self,
        view: &impl View,
        agent: &str,
    ) -> Result<Option<Cause>, StateError> {
        let pause = Pause::Agent(agent.to_owned());
        if view.is_paused(&pause)? {
            return Ok(Some(Cause::Paused(pause)));
        }
        let park = view.park(self.settings.account_of(agent))?;
        if let Some(park) = park.filter(|park| !park.wants_probe(view.now())) {
            return Ok(Some(Cause::Parked { park, now: view.now() }));
        }
        let Some(limits) = self.settings.agents.get(agent) else { return Ok(None) };
        Ok(limits.budget.overspent(view, agent)?.map(Cause::OverBudget))
    }

    pub(crate) fn check_task(&self, task: &Task) -> Result<(), DispatchError> {
        let (pool, picked) = (task.pool.as_deref(), task.agent.clone().map(Assignee::Agent));
        self.check(task.kind, (pool, &task.policy), picked.as_ref().or(task.assignee.as_ref()))?;
        task.workspace().map_or(Ok(()), |_| self.settings.must_be_local(pool))
    }

    fn decide_for_agent(&self, view: &impl View, agent: &str) -> Result<Decision, StateError> {
        if let Some(cause) = self.held_back(view, agent)? {
            return Ok(Decision::Wait(cause));
        }
        Ok(match self.load_unless_held_back(view, agent)? {
            Load::Free(_) => Decision::Start,
            _ => Decision::Wait(Cause::AgentBusy(Assignee::Agent(agent.into()))),
        })
    }

    fn decide_for_team(&self, view: &impl View, name: &str) -> Result<Decision, StateError> {
        // Routing blocks the task of a team with no members, and says why.
        let Some(team) = self.settings.teams.get(name).filter(|team| !team.members.is_empty())
        else {
            return Ok(Decision::Route(name.into()));
        };
        let (mut loads, mut holds) = (Vec::new(), Vec::new());
        for member in &team.members {
            let hold = self.held_back(view, member)?;
            loads.push(match hold {
                Some(_) => Load::Parked,
                None => self.load_unless_held_back(view, member)?,
            });
            holds.extend(hold);
        }
        let all_held_back = holds.len() == loads.len();
        let soonest_over = holds.into_iter().filter(|_| all_held_back).min_by_key(time_left);
        Ok(match (soonest_over, team.choose(&loads)) {
            (Some(cause), _) => Decision::Wait(cause),
            (_, Choice::Member { .. }) => Decision::Route(name.into()),
            (_, Choice::AskRouter) => {
                let asked =
                    if let Router::Slow(router) = &team.router { router.agent() } else { None };
                match asked.map(|agent| self.decide_for_agent(view, agent)).transpose()? {
                    Some(Decision::Wait(cause)) => Decision::Wait(cause),
                    _ => Decision::Wait(Cause::Routing(name.into())),
                }
            }
            (_, Choice::Nobody) => Decision::Wait(Cause::AgentBusy(Assignee::Team(name.into()))),
        })
    }

    /// Compares an agent's load with its cap. Runs that wait for other tasks are not counted.
    fn load_unless_held_back(&self, view: &impl View, agent: &str) -> Result<Load, StateError> {
        let waiting = view.waiting_runs();
        let runs = view.agent_runs(agent)?.iter().filter(|run| !waiting.contains(run)).count();
        let cap = self.settings.agents.get(agent).and_then(|limits| limits.max_concurrent);
        let asked = self.runtimes.routers.of(agent);
        // A parked account gets one trial at a time.
        let is_on_trial = asked > 0 && view.park(self.settings.account_of(agent))?.is_some();
        Ok(if is_on_trial || cap.is_some_and(|cap| runs + asked >= cap as usize) {
            Load::Full
        } else {
            Load::Free(runs)
        })
    }
}

/// How long it is until a cause that holds an agent back passes by itself.
fn time_left(cause: &Cause) -> Duration {
    match cause {
        Cause::Parked { park, now } => park.wait(*now),
        Cause::OverBudget(overspent) => overspent.wait,
        _ => Duration::MAX,
    }
}
