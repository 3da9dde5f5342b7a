//! Submodules: filling them from the user's checkout, and refusing work in them that would be lost.
//!
//! A commit holds only a pointer to a submodule's commit, and each worktree has its own clone of that.

use std::path::{Path, PathBuf};

use crate::error::{Files, Result, WorktreeError};
use crate::index::{Change, Entry};
use crate::locked::LockedWorktree;
use crate::not_work::Strays;

impl LockedWorktree<'_> {
    /// Brings each submodule under `top` to its commit, if the user's checkout has it filled.
    pub(crate) fn fill_submodules(&self, top: &Path) -> Result<()> {
        self.fill_from(top, &[self.tree.origin.repository().into(), self.tree.folder()])
    }

    /// Lists the submodules that are not empty, each with the commit that it should be at.
    pub(crate) fn filled_submodules(&self) -> Result<Vec<Entry>> {
        let top = self.tree.folder();
        let mut entries = self.submodules_of(&top)?;
        entries.retain(|it| top.join(&it.path).read_dir().is_ok_and(|mut it| it.next().is_some()));
        Ok(entries)
    }

    /// Says what in a submodule exists only there, if anything does.
    pub(crate) fn unsaved_in(&self, path: &Path) -> Result<Option<&'static str>> {
        let folder = self.tree.folder().join(path);
        if !folder.join(".git").exists() {
            return Ok(Some("files, though it is not filled"));
        }
        let git = || self.git_at(&folder);
        if !git().args(["status", "--porcelain", "--ignore-submodules=none"]).line()?.is_empty() {
            return Ok(Some("edits"));
        }
        let commits =
            git().args(["rev-list", "-1", "HEAD", "--branches", "--not", "--remotes"]).line()?;
        let users = self.tree.origin.repository().join(path);
        let is_known = commits.is_empty() || self.has_commit(&users, &commits);
        Ok((!is_known).then_some("a commit that is nowhere else"))
    }

    pub(crate) fn must_have_nothing_in_submodules(&self) -> Result<()> {
        for Entry { path, .. } in self.filled_submodules()? {
            if let Some(what) = self.unsaved_in(&path)? {
                return Err(WorktreeError::InSubmodule { path, what, folder: self.tree.folder() });
            }
        }
        Ok(())
    }

    /// Of a repository inside another, git commits only a pointer, which leads nowhere unless
    /// `.gitmodules` says where to.
    pub(crate) fn must_have_no_stray_repository(&self) -> Result<()> {
        let fork_point = self.fork_point(&self.head()?)?;
        let mut staged = Change::list(self.git().args(["diff-index"]), ["--cached", &fork_point])?;
        staged.retain(Change::is_a_new_repository);
        let mut folders = self.untracked(Strays::LeftOut)?;
        folders.retain(|path| path.as_os_str().as_encoded_bytes().ends_with(b"/"));
        folders.extend(staged.iter().map(|change| change.path.clone()));
        if folders.is_empty() {
            return Ok(());
        }
        let modules = self.git().args(["config", "-z", "--file", ".gitmodules", "--get-regexp"]);
        let modules = modules.args([r"^submodule\..*\.path$"]).answer()?;
        // Git would trust the config of a submodule that confined work had added.
        let modules = modules.filter(|_| !self.is_confined()).unwrap_or_default();
        let listed = || modules.split('\0').filter_map(|entry| Some(entry.split_once('\n')?.1));
        folders.retain(|folder| listed().all(|path| Path::new(path) != folder));
        if folders.is_empty() {
            return Ok(());
        }
        // A pointer that stayed in the index would go on hiding the files once their `.git` is gone.
        staged.retain(|change| folders.contains(&change.path));
        Self::undo_in_index(self.git(), &staged)?;
        let folders = Files::of(folders.iter().map(|folder| folder.components().as_path()));
        Err(WorktreeError::StrayRepository { folders, folder: self.tree.folder() })
    }

    fn fill_from(&self, top: &Path, sources: &[PathBuf]) -> Result<()> {
        for Entry { path, object, .. } in self.submodules_of(top)? {
            let folder = top.join(&path);
            let mut sources: Vec<_> = sources.iter().map(|source| source.join(&path)).collect();
            sources.retain(|source| source.join(".git").exists());
            let Some(first) = sources.first() else { continue };
            let git = || self.git_at(&folder).setting("protocol.file.allow=always");
            if !folder.join(".git").exists() {
                let clone = self.git_in(top).setting("protocol.file.allow=always");
                let clone =
                    clone.args(["clone", "--quiet", "--no-checkout", "--origin", "checkout"]);
                clone.path(first).path(&folder).run()?;
                let url =
                    self.git_at(first).args(["config", "--get", "remote.origin.url"]).answer()?;
                url.map(|url| git().args(["remote", "add", "--", "origin", &url]).run())
                    .transpose()?;
            }
            if !self.has_commit(&folder, &object) {
                let source = sources.iter().find(|source| self.has_commit(source, &object));
                let fetch = git().args(["fetch", "--quiet"]);
                match source {
                    Some(source) => fetch.path(source).args([&*object]).run()?,
                    None => fetch.args(["origin", &object]).run()?,
                }
            }
            git().args(["checkout", "--quiet", "--detach", &object]).run()?;
            git().args(["update-ref", "refs/remotes/checkout/recorded", &object]).run()?;
            self.fill_from(&folder, &sources)?;
        }
        Ok(())
    }

    fn submodules_of(&self, top: &Path) -> Result<Vec<Entry>> {
        if !top.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let mut entries = Entry::list(self.git_at(top))?;
        entries.retain(|entry| entry.is_a_repository && !entry.is_skipped);
        Ok(entries)
    }

    fn has_commit(&self, repository: &Path, commit: &str) -> bool {
        self.git_at(repository).args(["cat-file", "-e", commit]).bytes().is_ok()
    }
}
