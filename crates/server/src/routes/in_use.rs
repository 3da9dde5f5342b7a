//! The groups and folders that tasks are in.

use std::path::Path;

use axum::Json;
use axum::extract::State;
use dispatch_state::{Filter, Snapshot, StateError, Task, View};
use runtime::Payload;
use service::Service;

use super::{DEFAULT_PAGE, page};
use crate::api::{Folder, Group, GroupQuery, Page, TaskOptions};
use crate::caller::Operator;
use crate::context::Api;
use crate::error::Answer;
use crate::extract::Query;

/// Folders are sought among this many of the latest tasks.
const MAX_TASKS_SEARCHED: usize = 5000;

pub(super) async fn groups(
    State(api): State<Api>,
    _: Operator,
    Query(query): Query<GroupQuery>,
) -> Answer<Page<Group>> {
    api.read(move |view| {
        let names = view.groups(&query.start, DEFAULT_PAGE + 1)?.into_iter();
        Ok(Json(page(names.map(|name| Group { name }).collect(), DEFAULT_PAGE)))
    })
    .await
}

pub(super) async fn folders(State(api): State<Api>, _: Operator) -> Answer<Page<Folder>> {
    let service = api.service.clone();
    api.read(move |view| {
        let mut folders = Vec::<Folder>::new();
        for task in view.tasks(&Filter::new().newest_first().limit(MAX_TASKS_SEARCHED))? {
            // A run's choice of folder or variables must not pass for a person's.
            if task.made_by.is_none() && folders.len() <= DEFAULT_PAGE {
                let found = folder_of(&service, view, &task, &folders)?;
                folders.extend(found);
            }
        }
        Ok(Json(page(folders, DEFAULT_PAGE)))
    })
    .await
}

fn folder_of(
    service: &Service,
    view: &Snapshot,
    task: &Task,
    known: &[Folder],
) -> Result<Option<Folder>, StateError> {
    // A workflow has no folder of its own, so its steps count.
    let work = Payload::of(view, task)?.filter(|_| !task.merges);
    let TaskOptions { cwd, sandbox, .. } = TaskOptions::of(task, work);
    let is_new = |path: &_| known.iter().all(|folder| folder.path != *path);
    let Some(path) = cwd.filter(is_new) else { return Ok(None) };
    if !Path::new(path.as_os_str()).is_dir() {
        return Ok(None);
    }
    let mut top = task.clone();
    while let Some(parent) = top.parent {
        top = view.task(parent)?;
        if top.made_by.is_some() {
            return Ok(None);
        }
    }
    Ok(Some(Folder {
        path,
        task: top.id,
        has_environment: view.environment(&top)?.is_some(),
        worktree: top.workspace().is_some(),
        // An embedder's workspace may not be a worktree, and then has no sandbox.
        sandbox: service.sandbox_of(view, task, sandbox).ok().flatten(),
    }))
}
