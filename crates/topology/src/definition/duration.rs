//! The one parser of durations, for workflow files, flags, config files and the API.

use std::time::Duration;

/// Why a text is not a duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    /// The text is not a series of numbers with units, or is too large to count.
    #[error("not a duration")]
    Malformed,
    /// A unit is a capital `M`, which some read as months and others as minutes.
    #[error("`M` could mean minutes or months")]
    Ambiguous,
}

/// Parses a duration such as `500us`, `1.5s`, `30MIN` or `1h 30m`. Units may be in either case.
/// Each caller sets its own limits on the result.
///
/// A workflow is stored as source, so this must always accept what it once did, with the same value.
///
/// # Errors
/// If the text is no duration, or has the unit `M`.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err(DurationError::Ambiguous);
    }
    let text = text.trim().to_ascii_lowercase();
    // The terms are added here, since humantime panics on a sum that just passes `Duration::MAX`.
    let (mut total, mut rest) = (None::<Duration>, text.as_str());
    while let Some(unit) = rest.find(char::is_alphabetic) {
        let next_number = rest[unit..].find(|digit: char| digit.is_ascii_digit());
        let (term, after) = rest.split_at(next_number.map_or(rest.len(), |offset| unit + offset));
        let term = humantime::parse_duration(term).ok();
        let sum = term.and_then(|term| term.checked_add(total.unwrap_or_default()));
        (total, rest) = (Some(sum.ok_or(DurationError::Malformed)?), after);
    }
    match (total, rest) {
        (Some(total), "") => Ok(total),
        (None, "0") => Ok(Duration::ZERO),
        _ => Err(DurationError::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn units_are_read_in_either_case_but_for_a_lone_capital_m() {
        assert_eq!(parse_duration("500us"), Ok(Duration::from_micros(500)));
        assert_eq!(parse_duration("5MS"), Ok(Duration::from_millis(5)));
        assert_eq!(parse_duration(" 1H 30MIN "), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("1M"), Err(DurationError::Ambiguous));
        assert_eq!(parse_duration("1h30M"), Err(DurationError::Ambiguous));
    }

    #[test]
    fn a_sum_just_past_the_largest_duration_is_refused() {
        let text = format!("{}s 1000ms", u64::MAX);
        assert_eq!(parse_duration(&text), Err(DurationError::Malformed));
    }

    proptest! {
        /// Stored workflows were first read by humantime alone.
        #[test]
        fn lower_case_text_means_what_it_does_to_humantime(
            text in "([0-9]{0,3}(\\.[0-9]{0,2})? ?(ns|µs|ms|s|m|min|h|d|month|y|x|) ?){0,3}"
        ) {
            prop_assert_eq!(parse_duration(&text).ok(), humantime::parse_duration(text.trim()).ok());
        }
    }
}
