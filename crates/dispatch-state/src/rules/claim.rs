//! Starting an attempt.

use crate::index;
use crate::model::new_task::check_name;
use crate::model::reason::clipped;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::KeyRange;
use crate::{
    Claim, EventKind, Lane, Pause, Permit, Refusal, Run, RunId, StateError, Status, Task, TaskId,
    Token, Txn, View,
};

impl Txn<'_> {
    /// Starts an attempt: the run's row, the task's status and the slot, in one write.
    ///
    /// Every condition is checked here against the rows themselves, whatever the caller has seen.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`], the task's [`obstacle`](View::obstacle), [`Refusal::BadName`] or
    /// [`Refusal::Paused`] for the claim's agent, [`Refusal::Parked`], [`Refusal::SlotTaken`], or
    /// [`Refusal::WrongKind`] for a task that has no runs.
    pub fn claim(&mut self, task: TaskId, claim: Claim) -> Result<Run, StateError> {
        let mut task = self.draft(task)?;
        if !task.kind.has_runs() {
            return Err(task.wrong_kind("claimed").into());
        }
        if let Some(obstacle) = self.obstacle(&task)? {
            return Err(obstacle.into());
        }
        claim.slots.iter().try_for_each(|slot| self.check_slot(&task, &claim, *slot))?;
        if let Some(agent) = claim.agent {
            check_name("agent", &agent)?;
            let pause = Pause::Agent(agent.clone());
            if self.is_paused(&pause)? {
                return Err(Refusal::Paused(pause).into());
            }
            task.agent = Some(agent);
        }
        claim.account.iter().try_for_each(|account| check_name("account", account))?;

        self.counters.runs += 1;
        let id = RunId::new(self.counters.runs);
        task.attempts = task.attempts.saturating_add(1);
        let run = Run {
            id,
            task: task.id,
            kind: task.kind,
            attempt: task.attempts,
            previous: task.last_run.replace(id),
            token: Token::new(id, u128::from_le_bytes(self.random()?)),
            agent: task.agent.clone(),
            account: claim.account,
            workspace: task.workspace(),
            merges: task.merges,
            pool: task.pool.clone(),
            slot: claim.slots.first().copied(),
            more_slots: claim.slots.iter().skip(1).copied().collect(),
            limits_above: Vec::new(),
            memory: task.policy.memory,
            resources: None,
            permit: claim.is_remote.then_some(Permit::Open),
            start: self.shared.start,
            claimed: self.now(),
            end: None,
            ended_at: None,
            dead: false,
            exit_code: None,
            signal: None,
            failure: None,
            recap: None,
            nonce: u32::from_le_bytes(self.random()?),
            finishing: false,
            reported: false,
            consumed_input: false,
            notes: Vec::new(),
            limits: task.held_keys().cloned().collect(),
        };
        self.admit_to_account(&run)?;
        if task.suspension.is_none() {
            self.count_start(&run)?;
            self.count_against_rates(&task, &run)?;
            self.prepare_replay(&run)?;
        }
        (task.live_run, task.landed, task.heard) = (Some(id), false, task.noted);
        self.write_run(Vec::new(), &run)?;
        self.transition(task, EventKind::RunClaimed { attempt: run.attempt }.of_run(id))?;
        self.shared.progress.track(id, run.claimed.watched);
        Ok(run)
    }

    /// Claims the first task in a lane that can start. It [catches up](Self::catch_up) first, so
    /// back-offs and timeouts take effect without a dispatcher, as long as some worker keeps
    /// calling this.
    ///
    /// # Errors
    /// As for [`claim`](Self::claim), where the fault is with the terms.
    pub fn claim_next(&mut self, lane: &Lane, claim: Claim) -> Result<Option<Run>, StateError> {
        self.catch_up()?;
        self.next_ready(lane)?.map(|task| self.claim(task.id, claim)).transpose()
    }

    /// Stores the agent that a router picked for a `todo` task. Returns false, and changes nothing,
    /// if the task already has an agent.
    ///
    /// # Errors
    /// [`Refusal::WrongStatus`] unless the task is in `todo`, or [`Refusal::BadName`].
    #[doc(hidden)]
    pub fn assign(
        &mut self,
        task: TaskId,
        agent: &str,
        reason: impl Into<String>,
    ) -> Result<bool, StateError> {
        check_name("agent", agent)?;
        let mut task = self.draft(task)?;
        if task.agent.is_some() {
            return Ok(false);
        }
        if task.status != Status::Todo {
            return Err(task.wrong_status("routed").into());
        }
        let reason = clipped(reason.into());
        (task.agent, task.pick_reason) = (Some(agent.to_owned()), Some(reason.clone()));
        self.record(Some(task.id), EventKind::TaskRouted { agent: agent.to_owned(), reason })?;
        self.refile(task).map(|()| true)
    }

    /// Checks that a slot of the claim's is free or lent. A slot passes down a line of borrowers, so
    /// only its latest run can lend it.
    fn check_slot(&self, task: &Task, claim: &Claim, slot: u32) -> Result<(), StateError> {
        if let Some(lender) = claim.lender.map(|lender| self.run(lender)).transpose()?
            && (lender.pool != task.pool || !self.descends_from(task.id, lender.task)?)
        {
            return Err(Refusal::SlotTaken(lender.id).into());
        }
        let range =
            KeyRange::under(index::slot_key(task.pool.as_deref(), slot)).backwards(true).limit(1);
        match self.rows().ids(Table::Slots, &range, RunId::new)?.pop() {
            Some(occupant) if Some(occupant) != claim.lender => {
                Err(Refusal::SlotTaken(occupant).into())
            }
            _ => Ok(()),
        }
    }
}
