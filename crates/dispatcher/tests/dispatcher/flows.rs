//! Workflows whose steps are played by the test.

use std::collections::BTreeMap;
use std::time::Duration;

use dispatch_state::{
    Failure, FailureKind, Filter, Json, Kind, NewTask, Run, Status, Task, TaskId, View,
};
use dispatcher::{Dispatcher, Rest};
use recovery::testing::Rig;
use runtime::{Command, Launch, Prompt};
use serde_json::Value;
use topology::NewWorkflow;
use topology::definition::{Bundle, Names};

use crate::{dispatching, settings, start};

/// A workflow under way.
pub(crate) struct Flow {
    pub(crate) rig: Rig,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) root: TaskId,
    seen: usize,
}

/// A step that has been launched.
pub(crate) struct Started {
    pub(crate) run: Run,
    /// Its shell line or prompt, followed by `$X` if it has that variable.
    pub(crate) name: String,
    pub(crate) env: BTreeMap<String, String>,
}

pub(crate) fn workflow(files: &[(&str, &str)]) -> NewWorkflow {
    NewWorkflow::new(
        Bundle::from_sources(files, &Names::new()).unwrap_or_else(|problems| panic!("{problems}")),
    )
}

pub(crate) fn failed() -> Result<Value, Failure> {
    Err(Failure::new(FailureKind::Failed, "exited with status 1"))
}

impl Flow {
    pub(crate) async fn of(source: &str) -> Self {
        Self::on(dispatching(4), workflow(&[("main.yaml", source)])).await
    }

    pub(crate) async fn on((rig, dispatcher): (Rig, Dispatcher), workflow: NewWorkflow) -> Self {
        let root = dispatcher
            .submit_workflow(NewTask::new(Kind::Workflow, "main"), workflow)
            .await
            .unwrap()
            .id;
        Self { rig, dispatcher, root, seen: 0 }
    }

    /// Kills the daemon and starts another.
    pub(crate) fn restart(&mut self) {
        self.rig = self.rig.restart();
        self.dispatcher = start(&self.rig, settings(self.dispatcher.settings().max_concurrent));
    }

    /// The next step to be launched.
    pub(crate) async fn next(&mut self) -> Started {
        let launch =
            tokio::time::timeout(Duration::from_secs(60), self.rig.runtime.launched(self.seen));
        let launch = launch.await.expect("a step is launched");
        self.seen += 1;
        launch.into()
    }

    pub(crate) fn end(&self, step: &Started, result: Result<Value, Failure>) {
        self.rig
            .runtime
            .exit(step.run.id, result.map(|output| Some(Json::from_text(output.to_string()))));
    }

    /// Ends each step as `play` says until the workflow is at rest. Gives the steps' names.
    pub(crate) async fn play(
        &mut self,
        mut play: impl FnMut(&Started) -> Result<Value, Failure>,
    ) -> Vec<String> {
        let (dispatcher, root) = (self.dispatcher.clone(), self.root);
        let mut at_rest = std::pin::pin!(dispatcher.wait(root));
        let mut played = Vec::new();
        loop {
            tokio::select! {
                rests = &mut at_rest => return rests.map(|_| played).unwrap(),
                step = self.next() => {
                    self.end(&step, play(&step));
                    played.push(step.name);
                }
            }
        }
    }

    /// Plays every step as a success whose output is its name.
    pub(crate) async fn succeed(&mut self) -> Vec<String> {
        self.play(|step| Ok(step.name.clone().into())).await
    }

    pub(crate) async fn rest(&self) -> Rest {
        self.dispatcher.wait(self.root).await.unwrap().remove(0)
    }

    pub(crate) fn status(&self) -> Status {
        self.rig.task(self.root).status
    }

    pub(crate) fn output(&self) -> Value {
        assert_eq!(self.status(), Status::Done, "{:?}", self.rig.task(self.root).reason);
        serde_json::from_str(
            self.rig.view().output(self.root).unwrap().unwrap_or_default().as_str(),
        )
        .unwrap()
    }

    /// The latest task of the step that is shown as `name`, as in `fix` or `fix[2]`.
    pub(crate) fn step(&self, name: &str) -> Task {
        let tasks = self.rig.view().tasks(&Filter::new().newest_first()).unwrap();
        tasks
            .into_iter()
            .find(|task| task.step.as_ref().is_some_and(|step| step.to_string() == name))
            .expect(name)
    }
}

impl From<Launch> for Started {
    fn from(Launch { run, payload, .. }: Launch) -> Self {
        let (line, env) = match Command::from_payload(&payload) {
            Ok(command) => {
                (command.argv[2].as_os_str().to_string_lossy().into_owned(), command.env)
            }
            Err(_) => {
                Prompt::from_payload(&payload).map(|prompt| (prompt.text, prompt.env)).unwrap()
            }
        };
        Self { run, name: line + env.get("X").map_or("", String::as_str), env }
    }
}
