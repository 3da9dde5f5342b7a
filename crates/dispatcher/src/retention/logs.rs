//! Removing the logs of runs whose top-level task ended long ago.

use dispatch_state::{Refusal, RunId, StateError, Timestamp, View};
use futures_util::future::join_all;
use runtime::Archive;

use super::{Sweep, Swept, cut_off, has_older};
use crate::{DispatchError, Dispatcher};

/// How many logs are removed at once. One at a time would not keep up with a busy daemon.
const LOGS_AT_ONCE: usize = 16;

/// What the ledger says of a log.
enum Need {
    Needed,
    Spare,
    /// Its run began too lately.
    TooRecent,
}

impl Dispatcher {
    /// Removes old logs. One that this ledger does not know goes by the time of its last write.
    ///
    /// # Errors
    /// When the logs cannot be listed, or the ledger fails. A log that cannot be removed stays.
    pub async fn discard_logs(
        &self,
        archive: &dyn Archive,
        sweep: Sweep,
    ) -> Result<Swept, DispatchError> {
        let (before, mut swept) = (cut_off(self.state(), sweep), Swept::default());
        let runs = archive.runs().await.map_err(|error| DispatchError::Log(error.to_string()))?;
        for (place, page) in runs.chunks(LOGS_AT_ONCE).enumerate() {
            let view = self.state().snapshot()?;
            let (spare, has_recent) = spare_logs(&view, page, before)?;
            let rest = &runs[place * LOGS_AT_ONCE..];
            let is_last = has_recent
                && !has_older(before, |far| {
                    Some(view.run(rest.get(far)?.0).ok().map(|run| run.claimed.wall))
                });
            drop(view);
            let discarding = spare.into_iter().map(|key| discard(archive, key, before, sweep));
            for bytes in join_all(discarding).await.into_iter().flatten() {
                (swept.count, swept.bytes) = (swept.count + 1, swept.bytes + bytes);
            }
            if is_last {
                break;
            }
        }
        Ok(swept)
    }
}

/// The keys of the logs that may go, and whether any run is too recent.
fn spare_logs<'a>(
    view: &impl View,
    runs: &'a [(RunId, String)],
    before: Timestamp,
) -> Result<(Vec<&'a str>, bool), StateError> {
    let (mut spare, mut has_recent) = (Vec::new(), false);
    for (run, key) in runs {
        match need_for(view, *run, key, before)? {
            Need::Needed => {}
            Need::Spare => spare.push(key.as_str()),
            Need::TooRecent => has_recent = true,
        }
    }
    Ok((spare, has_recent))
}

/// Gives the size of a log that has gone, or would have.
async fn discard(archive: &dyn Archive, key: &str, before: Timestamp, sweep: Sweep) -> Option<u64> {
    let discarded = match archive.spare(key, before).await {
        Ok(Some(bytes)) if !sweep.dry_run => archive.discard(key).await.map(|()| Some(bytes)),
        counted => counted,
    };
    discarded.inspect_err(|error| logger::warn!(%error, "cannot remove a log")).ok()?
}

fn need_for(
    view: &impl View,
    run: RunId,
    key: &str,
    before: Timestamp,
) -> Result<Need, StateError> {
    let run = match view.run(run) {
        Ok(run) if run.key() == key => run,
        Ok(_) | Err(StateError::Refused(Refusal::NoSuchRun(_))) => return Ok(Need::Spare),
        Err(StateError::Damaged(_)) => return Ok(Need::Needed),
        Err(error) => return Err(error),
    };
    let is_over =
        || view.root_of(run.task).is_ok_and(|root| root.ended_at.is_some_and(|at| at <= before));
    Ok(match run.claimed.wall > before {
        true => Need::TooRecent,
        false if run.dead && is_over() => Need::Spare,
        false => Need::Needed,
    })
}
