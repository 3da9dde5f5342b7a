//! Where worktrees live, and what they are called.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use dispatch_state::{Environment, TaskId, Workspace};

use crate::error::{Result, WorktreeError};
use crate::notes::{self, Record, Stage};
use crate::origin::{Origin, resolved};

pub(crate) const BRANCH_FOLDER: &str = "dogwatch";
const NOTES: &str = ".notes";

/// A folder of worktrees, each named by its task's id.
#[derive(Clone, Debug)]
pub struct Worktrees {
    pub(crate) root: PathBuf,
}

/// One task's worktree, whether or not it exists just now.
#[derive(Clone, Debug)]
pub struct Worktree {
    pub(crate) owner: TaskId,
    pub(crate) origin: Origin,
    pub(crate) home: Worktrees,
    /// The variables that git runs with.
    pub(crate) variables: Arc<Environment>,
    /// The worktrees whose work this one starts from.
    pub(crate) below: Vec<Worktree>,
}

impl Worktrees {
    /// Creates a handle to the worktrees in this folder, which is made when it is first needed.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref();
        Self { root: resolved(&path::absolute(folder).unwrap_or_else(|_| folder.into())) }
    }

    /// Returns the worktree that a task's workspace describes. This touches no file.
    ///
    /// # Errors
    /// Fails if the workspace's description is not an [`Origin`]'s.
    pub fn of(&self, workspace: &Workspace) -> Result<Worktree> {
        let origin = Origin::from_description(&workspace.description)?;
        let below = workspace.below.iter().map(|lower| self.of(lower)).collect::<Result<_>>()?;
        let variables = Arc::new(Environment::current());
        Ok(Worktree { owner: workspace.owner, origin, home: self.clone(), variables, below })
    }

    /// Lists the tasks whose worktree or branch has been made and not removed, oldest first.
    ///
    /// # Errors
    /// Fails if the folder cannot be read.
    pub fn owners(&self) -> Result<Vec<TaskId>> {
        Ok(self.noted()?.into_iter().filter(|owner| self.remains(*owner)).collect())
    }

    /// Deletes the records of removed worktrees, for each task of which `is_gone` is true.
    ///
    /// # Errors
    /// Fails if the records cannot be read or removed.
    pub fn drop_notes(&self, is_gone: impl Fn(TaskId) -> bool) -> Result<()> {
        let spare =
            self.noted()?.into_iter().filter(|owner| is_gone(*owner) && !self.remains(*owner));
        spare.map(|owner| self.notes(owner)).try_for_each(|notes| notes::remove_folder(&notes))
    }

    /// Returns the folder of this task's worktree.
    pub fn folder(&self, owner: TaskId) -> PathBuf {
        self.root.join(owner.to_string())
    }

    fn noted(&self) -> Result<Vec<TaskId>> {
        let notes = self.root.join(NOTES);
        let entries = match fs::read_dir(&notes) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(WorktreeError::at(&notes))?,
        };
        let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut owners: Vec<_> = ids.map(TaskId::new).collect();
        owners.sort();
        Ok(owners)
    }

    /// True if the worktree has not been removed. One whose record cannot be read counts, so that
    /// its fault comes to light.
    fn remains(&self, owner: TaskId) -> bool {
        match notes::read::<Record>(&self.record(owner)) {
            Ok(record) => record.is_some_and(|record| record.stage != Stage::Removed),
            Err(_) => true,
        }
    }

    pub(crate) fn notes(&self, owner: TaskId) -> PathBuf {
        self.root.join(NOTES).join(owner.to_string())
    }

    pub(crate) fn record(&self, owner: TaskId) -> PathBuf {
        self.notes(owner).join("record.json")
    }
}

impl Worktree {
    /// Returns the task that the worktree was made for. That task's descendants share it.
    pub fn owner(&self) -> TaskId {
        self.owner
    }

    /// Returns the repository and base branch that the work starts from.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Makes git run with these variables, such as the submitter's, and not with this process's.
    #[must_use]
    pub fn with_environment(self, variables: Environment) -> Self {
        Self { variables: Arc::new(variables), ..self }
    }

    /// Returns the name of the worktree's branch: `dogwatch/ID`, unless that was taken.
    pub fn branch(&self) -> String {
        let chosen = self.record().and_then(|record| record.branch);
        chosen.unwrap_or_else(|| format!("{BRANCH_FOLDER}/{}", self.owner))
    }

    /// Lists the tasks whose work it starts from.
    pub fn below(&self) -> impl Iterator<Item = TaskId> {
        self.below.iter().map(Self::owner)
    }

    /// Returns the worktree's folder.
    pub fn folder(&self) -> PathBuf {
        self.home.folder(self.owner)
    }

    /// Maps a folder of the user's checkout to the same folder in this worktree. Returns `None` if
    /// it is outside the repository.
    pub fn place_of(&self, folder: impl AsRef<Path>) -> Option<PathBuf> {
        let (folder, top) = (resolved(folder.as_ref()), self.folder());
        // The worktree comes first, since a home may lie inside the repository.
        let inside = folder.strip_prefix(&top).or(folder.strip_prefix(self.origin.repository()));
        Some(top.components().chain(inside.ok()?.components()).collect())
    }

    /// Reads the record without the lock, if there is one and it is this task's.
    pub(crate) fn record(&self) -> Option<Record> {
        let record: Record = notes::read(&self.home.record(self.owner)).ok()??;
        (record.mark == self.origin.mark()).then_some(record)
    }

    pub(crate) fn notes(&self) -> PathBuf {
        self.home.notes(self.owner)
    }

    pub(crate) fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch())
    }

    pub(crate) fn base_ref(&self) -> String {
        format!("refs/heads/{}", self.origin.base())
    }

    /// The commit of the base branch that the work was last put on. This ref is made together with
    /// the branch, so it also proves whose the branch is.
    pub(crate) fn start_ref(&self) -> String {
        self.private_ref("start")
    }

    /// Returns a command for `git update-ref` that keeps a commit, whatever becomes of the branch.
    pub(crate) fn keep_ref_command(&self, label: &str, commit: &str) -> String {
        let name = format!("{label}-{}", commit.get(..12).unwrap_or(commit));
        format!("update {} {commit}\n", self.private_ref(&name))
    }

    pub(crate) fn private_ref(&self, name: &str) -> String {
        format!("refs/dogwatch/{}-{:08x}/{name}", self.owner, self.origin.mark())
    }
}
