//! Acting only on what a person was shown.

use std::cell::Cell;

use dispatch_state::{TaskId, Version};

type Shown = Vec<(TaskId, Version)>;

tokio::task_local! {
    static SHOWN: Cell<Shown>;
}

/// Awaits `request`. Its first write is refused unless each of these tasks still has this version.
#[doc(hidden)]
pub fn if_unchanged<F: Future>(shown: Shown, request: F) -> impl Future<Output = F::Output> {
    SHOWN.scope(Cell::new(shown), request)
}

/// Takes the versions that the current request expects. Its later writes follow from the first, which
/// has changed them.
pub(crate) fn take_shown() -> Shown {
    SHOWN.try_with(Cell::take).unwrap_or_default()
}
