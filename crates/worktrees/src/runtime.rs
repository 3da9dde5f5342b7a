//! The runtime that puts commands in their tasks' worktrees.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use async_trait::async_trait;
use dispatch_state::{Exit, Failure, FailureKind, Run, RunEnd, TaskId};
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use tokio::task::{JoinError, spawn_blocking};

use crate::Worktrees;

type Turn = tokio::sync::Mutex<()>;

/// Runs each command that has a workspace in its worktree, on another runtime, and commits the work
/// of those that succeed. Other runs pass straight through.
///
/// A run that [merges](Run::merges) gets the work rebased first, and its success moves the base
/// branch to the commit that it ran on.
///
/// A probe never commits or merges. It answers [`Probe::Finishing`], and the work is done by the
/// [`stop`](Supervisor::stop) that recovery calls once the ledger holds the intent.
pub struct WorktreeRuntime {
    commands: Arc<dyn Runtime>,
    worktrees: Worktrees,
    turns: Mutex<HashMap<TaskId, Weak<Turn>>>,
}

impl WorktreeRuntime {
    /// Runs on `commands`, which must see the same files as this process.
    pub fn new(commands: Arc<dyn Runtime>, worktrees: Worktrees) -> Self {
        Self { commands, worktrees, turns: Mutex::default() }
    }

    /// Works off the async threads, to the end even if the caller is dropped. Callers queue here,
    /// and not at the lock file, so that one who gives up and asks again ties up no thread.
    async fn in_turn<T: Send + 'static>(
        &self,
        owner: TaskId,
        work: impl FnOnce(&Worktrees) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let (turn, worktrees) = (self.turn(owner).lock_owned().await, self.worktrees.clone());
        spawn_blocking(move || {
            let _turn = turn;
            work(&worktrees)
        })
        .await
    }

    fn turn(&self, owner: TaskId) -> Arc<Turn> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&owner).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(owner, Arc::downgrade(&turn));
        turn
    }

    /// Notes what a dead merge's check left. This comes before the ledger records the death, so
    /// before anyone is told to edit the worktree.
    async fn survey(&self, run: &Run) {
        let Some(owner) = run.workspace.filter(|_| run.merges) else { return };
        let dead = run.clone();
        let surveyed = self.in_turn(owner, move |worktrees| worktrees.survey(owner, &dead)).await;
        if let Ok(Err(error)) = surveyed {
            logger::warn!(run = %run.id, "cannot note what the merge's check left: {error}");
        }
    }

    /// Commits or merges the run's work. The outer error says why the outcome is not known yet.
    async fn conclude(&self, owner: TaskId, run: &Run) -> Result<Result<(), Failure>, String> {
        let run = run.clone();
        let concluded = self.in_turn(owner, move |worktrees| worktrees.conclude(owner, &run)).await;
        concluded.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

#[async_trait]
impl Supervisor for WorktreeRuntime {
    async fn probe(&self, run: &Run) -> Probe {
        let holds_worktree = run.workspace.is_some() && run.end.is_none();
        match self.commands.probe(run).await {
            // Even a merge that failed has work left: noting the files that its check made.
            Probe::Exited(exit) if holds_worktree && (exit.is_success_of(run) || run.merges) => {
                Probe::Finishing
            }
            probe => probe,
        }
    }

    async fn stop(&self, run: &Run) -> Stop {
        let stop = self.commands.stop(run).await;
        let (Stop::Dead(exit), Some(owner)) = (&stop, run.workspace) else { return stop };
        self.survey(run).await;
        match (run.end, exit) {
            (None, Some(exit)) if run.finishing && exit.is_success_of(run) => {
                let dead = |outcome| Stop::Dead(Some(amended(exit.clone(), outcome)));
                self.conclude(owner, run).await.map_or_else(Stop::CannotTell, dead)
            }
            // Its success is recorded already, by `Txn::complete`.
            (Some(RunEnd::Succeeded), _) if !run.merges => match self.conclude(owner, run).await {
                Ok(outcome) => {
                    // The files stay, and a merge meets the same fault.
                    outcome.unwrap_or_else(|failure| logger::warn!(run = %run.id, "{failure}"));
                    stop
                }
                Err(why) => Stop::CannotTell(why),
            },
            // The exit of a run that was fenced does not count, so it must not commit or merge.
            _ => stop,
        }
    }
}

#[async_trait]
impl Runtime for WorktreeRuntime {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        let Some(workspace) = &launch.workspace else { return self.commands.launch(launch).await };
        let tree = (self.worktrees.of(workspace)).map_err(Failure::structural)?;
        // A late launch must not rebase under the run's successor.
        match self.commands.probe(&launch.run).await {
            Probe::NotStarted => {}
            Probe::CannotTell(why) => return Err(Failure::new(FailureKind::Transient, why)),
            _ => return Ok(()),
        }
        let begun = self.in_turn(tree.owner(), move |_| tree.begin(launch)).await;
        let launch = begun.map_err(Failure::transient)??;
        self.commands.launch(launch).await
    }

    async fn changed(&self, run: &Run) {
        self.commands.changed(run).await;
    }

    async fn forget(&self, run: &Run) {
        self.commands.forget(run).await;
        let Some(owner) = run.workspace else { return };
        let dead = run.clone();
        let forgotten = self.in_turn(owner, move |worktrees| worktrees.forget(owner, &dead)).await;
        if let Ok(Err(error)) = forgotten {
            logger::debug!(%error, "a run's note stays behind");
        }
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> std::io::Result<LogChunk> {
        self.commands.log(run, offset, limit).await
    }
}

fn amended(mut exit: Exit, outcome: Result<(), Failure>) -> Exit {
    outcome.unwrap_or_else(|failure| exit.cut_off(failure));
    exit
}
