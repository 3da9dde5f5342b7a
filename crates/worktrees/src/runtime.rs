//! The runtime that puts commands in their tasks' worktrees.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use async_trait::async_trait;
use dispatch_state::{Environment, Exit, Failure, FailureKind, Run, RunEnd, TaskId};
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use tokio::task::{JoinError, spawn_blocking};

use crate::Worktrees;
use crate::runs::Conclusion;

type Turn = tokio::sync::Mutex<()>;
type Environments = dyn Fn(&Run) -> Option<Environment> + Send + Sync;

/// Runs each command that has a workspace in its worktree, on another runtime, and commits the work
/// of those that succeed. Other runs pass straight through.
///
/// A run that [merges](Run::merges) runs in a checkout of its own, which holds the approved work on
/// top of the base. Its success lands exactly that commit.
///
/// A probe never commits or merges. It answers [`Probe::Finishing`], and the work is done by the
/// [`stop`](Supervisor::stop) that recovery calls once the ledger holds the intent.
pub struct WorktreeRuntime {
    commands: Arc<dyn Runtime>,
    worktrees: Worktrees,
    environments: Box<Environments>,
    turns: Mutex<HashMap<TaskId, Weak<Turn>>>,
}

impl WorktreeRuntime {
    /// Runs on `commands`, which must see the same files as this process.
    pub fn new(commands: Arc<dyn Runtime>, worktrees: Worktrees) -> Self {
        Self { commands, worktrees, environments: Box::new(|_| None), turns: Mutex::default() }
    }

    /// Says where to find a run's variables once it has ended, for the git that saves its work. They
    /// are not kept on disk. Without this, that git gets this process's.
    #[must_use]
    pub fn with_environments(
        self,
        of_run: impl Fn(&Run) -> Option<Environment> + Send + Sync + 'static,
    ) -> Self {
        Self { environments: Box::new(of_run), ..self }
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

    /// The error says why the outcome is not known yet.
    async fn conclude(&self, owner: TaskId, run: &Run, counts: bool) -> Result<Conclusion, String> {
        let variables = (self.environments)(run).unwrap_or_else(Environment::current);
        let run = run.clone();
        let work = move |worktrees: &Worktrees| worktrees.conclude(owner, &run, counts, variables);
        let concluded = self.in_turn(owner, work).await;
        concluded.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

#[async_trait]
impl Supervisor for WorktreeRuntime {
    async fn probe(&self, run: &Run) -> Probe {
        // Its check has passed, whatever has become of that record since.
        if run.is_landing() {
            return Probe::Finishing;
        }
        let holds_worktree = run.workspace.is_some() && run.end.is_none();
        match self.commands.probe(run).await {
            // Even work that failed has files to be noted or set aside.
            Probe::Exited(exit) if holds_worktree && (exit.is_success_of(run) || !run.merges) => {
                Probe::Finishing
            }
            probe => probe,
        }
    }

    async fn stop(&self, run: &Run) -> Stop {
        let stop = self.commands.stop(run).await;
        let (Stop::Dead(exit), Some(owner)) = (&stop, run.workspace) else { return stop };
        let mut exit = exit.clone().or_else(|| run.is_landing().then(|| Exit::new(Ok(None))));
        let counts = match (run.end, &exit) {
            (None, Some(exit)) if run.finishing => exit.is_success_of(run),
            // The ledger holds no intent yet.
            (None, _) => return stop,
            // Its success is recorded already, by `Txn::complete`. Any other end is a fence.
            (end, _) => end == Some(RunEnd::Succeeded) && !run.merges,
        };
        let Conclusion { failure, remarks } = match self.conclude(owner, run, counts).await {
            Ok(conclusion) => conclusion,
            Err(why) if counts => return Stop::CannotTell(why),
            Err(why) => Conclusion { failure: Some(Failure::failed(why)), remarks: Vec::new() },
        };
        if let Some(exit) = &mut exit {
            exit.notes.extend(remarks);
        }
        match (failure, &mut exit) {
            (Some(failure), Some(exit)) if counts && run.end.is_none() => exit.cut_off(failure),
            (Some(failure), _) => logger::debug!(run = %run.id, "{failure}"),
            (None, _) => {}
        }
        Stop::Dead(exit)
    }
}

#[async_trait]
impl Runtime for WorktreeRuntime {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        let Some(workspace) = &launch.workspace else { return self.commands.launch(launch).await };
        let tree = (self.worktrees.of(workspace)).map_err(Failure::structural)?;
        let tree = tree.with_environment(launch.environment.clone());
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
