//! Daily budgets. A day is the last 24 hours, so a night's work does not get two of them.

use std::fmt;
use std::time::Duration;

use dispatch_state::{Spending, StateError, View};

/// What an agent may spend in 24 hours. Start from the default, which is no limit, and set fields.
///
/// Reaching one starts no more of its runs. Those that have started go on, so it can be overshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// [Tokens](dispatch_state::Usage::tokens).
    pub tokens: Option<u64>,
    /// Runs started.
    pub runs: Option<u64>,
    /// Reported cost, in millionths of a US dollar.
    pub cost_micros: Option<u64>,
}

/// A budget that has been reached. `Display` tells it for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overspent {
    /// Whose it is.
    pub agent: String,
    /// The budget.
    pub budget: Budget,
    /// What was spent in the last 24 hours.
    pub spent: Spending,
    /// How long it is until enough of that has lapsed.
    pub wait: Duration,
}

impl Budget {
    pub(crate) fn overspent(
        &self,
        view: &impl View,
        agent: &str,
    ) -> Result<Option<Overspent>, StateError> {
        if *self == Self::default() {
            return Ok(None);
        }
        let hours = view.spending(agent)?;
        let since = |hour: usize| hours[hour..].iter().map(|(_, spent)| *spent).sum();
        let Some(last) = (0..hours.len()).rfind(|hour| self.reached(since(*hour)).is_some()) else {
            return Ok(None);
        };
        let wait = hours[last].0.as_millis().saturating_sub(view.now().wall.as_millis());
        let (agent, wait) = (agent.to_owned(), Duration::from_millis(wait));
        Ok(Some(Overspent { agent, budget: *self, spent: since(0), wait }))
    }

    /// The limit that this spending has reached, told for a person.
    fn reached(&self, Spending { runs, usage, .. }: Spending) -> Option<String> {
        let at = |limit: Option<u64>, spent| limit.filter(|limit| spent >= *limit);
        let (tokens, cost) = (usage.tokens(), usage.cost_micros.unwrap_or(0));
        let dollars = |micros: u64| micros as f64 / 1e6;
        None.or_else(|| at(self.runs, runs).map(|limit| format!("{runs} of {limit} runs")))
            .or_else(|| at(self.tokens, tokens).map(|limit| format!("{tokens} of {limit} tokens")))
            .or_else(|| {
                let limit = at(self.cost_micros, cost)?;
                Some(format!("${:.2} of ${:.2}", dollars(cost), dollars(limit)))
            })
    }
}

impl fmt::Display for Overspent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wait = Duration::from_secs(self.wait.as_secs().div_ceil(60) * 60);
        write!(
            f,
            "agent `{}` has reached its daily budget, with {}; it goes on in {}, or when the budget is raised",
            self.agent,
            self.budget.reached(self.spent).unwrap_or_default(),
            humantime::format_duration(wait),
        )
    }
}
