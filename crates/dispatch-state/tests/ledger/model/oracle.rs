//! The rules again, as plainly as they can be put: two lists, searched whole for every question.
//!
//! Where the ledger passes a change on from task to task, this lets the whole forest come to rest.

use dispatch_state::Status::*;
use dispatch_state::testing::TRANSIENT_RETRIES;
use dispatch_state::{FailureKind, Kind, Pause, RunEnd, RunId, Status, TaskId};

use super::operation::{Operation, RunWrite, Spec, TaskWrite};

const FAILURES: usize = 0;
const TRANSIENT_FAILURES: usize = 1;
const RECOVERIES: usize = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Oracle {
    tasks: Vec<Task>,
    runs: Vec<Run>,
    pauses: Vec<Pause>,
}

#[derive(Clone, Debug)]
pub(super) struct Task {
    spec: Spec,
    pub(super) status: Status,
    pub(super) succeeded: bool,
    /// Whether it is backing off, or its run will time out.
    pub(super) timed: bool,
    pub(super) counts: [u32; 3],
    pub(super) priority: i32,
    abandoned: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Run {
    task: TaskId,
    slot: Option<u32>,
    pub(super) end: Option<RunEnd>,
    pub(super) dead: bool,
}

/// `None` is a refusal, after which the oracle is to be thrown away.
type Allowed = Option<()>;

fn require(condition: bool) -> Allowed {
    condition.then_some(())
}

impl Oracle {
    pub(super) fn apply(&mut self, operation: &Operation) -> Allowed {
        match operation {
            Operation::Submit(spec) => self.submit(spec.clone(), 1)?,
            Operation::SubmitBatch(spec, count) => self.submit(spec.clone(), *count)?,
            Operation::OnTask(task, write) => self.write_task(*task, write)?,
            Operation::OnRun(run, write) => self.write_run(*run, write),
            Operation::Pause(pause) => self.pauses.push(pause.clone()),
            Operation::Resume(pause) => self.pauses.retain(|other| other != pause),
            Operation::PassAnHour => {
                for task in self.task_ids() {
                    let was_timed = std::mem::take(&mut self.task_mut(task).timed);
                    if let Some(run) = self.claim_holder(task).filter(|_| was_timed) {
                        self.end_with(run, Some(FailureKind::TimedOut));
                    }
                }
            }
            Operation::Housekeep => {}
        }
        self.come_to_rest();
        Some(())
    }

    pub(super) fn task(&self, task: TaskId) -> &Task {
        &self.tasks[task.get() as usize - 1]
    }

    pub(super) fn run(&self, run: RunId) -> &Run {
        &self.runs[run.get() as usize - 1]
    }

    pub(super) fn task_ids(&self) -> impl DoubleEndedIterator<Item = TaskId> + use<> {
        (1..=self.tasks.len() as u64).map(TaskId::new)
    }

    pub(super) fn run_ids(&self) -> impl DoubleEndedIterator<Item = RunId> + use<> {
        (1..=self.runs.len() as u64).map(RunId::new)
    }

    pub(super) fn runs_of(&self, task: TaskId) -> impl Iterator<Item = RunId> {
        self.run_ids().filter(move |run| self.run(*run).task == task)
    }

    pub(super) fn can_start(&self, id: TaskId) -> bool {
        let Task { spec, status, timed, .. } = self.task(id);
        *status == Todo
            && !timed
            && !self.has_live_run(id)
            && spec.after.iter().all(|other| matches!(self.task(*other).status, Done | Skipped))
            && !self.pauses.contains(&Pause::All)
            && !self.is_paused(Pause::Group, spec.group)
            && !self.is_paused(Pause::Agent, spec.agent)
    }

    fn submit(&mut self, mut spec: Spec, count: u64) -> Allowed {
        if spec.key.is_some() && self.tasks.iter().any(|task| task.spec.key == spec.key) {
            return Some(());
        }
        if let Some(parent) = spec.parent {
            require(self.is_open(parent))?;
            require(!spec.after.iter().any(|other| self.is_or_waits_for(*other, parent)))?;
            spec.group = spec.group.or(self.task(parent).spec.group);
        }
        let (succeeded, timed, abandoned) = (false, false, false);
        let task =
            Task { spec, status: Todo, succeeded, timed, counts: [0; 3], priority: 0, abandoned };
        self.tasks.extend(vec![task; count as usize]);
        Some(())
    }

    fn write_task(&mut self, id: TaskId, write: &TaskWrite) -> Allowed {
        let Task { status, succeeded, spec: Spec { kind, .. }, .. } = *self.task(id);
        let stranded = status == InProgress && !self.has_live_run(id);
        let childless = !self.has_open_child(id);
        let (allowed, to) = match *write {
            TaskWrite::Claim { agent, slot, lender } => return self.claim(id, agent, slot, lender),
            TaskWrite::Retry => return require(self.retry(id)?),
            TaskWrite::FailToStart(kind) => {
                return require(status == Todo).map(|()| self.fail(id, kind));
            }
            TaskWrite::Finish => {
                self.task_mut(id).succeeded = true;
                return require(kind == Kind::Workflow && status == InProgress && childless);
            }
            TaskWrite::SetPriority(priority) => {
                self.task_mut(id).priority = priority;
                return Some(());
            }
            TaskWrite::RaiseAlert | TaskWrite::SetMemo => return Some(()),
            TaskWrite::Cancel if status == Cancelled => return Some(()),
            TaskWrite::Move(to) if to == status => return Some(()),
            TaskWrite::Move(to) => (true, to),
            TaskWrite::Start if kind == Kind::Gate => (self.can_start(id), Review),
            TaskWrite::Start => {
                (kind == Kind::Workflow && (status == Blocked || self.can_start(id)), InProgress)
            }
            TaskWrite::Skip => (status == Todo, Skipped),
            TaskWrite::Block => (self.is_open(id) && status != Blocked, Blocked),
            TaskWrite::Cancel | TaskWrite::CallOff => (self.is_open(id), Cancelled),
            TaskWrite::Approve => (status == Review && childless, Done),
            TaskWrite::Reject => (status == Review, Blocked),
            TaskWrite::Recover => (stranded && !succeeded, Todo),
            TaskWrite::GiveUp => (stranded, Blocked),
        };
        require(allowed)?;
        self.set(id, to);
        require(!self.is_orphan(id))?;
        let task = self.task_mut(id);
        match write {
            TaskWrite::Move(InProgress) if !childless => {}
            TaskWrite::Move(Todo | InProgress) | TaskWrite::Start | TaskWrite::Reject => {
                task.succeeded = false;
            }
            TaskWrite::CallOff => task.abandoned = true,
            TaskWrite::Recover => task.counts[RECOVERIES] += 1,
            _ => {}
        }
        Some(())
    }

    fn write_run(&mut self, run: RunId, write: &RunWrite) {
        if self.run(run).end.is_none() {
            match *write {
                RunWrite::Report(failure) | RunWrite::Settle(failure) => {
                    self.end_with(run, failure)
                }
                RunWrite::Supersede => self.fence(run, RunEnd::Superseded),
                RunWrite::Lose | RunWrite::ConfirmDead => self.fence(run, RunEnd::Lost),
                RunWrite::Heartbeat | RunWrite::Adopt => {}
            }
        }
        self.run_mut(run).dead |= matches!(write, RunWrite::Settle(_) | RunWrite::ConfirmDead);
    }

    fn claim(
        &mut self,
        id: TaskId,
        agent: Option<&'static str>,
        slot: Option<u32>,
        lender: Option<RunId>,
    ) -> Allowed {
        require(!matches!(self.task(id).spec.kind, Kind::Workflow | Kind::Gate))?;
        require(self.can_start(id) && !self.is_paused(Pause::Agent, agent))?;
        let slot = lender.map_or(slot, |lender| self.run(lender).slot);
        if slot.is_some() {
            let occupant =
                self.run_ids().rfind(|run| self.run(*run).slot == slot && !self.run(*run).dead);
            require(occupant.is_none() || occupant == lender)?;
            let parent = |task: &TaskId| self.task(*task).spec.parent;
            let mut ancestors = std::iter::successors(parent(&id), parent);
            require(lender.is_none_or(|run| ancestors.any(|task| task == self.run(run).task)))?;
        }
        self.set(id, InProgress);
        self.runs.push(Run { task: id, slot, end: None, dead: false });
        let task = self.task_mut(id);
        task.timed = task.spec.timeout && task.spec.kind == Kind::External;
        Some(())
    }

    /// Whether anything was reopened.
    fn retry(&mut self, id: TaskId) -> Option<bool> {
        let Task { status, succeeded, timed, spec: Spec { kind, .. }, .. } = *self.task(id);
        let mut reopened = matches!(status, Blocked | Cancelled) || (status == Todo && timed);
        if reopened {
            self.set(id, if succeeded { InProgress } else { Todo });
            self.task_mut(id).counts = [0; 3];
            require(!self.is_orphan(id))?;
        }
        if (succeeded || kind == Kind::Workflow) && self.is_open(id) {
            for child in Vec::from_iter(self.children(id)) {
                if matches!(self.task(child).status, InProgress | Blocked)
                    || self.task(child).abandoned
                {
                    reopened |= self.retry(child)?;
                }
            }
        }
        Some(reopened)
    }

    fn end_with(&mut self, run: RunId, failure: Option<FailureKind>) {
        let task = self.run(run).task;
        self.fence(run, failure.map_or(RunEnd::Succeeded, |_| RunEnd::Failed));
        match failure {
            Some(kind) => self.fail(task, kind),
            None => self.task_mut(task).succeeded = true,
        }
    }

    fn fail(&mut self, id: TaskId, kind: FailureKind) {
        let (ladder, limit) = match kind {
            FailureKind::Structural => return self.set(id, Blocked),
            FailureKind::Transient => (TRANSIENT_FAILURES, TRANSIENT_RETRIES),
            _ => (FAILURES, self.task(id).spec.retries),
        };
        self.task_mut(id).counts[ladder] += 1;
        let again = self.task(id).counts[ladder] <= limit;
        self.set(id, if again { Todo } else { Blocked });
        self.task_mut(id).timed = again;
    }

    fn fence(&mut self, run: RunId, end: RunEnd) {
        let task = self.task_mut(self.run(run).task);
        task.timed = false;
        let dead = task.spec.kind == Kind::External;
        let run = self.run_mut(run);
        (run.end, run.dead) = (Some(end), dead);
    }

    fn set(&mut self, id: TaskId, status: Status) {
        if let Some(run) = self.claim_holder(id) {
            self.fence(run, RunEnd::Cancelled);
        }
        let task = self.task_mut(id);
        (task.status, task.timed, task.abandoned) = (status, false, false);
    }

    /// A parent is older than its children, so one pass down and one up are enough.
    fn come_to_rest(&mut self) {
        for id in self.task_ids() {
            if self.is_orphan(id) {
                self.set(id, Cancelled);
                self.task_mut(id).abandoned = true;
            }
        }
        for id in self.task_ids().rev() {
            let task = self.task(id);
            if task.succeeded && task.status == InProgress && !self.has_open_child(id) {
                self.set(id, if task.spec.review { Review } else { Done });
            }
        }
    }

    fn is_or_waits_for(&self, task: TaskId, target: TaskId) -> bool {
        let mut awaited = self.task(task).spec.after.iter().copied().chain(self.children(task));
        task == target || awaited.any(|other| self.is_or_waits_for(other, target))
    }

    fn is_open(&self, task: TaskId) -> bool {
        !matches!(self.task(task).status, Done | Cancelled | Skipped)
    }

    fn is_orphan(&self, task: TaskId) -> bool {
        self.is_open(task)
            && self.task(task).spec.parent.is_some_and(|parent| !self.is_open(parent))
    }

    fn is_paused(&self, pause: fn(String) -> Pause, name: Option<&str>) -> bool {
        name.is_some_and(|name| self.pauses.contains(&pause(name.into())))
    }

    fn children(&self, parent: TaskId) -> impl Iterator<Item = TaskId> {
        self.task_ids().filter(move |task| self.task(*task).spec.parent == Some(parent))
    }

    fn has_open_child(&self, parent: TaskId) -> bool {
        self.children(parent).any(|child| self.is_open(child))
    }

    pub(super) fn has_live_run(&self, task: TaskId) -> bool {
        self.runs_of(task).any(|run| !self.run(run).dead)
    }

    fn claim_holder(&self, task: TaskId) -> Option<RunId> {
        self.runs_of(task).find(|run| self.run(*run).end.is_none())
    }

    fn task_mut(&mut self, task: TaskId) -> &mut Task {
        &mut self.tasks[task.get() as usize - 1]
    }

    fn run_mut(&mut self, run: RunId) -> &mut Run {
        &mut self.runs[run.get() as usize - 1]
    }
}
