//! What the programs' streams have in common.

use dispatch_state::{FailureKind, Timestamp, Usage};

#[derive(Debug)]
pub(crate) enum Event {
    /// The session with this id has begun, or has been resumed.
    SessionStarted(String),
    /// A whole message.
    Message(String),
    /// The next part of a message.
    MessagePart(String),
    /// Reasoning, or the words of a subagent: worth showing, but never the answer.
    Reasoning(String),
    ToolCalled {
        id: String,
        what: String,
    },
    ToolReturned {
        id: String,
        output: String,
        failed: bool,
    },
    /// A subagent has started, which may outlast the turn and begin another.
    SubagentStarted(String),
    SubagentEnded(String),
    UsageReport(UsageReport),
    /// Any other sign of work.
    OtherProgress,
    /// A warning, or any line that is no event.
    Notice(String),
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
    /// Its kind, if the program gives one.
    pub(crate) kind: Option<FailureKind>,
    pub(crate) http_status: Option<u64>,
    pub(crate) resets_at: Option<Timestamp>,
}

impl Event {
    /// Whether the event shows progress, so that a stuck program could not be giving it.
    pub(crate) fn is_progress(&self) -> bool {
        !matches!(self, Self::Notice(_) | Self::Retrying(_) | Self::FailureHint(_) | Self::Error(_))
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

    /// Fills what this lacks from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            message: if self.message.is_empty() { other.message } else { self.message },
            kind: self.kind.or(other.kind),
            http_status: self.http_status.or(other.http_status),
            resets_at: self.resets_at.or(other.resets_at),
        }
    }
}
