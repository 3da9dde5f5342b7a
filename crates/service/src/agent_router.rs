//! A team's router that asks an agent.

use std::path::PathBuf;
use std::process::Stdio;

use agents::Agent;
use dispatch_state::Failure;
use dispatcher::async_trait;
use process_group::{Options, Stdout};
use runtime::{Conclusion, Ending, Stream};
use team_routing::{Answer, Pick, Question, RouterError, SlowRouter};

/// How much of each output stream is read.
const MAX_OUTPUT_BYTES: usize = 8 << 20;

/// A [`SlowRouter`] that asks a configured agent, under that agent's cap, pause, parking and budget.
#[derive(Clone, Debug)]
pub struct AgentRouter {
    name: String,
    agent: Agent,
    folder: PathBuf,
}

impl AgentRouter {
    /// Asks the agent that has this name in the settings. It runs in `folder`, and may edit nothing.
    pub fn new(name: impl Into<String>, agent: Agent, folder: impl Into<PathBuf>) -> Self {
        Self { name: name.into(), agent, folder: folder.into() }
    }

    async fn ask(&self, prompt: String) -> Result<Conclusion, Failure> {
        let asking = self.agent.command_for_a_question();
        let mut argv = asking.argv.iter().map(|word| word.as_os_str());
        let mut command = tokio::process::Command::new(argv.next().unwrap_or_default());
        command.args(argv).envs(&asking.env).current_dir(&self.folder);
        command.env_remove("DOGWATCH_RUN_TOKEN").stdin(Stdio::piped()).stderr(Stdio::piped());
        let options = Options {
            input: prompt.as_bytes(),
            stdout: Stdout::Keep(MAX_OUTPUT_BYTES as u64),
            stderr_tail: MAX_OUTPUT_BYTES,
            timeout: None,
            ends_with_us: true,
        };
        let ended = process_group::run(&mut command, options).await.map_err(Failure::failed)?;
        let mut listener = agents::listener(
            &asking.listener.ok_or_else(|| Failure::failed("it has no listener"))?,
        )?;
        listener.hear(Stream::Output, &ended.stdout, &mut Vec::new());
        listener.hear(Stream::Error, &ended.stderr, &mut Vec::new());
        let ending = Ending::new(ended.status.code(), format!("ended with {}", ended.status));
        Ok(listener.conclude(&ending, &mut Vec::new()))
    }
}

#[async_trait]
impl SlowRouter for AgentRouter {
    async fn pick(&self, question: &Question) -> Answer {
        let Conclusion { result, recap, .. } = self.ask(question.in_prose()).await?;
        let mut answer = result
            .map_err(RouterError::from)
            .and_then(|text| Pick::in_prose(&text.unwrap_or_default()));
        *answer.as_mut().map_or_else(|error| &mut error.usage, |pick| &mut pick.usage) =
            recap.usage;
        answer
    }

    fn agent(&self) -> Option<&str> {
        Some(&self.name)
    }
}
