//! Where a service keeps its files.

use std::path::{Path, PathBuf};

/// The layout of the folder that holds a service's ledger, runs and worktrees. The binary calls
/// such a folder a home.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("ledger.redb")
    }

    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn worktrees(&self) -> PathBuf {
        self.0.join("worktrees")
    }
}
