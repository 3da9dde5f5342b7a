//! Which status and code each failure gets.

use std::fmt::Display;
use std::io::ErrorKind;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use dispatch_state::{Refusal, StateError};
use dispatcher::DispatchError;
use service::ServiceError;
use topology::WorkflowError;
use worktrees::WorktreeError;

use crate::api::{ErrorBody, Problem};

/// A handler's JSON answer.
pub(crate) type Answer<T> = Result<Json<T>, ApiError>;

#[derive(Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    pub(crate) body: ErrorBody,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, code: &str, message: impl Display) -> Self {
        Self { status, body: ErrorBody::new(code, message.to_string()) }
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }

    pub(crate) fn shutting_down() -> Self {
        let message = "the daemon is shutting down";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, Problem::SHUTTING_DOWN, message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status == StatusCode::INTERNAL_SERVER_ERROR {
            logger::error!("a request failed: {}", self.body.error.message);
        }
        let challenge = self.status == StatusCode::UNAUTHORIZED;
        let challenge = challenge.then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self.body)).into_response()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = match refusal {
            Refusal::NoSuchTask(_) => (StatusCode::NOT_FOUND, "no_such_task"),
            Refusal::NoSuchRun(_) => (StatusCode::NOT_FOUND, "no_such_run"),
            Refusal::NoSuchSchedule(_) => (StatusCode::NOT_FOUND, "no_such_schedule"),
            Refusal::ScheduleExists(_) => (StatusCode::CONFLICT, "schedule_exists"),
            Refusal::BadScheduleName { .. } | Refusal::Unschedulable(_) => {
                return Self::bad_request(refusal);
            }
            Refusal::BadToken => (StatusCode::UNAUTHORIZED, "bad_token"),
            Refusal::EmptyBatch | Refusal::BadName { .. } | Refusal::BadQuestion(_) => {
                return Self::bad_request(refusal);
            }
            Refusal::OverLimit { .. } => (StatusCode::BAD_REQUEST, "over_limit"),
            Refusal::RunEnded { .. } => (StatusCode::CONFLICT, "run_ended"),
            Refusal::WrongStatus { .. } | Refusal::AgentHasFinished(_) => {
                (StatusCode::CONFLICT, Problem::WRONG_STATUS)
            }
            Refusal::WrongKind { .. } => (StatusCode::CONFLICT, "wrong_kind"),
            Refusal::ParentEnded { .. } => (StatusCode::CONFLICT, "parent_ended"),
            Refusal::OpenChildren { .. } => (StatusCode::CONFLICT, "open_children"),
            Refusal::Cycle { .. } => (StatusCode::CONFLICT, "cycle"),
            Refusal::Replaced { .. } => (StatusCode::CONFLICT, "replaced"),
            Refusal::Changed(_) => (StatusCode::CONFLICT, "changed"),
            Refusal::EnvironmentErased(_) | Refusal::VariableErased { .. } => {
                (StatusCode::CONFLICT, "environment_erased")
            }
            Refusal::OwnWork { .. } => (StatusCode::FORBIDDEN, "own_work"),
            Refusal::NeedsAnAnswer(_) => (StatusCode::CONFLICT, "needs_an_answer"),
            Refusal::Landing(_) => (StatusCode::CONFLICT, "landing"),
            Refusal::BelowNotApproved { .. } => (StatusCode::CONFLICT, "below_not_approved"),
            Refusal::Uneditable { .. } => (StatusCode::CONFLICT, "uneditable"),
            Refusal::Overlaps(_) => (StatusCode::CONFLICT, "overlaps"),
            Refusal::NotInDoubt(_) => (StatusCode::CONFLICT, "not_in_doubt"),
            Refusal::NoWorkspace(_) => (StatusCode::CONFLICT, "no_worktree"),
            _ if refusal.is_a_wait() => (StatusCode::CONFLICT, "not_ready"),
            _ => (StatusCode::CONFLICT, "refused"),
        };
        Self::new(status, code, refusal)
    }
}

impl From<StateError> for ApiError {
    fn from(error: StateError) -> Self {
        let (status, code) = match error {
            StateError::Refused(refusal) => return refusal.into(),
            StateError::Closed => return Self::shutting_down(),
            StateError::Aborted(_) => (StatusCode::CONFLICT, "refused"),
            StateError::DiskFull => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
            StateError::OutcomeUnknown(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, Problem::OUTCOME_UNKNOWN)
            }
            StateError::Storage(_) => (StatusCode::SERVICE_UNAVAILABLE, "storage"),
            StateError::Damaged(_) => (StatusCode::INTERNAL_SERVER_ERROR, Problem::DAMAGED),
            _ => return Self::internal(error),
        };
        Self::new(status, code, error)
    }
}

impl From<DispatchError> for ApiError {
    fn from(error: DispatchError) -> Self {
        let (status, code) = match error {
            DispatchError::State(error) => return error.into(),
            DispatchError::Log(_) => return Self::internal(error),
            DispatchError::Unanswered { kind: ErrorKind::InvalidData, .. } => {
                return Self::bad_request(error);
            }
            DispatchError::Unanswered { kind, .. } if kind != ErrorKind::Unsupported => {
                (StatusCode::SERVICE_UNAVAILABLE, "storage")
            }
            DispatchError::WorktreeIsLocal(_) => {
                (StatusCode::UNPROCESSABLE_ENTITY, "worktree_is_local")
            }
            DispatchError::Unknown { .. }
            | DispatchError::NoRuntime(_)
            | DispatchError::NoRemoteRuntime(_) => {
                (StatusCode::UNPROCESSABLE_ENTITY, Problem::NOT_CONFIGURED)
            }
            DispatchError::Workflow(WorkflowError::Input(_)) => return Self::bad_request(error),
            DispatchError::Workflow(_) => (StatusCode::BAD_REQUEST, Problem::BAD_WORKFLOW),
            DispatchError::TooFewSlots { .. } => {
                (StatusCode::UNPROCESSABLE_ENTITY, "too_few_slots")
            }
            DispatchError::TooLittleMemory { .. } => {
                (StatusCode::UNPROCESSABLE_ENTITY, "too_little_memory")
            }
            DispatchError::AgentNotAllowed(_) => (StatusCode::FORBIDDEN, "out_of_reach"),
            DispatchError::BadOutput(_) => (StatusCode::CONFLICT, "bad_output"),
            DispatchError::Unanswerable { .. } => (StatusCode::CONFLICT, "not_answered"),
            DispatchError::Unchecked(_) => (StatusCode::CONFLICT, "unchecked"),
            DispatchError::WaitsForItself(_) => (StatusCode::CONFLICT, "cycle"),
            _ => (StatusCode::CONFLICT, "refused"),
        };
        Self::new(status, code, error)
    }
}

impl From<ServiceError> for ApiError {
    fn from(error: ServiceError) -> Self {
        let (status, code) = match error {
            ServiceError::Dispatch(error) => return error.into(),
            ServiceError::Worktree(error) => return error.into(),
            ServiceError::Invalid(_) => return Self::bad_request(error),
            ServiceError::TooLarge(_) => (StatusCode::BAD_REQUEST, "over_limit"),
            ServiceError::OutOfReach(_) => (StatusCode::FORBIDDEN, "out_of_reach"),
            ServiceError::WorktreesOff => {
                (StatusCode::UNPROCESSABLE_ENTITY, Problem::NOT_CONFIGURED)
            }
            ServiceError::NoSuchGroup(_) => (StatusCode::NOT_FOUND, "no_such_group"),
            ServiceError::NoWorktree(_) => (StatusCode::CONFLICT, "no_worktree"),
            ServiceError::NoGate { .. } | ServiceError::Landed { .. } => {
                (StatusCode::CONFLICT, Problem::WRONG_STATUS)
            }
            ServiceError::SeveralGates { .. } => (StatusCode::CONFLICT, "several_gates"),
            ServiceError::NotOneQuestion { .. } => (StatusCode::CONFLICT, "not_one_question"),
            ServiceError::NotWritten(_) => (StatusCode::CONFLICT, "not_written"),
            _ => return Self::internal(error),
        };
        Self::new(status, code, error)
    }
}

impl From<WorktreeError> for ApiError {
    fn from(error: WorktreeError) -> Self {
        let (status, code) = match error {
            WorktreeError::NoGit
            | WorktreeError::NoRepository { .. }
            | WorktreeError::NoCommit { .. }
            | WorktreeError::NoSuchBase { .. }
            | WorktreeError::NoRemote { .. }
            | WorktreeError::DetachedHead { .. } => {
                (StatusCode::UNPROCESSABLE_ENTITY, "no_repository")
            }
            WorktreeError::BadProject { .. } => (StatusCode::BAD_REQUEST, "bad_project"),
            WorktreeError::NotAsSeen { .. } => (StatusCode::CONFLICT, "changed"),
            WorktreeError::Appeared { .. } | WorktreeError::Mixed { .. } => {
                (StatusCode::CONFLICT, "unreviewed")
            }
            _ => (StatusCode::CONFLICT, "git_failed"),
        };
        Self::new(status, code, error)
    }
}
