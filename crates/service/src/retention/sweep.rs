//! One pass over all that ended tasks have left behind.

use std::collections::BTreeSet;
use std::time::Duration;

use dispatch_state::{TaskId, View};
use dispatcher::Sweep;
use tokio::sync::oneshot;

use super::worktrees::clean_worktrees;
use super::{Clean, Cleaned, HistoryCleaned, LogsCleaned, Retention, WorktreesCleaned};
use crate::Service;
use crate::error::Result;

impl Service {
    /// Removes the worktrees, logs and history that are past these ages. History goes last, since it
    /// says whose each log and worktree is. `unsettled` is a recent jump of the calendar, which
    /// counts towards no age.
    pub(super) async fn sweep(
        &self,
        mut ages: Retention,
        unsettled: Duration,
        dry_run: bool,
    ) -> Result<Cleaned> {
        let as_of = self.snapshot()?.now().wall - unsettled;
        ages.worktrees
            .iter_mut()
            .filter(|age| !age.is_zero())
            .for_each(|age| *age = age.saturating_add(unsettled));
        let (mut logs, mut history) = (LogsCleaned::default(), HistoryCleaned::default());
        let older_than = |age| Sweep::older_than(age).as_of(as_of).dry_run(dry_run);
        let (worktrees, with_worktree) = self.sweep_worktrees(&ages, dry_run).await?;
        if let Some((archive, age)) =
            self.logs.as_ref().zip(ages.logs.into_iter().chain(ages.history).min())
        {
            let swept = self.dispatcher.discard_logs(&**archive, older_than(age)).await?;
            (logs.removed, logs.bytes) = (swept.count, swept.bytes);
        }
        if let Some(age) = ages.history {
            let keeps = |task| with_worktree.contains(&task);
            history.removed = self.dispatcher.forget_history(older_than(age), keeps).await?.count;
        }
        if let Some(all) = self.worktrees.clone().filter(|_| history.removed > 0 && !dry_run) {
            self.blocking(move |service| {
                let is_gone = |task| {
                    service.snapshot().is_ok_and(|view| matches!(view.task_if_kept(task), Ok(None)))
                };
                Ok(all.drop_notes(is_gone)?)
            })
            .await?;
        }
        Ok(Cleaned { dry_run, worktrees, logs, history })
    }

    /// Removes old worktrees. Also lists the top-level tasks that still have one, whose history must stay.
    async fn sweep_worktrees(
        &self,
        ages: &Retention,
        dry_run: bool,
    ) -> Result<(WorktreesCleaned, BTreeSet<TaskId>)> {
        let Some(all) = self.worktrees.clone() else { return Ok(Default::default()) };
        let ignored_files = ages.ignored_files;
        let terms = ages.worktrees.map(|age| Clean {
            older_than: Some(age.into()),
            dry_run,
            ignored_files,
        });
        // The thread outlives this future if that is dropped, and stops at the next worktree.
        let (caller, _is_awaited) = oneshot::channel::<()>();
        self.blocking(move |service| {
            let cleaned = match terms {
                Some(terms) => clean_worktrees(service, &all, &terms, || !caller.is_closed())?,
                None => WorktreesCleaned::default(),
            };
            let (view, mut left) = (service.snapshot()?, all.owners()?);
            left.retain(|task| !cleaned.removed.contains(task));
            let root_of = |task| view.root_of(task).map_or(task, |root| root.id);
            Ok((cleaned, left.into_iter().map(root_of).collect()))
        })
        .await
    }
}
