//! Every public write, as data.

use dispatch_state::*;
use proptest::prelude::*;
use proptest::sample::select;

use super::oracle::Oracle;
use crate::rig::*;

/// Until an operation is [`aimed`](Self::aimed), its ids are arbitrary numbers.
#[derive(Clone, Debug)]
pub(super) enum Operation {
    Submit(Spec),
    SubmitBatch(Spec, u64),
    OnTask(TaskId, TaskWrite),
    OnRun(RunId, RunWrite),
    Pause(Pause),
    Resume(Pause),
    PassAnHour,
    /// The writes that must change nothing that the model knows of.
    Housekeep,
}

#[derive(Clone, Debug)]
pub(super) enum TaskWrite {
    Claim { agent: Option<&'static str>, slot: Option<u32>, lender: Option<RunId> },
    FailToStart(FailureKind),
    Start,
    Finish,
    Skip,
    Block,
    CallOff,
    Cancel,
    Retry,
    Move(Status),
    SetPriority(i32),
    Approve,
    Reject,
    Recover,
    GiveUp,
    RaiseAlert,
    SetMemo,
}

#[derive(Clone, Debug)]
pub(super) enum RunWrite {
    /// Through the token: success, or this failure.
    Report(Option<FailureKind>),
    Settle(Option<FailureKind>),
    Heartbeat,
    ConfirmDead,
    Supersede,
    Lose,
    Adopt,
}

#[derive(Clone, Debug)]
pub(super) struct Spec {
    pub(super) kind: Kind,
    pub(super) parent: Option<TaskId>,
    pub(super) after: Vec<TaskId>,
    pub(super) group: Option<&'static str>,
    pub(super) agent: Option<&'static str>,
    pub(super) key: Option<&'static str>,
    pub(super) retries: u32,
    pub(super) review: bool,
    pub(super) timeout: bool,
}

pub(super) fn operation() -> impl Strategy<Value = Operation> {
    let (group, agent) = (Pause::Group("a".into()), Pause::Agent("a".into()));
    let pause = || select(vec![Pause::All, group.clone(), agent.clone(), agent.clone()]);
    prop_oneof![
        5 => spec().prop_map(Operation::Submit),
        1 => (spec(), 1..3u64).prop_map(|(spec, count)| Operation::SubmitBatch(spec, count)),
        26 => (task(), task_write()).prop_map(|(task, write)| Operation::OnTask(task, write)),
        14 => (run(), run_write()).prop_map(|(run, write)| Operation::OnRun(run, write)),
        2 => pause().prop_map(Operation::Pause),
        3 => pause().prop_map(Operation::Resume),
        2 => Just(Operation::PassAnHour),
        2 => Just(Operation::Housekeep),
    ]
}

fn task() -> impl Strategy<Value = TaskId> {
    (0..600u64).prop_map(TaskId::new)
}

fn run() -> impl Strategy<Value = RunId> {
    (0..600u64).prop_map(RunId::new)
}

fn name() -> impl Strategy<Value = Option<&'static str>> {
    select(vec![None, None, None, Some("a"), Some("b")])
}

fn failure_kind() -> impl Strategy<Value = FailureKind> {
    select(vec![FailureKind::Failed, FailureKind::Transient, FailureKind::Structural])
}

fn spec() -> impl Strategy<Value = Spec> {
    use Kind::*;
    let kind =
        select(vec![Command, Command, Command, External, External, Workflow, Workflow, Gate]);
    let after = prop_oneof![2 => Just(vec![]), 1 => prop::collection::vec(task(), 1..3)];
    let policy = (0..2u32, prop::bool::weighted(0.25), any::<bool>());
    (kind, prop::option::of(task()), after, [name(), name(), name()], policy).prop_map(
        |(kind, parent, after, [group, agent, key], (retries, review, timeout))| Spec {
            kind,
            parent,
            after,
            group,
            agent,
            key,
            retries,
            review,
            timeout,
        },
    )
}

fn task_write() -> impl Strategy<Value = TaskWrite> {
    use TaskWrite::*;
    let claim = (name(), prop::option::of(0..2u32), prop::option::weighted(0.15, run()));
    let rare = vec![Skip, Block, CallOff, Cancel, Reject, GiveUp, RaiseAlert, SetMemo];
    prop_oneof![
        12 => claim.prop_map(|(agent, slot, lender)| Claim { agent, slot, lender }),
        10 => select(vec![Start, Finish, Retry, Retry, Approve, Recover]),
        5 => select(rare),
        3 => select(Status::ALL).prop_map(Move),
        2 => Just(Move(Status::Todo)),
        1 => failure_kind().prop_map(FailToStart),
        1 => (-1..2).prop_map(SetPriority),
    ]
}

fn run_write() -> impl Strategy<Value = RunWrite> {
    use RunWrite::*;
    prop_oneof![
        prop::option::weighted(0.4, failure_kind()).prop_map(Report),
        prop::option::weighted(0.4, failure_kind()).prop_map(Settle),
        select(vec![Heartbeat, ConfirmDead, Supersede, Lose, Adopt]),
    ]
}

impl Operation {
    /// Points its ids at tasks and runs that exist, mostly at those where it has something to do.
    pub(super) fn aimed(mut self, oracle: &Oracle) -> Option<Self> {
        let tasks = Vec::from_iter(oracle.task_ids());
        let runs = Vec::from_iter(oracle.run_ids());
        match &mut self {
            Self::Submit(spec) | Self::SubmitBatch(spec, _) => {
                let any = |task: &TaskId| pick(&tasks, task.get(), |_| true);
                spec.parent = spec.parent.as_ref().and_then(any);
                spec.after = spec.after.iter().filter_map(any).collect();
            }
            Self::OnTask(task, write) => {
                if let TaskWrite::Claim { lender, .. } = write {
                    *lender =
                        lender.and_then(|run| pick(&runs, run.get(), |run| !oracle.run(run).dead));
                }
                let allowed = |task| oracle.clone().apply(&Self::OnTask(task, write.clone()));
                // Tasks that are occupied are few, and are where the worst mistakes would be.
                *task = match task.get() % 3 {
                    0 => pick(&tasks, task.get() / 3, |task| oracle.has_live_run(task))?,
                    _ => pick(&tasks, task.get() / 3, |task| allowed(task).is_some())?,
                };
            }
            Self::OnRun(run, _) => *run = pick(&runs, run.get(), |run| !oracle.run(run).dead)?,
            _ => {}
        }
        Some(self)
    }

    /// The run whose token it carries.
    pub(super) fn reporter(&self) -> Option<RunId> {
        match self {
            Self::OnRun(run, RunWrite::Report(_) | RunWrite::Heartbeat) => Some(*run),
            _ => None,
        }
    }

    /// With `aborts`, a section that worked gives up at its end.
    pub(super) fn perform(&self, rig: &mut Rig, aborts: bool) -> Result<(), StateError> {
        let state = rig.state.clone();
        match self.clone() {
            Self::SubmitBatch(spec, count) => {
                let items = vec![BatchItem::new("item", text(4)); count as usize];
                rig.drive(state.submit_batch(spec.new_task(), items)).map(drop)
            }
            Self::OnRun(run, RunWrite::Heartbeat) => {
                rig.drive(state.heartbeat(rig.view().run(run)?.token)).map(drop)
            }
            operation => rig.attempt(move |txn| {
                operation.write(txn)?;
                if aborts { Err(StateError::Aborted("on purpose".into())) } else { Ok(()) }
            }),
        }
    }

    fn write(self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        match self {
            Self::Submit(spec) => txn.submit(spec.new_task()).map(drop),
            Self::SubmitBatch(..) => unreachable!("it takes the lock by itself"),
            Self::OnTask(task, write) => write.on(task, txn),
            Self::OnRun(run, write) => write.on(txn.run(run)?, txn),
            Self::Pause(pause) => txn.pause(pause).map(drop),
            Self::Resume(pause) => txn.resume(pause).map(drop),
            Self::PassAnHour => txn.catch_up().map(drop),
            Self::Housekeep => {
                txn.store_document(&text(9))?;
                txn.take_join()?;
                txn.catch_up()?;
                txn.lanes()?.iter().try_for_each(|lane| txn.next_ready(lane).map(drop))
            }
        }
    }
}

impl TaskWrite {
    fn on(self, task: TaskId, txn: &mut Txn<'_>) -> Result<(), StateError> {
        match self {
            Self::Claim { agent, slot, lender } => {
                let claim = agent.into_iter().fold(Claim::new(), Claim::agent);
                let claim = slot.into_iter().fold(claim, Claim::slot);
                let lender = lender.map(|lender| txn.run(lender)).transpose()?;
                txn.claim(task, lender.iter().fold(claim, Claim::borrowing_from)).map(drop)
            }
            Self::FailToStart(kind) => txn.fail_to_start(task, failure(kind)).map(drop),
            Self::Start => txn.start(task).map(drop),
            Self::Finish => txn.finish(task, Some(text(5))),
            Self::Skip => txn.skip(task).map(drop),
            Self::Block => txn.block(task, Reason::Operator).map(drop),
            Self::CallOff => txn.call_off(task, Reason::Abandoned { by: task }).map(drop),
            Self::Cancel => txn.cancel(task).map(drop),
            Self::Retry => txn.retry(task).map(drop),
            Self::Move(status) => txn.move_to(task, status).map(drop),
            Self::SetPriority(priority) => txn.set_priority(task, priority).map(drop),
            Self::Approve => txn.approve(task).map(drop),
            Self::Reject => txn.reject(task, "no").map(drop),
            Self::Recover => txn.recover(task, runless()).map(drop),
            Self::GiveUp => txn.give_up(task, Reason::Lost, runless()).map(drop),
            Self::RaiseAlert => txn.raise_alert(task, runless()).map(drop),
            Self::SetMemo => txn.set_memo(task, &text(6)),
        }
    }
}

impl RunWrite {
    fn on(self, run: Run, txn: &mut Txn<'_>) -> Result<(), StateError> {
        let output = Some(Json::from_text(txn.last_event().to_string()));
        match self {
            Self::Report(None) => txn.complete(run.token, output).map(drop),
            Self::Report(Some(kind)) => txn.fail(run.token, failure(kind)).map(drop),
            Self::Settle(kind) => {
                txn.settle(run.id, Exit::new(kind.map(failure).map_or(Ok(output), Err)))
            }
            Self::Heartbeat => unreachable!("it takes the lock by itself"),
            Self::ConfirmDead => txn.confirm_dead(run.id),
            Self::Supersede => txn.supersede(run.id, runless()).map(drop),
            Self::Lose => txn.lose(run.id).map(drop),
            Self::Adopt => txn.adopt(run.id),
        }
    }
}

impl Spec {
    fn new_task(&self) -> NewTask {
        let mut new = NewTask::new(self.kind, "task").retries(self.retries).review(self.review);
        new = self.parent.into_iter().fold(new, NewTask::parent);
        new = self.after.iter().copied().fold(new, NewTask::after);
        new = self.group.into_iter().fold(new, NewTask::group);
        new = self.key.into_iter().fold(new, NewTask::key);
        new = self.timeout.then_some(SECOND).into_iter().fold(new, NewTask::timeout);
        self.agent
            .map(|agent| Assignee::Agent(agent.into()))
            .into_iter()
            .fold(new, NewTask::assignee)
    }
}

/// Three times in four, one of those that are `apt`, if any is.
fn pick<Id: Copy>(ids: &[Id], number: u64, apt: impl Fn(Id) -> bool) -> Option<Id> {
    let apt = Vec::from_iter(ids.iter().copied().filter(|id| apt(*id)));
    let among = if number.is_multiple_of(4) || apt.is_empty() { ids } else { &apt };
    among.get((number as usize / 4).checked_rem(among.len())?).copied()
}
