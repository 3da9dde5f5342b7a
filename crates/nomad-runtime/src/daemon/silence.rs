//! What may be concluded when a relay stops reporting.

use std::io;
use std::time::Duration;

use dispatch_state::{Decider, Evidence, Finding, Holder, Run};
use tokio::time::{sleep, timeout};

use super::contact::TIME_TO_KILL;
use super::follower::FollowerState;
use super::remote::{RemoteRun, Stage};
use crate::nomad::Allocation;
use crate::wire::Outcome;

/// The relay's allocation as Nomad has it, or why that is not known.
type Sighting = Result<Allocation, String>;

impl RemoteRun {
    /// Gives how long to rest before the next look.
    pub(super) async fn handle_silence(
        &self,
        run: &Run,
        notes: &mut FollowerState,
    ) -> io::Result<Duration> {
        // First without Nomad, which may be as far out of reach as the node.
        let until_due = self.judge_silence(run, None, notes).await?;
        let Ok(seen) = timeout(until_due, self.fetch_allocation(run)).await else {
            return Ok(Duration::ZERO);
        };
        if seen.as_ref().is_ok_and(Allocation::has_ended) {
            sleep(TIME_TO_KILL).await;
        }
        let until_due = self.judge_silence(run, Some(seen), notes).await?;
        Ok(notes.back_off().min(until_due))
    }

    async fn fetch_allocation(&self, run: &Run) -> Sighting {
        let nomad = self.nomad(run).map_err(|failure| failure.message)?;
        let copies = nomad.allocations(run).await.map_err(|error| error.to_string())?;
        let is_it = |copy: &Allocation| run.holder().is_some_and(|it| it.allocation == copy.id);
        copies.into_iter().find(is_it).ok_or_else(|| "Nomad no longer lists it".into())
    }

    /// Gives the time until a silence that goes on calls for something new.
    async fn judge_silence(
        &self,
        run: &Run,
        seen: Option<Sighting>,
        notes: &mut FollowerState,
    ) -> io::Result<Duration> {
        let mut run_state = self.run_state().await?;
        let now = self.now();
        let contact = match &mut run_state.stage {
            Stage::Started(contact) if contact.until_silent(now).is_zero() => contact,
            _ => return Ok(Duration::ZERO),
        };
        let quiet = now.since(contact.heard);
        let has_lapsed = contact
            .lease_lapses_after()
            .is_some_and(|lease_lapses_after| quiet >= lease_lapses_after);
        if has_lapsed || matches!(&seen, Some(Ok(copy)) if copy.has_ended()) {
            let why = if has_lapsed { "its lease has run out" } else { "its relay has ended" };
            logger::warn!(run = %run.id, node = contact.holder.node, "a run is lost: {why}");
            self.end(&mut run_state, Outcome::Lost).await;
            return Ok(Duration::ZERO);
        }
        if seen.is_some() || contact.silence.is_none() {
            contact.silence = Some(explanation(&contact.holder, seen.as_ref()));
        }
        let ahead =
            [Some(contact.alert_after()), contact.lease_lapses_after()].into_iter().flatten();
        let until_due = ahead.filter(|due| *due > quiet).min().map(|due| due - quiet);
        let incident = Some(contact.heard).filter(|_| quiet >= contact.alert_after());
        self.publish(&run_state);
        if incident.is_some() && incident != notes.alerted {
            let finding = Finding::Unreachable { run: run.id, quiet };
            let (task, evidence) = (run.task, Evidence::new(Decider::Dispatcher, finding, 1));
            let raising = self.shared.state.with_lock(move |txn| txn.raise_alert(task, evidence));
            raising.await.map_err(io::Error::other)?;
            notes.alerted = incident;
        }
        Ok(until_due.unwrap_or(Duration::MAX))
    }
}

fn explanation(holder: &Holder, seen: Option<&Sighting>) -> String {
    let nomad = match seen {
        Some(Ok(copy)) => format!(", and to Nomad it is {}", copy.describe()),
        Some(Err(why)) => format!(", and {why}"),
        None => String::new(),
    };
    let next = match holder.lease.map(humantime::format_duration) {
        Some(lease) => format!("it counts as lost after its lease of {lease}"),
        None => "if you are sure that it is dead, use `dogwatch declare-dead`".into(),
    };
    format!("node `{}` has stopped reporting{nomad}; {next}", holder.node)
}
