//! A task's work at a glance: how large it is, and where it has gone.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use dispatch_state::TaskId;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::notes::Stage;
use crate::worktree::{Worktree, Worktrees};

/// A task's work at a glance.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The size of its commits, once a run has succeeded.
    pub size: Option<Size>,
    /// Where it is.
    pub place: Place,
    /// The failed steps whose files were left out of it.
    pub set_aside: Vec<TaskId>,
}

/// The size of a diff.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Size {
    /// How many files differ.
    pub files: u64,
    /// How many lines are added.
    pub added: u64,
    /// How many lines are removed.
    pub removed: u64,
}

/// Where a task's work is. `Display` says it for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Place {
    /// It is only on its own branch.
    #[non_exhaustive]
    Unmerged {
        /// That branch.
        branch: String,
    },
    /// It changes nothing, or nothing that the base lacked.
    Empty,
    /// It is in its base.
    #[non_exhaustive]
    Merged {
        /// The base branch.
        into: String,
        /// The base's commit after the merge, unless it was merged by hand.
        commit: Option<String>,
        /// True if it became one commit.
        squashed: bool,
    },
    /// It is on a remote.
    #[non_exhaustive]
    Pushed {
        /// The remote.
        remote: String,
        /// The branch there.
        branch: String,
    },
    /// It was thrown away.
    Discarded,
}

/// How much of the disk a folder of worktrees takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskUse {
    /// How many worktrees there are.
    pub worktrees: u64,
    /// Their size, with the merge checkouts.
    pub bytes: u64,
    /// False if time ran out, so that they take more.
    pub is_whole: bool,
}

impl Place {
    /// Returns the name used in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unmerged { .. } => "unmerged",
            Self::Empty => "empty",
            Self::Merged { .. } => "merged",
            Self::Pushed { .. } => "pushed",
            Self::Discarded => "discarded",
        }
    }

    /// True if the base lacks none of the work.
    pub fn is_merged(&self) -> bool {
        matches!(self, Self::Merged { .. } | Self::Empty)
    }
}

impl Worktree {
    /// Sums up the work as of its last run or merge, without waiting for any lock. `None` before it has started.
    pub fn summary(&self) -> Option<Summary> {
        let record = self.record()?;
        let git = || self.origin.git(&self.variables);
        let tip = (record.stage != Stage::Removed)
            .then(|| git().args(["rev-parse", &self.branch_ref()]).line().ok())
            .flatten();
        let is_in_base = |tip: &String| {
            git()
                .args(["merge-base", "--is-ancestor", tip, &self.base_ref()])
                .answer()
                .is_ok_and(|it| it.is_some())
        };
        // A record of the first release has no size, and names no branch.
        let has_work = record.size.is_some() || (record.launches == 0 && record.branch.is_none());
        let place = match record.landed {
            Some(landed) if tip.as_ref().is_none_or(|tip| *tip == landed.work) => landed.place,
            _ if record.size.is_some_and(|size| size.files == 0) => Place::Empty,
            _ if has_work && tip.as_ref().is_none_or(is_in_base) => self.merged_by_hand(),
            _ => Place::Unmerged { branch: self.branch() },
        };
        let set_aside = record.set_aside.into_keys().map(TaskId::new).collect();
        Some(Summary { size: record.size, place, set_aside })
    }

    pub(crate) fn merged_by_hand(&self) -> Place {
        Place::Merged { into: self.origin.base().into(), commit: None, squashed: false }
    }
}

impl Worktrees {
    /// Measures the worktrees, for at most this long.
    ///
    /// # Errors
    /// Fails if the folder cannot be read.
    pub fn disk_use(&self, limit: Duration) -> Result<DiskUse> {
        let (worktrees, began) = (self.owners()?.len() as u64, Instant::now());
        let mut files = walkdir::WalkDir::new(&self.root).into_iter();
        let in_time = files.by_ref().take_while(|_| began.elapsed() < limit);
        let bytes =
            in_time.filter_map(|file| file.ok()?.metadata().ok()).map(|it| it.blocks() * 512).sum();
        Ok(DiskUse { worktrees, bytes, is_whole: files.next().is_none() })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmerged { branch } => write!(f, "not merged; on `{branch}`"),
            Self::Empty => f.write_str("changed nothing"),
            Self::Merged { into, commit: None, .. } => write!(f, "merged into `{into}`"),
            Self::Merged { into, commit: Some(commit), squashed } => {
                write!(
                    f,
                    "merged into `{into}` as {commit:.10}{}",
                    if *squashed { ", squashed" } else { "" }
                )
            }
            Self::Pushed { remote, branch } => write!(f, "pushed to `{remote}` as `{branch}`"),
            Self::Discarded => f.write_str("discarded"),
        }
    }
}
