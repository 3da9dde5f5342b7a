//! What the programs' streams have in common.

use std::time::Duration;

use dispatch_state::{Timestamp, Usage};

#[derive(Debug)]
pub(crate) enum Event {
    /// The session with this id has begun, or has been resumed.
    SessionStarted(String),
    /// A whole message.
    Message(String),
    /// The next part of a message.
    MessagePart(String),
    /// The parts that follow are of another message.
    MessageBegun,
    /// What a person has said to the agent, or has answered.
    Told(String),
    /// What the agent asks a person.
    Asked(String),
    /// Reasoning, or the words of a subagent: worth showing, but never the answer.
    Reasoning(String),
    ToolCalled {
        id: String,
        what: String,
        /// Of all its arguments, unless the program does not give them all.
        digest: Option<u64>,
    },
    ToolReturned {
        id: String,
        output: String,
        failed: bool,
    },
    /// A subagent or a command has started, which may outlast the turn and begin another.
    BackgroundStarted(String),
    BackgroundEnded {
        id: String,
        was_cut: bool,
    },
    /// Whether the program has more to do, whatever it has said of its turn.
    Busy(bool),
    UsageReport(UsageReport),
    /// Any other sign of work.
    OtherProgress,
    /// A warning, or any line that is no event.
    Notice(String),
    /// The agent was not permitted to make this tool call.
    Denied(String),
    /// A request has failed, and the program tries again.
    Retrying(String),
    /// Something about a failure that may follow. Any later work makes it void.
    FailureHint(Fault),
    /// A failure that stands unless work follows, even if the turn is then said to have ended well.
    Error(Fault),
    /// The same, unless the model had the last word.
    ErrorUnlessAnswered(Fault),
    /// The turn has ended well. Without an answer here, that is the last message.
    Finished(Option<String>),
    Failed(Fault),
    /// A line that was too long to read.
    Overlong,
}

#[derive(Debug)]
pub(crate) enum UsageReport {
    /// By the model's response with this id. It may be told again, with later figures.
    Response(String, Usage),
    /// By one turn.
    Turn(Usage),
    /// By the session since it first began.
    Session(Usage),
    /// The cost of this many tokens. Only they show whether it counts from this run's start or from
    /// the session's.
    Cost { micros: u64, tokens: Option<u64> },
}

/// What a program says of a failure.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fault {
    pub(crate) message: String,
    /// In a diagnosis this outranks `http_status`, which outranks `message`.
    pub(crate) category: Option<Category>,
    pub(crate) http_status: Option<u64>,
    pub(crate) resets_at: Option<Timestamp>,
    pub(crate) retry_after: Option<Duration>,
}

/// What kind of thing has gone wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Category {
    Limit,
    Overloaded,
    NoCredit,
    Credentials,
    UnknownModel,
    Overflow,
    /// The model or its provider will not do this work.
    Refusal,
    /// The provider finds this request malformed.
    BadRequest,
    /// The program's own settings or arguments are wrong.
    Settings,
    /// A limit that its user has set, as on turns.
    OwnLimit,
    /// The agent's `task_tokens` or `task_cost`.
    TaskBudget,
    /// The program has found a loop itself.
    Loop,
    /// It took the prompt for a command of its own.
    LocalCommand,
    /// It ended its turn, but cut work short that it had started.
    WorkCutShort,
    /// It has broken the Agent Client Protocol.
    Protocol,
    /// Its process has gone.
    Died,
}

impl Event {
    /// Whether the event shows progress, so that a stuck program could not be giving it.
    pub(crate) fn is_progress(&self) -> bool {
        !matches!(
            self,
            Self::Busy(_)
                | Self::Notice(_)
                | Self::Denied(_)
                | Self::Retrying(_)
                | Self::FailureHint(_)
                | Self::Error(_)
        )
    }

    /// Stands in for an event that this version does not know. It counts as progress unless its
    /// name suggests chatter.
    pub(crate) fn unknown(name: &str) -> Option<Self> {
        const CHATTER: [&str; 9] = [
            "retry",
            "reconnect",
            "error",
            "warning",
            "alive",
            "heartbeat",
            "ping",
            "status",
            "limit",
        ];
        (!CHATTER.iter().any(|word| name.contains(word))).then_some(Self::OtherProgress)
    }
}

impl Fault {
    pub(crate) fn with_message(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub(crate) fn of(category: Category, message: impl Into<String>) -> Self {
        Self { category: Some(category), ..Self::with_message(message) }
    }

    /// Fills what this lacks from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            message: if self.message.is_empty() { other.message } else { self.message },
            category: self.category.or(other.category),
            retry_after: self.retry_after.or(other.retry_after),
            http_status: self.http_status.or(other.http_status),
            resets_at: self.resets_at.or(other.resets_at),
        }
    }
}
