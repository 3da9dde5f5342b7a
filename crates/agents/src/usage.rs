//! Counts the tokens and the cost of one run.

use dispatch_state::Usage;

use crate::event::UsageReport;

/// Works out a run's own usage, from figures that count from different starts.
#[derive(Default)]
pub(crate) struct UsageMeter {
    /// The sum of the responses before the latest. A run that is cut short reports nothing else.
    earlier_responses: Usage,
    latest_response: (String, Usage),
    turns: Usage,
    session: Option<Usage>,
    cost: Option<(u64, Option<u64>)>,
}

impl UsageMeter {
    pub(crate) fn count(&mut self, spent: UsageReport) {
        match spent {
            UsageReport::Response(id, usage) => {
                if id != self.latest_response.0 {
                    self.earlier_responses = self.earlier_responses + self.latest_response.1;
                }
                self.latest_response = (id, usage);
            }
            UsageReport::Turn(usage) => self.turns = self.turns + usage,
            UsageReport::Session(usage) => self.session = Some(usage),
            UsageReport::Cost { micros, tokens } => self.cost = Some((micros, tokens)),
        }
    }

    /// `before` is what earlier runs have been charged in this session.
    pub(crate) fn own_usage(&self, before: Usage) -> Usage {
        let responses = self.earlier_responses + self.latest_response.1;
        let mut own = match self.session {
            Some(total) => since(before, total).unwrap_or(total),
            None if responses.tokens() > self.turns.tokens() => responses,
            None => self.turns,
        };
        // Claude Code carries a session's cost over a resume if it had saved it, and not otherwise.
        own.cost_micros = self
            .cost
            .map(|(micros, tokens)| {
                let is_carried = tokens.is_none_or(|tokens| tokens > own.tokens());
                let carried = before.cost_micros.filter(|_| is_carried).unwrap_or(0);
                micros.checked_sub(carried).unwrap_or(micros)
            })
            .or(self.turns.cost_micros);
        own
    }
}

/// Subtracts `before` from `total`. `None` if `total` is smaller, and so was counted from zero again.
fn since(before: Usage, mut total: Usage) -> Option<Usage> {
    total.input_tokens = total.input_tokens.checked_sub(before.input_tokens)?;
    total.cached_tokens = total.cached_tokens.checked_sub(before.cached_tokens)?;
    total.output_tokens = total.output_tokens.checked_sub(before.output_tokens)?;
    Some(total)
}
