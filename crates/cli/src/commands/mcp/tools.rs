//! The tools. A refusal is a tool's result and not a protocol error, so that the model can read it.

use std::collections::BTreeMap;
use std::time::Duration;

use dispatch_state::{Assignee, Status, TaskId, Token};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use server::api::{
    Affected, Ask, Asked, Completion, FailureReport, Outcome, Receipt, Reported, Selection,
    Standing, Submission, Task, Wait, Waited, Work,
};
use tokio::sync::Mutex;

use super::arguments::{GivingUp, Patience, Query, Subtask, Success, Unwanted, Which};
use crate::client::{Call, Client, request_id};
use crate::error::{Error, Result};

/// Agents' programs commonly give up on a tool after a minute.
const DEFAULT_WAIT_SECONDS: u32 = 50;

/// Of all the outputs in one reply. Claude Code puts a much longer reply in a file, and shows only its path.
const MAX_OUTPUT_BYTES: usize = 20_000;
const LEAST_OUTPUT_BYTES: usize = 100;

const INSTRUCTIONS: &str = "You are running as a Dogwatch task. These tools reach that task and its \
    subtasks. You need not call `complete`: ending your turn reports your answer.";

type Said = Result<String, String>;

pub(super) struct Tools {
    pub(super) client: Client,
    pub(super) token: Token,
    pub(super) allows_shell: bool,
    pub(super) allowed_agents: Vec<String>,
    /// The request id of each question, with its choices, that has no answer yet.
    pub(super) open_questions: Mutex<BTreeMap<(String, Vec<String>), String>>,
}

#[tool_router]
impl Tools {
    /// Say that you are still working, so that you are not restarted as stuck.
    #[tool]
    async fn heartbeat(&self) -> Said {
        said(self.own_id().await.map(|task| json!({ "task": task })))
    }

    /// Add a subtask, and get its id. It starts when a slot is free, or when you wait for it. Your task is not done until it is.
    #[tool]
    async fn add_subtask(&self, Parameters(subtask): Parameters<Subtask>) -> Said {
        said(self.submit(subtask).await.map(|receipt| match receipt.reused {
            true => json!({ "id": receipt.id, "note": "an earlier attempt of yours added this subtask, and it is reused" }),
            false => json!({ "id": receipt.id }),
        }))
    }

    /// Wait until subtasks have ended or need a person, and get their outputs. If the outcome is `timed_out`, call it again.
    #[tool]
    async fn wait_for_subtasks(
        &self,
        Parameters(patience): Parameters<Patience>,
        request: RequestContext<RoleServer>,
    ) -> Said {
        // A wait lends the run's slot and keeps it from going stale, so it must end with its call.
        said_unless_cancelled(request.ct.run_until_cancelled(self.wait(patience)).await)
    }

    /// Ask a person, and wait for the answer. If the outcome is `timed_out`, call it again with the same question: a person may take hours, and ending your turn withdraws the question.
    #[tool]
    async fn ask_person(
        &self,
        Parameters(query): Parameters<Query>,
        request: RequestContext<RoleServer>,
    ) -> Said {
        said_unless_cancelled(request.ct.run_until_cancelled(self.put_question(query)).await)
    }

    /// Get a task's status, output and subtasks.
    #[tool]
    async fn get_task(&self, Parameters(Which { id, offset }): Parameters<Which>) -> Said {
        let task = match id {
            Some(id) => self.task(TaskId::new(id)).await,
            None => self.own_task().await,
        };
        said(async { self.outline(task?, offset, MAX_OUTPUT_BYTES).await }.await)
    }

    /// Call off a subtask that is no longer wanted, or that is blocked and would hold up your task.
    #[tool]
    async fn cancel_subtask(&self, Parameters(Unwanted { id }): Parameters<Unwanted>) -> Said {
        said(self.cancel(TaskId::new(id)).await.map(|()| json!({ "cancelled": id })))
    }

    /// Report that your task is done. You are stopped a few seconds later.
    #[tool]
    async fn complete(&self, Parameters(Success { answer }): Parameters<Success>) -> Said {
        let completion = Completion { output: serde_json::value::to_raw_value(&answer).ok() };
        self.report(Call::post("/run/complete", &completion)).await
    }

    /// Report that you cannot do your task. You are stopped a few seconds later.
    #[tool]
    async fn fail(&self, Parameters(GivingUp { reason }): Parameters<GivingUp>) -> Said {
        self.report(Call::post("/run/fail", &FailureReport { reason })).await
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("dogwatch", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

impl Tools {
    async fn submit(&self, subtask: Subtask) -> Result<Receipt> {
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
        self.ask(Call::post("/tasks", &new)?).await
    }

    /// Picks the agent or team for a subtask: the task's own, or one that the user has allowed.
    /// Any other agent might be less restricted than this one.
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

    async fn wait(&self, Patience { ids, timeout_seconds }: Patience) -> Result<Value> {
        let mut ids: Vec<_> = ids.into_iter().map(TaskId::new).collect();
        if ids.is_empty() {
            ids = self.own_task().await?.children;
        }
        let mut outcome = Outcome::Done;
        if !ids.is_empty() {
            let limit = time_limit(timeout_seconds);
            let wait = Wait {
                select: Selection::of(ids.clone()),
                timeout: Some(limit.into()),
                run_token: None,
            };
            outcome = self.ask::<Waited>(Call::post("/wait", &wait)?).await?.outcome;
        }
        let (mut subtasks, room) =
            (Vec::new(), (MAX_OUTPUT_BYTES / ids.len().max(1)).max(LEAST_OUTPUT_BYTES));
        for id in ids {
            subtasks.push(self.outline(self.task(id).await?, 0, room).await?);
        }
        Ok(json!({ "outcome": outcome, "subtasks": subtasks }))
    }

    /// A question that is asked again while it is open bears the same request id, and so is not put twice.
    async fn put_question(
        &self,
        Query { question, choices, timeout_seconds }: Query,
    ) -> Result<Value> {
        let key = (question.clone(), choices.clone());
        let request_id = Some(
            self.open_questions.lock().await.entry(key.clone()).or_insert_with(request_id).clone(),
        );
        let limit = time_limit(timeout_seconds);
        let ask =
            Ask { question, choices, request_id, timeout: Some(limit.into()), for_this_run: false };
        let asked = self.ask::<Asked>(Call::post("/run/ask", &ask)?).await;
        if !matches!(asked, Ok(Asked { answer: None, .. }) | Err(Error::Unreachable(_))) {
            self.open_questions.lock().await.remove(&key);
        }
        let Asked { id, answer, .. } = asked?;
        let outcome = if answer.is_some() { "answered" } else { "timed_out" };
        Ok(json!({ "id": id, "outcome": outcome, "answer": answer }))
    }

    async fn cancel(&self, id: TaskId) -> Result<()> {
        if id == self.own_id().await? {
            return Err(Error::Usage(format!("task {id} is your own; to give up, call `fail`")));
        }
        let selection = Selection::of([id]);
        let mut affected: Affected = self.ask(Call::post("/cancel", &selection)?).await?;
        affected.refused.pop().map_or(Ok(()), |refused| Err(Error::Failed(refused.error.message)))
    }

    async fn report(&self, call: Result<Call>) -> Said {
        let reported = async { self.ask::<Reported>(call?).await }.await;
        said(reported.map(|reported| json!({ "task": reported.task })))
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

    /// Sums up a task in a few fields, since all of it would fill the model's context.
    async fn outline(&self, task: Task, offset: usize, room: usize) -> Result<Value> {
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
            "output": task.output.as_deref().map(|output| part_of(output, offset, room)),
            "subtasks": task.children,
        }))
    }

    /// Each of these calls is safe to send twice, so a restart of the daemon goes unnoticed.
    async fn ask<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.client.ask(call.bearer(self.token.reveal()).repeatable()).await
    }
}

/// An output that does not fit is given as text, with the way to the rest.
fn part_of(output: &serde_json::value::RawValue, offset: usize, room: usize) -> Value {
    if offset == 0 && output.get().len() <= room {
        return json!(output);
    }
    let text = serde_json::from_str(output.get()).unwrap_or_else(|_| output.get().to_owned());
    let (start, end) =
        (text.floor_char_boundary(offset), text.floor_char_boundary(offset.saturating_add(room)));
    let rest = (end < text.len())
        .then(|| format!("\n[{} more bytes: call get_task with offset {end}]", text.len() - end));
    format!("{}{}", &text[start..end], rest.unwrap_or_default()).into()
}

fn said(result: Result<Value>) -> Said {
    result.map(|value| value.to_string()).map_err(|error| error.to_string())
}

fn said_unless_cancelled(result: Option<Result<Value>>) -> Said {
    result.map_or_else(|| Err("the call was cancelled".into()), said)
}

fn time_limit(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(DEFAULT_WAIT_SECONDS).into())
}
