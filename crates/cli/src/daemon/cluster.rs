//! The daemon's pools on Nomad.

use std::net::SocketAddr;
use std::sync::Arc;

use agents::AgentRuntime;
use dispatch_state::{DispatchState, Kind};
use dispatcher::Builder;
use nomad_runtime::NomadRuntime;

use crate::config::{Config, Place};
use crate::error::{Error, Result};
use crate::home::Home;

/// It is there even with no such pool, since a run may outlive its pool.
pub(super) struct Clusters {
    commands: NomadRuntime,
    agents: Arc<AgentRuntime>,
}

impl Clusters {
    pub(super) fn new(state: &DispatchState, home: &Home) -> Self {
        let commands = NomadRuntime::new(state.clone(), home.runs());
        Self { agents: Arc::new(AgentRuntime::new(Arc::new(commands.clone()), [])), commands }
    }

    /// Changes nothing if it fails.
    pub(super) fn configure(&self, config: &Config, listening: Option<SocketAddr>) -> Result<()> {
        let clusters = config.clusters(listening).map_err(Error::Usage)?;
        self.commands.reconfigure(clusters).map_err(|error| Error::Usage(error.to_string()))?;
        self.agents.reconfigure(config.agents(Place::Node));
        Ok(())
    }

    pub(super) fn attach(&self, dispatcher: Builder) -> Builder {
        dispatcher
            .remote_runtime(Kind::Command, Arc::new(self.commands.clone()))
            .remote_runtime(Kind::Prompt, self.agents.clone())
    }
}
