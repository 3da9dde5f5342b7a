//! How a command ends.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use server::api::{Outcome, Problem};
use service::ServiceError;
use topology::definition::Problems;

pub(crate) type Result<T = Exit, E = Error> = std::result::Result<T, E>;

/// The exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Fine = 0,
    Failed = 1,
    BadUsage = 2,
    InReview = 3,
    TimedOut = 124,
    /// As a shell reports SIGINT.
    Interrupted = 130,
    /// As a shell reports SIGPIPE.
    ReaderLeft = 141,
}

/// Why a command could not do its job.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// A bad flag or file.
    #[error("{0}")]
    Usage(String),
    /// A workflow's files are wrong.
    #[error(transparent)]
    Workflow(#[from] Problems),
    /// The daemon said no.
    #[error("{}", problem.message)]
    Refused { status: http_client::StatusCode, problem: Problem },
    /// There is no daemon to ask.
    #[error("{0}")]
    Unreachable(String),
    /// The ledger is too damaged to open.
    #[error("{0}")]
    Damaged(String),
    /// Something on this machine failed.
    #[error("{0}")]
    Failed(String),
    /// Whoever read standard output has had enough, which is no fault.
    #[error("standard output was closed")]
    ReaderLeft,
}

impl Error {
    pub(crate) const BAD_USAGE: &str = "bad_usage";

    /// For `map_err`: says what could not be done, then why.
    pub(crate) fn cannot<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::Failed(format!("cannot {action}: {cause}"))
    }

    pub(crate) fn from_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderLeft,
            _ => Self::cannot("write the output")(error),
        }
    }

    pub(crate) fn code(&self) -> &str {
        match self {
            Self::Usage(_) => Self::BAD_USAGE,
            Self::Workflow(_) => Problem::BAD_WORKFLOW,
            Self::Refused { problem, .. } => &problem.code,
            Self::Damaged(_) => Problem::DAMAGED,
            Self::Unreachable(_) => "no_daemon",
            Self::Failed(_) | Self::ReaderLeft => "failed",
        }
    }

    pub(crate) fn exit(&self) -> Exit {
        match self {
            Self::Usage(_) | Self::Workflow(_) => Exit::BadUsage,
            Self::Refused { status, .. } if matches!(status.as_u16(), 400 | 413) => Exit::BadUsage,
            Self::Refused { .. } | Self::Unreachable(_) | Self::Damaged(_) | Self::Failed(_) => {
                Exit::Failed
            }
            Self::ReaderLeft => Exit::Fine,
        }
    }
}

impl From<ServiceError> for Error {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Invalid(_) => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl Exit {
    /// This exit, even if nobody stayed to read the report of it.
    pub(crate) fn after(self, report: Result<()>) -> Result {
        match report {
            Ok(()) | Err(Error::ReaderLeft) => Ok(self),
            Err(error) => Err(error),
        }
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Fine,
            Outcome::Review => Self::InReview,
            Outcome::TimedOut => Self::TimedOut,
            Outcome::Failed => Self::Failed,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
