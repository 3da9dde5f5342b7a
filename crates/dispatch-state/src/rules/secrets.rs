//! Finding the secrets that a task's runs can know, which are masked in whatever is said of it.

use std::sync::{PoisonError, RwLock};

use crate::{DispatchState, Environment, Json, Kind, Secrets, StateError, Task, Token, Txn, View};

/// Picks a run's secrets, given its task's kind, environment, and payload if it runs a program.
type Pick = dyn Fn(Kind, Option<Environment>, Option<Json>) -> Secrets + Send + Sync;

/// How secrets are picked. The ledger cannot read a payload's own variables, so whoever launches
/// runs tells it how. Until then it knows only a task's environment.
#[derive(Default)]
pub(crate) struct SecretPicker(RwLock<Option<Box<Pick>>>);

impl DispatchState {
    /// Has `pick` find the secrets of every task from now on.
    #[doc(hidden)]
    pub fn pick_secrets_with(
        &self,
        pick: impl Fn(Kind, Option<Environment>, Option<Json>) -> Secrets + Send + Sync + 'static,
    ) {
        let picker = &self.shared().secret_picker.0;
        *picker.write().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(pick));
    }
}

pub(crate) fn of(
    view: &(impl View + ?Sized),
    task: &Task,
    token: Option<Token>,
) -> Result<Secrets, StateError> {
    if let Some(asker) = task.parent.filter(|_| task.is_question) {
        return of(view, &view.task(asker)?, token);
    }
    let environment = view.environment(task)?;
    let runs_a_program = matches!(task.kind, Kind::Command | Kind::Prompt);
    let payload = runs_a_program.then(|| view.payload(task.id)).transpose()?;
    let picker = view.rows().secret_picker.0.read().unwrap_or_else(PoisonError::into_inner);
    let secrets = match &*picker {
        Some(pick) => pick(task.kind, environment, payload),
        None => environment.map(|it| it.secrets()).unwrap_or_default(),
    };
    let token = token.map(|token| token.reveal());
    Ok(secrets.and_among(token.as_deref().map(|token| ("DOGWATCH_RUN_TOKEN", token))))
}

impl Txn<'_> {
    /// Returns a task's secrets. If they cannot be read there are none, so that its run can still end.
    pub(super) fn secrets_of(&self, task: &Task, token: Option<Token>) -> Secrets {
        of(self, task, token).unwrap_or_default()
    }
}
