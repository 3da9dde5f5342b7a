//! Files in a worktree that are no part of the task's work, though git does not ignore them.
//!
//! | Note | Lists |
//! |---|---|
//! | `made` | patterns for the files that the set-up made. `stages.sh` writes it |
//! | `left` | the untracked files as the last run left them. It is absent while a run is at work |
//! | `strays` | patterns for the files that appeared between two runs, as when someone tried the work |

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Files, Result, WorktreeError};
use crate::git::{join_paths, split_paths};
use crate::locked::LockedWorktree;
use crate::notes;

/// Whether files that appeared between runs count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strays {
    Shown,
    LeftOut,
}

impl LockedWorktree<'_> {
    /// A setting under which git ignores what is not work, as well as what the user has it ignore.
    pub(crate) fn excludes(&self, strays: Strays) -> Result<OsString> {
        let notes = self.tree.notes();
        let strays = (strays == Strays::LeftOut).then(|| notes.join("strays"));
        let mut patterns = Vec::new();
        for file in [self.users_excludes()?, Some(notes.join("made")), strays].iter().flatten() {
            patterns.extend(notes::bytes(file).unwrap_or_default().unwrap_or_default());
            patterns.push(b'\n');
        }
        let file = notes.join("exclude");
        fs::write(&file, patterns).map_err(WorktreeError::at(&file))?;
        Ok(OsString::from_iter(["core.excludesFile=".as_ref(), file.as_os_str()]))
    }

    pub(crate) fn users_excludes(&self) -> Result<Option<PathBuf>> {
        let set = self.git().args(["config", "--path", "--get", "core.excludesFile"]).answer()?;
        let variable =
            |name| self.tree.variables.get(name).filter(|it| !it.is_empty()).map(Path::new);
        let configs = variable("XDG_CONFIG_HOME").map(Path::to_owned);
        let configs = configs.or_else(|| Some(variable("HOME")?.join(".config")));
        Ok(set
            .map(|file| self.tree.folder().join(file))
            .or(configs.map(|it| it.join("git/ignore"))))
    }

    /// Lists the untracked files that may be work. A repository is listed as a folder.
    pub(crate) fn untracked(&self, strays: Strays) -> Result<Vec<PathBuf>> {
        let git = self.git().setting(self.excludes(strays)?);
        let mut files = git.args(["ls-files", "-z", "--others", "--exclude-standard"]).paths()?;
        files.retain(|file| !self.leads_to_the_checkout(file));
        Ok(files)
    }

    /// True for a link such as `ln -s "$DOGWATCH_REPO/node_modules"` makes.
    pub(crate) fn leads_to_the_checkout(&self, file: &Path) -> bool {
        let target = fs::read_link(self.tree.folder().join(file));
        target.is_ok_and(|target| target.is_absolute() && self.tree.place_of(target).is_some())
    }

    /// Lists the untracked files that no run has left.
    pub(crate) fn appeared(&self) -> Result<Vec<PathBuf>> {
        let left = notes::bytes(&self.tree.notes().join("left"))?.unwrap_or_default();
        let left = BTreeSet::from_iter(split_paths(&left));
        let mut files = self.untracked(Strays::Shown)?;
        files.retain(|file| !left.contains(file));
        Ok(files)
    }

    /// Keeps the files that have appeared since the last run out of the next one's commit, and returns them.
    pub(crate) fn note_strays(&self) -> Result<Vec<PathBuf>> {
        let left = self.tree.notes().join("left");
        if !left.exists() {
            return Ok(Vec::new());
        }
        let strays = self.appeared()?;
        let patterns: Vec<_> = strays.iter().flat_map(|file| pattern_for(file)).collect();
        notes::write_bytes(&left.with_file_name("strays"), &patterns)?;
        notes::remove(&left).map(|()| strays)
    }

    /// Says which of the set-up's files a run has changed, since nobody expects that to be left out.
    pub(crate) fn remark_on_made_files(&self) -> Option<String> {
        let written = |file: &Path| file.symlink_metadata().ok()?.modified().ok();
        let made = self.tree.notes().join("made");
        let set_up = written(&made)?;
        let list = self.git().args(["ls-files", "-z", "--others", "--ignored", "--exclude-from"]);
        let mut files = list.path(&made).paths().ok()?;
        files.retain(|file| written(&self.tree.folder().join(file)) > Some(set_up));
        let files = Some(Files::of(files)).filter(|files| !files.0.is_empty())?;
        Some(format!(
            "changes to files that the set-up made are not committed, unless `git add` names them: {files}"
        ))
    }

    /// Takes back the changes to tracked files of a set-up that did not reach its end.
    pub(crate) fn undo_unfinished_set_up(&self) -> Result<()> {
        let note = self.tree.notes().join("tracked-before");
        let Some(before) = notes::bytes(&note)? else { return Ok(()) };
        let before = String::from_utf8_lossy(&before);
        let source = format!("--source={}", before.lines().next().unwrap_or("HEAD"));
        // It answers "no" if nothing at all is tracked.
        self.git().args(["restore", &source, "--worktree", "--", "."]).answer()?;
        notes::remove(&note)
    }

    pub(crate) fn note_what_is_left(&self) -> Result<()> {
        let files = join_paths(&self.untracked(Strays::LeftOut)?);
        notes::write_bytes(&self.tree.notes().join("left"), &files)
    }
}

fn pattern_for(file: &Path) -> Vec<u8> {
    let escaped = file.as_os_str().as_bytes().iter().flat_map(|byte| match byte {
        b'\n' => vec![b'?'],
        b'[' | b'*' | b'?' | b'\\' | b' ' => vec![b'\\', *byte],
        _ => vec![*byte],
    });
    [b'/'].into_iter().chain(escaped).chain([b'\n']).collect()
}
