//! Values as people read them.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
pub(crate) use service::inert;

/// Makes text [`inert`], but keeps its lines and tabs.
pub(crate) fn inert_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(inert).collect::<Vec<_>>().join("\t");
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// A message of several lines, such as a failed check's, for a place that has room for one.
pub(crate) fn folded(message: &str) -> String {
    message.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

/// The same message whole and inert. Its later lines are marked, so that none passes for ours.
pub(crate) fn unfolded(message: &str) -> String {
    inert_lines(message).replace('\n', "\n  | ")
}

/// As in "1 task" and "2 tasks".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn local_time(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// How long something took, or has taken so far.
pub(crate) fn took(started: Timestamp, ended: Option<Timestamp>) -> String {
    let span = ended.unwrap_or_else(Timestamp::now).duration_since(started);
    duration(Duration::try_from(span).unwrap_or_default())
}

pub(crate) fn duration(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}
