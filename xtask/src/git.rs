//! Questions to the repository that holds the workspace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;
use crate::child::read;

pub(crate) fn root() -> Result<PathBuf> {
    Ok(lines(Path::new("."), &["rev-parse", "--show-toplevel"])?.concat().into())
}

/// What git prints, given these arguments in `root`.
pub(crate) fn lines(root: &Path, arguments: &[&str]) -> Result<Vec<String>> {
    let mut git = Command::new("git");
    git.current_dir(root).args(["-c", "core.quotePath=false"]).args(arguments);
    let printed = read(git.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    Ok(printed.lines().map(str::to_owned).collect())
}
