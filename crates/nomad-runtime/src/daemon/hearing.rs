//! Answering a relay.

use std::io::{self, ErrorKind};

use dispatch_state::{Failure, Holder, Run, RunEnd, StateError, View};
use serde::de::IgnoredAny;
use tokio::task::spawn_blocking;

use super::remote::{Remote, Stage, Standing};
use crate::wire::{Answer, Message, Outcome, Report};

/// For a run whose pool has been removed.
const FALLBACK_LOG_CAP: u64 = 64 << 20;

impl Remote {
    pub(super) async fn hear(&self, mut bytes: Vec<u8>) -> io::Result<Answer> {
        let message = Message::take_from(&mut bytes)?;
        let mut standing = self.standing().await?;
        let run =
            self.shared.state.snapshot().and_then(|view| view.run(self.id)).map_err(failed)?;
        let answer = match message {
            Message::Ask { process, allocation, node } => {
                self.hear_ask(&mut standing, &run, Holder::new(process, allocation, node)).await
            }
            Message::Report(report) => self.hear_report(&mut standing, &run, report, bytes).await,
        };
        self.publish(&standing);
        answer
    }

    async fn hear_ask(
        &self,
        standing: &mut Standing,
        run: &Run,
        mut asker: Holder,
    ) -> io::Result<Answer> {
        let is_wanted = run.end.is_none() && !standing.must_stop;
        // The permit is not given away before there are orders to go with it.
        if is_wanted && matches!(standing.stage, Stage::Placing(_)) && standing.orders.is_none() {
            return Ok(Answer::NotYet);
        }
        asker.lease = standing.orders.as_ref().and_then(|orders| orders.lease);
        let (token, holder) = (run.token, asker.clone());
        let taking = self
            .shared
            .state
            .with_lock(move |txn| Ok((txn.take_permit(&token, holder)?, txn.run(token.run())?)));
        let (is_granted, run) = taking.await.map_err(failed)?;
        if let (Stage::Placing(_), Some(holder)) = (&standing.stage, run.holder()) {
            standing.stage = self.started(holder.clone());
            self.wake.notify_one();
        }
        let contact = match &mut standing.stage {
            Stage::Started(contact)
                if contact.holder.allocation == asker.allocation && !run.dead =>
            {
                contact
            }
            _ => return Ok(Answer::Leave),
        };
        contact.hear(self.shared.state.now().watched);
        if !is_granted || standing.must_stop {
            return Ok(Answer::ClearUp);
        }
        contact.lacks_orders = standing.orders.is_none();
        let Some(mut orders) = standing.orders.clone() else { return Ok(Answer::NotYet) };
        // The daemon goes by the ledger's lease, whatever the settings have become since.
        (orders.lease, contact.every) = (contact.holder.lease, orders.report_every);
        Ok(Answer::Start(orders))
    }

    async fn hear_report(
        &self,
        standing: &mut Standing,
        run: &Run,
        report: Report,
        piece: Vec<u8>,
    ) -> io::Result<Answer> {
        let outcome = report.outcome.map(vetted).transpose()?;
        let contact = match &mut standing.stage {
            Stage::Started(contact)
                if contact.holder.allocation == report.allocation && !run.dead =>
            {
                contact
            }
            _ => return self.dismiss(run).await,
        };
        let was_silent = contact.silence.is_some();
        contact.hear(self.shared.state.now().watched);
        contact.progress = contact.progress.max(report.progress);
        (contact.lacks_orders, standing.orders) = (false, None);
        if std::mem::replace(&mut contact.every, report.every) != report.every || was_silent {
            self.wake.notify_one();
        }

        let reach = report.log_offset.checked_add(piece.len() as u64);
        let reach = reach.filter(|_| report.log_offset >= report.log_from);
        let reach = reach.ok_or_else(|| invalid("its offsets in the log are out of order"))?;
        let mut log_end = report.log_from;
        if reach > log_end || outcome.is_some() {
            let mirror = self.shared.mirror(&self.key);
            let cap =
                self.shared.pool_of(run).map_or(FALLBACK_LOG_CAP, |it| it.cluster.max_log_size);
            let extend = move || mirror.extend(report.log_from, report.log_offset, &piece, cap);
            // A full disk must not cost the run its lease. The node keeps the log meanwhile.
            log_end = spawn_blocking(extend).await?.unwrap_or(log_end);
        }
        match outcome {
            // The copy is the longer one if the node has lost the end of its own in a power cut.
            Some(outcome) if log_end >= reach => {
                self.end(standing, outcome).await.map(|()| Answer::Leave)
            }
            _ => Ok(Answer::Heard { log_end, must_stop: standing.must_stop }),
        }
    }

    /// A report that comes after the run was given up changes nothing, and is recorded.
    async fn dismiss(&self, run: &Run) -> io::Result<Answer> {
        if run.end.is_some_and(|end| !matches!(end, RunEnd::Succeeded | RunEnd::Failed)) {
            // It must leave even if that cannot be recorded.
            let _ = self.shared.state.heartbeat(run.token).await;
        }
        Ok(Answer::Leave)
    }
}

/// Whoever has the run's token can send anything, and the ledger takes what it is given on trust.
fn vetted(mut outcome: Outcome) -> io::Result<Outcome> {
    if let Outcome::Exited(exit) = &mut outcome {
        match &mut exit.result {
            Ok(Some(output)) if serde_json::from_str::<IgnoredAny>(output.as_str()).is_err() => {
                return Err(invalid("its output is not JSON"));
            }
            Ok(_) => {}
            Err(failure) => failure.message = Failure::new(failure.kind, &failure.message).message,
        }
    }
    Ok(outcome)
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("bad message: {why}"))
}

fn failed(error: StateError) -> io::Error {
    match error {
        StateError::Refused(refusal) => invalid(&refusal.to_string()),
        other => io::Error::other(other),
    }
}
