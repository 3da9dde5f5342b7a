//! From a launch to its relay's first word. No copy of the job has the permit yet, so giving up on
//! all of them is safe, whatever they are doing.

use std::io;
use std::time::Duration;

use dispatch_state::{Failure, Run};
use runtime::Delay;

use super::follower::FollowerState;
use super::remote::{RemoteRun, Stage};
use crate::nomad::{Allocation, CallError, Evaluation, Nomad};
use crate::wire::Outcome;

/// A server that has just restarted denies good tokens for a moment.
const MAX_REFUSAL: Duration = Duration::from_secs(10);
const BEING_PLACED: &str = "Nomad is placing it";

/// What a job waits for, or why it will never start.
type Placement = Result<Delay, Failure>;

impl RemoteRun {
    pub(super) async fn handle_placement(
        &self,
        run: &Run,
        notes: &mut FollowerState,
    ) -> io::Result<()> {
        let placement = match self.nomad(run) {
            Ok(nomad) => {
                let placed = self.place(&nomad, run, notes).await;
                self.tolerate_refusal(placed, notes)
            }
            Err(failure) => Err(failure),
        };
        let mut run_state = self.run_state().await?;
        match (placement, &mut run_state.stage) {
            (Ok(news), Stage::Placing(delay)) => *delay = news,
            (Ok(_), _) => {}
            (Err(failure), _) => {
                self.end_unstarted(&mut run_state, Outcome::failed(failure)).await?;
            }
        }
        Ok(())
    }

    /// A job that may exist is looked at first. Registering it again under changed settings would
    /// have Nomad stop its relay, which may be taking the permit just then.
    async fn place(
        &self,
        nomad: &Nomad,
        run: &Run,
        notes: &mut FollowerState,
    ) -> Result<Placement, CallError> {
        if notes.has_registered || run.start != self.shared.state.start_id() {
            // In this order, whatever a finished evaluation has placed is in the second list.
            let tries = nomad.evaluations(run).await?;
            if let Some(known) = placement(&tries, &nomad.allocations(run).await?, nomad) {
                return Ok(known);
            }
        }
        notes.has_registered = true;
        nomad.register(run).await.map(|()| Ok(Delay::Starting(BEING_PLACED.into())))
    }

    fn tolerate_refusal(
        &self,
        placed: Result<Placement, CallError>,
        notes: &mut FollowerState,
    ) -> Placement {
        let refused_since = notes.refused_since.take().unwrap_or(self.now());
        match placed {
            Ok(placement) => placement,
            Err(CallError::Away(why)) => Ok(Delay::Starting(why)),
            Err(CallError::Refused(why)) if self.now().since(refused_since) >= MAX_REFUSAL => {
                Err(Failure::structural(why))
            }
            Err(CallError::Refused(why)) => {
                (notes.refused_since, notes.looks) = (Some(refused_since), notes.looks.min(2));
                Ok(Delay::Starting(why))
            }
        }
    }
}

/// `None` if Nomad shows no sign of the job.
fn placement(tries: &[Evaluation], copies: &[Allocation], nomad: &Nomad) -> Option<Placement> {
    if let Some(copy) = copies.iter().find(|copy| copy.is_under_way()) {
        let (node, url) = (&copy.node_name, &nomad.cluster.daemon_url);
        return Some(Ok(Delay::Starting(match copy.is_running() {
            true => format!("it is on node `{node}`, and has yet to reach the daemon at {url}"),
            false => format!("on node `{node}` it is {}", copy.describe()),
        })));
    }
    if let Some(shortage) = tries.iter().find_map(Evaluation::shortage) {
        return Some(Ok(Delay::NoRoom(shortage)));
    }
    if tries.iter().any(Evaluation::is_pending) {
        return Some(Ok(Delay::Starting(BEING_PLACED.into())));
    }
    let last = copies.iter().max_by_key(|copy| copy.create_index)?;
    let message =
        format!("it never started: on node `{}` it is {}", last.node_name, last.describe());
    // The next try may get another node.
    Some(Err(Failure::transient(message)))
}
