//! What a parent is told of a child that has come to rest.

use dispatch_state::{Failure, FailureKind, Json, Reason, StateError, Status, Task, View};

/// Reads a child's output, or makes its failure one that its parent can return. The parent is
/// retried for it, and so the child again, only if the child's own failure was of that sort.
pub(super) fn of_child(
    view: &impl View,
    child: &Task,
    name: &str,
) -> Result<Result<Json, Failure>, StateError> {
    let Task { id, status, .. } = *child;
    let output = view.output(id)?.filter(|_| status == Status::Done);
    let (kind, cause) = match &child.reason {
        None if child.is_question && output.is_none() => {
            (FailureKind::Structural, format!("was moved to `{status}`, with no answer"))
        }
        None => return Ok(Ok(output.unwrap_or_default())),
        Some(Reason::Failed(failure)) => {
            (kind_for_the_parent(failure.kind), format!("failed: {}", failure.message))
        }
        Some(reason @ Reason::StepFailed { .. }) => {
            (FailureKind::Failed, format!("failed: {reason}"))
        }
        Some(reason @ Reason::Rejected { .. }) => {
            (FailureKind::Structural, format!("was {reason}"))
        }
        Some(reason) => (FailureKind::Structural, format!("is {status}: {reason}")),
    };
    Ok(Err(Failure::new(kind, format!("`{name}` (task {id}) {cause}"))))
}

fn kind_for_the_parent(kind: FailureKind) -> FailureKind {
    match kind {
        FailureKind::Structural | FailureKind::MergeConflict => FailureKind::Structural,
        FailureKind::Fatal => FailureKind::Fatal,
        _ => FailureKind::Failed,
    }
}
