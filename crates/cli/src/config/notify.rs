//! The `[notify]` section. No message here quotes a URL or a header's value: either may be a secret.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dispatcher::{Notices, Notifier, Topic};
use http_client::header::{CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};
use http_client::{HeaderMap, Uri};
use serde::Deserialize;
use toml::Value;

use super::names::CommandLine;
use super::values::Interval;
use crate::notify::{ProgramNotifier, Webhook};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(try_from = "Keys")]
pub(super) struct NotifySection {
    target: Option<Target>,
    topics: Vec<Topic>,
    timeout: Duration,
}

enum Target {
    Command(CommandLine),
    Webhook(Box<(Uri, HeaderMap)>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `command` or `url`")]
struct Keys {
    command: Option<CommandLine>,
    url: Option<Url>,
    headers: Option<Headers>,
    on: Option<Vec<Topic>>,
    timeout: Option<Interval>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Url(Uri);

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Headers(HeaderMap);

impl NotifySection {
    /// `folder` is the config file's.
    pub(super) fn notices(&self, folder: &Path, home: &Path) -> Option<Notices> {
        let notifier: Arc<dyn Notifier> = match self.target.as_ref()? {
            Target::Command(program) => Arc::new(ProgramNotifier {
                argv: program.argv(folder).collect(),
                cwd: folder.into(),
                home: home.into(),
            }),
            Target::Webhook(hook) => {
                let (url, headers) = hook.as_ref().clone();
                Arc::new(Webhook::new(url, headers, self.timeout))
            }
        };
        Some(Notices::new(notifier).on(self.topics.clone()).timeout(self.timeout))
    }
}

impl TryFrom<Keys> for NotifySection {
    type Error = &'static str;

    fn try_from(Keys { command, url, headers, on, timeout }: Keys) -> Result<Self, Self::Error> {
        let target = match (command, url, headers) {
            (Some(_), Some(_), _) => return Err("`[notify]` takes `command` or `url`, not both"),
            (_, None, Some(_)) => return Err("`headers` needs a `url`"),
            (None, None, None) if on.is_some() || timeout.is_some() => {
                return Err("`[notify]` needs a `command` or a `url`");
            }
            (command, None, None) => command.map(Target::Command),
            (None, Some(Url(url)), headers) => {
                let headers = headers.map(|headers| headers.0).unwrap_or_default();
                Some(Target::Webhook(Box::new((url, headers))))
            }
        };
        Ok(Self {
            target,
            topics: on.unwrap_or_else(|| Topic::ALL.to_vec()),
            timeout: timeout.map_or(TIMEOUT, |timeout| timeout.0),
        })
    }
}

impl TryFrom<Value> for Url {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let url = value.as_str().and_then(|text| text.trim().parse::<Uri>().ok());
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.filter(|url| url.host().is_some_and(|host| !host.is_empty()));
        url.map(Self).ok_or("expected an http or https URL, as in \"https://example.com/hook\"")
    }
}

impl TryFrom<Value> for Headers {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let Value::Table(table) = value else {
            return Err("expected a table, as in { Authorization = \"Bearer …\" }".into());
        };
        let header = |(name, value): (String, Value)| {
            // A whole header line, pasted as a name, holds its secret.
            let name = HeaderName::try_from(name)
                .map_err(|_| "a header's name is letters, digits and `-`".to_owned())?;
            if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
                return Err(format!("the header `{name}` cannot be set"));
            }
            let value = value.as_str().and_then(|text| HeaderValue::try_from(text.trim()).ok());
            let value =
                value.ok_or_else(|| format!("the header `{name}` needs one line of ASCII text"))?;
            Ok((name, value))
        };
        table.into_iter().map(header).collect::<Result<_, _>>().map(Self)
    }
}
