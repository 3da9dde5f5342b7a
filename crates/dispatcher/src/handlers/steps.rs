//! A job's durable calls. Each is found again by its name, and by how many calls of that name came before it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{
    Failure, Json, Kind, NewTask, Question, Run, StateError, StepKind, TaskId, Timestamp, Txn, View,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use topology::{NewWorkflow, Workflows};

use super::recording::{Begun, Entry, Underway, value_of};
use super::replay::Numbered;
use super::shared::{IN_A_STEP, run_is_over};
use super::waits::Wait;
use super::{Shared, outcome};
use crate::engine::Engine;
use crate::{DispatchError, Job, Request};

/// A child that a job has [spawned](Job::spawn), with the type of its output.
pub struct Child<Output = Value> {
    id: TaskId,
    name: String,
    output: PhantomData<fn() -> Output>,
}

/// A signal that a call has taken. It is put back unless the handler gets it.
struct TakenSignal {
    shared: Arc<Shared>,
    name: String,
    number: Option<u64>,
}

/// # Durable calls
///
/// Each of these fails if the run has lost its claim. If a recorded value no longer decodes, or a
/// limit is passed, the handler is dropped and its task is blocked with the call's name.
#[allow(clippy::missing_errors_doc)]
impl<State> Job<State> {
    /// Runs `work` and records its result, unless an earlier run has. The result is durable before
    /// this returns. If the process dies before that, the work runs again.
    ///
    /// `work` may not make durable calls itself. A failure is recorded too. If the handler then
    /// fails without making another call, the next run does the work again.
    pub fn step<T, Work>(
        &self,
        name: impl Into<String>,
        work: impl FnOnce() -> Work,
    ) -> impl Future<Output = Result<T, Failure>>
    where
        T: Serialize + DeserializeOwned,
        Work: Future<Output = Result<T, Failure>>,
    {
        let begun = self.begin(StepKind::Step, name);
        async move {
            let (call, record) = begun.turn().await?;
            if let Some(record) = record {
                return call.give(record).await;
            }
            call.store_races().await?;
            let working = IN_A_STEP.scope(call.shared().run.id, async { work().await });
            let outcome = match working.await.map(|value| serde_json::to_string(&value)) {
                Ok(Ok(json)) => Ok(Json::from_text(json)),
                Ok(Err(error)) => {
                    return Err(call.fault(format!("its result is not JSON: {error}")).await);
                }
                Err(failure) => Err(failure),
            };
            call.give(call.record((outcome, None)).await?).await
        }
    }

    /// Adds a child, once: a call to a handler, a command, a prompt, or any other task. It does not
    /// die with this process, and the job's task is not done before it is.
    pub fn spawn<T>(
        &self,
        name: impl Into<String>,
        request: impl Into<Request<T>>,
    ) -> impl Future<Output = Result<Child<T>, Failure>> {
        let begun = self.begin(StepKind::Spawn, name);
        let task = request.into().task.spawned_by(self.run().task);
        let name = begun.step.name.clone();
        async move { Ok(Child { id: add_task(begun, task).await?, name, output: PhantomData }) }
    }

    /// [Spawns](Self::spawn) a workflow.
    pub fn spawn_workflow(
        &self,
        name: impl Into<String>,
        workflow: NewWorkflow,
    ) -> impl Future<Output = Result<Child, Failure>> {
        let begun = self.begin(StepKind::Spawn, name);
        let name = begun.step.name.clone();
        let task = NewTask::new(Kind::Workflow, &name).spawned_by(self.run().task);
        let prepare = move |engine: &Engine| {
            let workflow =
                engine.admit_workflow(&task, workflow.validate(&engine.settings().names())?)?;
            let runtimes = engine.runtimes.clone();
            Ok(move |txn: &mut Txn<'_>, _: &Run| {
                Ok(runtimes.workflows.submit(txn, task.clone(), workflow.clone())?.id)
            })
        };
        async move { Ok(Child { id: add(begun, prepare).await?, name, output: PhantomData }) }
    }

    /// Adds a task that is no child, once. The job does not wait for it. With the job's own
    /// [`unique`](NewTask::unique) key, it takes that key over.
    pub fn submit(
        &self,
        name: impl Into<String>,
        task: impl Into<NewTask>,
    ) -> impl Future<Output = Result<TaskId, Failure>> {
        add_task(self.begin(StepKind::Submit, name), task.into())
    }

    /// Waits until a child is done, and gives its output. A child in review is waited for.
    ///
    /// A child that has used up its retries, or was cancelled, gives a failure, and the job can be
    /// done without it. If that failure ends the run, the next run tries the child again.
    pub fn join<T: DeserializeOwned>(
        &self,
        child: &Child<T>,
    ) -> impl Future<Output = Result<T, Failure>> + use<State, T> {
        join(self.begin(StepKind::Join, &child.name), child.id, Wait::Child)
    }

    /// Cancels a child, unless it has ended. The job can be done without it.
    pub fn cancel<T>(
        &self,
        child: &Child<T>,
    ) -> impl Future<Output = Result<(), Failure>> + use<State, T> {
        let (begun, child) = (self.begin(StepKind::Cancel, &child.name), child.id);
        async move {
            let cancel = move |txn: &mut Txn<'_>, run: &Run, workflows: &Workflows| {
                if !txn.task(child)?.status.has_ended() {
                    workflows.cancel(txn, child, Some(run.task))?;
                }
                txn.write_off(child).map(|()| (Ok(Json::default()), Some(child.get())))
            };
            let (call, record) = once(begun, cancel).await?;
            call.give(record).await
        }
    }

    /// Waits this long by the calendar, counted from when a run first got here.
    pub fn sleep(
        &self,
        name: impl Into<String>,
        duration: Duration,
    ) -> impl Future<Output = Result<(), Failure>> {
        sleep(self.begin(StepKind::Sleep, name), move |now| now + duration)
    }

    /// Waits until this time, or the one that a run gave when it first got here.
    pub fn sleep_until(
        &self,
        name: impl Into<String>,
        time: impl Into<Timestamp>,
    ) -> impl Future<Output = Result<(), Failure>> {
        let time = time.into();
        sleep(self.begin(StepKind::Sleep, name), move |_| time)
    }

    /// Asks a person, once, and waits for the [answer](crate::Dispatcher::answer). If the question
    /// is rejected or cancelled, that is a failure.
    pub fn ask(
        &self,
        name: impl Into<String>,
        question: impl Into<Question>,
    ) -> impl Future<Output = Result<String, Failure>> {
        let (asking, question) = (self.begin(StepKind::Ask, name), question.into());
        let answering = asking.followed_by(StepKind::Answer);
        let ask = move |txn: &mut Txn<'_>, run: &Run| {
            Ok(about(txn.ask(question.task().spawned_by(run.task), &question)?.id))
        };
        async move { join(answering, first_half(asking, ask).await?, Wait::Answer).await }
    }

    /// Takes the next [signal](crate::Dispatcher::signal) of this name, which may have come long
    /// before. If its data is not a `T`, that is a failure, and the signal is used up.
    pub fn signal<T: DeserializeOwned>(
        &self,
        name: impl Into<String>,
    ) -> impl Future<Output = Result<T, Failure>> {
        let begun = self.begin(StepKind::Signal, name);
        let (shared, name) = (self.shared.clone(), begun.step.name.clone());
        let mut taken = TakenSignal { shared, name, number: None };
        async move {
            let (call, mut record) = begun.turn().await?;
            taken.take(record.as_ref().and_then(|(_, record)| record.subject));
            loop {
                if let Some(record) = record {
                    taken.take(None);
                    return call.give(record).await;
                }
                call.wait(Wait::Signal(taken.name.clone())).await?;
                let Some((number, data)) = taken.take_next(&call) else { continue };
                let misfit = serde_json::from_str::<T>(data.as_str()).err();
                let misfit = misfit.map(|error| {
                    format!("signal `{}` has other data than expected: {error}", taken.name)
                });
                let outcome = misfit.map_or(Ok(data), |fault| Err(Failure::structural(fault)));
                record = Some(call.record((outcome, Some(number))).await?);
            }
        }
    }

    fn begin(&self, kind: StepKind, name: impl Into<String>) -> Begun {
        Begun::new(&self.shared, kind, name.into())
    }
}

impl<Output> Child<Output> {
    /// The child's task.
    pub fn id(&self) -> TaskId {
        self.id
    }
}

impl<Output> fmt::Debug for Child<Output> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").field("id", &self.id).field("name", &self.name).finish()
    }
}

impl TakenSignal {
    fn take(&mut self, number: Option<u64>) {
        self.number = number;
        number.inspect(|number| self.shared.lock().waits.take_signal(&self.name, *number));
    }

    fn take_next(&mut self, call: &Underway) -> Option<(u64, Json)> {
        let view = call.busy.witness.ledger.snapshot().ok()?;
        let mut inner = self.shared.lock();
        let next = inner.waits.next_signal(&view, self.shared.run.task, &self.name).ok()??;
        inner.waits.take_signal(&self.name, *self.number.insert(next.0));
        Some(next)
    }
}

impl Drop for TakenSignal {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.shared.lock().waits.return_signal(&self.name, number);
            self.shared.news.notify_one();
        }
    }
}

async fn add_task(begun: Begun, task: NewTask) -> Result<TaskId, Failure> {
    let prepare = |engine: &Engine| {
        engine.check(&task).map(|()| {
            move |txn: &mut Txn<'_>, run: &Run| Ok(txn.submit_from(run, task.clone())?.id)
        })
    };
    add(begun, prepare).await
}

/// Adds a task in the very section that records it, so that it is added once.
async fn add<Submit>(
    begun: Begun,
    prepare: impl FnOnce(&Engine) -> Result<Submit, DispatchError>,
) -> Result<TaskId, Failure>
where
    Submit: Fn(&mut Txn<'_>, &Run) -> Result<TaskId, StateError> + Send + Sync + 'static,
{
    let (call, record) = begun.turn().await?;
    if let Some(record) = record {
        return call.give(record).await;
    }
    let prepared = prepare(&*call.engine()?);
    let submit = match prepared {
        Ok(submit) => submit,
        Err(error) => return Err(call.fault(error).await),
    };
    let record = call.record_with(move |txn, run| Ok(Some(about(submit(txn, run)?)))).await?;
    call.give(record.ok_or_else(run_is_over)?).await
}

async fn join<T: DeserializeOwned>(
    begun: Begun,
    child: TaskId,
    wait: fn(TaskId) -> Wait,
) -> Result<T, Failure> {
    let (call, mut record) = begun.turn().await?;
    loop {
        match record {
            Some(record) if record.1.task() == Some(child) => return call.give(record).await,
            Some(_) => {
                return Err(call.fault("it is recorded for another child of that name").await);
            }
            None => call.wait(wait(child)).await?,
        }
        let name = call.step.name.clone();
        let read = move |txn: &mut Txn<'_>, run: &Run| {
            let row = txn.task(child)?;
            if row.parent != Some(run.task) {
                return Err(StateError::Aborted(format!("task {child} is another job's child")));
            }
            // It may have been retried since it was seen at rest.
            if !row.is_joinable() {
                return Ok(None);
            }
            let outcome = outcome::of_child(txn, &row, &name)?;
            txn.write_off(child)?;
            Ok(Some((outcome, Some(child.get()))))
        };
        record = call.record_with(read).await?;
    }
}

fn sleep(
    setting: Begun,
    end: impl Fn(Timestamp) -> Timestamp + Send + Sync + 'static,
) -> impl Future<Output = Result<(), Failure>> {
    let waking = setting.followed_by(StepKind::Wake);
    let set = move |txn: &mut Txn<'_>, _: &Run| {
        Ok((Ok(Json::from_text(end(txn.now().wall).as_millis().to_string())), None))
    };
    async move {
        let until = first_half(setting, set).await?;
        let (call, record) = waking.turn().await?;
        if let Some(record) = record {
            return call.give(record).await;
        }
        call.wait(Wait::Until(until)).await?;
        call.give_way().await?;
        call.give(call.record((Ok(Json::default()), None)).await?).await
    }
}

/// Does the part of a call whose outcome the handler never sees, and which so needs no turn to be replayed.
async fn first_half<T: DeserializeOwned>(
    begun: Begun,
    act: impl Fn(&mut Txn<'_>, &Run) -> Result<Entry, StateError> + Send + Sync + 'static,
) -> Result<T, Failure> {
    match &begun.record {
        Some((_, record)) => value_of(record),
        None => value_of(&once(begun, move |txn, run, _| act(txn, run)).await?.1.1),
    }
}

/// Carries out a call that is no more than one section, unless it has a record.
async fn once(
    begun: Begun,
    act: impl Fn(&mut Txn<'_>, &Run, &Workflows) -> Result<Entry, StateError> + Send + Sync + 'static,
) -> Result<(Underway, Numbered), Failure> {
    let (call, mut record) = begun.turn().await?;
    if record.is_none() {
        let runtimes = call.engine()?.runtimes.clone();
        record =
            call.record_with(move |txn, run| act(txn, run, &runtimes.workflows).map(Some)).await?;
    }
    Ok((call, record.ok_or_else(run_is_over)?))
}

fn about(task: TaskId) -> Entry {
    (Ok(Json::from_text(task.to_string())), Some(task.get()))
}
