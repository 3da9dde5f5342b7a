//! The checkout in which a merge makes and checks its commit. Each repository has one, kept between
//! merges for the sake of its caches. Nothing in it is anybody's work.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use runtime::OsText;
use serde::{Deserialize, Serialize};

use crate::error::{Result, WorktreeError};
use crate::git::Git;
use crate::index::Entry;
use crate::locked::LockedWorktree;
use crate::make::unregister;
use crate::notes;
use crate::project::Project;
use crate::runs::is_unsettled;
use crate::worktree::Worktrees;

const MERGES: &str = ".merges";

pub(crate) struct MergeCheckout<'a> {
    locked: &'a LockedWorktree<'a>,
    /// Holds the checkout, its note and its lock.
    pub(crate) place: PathBuf,
    lock: File,
}

#[derive(Serialize, Deserialize)]
struct Note {
    git_folder: OsText,
    /// The note of the run that has it.
    user: OsText,
    /// False while git works in it, so that one which a crash left is made anew.
    is_sound: bool,
}

impl<'a> MergeCheckout<'a> {
    /// Takes the checkout for the run with this note, and leaves in it only `commit` and the caches.
    pub(crate) fn take(
        locked: &'a LockedWorktree<'a>,
        user: &Path,
        commit: &str,
        project: &Project,
    ) -> Result<Self> {
        let (merges, name) = (locked.tree.home.root.join(MERGES), locked.merge_checkout_name());
        let mut place = merges.join(&name);
        // The ledger lets one merge of a repository run at a time, but a restored one knows of no earlier run.
        let (lock, note) = loop {
            let lock = notes::lock(&place.join("lock"))?;
            match notes::read::<Note>(&place.join("note.json"))? {
                Some(note) if is_unsettled(note.user.as_os_str().as_ref()) => {
                    place.as_mut_os_string().push("+")
                }
                note => break (lock, note),
            }
        };
        let checkout = Self { locked, place, lock };
        checkout.note(user, false)?;
        if !note.is_some_and(|note| note.is_sound) || checkout.reset(commit, project).is_err() {
            locked.unregister(&checkout.folder())?;
            locked.register(&checkout.folder(), commit)?;
            checkout.reset(commit, project)?;
        }
        Ok(checkout)
    }

    pub(crate) fn folder(&self) -> PathBuf {
        folder_in(&self.place)
    }

    /// Git in the merge checkout. It is never sparse, since the check must see exactly the commit.
    pub(crate) fn git(&self) -> Git<'_> {
        let git = self.locked.git_at(&self.folder()).holding(&self.lock);
        git.setting("core.sparseCheckout=false")
    }

    pub(crate) fn note(&self, user: &Path, is_sound: bool) -> Result<()> {
        let git_folder = self.locked.tree.origin.git_folder().into();
        notes::write(
            &self.place.join("note.json"),
            &Note { git_folder, user: user.into(), is_sound },
        )
    }

    /// The index is read anew, since a check may have marked files as unchanged. Files that are right
    /// keep their times, by which a build knows that its cache holds.
    fn reset(&self, commit: &str, project: &Project) -> Result<()> {
        let _ = self.git().args(["rebase", "--quit"]).run();
        self.empty_submodules()?;
        self.git().args(["update-ref", "--no-deref", "HEAD", commit]).run()?;
        self.git().args(["read-tree", commit]).run()?;
        self.git().args(["update-index", "-q", "--refresh"]).answer()?;
        self.git().args(["reset", "--quiet", "--hard"]).run()?;
        let caches: Vec<_> =
            project.caches.iter().map(|cache| format!("--exclude=/{}", cache.0)).collect();
        self.git().args(["clean", "-ffdxq"]).args(caches.iter().map(String::as_str)).run()?;
        // An earlier check may have left a repository where this commit has a submodule.
        self.empty_submodules()
    }

    fn empty_submodules(&self) -> Result<()> {
        for entry in Entry::list(self.git())?.iter().filter(|entry| entry.is_a_repository) {
            let folder = self.folder().join(&entry.path);
            notes::remove_folder(&folder)?;
            fs::create_dir_all(&folder).map_err(WorktreeError::at(&folder))?;
        }
        Ok(())
    }
}

impl LockedWorktree<'_> {
    /// Confined work has a checkout of its own, since an unconfined check would run what is in its caches.
    pub(crate) fn merge_checkout_name(&self) -> String {
        self.tree.origin.repository_name() + if self.is_confined() { "-confined" } else { "" }
    }
}

impl Worktrees {
    /// Removes the merge checkout of each repository that has no worktree here which has used it.
    ///
    /// # Errors
    /// Fails if the disk does.
    pub fn remove_merge_checkouts(&self) -> Result<()> {
        for place in fs::read_dir(self.root.join(MERGES)).into_iter().flatten().flatten() {
            let (name, place) = (place.file_name(), place.path());
            let _lock = notes::lock(&place.join("lock"))?;
            let is_its_user = |owner| {
                let record = notes::read::<notes::Record>(&self.record(owner)).ok().flatten();
                record.and_then(|it| it.merge_checkout).as_deref()
                    == name.to_str().map(|it| it.trim_end_matches('+'))
            };
            if !self.owners()?.into_iter().any(is_its_user) {
                if let Some(note) = notes::read::<Note>(&place.join("note.json"))? {
                    unregister(note.git_folder.as_os_str().as_ref(), &folder_in(&place))?;
                }
                notes::remove_folder(&place)?;
            }
        }
        let _ = fs::remove_dir(self.root.join(MERGES));
        Ok(())
    }
}

pub(crate) fn folder_in(place: &Path) -> PathBuf {
    place.join("merge")
}
