//! What an agent's runs use, and what they leave for the next attempt.

use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::reason::clipped;

/// What a model was given and gave, as the agent's program reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent that were not read from a cache.
    pub input_tokens: u64,
    /// Tokens sent that were read from a cache.
    pub cached_tokens: u64,
    /// Tokens received, reasoning included.
    pub output_tokens: u64,
    /// Millionths of a US dollar, if the program reports a cost.
    pub cost_micros: Option<u64>,
}

/// What is known of an agent's run, however it ended. Start from the default, and set fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recap {
    /// The session that a later run of the same agent can resume.
    pub session: Option<String>,
    /// What this run alone used.
    pub usage: Usage,
    /// The last that the agent said, for whoever takes the work up.
    pub last_words: Option<String>,
}

/// What an agent has started and used in some span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spending {
    /// How many runs it started.
    pub runs: u64,
    /// What its runs that ended have used.
    pub usage: Usage,
}

impl Usage {
    /// The tokens that count against a budget: all but those read from a cache.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Whether nothing was reported.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Recap {
    pub(crate) fn clipped(self) -> Self {
        Self {
            session: self.session.map(clipped),
            last_words: self.last_words.map(clipped),
            ..self
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cost_micros: self
                .cost_micros
                .into_iter()
                .chain(other.cost_micros)
                .reduce(u64::saturating_add),
        }
    }
}

impl Add for Spending {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { runs: self.runs.saturating_add(other.runs), usage: self.usage + other.usage }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

impl Sum for Spending {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
