//! Who makes a request, and how far they reach.

use dispatch_state::{Refusal, Run, TaskId, View};
use topology::CheckedWorkflow;

use crate::error::Result;
use crate::{Service, ServiceError, Submission, Work};

/// Who makes a request: an operator, who may do anything, or a run.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Caller {
    /// The run whose token the request bears. It confines the request to that run's task.
    run: Option<Run>,
    /// The run that the request comes from, by its token or else by its process.
    acting: Option<Run>,
}

impl Caller {
    pub(crate) const OPERATOR: Self = Self { run: None, acting: None };

    /// Makes a caller of the run whose token a request bears, if that run still holds its claim.
    /// Without a token, the request may still come from a process `inside` a run.
    pub fn new(run: Option<Run>, inside: Option<Run>) -> Result<Self> {
        run.iter().try_for_each(must_hold_its_claim)?;
        Ok(Self { acting: run.clone().or(inside), run })
    }

    /// The run that the request comes from. For one that only reads, a run is known by its token alone.
    pub(crate) fn acting_run(&self) -> Option<&Run> {
        self.acting.as_ref()
    }

    pub(crate) fn remote_run(&self) -> Option<&Run> {
        self.run.as_ref().filter(|run| run.is_remote())
    }
}

impl Service {
    /// Refuses a request about a task that the caller does not reach. A run reaches its own task
    /// and that task's descendants, for as long as it holds its claim. `None` stands for a request
    /// that is not confined to any task.
    #[doc(hidden)]
    pub fn must_reach(&self, caller: &Caller, task: Option<TaskId>) -> Result<()> {
        let Some(run) = &caller.run else { return Ok(()) };
        let view = self.snapshot()?;
        must_hold_its_claim(&view.run(run.id)?)?;
        if let Some(task) = task
            && (task == run.task || view.descends_from(task, run.task)?)
        {
            return Ok(());
        }
        let note = if task.is_none() { "; this request needs the operator's" } else { "" };
        Err(ServiceError::OutOfReach(format!(
            "this token reaches only task {} and its descendants{note}",
            run.task
        )))
    }

    /// Finds the run that a process of this machine is inside.
    #[doc(hidden)]
    pub fn run_of_process(&self, pid: i32) -> Result<Option<Run>> {
        let Some((run, key)) = self.logs.as_ref().and_then(|runs| runs.run_of_process(pid)) else {
            return Ok(None);
        };
        // The folder may be that of a ledger which was replaced.
        Ok(self.snapshot()?.run(run).ok().filter(|run| run.key() == key))
    }

    /// Keeps what a remote run adds on the cluster. Whoever can read the cluster's jobs has that run's
    /// token, and must not gain a way to run commands on this machine, or to read more variables.
    pub(crate) fn confine(
        &self,
        new: &mut Submission,
        workflow: Option<&CheckedWorkflow>,
        run: &Run,
    ) -> Result<()> {
        if !matches!(new.work, Work::External(_)) && new.pool.is_none() {
            new.pool.clone_from(&run.pool);
        }
        let settings = self.dispatcher.settings();
        let of_steps = workflow.iter().flat_map(|workflow| workflow.pools());
        let pools: Vec<_> = of_steps.chain(new.pool.as_deref()).collect();
        if let Some(pool) = pools.iter().find(|pool| !settings.is_remote(Some(pool))) {
            return Err(not_on_a_cluster(&format!(
                "add tasks to pool `{pool}`, which is not on one"
            )));
        }
        // Another pool may pass on more of the inherited environment than the run itself was given.
        if pools.iter().any(|pool| Some(*pool) != run.pool.as_deref()) {
            new.env.get_or_insert_default();
        }
        Ok(())
    }
}

pub(crate) fn not_on_a_cluster(action: &str) -> ServiceError {
    ServiceError::OutOfReach(format!("a run on a cluster cannot {action}"))
}

fn must_hold_its_claim(run: &Run) -> Result<(), Refusal> {
    run.end.map_or(Ok(()), |end| Err(Refusal::run_ended(run.id, end)))
}
