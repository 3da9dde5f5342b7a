//! Asking slow routers, between the section that wants an answer and the one that records it.

use std::sync::Arc;

use dispatch_state::{StateError, Task, View};
use team_routing::{Call, Inquiry, Load, Router};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::engine::{Engine, RETRY_AFTER};

/// An inquiry that waits for its turn to be asked.
pub(crate) type Asking = (Inquiry, Call);

/// How many inquiries may wait to be taken up. One that finds no room is made again by a later pass.
pub(crate) const MAX_WAITING: usize = 1024;

impl Engine {
    /// Every pass names the same tasks until they are routed, and only the first opens a call.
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
                while engine.consult(&inquiry, &call).await.is_err_and(|error| is_passing(&error)) {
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
        let answer = tokio::select! {
            biased;
            answer = call.answer(router.as_ref(), &question) => answer,
            () = self.until_changed(&question.task) => return Ok(()),
        };

        let inquiry = inquiry.clone();
        self.write(move |txn| team_routing::record(txn, &inquiry, &team, answer)).await.map(drop)
    }

    /// The answer would be dropped from then on, so the router need not finish.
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

fn is_passing(error: &StateError) -> bool {
    matches!(error, StateError::DiskFull | StateError::Storage(_) | StateError::OutcomeUnknown(_))
}
