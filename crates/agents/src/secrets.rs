//! Keeping a run's keys out of what is stored of its words. A provider may well echo a bad one.

use std::cmp::Reverse;

use runtime::{Launch, Prompt};
use serde::{Deserialize, Serialize};

const SUFFIXES: [&str; 3] = ["_KEY", "_TOKEN", "_SECRET"];
/// Anything shorter is a setting, and would be found in ordinary words.
const MIN_SECRET_BYTES: usize = 8;

/// Names and values, longest value first, since one may hold another.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// Collects the run's secret variables. `launcher` may set some, as `env NAME=value codex`
    /// does.
    pub(crate) fn of(launch: &Launch, prompt: &Prompt, launcher: &[std::ffi::OsString]) -> Self {
        let inherited = launch.environment.iter();
        let variables = inherited
            .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
            .chain(prompt.env.iter().map(|(name, value)| (name.as_str(), value.as_str())))
            .chain(launcher.iter().filter_map(|word| word.to_str()?.split_once('=')));
        let mut secrets: Vec<_> = variables
            .filter(|(name, _)| SUFFIXES.iter().any(|end| name.to_uppercase().ends_with(end)))
            .map(|(name, value)| (name.to_owned(), value.trim().to_owned()))
            .filter(|(_, value)| value.len() >= MIN_SECRET_BYTES)
            .collect();
        secrets.sort_by_key(|(_, value)| Reverse(value.len()));
        Self(secrets)
    }

    /// Replaces each secret by its name. Call it before cutting the text, which could leave half a
    /// value.
    pub(crate) fn mask(&self, text: &str) -> String {
        let hide = |text: String, (name, value): &(String, String)| {
            text.replace(value.as_str(), &format!("[{name}]"))
        };
        self.0.iter().fold(text.to_owned(), hide)
    }
}
