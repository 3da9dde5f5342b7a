//! `acp`: the bridge that an agent of kind `acp` runs under, and its way to the daemon.

use std::ffi::OsString;
use std::time::Duration;

use acp_bridge::{Host, Permissions};
use clap::Args;
use dispatch_state::EventId;
use server::api::{Ask, Asked, Inbox, Message, Page, Span};

use super::worker::Holder;
use crate::client::{Call, Client, request_id};
use crate::error::{Error, Exit, Result};
use crate::terminal;

const LONG_POLL: Duration = Duration::from_secs(600);
/// The pause after a request that has failed.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    holder: Holder,
    #[arg(long, value_parser = ["ask", "allow", "deny", "none"], default_value = "ask")]
    permissions: String,
    #[arg(long)]
    resume: Option<String>,
    #[arg(long)]
    model: Option<String>,
    #[arg(long)]
    mode: Option<String>,
    #[arg(long)]
    mcp: Vec<String>,
    #[arg(long, default_value = "2m")]
    start_timeout: Span,
    #[arg(long)]
    tokens_left: Option<u64>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// The bridge's way to the daemon. There is no token when the agent is asked as a router.
struct Daemon<'a> {
    client: &'a Client,
    token: Option<String>,
}

pub(super) async fn bridge(options: Options, client: &Client) -> Result {
    let permissions = match options.permissions.as_str() {
        "ask" => Permissions::Ask,
        "allow" => Permissions::Allow,
        "deny" => Permissions::Deny,
        _ => Permissions::None,
    };
    let token = options
        .holder
        .token()
        .ok()
        .filter(|_| permissions != Permissions::None)
        .map(|it| it.reveal());
    let prompt =
        std::io::read_to_string(std::io::stdin()).map_err(Error::cannot("read the prompt"))?;
    let Options {
        command, resume, model, mode, mcp: mcp_server, start_timeout, tokens_left, ..
    } = options;
    let options = acp_bridge::Options {
        command,
        resume,
        model,
        mode,
        permissions,
        mcp_server,
        start_timeout: start_timeout.get(),
        tokens_left,
    };
    client.outlast_the_daemon();
    acp_bridge::converse(&options, prompt, &Daemon { client, token }).await;
    Ok(Exit::Fine)
}

impl Daemon<'_> {
    /// Sends until the daemon answers or refuses. Each request is safe to send twice.
    async fn post<T: serde::de::DeserializeOwned>(
        &self,
        path: &str,
        body: &impl serde::Serialize,
    ) -> Result<T> {
        let token = self.token.as_ref().ok_or_else(|| Error::Failed("this is no run".into()))?;
        loop {
            match self.client.ask(Call::post(path, body)?.bearer(token.clone()).repeatable()).await
            {
                Err(Error::Unreachable(_)) => {}
                Err(Error::Refused { status, .. }) if status.is_server_error() => {}
                answer => return answer,
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

impl Host for Daemon<'_> {
    async fn ask(
        &self,
        question: String,
        choices: Vec<String>,
        for_this_run: bool,
    ) -> Option<String> {
        let ask =
            Ask { question, choices, request_id: Some(request_id()), timeout: None, for_this_run };
        self.post::<Asked>("/run/ask", &ask)
            .await
            .inspect_err(|error| terminal::note(error))
            .ok()?
            .answer
    }

    async fn messages(&self, after: Option<u64>, waits: bool) -> Vec<(u64, String)> {
        let inbox = Inbox {
            after: after.map(EventId::new),
            heard: None,
            timeout: waits.then_some(LONG_POLL.into()),
        };
        match self.post::<Page<Message>>("/run/inbox", &inbox).await {
            Ok(page) => {
                page.items.into_iter().map(|message| (message.id.get(), message.text)).collect()
            }
            Err(_) if waits => std::future::pending().await,
            Err(_) => Vec::new(),
        }
    }

    async fn heard(&self, until: u64) {
        let inbox = Inbox { heard: Some(EventId::new(until)), ..Inbox::default() };
        let _ = self.post::<Page<Message>>("/run/inbox", &inbox).await;
    }
}
