//! A relay's way to its daemon.

use std::io;
use std::time::Duration;

use process_runtime::remote::Moment;
use serde_json::Value;
use ureq::http::{Request, StatusCode, header};

use super::{complain, variable};
use crate::http::{self, Client};
use crate::wire::{self, Answer, Message};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub(super) struct Link {
    client: Client,
    url: String,
    token: String,
    /// The last failure, so that an absence of hours makes one line.
    trouble: Option<String>,
}

impl Link {
    pub(super) fn from_env() -> io::Result<Self> {
        let roots = std::env::var_os(wire::ROOTS_VARIABLE);
        let roots = roots.map(|pem| http::certificates(pem.as_encoded_bytes())).transpose()?;
        Ok(Self {
            client: Client::new(roots.as_deref(), None),
            url: variable(wire::URL_VARIABLE)? + wire::ROUTE,
            token: variable(wire::TOKEN_VARIABLE)?,
            trouble: None,
        })
    }

    /// Asks until the daemon has a final answer, and says when the question that got it was sent.
    ///
    /// This has no limit: whoever gives up on the run purges its job, and that ends the relay.
    pub(super) async fn insist(&mut self, message: &Message) -> (Moment, Answer) {
        let mut rest = FIRST_RETRY;
        loop {
            let sent = Moment::now();
            match self.send(message, &[]).await {
                None | Some(Answer::NotYet) => tokio::time::sleep(rest).await,
                Some(answer) => return (sent, answer),
            }
            rest = LONGEST_RETRY.min(rest * 2);
        }
    }

    /// `None` if no answer came. The daemon may have had the message all the same.
    pub(super) async fn send(&mut self, message: &Message, log: &[u8]) -> Option<Answer> {
        let answer = self.exchange(message, log).await;
        let trouble = answer.as_ref().err().map(ToString::to_string);
        if let Some(new) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            complain(&format_args!("no answer from {}, and trying on: {new}", self.url));
        }
        self.trouble = trouble;
        answer.ok()
    }

    async fn exchange(&self, message: &Message, log: &[u8]) -> io::Result<Answer> {
        let request = Request::post(&self.url)
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token))
            .header(header::CONTENT_TYPE, "application/octet-stream")
            // Thousands of runs would otherwise hold as many of the daemon's descriptors.
            .header(header::CONNECTION, "close");
        let request = request.body(message.encode(log)?).map_err(io::Error::other)?;
        let (status, body) = self.client.send(request).await.map_err(io::Error::other)?;
        if status == StatusCode::OK {
            return Ok(serde_json::from_slice(&body)?);
        }
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Not even an unknown token ends the work: this may be another home's daemon, by mistake.
        let message = problem["error"]["message"].as_str().unwrap_or_default();
        Err(io::Error::other(format!("{status} {message}")))
    }
}
