//! Edits that change four things together, and the check that a run gets all of one or none of it.

use std::time::Duration;

use dispatch_state::{Edit, Json, Kind, Task, TaskId};
use dispatcher::{DispatchError, Dispatcher};
use runtime::Launch;

use crate::scenario::SIDE_POOL;
use crate::world::State;
use crate::{Path, Promise};

const VARIABLE: &str = "EDITION";

pub(crate) fn suits(task: &Task) -> bool {
    matches!(task.kind, Kind::Command | Kind::Prompt) && !task.status.satisfies_dependents()
}

/// Writes one number into the payload, a variable, the timeout and the choice of pool. False if refused.
pub(crate) async fn edit(
    dispatcher: &Dispatcher,
    task: TaskId,
    edition: u64,
) -> Result<bool, DispatchError> {
    let change = move |edit: &mut Edit| {
        edit.payload = Json::from_text(edition.to_string());
        edit.variables.set(VARIABLE, edition.to_string());
        (edit.policy.timeout, edit.pool) = (Some(timeout(edition)), pool(edition));
    };
    Ok(!dispatcher.edit(task, change).await?.changed.is_empty())
}

impl State {
    /// The pool was read when the run was claimed, and the rest when it was launched.
    pub(crate) fn see_edition(&mut self, launch: &Launch) {
        let variable = launch.environment.get(VARIABLE).and_then(|it| it.to_str()?.parse().ok());
        let payload: Option<u64> = launch.payload.as_str().parse().ok();
        // A child that was not edited has its parent's variables.
        let inherits =
            self.witness.tasks.get(&launch.run.task).is_some_and(|it| it.parent.is_some());
        let Some(edition) = payload.or(variable.filter(|_| !inherits)) else { return };
        let got = (payload, variable, launch.timeout, launch.run.pool.clone());
        if got == (Some(edition), Some(edition), Some(timeout(edition)), pool(edition)) {
            self.took(Path::EditedRun);
        } else {
            self.breach(
                Promise::Sound,
                format_args!("run {} got part of an edit: {got:?}", launch.run.id),
            );
        }
    }
}

fn timeout(edition: u64) -> Duration {
    Duration::from_millis(8_000 + edition)
}

fn pool(edition: u64) -> Option<String> {
    (edition % 2 == 1).then(|| SIDE_POOL.into())
}
