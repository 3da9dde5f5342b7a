//! Durations as people write them: the same in flags, config files and JSON.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use topology::definition::{DurationError, parse_duration};

/// Far short of what would overflow a clock that it is added to.
const MAX_SPAN: Duration = Duration::from_secs(3650 * 24 * 60 * 60);

/// A duration such as `500ms`, `1.5s`, `30m` or `2h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(Duration);

/// How long a run may go without progress: a [`Span`] longer than zero, or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience(Option<Span>);

/// Text that is not a fitting duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadSpan {
    /// It is no duration at all.
    #[error("{0:?} is not a duration; write a number and a unit, as in 500ms, 1.5s, 30m or 2h")]
    Malformed(String),
    /// A capital `M` is months to some and minutes to others.
    #[error("{0:?} could mean minutes or months; write `m` for minutes, or `d` for days")]
    Ambiguous(String),
    /// It is past the limit.
    #[error("{0:?} is too long: the limit is 3650d")]
    TooLong(String),
    /// It is zero where that makes no sense.
    #[error("the duration must be longer than zero")]
    Zero,
}

impl Span {
    /// Its length.
    pub fn get(self) -> Duration {
        self.0
    }

    /// Returns the span if it is longer than zero.
    ///
    /// # Errors
    /// [`BadSpan::Zero`] if it is zero.
    pub fn positive(self) -> Result<Self, BadSpan> {
        if self.0.is_zero() { Err(BadSpan::Zero) } else { Ok(self) }
    }
}

impl Patience {
    /// Its length; `None` for `off`.
    pub fn get(self) -> Option<Duration> {
        self.0.map(Span::get)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.min(MAX_SPAN))
    }
}

impl From<Option<Duration>> for Patience {
    fn from(duration: Option<Duration>) -> Self {
        Self(duration.map(Span::from))
    }
}

impl FromStr for Span {
    type Err = BadSpan;

    fn from_str(text: &str) -> Result<Self, BadSpan> {
        match parse_duration(text) {
            Ok(duration) if duration <= MAX_SPAN => Ok(Self(duration)),
            Ok(_) => Err(BadSpan::TooLong(text.into())),
            Err(DurationError::Ambiguous) => Err(BadSpan::Ambiguous(text.into())),
            Err(DurationError::Malformed) => Err(BadSpan::Malformed(text.into())),
        }
    }
}

impl FromStr for Patience {
    type Err = BadSpan;

    fn from_str(text: &str) -> Result<Self, BadSpan> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        Ok(Self(Some(text.parse::<Span>()?.positive()?)))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl fmt::Display for Patience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(span) => span.fmt(f),
            None => f.write_str("off"),
        }
    }
}

/// Reads a duration from a string, and tells whoever wrote a bare number what is wanted instead.
struct FromText<T>(PhantomData<T>);

impl<T: FromStr<Err = BadSpan>> Visitor<'_> for FromText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a duration in quotes, as in \"30m\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

macro_rules! as_text {
    ($($name:ident),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(FromText(PhantomData))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

as_text!(Span, Patience);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_reads_back_as_it_was_written() {
        let day = 86_400_000;
        for (text, millis) in
            [("500ms", 500), ("1.5s", 1500), ("2H", 7_200_000), ("3650d", 3650 * day)]
        {
            let span: Span = text.parse().unwrap();
            assert_eq!(span.get(), Duration::from_millis(millis));
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn a_span_is_never_guessed() {
        assert_eq!("30".parse::<Span>(), Err(BadSpan::Malformed("30".into())));
        assert_eq!("30M".parse::<Span>(), Err(BadSpan::Ambiguous("30M".into())));
        assert_eq!("3651d".parse::<Span>(), Err(BadSpan::TooLong("3651d".into())));
        assert_eq!("0s".parse::<Patience>(), Err(BadSpan::Zero));
    }
}
