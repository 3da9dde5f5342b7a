//! `.dogwatch.toml`: a repository's defaults for its worktree tasks.

use std::path::{Component, Path};

use runtime::SandboxSetting;
use serde::{Deserialize, Deserializer, de};

use crate::error::{Result, WorktreeError};
use crate::git::Git;

const FILE: &str = ".dogwatch.toml";
const MAX_BYTES: usize = 64 << 10;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Project {
    #[serde(deserialize_with = "script")]
    pub(crate) setup: Option<String>,
    #[serde(deserialize_with = "script")]
    pub(crate) check: Option<String>,
    /// Ignored files to bring from the checkout.
    pub(crate) copy: Vec<Inside>,
    /// Ignored folders that may stay between merges.
    pub(crate) caches: Vec<Inside>,
    pub(crate) hooks: bool,
    pub(crate) sandbox: SandboxSetting,
}

/// A path from the top of the repository, which stays inside it.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Inside(pub(crate) String);

impl Default for Project {
    fn default() -> Self {
        Self {
            setup: None,
            check: None,
            copy: Vec::new(),
            caches: Vec::new(),
            hooks: true,
            sandbox: SandboxSetting(None),
        }
    }
}

impl Project {
    /// True if the checkout that `git` works in has changes to the file that are not committed.
    pub(crate) fn is_edited(git: Git<'_>) -> bool {
        let status = git.args(["status", "--porcelain", "--untracked-files=normal", "--", FILE]);
        status.line().is_ok_and(|changes| !changes.is_empty())
    }

    /// Reads it from the tip of the base, so that no task can change its own check.
    pub(crate) fn read<'g>(git: impl Fn() -> Git<'g>, base: &str) -> Result<Self> {
        let name = format!("refs/heads/{base}:{FILE}");
        let Some(blob) = git().args(["rev-parse", "--quiet", "--verify", &name]).answer()? else {
            return Ok(Self::default());
        };
        let bad = |place: String, fault: &str| WorktreeError::BadProject {
            place: format!("{FILE}{place}"),
            base: base.into(),
            fault: fault.trim().into(),
        };
        let (text, is_cut) = git().args(["cat-file", "blob", &blob]).head(MAX_BYTES, b'\n')?;
        if is_cut {
            return Err(bad(String::new(), "it is too large: the limit is 64 KiB"));
        } else if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(bad(String::new(), "it is not UTF-8; save it as that"));
        }
        toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
            bad(format!(":{}:{column}", before.split('\n').count()), error.message())
        })
    }
}

impl TryFrom<String> for Inside {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let path = text.trim_start_matches("./").trim_end_matches('/');
        let is_plain = |part| matches!(part, Component::Normal(name) if name != ".git");
        if path.is_empty()
            || path.contains(char::is_control)
            || !Path::new(path).components().all(is_plain)
        {
            return Err(format!("{text:?} is not a path inside the repository, as `.env` is"));
        }
        Ok(Self(path.into()))
    }
}

/// A script saved with CRLF line ends means what it does without them.
fn script<'de, D: Deserializer<'de>>(toml: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(toml)?.replace("\r\n", "\n");
    if text.trim().is_empty() {
        return Err(de::Error::custom("the script is empty; remove the key to have none"));
    }
    Ok(Some(text))
}
