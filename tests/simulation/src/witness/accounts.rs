//! An account that is turned away rests until its time, and is then tried by one run at a time.

use std::time::Duration;

use dispatch_state::testing::TRIAL_TIME;
use dispatch_state::{
    Clock, Event, EventKind, Failure, FailureKind, Moment, Park, Pause, Reason, RunId, Task,
    Timestamp,
};

use super::Order;
use super::budgets::agents_for;
use crate::scenario::TICK;
use crate::world::State;
use crate::{Path, Promise};

/// A parked account, by the ends of its runs.
#[derive(Clone, Copy)]
pub(super) struct Parked {
    since: Between,
    strikes: u32,
    rest: Duration,
    reset: Option<Timestamp>,
    probe: Option<(RunId, Between)>,
    has_passed: bool,
}

/// A commit that failed and yet landed is read only later, so its time is known only this well.
#[derive(Clone, Copy)]
struct Between {
    earliest: Duration,
    latest: Duration,
}

impl State {
    /// `next` is the event after this one, if that has been committed.
    pub(super) fn see_account(&mut self, event: &Event, next: Option<&Event>) {
        let attempt = event.run.and_then(|run| self.witness.attempts.get(&run));
        let agent = attempt.and_then(|attempt| attempt.run.agent.as_deref());
        let user = event.run.zip(agent.map(|agent| self.scenario.account_of(agent).to_owned()));
        let next = next.map(|next| &next.kind);
        let is_right = match (&event.kind, user) {
            (EventKind::RunClaimed { .. }, Some((run, account))) => {
                self.admits(&account, run, event)
            }
            (EventKind::RunFailed(failure), Some((run, account))) if turns_away(failure) => {
                self.see_turned_away(account, run, failure, event.at)
                    == matches!(next, Some(EventKind::AccountParked { .. }))
            }
            (
                EventKind::RunSucceeded
                | EventKind::RunFailed(_)
                | EventKind::RunSuperseded
                | EventKind::RunLost
                | EventKind::RunCancelled,
                Some((run, account)),
            ) => {
                !self.passes_as_probe(&account, run, &event.kind)
                    || next == Some(&EventKind::AccountUnparked(account))
            }
            (EventKind::AccountParked { account: named, .. }, user) => {
                user.is_some_and(|(_, account)| account == *named)
                    && self.witness.parks.contains_key(named)
            }
            (EventKind::AccountUnparked(account), _) => self.unparks(account),
            (EventKind::RetryScheduled { delay, failure, .. }, _) => {
                delay.is_zero() == (failure.kind == FailureKind::RateLimited)
            }
            (EventKind::TaskBlocked(Reason::Failed(failure)), _) => {
                failure.kind != FailureKind::RateLimited
            }
            _ => true,
        };
        if !is_right {
            self.breach(Promise::Sound, format_args!("against the rules of parking: {event:?}"));
        }
    }

    /// Whether all who could take the task are held back, one by this park, which is not overdue.
    pub(super) fn waits_for_account(&self, task: &Task, park: &Park, at: Moment) -> bool {
        let agents = agents_for(task);
        let Some(ours) = self.witness.parks.get(&park.account) else { return false };
        // A daemon's death may take some of the time that it had watched.
        let watched = |since: Between| self.now() - since.latest.max(self.witness.started);
        let until_reset = |reset: Timestamp| {
            Duration::from_millis(reset.as_millis().saturating_sub(self.clock.wall().as_millis()))
        };
        let longest_wait = ours.rest.saturating_sub(watched(ours.since));
        let longest_wait = longest_wait.max(ours.reset.map(until_reset).unwrap_or_default());
        let lasts = match ours.probe {
            Some((_, since)) => watched(since) <= TRIAL_TIME + 2 * TICK,
            None => !park.wait(at).is_zero() && park.wait(at) <= longest_wait,
        };
        lasts
            && park.probe == ours.probe.map(|(run, _)| run)
            && agents.iter().all(|agent| self.is_held_back(agent))
            && agents.iter().any(|agent| self.scenario.account_of(agent) == park.account)
    }

    pub(super) fn is_held_back(&self, agent: &str) -> bool {
        self.witness.parks.contains_key(self.scenario.account_of(agent))
            || self.witness.is_in_force(&Pause::Agent(agent.into()))
            || self.is_over_budget(agent, self.clock.wall())
    }

    fn admits(&mut self, account: &str, run: RunId, claim: &Event) -> bool {
        let now = self.commit_time();
        let Some(park) = self.witness.parks.get_mut(account) else { return true };
        let is_due = now.latest >= park.since.earliest + park.rest && Some(claim.at) >= park.reset;
        let is_alone = park.probe.replace((run, now)).is_none();
        self.took(Path::Probe);
        is_due && is_alone
    }

    /// True if this parks the account, or parks it anew.
    fn see_turned_away(
        &mut self,
        account: String,
        run: RunId,
        failure: &Failure,
        at: Timestamp,
    ) -> bool {
        let reset = failure.resets_at.filter(|reset| *reset >= at);
        let strikes = match self.witness.parks.get(&account) {
            None => 1,
            Some(park) if park.is_tried_by(run) => park.strikes + 1,
            Some(park) if reset > park.reset => park.strikes,
            Some(_) => return false,
        };
        let (path, first_seconds) = match (reset, failure.kind) {
            (Some(_), _) => (Path::ParkedUntilReset, 1),
            (None, FailureKind::RateLimited) => (Path::ParkedWithNoReset, 30),
            (None, _) => (Path::ParkedWithNoReset, 5),
        };
        self.took(if strikes > 1 { Path::ProbeTurnedAway } else { path });
        let rest = Duration::from_secs((first_seconds << (strikes - 1).min(11)).min(30 * 60));
        let since = self.commit_time();
        let park = Parked { since, strikes, rest, reset, probe: None, has_passed: false };
        self.witness.parks.insert(account, park);
        true
    }

    /// A probe that never reached its model only makes way for another.
    fn passes_as_probe(&mut self, account: &str, run: RunId, end: &EventKind) -> bool {
        let park = self.witness.parks.get_mut(account).filter(|park| park.is_tried_by(run));
        let Some(park) = park else { return false };
        park.probe = None;
        park.has_passed = match end {
            EventKind::RunFailed(failure) => failure.kind == FailureKind::Failed,
            end => *end == EventKind::RunSucceeded,
        };
        park.has_passed
    }

    fn unparks(&mut self, account: &str) -> bool {
        let Some(park) = self.witness.parks.remove(account) else { return false };
        let asks = |order: &Order| matches!(order, Order::Resume(_, Some(it)) if it == account);
        if park.has_passed {
            self.took(Path::ProbePassed);
        }
        park.has_passed
            || park.probe.is_some_and(|(_, since)| self.now() >= since.earliest + TRIAL_TIME)
            || self.witness.orders.iter().any(asks)
            || park.probe.is_some_and(|(run, _)| self.witness.conduct(run).has_waited)
    }

    fn commit_time(&self) -> Between {
        Between { earliest: self.witness.read_until, latest: self.now() }
    }
}

impl Parked {
    fn is_tried_by(&self, run: RunId) -> bool {
        self.probe.is_some_and(|(probe, _)| probe == run)
    }
}

fn turns_away(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::RateLimited | FailureKind::Transient)
}
