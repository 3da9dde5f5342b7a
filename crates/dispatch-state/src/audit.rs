//! Checks every invariant of a ledger against its rows.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;

use crate::batch::Batch;
use crate::index;
use crate::model::task::Hold;
use crate::rows::Rows;
use crate::rules::groups;
use crate::rules::obstacle::unmet_dependency;
use crate::rules::suspend::has_come;
use crate::schema::{Table, decode};
use crate::store::key::{Key, KeyRange};
use crate::{Counts, Event, Park, Pause, Run, StateError, Status, Task, View};

/// How many rows are in memory at a time.
const PAGE_ROWS: usize = 4096;

/// A broken invariant, described for a person.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

/// Reads the whole ledger, and returns every invariant that does not hold.
///
/// # Errors
/// When the disk fails. A row that cannot be read is a violation.
pub fn audit(view: &impl View) -> Result<Vec<Violation>, StateError> {
    let mut audit = Audit {
        view,
        violations: Vec::new(),
        entries: BTreeMap::new(),
        tallies: BTreeMap::new(),
        all: Counts::default(),
    };
    audit.each(Table::Tasks, Audit::task)?;
    audit.each(Table::Runs, Audit::run)?;
    audit.each(Table::Events, Audit::event)?;
    audit.each(Table::Batches, Audit::batch)?;
    audit.each(Table::Parks, Audit::park)?;
    audit.totals()?;
    Ok(audit.violations)
}

struct Audit<'v, V> {
    view: &'v V,
    violations: Vec<Violation>,
    /// How many entries each index should have. Each was looked up, so any more are strays.
    entries: BTreeMap<Table, usize>,
    tallies: BTreeMap<Key, Counts>,
    all: Counts,
}

type Checked = Result<(), StateError>;

impl<V: View> Audit<'_, V> {
    fn task(&mut self, task: Task) -> Checked {
        let name = format!("task {}", task.id);
        self.count(&task, 1);
        self.indexed(&name, index::of_task(&task))?;
        self.require(
            task.id.get() <= self.view.rows().counters.tasks,
            &name,
            "has an id that was never given out",
        );
        let explained = matches!(task.status, Status::Blocked | Status::Cancelled);
        self.require(
            task.reason.is_some() == explained,
            &name,
            "has a reason that does not fit its status",
        );
        let runs = self.view.runs(&task)?;
        self.require(
            runs.len() == task.attempts as usize,
            &name,
            "has not as many runs as attempts",
        );
        let live: Vec<_> = runs.iter().filter(|run| !run.dead).map(|run| run.id).collect();
        self.require(
            live == Vec::from_iter(task.live_run),
            &name,
            "does not have exactly the live run that it names",
        );
        if let Some(parent) = task.parent.filter(|_| !task.status.has_ended()) {
            self.require(
                !self.view.task(parent)?.status.has_ended() || self.view.has_cascades()?,
                &name,
                "is open under an ended parent",
            );
        }
        if !task.status.has_ended() {
            // These fail if retention has taken something that it needs.
            unmet_dependency(self.view, &task)?;
            self.view.workspace(&task)?;
            // Only a task that may start needs its environment. A blocked one can be given a new
            // one.
            let may_run =
                matches!(task.status, Status::Todo | Status::InProgress) && task.live_run.is_none();
            let has_environment = self.view.environment(&task)?.is_some();
            self.require(
                has_environment == task.environment.is_some() || !may_run,
                &name,
                "has lost its environment",
            );
        }
        if task.succeeded && task.status == Status::InProgress {
            self.require(
                self.view.child_counts(task.id)?.open() > 0,
                &name,
                "has succeeded and waits for nothing",
            );
        }
        self.require(
            !task.succeeded || task.status != Status::Todo,
            &name,
            "has succeeded and would run again",
        );
        self.suspension(&task, &name)?;
        self.hold(&task, &name)
    }

    /// Checks that a task does not sleep through what it waits for.
    fn suspension(&mut self, task: &Task, name: &str) -> Checked {
        let Some(wake) = &task.suspension else { return Ok(()) };
        let is_between_runs = task.status == Status::Todo && task.live_run.is_none();
        self.require(is_between_runs, name, "is suspended, and not between two runs");
        let has_come = has_come(self.view, task.id, wake)?;
        self.require(!has_come, name, "sleeps through a child's end or a signal");
        Ok(())
    }

    /// Checks a task's hold. A task under a hold that nobody will lift would never start.
    fn hold(&mut self, task: &Task, name: &str) -> Checked {
        let is_filed_elsewhere = task.timer.is_some()
            || task.live_run.is_some()
            || task.alarm().is_some()
            || task.is_asleep();
        let Some(hold) = task.hold.filter(|_| !is_filed_elsewhere) else {
            return Ok(());
        };
        let group = task.group.clone().unwrap_or_default();
        let (key, stands) = match hold {
            Hold::Dependency(on) => (index::task_key(on), !task.can_follow(&self.view.task(on)?)),
            // A sibling that changes status releases the next held step. So the hold is sound while
            // any sibling that can still move is not itself held.
            Hold::Turn(workflow) => {
                let (key, steps) = (index::turn_key(workflow), self.view.child_counts(workflow)?);
                let may_move = steps.open() - steps.of(Status::Blocked);
                let held = self
                    .view
                    .rows()
                    .keys(Table::Held, &KeyRange::under(key.clone()).limit(PAGE_ROWS))?;
                let workflow = self.view.task(workflow)?;
                let is_under_way =
                    workflow.status == Status::InProgress && workflow.cancelling.is_none();
                (key, !is_under_way || may_move > held.len() as u64)
            }
            // The hold is also sound while a task is ready in the same lane: if it has the same
            // limit, it releases the next task when it leaves the lane.
            Hold::Limit(place, _) => {
                let key = task.policy.limits.get(place).map_or("", |limit| &limit.key);
                let holders = KeyRange::under(Key::new().name(key)).limit(1);
                let is_in_use = self.view.rows().first_key(Table::Holders, holders)?.is_some()
                    || self.view.rows().has(Table::Rates, &Key::new().name(key))?;
                (index::limit_key(key), is_in_use || !self.view.ready(&task.lane(), 1)?.is_empty())
            }
            Hold::NoRuntime => return Ok(()),
            Hold::Failures => (
                index::failures_key(&group, task.policy.max_failures.unwrap_or(0).into()),
                groups::too_many_failures(self.view, task)?.is_some(),
            ),
            Hold::PausedGroup => {
                (index::group_key(&group), self.view.is_paused(&Pause::Group(group))?)
            }
            Hold::PausedAgent => {
                let agent = task.agent.clone().unwrap_or_default();
                (index::agent_key(&agent), self.view.is_paused(&Pause::Agent(agent))?)
            }
        };
        let will_be_released = self.view.rows().has(Table::Releases, &key)?;
        self.require(stands || will_be_released, name, "is held by something that no longer holds");
        Ok(())
    }

    fn run(&mut self, run: Run) -> Checked {
        let name = format!("run {}", run.id);
        self.indexed(&name, index::of_run(&run))?;
        self.require(
            run.id.get() <= self.view.rows().counters.runs,
            &name,
            "has an id that was never given out",
        );
        self.require(run.end.is_some() || !run.dead, &name, "is dead and still holds its claim");
        if !run.dead {
            let task = self.view.task(run.task)?;
            self.require(
                task.live_run == Some(run.id),
                &name,
                "is live, and its task does not know",
            );
            let claims_rightly = run.end.is_some() || task.status == Status::InProgress;
            self.require(claims_rightly, &name, "holds a claim on a task that is not in progress");
        }
        Ok(())
    }

    fn event(&mut self, event: Event) -> Checked {
        let name = format!("event {}", event.id);
        self.require(
            event.id <= self.view.last_event(),
            &name,
            "has an id that was never given out",
        );
        self.indexed(&name, Vec::from_iter(index::of_event(&event)))
    }

    fn batch(&mut self, batch: Batch) -> Checked {
        if let Batch::Published { next, remaining } = batch {
            self.count(&next, remaining);
        }
        Ok(())
    }

    /// Checks that a park's trial run has not ended. If it had, no other run could ever start.
    fn park(&mut self, park: Park) -> Checked {
        let trial = park.probe.map(|run| self.view.run(run)).transpose()?;
        self.require(
            trial.is_none_or(|run| run.end.is_none()),
            &format!("account `{}`", park.account),
            "waits for a trial run that has ended",
        );
        Ok(())
    }

    fn totals(&mut self) -> Checked {
        for table in index::DERIVED.iter().chain([&Table::EventsByTask]) {
            let mut found = 0;
            for_each_row(self.view.rows(), *table, |_, _| {
                found += 1;
                Ok(())
            })?;
            let expected = self.entries.get(table).copied().unwrap_or(0);
            self.require(
                found <= expected,
                &format!("index `{}`", table.name()),
                "has entries that no row accounts for",
            );
        }
        self.require(
            self.all == self.view.counts(),
            "the tally of all tasks",
            "differs from the rows",
        );
        let mut keys: BTreeSet<_> =
            self.view.rows().keys(Table::Tallies, &KeyRange::all())?.into_iter().collect();
        keys.extend(self.tallies.keys().cloned());
        for key in keys {
            let stored: Option<Counts> = self.view.rows().get(Table::Tallies, &key)?;
            let agrees =
                stored.unwrap_or_default() == self.tallies.get(&key).copied().unwrap_or_default();
            self.require(agrees, "the tally of a group or parent", "differs from the rows");
        }
        Ok(())
    }

    fn each<T: DeserializeOwned>(
        &mut self,
        table: Table,
        check: fn(&mut Self, T) -> Checked,
    ) -> Checked {
        for_each_row(self.view.rows(), table, |key, bytes| {
            match decode(table, bytes).and_then(|row| check(self, row)) {
                Err(error @ (StateError::Damaged(_) | StateError::Refused(_))) => {
                    self.require(
                        false,
                        &format!("row {} of `{}`:", key.last_number(), table.name()),
                        &error.to_string(),
                    );
                    Ok(())
                }
                checked => checked,
            }
        })
    }

    fn count(&mut self, task: &Task, count: u64) {
        self.all.shift(None, task.status, count);
        for key in index::tallies_of(task) {
            self.tallies.entry(key).or_default().shift(None, task.status, count);
        }
    }

    fn indexed(&mut self, name: &str, entries: index::Entries) -> Checked {
        for (table, key) in entries {
            if self.view.rows().has(table, &key)? {
                *self.entries.entry(table).or_default() += 1;
            } else {
                self.require(false, name, &format!("is missing from index `{}`", table.name()));
            }
        }
        Ok(())
    }

    fn require(&mut self, holds: bool, subject: &str, otherwise: &str) {
        if !holds {
            self.violations.push(Violation(format!("{subject} {otherwise}")));
        }
    }
}

fn for_each_row(
    rows: Rows<'_>,
    table: Table,
    mut visit: impl FnMut(&Key, &[u8]) -> Checked,
) -> Checked {
    let mut last = None;
    loop {
        let mut page = rows.scan(table, &KeyRange::all().beyond(last).limit(PAGE_ROWS))?;
        page.iter().try_for_each(|(key, bytes)| visit(key, bytes))?;
        if page.len() < PAGE_ROWS {
            return Ok(());
        }
        last = page.pop().map(|(key, _)| key);
    }
}
