//! Parking an account that its provider refuses, so that its tasks wait and do not all fail.
//!
//! A fault that nobody recognised may be a limit in new words, so it parks the account too. Unlike a
//! limit it also counts against its task, or a task that can never work would be tried for ever.

use std::time::Duration;

use crate::schema::Table;
use crate::store::key::Key;
use crate::txn::NewEvent;
use crate::{
    Assignee, EventKind, Failure, FailureKind, Park, Refusal, Run, RunEnd, StateError, Task,
    Timestamp, Txn, View,
};

/// A trial run that lasts this long has not been refused. Some programs retry for four minutes
/// first.
pub(crate) const TRIAL_TIME: Duration = Duration::from_secs(300);

const FIRST_WAIT_WITH_A_RESET: Duration = Duration::from_secs(1);
const FIRST_WAIT_AFTER_A_FAULT: Duration = Duration::from_secs(5);
const FIRST_WAIT_AFTER_A_LIMIT: Duration = Duration::from_secs(30);
/// After this many refusals in a row that name no reset, which take about an hour, a person is told.
const STRIKES_UNTIL_TOLD: u32 = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);
/// A reset further away than this was misread. It allows for weekly limits.
pub(crate) const FARTHEST_RESET: Duration = Duration::from_secs(8 * 24 * 3600);

impl Txn<'_> {
    /// Lets an account's tasks start again, with no trial run first. Returns false if it was not
    /// parked.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn unpark(&mut self, account: &str) -> Result<bool, StateError> {
        if self.park(account)?.is_none() {
            return Ok(false);
        }
        self.remove(Table::Parks, Key::new().name(account))?;
        self.record(None, EventKind::AccountUnparked(account.to_owned())).map(|()| true)
    }

    /// Refuses a run on a parked account, unless it can be the trial run.
    pub(crate) fn admit_to_account(&mut self, run: &Run) -> Result<(), StateError> {
        let Some(account) = &run.account else { return Ok(()) };
        match self.park(account)? {
            Some(park) if park.wants_probe(self.now()) => {
                self.write_park(&Park { probe: Some(run.id), ..park })
            }
            Some(park) => Err(Refusal::Parked(park.account).into()),
            None => Ok(()),
        }
    }

    /// Parks or unparks a run's account, by how the run ended. The caller saves `task`.
    pub(crate) fn update_park(&mut self, task: &mut Task, run: &Run) -> Result<(), StateError> {
        let Some(account) = &run.account else { return Ok(()) };
        let is_a_trial = self.park(account)?.is_some_and(|park| park.probe == Some(run.id));
        let Some(failure) = run.failure.as_ref().filter(|failure| is_a_refusal(failure)) else {
            return match self.park(account)?.filter(|_| is_a_trial) {
                Some(_) if reached_its_model(run) => self.unpark(account).map(drop),
                Some(park) => self.write_park(&Park { probe: None, ..park }),
                None => Ok(()),
            };
        };
        task.failed_trials = task.failed_trials.saturating_add(is_a_trial.into());
        let is_blocked = failure.kind == FailureKind::NoCredit
            && !matches!(task.assignee, Some(Assignee::Team(_)));
        self.park_for(
            account,
            failure,
            Refused { run: Some(run), is_a_trial, is_told_of: is_blocked },
        )
    }

    /// Parks or unparks an account by what came of a question that its agent was asked with no run,
    /// as a router is. It counts as a trial if the account was parked when it was asked.
    #[doc(hidden)]
    pub fn update_park_without_a_run(
        &mut self,
        account: &str,
        is_a_trial: bool,
        failure: Option<&Failure>,
    ) -> Result<(), StateError> {
        match failure {
            Some(failure) if is_a_refusal(failure) => self.park_for(
                account,
                failure,
                Refused { run: None, is_a_trial, is_told_of: false },
            ),
            None if is_a_trial => self.unpark(account).map(drop),
            _ => Ok(()),
        }
    }

    /// Unparks each account whose trial run has lasted. Its task may take hours, and the others
    /// need not wait for that. A trial run that waits for its subtasks has heard from its model,
    /// and they may need this very account.
    pub(crate) fn unpark_after_long_trials(&mut self) -> Result<(), StateError> {
        for park in self.parks()? {
            let Some(trial) = park.probe.map(|run| self.run(run)).transpose()? else { continue };
            if self.now().watched.since(trial.claimed.watched) >= TRIAL_TIME
                || self.waiting_runs().contains(&trial.id)
            {
                self.unpark(&park.account)?;
            }
        }
        Ok(())
    }

    fn park_for(
        &mut self,
        account: &str,
        failure: &Failure,
        refused: Refused<'_>,
    ) -> Result<(), StateError> {
        let (failure, before) = (self.without_implausible_reset(failure), self.park(account)?);
        let lacks_credit = |failure: &Failure| failure.kind == FailureKind::NoCredit;
        let has_run_out = lacks_credit(&failure)
            && !before.as_ref().is_some_and(|park| lacks_credit(&park.failure));
        let strikes = match &before {
            None => 1,
            Some(park) if refused.is_a_trial => park.strikes.saturating_add(1),
            // This run started before the account was parked, so it adds no strike. Its failure is
            // stored, since it names a later reset or a lack of credit.
            Some(park) if failure.resets_at > park.failure.resets_at || has_run_out => park.strikes,
            Some(_) => return Ok(()),
        };
        let has_lasted =
            refused.is_a_trial && strikes == STRIKES_UNTIL_TOLD && failure.resets_at.is_none();
        let is_stuck = (has_run_out || has_lasted) && !refused.is_told_of;
        let stuck = is_stuck.then(|| EventKind::AccountStuck {
            account: account.into(),
            cause: failure.message.clone(),
        });
        let back_off_ends = self.now().watched + back_off(&failure, strikes);
        let park =
            Park { account: account.to_owned(), failure, strikes, probe: None, back_off_ends };
        self.write_park(&park)?;
        let parked =
            EventKind::AccountParked { account: account.to_owned(), wait: park.wait(self.now()) };
        [parked].into_iter().chain(stuck).try_for_each(|event| {
            self.record(
                refused.run.map(|run| run.task),
                NewEvent { run: refused.run.map(|run| run.id), ..event.into() },
            )
        })
    }

    fn without_implausible_reset(&self, failure: &Failure) -> Failure {
        let is_near = |reset: &Timestamp| {
            let ahead = reset.as_millis().checked_sub(self.now().wall.as_millis());
            ahead.is_some_and(|ahead| Duration::from_millis(ahead) <= FARTHEST_RESET)
        };
        Failure { resets_at: failure.resets_at.filter(is_near), ..failure.clone() }
    }

    fn write_park(&mut self, park: &Park) -> Result<(), StateError> {
        self.put(Table::Parks, Key::new().name(&park.account), park)
    }
}

/// Who was refused by a provider.
struct Refused<'a> {
    run: Option<&'a Run>,
    is_a_trial: bool,
    /// True if a person hears of it in any case, because its task is blocked.
    is_told_of: bool,
}

fn is_a_refusal(failure: &Failure) -> bool {
    matches!(
        failure.kind,
        FailureKind::RateLimited | FailureKind::Transient | FailureKind::NoCredit
    )
}

fn reached_its_model(run: &Run) -> bool {
    use FailureKind::{BadOutput, CheckFailed, ContextOverflow, Failed};
    let kind = run.failure.as_ref().map(|failure| failure.kind);
    run.end == Some(RunEnd::Succeeded)
        || matches!(kind, Some(Failed | CheckFailed | BadOutput | ContextOverflow))
}

fn back_off(failure: &Failure, strikes: u32) -> Duration {
    let first = match (failure.resets_at, failure.kind) {
        (Some(_), _) => FIRST_WAIT_WITH_A_RESET,
        (None, FailureKind::RateLimited) => FIRST_WAIT_AFTER_A_LIMIT,
        (None, FailureKind::NoCredit) => LONGEST_WAIT,
        (None, _) => FIRST_WAIT_AFTER_A_FAULT,
    };
    first.saturating_mul(2u32.saturating_pow(strikes.saturating_sub(1))).min(LONGEST_WAIT)
}
