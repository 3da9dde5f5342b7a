//! Asking slow routers, between the section that wants an answer and the one that records it.

use std::sync::Arc;

use dispatch_state::StateError;
use team_routing::{Call, Inquiry, Router};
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
        let settings = self.settings();
        let Some(team) = settings.teams.get(inquiry.team()) else { return Ok(()) };
        let Router::Slow(router) = &team.router else { return Ok(()) };
        let Some(question) = inquiry.question(&self.state.snapshot()?, team)? else {
            return Ok(());
        };
        let answer = call.answer(router.as_ref(), &question).await;

        let Some(team) = self.settings().teams.get(inquiry.team()).cloned() else { return Ok(()) };
        let inquiry = inquiry.clone();
        self.write(move |txn| team_routing::record(txn, &inquiry, &team, answer)).await.map(drop)
    }
}

fn is_passing(error: &StateError) -> bool {
    matches!(error, StateError::DiskFull | StateError::Storage(_) | StateError::OutcomeUnknown(_))
}
