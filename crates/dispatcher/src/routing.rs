//! Asking slow routers, between the section that wants an answer and the one that records it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dispatch_state::{FailureKind, StateError, Task, Txn, Usage, View};
use team_routing::{Answer, Call, Inquiry, Load, Router};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::engine::{Engine, RETRY_AFTER, is_transient};
use crate::plan::Planner;
use crate::runtimes::Runtimes;

/// An inquiry that waits for its turn to be asked.
pub(crate) type Asking = (Inquiry, Call);

/// How many inquiries may wait to be taken up. One that finds no room is made again by a later pass.
pub(crate) const MAX_WAITING: usize = 1024;

/// How many questions each agent is being asked as a router.
#[derive(Default)]
pub(crate) struct RouterLoads(Mutex<BTreeMap<String, usize>>);

/// One question's place under its agent's cap, until this is dropped.
struct Place {
    runtimes: Arc<Runtimes>,
    agent: String,
    account: String,
    is_a_trial: bool,
}

impl RouterLoads {
    pub(crate) fn of(&self, agent: &str) -> usize {
        self.lock().get(agent).copied().unwrap_or(0)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Planner {
    /// Takes a place under an agent's cap for a router's question, if one is free. This happens
    /// under the lock, so that no claim can take the same place.
    fn take_place(&self, txn: &mut Txn<'_>, agent: String) -> Result<Option<Place>, StateError> {
        if !matches!(self.load(txn, &agent)?, Load::Free(_)) {
            return Ok(None);
        }
        txn.charge(&agent, 1, Usage::default())?;
        let account = self.settings.account_of(&agent).to_owned();
        let is_a_trial = txn.park(&account)?.is_some();
        *self.runtimes.routers.lock().entry(agent.clone()).or_default() += 1;
        Ok(Some(Place { runtimes: self.runtimes.clone(), agent, account, is_a_trial }))
    }
}

impl Place {
    /// Charges the agent, and returns the answer to record. A usage limit or a lack of credit gives
    /// `None`, since that is not the task's fault.
    fn settle(self, txn: &mut Txn<'_>, answer: Answer) -> Result<Option<Answer>, StateError> {
        let failure = answer.as_ref().err().map(|error| &*error.failure);
        txn.charge(
            &self.agent,
            0,
            answer.as_ref().map_or_else(|error| error.usage, |pick| pick.usage),
        )?;
        txn.update_park_without_a_run(&self.account, self.is_a_trial, failure)?;
        let is_a_limit = failure
            .is_some_and(|it| matches!(it.kind, FailureKind::RateLimited | FailureKind::NoCredit));
        Ok((!is_a_limit).then_some(answer))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.runtimes.routers.lock().entry(self.agent.clone()).and_modify(|count| *count -= 1);
    }
}

impl Engine {
    /// Queues these inquiries for their routers. Every pass of the planner repeats them until they
    /// are answered, so one that is already being asked is skipped.
    pub(crate) fn ask_routers(&self, inquiries: Vec<Inquiry>) {
        for inquiry in inquiries {
            let call = self.calls.join(&inquiry);
            if call.is_first() {
                let _ = self.askings.try_send((inquiry, call));
            }
        }
    }

    pub(crate) async fn consult_routers(self: &Arc<Self>, mut askings: mpsc::Receiver<Asking>) {
        let mut consultations = JoinSet::new();
        while let Some((inquiry, call)) = askings.recv().await {
            while consultations.try_join_next().is_some() {}
            let engine = self.clone();
            consultations.spawn(async move {
                // The call keeps its answer, so a failed write does not ask the router again.
                while engine.consult(&inquiry, &call).await.is_err_and(|error| is_transient(&error))
                {
                    sleep(RETRY_AFTER).await;
                }
            });
        }
    }

    async fn consult(&self, inquiry: &Inquiry, call: &Call) -> Result<(), StateError> {
        let planner = self.planner.borrow().clone();
        let Some(mut team) = planner.settings.teams.get(inquiry.team()).cloned() else {
            return Ok(());
        };
        let view = self.state.snapshot()?;
        team.members.retain(|member| planner.load(&view, member) != Ok(Load::Parked));
        let question = inquiry.question(&view, &team)?.filter(|_| !team.members.is_empty());
        drop(view);
        let (Router::Slow(router), Some(question)) = (&team.router, question) else {
            return Ok(());
        };
        let place = match router.agent().map(str::to_owned) {
            Some(agent) => {
                match self.state.with_lock(move |txn| planner.take_place(txn, agent)).await? {
                    Some(place) => Some(place),
                    // A later pass asks again.
                    None => return Ok(()),
                }
            }
            None => None,
        };
        let answer = tokio::select! {
            biased;
            answer = call.answer(router.as_ref(), &question) => Some(answer),
            () = self.until_changed(&question.task) => None,
        };
        if answer.is_none() && place.is_none() {
            return Ok(());
        }
        let inquiry = inquiry.clone();
        let recording = self.write(move |txn| {
            let answer = match (place, answer) {
                (Some(place), Some(answer)) => place.settle(txn, answer)?,
                (_, answer) => answer,
            };
            answer.map(|answer| team_routing::record(txn, &inquiry, &team, answer)).transpose()
        });
        recording.await.map(drop)
    }

    /// Returns once the task's row has changed. Its router's answer is then stale, so the call can
    /// be dropped.
    async fn until_changed(&self, task: &Task) {
        let mut changes = self.state.changes();
        let has_changed = || {
            self.state
                .snapshot()
                .and_then(|view| view.task(task.id))
                .is_ok_and(|now| now.version != task.version)
        };
        while !has_changed() && changes.changed().await.is_ok() {}
    }
}
