//! Which worktrees are no longer needed, and removing those.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};

use dispatch_state::{Filter, StateError, Status, TaskId, View};
use worktrees::{Removal, Worktrees};

use super::{Clean, KeptWorktree, WorktreesCleaned};
use crate::new_task::spec_of;
use crate::{Explanation, Service, ServiceError};

/// Removes each worktree that is no longer needed. An error keeps that worktree, and the rest go on.
pub(super) fn clean_worktrees(
    service: &Service,
    worktrees: &Worktrees,
    terms: &Clean,
    is_wanted: impl Fn() -> bool,
) -> Result<WorktreesCleaned, ServiceError> {
    let (mut cleaned, mut open) = (WorktreesCleaned::default(), OpenFolders::default());
    for task in worktrees.owners()?.into_iter().take_while(|_| is_wanted()) {
        let reasons = remove_worktree(service, task, terms, &mut open)
            .unwrap_or_else(|fault| vec![Explanation::new("error", &fault)]);
        if reasons.is_empty() {
            cleaned.removed.push(task);
        } else {
            let folder = worktrees.folder(task).into();
            cleaned.kept.push(KeptWorktree { task, folder, reasons });
        }
    }
    if !terms.dry_run {
        worktrees.remove_merge_checkouts()?;
    }
    Ok(cleaned)
}

/// Removes one worktree, or returns the reasons why it must stay.
fn remove_worktree(
    service: &Service,
    id: TaskId,
    terms: &Clean,
    open: &mut OpenFolders,
) -> Result<Vec<Explanation>, ServiceError> {
    let tree = {
        let view = service.snapshot()?;
        let tree = view.task_if_kept(id)?.map(|task| service.worktree_of(&view, &task));
        tree.transpose()?.flatten().filter(|tree| tree.owner() == id)
    };
    let Some(tree) = tree else {
        return Ok(vec![Explanation::new("foreign", &"it was made for another ledger's task")]);
    };
    if let Some(reason) = still_needed(service, id, terms)? {
        return Ok(vec![reason]);
    }
    if let Some(task) = open.task_in(&service.snapshot()?, &tree.folder())? {
        return Ok(vec![Explanation::new(
            "in_use",
            &format!("task {task} is open, and works in it"),
        )]);
    }
    let removal = Removal::new().dry_run(terms.dry_run).ignored_files(terms.ignored_files);
    // Asked again under the worktree's lock, since the task may be retried at any moment.
    let kept = tree.remove(removal, || matches!(still_needed(service, id, terms), Ok(None)))?;
    Ok(kept.iter().map(|reason| Explanation::new(reason.name(), reason)).collect())
}

/// The folder of each open task. A task that was added from inside a worktree runs in it, even if
/// it is no child of the worktree's task.
#[derive(Default)]
struct OpenFolders(BTreeMap<TaskId, Option<PathBuf>>);

impl OpenFolders {
    /// Finds an open task that works in this folder. Each task's folder is read once in a sweep.
    fn task_in(&mut self, view: &impl View, top: &Path) -> Result<Option<TaskId>, StateError> {
        for id in view.task_ids(&Filter::new().statuses(Status::OPEN))? {
            let folder = match self.0.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let cwd = spec_of(view, &view.task(id)?)?.cwd;
                    new.insert(cwd.map(|cwd| cwd.as_os_str().into()))
                }
            };
            if folder.as_ref().is_some_and(|folder| folder.starts_with(top)) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

fn still_needed(
    service: &Service,
    id: TaskId,
    terms: &Clean,
) -> Result<Option<Explanation>, ServiceError> {
    let view = service.snapshot()?;
    let task = view.root_of(id)?;
    if !task.status.has_ended() {
        return Ok(Some(Explanation::new(
            "open",
            &format!("its task's status is {}", task.status),
        )));
    }
    if task.live_run.is_some()
        || !topology::scope(&view, task.id)?.live_descendant_runs().is_empty()
    {
        return Ok(Some(Explanation::new("in_use", &"a run in it has not stopped yet")));
    }
    let ended = task.ended_at.unwrap_or(task.changed.wall);
    let age = view.now().wall.as_millis().saturating_sub(ended.as_millis());
    let limit = terms.older_than.filter(|limit| u128::from(age) < limit.get().as_millis());
    Ok(limit.map(|limit| Explanation::new("recent", &format!("its task ended under {limit} ago"))))
}
