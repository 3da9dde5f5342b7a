//! A submitter's environment: stored once however many tasks share it, and never shown.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Refusal;

/// More than Linux lets a program start with.
const MAX_BYTES: usize = 8 << 20;

/// Environment variables. They often hold secrets, so `Debug` shows only their number, and a run on
/// another machine gets only those that are [passed](Self::pass).
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    passed: BTreeSet<OsString>,
}

impl Environment {
    /// Copies this process's variables.
    pub fn current() -> Self {
        std::env::vars_os().collect()
    }

    /// Adds or replaces a variable.
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// Lets a variable go to other machines.
    pub fn pass(&mut self, name: impl Into<OsString>) {
        self.passed.insert(name.into());
    }

    /// True if a variable may go to other machines.
    pub fn is_passed(&self, name: impl AsRef<OsStr>) -> bool {
        self.passed.contains(name.as_ref())
    }

    /// Returns a variable's value.
    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.variables.get(name.as_ref()).map(OsString::as_os_str)
    }

    /// Iterates over the names and values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.variables.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Keeps only the variables of which `keep` is true. It may change their values.
    #[doc(hidden)]
    pub fn retain(&mut self, mut keep: impl FnMut(&OsStr, &mut OsString) -> bool) {
        self.variables.retain(|name, value| keep(name, value));
    }

    pub(crate) fn passed(&self) -> impl Iterator<Item = &OsStr> {
        self.passed.iter().map(OsString::as_os_str)
    }

    pub(crate) fn check_size(&self) -> Result<(), Refusal> {
        let bytes = self.iter().map(|(name, value)| name.len() + value.len()).sum();
        Refusal::check_limit("bytes in an environment", bytes, MAX_BYTES)
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let owned = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self { variables: owned.collect(), passed: BTreeSet::new() }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Environment({} variables)", self.variables.len())
    }
}
