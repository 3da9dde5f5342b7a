//! A scratch repository on `main`, and a home for its worktrees.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dispatch_state::{Failure, FailureKind, Reason, Run, TaskId, Workspace};
use runtime::testing::FakeRuntime;
use runtime::{Command, Launch, Probe, Runtime, Stop, Supervisor};
use tempfile::TempDir;
use worktrees::{Origin, Worktree, WorktreeRuntime, Worktrees};

pub(crate) struct Rig {
    pub(crate) root: PathBuf,
    pub(crate) repository: PathBuf,
    pub(crate) worktrees: Worktrees,
    pub(crate) commands: FakeRuntime,
    pub(crate) runtime: WorktreeRuntime,
    pub(crate) origin: Origin,
    runs: Cell<u64>,
    _scratch: TempDir,
}

impl Rig {
    /// Its paths hold what a careless command line would trip over.
    pub(crate) fn new() -> Self {
        let scratch = tempfile::Builder::new().prefix("a b:'$é").tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        sh(
            &root,
            "git init -qb main project && cd project
             git config user.name Tester && git config user.email tester@example.com
             mkdir src && seq 9 > src/numbers && echo one > a && echo one > b
             echo '*.log' > .gitignore && git add . && git commit -qm First",
        );
        let (repository, worktrees) = (root.join("project"), Worktrees::new(root.join("trees")));
        let (commands, origin) = (FakeRuntime::new(), Origin::discover(&repository).unwrap());
        let runtime = WorktreeRuntime::new(Arc::new(commands.clone()), worktrees.clone());
        let runs = Cell::new(0);
        Self { root, repository, worktrees, commands, runtime, origin, runs, _scratch: scratch }
    }

    /// Another daemon's runtime, on the same home.
    pub(crate) fn rival(&self) -> WorktreeRuntime {
        WorktreeRuntime::new(Arc::new(self.commands.clone()), self.worktrees.clone())
    }

    /// A shell line in the user's checkout.
    #[track_caller]
    pub(crate) fn user(&self, line: &str) -> String {
        sh(&self.repository, line)
    }

    /// A shell line in a task's worktree.
    #[track_caller]
    pub(crate) fn inside(&self, task: u64, line: &str) -> String {
        sh(&self.tree(task).folder(), line)
    }

    /// All that the user could lose: files, index, HEAD and stash.
    pub(crate) fn checkout(&self) -> String {
        self.user(
            "find . -name .git -prune -o -type f -exec cksum {} + | sort
             git ls-files -s; git rev-parse HEAD; cat .git/HEAD; git stash list",
        )
    }

    pub(crate) fn tree(&self, task: u64) -> Worktree {
        self.worktrees.of(&self.workspace(task)).unwrap()
    }

    pub(crate) fn workspace(&self, task: u64) -> Workspace {
        Workspace::new(TaskId::new(task), self.origin.to_description())
    }

    pub(crate) fn claim(&self, task: u64) -> Launch {
        self.runs.set(self.runs.get() + 1);
        let mut run = dispatch_state::testing::run(self.runs.get());
        run.workspace = Some(TaskId::new(task));
        let mut launch = Launch::new(run, Command::new(["true"]).to_payload());
        (launch.workspace, launch.title) = (Some(self.workspace(task)), format!("Work {task}"));
        launch
    }

    pub(crate) fn claim_merge(&self, task: u64) -> Launch {
        let mut launch = self.claim(task);
        launch.run.merges = true;
        launch
    }

    pub(crate) fn claim_repair(&self, task: u64) -> Launch {
        let mut launch = self.claim(task);
        launch.briefing.feedback =
            Some(Reason::MergeFailed(Failure::new(FailureKind::MergeConflict, "a conflict")));
        launch
    }

    pub(crate) async fn start(&self, launch: Launch) -> Launch {
        self.runtime.launch(launch.clone()).await.unwrap();
        launch
    }

    /// The command exits with 0. Gives what the run counts as.
    pub(crate) async fn finish(&self, launch: &Launch) -> Result<(), Failure> {
        self.commands.exit(launch.run.id, Ok(None));
        assert_eq!(self.runtime.probe(&launch.run).await, Probe::Finishing);
        let stop = self.runtime.stop(&finishing(&launch.run)).await;
        let Stop::Dead(Some(exit)) = stop else { panic!("an exited run stops as {stop:?}") };
        self.runtime.forget(&launch.run).await;
        exit.result.map(drop)
    }

    pub(crate) async fn try_work(&self, task: u64, line: &str) -> Result<(), Failure> {
        let launch = self.start(self.claim(task)).await;
        self.inside(task, line);
        self.finish(&launch).await
    }

    pub(crate) async fn work(&self, task: u64, line: &str) {
        self.try_work(task, line).await.unwrap();
    }

    pub(crate) async fn merge(&self, task: u64) -> Result<(), Failure> {
        let launch = self.claim_merge(task);
        self.runtime.launch(launch.clone()).await?;
        self.finish(&launch).await
    }

    /// Task 1 and `main` have each changed the file `a`.
    pub(crate) async fn with_conflict() -> Self {
        let rig = Self::new();
        rig.work(1, "echo task > a; echo new > new").await;
        rig.user("echo user > a; git commit -qam Second");
        rig
    }
}

/// The run's row once the ledger holds the intent to finish it.
pub(crate) fn finishing(run: &Run) -> Run {
    let mut run = run.clone();
    run.finishing = true;
    run
}

#[track_caller]
pub(crate) fn sh(folder: &Path, line: &str) -> String {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-ec", line]).current_dir(folder).env_clear();
    shell.env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    let output = shell.env("GIT_EDITOR", ":").output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

#[track_caller]
pub(crate) fn assert_fails(outcome: Result<(), Failure>, kind: FailureKind, words: &str) {
    let failure = outcome.unwrap_err();
    assert!(failure.kind == kind && failure.to_string().contains(words), "{failure:?}");
}
