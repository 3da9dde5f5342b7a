//! The `[notify]` section. No message here quotes a URL or a header's value: either may be a secret.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dispatcher::{Notices, Notifier, Topic};
use serde::Deserialize;
use service::{Format, ProgramNotifier, ServiceError, Webhook};
use toml::Value;

use super::names::CommandLine;
use super::values::Interval;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(try_from = "Keys")]
pub(super) struct NotifySection {
    target: Option<Target>,
    topics: Vec<Topic>,
    timeout: Duration,
    log_lines: Option<usize>,
}

enum Target {
    Command(CommandLine),
    Webhook(Webhook),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `command` or `url`")]
struct Keys {
    command: Option<CommandLine>,
    url: Option<Url>,
    headers: Option<Headers>,
    on: Option<Vec<Topic>>,
    timeout: Option<Interval>,
    format: Option<Format>,
    log_lines: Option<usize>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Url(Webhook);

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Headers(Vec<(String, String)>);

impl NotifySection {
    /// `folder` is the config file's.
    pub(super) fn notices(&self, folder: &Path, home: &Path) -> Option<Notices> {
        let notifier: Arc<dyn Notifier> = match self.target.as_ref()? {
            Target::Command(program) => Arc::new(
                ProgramNotifier::new(program.argv(folder), folder).variable("DOGWATCH_HOME", home),
            ),
            Target::Webhook(webhook) => Arc::new(webhook.clone().timeout(self.timeout)),
        };
        let notices = Notices::new(notifier).on(self.topics.clone()).timeout(self.timeout);
        Some(match self.log_lines {
            Some(lines) => notices.log_lines(lines),
            None => notices,
        })
    }
}

impl TryFrom<Keys> for NotifySection {
    type Error = Box<dyn std::error::Error>;

    fn try_from(
        Keys { command, url, headers, on, timeout, format, log_lines }: Keys,
    ) -> Result<Self, Self::Error> {
        let target = match (command, url, headers) {
            (Some(_), Some(_), _) => {
                return Err("`[notify]` takes `command` or `url`, not both".into());
            }
            (_, None, Some(_)) => return Err("`headers` needs a `url`".into()),
            (_, None, _) if format.is_some() => return Err("`format` needs a `url`".into()),
            (None, None, None) if on.is_some() || timeout.is_some() || log_lines.is_some() => {
                return Err("`[notify]` needs a `command` or a `url`".into());
            }
            (command, None, None) => command.map(Target::Command),
            (None, Some(Url(mut webhook)), headers) => {
                for (name, value) in headers.into_iter().flat_map(|headers| headers.0) {
                    webhook = webhook.header(&name, &value)?;
                }
                if let Some(format) = format {
                    webhook = webhook.format(format);
                }
                Some(Target::Webhook(webhook))
            }
        };
        Ok(Self {
            target,
            log_lines,
            topics: on.unwrap_or_else(|| Topic::ALL.to_vec()),
            timeout: timeout.map_or(TIMEOUT, |timeout| timeout.0),
        })
    }
}

impl TryFrom<Value> for Url {
    type Error = ServiceError;

    fn try_from(value: Value) -> Result<Self, ServiceError> {
        Webhook::new(value.as_str().unwrap_or_default()).map(Self)
    }
}

impl TryFrom<Value> for Headers {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let Value::Table(table) = value else {
            return Err("expected a table, as in { Authorization = \"Bearer …\" }".into());
        };
        let header = |(name, value): (String, Value)| {
            // A value that is no string is replaced by an invalid one, so that it gets the same error.
            let value = value.as_str().unwrap_or("a\nb").to_owned();
            Webhook::parse_header(&name, &value).map_err(|fault| fault.to_string())?;
            Ok((name, value))
        };
        table.into_iter().map(header).collect::<Result<_, _>>().map(Self)
    }
}
