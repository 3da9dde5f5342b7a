//! Moving the base branch forward, whole or not at all. This is the one place that writes to the user's checkout.
//!
//! `git merge --ff-only` writes files in place, and a kill or an error leaves half of them changed. So:
//!
//! 1. A journal is written, and the checkout's `index.lock` is taken, with a token in it.
//! 2. The new index and the new files are made aside. The checkout is still untouched.
//! 3. The files are exchanged by renames.
//! 4. The branch is moved. **This decides it.**
//! 5. [`FastForward::settle`] installs the index if the branch has moved, and else undoes step 3.
//!
//! The journal and its lock are in the repository, so whichever home comes next does step 5 after a crash.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use runtime::OsText;
use serde::{Deserialize, Serialize};

use crate::error::{Files, Result, WorktreeError};
use crate::git::{Git, join_paths};
use crate::index::{Change, Entry, copy_index};
use crate::locked::LockedWorktree;
use crate::notes;
use crate::swap::{Stamp, Swap, Swaps};

/// An editor that looks at the checkout locks its index for a moment.
const MAX_WAIT_FOR_THE_INDEX: Duration = Duration::from_secs(5);
const STAGE: &str = ".dogwatch-landing";

#[derive(Serialize, Deserialize)]
struct Journal {
    branch: String,
    old: String,
    new: String,
    /// The git folder of the checkout that has the branch, if one has.
    checkout: Option<OsText>,
    swaps: Swaps,
}

struct FastForward<'a> {
    locked: &'a LockedWorktree<'a>,
    /// The repository's folder for the journal.
    folder: PathBuf,
    lock: &'a File,
    journal: Journal,
}

impl LockedWorktree<'_> {
    /// Moves the base branch from `old` to `new`, or changes nothing. It may be repeated.
    pub(crate) fn fast_forward(&self, old: &str, new: &str) -> Result<()> {
        let (base, folder) =
            (self.tree.origin.base(), self.tree.origin.git_folder().join("dogwatch"));
        let lock = &notes::lock(&folder.join("landing"))?;
        if let Some(journal) = notes::read(&folder.join("journal.json"))? {
            FastForward { locked: self, folder: folder.clone(), lock, journal }.settle()?;
        }
        if self.is_in_base(new)? {
            return Ok(());
        } else if self.base_tip()? != old {
            return Err(WorktreeError::BaseMoved { base: base.into() });
        }
        self.must_not_be_rebased(base)?;
        let (branch, swaps) = (self.tree.base_ref(), Swaps::default());
        let journal = Journal { branch, old: old.into(), new: new.into(), checkout: None, swaps };
        let mut forward = FastForward { locked: self, folder, lock, journal };
        let moved = forward.go(self.checkout_of_base()?);
        match (forward.settle()?, moved) {
            (true, _) => Ok(()),
            (false, Err(error)) if self.base_tip()? == old => Err(error),
            _ => Err(WorktreeError::BaseMoved { base: base.into() }),
        }
    }

    /// Finds the checkout that has the base branch. The submitter's is tried first, since git cannot
    /// name a checkout whose git folder lies elsewhere.
    fn checkout_of_base(&self) -> Result<Option<PathBuf>> {
        let (origin, base) = (self.tree.origin.repository(), self.tree.base_ref());
        let head = self.git_in(origin).args(["symbolic-ref", "--quiet", "HEAD"]).answer();
        if origin.join(".git").exists() && head.is_ok_and(|head| head.as_ref() == Some(&base)) {
            return Ok(Some(origin.into()));
        }
        Ok(self.checkout_of(&base)?.filter(|checkout| checkout.exists()))
    }
}

impl FastForward<'_> {
    fn go(&mut self, checkout: Option<PathBuf>) -> Result<()> {
        if let Some(top) = checkout {
            let own = self
                .locked
                .git_in(&top)
                .args(["rev-parse", "--absolute-git-dir"])
                .printed_path()?;
            // A rename cannot leave its file system.
            let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
            let stage = if device(&own) == device(&top) { &own } else { &top }.join(STAGE);
            self.journal.swaps = Swaps { top: top.into(), stage: stage.into(), files: Vec::new() };
            self.journal.checkout = Some(own.into());
            self.write_journal()?;
            self.lock_index()?;
            self.journal.swaps.files = self.stage_files()?;
        }
        self.write_journal()?;
        let applied = self.journal.swaps.apply(self.locked.record.umask);
        applied.map_err(|(path, error)| {
            self.in_the_way(format!("cannot replace `{}`: {error}", path.display()))
        })?;
        self.must_be_on_the_branch()?;

        // From the task's worktree, since in the user's git would also lock HEAD, and with no proof of whose that lock is.
        let Journal { branch, old, new, .. } = &self.journal;
        let git = if self.locked.exists() { self.locked.git() } else { self.locked.repository() };
        let reason = format!("dogwatch: merge task {}", self.locked.tree.owner);
        git.holding(self.lock).args(["update-ref", "-m", &reason, branch, new, old]).run()
    }

    /// Finishes or undoes what the journal tells of. True if the branch has moved.
    fn settle(&self) -> Result<bool> {
        let Journal { branch, old, new, checkout, swaps } = &self.journal;
        let tip = self.locked.commit_at(branch)?.unwrap_or_default();
        let has_moved = !tip.is_empty() && self.locked.builds_on(&tip, new)?;
        let branch_lock = self.locked.tree.origin.git_folder().join(format!("{branch}.lock"));
        if fs::read(&branch_lock).is_ok_and(|held| held.trim_ascii() == new.as_bytes()) {
            notes::remove(&branch_lock)?;
        }
        if checkout.is_some() && self.top().exists() {
            // After a crash the user may have removed our lock, and gone on.
            let was_locked = self.has_locked_index();
            if has_moved && self.file("index.dogwatch").exists() {
                self.install_index(was_locked, &tip)?;
                swaps.remove_empty_folders(|swap| swap.new.is_none());
            } else if !has_moved && (was_locked || tip == *old) {
                swaps.undo(self.locked.record.umask).map_err(WorktreeError::at(self.top()))?;
            }
            for name in ["index.dogwatch", "index.dogwatch.lock", "index.claim"] {
                notes::remove(&self.file(name))?;
            }
            if self.has_locked_index() {
                notes::remove(&self.file("index.lock"))?;
            }
            notes::remove_folder(swaps.stage.as_os_str().as_ref())?;
        }
        notes::remove(&self.folder.join("journal.json")).map(|()| has_moved)
    }

    /// Makes the new index and files, and refuses if anything of the user's is in their way.
    fn stage_files(&self) -> Result<Vec<Swap>> {
        let Journal { old, new, swaps, .. } = &self.journal;
        self.must_be_on_the_branch()?;
        if ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"]
            .iter()
            .any(|name| self.file(name).exists())
        {
            return Err(self.in_the_way("a merge or cherry-pick is unfinished there".into()));
        }
        self.copy_index()?;
        // A path that the user has already staged as it is to become needs nothing.
        let differing = Change::list(self.git().args(["diff-index"]), ["--cached", new])?;
        let differing = BTreeSet::from_iter(differing.into_iter().map(|change| change.path));
        let mut changes = Change::list(self.git().args(["diff-tree"]), [old, new])?;
        changes.retain(|change| differing.contains(&change.path));
        // Stamped before git looks, so that an edit is seen by the one or the other.
        let stamp = |change: &Change| {
            Stamp::of(&self.top().join(&change.path)).filter(|_| change.was_a_file())
        };
        let stamps: Vec<_> = changes.iter().map(stamp).collect();
        self.must_overwrite_nothing(&changes)?;
        self.git().args(["update-index", "-q", "--refresh"]).answer()?;
        match self.git().args(["read-tree", "-n", "-m", "-u", old, new]).run() {
            Err(WorktreeError::Git { said, .. }) if said != crate::git::WAS_KILLED => {
                return Err(self.in_the_way(said));
            }
            looked => looked?,
        }

        let made = ["new", "old", "sparse"]
            .iter()
            .try_for_each(|side| fs::create_dir_all(swaps.staged(side)));
        made.and_then(|()| fs::write(swaps.staged(".gitignore"), "*\n"))
            .map_err(WorktreeError::at(&swaps.staged("")))?;
        self.advance_index()?;
        let skipped = Entry::list(self.git())?.into_iter().filter(|entry| entry.is_skipped);
        let skipped = BTreeSet::from_iter(skipped.map(|entry| entry.path));
        let is_wanted = |(change, old): &(&Change, &Option<Stamp>)| {
            change.is_a_file() && (old.is_some() || !skipped.contains(&change.path))
        };
        let wanted: Vec<_> =
            changes.iter().zip(&stamps).filter(is_wanted).map(|(it, _)| &it.path).collect();
        self.write_files(&wanted)?;
        let swap = |(change, old): (&Change, _)| {
            let new =
                Stamp::of(&swaps.staged("new").join(&change.path)).filter(|_| change.is_a_file());
            Swap { path: change.path.clone().into(), old, new }
        };
        Ok(changes.iter().zip(stamps).map(swap).collect())
    }

    /// Refuses changes that would overwrite a file of the user's. Git itself would overwrite an
    /// ignored one, which may be the only copy of someone's keys.
    fn must_overwrite_nothing(&self, changes: &[Change]) -> Result<()> {
        let going =
            BTreeSet::from_iter(changes.iter().filter(|it| it.was_a_file()).map(|it| &*it.path));
        let mut obstacles = BTreeSet::new();
        for change in changes.iter().filter(|change| change.is_a_file() && !change.was_a_file()) {
            let line = Vec::from_iter(change.path.ancestors());
            let first =
                line.into_iter().rev().find(|path| Stamp::of(&self.top().join(path)).is_some());
            obstacles.extend(first.filter(|path| !going.contains(path)));
        }
        // An older git does not look at a file outside a sparse checkout's patterns.
        let mut skipped = Entry::list(self.git())?;
        skipped.retain(|it| {
            it.is_skipped && going.contains(&*it.path) && self.top().join(&it.path).exists()
        });
        for Entry { path, object, .. } in &skipped {
            if self.git().args(["hash-object", "--"]).path(path).line()? != *object {
                obstacles.extend(going.get(&**path));
            }
        }
        if obstacles.is_empty() {
            return Ok(());
        }
        Err(self.in_the_way(format!("it would overwrite {}", Files::of(obstacles))))
    }

    /// Git applies a sparse checkout's patterns only as it writes files, so there it writes them aside.
    fn advance_index(&self) -> Result<()> {
        let Journal { old, new, swaps, .. } = &self.journal;
        let is_sparse = self.git().args(["config", "--bool", "core.sparseCheckout"]).answer()?;
        let aside = swaps.staged("sparse");
        match is_sparse.as_deref() {
            Some("true") if aside.exists() => {
                let git = self.git_in(&aside).setting("sparse.expectFilesOutsideOfPatterns=true");
                git.args(["read-tree", "-m", "-u", old, new]).run()
            }
            _ => self.git().args(["read-tree", "-m", "-i", old, new]).run(),
        }
    }

    /// Writes the new files aside. Filters run here, however slow they are, while the checkout is
    /// still whole.
    fn write_files(&self, paths: &[&PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let (folder, index) =
            (self.journal.swaps.staged("new/"), self.journal.swaps.staged("index"));
        let git = || self.git().env("GIT_INDEX_FILE", &index).setting("core.sparseCheckout=false");
        git().args(["read-tree", &self.journal.new]).run()?;
        let write = git().input(join_paths(paths.iter().copied())).args([
            "checkout-index",
            "-z",
            "--stdin",
            "--prefix",
        ]);
        write.path(&folder).run()?;
        for file in paths.iter().map(|path| folder.join(path)).filter(|file| !file.is_symlink()) {
            File::open(&file).and_then(|file| file.sync_all()).map_err(WorktreeError::at(&file))?;
        }
        Ok(())
    }

    fn install_index(&self, was_locked: bool, tip: &str) -> Result<()> {
        notes::remove(&self.file("index.dogwatch.lock"))?;
        if !was_locked {
            if tip != self.journal.new || self.must_be_on_the_branch().is_err() {
                return Ok(());
            }
            self.lock_index()?;
            self.copy_index()?;
            self.advance_index()?;
        }
        // Only so that the user's next command need not read the new files.
        let _ = self.git().args(["update-index", "-q", "--refresh"]).answer();
        let Journal { old, new, .. } = &self.journal;
        for change in Change::list(self.git().args(["diff-tree"]), [old, new])? {
            let folder = self.top().join(&change.path);
            let _ = match (change.was_a_repository(), change.is_a_repository()) {
                (false, true) => fs::create_dir_all(folder),
                (true, false) => fs::remove_dir(folder),
                _ => Ok(()),
            };
        }
        let index = self.file("index");
        fs::rename(self.file("index.dogwatch"), &index).map_err(WorktreeError::at(&index))
    }

    /// Takes the checkout's `index.lock`. It is made as a hard link to a file that holds our token,
    /// so it can always be proved ours.
    fn lock_index(&self) -> Result<()> {
        let (claim, lock, began) =
            (self.file("index.claim"), self.file("index.lock"), Instant::now());
        notes::remove(&claim)?;
        notes::write_bytes(&claim, &self.token())?;
        loop {
            match fs::hard_link(&claim, &lock) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(WorktreeError::at(&lock)(error));
                }
                Err(_) if began.elapsed() > MAX_WAIT_FOR_THE_INDEX => {
                    return Err(WorktreeError::Busy { lock });
                }
                Err(_) => std::thread::sleep(notes::POLL),
                Ok(()) => return Ok(()),
            }
        }
    }

    fn has_locked_index(&self) -> bool {
        fs::read(self.file("index.lock")).is_ok_and(|held| held == self.token())
    }

    fn token(&self) -> Vec<u8> {
        format!(
            "Dogwatch is merging {}. If its daemon has died, `dogwatch status` finishes that.\n",
            self.journal.new
        )
        .into()
    }

    fn must_be_on_the_branch(&self) -> Result<()> {
        let head = || self.git().args(["symbolic-ref", "--quiet", "HEAD"]).answer();
        if self.journal.checkout.is_none() || head()?.as_ref() == Some(&self.journal.branch) {
            return Ok(());
        }
        Err(WorktreeError::BaseMoved { base: self.locked.tree.origin.base().into() })
    }

    fn copy_index(&self) -> Result<()> {
        let index = self.file("index");
        match copy_index(&index, &self.file("index.dogwatch")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            copied => copied.map_err(WorktreeError::at(&index)),
        }
    }

    fn write_journal(&self) -> Result<()> {
        notes::write(&self.folder.join("journal.json"), &self.journal)
    }

    /// Git in the user's checkout, on the new index.
    fn git(&self) -> Git<'_> {
        self.git_in(self.top())
    }

    fn git_in(&self, top: &Path) -> Git<'_> {
        let git = self.locked.git_in(top).holding(self.lock).setting("core.splitIndex=false");
        let git = git.env("GIT_DIR", self.file("")).env("GIT_WORK_TREE", top);
        git.env("GIT_INDEX_FILE", self.file("index.dogwatch"))
    }

    fn top(&self) -> &Path {
        self.journal.swaps.top.as_os_str().as_ref()
    }

    /// A file in the checkout's git folder.
    fn file(&self, name: &str) -> PathBuf {
        Path::new(self.journal.checkout.as_ref().map_or("".as_ref(), OsText::as_os_str)).join(name)
    }

    fn in_the_way(&self, said: String) -> WorktreeError {
        WorktreeError::CheckoutInTheWay {
            task: self.locked.tree.owner,
            checkout: self.top().into(),
            said,
        }
    }
}
