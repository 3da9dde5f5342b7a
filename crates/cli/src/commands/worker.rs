//! `claim`, `heartbeat`, `complete` and `fail`.

use clap::Args;
use dispatch_state::{TaskId, Token};
use serde_json::json;
use serde_json::value::RawValue;
use server::api::{self, Claimed, Completion, FailureReport, Reported};

use super::selection::task_id;
use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output};

#[derive(Args)]
pub(crate) struct Claim {
    /// That external task [default: the next that is ready]
    #[arg(value_parser = task_id)]
    id: Option<TaskId>,
    /// The name to show as the task's agent
    #[arg(long, value_name = "NAME")]
    worker: Option<String>,
}

#[derive(Args)]
pub(crate) struct Holder {
    /// The run's token
    // A plain string, because clap would repeat a mistyped token in its error.
    #[arg(long, env = "DOGWATCH_RUN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

#[derive(Args)]
pub(crate) struct Complete {
    #[command(flatten)]
    holder: Holder,
    /// The task's result
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    output: Option<String>,
}

#[derive(Args)]
pub(crate) struct Fail {
    #[command(flatten)]
    holder: Holder,
    /// What went wrong
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: String,
}

/// The token is alone on standard output, for `$(dogwatch claim)`.
pub(super) async fn claim(options: Claim, client: &Client, output: Output) -> Result {
    let claim = api::Claim { task: options.id, worker: options.worker };
    let claimed: Claimed = client.ask(Call::post("/claim", &claim)?).await?;
    if !output.json {
        terminal::note(format_args!("claimed task {}: {}", claimed.task, claimed.title));
    }
    Exit::Fine.after(output.show(&claimed, |claimed| claimed.token.clone()))
}

pub(super) async fn heartbeat(holder: Holder, client: &Client, output: Output) -> Result {
    holder.report(Call::post("/run/heartbeat", &json!({}))?, client, output).await
}

pub(super) async fn complete(options: Complete, client: &Client, output: Output) -> Result {
    let not_json = |error| Error::Usage(format!("--output is not JSON: {error}"));
    let completion = Completion {
        output: options.output.map(RawValue::from_string).transpose().map_err(not_json)?,
    };
    options.holder.report(Call::post("/run/complete", &completion)?, client, output).await
}

pub(super) async fn fail(options: Fail, client: &Client, output: Output) -> Result {
    let call = Call::post("/run/fail", &FailureReport { reason: options.reason })?;
    options.holder.report(call, client, output).await
}

impl Holder {
    pub(super) fn token(&self) -> Result<Token> {
        let missing = "this acts for a run, and has no token: DOGWATCH_RUN_TOKEN is set only inside \
            a run; elsewhere set it, or pass --token";
        let token = self.token.as_ref().ok_or_else(|| Error::Usage(missing.into()))?;
        token.parse::<Token>().map_err(|error| Error::Failed(error.to_string()))
    }

    /// A report is safe to send twice: only the first can count.
    async fn report(&self, call: Call, client: &Client, output: Output) -> Result {
        let reported: Reported =
            client.ask(call.bearer(self.token()?.reveal()).repeatable()).await?;
        Exit::Fine.after(output.show_if_json(&reported))
    }
}
