//! What one run's program will find around it.

use std::ffi::OsString;
use std::path::PathBuf;

use runtime::{Launch, Prompt};

pub(crate) struct Surroundings<'a> {
    pub(crate) launch: &'a Launch,
    pub(crate) prompt: &'a Prompt,
    pub(crate) launcher: &'a [OsString],
}

/// Lists the variables that a launcher sets, as `env NAME=value codex` does.
pub(crate) fn set_by(launcher: &[OsString]) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    launcher.iter().filter_map(|word| word.to_str()?.split_once('='))
}

impl<'a> Surroundings<'a> {
    /// The last value that the launcher gives this variable.
    pub(crate) fn launcher_variable(&self, name: &str) -> Option<&'a str> {
        set_by(self.launcher).rfind(|(set, _)| *set == name).map(|(_, value)| value)
    }

    /// The value that the program gets: the launcher's, else the prompt's, else the task's.
    pub(crate) fn variable(&self, name: &str) -> Option<&'a str> {
        let own = || self.prompt.env.get(name).map(String::as_str);
        self.launcher_variable(name)
            .or_else(own)
            .or_else(|| self.launch.environment.get(name)?.to_str())
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.prompt.spec().cwd.map(|cwd| cwd.as_os_str().into()).unwrap_or_default()
    }
}
