//! Approving a task: fixing what was reviewed, and queueing the merges that land it.

use dispatch_state::{
    Kind, Limit, NewTask, OnLost, Refusal, Status, StuckAfter, Task, TaskId, Version, View,
};
use dispatcher::MERGE_POOL;
use runtime::Payload;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use worktrees::{Landing, Place, Worktree};

use crate::error::Result;
use crate::json::stand_in;
use crate::new_task::spec_of;
use crate::{Service, ServiceError};

/// Accepts a task in review.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Approval {
    /// Put its work on the base branch, check that commit, and move the branch there. The task is
    /// done only then.
    pub merge: bool,
    /// Check its branch and push it. The task is done only then.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub push: bool,
    /// The remote to push to; if absent, the one that the base is pushed to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<String>,
    /// Merge or push the work as one commit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub squash: bool,
    /// That commit's message; if absent, the task's title.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The `tree` of the diff that was reviewed. The approval is refused if the work is another now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
    /// The version of the task that was shown. The approval is refused if it has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<stand_in::Version>")]
    pub version: Option<Version>,
}

/// A merge to queue, unless its task has changed since its work was fixed.
type Merge = (TaskId, Version, NewTask);

impl Service {
    /// Approves a task in review, and gives its new row. A workflow stands for its one waiting gate.
    ///
    /// # Errors
    /// When it is not in review, is a workflow without exactly one gate that waits, or has work that
    /// cannot be committed.
    pub async fn approve(&self, task: TaskId) -> Result<Task, ServiceError> {
        self.approve_with(task, Approval::default()).await
    }

    /// Approves a task on condition that its work merges, and gives the id of the merge, which is
    /// the task's child. [Wait](dispatcher::Dispatcher::wait) for the task to learn the outcome.
    ///
    /// # Errors
    /// As for [`worktree`](Self::worktree), or when the task cannot be merged as it stands.
    pub async fn merge(&self, task: TaskId) -> Result<TaskId, ServiceError> {
        self.land(task, Approval { merge: true, ..Approval::default() }).await
    }

    /// Approves a task on these terms, and gives its new row. Work below it that is approved and
    /// has not landed lands first, in the same way.
    ///
    /// # Errors
    /// As for [`approve`](Self::approve) and [`merge`](Self::merge).
    pub async fn approve_with(
        &self,
        task: TaskId,
        approval: Approval,
    ) -> Result<Task, ServiceError> {
        approval.validate()?;
        if approval.merge || approval.push {
            self.land(task, approval).await?;
            return Ok(self.snapshot()?.task(task)?);
        }
        let shown = approval.version.map(|version| (task, version));
        let id = self.under_review(task).await?;
        let fixed = self.blocking(move |service| {
            let task = service.snapshot()?.task(id)?;
            let is_its_own = task.workspace() == Some(id) && task.status == Status::Review;
            match is_its_own.then(|| service.worktree(id)).transpose()? {
                Some(tree) if tree.folder().exists() => {
                    _ = tree.approve(approval.tree.as_deref())?
                }
                _ if approval.tree.is_some() => {
                    return Err(task.wrong_kind("approved by its tree").into());
                }
                _ => return Ok(None),
            }
            Ok(Some((id, task.version)))
        });
        let expected = [shown, fixed.await?];
        let approved = self.dispatcher.write(move |txn| {
            expected
                .into_iter()
                .flatten()
                .try_for_each(|(id, version)| txn.expect_version(id, version))?;
            txn.approve(id)
        });
        Ok(approved.await?)
    }

    async fn land(&self, id: TaskId, approval: Approval) -> Result<TaskId> {
        let merges = self.blocking(move |service| {
            let mut merges = Vec::new();
            service.plan_merges(id, &approval, false, &mut merges).map(|()| merges)
        });
        let merges = merges.await?;
        let queued = self.dispatcher.write(move |txn| {
            merges.iter().try_for_each(|(task, version, _)| txn.expect_version(*task, *version))?;
            merges.into_iter().try_fold(id, |_, (task, _, merge)| txn.merge(task, merge))
        });
        Ok(queued.await?)
    }

    /// Lists the merges that land a task, lowest first. A task that `is_below` the approved one is
    /// not under review now, so it lands only if its work is unchanged since its own approval.
    fn plan_merges(
        &self,
        id: TaskId,
        approval: &Approval,
        is_below: bool,
        merges: &mut Vec<Merge>,
    ) -> Result<()> {
        let (tree, view) = (self.worktree(id)?, self.snapshot()?);
        let task = view.task(id)?;
        if tree.owner() != id {
            return Err(Refusal::NoWorkspace(id).into());
        } else if approval.version.is_some_and(|version| version != task.version) {
            return Err(Refusal::Changed(id).into());
        } else if !task.can_be_merged() {
            return Err(task.wrong_status("merged").into());
        }
        if let Some(place) =
            place_of(&tree).filter(|it| task.status == Status::Done && it.is_merged())
            && !tree.is_unmerged()?
        {
            return Err(ServiceError::Landed { task: id, place });
        }
        for lower in view.below(id)? {
            let is_planned = merges.iter().any(|(task, ..)| *task == lower.id);
            let below = self.worktree(lower.id)?;
            // Work that was merged and then taken out of the base needs an approval of its own.
            let is_spared = |place| match place {
                Place::Unmerged { .. } => false,
                Place::Pushed { .. } => approval.push,
                _ => true,
            };
            if lower.status == Status::Done
                && !is_planned
                && !place_of(&below).is_none_or(is_spared)
                && below.is_unmerged()?
            {
                let alike =
                    Approval { message: None, tree: None, version: None, ..approval.clone() };
                self.plan_merges(lower.id, &alike, true, merges)?;
            }
        }
        let mut landing = Landing::default();
        landing.push =
            approval.push.then(|| tree.remote(approval.remote.as_deref())).transpose()?;
        let command = match Payload::of(&view, &task)? {
            Some(Payload::Command(command)) => Some(command),
            _ => None,
        };
        let title = || worktrees::subject(id, &task.title, command.as_ref());
        landing.squash = approval.squash.then(|| approval.message.clone().unwrap_or_else(title));
        landing.commit = Some(if is_below {
            tree.approve_as_before()?
        } else {
            tree.approve(approval.tree.as_deref())?
        });
        merges.push((id, task.version, self.merge_task(&view, &task, &tree, landing)?));
        Ok(())
    }

    /// Builds a merge's task. It checks the work as the task did: in the same folder and
    /// environment, and within the same limits.
    fn merge_task(
        &self,
        view: &impl View,
        task: &Task,
        tree: &Worktree,
        landing: Landing,
    ) -> Result<NewTask> {
        let (origin, settings) = (tree.origin(), self.dispatcher.settings());
        let check = origin.merge_command();
        let spec = check.spec().inheriting(&spec_of(view, task)?);
        let title = match &landing.push {
            Some(remote) => format!("push {} to {remote}", tree.branch()),
            None => format!("merge {} into {}", tree.branch(), origin.base()),
        };
        // The check may need what a slot stands for, such as a port.
        let has_a_variable =
            |pool: &&str| settings.pools.get(*pool).is_some_and(|it| it.variable_name().is_some());
        // Its keeper stops a check that is silent for half of this.
        let threshold = settings.recovery.threshold(task).map(|limit| StuckAfter::After(limit * 2));
        let merge = NewTask::new(Kind::Command, title)
            .payload(landing.into_payload(check.with_spec(spec)))
            .inheriting(task)
            .pool(task.pool.as_deref().filter(has_a_variable).unwrap_or(MERGE_POOL))
            .limit(Limit::lock(format!("merge:{}", origin.repository_name())))
            .stuck_after(threshold.unwrap_or(StuckAfter::Off))
            // Merges run in the order of their approval, and one that is lost is safe to repeat.
            .priority(0)
            .on_lost(OnLost::Retry);
        Ok(self.dispatcher.admit_merge(merge)?)
    }
}

impl Approval {
    fn validate(&self) -> Result<()> {
        let message = self.message.as_deref();
        Err(ServiceError::invalid(if self.merge && self.push {
            "ask for `merge` or `push`, not both"
        } else if self.squash && !self.merge && !self.push {
            "`squash` goes with `merge` or `push`"
        } else if self.remote.is_some() && !self.push {
            "`remote` goes with `push`"
        } else if message.is_some() && !self.squash {
            "`message` goes with `squash`"
        } else if message
            .is_some_and(|it| it.trim().is_empty() || it.contains('\0') || it.len() > 64 << 10)
        {
            "the message must be text of 1 byte to 64 KiB"
        } else {
            return Ok(());
        }))
    }
}

fn place_of(tree: &Worktree) -> Option<Place> {
    tree.summary().map(|summary| summary.place)
}
