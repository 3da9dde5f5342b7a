//! Confined work in a worktree. Once a run in a sandbox has written there, the files may be hostile:
//! every later run is confined too, and our own git, which runs outside, must run none of them.
//!
//! | A file could get run as | Guard |
//! |---|---|
//! | a hook, or a command in the config | the run has a [private repository](crate::private_git), and our git runs no hook |
//! | a filter or merge driver that `.gitattributes` picks | only drivers that run nothing from the worktree are allowed |
//! | the config of a nested repository | submodules' `.git` is read-only, and no other gets into the index |
//! | a program or library on a relative search path | those entries are dropped |

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use dispatch_state::{Environment, TaskId};
use runtime::{Command, Mount, RunSpec, Sandbox};

use crate::error::{Files, Result, WorktreeError};
use crate::git::Git;
use crate::index::{Change, Entry};
use crate::locked::LockedWorktree;
use crate::notes::{self, Record};
use crate::project::Project;
use crate::worktree::{Worktree, Worktrees};

const SEARCH_PATHS: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];
const SAFE_DRIVERS: [&str; 4] = ["cat", "git-crypt", "git-lfs", "true"];
const REFUSING_DRIVER: &str = "echo This driver could run a file that a task in a sandbox wrote, so Dogwatch does not use it. >&2; false";
/// The folder of a worktree's notes that holds its private caches.
pub(crate) const CACHES: &str = "caches";

impl Worktrees {
    /// Returns the [sandbox](Worktree::sandbox) of the worktree that was made for this task.
    #[doc(hidden)]
    pub fn sandbox_of(&self, owner: TaskId) -> Option<Sandbox> {
        notes::read::<Record>(&self.record(owner)).ok()??.sandbox
    }
}

impl Worktree {
    /// Returns the sandbox of its runs that have none of their own, once it holds confined work.
    pub fn sandbox(&self) -> Option<Sandbox> {
        self.record()?.sandbox
    }
}

impl LockedWorktree<'_> {
    pub(crate) fn is_confined(&self) -> bool {
        self.record.sandbox.is_some()
    }

    /// Settles a run's sandbox, and notes it before anything is run. A project's file cannot widen a
    /// sandbox that the user has set.
    pub(crate) fn confine(
        &mut self,
        command: &mut Command,
        project: &Project,
        task: TaskId,
    ) -> Result<()> {
        let projects = project.sandbox.0.clone();
        let lacks_network = projects.as_ref().is_some_and(|it| it.no_network);
        let earlier = || {
            self.record
                .sandbox
                .clone()
                .or_else(|| self.tree.below.iter().find_map(Worktree::sandbox))
        };
        command.sandbox = command.sandbox.take().or(projects).or_else(earlier);
        let Some(sandbox) = &mut command.sandbox else { return Ok(()) };
        if let Some(other) = self.unconfined_beside(task) {
            return Err(WorktreeError::BesideUnconfined { other, owner: self.tree.owner });
        }
        sandbox.no_network |= lacks_network;
        let mut kept = sandbox.clone();
        kept.handed_down = None;
        if self.record.sandbox.as_ref().is_some_and(|old| *old == kept || sandbox.is_from_a_run()) {
            return Ok(());
        }
        self.note(|record| record.sandbox = Some(kept))
    }

    /// Gives a git of ours what it needs to be safe among confined work.
    pub(crate) fn guarded<'g>(&self, git: Git<'g>) -> Git<'g> {
        let git = self.drivers_off().iter().fold(git, Git::setting);
        absolute_search_paths(&self.tree.variables)
            .fold(git, |git, (name, value)| git.env(name, value))
    }

    /// Makes the options of our own stages that run outside the sandbox. `given` are the task's variables
    /// as it was submitted, and `led` the same once they lead into the worktree.
    pub(crate) fn outside(&self, top: &Path, given: &Environment, led: &Environment) -> RunSpec {
        let text = |text: &OsStr| text.to_string_lossy().into_owned();
        let changed =
            given.iter().filter(|(name, value)| led.get(name).is_some_and(|led| led != *value));
        let mut spec = RunSpec { cwd: Some(top.into()), ..RunSpec::default() };
        spec.env.extend(changed.map(|(name, value)| (text(name), text(value))));
        spec.env
            .extend(absolute_search_paths(given).map(|(name, value)| (name.into(), text(&value))));
        let quoted = self
            .drivers_off()
            .iter()
            .map(|setting| format!("'{}'", setting.replace('\'', r"'\''")));
        let settings = given.get("GIT_CONFIG_PARAMETERS").map(text).into_iter().chain(quoted);
        spec.env.insert("GIT_CONFIG_PARAMETERS".into(), Vec::from_iter(settings).join(" "));
        spec
    }

    /// Shows each submodule below `top` so that its `.git` can be neither changed nor replaced. A
    /// folder that is a mount point cannot be renamed.
    pub(crate) fn pin_submodules(&self, top: &Path, mounts: &mut Vec<Mount>) -> Result<()> {
        for Entry { path, .. } in
            Entry::list(self.git_at(top))?.iter().filter(|it| it.is_a_repository)
        {
            let folder = top.join(path);
            std::fs::create_dir_all(&folder).map_err(WorktreeError::at(&folder))?;
            let is_filled = folder.join(".git").exists();
            let line = folder.ancestors().take_while(|it| *it != top);
            mounts.extend(line.map(|it| Mount::in_place(it, is_filled || it != folder)));
            if is_filled {
                mounts.push(Mount::in_place(folder.join(".git"), false));
                self.pin_submodules(&folder, mounts)?;
            }
        }
        Ok(())
    }

    /// Takes a repository that has only just appeared back out of the index.
    pub(crate) fn must_have_staged_no_repository(&self) -> Result<()> {
        let mut staged = Change::list(self.git().args(["diff-index"]), ["--cached", "HEAD"])?;
        staged.retain(Change::is_a_new_repository);
        Self::undo_in_index(self.git(), &staged)?;
        self.refuse_repositories(staged.into_iter().map(|change| change.path).collect())
    }

    /// Refuses to move to a commit with a new submodule, if the worktree has a repository there already.
    pub(crate) fn must_have_no_repository_planted_for(&self, commit: &str) -> Result<()> {
        let changes = Change::list(self.git().args(["diff-tree"]), ["HEAD", commit])?;
        let new = changes.into_iter().filter(Change::is_a_new_repository);
        let is_planted =
            |path: &PathBuf| self.tree.folder().join(path).join(".git").symlink_metadata().is_ok();
        self.refuse_repositories(new.map(|change| change.path).filter(is_planted).collect())
    }

    fn refuse_repositories(&self, folders: Vec<PathBuf>) -> Result<()> {
        match folders.is_empty() {
            true => Ok(()),
            false => Err(WorktreeError::StrayRepository {
                folders: Files::of(folders),
                folder: self.tree.folder(),
            }),
        }
    }

    /// Settings under which a driver that is not known to be safe fails, and says why.
    fn drivers_off(&self) -> &[String] {
        self.drivers_off.get_or_init(|| {
            let list =
                self.tree.origin.git(&self.tree.variables).args(["config", "-z", "--get-regexp"]);
            let list =
                list.args([r"^(filter\..*\.(clean|smudge|process)|merge\..*\.driver)$"]).answer();
            let list = list.ok().flatten().unwrap_or_default();
            let drivers = list.split('\0').filter_map(|entry| entry.split_once('\n'));
            let settings = drivers.filter(|(_, command)| !is_safe(command)).flat_map(|(key, _)| {
                let driver = key.rsplit_once('.').map_or(key, |(driver, _)| driver);
                [format!("{key}={REFUSING_DRIVER}"), format!("{driver}.required=true")]
            });
            settings.collect()
        })
    }
}

fn is_safe(command: &str) -> bool {
    let program = Path::new(command.split_whitespace().next().unwrap_or("true").trim_matches('"'));
    let is_found_outside = program.is_absolute() || program.components().count() == 1;
    is_found_outside
        && SAFE_DRIVERS.iter().any(|name| program.ends_with(name))
        && !command.contains([';', '|', '&', '$', '`', '\n'])
}

fn absolute_search_paths(
    variables: &Environment,
) -> impl Iterator<Item = (&'static str, OsString)> {
    SEARCH_PATHS.into_iter().filter_map(|name| {
        let folders = std::env::split_paths(variables.get(name)?).filter(|it| it.is_absolute());
        // An empty one would stand for the current folder.
        let joined = std::env::join_paths(folders).ok().filter(|it| !it.is_empty());
        Some((name, joined.unwrap_or_else(|| "/usr/bin".into())))
    })
}
