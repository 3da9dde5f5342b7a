//! `ask`, `answer`, `tell` and `signal`.

use std::time::Duration;

use clap::Args;
use dispatch_state::TaskId;
use serde_json::value::RawValue;
use server::api::{self, Asked, Reply, Task};

use super::selection::task_id;
use super::worker::Holder;
use crate::client::{Call, Client, request_id};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output};

#[derive(Args)]
pub(crate) struct Ask {
    /// What to ask
    question: String,
    /// An answer that it takes; may be repeated [default: any answer]
    #[arg(long = "choice", value_name = "ANSWER", allow_hyphen_values = true)]
    choices: Vec<String>,
    #[command(flatten)]
    holder: Holder,
}

#[derive(Args)]
pub(crate) struct Answer {
    /// The question, or a task with exactly one open below it
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// The answer
    #[arg(allow_hyphen_values = true)]
    text: String,
}

#[derive(Args)]
pub(crate) struct Tell {
    /// The prompt's task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// The message
    #[arg(allow_hyphen_values = true)]
    text: String,
}

#[derive(Args)]
pub(crate) struct Signal {
    /// The handler's task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// The name that the handler asks for
    name: String,
    /// What the handler is given [default: null]
    #[arg(value_name = "JSON", allow_hyphen_values = true)]
    data: Option<String>,
}

/// The answer is alone on standard output, for `$(dogwatch ask …)`.
pub(super) async fn ask(options: Ask, client: &Client, output: Output) -> Result {
    let (token, request_id) = (options.holder.token()?.reveal(), Some(request_id()));
    let Ask { question, choices, .. } = options;
    let mut ask = api::Ask {
        question,
        choices,
        request_id,
        timeout: Some(Duration::ZERO.into()),
        for_this_run: false,
    };
    let call = |ask: &api::Ask| {
        Call::post("/run/ask", ask).map(|it| it.bearer(token.clone()).repeatable())
    };
    client.follow().await?;
    let mut asked: Asked = client.ask(call(&ask)?).await?;
    let id = asked.id;
    if asked.answer.is_none() {
        terminal::note(format_args!("task {id} asks: {}", ask.question));
        terminal::note(how_to_answer(id, &ask.choices));
        ask.timeout = None;
        asked = client.ask(call(&ask)?).await?;
    } else if asked.reused {
        terminal::note(format_args!(
            "reusing the answer to task {id}, which an earlier attempt asked"
        ));
    }
    match output.json {
        true => Exit::Fine.after(output.show_if_json(&asked)),
        false => {
            Exit::Fine.after(terminal::write((asked.answer.unwrap_or_default() + "\n").as_bytes()))
        }
    }
}

pub(super) async fn answer(options: Answer, client: &Client, output: Output) -> Result {
    let call = Call::post(&format!("/tasks/{}/answer", options.id), &Reply { text: options.text })?;
    let question: Task = client.ask(call).await?;
    Exit::Fine.after(output.show(&question, |question| format!("answered task {}", question.id)))
}

pub(super) async fn tell(Tell { id, text }: Tell, client: &Client, output: Output) -> Result {
    let task: Task = client.ask(Call::post(&format!("/tasks/{id}/tell"), &Reply { text })?).await?;
    Exit::Fine.after(output.show(&task, |task| match task.status {
        dispatch_state::Status::Blocked => {
            format!("task {id} is blocked; its agent gets the message after `dogwatch retry {id}`")
        }
        _ => format!("the agent of task {id} gets the message before the task ends"),
    }))
}

pub(super) async fn signal(
    Signal { id, name, data }: Signal,
    client: &Client,
    output: Output,
) -> Result {
    let not_json =
        |error| Error::Usage(format!("the data is not JSON ({error}); write text as '\"text\"'"));
    let signal =
        api::Signal { name, data: data.map(RawValue::from_string).transpose().map_err(not_json)? };
    let task: Task = client.ask(Call::post(&format!("/tasks/{id}/signal"), &signal)?).await?;
    Exit::Fine.after(output.show(&task, |task| format!("sent the signal to task {}", task.id)))
}

pub(super) fn how_to_answer(question: TaskId, choices: &[String]) -> String {
    match choices {
        [] => format!("answer with `dogwatch answer {question} TEXT`"),
        _ => format!("answer with `dogwatch answer {question}` and one of: {}", choices.join(", ")),
    }
}
