//! Carries out each tool, by requests to the daemon.

use std::time::Duration;

use dispatch_state::{Assignee, Status, TaskId, Token};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use server::api::{
    Affected, Completion, FailureReport, Outcome, Receipt, Reported, Selection, Standing,
    Submission, Task, Wait, Waited, Work,
};

use super::arguments::{Subtask, ToolCall};
use crate::client::{Call, Client};
use crate::commands::submission::request_id;
use crate::error::{Error, Result};

/// Agents' programs commonly give up on a tool after a minute.
const DEFAULT_WAIT_SECONDS: u32 = 50;

pub(super) const INSTRUCTIONS: &str = "You are running as a Dogwatch task. These tools reach that task and its \
    subtasks. You need not call `complete`: ending your turn reports your answer.";

pub(super) struct Tools {
    pub(super) client: Client,
    pub(super) token: Token,
    pub(super) allows_shell: bool,
    pub(super) allowed_agents: Vec<String>,
}

impl Tools {
    pub(super) async fn call(&self, call: ToolCall) -> Result<Value> {
        match call {
            ToolCall::AddSubtask(subtask) => Ok(json!({ "id": self.submit(subtask).await? })),
            ToolCall::CancelSubtask { id } => {
                self.cancel(TaskId::new(id)).await?;
                Ok(json!({ "cancelled": id }))
            }
            ToolCall::Complete { answer } => {
                let output = serde_json::value::to_raw_value(&answer).ok();
                self.report(Call::post("/run/complete", &Completion { output })?).await
            }
            ToolCall::Fail { reason } => {
                self.report(Call::post("/run/fail", &FailureReport { reason })?).await
            }
            ToolCall::GetTask { id: Some(id) } => {
                self.summary(self.task(TaskId::new(id)).await?).await
            }
            ToolCall::GetTask { id: None } => self.summary(self.own_task().await?).await,
            ToolCall::Heartbeat(_) => Ok(json!({ "task": self.own_id().await? })),
            ToolCall::WaitForSubtasks { ids, timeout_seconds } => {
                self.wait(ids, timeout_seconds).await
            }
        }
    }

    async fn submit(&self, subtask: Subtask) -> Result<TaskId> {
        let own = self.own_task().await?;
        if !self.allows_shell && (subtask.shell.is_some() || subtask.check.is_some()) {
            let advice = "shell lines and checks are not allowed here; give only a prompt";
            return Err(Error::Usage(advice.into()));
        }
        let mut new = Submission::new(match (subtask.prompt, subtask.shell) {
            (Some(text), None) => Work::Prompt { text, agent: self.address(subtask.agent, &own)? },
            (None, Some(line)) => Work::Shell(line.into()),
            _ => return Err(Error::Usage("give either `prompt` or `shell`".into())),
        });
        (new.title, new.check) = (subtask.title, subtask.check);
        new.after = subtask.after.into_iter().map(TaskId::new).collect();
        // It inherits its parent's pool too, where a parent that waits can lend it a slot.
        (new.parent, new.inherits, new.request_id) = (Some(own.id), true, Some(request_id()));
        Ok(self.ask::<Receipt>(Call::post("/tasks", &new)?).await?.id)
    }

    /// Picks the agent or team for a subtask, among those that the user allows. Another agent may
    /// have fewer bounds than this one.
    fn address(&self, asked: Option<String>, own: &Task) -> Result<String> {
        let team = own.team.iter().map(|team| Assignee::Team(team.clone()).to_string());
        let allowed: Vec<_> =
            team.chain(own.agent.clone()).chain(self.allowed_agents.iter().cloned()).collect();
        match asked.or_else(|| allowed.first().cloned()) {
            Some(address) if allowed.contains(&address) => Ok(address),
            _ if allowed.is_empty() => Err(Error::Usage(
                "this task has no agent; start `dogwatch mcp` with `--allow-agent NAME`".into(),
            )),
            _ => Err(Error::Usage(format!("`agent` must be one of: {}", allowed.join(", ")))),
        }
    }

    async fn wait(&self, ids: Vec<u64>, timeout_seconds: Option<u32>) -> Result<Value> {
        let mut ids: Vec<_> = ids.into_iter().map(TaskId::new).collect();
        if ids.is_empty() {
            ids = self.own_task().await?.children;
        }
        let mut outcome = Outcome::Done;
        if !ids.is_empty() {
            let limit = Duration::from_secs(timeout_seconds.unwrap_or(DEFAULT_WAIT_SECONDS).into());
            let wait = Wait {
                select: Selection::of(ids.clone()),
                timeout: Some(limit.into()),
                run_token: None,
            };
            outcome = self.ask::<Waited>(Call::post("/wait", &wait)?).await?.outcome;
        }
        let mut subtasks = Vec::new();
        for id in ids {
            subtasks.push(self.summary(self.task(id).await?).await?);
        }
        Ok(json!({ "outcome": outcome, "subtasks": subtasks }))
    }

    async fn cancel(&self, id: TaskId) -> Result<()> {
        if id == self.own_id().await? {
            return Err(Error::Usage(format!("task {id} is your own; to give up, call `fail`")));
        }
        let selection = Selection::of([id]);
        let mut affected: Affected = self.ask(Call::post("/cancel", &selection)?).await?;
        affected.refused.pop().map_or(Ok(()), |refused| Err(Error::Failed(refused.error.message)))
    }

    async fn report(&self, call: Call) -> Result<Value> {
        Ok(json!({ "task": self.ask::<Reported>(call).await?.task }))
    }

    async fn own_task(&self) -> Result<Task> {
        self.task(self.own_id().await?).await
    }

    async fn own_id(&self) -> Result<TaskId> {
        Ok(self.ask::<Reported>(Call::post("/run/heartbeat", &json!({}))?).await?.task)
    }

    async fn task(&self, id: TaskId) -> Result<Task> {
        self.ask(Call::get(&format!("/tasks/{id}"))).await
    }

    /// Gives the few fields of a task that a model needs. The rest would only fill its context.
    async fn summary(&self, task: Task) -> Result<Value> {
        let mut cause = None;
        if matches!(task.status, Status::Todo | Status::InProgress | Status::Review) {
            let standing: Standing =
                self.ask(Call::get(&format!("/tasks/{}/why", task.id))).await?;
            cause = Some(standing.cause.message);
        }
        Ok(json!({
            "id": task.id,
            "title": task.title,
            "status": task.status,
            "cause": cause,
            "reason": task.reason.as_ref().map(|reason| &reason.message),
            "output": task.output,
            "subtasks": task.children,
        }))
    }

    /// Sends a request with the run's token. Each is safe to send twice, so it waits out a restart of the daemon.
    async fn ask<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.client.ask(call.bearer(self.token.reveal()).repeatable()).await
    }
}
