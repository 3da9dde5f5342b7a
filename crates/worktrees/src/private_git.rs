//! The repository that a confined run sees in place of the real one.
//!
//! It is mounted where the worktree's `.git` points. It has a copy of the refs and the index, and reads the
//! real objects. The run may do with it as it likes, since no git of ours ever opens it: what it has
//! committed comes out as a bundle, which a stage writes inside.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use dispatch_state::TaskId;
use runtime::Mount;

use crate::error::{Result, WorktreeError};
use crate::git::{Git, join_paths};
use crate::index::{Change, copy_index};
use crate::locked::LockedWorktree;
use crate::notes;

/// The folder of a worktree's notes that holds its tasks' private repositories.
pub(crate) const PRIVATE: &str = "private-git";
/// `stages.sh` writes it.
const BUNDLE: &str = "dogwatch.bundle";
/// The private ref of the latest bundle's commit, whose other parents are the stash.
pub(crate) const STAGED: &str = "staged";
/// The settings that are copied. Others may hold secrets, as a remote's address can.
const COPIED: &str = concat!(
    r"^(user\.(name|email)|extensions\.objectformat|filter\.lfs\..*|hook\..*|",
    r"core\.(autocrlf|eol|filemode|hookspath|ignorecase|sparsecheckout|sparsecheckoutcone|symlinks|whitespace))$"
);

/// One private repository, and the note of the commit that it started from.
pub(crate) struct PrivateGit(PathBuf);

impl PrivateGit {
    pub(crate) fn at(place: PathBuf) -> Self {
        Self(place)
    }

    fn folder(&self) -> PathBuf {
        self.0.join("git")
    }

    /// True if a run has ended before it could bundle its commits, so that they are only in here.
    pub(crate) fn holds_unsaved_commits(&self) -> bool {
        self.folder().exists() && !self.has_a_bundle()
    }

    fn has_a_bundle(&self) -> bool {
        self.folder().join(BUNDLE).symlink_metadata().is_ok_and(|it| it.is_file())
    }

    fn start(&self) -> Result<Option<String>> {
        notes::read(&self.0.join("start"))
    }
}

impl LockedWorktree<'_> {
    pub(crate) fn private_git(&self, task: TaskId) -> PrivateGit {
        PrivateGit(self.tree.notes().join(PRIVATE).join(task.to_string()))
    }

    /// Readies a private repository for the checkout at `top`, and returns the commit that it starts from. An
    /// earlier run's stays while that commit does, so a retry finds its commits and its stash.
    pub(crate) fn mount_private_git(
        &self,
        private: &PrivateGit,
        top: &Path,
        mounts: &mut Vec<Mount>,
    ) -> Result<String> {
        let git = || self.git_at(top);
        let (head, real) = (
            git().args(["rev-parse", "HEAD"]).line()?,
            git().args(["rev-parse", "--absolute-git-dir"]).printed_path()?,
        );
        let shared = self.tree.origin.git_folder();
        let settings = Git::with_hooks(top, &self.tree.variables).pinned_to(top);
        let settings =
            settings.args(["config", "-z", "--get-regexp", COPIED]).answer()?.unwrap_or_default();
        if private.start()?.as_ref() != Some(&head) {
            let branch = git().args(["symbolic-ref", "--quiet", "HEAD"]).answer()?;
            let refs = git().args([
                "for-each-ref",
                "--format=%(objectname) %(refname)",
                "refs/heads",
                "refs/remotes",
                "refs/tags",
            ]);
            let (stash_ref, stash_log) = self.stash()?;
            let files = [
                (
                    "HEAD",
                    format!("{}\n", branch.map_or(head.clone(), |name| format!("ref: {name}")))
                        .into_bytes(),
                ),
                ("config", config(&settings).into_bytes()),
                ("packed-refs", [refs.bytes()?, stash_ref.into()].concat()),
                ("logs/refs/stash", stash_log.into()),
                (
                    "objects/info/alternates",
                    shared.join("objects").into_os_string().into_encoded_bytes(),
                ),
                ("info/exclude", self.all_excludes()?),
            ];
            notes::remove_folder(&private.0)?;
            lay_out(&private.folder(), files, &real, shared)
                .map_err(WorktreeError::at(&private.0))?;
            notes::write(&private.0.join("start"), &head)?;
        }
        // What an earlier run exported must not pass for this run's.
        let _ = fs::remove_file(private.folder().join(BUNDLE));
        let alternates =
            fs::read_to_string(shared.join("objects/info/alternates")).unwrap_or_default();
        let alternates = alternates.lines().map(PathBuf::from).filter(|it| it.is_absolute());
        let hooks = self.hook_files();
        mounts.extend(
            [shared.join("objects")]
                .into_iter()
                .chain(alternates)
                .chain(hooks)
                .map(|it| Mount::in_place(it, false)),
        );
        mounts.push(Mount {
            source: private.folder().into(),
            target: real.into(),
            is_writable: true,
        });
        Ok(head)
    }

    /// Brings a confined run's commits to the branch, and what it has staged to the index. Returns a
    /// remark if its commits must be kept aside. Its files then still get a commit of ours.
    pub(crate) fn take_in_commits(&self, task: TaskId) -> Result<Option<String>> {
        let (private, head) = (self.private_git(task), self.head()?);
        let Some(start) = private.start()?.filter(|_| private.has_a_bundle()) else {
            return Ok(None);
        };
        // An empty file says that it has nothing.
        let heads = self
            .repository()
            .args(["bundle", "unbundle"])
            .path(private.folder().join(BUNDLE))
            .line()
            .unwrap_or_default();
        let is_an_id = |id: &&str| id.len() >= 40 && id.bytes().all(|it| it.is_ascii_hexdigit());
        let Some(staged) = heads.split(' ').next().filter(is_an_id) else { return Ok(None) };
        if !self.is_fit_to_take_in(&start, staged).unwrap_or(false) {
            return Ok(Some("its own commits are left out, since one adds a submodule".into()));
        }
        let (tip, kept) = (
            self.commit_at(&format!("{staged}^"))?.unwrap_or(start.clone()),
            self.tree.private_ref(&format!("commits-{task}")),
        );
        self.update_refs(&format!("update {} {staged}\n", self.tree.private_ref(STAGED)))?;
        if head == start || head == tip {
            self.git().args(["update-ref", "HEAD", &tip, &head]).run()?;
            self.git().args(["read-tree", "--reset", staged]).run()?;
            return notes::write(&private.0.join("start"), &tip).map(|()| None);
        }
        // A run beside it has committed meanwhile. What it added stays work, even if git ignores it.
        let mut added = Change::list(self.repository().args(["diff-tree"]), [&start, staged])?;
        added.retain(|it| !it.was_a_file() && self.tree.folder().join(&it.path).is_file());
        if !added.is_empty() {
            let paths = join_paths(added.iter().map(|it| &it.path));
            self.git().input(paths).args(["update-index", "--add", "-z", "--stdin"]).run()?;
        }
        if tip == start {
            return Ok(None);
        }
        self.update_refs(&format!("update {kept} {tip}\n"))?;
        Ok(Some(format!(
            "a run beside it committed first, so its work is in one commit; `git log {kept}` has its own"
        )))
    }

    /// The stash that the latest run left, as a line of `packed-refs` and as its log.
    fn stash(&self) -> Result<(String, String)> {
        let staged = self.commit_at(&self.tree.private_ref(STAGED))?;
        let parents = staged
            .map(|it| self.repository().args(["rev-parse", &format!("{it}^@")]).line())
            .transpose()?
            .unwrap_or_default();
        let entries = Vec::from_iter(parents.lines().skip(1));
        let logged = |id: &&str| {
            format!(
                "{} {id} Dogwatch <dogwatch@localhost> 1 +0000\tOf an earlier run\n",
                "0".repeat(id.len())
            )
        };
        Ok((
            entries.first().map(|id| format!("{id} refs/stash\n")).unwrap_or_default(),
            entries.iter().rev().map(logged).collect(),
        ))
    }

    /// The repository's hooks, and what they need of the checkout: the files that they link to, and
    /// the folder above one such as husky's `.husky/_`.
    fn hook_files(&self) -> Vec<PathBuf> {
        let checkout = self.tree.origin.repository();
        let asked = Git::with_hooks(checkout, &self.tree.variables).args([
            "rev-parse",
            "--git-path",
            "hooks",
        ]);
        let Some(folder) =
            asked.printed_path().ok().map(|it| checkout.join(it)).filter(|it| it.is_dir())
        else {
            return Vec::new();
        };
        let hooks = fs::read_dir(&folder).into_iter().flatten().flatten().map(|it| it.path());
        let linked = hooks
            .filter(|it| it.is_symlink())
            .filter_map(|it| it.canonicalize().ok())
            .filter(|it| it.is_file());
        let whole = folder.parent().filter(|_| folder.ends_with("_")).unwrap_or(&folder);
        linked.chain([whole.to_owned()]).collect()
    }

    /// True if all its objects are there, and no commit adds a submodule, whose config git would trust.
    fn is_fit_to_take_in(&self, head: &str, staged: &str) -> Result<bool> {
        let range = format!("{head}..{staged}");
        self.repository()
            .args(["rev-list", "--objects", "--quiet", &range, &format!("{staged}^"), "--"])
            .bytes()?;
        let log = self.repository().args([
            "log",
            "--raw",
            "-m",
            "--root",
            "--no-renames",
            "--format=",
            "--no-show-signature",
        ]);
        let log = log.args(["--ignore-submodules=none", &range, "--"]).line()?;
        let adds_one =
            |line: &str| line.split(' ').nth(1) == Some("160000") && !line.starts_with(":160000");
        let changes = Change::list(self.repository().args(["diff-tree"]), [head, staged])?;
        Ok(!log.lines().any(adds_one) && !changes.iter().any(Change::is_a_new_repository))
    }

    /// Joins the user's patterns of ignored files with the repository's. The user's are in their
    /// home, which the run cannot see.
    fn all_excludes(&self) -> Result<Vec<u8>> {
        let users = self.users_excludes()?.filter(|file| !file.starts_with(self.tree.folder()));
        let files = users.into_iter().chain([self.tree.origin.git_folder().join("info/exclude")]);
        Ok(Vec::from_iter(files.filter_map(|file| fs::read(file).ok())).join(&b'\n'))
    }
}

fn lay_out(
    folder: &Path,
    files: [(&str, Vec<u8>); 6],
    real: &Path,
    shared: &Path,
) -> io::Result<()> {
    ["refs", "logs/refs", "info", "objects/info"]
        .iter()
        .try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
    files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))?;
    std::os::unix::fs::symlink(shared.join("hooks"), folder.join("hooks"))?;
    for file in fs::read_dir(real)?
        .flatten()
        .filter(|it| it.file_name().as_encoded_bytes().starts_with(b"sharedindex."))
    {
        fs::copy(file.path(), folder.join(file.file_name()))?;
    }
    for (from, name) in
        [(shared, "shallow"), (shared, "info/attributes"), (real, "info/sparse-checkout")]
    {
        if from.join(name).exists() {
            fs::copy(from.join(name), folder.join(name))?;
        }
    }
    copy_index(&real.join("index"), &folder.join("index"))
}

/// Writes what `git config -z` has listed as a config file.
fn config(settings: &str) -> String {
    let quoted = |text: &str| {
        format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    };
    let mut text = String::from(
        "[core]\nrepositoryformatversion = 1\n[gc]\nauto = 0\n[maintenance]\nauto = false\n",
    );
    text += "[user]\nname = Dogwatch\nemail = dogwatch@localhost\n";
    for entry in settings.split_terminator('\0') {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        let Some((section, name)) = key.rsplit_once('.') else { continue };
        let section = section
            .split_once('.')
            .map_or(section.into(), |(section, part)| format!("{section} {}", quoted(part)));
        text += &format!("[{section}]\n{name} = {}\n", quoted(value));
    }
    text
}
