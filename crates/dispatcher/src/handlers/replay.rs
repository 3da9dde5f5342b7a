//! Matching a handler's calls with its records. There is no I/O here.
//!
//! Outcomes are given in the order in which the handler first saw them, so a race between calls is
//! won again by the same one. Nothing new is done until every record has been asked for, so a handler
//! that has changed repeats nothing before that is noticed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;

use dispatch_state::{Failure, Record, StepId, StepKind};

/// A record, and its number.
pub(super) type Numbered = (u32, Record);

/// Where one run is in its task's records.
#[derive(Default)]
pub(super) struct Replay {
    counts: BTreeMap<(StepKind, String), u32>,
    /// The records that no call has asked for yet.
    unclaimed: BTreeMap<StepId, Numbered>,
    /// The records that earlier runs were given and this one has not been, in that order.
    due: VecDeque<u32>,
    was_seen: BTreeSet<u32>,
    /// Every record that any run has been given, in order.
    pub(super) seen: Vec<u32>,
    /// The failures that were given since the handler last began a call.
    fresh_failures: Vec<u32>,
    /// The failures that were given while other calls were under way, with their messages.
    concurrent_failures: Vec<(u32, String)>,
    /// The messages of the failures that earlier runs went past.
    old_failures: Vec<String>,
    /// The length of `seen` when it last gained an outcome that may have won a race.
    pub(super) raced: usize,
    /// How much of `seen` is durable.
    pub(super) stored: usize,
    /// How many records there are known to be.
    pub(super) recorded: u32,
    /// True if the handler has had several calls under way at once.
    pub(super) is_concurrent: bool,
    /// The calls that wait for their turn, by a number of their own.
    held_up: BTreeMap<u64, (StepId, Waker)>,
    /// Which of those waits to be given each record.
    turns: BTreeMap<u32, u64>,
}

impl Replay {
    pub(super) fn of(records: Vec<Record>, seen_since: Vec<u32>) -> Self {
        let mut replay = Self { recorded: records.len() as u32, ..Self::default() };
        let mut void = BTreeSet::new();
        for (number, mut record) in (0..).zip(records) {
            replay.seen.append(&mut record.seen);
            replay.is_concurrent |= !record.was_alone;
            match record.is_void {
                true => _ = void.insert(number),
                false => _ = replay.unclaimed.insert(record.step.clone(), (number, record)),
            }
        }
        replay.seen.extend(seen_since);
        replay.due = replay.seen.iter().copied().filter(|number| !void.contains(number)).collect();
        replay.was_seen = replay.due.iter().copied().collect();
        replay
    }

    /// Gives the next call of this kind and name its id.
    pub(super) fn begin(&mut self, kind: StepKind, name: String) -> StepId {
        self.fresh_failures.clear();
        let count = self.counts.entry((kind, name.clone())).or_default();
        *count += 1;
        StepId::new(kind, name, *count - 1)
    }

    /// Takes a call's record, if it has one.
    pub(super) fn claim(&mut self, step: &StepId) -> Option<Numbered> {
        let record = self.unclaimed.remove(step)?;
        self.wake_the_next();
        Some(record)
    }

    /// True if a call may be given this record now or, with none, may do something new.
    pub(super) fn is_turn_of(&self, record: Option<u32>) -> bool {
        match record {
            Some(number) if self.was_seen.contains(&number) => self.due.front() == Some(&number),
            Some(_) => self.due.is_empty(),
            None => self.is_over(),
        }
    }

    /// Notes that the handler is given a record's outcome.
    pub(super) fn give(&mut self, number: u32, failure: Option<&Failure>, was_alone: bool) {
        let is_replayed = self.due.front() == Some(&number);
        self.is_concurrent |= !was_alone;
        if let Some(Failure { message, .. }) = failure {
            self.fresh_failures.push(number);
            self.concurrent_failures.extend((!was_alone).then(|| (number, message.clone())));
            self.old_failures.extend(is_replayed.then(|| message.clone()));
        }
        if is_replayed {
            self.due.pop_front();
            self.wake_the_next();
        } else {
            self.seen.push(number);
            self.raced = if was_alone { self.raced } else { self.seen.len() };
        }
    }

    /// Lists the recorded failures that a run has ended with, and not gone past. Another branch may
    /// have made calls since, so a concurrent one counts if the run's own failure quotes it.
    pub(super) fn causes_of(&self, failure: &Failure) -> Vec<u32> {
        let quoted = self.concurrent_failures.iter().filter(|(_, it)| failure.message.contains(it));
        quoted.map(|(number, _)| number).chain(&self.fresh_failures).copied().collect()
    }

    /// True if this failure comes from the record, so that another run would only meet it again.
    pub(super) fn is_only_replayed(&self, failure: &Failure) -> bool {
        self.old_failures.contains(&failure.message) && self.causes_of(failure).is_empty()
    }

    /// Counts the calls that wait for their turn with this very waker.
    pub(super) fn holding(&self, waker: &Waker) -> usize {
        self.held_up.values().filter(|(_, held)| held.will_wake(waker)).count()
    }

    pub(super) fn hold_up(&mut self, call: u64, record: Option<u32>, step: &StepId, waker: &Waker) {
        self.held_up.insert(call, (step.clone(), waker.clone()));
        self.turns.extend(record.map(|number| (number, call)));
    }

    pub(super) fn let_go(&mut self, call: u64) {
        self.held_up.remove(&call);
    }

    pub(super) fn wake_all(&self) {
        self.held_up.values().for_each(|(_, waker)| waker.wake_by_ref());
    }

    pub(super) fn is_over(&self) -> bool {
        self.due.is_empty() && self.unclaimed.is_empty()
    }

    /// Returns a number that falls as the replay advances, or `None` if no call waits for it to.
    pub(super) fn backlog(&self) -> Option<usize> {
        (!self.held_up.is_empty() && !self.is_over()).then(|| self.due.len() + self.unclaimed.len())
    }

    /// Says where the handler has left its record, if it has not asked for all of it.
    pub(super) fn misfit(&self) -> Option<String> {
        let missed = self.unclaimed.values().min_by_key(|(number, _)| number);
        let asked = self.held_up.values().next().map(|(step, _)| step);
        Some(match (missed.map(|(_, record)| &record.step), asked) {
            (Some(missed), Some(asked)) => {
                format!("it asks for {asked}, where {missed} is recorded")
            }
            (Some(missed), None) => {
                format!("it ends without asking for {missed}, which is recorded")
            }
            (None, Some(asked)) => format!("it waits for {asked} earlier than it did before"),
            (None, None) => return None,
        })
    }

    fn wake_the_next(&self) {
        match self.due.front() {
            Some(next) => {
                let call = self.turns.get(next).and_then(|call| self.held_up.get(call));
                call.inspect(|(_, waker)| waker.wake_by_ref());
            }
            None => self.wake_all(),
        }
    }
}
