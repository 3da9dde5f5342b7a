//! Routers that take time: what they are asked, and what becomes of their answers.

use async_trait::async_trait;
use dispatch_state::{
    Failure, FailureKind, Json, StateError, Task, TaskId, Txn, Usage, Version, View,
};

use crate::Team;

/// A router that may take its time, such as a program or a model.
#[async_trait]
pub trait SlowRouter: Send + Sync {
    /// Chooses one of the question's members. The call may be dropped.
    ///
    /// # Errors
    /// Any failure is transient: the task is routed again after a back-off, a few times.
    async fn pick(&self, question: &Question) -> Answer;

    /// Names the agent that it asks, if any. Each call then counts as one of that agent's runs: it
    /// obeys that agent's cap, pause, parking and budget.
    fn agent(&self) -> Option<&str> {
        None
    }
}

/// A [`SlowRouter`]'s choice, or its failure.
pub type Answer = Result<Pick, RouterError>;

/// A request to ask a slow router about one version of a task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inquiry {
    task: TaskId,
    version: Version,
    team: String,
}

/// The input to a [`SlowRouter`]: a task, and the members that could take it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question {
    /// The task to route.
    pub task: Task,
    /// The task's payload.
    pub payload: Json,
    /// The members to choose from.
    pub members: Vec<String>,
}

/// A router's choice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pick {
    /// The name of the chosen member.
    pub agent: String,
    /// The reason for the choice, which is shown to users.
    pub reason: String,
    /// What its [agent](SlowRouter::agent) has used.
    pub usage: Usage,
}

/// Why a router gave no choice.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", failure.message)]
#[non_exhaustive]
pub struct RouterError {
    /// How it failed. A usage limit parks the account of its [agent](SlowRouter::agent).
    pub failure: Box<Failure>,
    /// What that agent has used.
    pub usage: Usage,
}

/// What [`record`] did with an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recorded {
    /// The chosen agent was stored on the task.
    Picked,
    /// The router failed. The task backs off, or is blocked after too many such failures.
    Failed,
    /// The task changed while the router was thinking, so the answer was dropped.
    Stale,
}

/// Writes a slow router's answer into the caller's section. `team` is the team as it is now.
///
/// # Errors
/// Fails if the ledger does. A router's failure is an `Ok`, since it must be recorded.
pub fn record(
    txn: &mut Txn<'_>,
    inquiry: &Inquiry,
    team: &Team,
    answer: Answer,
) -> Result<Recorded, StateError> {
    // A pick writes the row too, so of two answers only the first gets past this.
    if txn.task(inquiry.task)?.version != inquiry.version {
        return Ok(Recorded::Stale);
    }
    let fault = match answer {
        Ok(pick) if team.members.contains(&pick.agent) => {
            return txn.assign(inquiry.task, &pick.agent, pick.reason).map(|_| Recorded::Picked);
        }
        Ok(pick) => format!("it picked {:?}, which is not a member", pick.agent),
        Err(error) => error.failure.message,
    };
    let failure = Failure::new(
        FailureKind::Transient,
        format!("the router of team `{}` failed: {fault}", inquiry.team),
    );
    txn.fail_to_start(inquiry.task, failure).map(|_| Recorded::Failed)
}

impl Inquiry {
    /// Returns the id of the task to route.
    pub fn task(&self) -> TaskId {
        self.task
    }

    /// Returns the name of the task's team.
    pub fn team(&self) -> &str {
        &self.team
    }

    /// Builds the question for the router. Returns `None` if the task has changed since the inquiry
    /// was made.
    ///
    /// # Errors
    /// Fails if the ledger cannot be read.
    pub fn question(&self, view: &impl View, team: &Team) -> Result<Option<Question>, StateError> {
        let task = view.task(self.task)?;
        if task.version != self.version {
            return Ok(None);
        }
        Ok(Some(Question {
            task,
            payload: view.payload(self.task)?,
            members: team.members.clone(),
        }))
    }

    pub(crate) fn about(task: &Task, team: &str) -> Self {
        Self { task: task.id, version: task.version, team: team.to_owned() }
    }
}

impl Pick {
    /// Creates a choice of this member, with its reason.
    pub fn new(agent: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { agent: agent.into(), reason: reason.into(), usage: Usage::default() }
    }
}

impl RouterError {
    /// Creates an error. The message says what the router did, as in "it exited with status 3".
    pub fn new(message: impl Into<String>) -> Self {
        Failure::failed(message.into()).into()
    }
}

impl From<Failure> for RouterError {
    fn from(failure: Failure) -> Self {
        Self { failure: Box::new(failure), usage: Usage::default() }
    }
}
