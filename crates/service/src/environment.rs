//! A task's variables as requests carry them: a list of `NAME=value`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use dispatch_state::{Environment, TaskId, View};
use runtime::OsText;
use serde::{Deserialize, Deserializer, de};

use crate::error::Result;
use crate::{Caller, Service, ServiceError, Submission};

/// Variables that belong to one run. They are dropped from a submitted environment, so that a task
/// added from inside a run does not pass for that run.
pub(crate) const RUN_VARIABLES: &[&str] = &[
    "DOGWATCH_ATTEMPT",
    "DOGWATCH_BRANCH",
    "DOGWATCH_CACERT",
    "DOGWATCH_HOME",
    "DOGWATCH_NODE",
    "DOGWATCH_NOTE",
    "DOGWATCH_OUTPUT",
    "DOGWATCH_REJECTION",
    "DOGWATCH_REPO",
    "DOGWATCH_RUN_MARK",
    "DOGWATCH_RUN_TOKEN",
    "DOGWATCH_TASK",
    "DOGWATCH_URL",
];

/// What a task gets of the daemon's own variables. The rest may hold another task's secrets.
const BASIC_VARIABLES: [&str; 6] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "USER"];

impl Service {
    /// Gives an operator's submission the variables of an earlier task. The daemon's basic
    /// variables fill any gap.
    #[doc(hidden)]
    pub fn copy_environment(
        &self,
        caller: &Caller,
        from: TaskId,
        new: &mut Submission,
    ) -> Result<()> {
        self.must_reach(caller, None)?;
        let view = self.snapshot()?;
        let stored = view.environment(&view.task(from)?)?.unwrap_or_default();
        if new.env.is_some() {
            return Err(ServiceError::invalid("give `env` or `env_of`, not both"));
        }
        // What was given by name was meant for that task alone.
        let mut variables = stored.clone();
        variables.retain(|name, _| !stored.is_passed(name));
        for name in BASIC_VARIABLES {
            if let (None, Some(value)) = (variables.get(name), std::env::var_os(name)) {
                variables.set(name, value);
            }
        }
        new.env = Some(variables.iter().map(|(name, value)| entry_of(name, value)).collect());
        Ok(())
    }
}

/// Deserializes a list of variables. A parser's own error would quote what it found, which may be a
/// secret, so this gives a fixed one.
#[doc(hidden)]
pub fn without_echo<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    json: D,
) -> Result<T, D::Error> {
    T::deserialize(json).map_err(|_| de::Error::custom("env is not a list of NAME=value"))
}

/// Parses `NAME=value` entries, and marks the names in `passed` as given by name. An error names an
/// entry by its place, because the entry itself may be a secret.
pub(crate) fn environment(entries: &[OsText], passed: &[OsText]) -> Result<Environment> {
    let mut environment = Environment::default();
    for (place, entry) in entries.iter().map(OsText::as_bytes).enumerate() {
        let equals =
            entry.iter().skip(1).position(|byte| *byte == b'=').filter(|_| !entry.contains(&0));
        let malformed = || ServiceError::Invalid(format!("env[{place}] is not NAME=value"));
        let (name, value) = entry.split_at(equals.ok_or_else(malformed)? + 1);
        if !RUN_VARIABLES.iter().any(|own| own.as_bytes() == name) {
            environment.set(OsStr::from_bytes(name), OsStr::from_bytes(&value[1..]));
        }
    }
    passed.iter().for_each(|name| environment.pass(name.as_os_str()));
    Ok(environment)
}

/// Joins a name and a value as `NAME=value`.
pub(crate) fn entry_of(name: impl AsRef<OsStr>, value: &OsStr) -> OsText {
    OsText::from(OsString::from_iter([name.as_ref(), OsStr::new("="), value]))
}

/// Returns the name in a `NAME=value` entry.
pub(crate) fn name_in(entry: &OsText) -> &[u8] {
    entry.as_bytes().split(|byte| *byte == b'=').next().unwrap_or_default()
}
