//! The times that `--at` takes.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::terminal::{self, Output, local_time};

const FORMS: &str = "write it as 22:00, as \"2030-01-05 06:00\", or as 2030-01-05T06:00:00Z";

/// Reads a time. One with no offset is in the user's zone, and a time of day is the next such one.
pub(super) fn parse(text: &str) -> Result<Timestamp, &'static str> {
    parse_at(text.trim(), &Timestamp::now().to_zoned_datetime(TimeZone::system())).ok_or(FORMS)
}

/// A mistyped year would otherwise start a night's job at once, with no word.
pub(super) fn warn_if_past(at: Option<Timestamp>, output: Output) {
    if let Some(at) = at.filter(|at| *at < Timestamp::now() && !output.json) {
        terminal::note(format_args!("{} has passed, so it holds nothing back", local_time(at)));
    }
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let local = |time: DateTime| now.time_zone().to_timestamp(time).ok();
    if text.contains('-') {
        return text.parse().ok().or_else(|| local(text.parse().ok()?));
    }
    let time = Time::strptime("%H:%M", text).or_else(|_| Time::strptime("%H:%M:%S", text)).ok()?;
    let today = local(now.date().to_datetime(time)).filter(|at| *at > now.timestamp());
    today.or_else(|| local(now.date().tomorrow().ok()?.to_datetime(time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_local_and_a_time_of_day_is_the_next_one() {
        // The clocks go forward in the coming night.
        let now: ZonedDateTime = "2030-03-30T12:00:00+01:00[Europe/Oslo]".parse().unwrap();
        for (text, meant) in [
            ("22:00", Some("2030-03-30T21:00:00Z")),
            ("6:30", Some("2030-03-31T04:30:00Z")),
            ("12:00:00", Some("2030-03-31T10:00:00Z")),
            ("2030-01-05 06:00", Some("2030-01-05T05:00:00Z")),
            ("2030-01-05", Some("2030-01-04T23:00:00Z")),
            ("2030-01-05T06:00:00-05:00", Some("2030-01-05T11:00:00Z")),
            ("22", None),
            ("10:00 pm", None),
            ("01/02/2030", None),
        ] {
            assert_eq!(parse_at(text, &now).map(|at| at.to_string()).as_deref(), meant, "{text}");
        }
    }
}
