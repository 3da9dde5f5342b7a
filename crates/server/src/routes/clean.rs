//! Removing what ended tasks have left behind.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use dispatch_state::{Filter, Kind, Refusal, StateError, Status, Task, TaskId, View};
use dispatcher::Sweep;
use runtime::Payload;
use worktrees::{Removal, Worktrees};

use super::worktrees::worktree_of;
use crate::api::{
    Clean, Cleaned, Explanation, HistoryCleaned, KeptWorktree, LogsCleaned, Span, WorktreesCleaned,
};
use crate::caller::Operator;
use crate::context::{Api, aside};
use crate::error::{Answer, ApiError};
use crate::extract::Body;
use crate::retention::Retention;

pub(super) async fn clean(
    State(api): State<Api>,
    _: Operator,
    Body(terms): Body<Clean>,
) -> Answer<Cleaned> {
    let mut ages = match terms.older_than.map(Span::get) {
        Some(age) => Retention {
            logs: Some(age),
            history: Some(age),
            worktrees: Some(age),
            ..Retention::OFF
        },
        None => Retention { worktrees: Some(Duration::ZERO), ..api.retention.borrow().clone() },
    };
    ages.ignored_files = terms.ignored || api.retention.borrow().ignored_files;
    api.while_open(sweep(&api, ages, terms.dry_run)).await?.map(Json)
}

/// History goes last, since it says whose each log and worktree is.
pub(crate) async fn sweep(api: &Api, ages: Retention, dry_run: bool) -> Result<Cleaned, ApiError> {
    let (mut logs, mut history) = (LogsCleaned::default(), HistoryCleaned::default());
    let older_than = |age| Sweep::older_than(age).dry_run(dry_run);
    let (worktrees, with_worktree) = on_worktrees(api, move |api, all| {
        let cleaned = ages.worktrees.map(|age| {
            let terms =
                Clean { older_than: Some(age.into()), dry_run, ignored: ages.ignored_files };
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
            let is_gone = |task| {
                let read = api.dispatcher.state().snapshot().and_then(|view| view.task(task));
                matches!(read, Err(StateError::Refused(Refusal::NoSuchTask(_))))
            };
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

/// A fault with one worktree keeps that one, and stops no other.
fn clean_worktrees(
    api: &Api,
    worktrees: &Worktrees,
    terms: &Clean,
) -> Result<WorktreesCleaned, ApiError> {
    let (mut cleaned, mut open) = (WorktreesCleaned::default(), OpenFolders::default());
    for task in worktrees.owners()? {
        if *api.closing.borrow() {
            return Err(ApiError::shutting_down());
        }
        let reasons = remove_worktree(api, task, terms, &mut open)
            .unwrap_or_else(|fault| vec![Explanation::new("error", &fault.body.error.message)]);
        if reasons.is_empty() {
            cleaned.removed.push(task);
        } else {
            let folder = worktrees.folder(task).into();
            cleaned.kept.push(KeptWorktree { task, folder, reasons });
        }
    }
    Ok(cleaned)
}

/// Gives the reasons why it was not removed.
fn remove_worktree(
    api: &Api,
    id: TaskId,
    terms: &Clean,
    open: &mut OpenFolders,
) -> Result<Vec<Explanation>, ApiError> {
    let tree = {
        let view = api.snapshot()?;
        match view.task(id) {
            Err(StateError::Refused(Refusal::NoSuchTask(_))) => None,
            task => worktree_of(api, &view, &task?)?.filter(|tree| tree.owner() == id),
        }
    };
    let Some(tree) = tree else {
        return Ok(vec![Explanation::new("foreign", &"it was made for another ledger's task")]);
    };
    if let Some(reason) = still_needed(api, id, terms)? {
        return Ok(vec![reason]);
    }
    if let Some(task) = open.task_in(&api.snapshot()?, &tree.folder())? {
        return Ok(vec![Explanation::new(
            "in_use",
            &format!("task {task} is open, and works in it"),
        )]);
    }
    let removal = Removal::new().dry_run(terms.dry_run).ignored_files(terms.ignored);
    // Asked again under the worktree's lock, since the task may be retried at any moment.
    let kept = tree.remove(removal, || matches!(still_needed(api, id, terms), Ok(None)))?;
    Ok(kept.iter().map(|reason| Explanation::new(reason.name(), reason)).collect())
}

/// The folder of each open task. One that is added from inside a worktree has it there, child or not.
#[derive(Default)]
struct OpenFolders(BTreeMap<TaskId, Option<PathBuf>>);

impl OpenFolders {
    /// An open task that works in this folder. A payload never changes, so each is read only once.
    fn task_in(&mut self, view: &impl View, top: &Path) -> Result<Option<TaskId>, StateError> {
        for id in view.task_ids(&Filter::new().statuses(Status::OPEN))? {
            let folder = match self.0.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(folder_of(view, &view.task(id)?)?),
            };
            if folder.as_ref().is_some_and(|folder| folder.starts_with(top)) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

fn folder_of(view: &impl View, task: &Task) -> Result<Option<PathBuf>, StateError> {
    Ok(match task.kind {
        Kind::Workflow => topology::folder_of(view, task.id)?.map(Into::into),
        _ => Payload::of(view, task)?.and_then(|work| Some(work.cwd()?.as_os_str().into())),
    })
}

fn still_needed(api: &Api, id: TaskId, terms: &Clean) -> Result<Option<Explanation>, ApiError> {
    let view = api.snapshot()?;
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
