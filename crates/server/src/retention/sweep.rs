//! One pass over all that ended tasks have left behind.

use std::collections::BTreeSet;

use dispatch_state::View;
use dispatcher::Sweep;
use worktrees::Worktrees;

use super::Retention;
use super::worktrees::clean_worktrees;
use crate::api::{Clean, Cleaned, HistoryCleaned, LogsCleaned};
use crate::context::{Api, aside};
use crate::error::ApiError;

/// History goes last, since it says whose each log and worktree is.
pub(crate) async fn sweep(api: &Api, ages: Retention, dry_run: bool) -> Result<Cleaned, ApiError> {
    let (mut logs, mut history) = (LogsCleaned::default(), HistoryCleaned::default());
    let older_than = |age| Sweep::older_than(age).dry_run(dry_run);
    let (worktrees, with_worktree) = on_worktrees(api, move |api, all| {
        let cleaned = ages.worktrees.map(|age| {
            let terms =
                Clean { older_than: Some(age.into()), dry_run, ignored_files: ages.ignored_files };
            clean_worktrees(api, all, &terms)
        });
        let (cleaned, mut left) = (cleaned.transpose()?.unwrap_or_default(), all.owners()?);
        left.retain(|task| !cleaned.removed.contains(task));
        let view = api.snapshot()?;
        let roots = left.into_iter().map(|task| view.root_of(task).map_or(task, |root| root.id));
        Ok((cleaned, BTreeSet::from_iter(roots)))
    })
    .await?;
    if let Some((archive, age)) =
        api.logs.as_ref().zip(ages.logs.into_iter().chain(ages.history).min())
    {
        let swept = api.dispatcher.discard_logs(&**archive, older_than(age)).await?;
        (logs.removed, logs.bytes) = (swept.count, swept.bytes);
    }
    if let Some(age) = ages.history {
        let keeps = |task| with_worktree.contains(&task);
        history.removed = api.dispatcher.forget_history(older_than(age), keeps).await?.count;
    }
    if history.removed > 0 && !dry_run {
        on_worktrees(api, |api, all| {
            let is_gone =
                |task| api.snapshot().is_ok_and(|view| matches!(view.task_if_kept(task), Ok(None)));
            Ok(all.drop_notes(is_gone)?)
        })
        .await?;
    }
    Ok(Cleaned { dry_run, worktrees, logs, history })
}

async fn on_worktrees<T: Default + Send + 'static>(
    api: &Api,
    work: impl FnOnce(&Api, &Worktrees) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let api = api.clone();
    aside(move || api.worktrees.as_ref().map_or_else(|| Ok(T::default()), |all| work(&api, all)))
        .await
}
