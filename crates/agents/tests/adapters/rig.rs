//! One task's runs, with no process behind them.

use std::sync::Arc;

use agents::{Agent, AgentRuntime};
use dispatch_state::{Failure, FailureKind, Recap, Run, RunEnd};
use runtime::testing::FakeRuntime;
use runtime::{Command, Conclusion, Ending, Heard, Launch, Listener, Prompt, Runtime, Stream};
use serde_json::Value;

pub(crate) const TASK: &str = "Paint the fence.";

/// The launch of agent `a`, after these runs.
pub(crate) fn launch(earlier: impl IntoIterator<Item = Run>) -> Launch {
    let mut launch = Launch::new(run(99, "a"), Prompt::new(TASK).to_payload());
    launch.briefing.earlier = earlier.into_iter().collect();
    launch
}

pub(crate) fn run(attempt: u32, agent: &str) -> Run {
    let mut run = dispatch_state::testing::run(attempt.into());
    (run.task, run.attempt) = (dispatch_state::TaskId::new(1), attempt);
    run.agent = Some(agent.into());
    run
}

pub(crate) trait Ended {
    fn ended(self, end: RunEnd) -> Self;
    fn failed(self, kind: FailureKind, message: &str) -> Self;
    /// An empty session or empty last words are none.
    fn left(self, session: &str, last_words: &str) -> Self;
}

impl Ended for Run {
    fn ended(mut self, end: RunEnd) -> Self {
        self.end = Some(end);
        self
    }

    fn failed(mut self, kind: FailureKind, message: &str) -> Self {
        self.failure = Some(Failure::new(kind, message));
        self.ended(RunEnd::Failed)
    }

    fn left(mut self, session: &str, last_words: &str) -> Self {
        let mut recap = Recap::default();
        [recap.session, recap.last_words] =
            [session, last_words].map(|text| Some(text.to_owned()).filter(|text| !text.is_empty()));
        self.recap = Some(Box::new(recap));
        self
    }
}

pub(crate) fn command(agent: Agent, launch: Launch) -> Command {
    let commands = FakeRuntime::new();
    let agents = AgentRuntime::new(Arc::new(commands.clone()), [("a".into(), agent)]);
    let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
    executor.block_on(agents.launch(launch)).unwrap();
    Command::from_payload(&commands.launches()[0].payload).unwrap()
}

pub(crate) fn line(command: &Command) -> String {
    let words: Vec<_> =
        command.argv.iter().map(|word| word.as_os_str().to_str().unwrap()).collect();
    words.join(" ")
}

/// A run's listener, fed by hand.
pub(crate) struct Playback {
    pub(crate) listener: Box<dyn Listener>,
    pub(crate) log: Vec<u8>,
}

impl Playback {
    pub(crate) fn of(agent: Agent) -> Self {
        Self::launched(agent, launch([]))
    }

    pub(crate) fn launched(agent: Agent, launch: Launch) -> Self {
        let spec = command(agent, launch).listener.unwrap();
        Self { listener: agents::listener(&spec).unwrap(), log: Vec::new() }
    }

    pub(crate) fn hear(&mut self, stream: Stream, bytes: impl AsRef<[u8]>) -> Heard {
        self.listener.hear(stream, bytes.as_ref(), &mut self.log)
    }

    pub(crate) fn event(&mut self, event: Value) -> Heard {
        self.hear(Stream::Output, format!("{event}\n"))
    }

    pub(crate) fn events(mut self, events: impl IntoIterator<Item = Value>) -> Self {
        events.into_iter().for_each(|event| _ = self.event(event));
        self
    }

    pub(crate) fn exits(mut self, code: i32) -> Conclusion {
        self.listener
            .conclude(&Ending::new(Some(code), format!("exited with status {code}")), &mut self.log)
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32) -> Failure {
        self.exits(code).result.unwrap_err()
    }
}
