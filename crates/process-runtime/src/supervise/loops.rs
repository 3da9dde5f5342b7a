//! Tells an agent that is in a loop from one that keeps looking at work which it has started.
//!
//! The listener sees only that calls repeat. They do not count while a process of the run works, if
//! that is neither part of the agent itself nor of the repeated calls.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dispatch_state::Loop;

use super::Observer;
use super::tree::all_descendants;
use crate::linux::{self, Process};

const MIN_GAP: Duration = Duration::from_millis(500);
/// A process that outlives this many calls belongs to none of them.
const CALLS_A_LOOK: u64 = 2;
/// A process works if it uses this share of a core, or moves this many bytes a second.
const WORKING_SHARE: f64 = 0.04;
const WORKING_BYTES: f64 = 2048.0;

#[derive(Default)]
pub(super) struct LoopWatch {
    /// The processes that were there when the agent first spoke.
    own: Option<BTreeSet<i32>>,
    repeats: u64,
    last: Option<Look>,
}

struct Look {
    at: Duration,
    repeats: u64,
    /// The CPU time and the bytes of each process that is not the agent's own.
    used: BTreeMap<i32, (Duration, u64)>,
}

impl LoopWatch {
    pub(super) fn note_its_own_processes(&mut self) {
        self.own
            .get_or_insert_with(|| all_descendants().iter().map(|it| it.identity.pid).collect());
    }

    pub(super) fn look(
        &mut self,
        now: Duration,
        looping: Option<(Loop, u64)>,
        observer: &mut dyn Observer,
    ) {
        let Some((pattern, repeats)) = looping else {
            (self.repeats, self.last) = (0, None);
            return;
        };
        if std::mem::replace(&mut self.repeats, repeats) != repeats {
            observer.repeated();
        }
        let is_due = |last: &Look| {
            now - last.at >= MIN_GAP && repeats.abs_diff(last.repeats) >= CALLS_A_LOOK
        };
        if !self.last.as_ref().is_none_or(is_due) {
            return;
        }
        let mut others = all_descendants();
        others.retain(|it| {
            !it.is_dead && !self.own.as_ref().is_some_and(|own| own.contains(&it.identity.pid))
        });
        let used = |it: &Process| {
            (
                it.identity.pid,
                (it.own_cpu + it.reaped_cpu, linux::traffic(it.identity.pid).transferred),
            )
        };
        let look = Look { at: now, repeats, used: others.iter().map(used).collect() };
        match self.last.take() {
            Some(last) if shows_work(&last, &look, &others) => observer.worked(),
            Some(_) => observer.looping(pattern),
            None => {}
        }
        self.last = Some(look);
    }
}

/// True if a process that was there at both looks has worked in between, or has a new child.
fn shows_work(last: &Look, look: &Look, others: &[Process]) -> bool {
    let seconds = (look.at - last.at).as_secs_f64();
    others.iter().any(|process| {
        match (last.used.get(&process.identity.pid), look.used.get(&process.identity.pid)) {
            (Some((cpu_then, bytes_then)), Some((cpu, bytes))) => {
                cpu.saturating_sub(*cpu_then).as_secs_f64() >= WORKING_SHARE * seconds
                    || bytes.saturating_sub(*bytes_then) as f64 >= WORKING_BYTES * seconds
            }
            _ => last.used.contains_key(&process.parent),
        }
    })
}
