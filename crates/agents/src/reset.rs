//! Reads the end of a usage limit from the words that programs use for it.

use dispatch_state::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, ToSpan, ZonedDateTime};

const BEFORE_A_SPAN: [&str; 5] =
    ["try again in ", "retry in ", "retry after ", "reset after ", "resets in "];
const BEFORE_A_TIME: [&str; 3] = ["try again at ", "reset at ", "resets "];
/// No span or time takes more words than this.
const MAX_WORDS: usize = 6;
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// As in "Please retry in 41.5s", "try again at Dec 26th, 2030 2:05 AM" and "resets 8am (Asia/Tokyo)".
pub(crate) fn in_prose(message: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let message = message.to_ascii_lowercase();
    let after = |phrase: &&str| {
        let words = message.split_once(phrase)?.1.split_whitespace().take(MAX_WORDS);
        Some(
            words
                .map(|word| word.trim_matches(|mark: char| !mark.is_alphanumeric()))
                .collect::<Vec<_>>(),
        )
    };
    let spans =
        BEFORE_A_SPAN.iter().filter_map(after).filter_map(|words| after_duration(&words, now));
    let times = BEFORE_A_TIME.iter().filter_map(after).filter_map(|words| at_time(&words, now));
    spans.chain(times).next().and_then(|reset| stored(reset.timestamp()))
}

/// The value of a `Retry-After` line: seconds, or a time in RFC 3339.
pub(crate) fn in_retry_after(value: &str, now: jiff::Timestamp) -> Option<Timestamp> {
    let reset = match value.parse::<u32>() {
        Ok(seconds) => now.checked_add(SignedDuration::from_secs(seconds.into())).ok()?,
        Err(_) => value.parse().ok()?,
    };
    stored(reset)
}

pub(crate) fn after(delay: std::time::Duration, now: jiff::Timestamp) -> Option<Timestamp> {
    stored(now.checked_add(delay).ok()?)
}

/// The zone that `TZ` names; the machine's without it.
pub(crate) fn time_zone(name: Option<&str>) -> TimeZone {
    let named = |name: &str| {
        TimeZone::get(name.trim_start_matches(':')).or_else(|_| TimeZone::posix(name)).ok()
    };
    name.and_then(named).unwrap_or_else(TimeZone::system)
}

fn stored(time: jiff::Timestamp) -> Option<Timestamp> {
    time.as_millisecond().try_into().ok().map(Timestamp::from_millis)
}

fn after_duration(words: &[&str], now: &ZonedDateTime) -> Option<ZonedDateTime> {
    let span =
        (1..=words.len()).rev().find_map(|count| words[..count].join(" ").parse::<Span>().ok())?;
    now.checked_add(span).ok()
}

fn at_time(words: &[&str], now: &ZonedDateTime) -> Option<ZonedDateTime> {
    let zone = words
        .iter()
        .filter(|word| word.contains('/') || **word == "utc")
        .find_map(|name| TimeZone::get(name).ok());
    let now = now.with_time_zone(zone.unwrap_or_else(|| now.time_zone().clone()));
    let (dates, words) = dates(words, now.date())?;
    let time = time_of_day(words.strip_prefix(&["at"]).unwrap_or(words))?;
    // The seconds are cut off, so the limit may last to the end of that minute.
    let end = |date: Date| {
        date.to_datetime(time)
            .to_zoned_datetime(now.time_zone().clone())
            .ok()?
            .checked_add(1.minute())
            .ok()
    };
    // One that has only just passed is late news, and not tomorrow's.
    let earliest = now.checked_sub(1.hour()).ok()?;
    dates.into_iter().filter_map(end).find(|end| *end > earliest)
}

/// The dates that the first words could mean, in order, and the words after them.
fn dates<'a>(words: &'a [&'a str], today: Date) -> Option<(Vec<Date>, &'a [&'a str])> {
    let Some(month) =
        MONTHS.iter().position(|month| words.first().is_some_and(|word| word.starts_with(month)))
    else {
        return Some((vec![today, today.tomorrow().ok()?], words));
    };
    let day = words.get(1)?.trim_end_matches(char::is_alphabetic).parse().ok()?;
    let (years, rest) = match words.get(2)?.parse() {
        Ok(year @ 2000..) => (vec![year], &words[3..]),
        _ => (vec![today.year(), today.year() + 1], &words[2..]),
    };
    let month = i8::try_from(month + 1).ok()?;
    Some((years.into_iter().filter_map(|year| Date::new(year, month, day).ok()).collect(), rest))
}

fn time_of_day(words: &[&str]) -> Option<Time> {
    let joined = words.get(..2).map(<[_]>::concat).unwrap_or_default();
    [joined.as_str(), *words.first()?].into_iter().find_map(|text| {
        ["%I:%M%p", "%I%p", "%H:%M"]
            .into_iter()
            .find_map(|format| Time::strptime(format, text).ok())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(message: &str) -> Option<String> {
        let now = "2030-12-25T23:00:00+09:00[+09:00]".parse().unwrap();
        let reset = in_prose(message, &now)?.as_millis().cast_signed();
        Some(jiff::Timestamp::from_millisecond(reset).unwrap().to_string())
    }

    #[test]
    fn each_known_wording_gives_its_reset() {
        for (message, reset) in [
            ("Upgrade or try again at Dec 26th, 2030 12:12 AM.", "2030-12-25T15:13:00Z"),
            ("Try again at 11:30 PM.", "2030-12-25T14:31:00Z"),
            ("Try again at 2:05 AM.", "2030-12-25T17:06:00Z"),
            ("Try again at 10:58 PM.", "2030-12-25T13:59:00Z"),
            ("hit your limit · resets 8:30am (America/Los_Angeles)", "2030-12-25T16:31:00Z"),
            ("hit your limit · resets 3pm (UTC)", "2030-12-25T15:01:00Z"),
            ("weekly limit · resets Jan 1 at 9am (Europe/London)", "2031-01-01T09:01:00Z"),
            ("Please retry in 41.5s.]\nPlease wait", "2030-12-25T14:00:41.5Z"),
            ("Your quota will reset after 2h3m4s.", "2030-12-25T16:03:04Z"),
            ("try again in 2 days 3 hours 5 minutes.", "2030-12-27T17:05:00Z"),
            ("Please try again in 20s. Visit the docs", "2030-12-25T14:00:20Z"),
        ] {
            assert_eq!(read(message).as_deref(), Some(reset), "{message}");
        }
    }

    #[test]
    fn other_words_give_no_reset() {
        for message in [
            "Try again later.",
            "try again in a while",
            "resets ",
            "resets Dec",
            "resets Feb 31 9am",
            "retry in 99999999999999999999s",
        ] {
            assert_eq!(read(message), None, "{message}");
        }
    }
}
