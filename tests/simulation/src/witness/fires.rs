//! Each time of a schedule is dealt with exactly once, and none overlaps unless that is allowed.

use dispatch_state::{
    Event, Fire, FireOutcome, Overlap, StateError, Status, TaskId, Timestamp, View,
};

use crate::world::State;
use crate::{Path, Promise};

/// What has become of the times of the one schedule, which is due each second.
#[derive(Default)]
pub(super) struct Fires {
    /// The second in which it was added.
    added: u64,
    /// The first and last second of each stretch that an event has dealt with.
    dealt_with: Vec<(u64, u64)>,
    next: u64,
    /// True once the clock has gone back by days, after which the schedule starts over.
    has_started_over: bool,
    last_task: Option<TaskId>,
}

impl State {
    pub(super) fn see_schedule_added(&mut self, event: &Event) {
        self.witness.fires.added = second(event.at);
    }

    pub(super) fn see_fire(&mut self, event: &Event, Fire { due, outcome, .. }: &Fire) {
        let (mut first, last) = (second(due.at), second(due.at));
        let is_going = |task: TaskId| {
            self.witness
                .standings
                .get(&task)
                .is_some_and(|it| matches!(it.0, Status::Todo | Status::InProgress))
                || self.at_work(|it| self.witness.is_in_scope(it.run.task, task)).is_some()
        };
        let is_right = match outcome {
            FireOutcome::Added(task) => {
                let overlaps = self.witness.fires.last_task.is_some_and(is_going);
                self.witness.fires.last_task = Some(*task);
                self.took(Path::Fired);
                !overlaps || self.scenario.overlap == Some(Overlap::Allow)
            }
            FireOutcome::Overlapped(_) => {
                self.took(Path::FireSkipped);
                self.scenario.overlap == Some(Overlap::Skip)
            }
            FireOutcome::Missed(since) => {
                self.took(Path::FireMissed);
                first = second(since.at);
                true
            }
            FireOutcome::Failed(_) => false,
            _ => true,
        };
        if !is_right {
            self.breach(Promise::P1, format_args!("against its schedule's rules: {event}"));
        }
        self.witness.fires.dealt_with.push((first, last));
    }

    /// The times that are dealt with, and those that wait, must be all that have come, once each.
    pub(super) fn see_schedule(&mut self, view: &impl View) -> Result<(), StateError> {
        let Some(row) = view.schedules()?.pop() else { return Ok(()) };
        let (fires, next) = (&mut self.witness.fires, row.next.map_or(0, |next| second(next.at)));
        fires.has_started_over |= next + 3600 < std::mem::replace(&mut fires.next, next);
        let waiting = row.waiting.iter().map(|due| (second(due.at), second(due.at)));
        let mut stretches = Vec::from_iter(fires.dealt_with.iter().copied().chain(waiting));
        stretches.sort_unstable();
        let follows = |from, (first, last): &(u64, u64)| (*first == from).then_some(last + 1);
        if !fires.has_started_over
            && stretches.iter().try_fold(fires.added + 1, follows) != Some(next)
        {
            let detail = format!("before second {next}, fires are lost or doubled: {stretches:?}");
            self.breach(Promise::P3, detail);
        }
        Ok(())
    }
}

fn second(time: Timestamp) -> u64 {
    time.as_millis() / 1000
}
