//! Telling the ledger which variables a run gets, so that it can mask the secrets among them.

use dispatch_state::{DispatchState, Environment};
use runtime::Payload;

/// Has the ledger mask a payload's own variables too, and the `variables` that every run gets. A task
/// that was submitted with no environment has this process's.
pub(crate) fn mask_all_variables(state: &DispatchState, variables: Environment) {
    state.pick_secrets_with(move |kind, environment, payload| {
        let payload = payload.and_then(|payload| Payload::decode(kind, &payload));
        let spec = payload.map(|it| it.spec()).unwrap_or_default();
        spec.secrets(&environment.unwrap_or_else(Environment::current)).and_among(variables.texts())
    });
}
