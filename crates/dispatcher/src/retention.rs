//! Removing the logs and the history of work that is long over.
//!
//! A snapshot picks what may go. For history the ledger then decides again, under the lock.

use std::time::Duration;

use dispatch_state::{
    DispatchState, EventId, Filter, Refusal, RunId, StateError, Status, TaskId, Timestamp, View,
    can_forget,
};
use futures_util::future::join_all;
use runtime::Archive;
use tokio::time::sleep;

use crate::engine::Engine;
use crate::{DispatchError, Dispatcher};

/// How many tasks are looked at in one snapshot, and removed in one section.
const PAGE: usize = 64;
/// One at a time, logs are removed more slowly than a busy daemon makes them.
const LOGS_AT_ONCE: usize = 16;
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// A process may live for only a few minutes.
const FIRST_REST: Duration = Duration::from_secs(60);

/// What is to be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Sweep {
    age: Duration,
    as_of: Option<Timestamp>,
    dry_run: bool,
}

/// What a [`Sweep`] removed, or would have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swept {
    /// How many logs, or top-level tasks.
    pub count: u64,
    /// For logs, their size.
    pub bytes: u64,
}

/// What the ledger says of a log.
enum Need {
    Needed,
    Spare,
    /// Its run began too lately.
    TooRecent,
}

impl Sweep {
    /// What belongs to top-level tasks that ended at least this long ago.
    pub fn older_than(age: Duration) -> Self {
        Self { age, as_of: None, dry_run: false }
    }

    /// Counts the age back from this date and not from now, as from the ledger's
    /// [settled](dispatch_state::Txn::settled_date) one.
    pub fn as_of(mut self, date: Timestamp) -> Self {
        self.as_of = Some(date);
        self
    }

    /// Whether to only count.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }
}

impl Engine {
    /// Removes the history that is past [`Settings::keep_history`](crate::Settings::keep_history), on a timer.
    pub(crate) async fn keep_history(&self) {
        let (mut planners, mut timer) = (self.planner.subscribe(), self.state.timer());
        let mut longest_rest = FIRST_REST;
        loop {
            let kept = planners.borrow_and_update().settings.keep_history;
            let rest = (kept.unwrap_or_default() / 4).clamp(SHORTEST_REST, longest_rest);
            tokio::select! {
                biased;
                _ = planners.wait_for(|planner| planner.settings.keep_history != kept) => continue,
                () = timer.moved(), if kept.is_some() => {}
                () = sleep(rest), if kept.is_some() => longest_rest = LONGEST_REST,
            }
            let sweeping = async {
                let settled = self.state.with_lock(|txn| txn.settled_date()).await?;
                forget_history(
                    &self.state,
                    Sweep::older_than(kept.unwrap_or_default()).as_of(settled),
                    |_| false,
                )
                .await
            };
            if let Err(error) = sweeping.await {
                logger::warn!(%error, "cannot remove old history");
            }
        }
    }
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

    /// Removes old top-level tasks with all that the ledger has of them, but for those that the
    /// caller `keeps`, that another task may still need, or that a notice has yet to tell of.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn forget_history(
        &self,
        sweep: Sweep,
        keeps: impl Fn(TaskId) -> bool,
    ) -> Result<Swept, DispatchError> {
        Ok(forget_history(self.state(), sweep, keeps).await?)
    }
}

async fn forget_history(
    state: &DispatchState,
    sweep: Sweep,
    keeps: impl Fn(TaskId) -> bool,
) -> Result<Swept, StateError> {
    let (before, mut swept) = (cut_off(state, sweep), Swept::default());
    let told = last_told(&state.snapshot()?)?;
    let mut next = Some(TaskId::new(0));
    while let Some(after) = next {
        let mut tasks;
        (tasks, next) = forgettable(&state.snapshot()?, after, before, told)?;
        tasks.retain(|task| !keeps(*task));
        swept.count += if sweep.dry_run || tasks.is_empty() {
            tokio::task::yield_now().await;
            tasks.len() as u64
        } else {
            forget(state, tasks, before).await?
        };
    }
    while !sweep.dry_run && state.with_lock(move |txn| txn.forget_events(before, told)).await? {}
    Ok(swept)
}

async fn forget(
    state: &DispatchState,
    tasks: Vec<TaskId>,
    before: Timestamp,
) -> Result<u64, StateError> {
    let forgetting = state.with_lock(move |txn| {
        let mut forgotten = 0;
        for task in tasks {
            match txn.attempt(|txn| txn.forget(task, before)) {
                Ok(done) => forgotten += u64::from(done),
                Err(StateError::Refused(_) | StateError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(forgotten)
    });
    forgetting.await
}

fn cut_off(state: &DispatchState, sweep: Sweep) -> Timestamp {
    let now = state.now().wall;
    sweep.as_of.map_or(now, |date| date.min(now)) - sweep.age
}

/// The last event that no notice needs any longer.
fn last_told(view: &impl View) -> Result<EventId, StateError> {
    let needed = view.oldest_event_needed()?;
    Ok(needed.map_or(view.last_event(), |event| EventId::new(event.get() - 1)))
}

/// True if any of the items that lie 1, 2, 4 and so on further along is dated by `before`.
///
/// Ids ascend with time, so the first recent item ends a sweep, unless the clock was ahead when that
/// one was made. `date_at` gives `None` past the end.
fn has_older(before: Timestamp, date_at: impl Fn(usize) -> Option<Option<Timestamp>>) -> bool {
    let dates = (0..usize::BITS).map_while(|power| date_at(1 << power));
    dates.flatten().any(|date| date <= before)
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

/// One page of the tasks that may go, and where the next begins.
fn forgettable(
    view: &impl View,
    after: TaskId,
    before: Timestamp,
    told: EventId,
) -> Result<(Vec<TaskId>, Option<TaskId>), StateError> {
    let ended = [Status::Done, Status::Cancelled, Status::Skipped];
    let page = view.task_ids(&Filter::new().statuses(&ended).beyond(after).limit(PAGE))?;
    let (mut tasks, mut is_recent) = (Vec::new(), false);
    for task in page.iter().filter_map(|task| view.task(*task).ok()) {
        is_recent = task.created_at > before;
        if can_forget(view, &task, before) == Ok(true)
            && view.events(Some(task.id), told, 1)?.is_empty()
        {
            tasks.push(task.id);
        }
    }
    let date_at = |last: TaskId, far: usize| {
        let later =
            Filter::new().beyond(TaskId::new(last.get().checked_add(far as u64 - 1)?)).limit(1);
        Some(view.task(view.task_ids(&later).ok()?.pop()?).ok().map(|task| task.created_at))
    };
    let goes_on = |last: &TaskId| !is_recent || has_older(before, |far| date_at(*last, far));
    Ok((tasks, page.last().copied().filter(goes_on)))
}
