//! What an agent's runs consume, and what they pass on to the next attempt.

use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::reason::clipped;

/// Token counts and cost, as the agent's program reports them.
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

/// A summary of an agent's run, however it ended. To build one, start from the default and set
/// fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recap {
    /// The session that a later run of the same agent can resume.
    pub session: Option<String>,
    /// The usage of this run alone.
    pub usage: Usage,
    /// The agent's last message, for the next attempt to read.
    pub last_words: Option<String>,
}

/// An agent's runs and usage over some period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spending {
    /// How many runs the agent started.
    pub runs: u64,
    /// The usage of its runs that ended.
    pub usage: Usage,
}

impl Usage {
    /// Returns the tokens that count against a budget: all but those read from a cache.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Returns how much more this is than an earlier total.
    pub(crate) fn beyond(self, earlier: Self) -> Self {
        let earlier_cost = earlier.cost_micros.unwrap_or(0);
        Self {
            input_tokens: self.input_tokens.saturating_sub(earlier.input_tokens),
            cached_tokens: self.cached_tokens.saturating_sub(earlier.cached_tokens),
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            cost_micros: self.cost_micros.map(|cost| cost.saturating_sub(earlier_cost)),
        }
    }

    /// True if no usage was reported.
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

/// What a run's processes have used of their machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resources {
    /// The most bytes of memory that they were seen to hold at once.
    pub peak_memory: u64,
    /// Their CPU time, in milliseconds.
    pub cpu_millis: u64,
}

impl Resources {
    /// Creates a measurement.
    pub fn new(peak_memory: u64, cpu_millis: u64) -> Self {
        Self { peak_memory, cpu_millis }
    }
}
