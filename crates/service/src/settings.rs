//! All that can be set about a service.

use std::collections::BTreeMap;
use std::time::Duration;

use agents::Agent;

use crate::Retention;

/// A service's settings. Start from the default, and set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Slots, pools, teams, the agents' limits, the watchdog and notices.
    pub dispatch: dispatcher::Settings,
    /// How to start each agent on this machine. One with no entry in `dispatch.agents` has no limits.
    pub agents: BTreeMap<String, Agent>,
    /// How long a run has to end by itself after TERM, before it is killed.
    pub stop_grace: Duration,
    /// How many bytes of each run's log are kept.
    pub max_log_size: u64,
    /// How long the logs, history and worktrees of ended tasks are kept.
    pub retention: Retention,
    /// The cluster of each pool that is [remote](dispatcher::Pool::remote), by the pool's name.
    #[cfg(feature = "nomad")]
    pub clusters: BTreeMap<String, nomad_runtime::Cluster>,
    /// How to start each agent on a cluster's node.
    #[cfg(feature = "nomad")]
    pub agents_on_nodes: BTreeMap<String, Agent>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dispatch: dispatcher::Settings::default(),
            agents: BTreeMap::new(),
            stop_grace: process_runtime::DEFAULT_STOP_GRACE,
            max_log_size: process_runtime::DEFAULT_MAX_LOG_SIZE,
            retention: Retention::default(),
            #[cfg(feature = "nomad")]
            clusters: BTreeMap::new(),
            #[cfg(feature = "nomad")]
            agents_on_nodes: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// The dispatcher's settings, checked, with an entry for every agent that can be started.
    pub(crate) fn for_dispatcher(&self) -> Result<dispatcher::Settings, dispatcher::DispatchError> {
        let mut dispatch = self.dispatch.clone();
        if dispatch.keep_history.is_some() {
            let fault = "`dispatch.keep_history` knows nothing of logs and worktrees; set `retention.history`";
            return Err(dispatcher::DispatchError::BadSettings(fault.into()));
        }
        self.agents.keys().for_each(|name| _ = dispatch.agents.entry(name.clone()).or_default());
        dispatch.memory =
            dispatch.memory.or_else(|| Some(process_runtime::machine_memory()? / 5 * 4));
        dispatch.check().map(|()| dispatch)
    }
}
