//! Names for handlers that carry their types, so that a wrong name, input or output does not compile.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use dispatch_state::{Assignee, Failure, Kind, NewTask, TaskId};
use runtime::{Command, Prompt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Registry;
use crate::{Call, DispatchError, Dispatcher, Job};

/// A handler's name, with the types of its input and output. Make it a constant.
///
/// ```
/// use dispatcher::{DispatchState, Dispatcher, Failure, Handler, Handlers, Job};
///
/// const GREET: Handler<String, String> = Handler::new("greet");
///
/// async fn greet(job: Job<&'static str>, name: String) -> Result<String, Failure> {
///     Ok(format!("{}, {name}", job.state()))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let state = DispatchState::open(folder.path().join("ledger.redb"))?;
/// let handlers = Handlers::new("Hello").on(GREET, greet);
/// let dispatcher = Dispatcher::builder(state).handlers(handlers).try_start()?;
///
/// let ticket = dispatcher.enqueue(GREET.call(&"Ada".into())?).await?;
/// assert_eq!(dispatcher.result(ticket).await?, "Hello, Ada");
/// # Ok(()) }
/// ```
///
/// Another input does not compile:
///
/// ```compile_fail,E0308
/// # const GREET: dispatcher::Handler<String, String> = dispatcher::Handler::new("greet");
/// GREET.call(&7);
/// ```
pub struct Handler<Input, Output = ()> {
    name: &'static str,
    types: PhantomData<fn(Input) -> Output>,
}

/// Functions for [`Handler`]s, which share one value through [`Job::state`].
#[must_use]
pub struct Handlers<State = ()> {
    state: Arc<State>,
    pub(crate) registry: Registry,
}

/// A task to add, with the type of its output.
#[must_use]
pub struct Request<Output = Value> {
    pub(super) task: NewTask,
    output: PhantomData<fn() -> Output>,
}

/// A task that was [enqueued](Dispatcher::enqueue), with the type of its output.
#[non_exhaustive]
pub struct Ticket<Output> {
    /// The task.
    pub id: TaskId,
    /// False if its key was known, so that this is an earlier task.
    pub created: bool,
    output: PhantomData<fn() -> Output>,
}

impl<Input, Output> Handler<Input, Output> {
    /// Names a handler. Tasks are stored under this name, so keep it for as long as any is open.
    pub const fn new(name: &'static str) -> Self {
        Self { name, types: PhantomData }
    }

    /// Makes a request to run the handler with this input.
    ///
    /// # Errors
    /// When the input cannot be written as JSON.
    pub fn call(self, input: &Input) -> Result<Request<Output>, Failure>
    where
        Input: Serialize,
    {
        let unwritable = |error| format!("the input of `{}` is not JSON: {error}", self.name);
        let call = Call::new(self.name, input).map_err(unwritable).map_err(Failure::structural)?;
        Ok(Request::from(call).returning())
    }
}

impl<State: Send + Sync + 'static> Handlers<State> {
    /// Begins a set of handlers that share this value. Give `()` if they share nothing.
    pub fn new(state: State) -> Self {
        Self { state: Arc::new(state), registry: Registry::default() }
    }

    /// Runs `function` for each call to `handler`.
    pub fn on<Input, Output, Work>(
        mut self,
        handler: Handler<Input, Output>,
        function: impl Fn(Job<State>, Input) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned,
        Output: Serialize,
        Work: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        self.registry.add(handler.name.into(), self.state.clone(), function);
        self
    }
}

impl Request<String> {
    /// Makes a request for an agent, or for `team:NAME`. Its output is the agent's last message.
    pub fn prompt(agent: &str, prompt: &Prompt) -> Self {
        let title = prompt.text.trim().lines().next().unwrap_or_default();
        let task = NewTask::new(Kind::Prompt, title).payload(prompt.to_payload());
        Request::from(task.assignee(Assignee::from_address(agent))).returning()
    }

    /// Makes a request for a command whose output is what it prints to standard output.
    pub fn stdout_of(mut command: Command) -> Self {
        command.answers_on_stdout = true;
        Request::from(command).returning()
    }
}

impl<Output> Request<Output> {
    /// Sets the task's options, as in `.with(|task| task.retries(3))`.
    pub fn with(self, options: impl FnOnce(NewTask) -> NewTask) -> Self {
        Self { task: options(self.task), ..self }
    }

    /// Says that the task's output is of another type.
    pub fn returning<Other>(self) -> Request<Other> {
        Request { task: self.task, output: PhantomData }
    }
}

impl Dispatcher {
    /// [Submits](Self::submit) a request, and keeps the type of its output.
    ///
    /// # Errors
    /// As for `submit`.
    pub async fn enqueue<Output>(
        &self,
        request: Request<Output>,
    ) -> Result<Ticket<Output>, DispatchError> {
        let submitted = self.submit(request).await?;
        Ok(Ticket { id: submitted.id, created: submitted.created, output: PhantomData })
    }

    /// Waits for a task, and reads its [output](Self::output).
    ///
    /// # Errors
    /// As for `output`.
    pub async fn result<Output: DeserializeOwned>(
        &self,
        ticket: Ticket<Output>,
    ) -> Result<Output, DispatchError> {
        self.output(ticket.id).await
    }
}

impl From<NewTask> for Request {
    fn from(task: NewTask) -> Self {
        Self { task, output: PhantomData }
    }
}

impl From<Call> for Request {
    fn from(call: Call) -> Self {
        NewTask::from(call).into()
    }
}

impl From<Command> for Request {
    fn from(command: Command) -> Self {
        let words: Vec<_> =
            command.argv.iter().map(|it| it.as_os_str().to_string_lossy()).collect();
        NewTask::new(Kind::Command, words.join(" ")).payload(command.to_payload()).into()
    }
}

impl<Output> From<Request<Output>> for NewTask {
    fn from(request: Request<Output>) -> Self {
        request.task
    }
}

// These are not derived, since that would ask the same of the types, which they do not hold.
impl<Input, Output> Copy for Handler<Input, Output> {}

impl<Input, Output> Clone for Handler<Input, Output> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Output> Copy for Ticket<Output> {}

impl<Output> Clone for Ticket<Output> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Output> Clone for Request<Output> {
    fn clone(&self) -> Self {
        Self { task: self.task.clone(), output: PhantomData }
    }
}

impl<Output> fmt::Debug for Ticket<Output> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("id", &self.id).field("created", &self.created).finish()
    }
}
