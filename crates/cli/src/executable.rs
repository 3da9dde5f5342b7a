//! Where this program's own file is.

use std::path::PathBuf;

/// Returns the path by which to start this program again. After an upgrade the kernel marks the
/// old path as deleted, and the new binary is at that path.
pub(crate) fn this_program() -> PathBuf {
    let path = std::env::current_exe().unwrap_or_else(|_| "dogwatch".into());
    path.to_str()
        .and_then(|text| text.strip_suffix(" (deleted)"))
        .map_or(path.clone(), PathBuf::from)
}
