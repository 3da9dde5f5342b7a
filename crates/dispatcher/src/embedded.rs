//! The mark beside a ledger that belongs to a program with handlers of its own.
//!
//! Another program that opened the ledger could not run those tasks, and would lock their owner out.
//! The mark is a file, so that it can be read without taking the ledger.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dispatch_state::DispatchState;

/// Returns the path of a ledger's mark, which holds the path of its program.
#[doc(hidden)]
pub fn embedded_mark(ledger: &Path) -> PathBuf {
    ledger.with_added_extension("embedded")
}

/// Marks a ledger as this program's.
#[doc(hidden)]
pub fn mark_as_embedded(state: &DispatchState) {
    let Some(mark) = state.path().map(embedded_mark) else { return };
    let program = std::env::current_exe().unwrap_or_default();
    if let Err(error) = std::fs::write(&mark, program.as_os_str().as_bytes()) {
        logger::warn!(%error, "cannot write `{}`", mark.display());
    }
}
