//! The secrets that a run can know, which must be masked in whatever it says.

use dispatch_state::{Environment, Run, Secrets, StateError, View};
use runtime::Payload;

use crate::engine::Engine;
use crate::{DispatchError, Dispatcher};

impl Dispatcher {
    /// Picks the secrets among all the variables that a run has.
    #[doc(hidden)]
    pub fn secrets_of(&self, run: &Run) -> Result<Secrets, DispatchError> {
        Ok(self.engine.secrets_of(&self.state().snapshot()?, run)?)
    }
}

impl Engine {
    /// Picks the secrets among all the variables that a run has. Fails if they have been erased.
    pub(crate) fn secrets_of(&self, view: &impl View, run: &Run) -> Result<Secrets, StateError> {
        let task = view.task(run.task)?;
        let environment = view.environment_to_run(&task)?.unwrap_or_else(Environment::current);
        let spec = Payload::of(view, &task)?.map(|it| it.spec()).unwrap_or_default();
        let token = run.token.reveal();
        let ours = self.variables.texts().chain([("DOGWATCH_RUN_TOKEN", &*token)]);
        Ok(spec.secrets(&environment).and_among(ours))
    }
}
