//! A relay's way to its daemon.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_client::{Request, StatusCode, Tls, certificates, header};
use process_runtime::remote::Moment;
use serde_json::Value;

use super::{print_error, variable};
use crate::http::Client;
use crate::wire::{self, Answer, Message};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub(super) struct Link {
    client: Arc<Client>,
    url: String,
    token: String,
    /// The last failure, so that an absence of hours makes one line.
    last_failure: Option<String>,
}

impl Link {
    pub(super) fn from_env() -> io::Result<Self> {
        let roots = std::env::var_os(wire::ROOTS_VARIABLE);
        let roots = roots.map(|pem| certificates(pem.as_encoded_bytes())).transpose()?;
        let url = variable(wire::URL_VARIABLE)? + wire::ROUTE;
        Ok(Self {
            client: Client::new(
                url.parse().map_err(io::Error::other)?,
                Tls { roots, ..Tls::default() },
            ),
            url,
            token: variable(wire::TOKEN_VARIABLE)?,
            last_failure: None,
        })
    }

    /// Asks until the daemon has a final answer, and says when the question that got it was sent.
    ///
    /// This has no limit: whoever gives up on the run purges its job, and that ends the relay.
    pub(super) async fn send_until_answered(&mut self, message: &Message) -> (Moment, Answer) {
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
        let last_failure = answer.as_ref().err().map(ToString::to_string);
        if let Some(new) = last_failure.as_ref().filter(|_| last_failure != self.last_failure) {
            print_error(&format_args!("no answer from {}, and trying on: {new}", self.url));
        }
        self.last_failure = last_failure;
        answer.ok()
    }

    async fn exchange(&self, message: &Message, log: &[u8]) -> io::Result<Answer> {
        let request = Request::post(&self.url)
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token))
            .header(header::CONTENT_TYPE, "application/octet-stream")
            // Thousands of runs would otherwise hold as many of the daemon's descriptors.
            .header(header::CONNECTION, "close");
        let request = request.body(message.encode(log)?.into()).map_err(io::Error::other)?;
        let (status, body) = self.client.send(request).await.map_err(|error| match error {
            http_client::Error::Tls(details) => io::Error::other(details),
            other => io::Error::other(other),
        })?;
        if status == StatusCode::OK {
            return Ok(serde_json::from_slice(&body)?);
        }
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Not even an unknown token ends the work: this may be another home's daemon, by mistake.
        let message = problem["error"]["message"].as_str().unwrap_or_default();
        Err(io::Error::other(format!("{status} {message}")))
    }
}
