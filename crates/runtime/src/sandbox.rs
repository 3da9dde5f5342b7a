//! What confined work may reach, and how that passes from a parent to its children.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use dispatch_state::OsText;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

const MAX_GRANTS: usize = 256;

/// Confines a run. It can read the system and toolchains, write its own folder, and reach what is
/// allowed here. Start from the default, and set fields.
///
/// A path may start with `~/`. A relative one starts from the run's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Sandbox {
    /// The files and folders that it may also write.
    pub allow_write: Vec<String>,
    /// The files and folders that it may also read.
    pub allow_read: Vec<String>,
    /// The variables that it gets even if they look like secrets.
    pub allow_env: Vec<String>,
    /// The agents that it may add prompts for, beside its own.
    pub allow_agent: Vec<String>,
    /// True if it has no network, not even this machine's loopback.
    pub no_network: bool,
    /// Set if it is a parent's.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handed_down: Option<HandedDown>,
}

/// What a child's sandbox keeps of where it came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandedDown {
    /// The folder that the parent may write. It stands in for the child's own, which could be anywhere.
    pub folder: Option<OsText>,
    /// True if a confined run added the child, so that nothing in the child's payload is trusted.
    pub by_a_run: bool,
}

/// A sandbox as a config file has it: `true`, `false`, or a table of what is allowed.
#[derive(Clone, Debug, Default)]
pub struct SandboxSetting(pub Option<Sandbox>);

/// What the runtimes above a keeper add to a run's sandbox. It is never stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mounts {
    /// The folder that the run may write, in place of any other.
    pub folder: Option<OsText>,
    /// Where its private caches are kept. If absent, they last for the run.
    pub caches: Option<OsText>,
    /// For every stage of the run.
    pub more: Vec<Mount>,
    /// For its own program alone, and not for its set-up, hooks or check.
    pub agent: AgentFiles,
}

/// A file or folder that a sandbox shows. One whose source is missing is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Where it is outside.
    pub source: OsText,
    /// Where it is inside.
    pub target: OsText,
    /// False if it may only be read.
    pub is_writable: bool,
}

/// What an agent's program needs in a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentFiles {
    /// The words of its command. Those that name a file, or a program on `PATH`, can be read.
    pub programs: Vec<OsText>,
    /// Its folder of settings, which may start with `~/`. A private one takes its place.
    pub folder: Option<String>,
    /// The variable that tells it of that folder.
    pub folder_variable: Option<String>,
    /// The names in the real folder that it may read.
    pub reads: Vec<String>,
    /// Those that it may write. One that ends in `/` is made if it is missing.
    pub writes: Vec<String>,
    /// The starts of the names of its own variables.
    pub variables: Vec<String>,
}

impl Sandbox {
    /// A variable whose name starts with this is set inside the sandbox alone, under the rest of its
    /// name. What a confined run chooses for its children must not reach a program outside.
    #[doc(hidden)]
    pub const INSIDE_PREFIX: &str = "DOGWATCH_INSIDE_";

    /// The folder of a home that holds the socket for confined runs. Inside, it passes for the home.
    #[doc(hidden)]
    pub const SOCKET_FOLDER: &str = "for-sandboxes";

    /// Says what is wrong with it, if anything.
    #[doc(hidden)]
    pub fn fault(&self) -> Option<&'static str> {
        let is_bad = |text: &String| text.trim().is_empty() || text.contains('\0');
        if self.handed_down.is_some() {
            Some("a sandbox takes no `handed_down`")
        } else if self.grants().into_iter().any(|list| list.len() > MAX_GRANTS) {
            Some("a sandbox's lists may have at most 256 entries each")
        } else if self.grants().into_iter().flatten().any(is_bad) {
            Some("what a sandbox allows cannot be empty, or hold a NUL byte")
        } else if self.allow_env.iter().any(|name| name.contains('=')) {
            Some("`allow_env` takes a variable's name, and no value")
        } else {
            None
        }
    }

    /// Returns something that it allows and `other` does not.
    #[doc(hidden)]
    pub fn grant_beyond(&self, other: &Self) -> Option<&String> {
        let mut lists = self.grants().into_iter().zip(other.grants());
        lists.find_map(|(own, theirs)| own.iter().find(|grant| !theirs.contains(grant)))
    }

    /// Adds what `other` allows, and loses the network if that has none. One that a confined run has
    /// handed down gains nothing.
    #[doc(hidden)]
    pub fn join(&mut self, other: &Self) {
        self.no_network |= other.no_network;
        if self.is_from_a_run() {
            return;
        }
        let Self { allow_write, allow_read, allow_env, allow_agent, .. } = self;
        for (own, theirs) in
            [allow_write, allow_read, allow_env, allow_agent].into_iter().zip(other.grants())
        {
            let new = Vec::from_iter(theirs.iter().filter(|grant| !own.contains(grant)).cloned());
            own.extend(new);
        }
    }

    /// True if a confined run has handed it down.
    #[doc(hidden)]
    pub fn is_from_a_run(&self) -> bool {
        self.handed_down.as_ref().is_some_and(|it| it.by_a_run)
    }

    /// Makes the sandbox of a child, of whose own only a lack of network counts. `cwd` is the parent's.
    #[doc(hidden)]
    #[must_use]
    pub fn for_a_child(&self, cwd: Option<&OsText>, own: Option<&Self>) -> Self {
        let first = || HandedDown { folder: cwd.cloned(), by_a_run: false };
        Self {
            no_network: self.no_network || own.is_some_and(|own| own.no_network),
            handed_down: Some(self.handed_down.clone().unwrap_or_else(first)),
            ..self.clone()
        }
    }

    fn grants(&self) -> [&Vec<String>; 4] {
        let Self { allow_write, allow_read, allow_env, allow_agent, no_network: _, handed_down: _ } =
            self;
        [allow_write, allow_read, allow_env, allow_agent]
    }
}

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.no_network { "on, with no network" } else { "on" })?;
        let lists = ["writes", "reads", "gets", "prompts"].into_iter().zip(self.grants());
        let mut lists = lists.filter(|(_, list)| !list.is_empty());
        lists.try_for_each(|(verb, list)| write!(f, "; {verb} {}", list.join(", ")))
    }
}

impl Mount {
    /// Shows a path where it is.
    pub fn in_place(path: impl Into<PathBuf>, is_writable: bool) -> Self {
        let source = OsText::from(path.into());
        Self { target: source.clone(), source, is_writable }
    }
}

impl<'de> Deserialize<'de> for SandboxSetting {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for SandboxSetting {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false, or a table with keys such as `allow_write` and `no_network`")
    }

    fn visit_bool<E>(self, is_on: bool) -> Result<Self, E> {
        Ok(Self(is_on.then(Sandbox::default)))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        let sandbox = Sandbox::deserialize(MapAccessDeserializer::new(table))?;
        sandbox.fault().map_or(Ok(Self(Some(sandbox))), |fault| Err(de::Error::custom(fault)))
    }
}

/// Removes a folder that a task has written, even if it made parts of it read-only, as Go does with
/// its cache. No link is followed, and a folder that is missing is no error.
pub fn remove_scratch(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        removed => return removed,
    }
    let mut pending = vec![folder.to_owned()];
    while let Some(next) = pending.pop() {
        fs::set_permissions(&next, Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(next)?.flatten();
        pending.extend(
            entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()),
        );
    }
    fs::remove_dir_all(folder)
}
