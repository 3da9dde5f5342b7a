//! The names and command lines that several sections hold.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Value;

const MAX_NAME_BYTES: usize = 100;

/// The name of an agent or a team.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Name(pub(super) String);

/// A program and its arguments.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct CommandLine {
    path: String,
    arguments: Vec<String>,
}

impl CommandLine {
    /// As in a shell, a name without a slash is looked for on `PATH`, and `~/` is the user's home.
    pub(super) fn argv(&self, folder: &Path) -> impl Iterator<Item = OsString> {
        let path: PathBuf = match self.path.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((below, home)) => home.join(below.trim_start_matches('/')),
            None if self.path.contains('/') => folder.join(&self.path).components().collect(),
            None => self.path.clone().into(),
        };
        [path.into()].into_iter().chain(self.arguments.iter().map(Into::into))
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let fits = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
        if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(fits) {
            return Err(format!(
                "a name is 1 to {MAX_NAME_BYTES} letters, digits, `_`, `-` and `.`"
            ));
        }
        Ok(Self(name))
    }
}

impl TryFrom<Value> for CommandLine {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.try_into::<Vec<String>>().unwrap_or_default().split_first() {
            Some((path, arguments)) if !path.is_empty() => {
                Ok(Self { path: path.clone(), arguments: arguments.to_vec() })
            }
            _ => Err(
                "expected a list of a program and its arguments, as in [\"./my-agent\", \"--fast\"]",
            ),
        }
    }
}
