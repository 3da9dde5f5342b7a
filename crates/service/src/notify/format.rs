//! The body of a webhook's request, as each chat service wants it.
//!
//! Titles, messages and logs come from tasks. So they go where they can mention nobody and link nowhere.

use dispatcher::{Notice, NotifyError};
use http_client::Uri;
use serde::Deserialize;
use serde_json::json;

use super::json_line;
use crate::inert;

/// Slack advises 4,000 characters, Discord takes 2,000, and ntfy makes a file of more than 4,096 bytes.
/// These are in bytes, and leave room for the heading.
const SLACK_BYTES: usize = 3900;
const DISCORD_BYTES: usize = 1900;
const NTFY_BYTES: usize = 4000;

/// How a [`Webhook`](super::Webhook) words a notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// All of it, as one line of JSON.
    Json,
    /// For an incoming webhook of Slack's.
    Slack,
    /// For a webhook of Discord's.
    Discord,
    /// For a topic on an ntfy server.
    Ntfy,
}

impl Format {
    /// The format of the service at this URL, and else JSON.
    pub(super) fn for_url(url: &Uri) -> Self {
        match url.host().unwrap_or_default().to_lowercase().as_str() {
            "hooks.slack.com" if url.path().starts_with("/services/") => Self::Slack,
            "discord.com" | "discordapp.com" | "ptb.discord.com" | "canary.discord.com" => {
                Self::Discord
            }
            "ntfy.sh" => Self::Ntfy,
            _ => Self::Json,
        }
    }

    pub(super) fn body(self, notice: &Notice) -> Result<Vec<u8>, NotifyError> {
        let heading = heading(notice);
        // Three backticks would end the block that keeps the text plain.
        let unfenced = |text: &str| text.replace("```", "'''");
        let body = match self {
            Self::Json => return json_line(notice),
            Self::Ntfy => return Ok(message(notice, str::to_owned, NTFY_BYTES).into_bytes()),
            Self::Slack => {
                let escape = |text: &str| {
                    unfenced(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
                };
                json!({ "text": format!("{heading}\n```\n{}\n```", message(notice, escape, SLACK_BYTES)) })
            }
            Self::Discord => json!({
                "content": format!("{heading}\n```\n{}\n```", message(notice, unfenced, DISCORD_BYTES)),
                "allowed_mentions": { "parse": [] },
            }),
        };
        Ok(format!("{body}\n").into_bytes())
    }
}

pub(super) fn heading(notice: &Notice) -> String {
    format!("Dogwatch: {}", notice.topic.name())
}

/// The start of the summary and the end of the log, in at most `room` bytes once escaped.
fn message(notice: &Notice, escape: impl Fn(&str) -> String, room: usize) -> String {
    let crate::json::Notice { summary, log, .. } = notice.into();
    let plain = |text: &str| {
        let line = |line: &str| inert(&line.replace('\t', " "));
        escape(&Vec::from_iter(text.lines().map(line)).join("\n"))
    };
    let (mut summary, log) = (plain(&summary), plain(&log.unwrap_or_default()));
    let most = room - log.len().min(room / 2) - "…\n\n…".len();
    if summary.len() > most {
        summary.truncate(summary.floor_char_boundary(most));
        summary.push('…');
    }
    let left = room.saturating_sub(summary.len() + "\n\n…".len());
    match log.split_at(log.ceil_char_boundary(log.len().saturating_sub(left))) {
        (_, "") => summary,
        ("", whole) => format!("{summary}\n\n{whole}"),
        (_, end) => format!("{summary}\n\n…{end}"),
    }
}
