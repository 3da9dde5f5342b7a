//! What a keeper is asked to run.

use std::ffi::OsString;
use std::time::Duration;

use dispatch_state::{Environment, Secrets};
use runtime::Command;
use serde::{Deserialize, Serialize};

/// A command with all that a keeper needs to run it.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The command, whole, so that no run option is lost on its way to the keeper.
    #[serde(with = "as_json")]
    pub command: Command,
    /// The task's environment, which the command's own variables go on top of.
    pub environment: Environment,
    /// See [`runtime::Launch::timeout`].
    pub timeout: Option<Duration>,
    /// See [`runtime::Launch::stuck_after`].
    pub stuck_after: Option<Duration>,
    /// How many bytes of memory its processes may hold together.
    pub memory: Option<u64>,
    /// How long the processes have between TERM and KILL.
    pub stop_grace: Duration,
    /// The size in bytes past which the log is cut.
    pub max_log_size: u64,
}

impl Job {
    pub(super) fn secrets(&self) -> Secrets {
        self.command.spec().secrets(&self.environment)
    }

    /// Sets one of the keeper's own variables, which the command cannot override.
    pub(crate) fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.command.env.remove(name);
        self.environment.set(name, value);
    }
}

/// Carries a command through postcard, which cannot read a struct whose defaults were left out.
mod as_json {
    use runtime::Command;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(command: &Command, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(command.to_payload().as_str())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Command, D::Error> {
        serde_json::from_str(<&str>::deserialize(from)?).map_err(de::Error::custom)
    }
}
