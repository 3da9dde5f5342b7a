//! Routers that run a program: one written for the job, or an agent that is asked in prose.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::{Answer, Pick, Question, RouterError, SlowRouter};

/// How much of each output stream is kept.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How long its pipes are read once it has exited.
const DRAIN_FOR: Duration = Duration::from_millis(200);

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

/// Ends the program's whole process group when the call is dropped.
struct Group(Child);

impl ProcessRouter {
    /// A program that reads `{"task": …, "members": […]}`, and prints `{"agent": …, "reason": …}`.
    pub fn command(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), cwd: None, asks_in_prose: false }
    }

    /// An agent that reads a prompt, and answers with the same JSON, perhaps among other words.
    pub fn agent(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { asks_in_prose: true, ..Self::command(argv) }
    }

    /// Runs it in this folder.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cwd = Some(folder.into());
        self
    }

    async fn run(&self, input: String) -> Result<String, String> {
        let (program, arguments) = self.argv.split_first().ok_or("its command is empty")?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        self.cwd.iter().for_each(|folder| _ = command.current_dir(folder));
        let mut group = Group(
            command
                .spawn()
                .map_err(|error| format!("cannot run `{}`: {error}", program.display()))?,
        );

        let (stdin, stdout, stderr) =
            (group.0.stdin.take(), group.0.stdout.take(), group.0.stderr.take());
        let feed = async move {
            // A router need not read the question.
            let _ = stdin?.write_all(input.as_bytes()).await;
            Some(())
        };
        let (mut answer, mut complaints) = (Vec::new(), Vec::new());
        let streams =
            async { tokio::join!(feed, read(stdout, &mut answer), read(stderr, &mut complaints)) };
        // A child that it leaves behind may hold the pipes open for ever.
        let after_exit = async {
            let _ = group.0.wait().await;
            tokio::time::sleep(DRAIN_FOR).await;
        };
        tokio::select! {
            biased;
            _ = streams => {}
            () = after_exit => {}
        }
        let status = group.0.wait().await.map_err(|error| error.to_string())?;
        if status.success() {
            return Ok(String::from_utf8_lossy(&answer).into_owned());
        }
        let last_words = String::from_utf8_lossy(&complaints)
            .trim()
            .lines()
            .last()
            .map(|line| format!(": {line}"));
        Err(format!("it ended with {status}{}", last_words.unwrap_or_default()))
    }
}

#[async_trait]
impl SlowRouter for ProcessRouter {
    async fn pick(&self, question: &Question) -> Answer {
        let mut input = describe(question).to_string();
        if self.asks_in_prose {
            input = format!(
                "Choose which of the members should do the task below. Do not do the task.\n\
                 Answer with JSON alone: {{\"agent\": \"a member's name\", \"reason\": \"one sentence\"}}\n\n{input}"
            );
        }
        let output = self.run(input + "\n").await.map_err(RouterError::new)?;
        let choice = if self.asks_in_prose {
            last_choice_in(&output)
        } else {
            serde_json::from_str(&output).ok()
        };
        let Choice { agent, reason } = choice
            .ok_or_else(|| RouterError::new(r#"it did not print {"agent": "…", "reason": "…"}"#))?;
        Ok(Pick::new(agent, reason))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The child has an id only until it is reaped, and until then its group cannot be another's.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// The prompt is all that a router sees of the payload, which may also hold variables.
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

/// Reads to the end, so that the program is never left blocked on a full pipe.
async fn read(stream: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) -> io::Result<u64> {
    let Some(mut stream) = stream else { return Ok(0) };
    (&mut stream).take(MAX_OUTPUT_BYTES).read_to_end(kept).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
