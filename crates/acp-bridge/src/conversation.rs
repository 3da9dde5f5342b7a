//! One run: starting the agent, its turns, the requests that it makes meanwhile, and its end.

use std::cell::Cell;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use agent_client_protocol::v1::schema::{ContentBlock, PermissionOption, TextContent};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, Client, Error, UntypedMessage, on_receive_notification, on_receive_request,
};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::report::{Breakage, Report};
use crate::session::Session;
use crate::transport::{self, Closed};
use crate::updates::Updates;
use crate::{Host, Options, Permissions, elicitation, permission};

/// How long an agent gets to save its session once it is cancelled, or its input is closed.
const GRACE: Duration = Duration::from_secs(5);
/// How long the end of a turn waits for the host. A message that this misses gets a run of its own.
const HOST_PATIENCE: Duration = Duration::from_secs(5);

/// Codex gives up its turn when an edit is refused. It is told to go on, this many times in a run.
const MAX_TURNS_AFTER_A_REFUSAL: u32 = 5;
const AFTER_A_REFUSAL: &str = "That was not permitted. Go on without it, or say why you cannot.";

struct Conversation<'a, H> {
    options: &'a Options,
    host: &'a H,
    updates: Arc<Mutex<Updates>>,
    tokens: Cell<u64>,
    /// True if a permission has been refused in this turn.
    has_refused: Cell<bool>,
}

/// The person's messages that have been fetched.
#[derive(Default)]
struct Inbox {
    latest: Option<u64>,
    /// Those that the agent has yet to get.
    unheard: Vec<String>,
}

/// Gives an agent a prompt, and returns once it has finished or failed. The last event says which.
pub async fn converse(options: &Options, prompt: String, host: &impl Host) {
    let mut argv = options.command.iter();
    let program = argv.next().cloned().unwrap_or_default();
    let started = Command::new(&program)
        .args(argv)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let mut child = match started {
        Ok(child) => child,
        Err(error) => {
            return Breakage::Settings
                .because(format!("cannot start `{}`: {error}", program.display()))
                .write();
        }
    };
    let last = Conversation {
        options,
        host,
        updates: Arc::default(),
        tokens: Cell::new(0),
        has_refused: Cell::new(false),
    }
    .hold(&mut child, prompt)
    .await;
    let is_unruly = matches!(last, Report::Broken { .. });
    last.write();
    if is_unruly || timeout(GRACE, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

impl<H: Host> Conversation<'_, H> {
    async fn hold(&self, child: &mut Child, prompt: String) -> Report {
        let Some((input, output)) = child.stdin.take().zip(child.stdout.take()) else {
            return Breakage::Settings.because("it has no pipes");
        };
        let ((closing, mut closed), (asking, requests)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let updates = self.updates.clone();
        let client = Client
            .v1()
            .on_receive_notification(
                async move |news: UntypedMessage, _: ConnectionTo<Agent>| {
                    if news.method == "session/update" {
                        lock(&updates).take(&news.params["update"]);
                    }
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: UntypedMessage,
                            responder: Responder,
                            _: ConnectionTo<Agent>| {
                    let _ = asking.send((request, responder));
                    Ok(())
                },
                on_receive_request!(),
            );
        let mut last = None;
        let (has_ended, mut ended) = mpsc::unbounded_channel();
        let connected = client.connect_with(transport::lines(input, output, closing), async |agent: ConnectionTo<Agent>| {
            last = Some(tokio::select! {
                biased;
                last = self.talk(agent, prompt) => last.unwrap_or_else(|failure| failure),
                () = self.serve(requests) => Breakage::Died.because("its connection has closed"),
            });
            // Dropping the connection closes the agent's input, whatever it has yet to read.
            let _ = has_ended.send(());
            std::future::pending::<Result<(), Error>>().await
        });
        let broken = async {
            match closed.recv().await {
                Some(Closed::Breach(why)) => Breakage::Protocol.because(why),
                // The time for this also lets its last messages be handled.
                _ => {
                    match tokio::join!(timeout(GRACE, child.wait()), tokio::time::sleep(GRACE / 50))
                        .0
                    {
                        Ok(Ok(status)) => Breakage::Died.because(format!("it ended with {status}")),
                        _ => Breakage::Died.because("it closed its output"),
                    }
                }
            }
        };
        let otherwise = tokio::select! {
            biased;
            _ = ended.recv() => None,
            failed = connected => failed.err().map(|error| Breakage::Protocol.because(error.to_string())),
            broken = broken => Some(broken),
        };
        last.or(otherwise).unwrap_or_else(|| Breakage::Died.because("its connection has closed"))
    }

    /// Takes turns until the agent has heard every message.
    async fn talk(&self, agent: ConnectionTo<Agent>, mut prompt: String) -> Result<Report, Report> {
        let limit = self.options.start_timeout;
        let too_slow = |_| {
            Breakage::Protocol.because(format!(
                "it did not answer `initialize` and open a session within {limit:?}"
            ))
        };
        let session =
            timeout(limit, Session::open(agent, self.options)).await.map_err(too_slow)??;
        lock(&self.updates).is_live = true;
        let (mut inbox, mut has_turned, mut refusals) = (Inbox::default(), false, 0);
        // One for all turns, or a stop that came between two would be lost.
        let mut stop = signal(SignalKind::terminate())
            .map_err(|error| Breakage::Died.because(error.to_string()))?;
        loop {
            let reason = self
                .turn(
                    &session,
                    &prompt,
                    (&mut inbox, &mut stop),
                    std::mem::replace(&mut has_turned, true),
                )
                .await?;
            let is_spent = self.options.tokens_left.is_some_and(|left| self.tokens.get() >= left);
            if self.has_refused.take() && reason == "cancelled" {
                (prompt, refusals) = (AFTER_A_REFUSAL.into(), refusals + 1);
                if refusals > MAX_TURNS_AFTER_A_REFUSAL || is_spent {
                    return Ok(Report::End { reason: "max_turn_requests".into() });
                }
                continue;
            } else if reason == "end_turn" {
                inbox.take(
                    timeout(HOST_PATIENCE, self.host.messages(inbox.latest, false))
                        .await
                        .unwrap_or_default(),
                );
            }
            if reason != "end_turn" || inbox.unheard.is_empty() || is_spent {
                if let Some(latest) = inbox.latest.filter(|_| inbox.unheard.is_empty()) {
                    let _ = timeout(HOST_PATIENCE, self.host.heard(latest)).await;
                }
                return Ok(Report::End { reason });
            }
            prompt = std::mem::take(&mut inbox.unheard).join("\n\n");
        }
    }

    /// Gives the turn's stop reason.
    async fn turn(
        &self,
        session: &Session,
        prompt: &str,
        (inbox, stop): (&mut Inbox, &mut Signal),
        is_a_message: bool,
    ) -> Result<String, Report> {
        if is_a_message {
            Report::Told { text: prompt.into() }.write();
        }
        let mut prompting =
            std::pin::pin!(session.request("session/prompt", json!({ "prompt": blocks(prompt) })));
        let ended = loop {
            tokio::select! {
                biased;
                ended = &mut prompting => break ended,
                _ = stop.recv() => {
                    let cancel = UntypedMessage { method: "session/cancel".into(), params: json!({ "sessionId": session.id }) };
                    let _ = session.agent.send_notification(cancel);
                    let _ = timeout(GRACE, prompting).await;
                    self.has_refused.set(false);
                    return Ok("cancelled".into());
                }
                messages = self.host.messages(inbox.latest, true), if session.can_be_steered && inbox.unheard.is_empty() => {
                    inbox.take(messages);
                    let _ = timeout(GRACE, steer(session, inbox)).await;
                }
            }
        };
        let failure = lock(&self.updates).end_turn();
        let ended = ended?;
        if let Some(total) = ended["usage"]["totalTokens"].as_u64() {
            self.tokens.set(self.tokens.get().saturating_add(total));
            // Some agents count cached tokens as input too, so the input is what the others leave.
            let [cached, output] = ["cachedReadTokens", "outputTokens"]
                .map(|name| ended["usage"][name].as_u64().unwrap_or(0));
            Report::Usage {
                input: total.saturating_sub(cached).saturating_sub(output),
                cached,
                output,
            }
            .write();
        }
        if let Some(text) = failure {
            return Err(Report::Error { code: Value::Null, text, data: Value::Null });
        }
        ended["stopReason"]
            .as_str()
            .map(Into::into)
            .ok_or_else(|| Breakage::Protocol.because("its turn ended with no `stopReason`"))
    }

    /// Answers the agent's requests one at a time, so that a task never has two questions open.
    async fn serve(&self, mut requests: mpsc::UnboundedReceiver<(UntypedMessage, Responder)>) {
        while let Some((request, responder)) = requests.recv().await {
            let answer = self.answer(&request).await;
            let _ = responder.respond_with_result(answer);
        }
    }

    async fn answer(
        &self,
        UntypedMessage { method, params }: &UntypedMessage,
    ) -> Result<Value, Error> {
        match method.as_str() {
            "session/request_permission" => {
                let offered: Vec<PermissionOption> =
                    serde_json::from_value(params["options"].clone())
                        .map_err(|_| Error::invalid_params())?;
                let call = lock(&self.updates).call(&params["toolCall"]);
                let (response, is_granted) =
                    permission::decide(&call, &offered, self.options, self.host).await;
                self.has_refused.set(self.has_refused.get() || !is_granted);
                Ok(json!(response))
            }
            "elicitation/create" if self.options.permissions == Permissions::None => {
                Ok(json!({ "action": "decline" }))
            }
            "elicitation/create" => Ok(elicitation::answer(params, self.host).await),
            _ => Err(Error::method_not_found()),
        }
    }
}

impl Inbox {
    fn take(&mut self, messages: Vec<(u64, String)>) {
        for (id, text) in messages {
            self.latest = Some(id);
            self.unheard.push(text);
        }
    }
}

/// Offers the unheard messages in mid-turn. If the turn is already over, they wait for the next.
async fn steer(session: &Session, inbox: &mut Inbox) {
    let text = inbox.unheard.join("\n\n");
    let terms = json!({ "prompt": blocks(&text), "_meta": { "steering": { "idleBehavior": "promptRequired" } } });
    if !text.is_empty()
        && session
            .request("_session/steering", terms)
            .await
            .is_ok_and(|answer| answer["outcome"] == "injected")
    {
        inbox.unheard.clear();
        Report::Told { text }.write();
    }
}

/// Wraps text as a prompt. A leading `/` gets a prefix, since the agent would take it for a slash
/// command.
fn blocks(text: &str) -> [ContentBlock; 1] {
    let text =
        if text.trim_start().starts_with('/') { format!("Text: {text}") } else { text.into() };
    [ContentBlock::Text(TextContent::new(text))]
}

fn lock(updates: &Mutex<Updates>) -> MutexGuard<'_, Updates> {
    updates.lock().unwrap_or_else(PoisonError::into_inner)
}
