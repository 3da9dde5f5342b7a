//! Removing old top-level tasks and events from the ledger.

use std::time::Duration;

use dispatch_state::{
    DispatchState, EventId, Filter, StateError, Status, TaskId, Timestamp, View, can_forget,
};
use tokio::time::sleep;

use super::{Sweep, Swept, cut_off, has_older};
use crate::engine::Engine;
use crate::{DispatchError, Dispatcher};

/// How many tasks are looked at in one snapshot, and removed in one section.
const PAGE: usize = 64;
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// The longest wait before the first sweep. It is short, since a process may live for only a few
/// minutes.
const FIRST_REST: Duration = Duration::from_secs(60);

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

/// The last event that no notice needs any longer.
fn last_told(view: &impl View) -> Result<EventId, StateError> {
    let needed = view.oldest_event_needed()?;
    Ok(needed.map_or(view.last_event(), |event| EventId::new(event.get() - 1)))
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
