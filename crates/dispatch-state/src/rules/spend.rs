//! Adding up what runs use: for each task with its descendants, and for each agent by the hour.

use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{Run, Spending, StateError, Timestamp, Txn, Usage, View};

const HOUR_MILLIS: u64 = 3_600_000;
/// How long what an agent spends is remembered, from the start of its hour.
const REMEMBERED_MILLIS: u64 = 24 * HOUR_MILLIS;

impl Txn<'_> {
    pub(crate) fn count_start(&mut self, run: &Run) -> Result<(), StateError> {
        self.charge_agent(run, Spending { runs: 1, ..Spending::default() })
    }

    pub(crate) fn count_usage(&mut self, run: &Run, usage: Usage) -> Result<(), StateError> {
        if usage.is_empty() {
            return Ok(());
        }
        let mut next = Some(run.task);
        while let Some(task) = next {
            let total: Usage = self.usage(task)? + usage;
            self.put(Table::Usage, Key::of(task.get()), &total)?;
            next = self.task(task)?.parent;
        }
        self.charge_agent(run, Spending { runs: 0, usage })
    }

    /// Adds to the hourly spending of a run's agent. An external worker has a name too, but no
    /// account and no budget.
    fn charge_agent(&mut self, run: &Run, more: Spending) -> Result<(), StateError> {
        let agent = run.agent.as_ref().filter(|_| run.account.is_some());
        agent.map_or(Ok(()), |agent| self.charge(agent, more.runs, more.usage))
    }

    /// Adds to an agent's hourly spending, as for a question that it answers with no run.
    #[doc(hidden)]
    pub fn charge(&mut self, agent: &str, runs: u64, usage: Usage) -> Result<(), StateError> {
        let more = Spending { runs, usage };
        let now = self.now().wall.as_millis();
        for key in self.rows().keys(Table::Spending, &KeyRange::under(Key::new().name(agent)))? {
            if key.last_number() <= now {
                self.remove(Table::Spending, key)?;
            }
        }
        let lapses = (now - now % HOUR_MILLIS).saturating_add(REMEMBERED_MILLIS);
        let key = Key::new().name(agent).number(lapses);
        let earlier: Option<(Timestamp, Spending)> = self.rows().get(Table::Spending, &key)?;
        let total = earlier.map_or(more, |(_, earlier)| earlier + more);
        self.put(Table::Spending, key, &(Timestamp::from_millis(lapses), total))
    }
}
