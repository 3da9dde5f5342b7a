//! Writes the log to stderr as plain lines.

use tracing::level_filters::LevelFilter;

const LEVEL_VARIABLE: &str = "DOGWATCH_LOG";

/// Sends the log to stderr as plain lines, at the level in `DOGWATCH_LOG`: `off`, `error`, `warn`,
/// `info` (the default), `debug` or `trace`.
///
/// A line that cannot be written is dropped. If the process already has a subscriber, that one stays.
pub fn init() {
    let setting = std::env::var_os(LEVEL_VARIABLE).unwrap_or_default();
    let level = match setting.to_string_lossy().trim() {
        "" => Some(LevelFilter::INFO),
        name => name.parse().ok(),
    };
    let _ = tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(LevelFilter::INFO))
        .with_writer(std::io::stderr)
        .with_target(false)
        // A failed write would be reported with `eprintln!`, which panics when stderr is what failed.
        .log_internal_errors(false)
        .try_init();
    if level.is_none() {
        tracing::warn!(
            "{LEVEL_VARIABLE}={setting:?} is not one of off, error, warn, info, debug, trace; using info"
        );
    }
}
