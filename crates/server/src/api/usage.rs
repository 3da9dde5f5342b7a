//! What agents use, and may use.

use std::fmt;

use dispatch_state as ledger;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a model was given and gave, as the agent's program reports it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Tokens sent that were not read from a cache.
    pub input_tokens: u64,
    /// Tokens sent that were read from a cache.
    pub cached_tokens: u64,
    /// Tokens received.
    pub output_tokens: u64,
    /// US dollars, if the program reports a cost.
    pub cost: Option<f64>,
}

/// An agent's last 24 hours, or the most that they may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Daily {
    /// Runs started.
    pub runs: Option<u64>,
    /// Tokens sent and received, but for those read from a cache.
    pub tokens: Option<u64>,
    /// Reported cost, in US dollars.
    pub cost: Option<f64>,
}

impl Usage {
    pub(crate) fn if_any(usage: ledger::Usage) -> Option<Self> {
        (!usage.is_empty()).then(|| Self {
            input_tokens: usage.input_tokens,
            cached_tokens: usage.cached_tokens,
            output_tokens: usage.output_tokens,
            cost: usage.cost_micros.map(dollars),
        })
    }
}

impl Daily {
    pub(crate) fn spent(spent: ledger::Spending) -> Self {
        let (tokens, cost) = (spent.usage.tokens(), spent.usage.cost_micros.map(dollars));
        Self { runs: Some(spent.runs), tokens: Some(tokens), cost }
    }

    pub(crate) fn allowed(budget: dispatcher::Budget) -> Self {
        Self { runs: budget.runs, tokens: budget.tokens, cost: budget.cost_micros.map(dollars) }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in, ", self.input_tokens)?;
        if self.cached_tokens > 0 {
            write!(f, "{} cached, ", self.cached_tokens)?;
        }
        write!(f, "{} out", self.output_tokens)?;
        self.cost.map_or(Ok(()), |cost| write!(f, ", ${cost:.2}"))
    }
}

fn dollars(micros: u64) -> f64 {
    micros as f64 / 1e6
}
