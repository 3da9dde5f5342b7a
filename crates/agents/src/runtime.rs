//! The runtime of prompt tasks.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use async_trait::async_trait;
use dispatch_state::{Exit, Failure, FailureKind, Run, RunEnd, RunId};
use runtime::{Launch, LogChunk, Probe, Prompt, Runtime, Stop, Supervisor};

use crate::Agent;
use crate::log::LogReplay;
use crate::message::Hang;
use crate::session::history;

const LOG_PIECE_BYTES: usize = 256 << 10;

/// A runtime for prompts. It turns each prompt into its agent's command, and runs that on another
/// runtime, which must be able to make the command's [`listener`](crate::listener).
pub struct AgentRuntime {
    commands: Arc<dyn Runtime>,
    agents: RwLock<BTreeMap<String, Agent>>,
}

impl AgentRuntime {
    /// Creates a runtime that runs the named agents on `commands`.
    pub fn new(
        commands: Arc<dyn Runtime>,
        agents: impl IntoIterator<Item = (String, Agent)>,
    ) -> Self {
        Self { commands, agents: RwLock::new(agents.into_iter().collect()) }
    }

    /// Replaces the agents. Runs that have started are not affected.
    pub fn reconfigure(&self, agents: impl IntoIterator<Item = (String, Agent)>) {
        *self.agents.write().unwrap_or_else(PoisonError::into_inner) = agents.into_iter().collect();
    }

    fn agent_of(&self, run: &Run) -> Result<Agent, String> {
        let name = run.agent.as_ref().ok_or("the prompt is addressed to no agent")?;
        let agents = self.agents.read().unwrap_or_else(PoisonError::into_inner);
        agents.get(name).cloned().ok_or_else(|| format!("agent `{name}` is not configured"))
    }

    /// The latest run that was stopped as stuck, if its log shows why.
    async fn hang(&self, launch: &Launch, prompt: &Prompt) -> Option<(RunId, Hang)> {
        let run = history(&launch.briefing).rfind(|run| run.end == Some(RunEnd::Superseded))?;
        let replay = self.read_log(run).await;
        if replay.has_ended_well().unwrap_or(run.exit_code == Some(0)) {
            return prompt.check.as_ref().map(|_| (run.id, Hang::Check));
        }
        replay.its_loop().map(|(pattern, calls)| (run.id, Hang::Loop(pattern, calls)))
    }

    /// Replays a dead run's whole log. This ends, since the log is capped and no longer grows.
    async fn read_log(&self, run: &Run) -> LogReplay {
        let secrets = self.agent_of(run).map(|agent| agent.launchers_secrets()).unwrap_or_default();
        let (mut replay, mut offset) = (LogReplay::of(run.task, secrets), 0);
        while let Ok(chunk) = self.commands.log(run, offset, LOG_PIECE_BYTES).await
            && !chunk.bytes.is_empty()
            && replay.feed(&chunk.bytes)
        {
            offset = chunk.next;
        }
        replay
    }
}

#[async_trait]
impl Supervisor for AgentRuntime {
    async fn probe(&self, run: &Run) -> Probe {
        self.commands.probe(run).await
    }

    async fn stop(&self, run: &Run) -> Stop {
        match self.commands.stop(run).await {
            // The run is fenced, so of this exit the ledger takes the recap alone.
            Stop::Dead(None) if run.end.is_some() => {
                Stop::Dead(self.read_log(run).await.recap().map(|recap| {
                    let lost = Failure::new(FailureKind::SessionDied, "it left no exit record");
                    Exit::new(Err(lost)).recap(recap)
                }))
            }
            other => other,
        }
    }
}

#[async_trait]
impl Runtime for AgentRuntime {
    async fn launch(&self, mut launch: Launch) -> Result<(), Failure> {
        let agent = self.agent_of(&launch.run).map_err(Failure::structural)?;
        let prompt = Prompt::from_payload(&launch.payload).map_err(|error| {
            Failure::structural(format!("the payload is not a prompt: {error}"))
        })?;
        let hang = self.hang(&launch, &prompt).await;
        launch.payload = agent.command_for(&launch, &prompt, hang.as_ref())?.to_payload();
        self.commands.launch(launch).await
    }

    async fn changed(&self, run: &Run) {
        self.commands.changed(run).await;
    }

    async fn forget(&self, run: &Run) {
        self.commands.forget(run).await;
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> std::io::Result<LogChunk> {
        self.commands.log(run, offset, limit).await
    }

    async fn hear(&self, run: &Run, message: Vec<u8>) -> std::io::Result<Vec<u8>> {
        self.commands.hear(run, message).await
    }
}
