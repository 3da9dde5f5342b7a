//! What a job's calls are waiting for, and which signals it has taken.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use dispatch_state::{EventId, Json, Record, StateError, StepKind, TaskId, Timestamp, View, Wake};

/// With more waits than this, only those for tasks with a new event are looked at.
const FEW: usize = 8;
/// After more events than this, it is quicker to look at every wait.
const MAX_EVENTS: usize = 1024;

/// What one call waits for.
#[derive(Clone)]
pub(super) enum Wait {
    Until(Timestamp),
    Child(TaskId),
    /// A child that is a question, and so will take long.
    Answer(TaskId),
    Signal(String),
    /// The next dispatcher, since this one is shutting down.
    Restart,
}

#[derive(Default)]
pub(super) struct Waits {
    /// By the call's number. It has no waker once it has been woken.
    calls: BTreeMap<u64, (Wait, Option<Waker>)>,
    signals: BTreeMap<String, Taken>,
    /// The latest event when the waits were last looked at.
    looked: Option<EventId>,
}

/// The signals of one name that calls have taken.
#[derive(Default)]
struct Taken {
    highest: u64,
    /// Those whose call was dropped before the handler saw them, as when it lost a race.
    returned: BTreeSet<u64>,
}

impl Waits {
    /// Starts with the signals of void records marked as taken. Such a signal did not fit its call
    /// and failed a run, so it is not offered again.
    pub(super) fn of(records: &[Record]) -> Self {
        let mut waits = Self::default();
        for record in records.iter().filter(|it| it.is_void && it.step.kind == StepKind::Signal) {
            record.subject.inspect(|signal| waits.take_signal(&record.step.name, *signal));
        }
        waits
    }

    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn add(&mut self, call: u64, wait: Wait, waker: &Waker) {
        self.looked = None;
        self.calls.insert(call, (wait, Some(waker.clone())));
    }

    /// Gives a call a new waker. False if it has been woken.
    pub(super) fn renew(&mut self, call: u64, new: &Waker) -> bool {
        let waker = self.calls.get_mut(&call).and_then(|(_, waker)| waker.as_mut());
        waker.map(|waker| waker.clone_from(new)).is_some()
    }

    pub(super) fn remove(&mut self, call: u64) {
        self.calls.remove(&call);
    }

    pub(super) fn wake(&mut self, call: u64) {
        if let Some(waker) = self.calls.get_mut(&call).and_then(|(_, waker)| waker.take()) {
            waker.wake();
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.calls.values_mut().filter_map(|(_, waker)| waker.take()).for_each(Waker::wake);
    }

    /// True if every call holds this very waker.
    pub(super) fn all_hold(&self, waker: &Waker) -> bool {
        self.calls.values().all(|(_, held)| held.as_ref().is_some_and(|it| it.will_wake(waker)))
    }

    /// Lists the calls that are still asleep, and whose wait is over.
    pub(super) fn ready(&mut self, view: &impl View, task: TaskId) -> Result<Vec<u64>, StateError> {
        let changed: Option<BTreeSet<TaskId>> = match self.looked {
            Some(since) if self.len() > FEW => {
                let events = view.events(None, since, MAX_EVENTS)?;
                (events.len() < MAX_EVENTS)
                    .then(|| events.iter().filter_map(|it| it.task).collect())
            }
            _ => None,
        };
        let mut ready = Vec::new();
        for (call, (wait, _)) in self.calls.iter().filter(|(_, (_, waker))| waker.is_some()) {
            let is_unchanged =
                wait.child().zip(changed.as_ref()).is_some_and(|(it, all)| !all.contains(&it));
            if !is_unchanged && self.has_come(view, task, wait)? {
                ready.push(*call);
            }
        }
        self.looked = Some(view.last_event());
        Ok(ready)
    }

    pub(super) fn is_any_over(&self, view: &impl View, task: TaskId) -> Result<bool, StateError> {
        let mut waits = self.calls.values();
        waits.try_fold(false, |is_any, (wait, _)| Ok(is_any || self.has_come(view, task, wait)?))
    }

    pub(super) fn has_come(
        &self,
        view: &impl View,
        task: TaskId,
        wait: &Wait,
    ) -> Result<bool, StateError> {
        Ok(match wait {
            Wait::Until(time) => *time <= view.now().wall,
            Wait::Child(child) | Wait::Answer(child) => view.task(*child)?.is_joinable(),
            Wait::Signal(name) => self.next_signal(view, task, name)?.is_some(),
            Wait::Restart => false,
        })
    }

    /// Sums up the waits, as what would wake the task if it had no run.
    pub(super) fn to_wake(&self) -> Wake {
        let mut wake = Wake::default();
        for (wait, _) in self.calls.values() {
            match wait {
                Wait::Until(time) => wake.at = Some(wake.at.map_or(*time, |at| at.min(*time))),
                Wait::Child(child) | Wait::Answer(child) => wake.children.push(*child),
                Wait::Signal(name) => wake.signals.push((name.clone(), self.signals_before(name))),
                Wait::Restart => return Wake::default(),
            }
        }
        wake
    }

    /// Returns the earliest time that a call is still asleep until.
    pub(super) fn next_time(&self) -> Option<Timestamp> {
        let times = self.calls.values().filter_map(|call| match call {
            (Wait::Until(time), Some(_)) => Some(*time),
            _ => None,
        });
        times.min()
    }

    /// True if one of the waits may well be over by this time.
    pub(super) fn may_end_by(&self, soon: Timestamp) -> bool {
        self.calls.values().any(|(wait, _)| match wait {
            Wait::Until(time) => *time <= soon,
            wait => matches!(wait, Wait::Child(_)),
        })
    }

    /// Reads the first signal of this name that no call has taken, with its number.
    pub(super) fn next_signal(
        &self,
        view: &impl View,
        task: TaskId,
        name: &str,
    ) -> Result<Option<(u64, Json)>, StateError> {
        view.signal_after(task, name, self.signals_before(name))
    }

    pub(super) fn take_signal(&mut self, name: &str, number: u64) {
        let taken = self.signals.entry(name.into()).or_default();
        taken.returned.extend(taken.highest + 1..number);
        taken.returned.remove(&number);
        taken.highest = taken.highest.max(number);
    }

    pub(super) fn return_signal(&mut self, name: &str, number: u64) {
        self.signals.entry(name.into()).or_default().returned.insert(number);
    }

    /// Returns one less than the number of the next signal to take. Signals are numbered from 1
    /// with no gaps.
    fn signals_before(&self, name: &str) -> u64 {
        let before = |taken: &Taken| taken.returned.first().map_or(taken.highest, |it| it - 1);
        self.signals.get(name).map_or(0, before)
    }
}

impl Wait {
    fn child(&self) -> Option<TaskId> {
        if let Self::Child(child) | Self::Answer(child) = self { Some(*child) } else { None }
    }
}
