//! The stack of runtimes. This is the one place that knows their order.
//!
//! An agent's prompt becomes a command, which is moved into its worktree, and then run under a
//! keeper. On a cluster there are no worktrees.

use std::sync::Arc;

use agents::AgentRuntime;
use dispatch_state::{DispatchState, Kind, View};
use process_runtime::{Keeper, ProcessRuntime};
use worktrees::{WorktreeRuntime, Worktrees};

use crate::error::Result;
use crate::{Folder, ServiceError, Settings};

/// Serves as a run's keeper, or as a cluster's relay, if this process was started as one. It then
/// never returns. Call it first in `main`, before any thread starts.
pub fn keep_if_asked() {
    process_runtime::keep_if_asked_with(agents::listener);
    #[cfg(feature = "nomad")]
    nomad_runtime::relay_if_asked();
}

pub(crate) struct Runtimes {
    processes: ProcessRuntime,
    commands: Arc<WorktreeRuntime>,
    prompts: Arc<AgentRuntime>,
    /// Present even with no remote pool, since a run may outlive its pool.
    #[cfg(feature = "nomad")]
    remote: (nomad_runtime::NomadRuntime, Arc<AgentRuntime>),
}

impl Runtimes {
    pub(crate) fn new(folder: &Folder, keeper: Keeper, state: &DispatchState) -> Result<Self> {
        let processes = ProcessRuntime::builder(folder.runs(), keeper).build();
        let processes = processes.map_err(|error| ServiceError::System(error.to_string()))?;
        let worktrees = Worktrees::new(folder.worktrees());
        let ledger = state.clone();
        let commands = WorktreeRuntime::new(Arc::new(processes.clone()), worktrees);
        let commands = Arc::new(commands.with_environments(move |run| {
            let view = ledger.snapshot().ok()?;
            view.environment(&view.task(run.task).ok()?).ok()?
        }));
        Ok(Self {
            processes,
            prompts: Arc::new(AgentRuntime::new(commands.clone(), [])),
            commands,
            #[cfg(feature = "nomad")]
            remote: {
                let commands = nomad_runtime::NomadRuntime::new(state.clone(), folder.runs());
                (commands.clone(), Arc::new(AgentRuntime::new(Arc::new(commands), [])))
            },
        })
    }

    /// Applies the settings, or changes nothing if it fails.
    #[cfg_attr(not(feature = "nomad"), allow(clippy::unnecessary_wraps))]
    pub(crate) fn configure(&self, settings: &Settings) -> Result<()> {
        #[cfg(feature = "nomad")]
        {
            let (commands, prompts) = &self.remote;
            commands.reconfigure(settings.clusters.clone()).map_err(ServiceError::invalid)?;
            prompts.reconfigure(settings.agents_on_nodes.clone());
        }
        self.prompts.reconfigure(settings.agents.clone());
        self.processes.set_stop_grace(settings.stop_grace);
        self.processes.set_max_log_size(settings.max_log_size);
        Ok(())
    }

    pub(crate) fn attach(&self, dispatcher: dispatcher::Builder) -> dispatcher::Builder {
        #[cfg(feature = "nomad")]
        let dispatcher = dispatcher
            .remote_runtime(Kind::Command, Arc::new(self.remote.0.clone()))
            .remote_runtime(Kind::Prompt, self.remote.1.clone());
        dispatcher
            .runtime(Kind::Command, self.commands.clone())
            .runtime(Kind::Prompt, self.prompts.clone())
    }
}
