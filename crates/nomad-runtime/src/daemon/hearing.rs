//! Answering a relay.

use std::io::{self, ErrorKind};

use dispatch_state::{Failure, Holder, Run, RunEnd, StateError, View};
use process_runtime::DEFAULT_MAX_LOG_SIZE;
use runtime::{LogChunk, Source};
use serde::de::IgnoredAny;
use tokio::task::spawn_blocking;

use super::contact::Contact;
use super::remote::{RemoteRun, RunState, Stage};
use crate::wire::{Answer, Message, Outcome, Report};

impl RemoteRun {
    pub(super) async fn hear(&self, mut bytes: Vec<u8>) -> io::Result<Answer> {
        let message = Message::take_from(&mut bytes)?;
        let mut run_state = self.run_state().await?;
        let run =
            self.shared.state.snapshot().and_then(|view| view.run(self.id)).map_err(failed)?;
        let answer = match message {
            Message::Ask { process, allocation, node, options } => {
                let asker = Holder::new(process, allocation, node);
                self.hear_ask(&mut run_state, &run, asker, &options).await
            }
            Message::Report(report) => self.hear_report(&mut run_state, &run, report, bytes).await,
        };
        self.publish(&run_state);
        answer
    }

    async fn hear_ask(
        &self,
        run_state: &mut RunState,
        run: &Run,
        mut asker: Holder,
        known_options: &[String],
    ) -> io::Result<Answer> {
        let is_wanted = run.end.is_none() && !run_state.must_stop;
        // The permit is not given away before there are orders to go with it.
        if is_wanted && matches!(run_state.stage, Stage::Placing(_)) && run_state.orders.is_none() {
            return Ok(Answer::NotYet);
        }
        if let Some(failure) = run_state.unknown_option(&asker.node, known_options) {
            self.end_unstarted(run_state, Outcome::failed(failure)).await?;
        }
        asker.lease = run_state.orders.as_ref().and_then(|orders| orders.lease);
        let allocation = asker.allocation.clone();
        let (is_granted, run) = self.take_permit(run_state, run, asker).await?;
        let Some(contact) = run_state.stage.contact_in(&allocation, &run) else {
            return Ok(run_state.dismissal(&run));
        };
        contact.hear(self.now());
        // It has come after the one that had the permit, or the run is no longer wanted.
        if !is_granted || run_state.must_stop {
            return Ok(Answer::ClearUp);
        }
        contact.lacks_orders = run_state.orders.is_none();
        let Some(mut orders) = run_state.orders.clone() else { return Ok(Answer::NotYet) };
        // The daemon goes by the ledger's lease, whatever the settings have become since.
        (orders.lease, contact.every) = (contact.holder.lease, Some(orders.report_every));
        Ok(Answer::Start(orders))
    }

    /// Whether the permit is this asker's, and the run's row afterwards.
    async fn take_permit(
        &self,
        run_state: &mut RunState,
        run: &Run,
        asker: Holder,
    ) -> io::Result<(bool, Run)> {
        let token = run.token;
        let taking = self
            .shared
            .state
            .with_lock(move |txn| Ok((txn.take_permit(token, asker)?, txn.run(token.run())?)));
        let (is_granted, run) = taking.await.map_err(failed)?;
        if let (Stage::Placing(_), Some(holder)) = (&run_state.stage, run.holder()) {
            run_state.stage = self.started(holder.clone());
            self.wake.notify_one();
        }
        Ok((is_granted, run))
    }

    async fn hear_report(
        &self,
        run_state: &mut RunState,
        run: &Run,
        report: Report,
        piece: Vec<u8>,
    ) -> io::Result<Answer> {
        let outcome = report.outcome.map(checked_outcome).transpose()?;
        let (from, offset) = (report.log_from, report.log_offset);
        let reach = offset.checked_add(piece.len() as u64).filter(|_| offset >= from);
        let reach = reach.ok_or_else(|| invalid("its offsets in the log are out of order"))?;
        let mut piece = LogChunk::new(piece, reach);
        piece.sources = report.log_sources;
        let is_within = |(place, source): &(usize, Source)| {
            *place <= piece.bytes.len() && *source != Source::Cut
        };
        if !piece.sources.is_sorted_by_key(|(place, _)| *place)
            || !piece.sources.iter().all(is_within)
        {
            return Err(invalid("the sources of its log are out of order"));
        }
        let Some(contact) = run_state.stage.contact_in(&report.allocation, run) else {
            self.record_if_late(run).await;
            return Ok(run_state.dismissal(run));
        };
        // The follower sleeps until a time that went by either of these.
        if contact.silence.is_some() || contact.every != Some(report.every) {
            self.wake.notify_one();
        }
        contact.hear(self.now());
        (contact.progress, contact.every) =
            (contact.progress.max(report.progress), Some(report.every));
        (contact.lacks_orders, run_state.orders) = (false, None);

        let log_end = match reach > from || outcome.is_some() {
            true => self.extend_log(run, from, offset, piece).await,
            false => Ok(from),
        };
        // On a full disk the node keeps a live run's log, but an outcome does not wait for room.
        let is_log_done = !log_end.as_ref().is_ok_and(|end| *end < report.log_length.max(reach));
        let Some(outcome) = outcome.filter(|_| is_log_done) else {
            return Ok(Answer::Heard {
                log_end: log_end.unwrap_or(from),
                must_stop: run_state.must_stop,
            });
        };
        if let Err(error) = log_end {
            logger::warn!(run = %run.id, %error, "cannot store the rest of a run's log");
        }
        self.end(run_state, outcome).await;
        Ok(run_state.dismissal(run))
    }

    async fn extend_log(
        &self,
        run: &Run,
        from: u64,
        offset: u64,
        piece: LogChunk,
    ) -> io::Result<u64> {
        let mirror = self.shared.mirror(&self.key);
        // Its pool may have been removed.
        let cap = self.nomad(run).map_or(DEFAULT_MAX_LOG_SIZE, |nomad| nomad.cluster.max_log_size);
        spawn_blocking(move || mirror.extend(from, offset, &piece, cap)).await?
    }

    /// A report that comes after the run was given up changes nothing, and is recorded.
    async fn record_if_late(&self, run: &Run) {
        if run.end.is_some_and(|end| !matches!(end, RunEnd::Succeeded | RunEnd::Failed)) {
            // It must leave even if that cannot be recorded.
            let _ = self.shared.state.heartbeat(run.token).await;
        }
    }
}

impl Stage {
    /// The contact, if this is the allocation that has the permit, and the run still counts.
    fn contact_in(&mut self, allocation: &str, run: &Run) -> Option<&mut Contact> {
        match self {
            Self::Started(contact) if contact.holder.allocation == allocation && !run.dead => {
                Some(contact)
            }
            _ => None,
        }
    }
}

impl RunState {
    /// The failure of a run whose orders use an option that this node's relay does not know.
    fn unknown_option(&self, node: &str, known: &[String]) -> Option<Failure> {
        let spec = self.orders.as_ref()?.command.spec();
        let unknown = spec.options_in_use().find(|used| !known.iter().any(|name| name == used))?;
        Some(Failure::structural(format!(
            "the `program` on node `{node}` is too old to honour `{unknown}`; upgrade it"
        )))
    }

    /// A relay is let go only once its outcome is durable.
    fn dismissal(&self, run: &Run) -> Answer {
        if self.is_unstored && !run.dead { Answer::NotYet } else { Answer::Leave }
    }
}

/// Checks a reported outcome. Whoever has the run's token can send anything, and the ledger takes
/// an output on trust.
fn checked_outcome(outcome: Outcome) -> io::Result<Outcome> {
    if let Outcome::Exited(exit) = &outcome
        && let Ok(Some(output)) = &exit.result
        && serde_json::from_str::<IgnoredAny>(output.as_str()).is_err()
    {
        return Err(invalid("its output is not JSON"));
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
