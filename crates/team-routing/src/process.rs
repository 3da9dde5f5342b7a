//! Routers that run a program: one written for the job, or an agent that is asked in prose.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

use async_trait::async_trait;
use process_group::{Options, Stdout, describe_exit};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{Answer, Pick, Question, RouterError, SlowRouter};

/// How much of each output stream is kept.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// A [`SlowRouter`] that runs a program for each question. Any outcome but exit 0 with a choice on
/// standard output is a failure.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProcessRouter {
    argv: Vec<OsString>,
    cwd: Option<PathBuf>,
    asks_in_prose: bool,
}

#[derive(Deserialize)]
struct Choice {
    agent: String,
    #[serde(default)]
    reason: String,
}

impl ProcessRouter {
    /// Creates a router from a program that reads `{"task": …, "members": […]}` and prints
    /// `{"agent": …, "reason": …}`.
    pub fn command(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), cwd: None, asks_in_prose: false }
    }

    /// Creates a router from an agent that reads a prompt. Its answer must hold `{"agent": …,
    /// "reason": …}`, and may have other words around that.
    pub fn agent(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { asks_in_prose: true, ..Self::command(argv) }
    }

    /// Sets the program's working folder.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cwd = Some(folder.into());
        self
    }

    async fn run(&self, input: String) -> Result<String, String> {
        let (program, arguments) = self.argv.split_first().ok_or("its command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = &self.cwd {
            command.current_dir(folder);
        }
        let options = Options {
            input: input.as_bytes(),
            stdout: Stdout::Keep(MAX_OUTPUT_BYTES as u64),
            stderr_tail: MAX_OUTPUT_BYTES,
            timeout: None,
            ends_with_us: true,
        };
        match process_group::run(&mut command, options).await {
            Ok(ended) if ended.status.success() => {
                Ok(String::from_utf8_lossy(&ended.stdout).into())
            }
            Ok(ended) => Err(format!("it ended with {}", describe_exit(&ended))),
            Err(error) => Err(error.to_string()),
        }
    }
}

#[async_trait]
impl SlowRouter for ProcessRouter {
    async fn pick(&self, question: &Question) -> Answer {
        if self.asks_in_prose {
            return Pick::in_prose(&self.run(question.in_prose()).await.map_err(RouterError::new)?);
        }
        let output =
            self.run(format!("{}\n", describe(question))).await.map_err(RouterError::new)?;
        pick_of(serde_json::from_str(&output).ok())
    }
}

impl Question {
    /// Words it as a prompt for an agent.
    pub fn in_prose(&self) -> String {
        format!(
            "Choose which of the members should do the task below. Do not do the task.\n\
             Answer with JSON alone: {{\"agent\": \"a member's name\", \"reason\": \"one sentence\"}}\n\n{}\n",
            describe(self)
        )
    }
}

impl Pick {
    /// Finds the last choice in an agent's answer to [`Question::in_prose`].
    ///
    /// # Errors
    /// When there is none.
    pub fn in_prose(answer: &str) -> Answer {
        pick_of(last_choice_in(answer))
    }
}

fn pick_of(choice: Option<Choice>) -> Answer {
    let choice = choice
        .ok_or_else(|| RouterError::new(r#"it did not print {"agent": "…", "reason": "…"}"#))?;
    Ok(Pick::new(choice.agent, choice.reason))
}

/// Builds the router's input. Of the payload it shows only the prompt, since variables may be
/// secret.
fn describe(Question { task, payload, members }: &Question) -> Value {
    let payload: Value = serde_json::from_str(payload.as_str()).unwrap_or_default();
    json!({
        "task": {
            "id": task.id,
            "title": task.title,
            "step": task.step.as_ref().map(ToString::to_string),
            "group": task.group,
            "priority": task.priority,
            "prompt": payload.get("text"),
        },
        "members": members,
    })
}

fn last_choice_in(prose: &str) -> Option<Choice> {
    prose.rmatch_indices('{').find_map(|(start, _)| {
        serde_json::Deserializer::from_str(&prose[start..]).into_iter().next()?.ok()
    })
}
