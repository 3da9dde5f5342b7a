//! Signs of life, and what each run waits for.
//!
//! Both change too often to store. Only a run that has been silent for a while gets a row, a
//! [`Silence`], from which the next opening goes on counting.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::state::Shared;
use crate::{Loop, RunId, TaskId, Watched};

/// How many of the tasks that a wait is for are looked at in one go.
const MAX_GLANCED: usize = 256;

/// A guard that marks a run as waiting for other tasks. While it exists the run is not stale, and
/// gives up or lends its slot.
#[must_use = "the run stops waiting when this is dropped"]
#[doc(hidden)]
pub struct Waiting {
    shared: Arc<Shared>,
    id: WaitId,
}

/// How a run waits.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct WaitTerms {
    /// True if it has no time to queue for a slot afterwards.
    pub has_a_deadline: bool,
    /// True if it goes on waiting for a task that is in review.
    pub outlasts_review: bool,
}

/// A run can have several waits at once, so each has a number.
type WaitId = (RunId, u64);

/// The latest sign of life of each live run.
#[derive(Default)]
pub(crate) struct Progress(Mutex<Runs>);

#[derive(Default)]
struct Runs {
    by_run: BTreeMap<RunId, Tracked>,
    waits: BTreeMap<WaitId, Wait>,
    waits_begun: u64,
}

/// A run's latest signs of life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Silence {
    /// The latest of any kind.
    pub(crate) at: Watched,
    /// The latest sign that did not merely repeat earlier output.
    pub(crate) new_at: Watched,
    mark: u64,
    repeats: u64,
    /// True if the latest was a heartbeat. One that was sent while no daemon ran left no trace.
    pub(crate) was_a_beat: bool,
}

struct Tracked {
    signs: Silence,
    /// For a run that lives by heartbeats, its last before this opening, until it gives another.
    earlier_beat: Option<Watched>,
    is_stored: bool,
    unstoppable: u32,
    /// The loop that the run is in, and its count of repeats when that loop began or was last
    /// excused.
    looping: Option<(Loop, u64)>,
}

#[derive(Clone)]
pub(crate) struct Wait {
    tasks: Arc<[TaskId]>,
    /// How many tasks at the front of `tasks` have been seen at rest.
    passed: usize,
    /// True once the wait is over, and the run only needs a slot to go on.
    is_over: bool,
    terms: WaitTerms,
}

impl Waiting {
    pub(crate) fn begin(
        shared: Arc<Shared>,
        run: RunId,
        tasks: &[TaskId],
        terms: WaitTerms,
    ) -> Self {
        let mut runs = shared.progress.lock();
        runs.waits_begun += 1;
        let id = (run, runs.waits_begun);
        runs.waits.insert(id, Wait { tasks: tasks.into(), passed: 0, is_over: false, terms });
        drop(runs);
        shared.changes.send_replace(());
        Self { shared, id }
    }

    /// Says that the run goes on as soon as it has a slot, so that the next free one is kept for it.
    pub fn ask_for_a_slot(&self) {
        self.shared.progress.lock().waits.entry(self.id).and_modify(|wait| wait.is_over = true);
    }

    /// True if the run has no other wait.
    pub fn is_the_last(&self) -> bool {
        self.shared.progress.lock().waits_of(self.id.0).all(|(id, _)| *id == self.id)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.shared.progress.beat(self.id.0, self.shared.now().watched);
        self.shared.progress.lock().waits.remove(&self.id);
    }
}

impl Runs {
    fn waits_of(&self, run: RunId) -> impl Iterator<Item = (&WaitId, &Wait)> {
        self.waits.range((run, 0)..=(run, u64::MAX))
    }
}

impl Tracked {
    fn fresh(now: Watched) -> Self {
        let signs = Silence { at: now, new_at: now, ..Silence::default() };
        Self { signs, earlier_beat: None, is_stored: false, unstoppable: 0, looping: None }
    }

    /// Resumes tracking from a stored silence. If the last sign was a heartbeat, the silence starts
    /// again from now, since later ones may have been missed. The old time is kept for the run's
    /// alert.
    fn resumed(signs: Silence, now: Watched) -> Self {
        let earlier_beat = signs.was_a_beat.then_some(signs.new_at);
        let signs =
            if signs.was_a_beat { Silence { at: now, new_at: now, ..signs } } else { signs };
        Self { signs, earlier_beat, is_stored: true, unstoppable: 0, looping: None }
    }

    fn progress(&mut self, now: Watched, was_a_beat: bool) {
        let at = self.signs.at.max(now);
        self.signs = Silence { at, new_at: at, was_a_beat, ..self.signs };
        self.earlier_beat = None;
    }
}

impl Progress {
    /// Starts tracking a run. Signs of life of other runs are ignored, so one that races a run's
    /// death leaves nothing behind.
    pub(crate) fn track(&self, run: RunId, now: Watched) {
        self.lock().by_run.insert(run, Tracked::fresh(now));
    }

    /// Makes these the tracked runs, keeping what is known of them.
    pub(crate) fn track_only(&self, runs: &[(RunId, Option<Silence>)], now: Watched) {
        let by_run = &mut self.lock().by_run;
        let kept = runs.iter().map(|(run, stored)| {
            let anew = || stored.map_or(Tracked::fresh(now), |it| Tracked::resumed(it, now));
            let tracked = by_run.remove(run).unwrap_or_else(anew);
            (*run, Tracked { is_stored: stored.is_some(), ..tracked })
        });
        *by_run = kept.collect();
    }

    /// Starts every run's silence again, after a time in which heartbeats and waits were refused.
    /// The old time is kept for the run's alert.
    pub(crate) fn forgive_silences(&self, now: Watched) {
        for Tracked { signs, earlier_beat, .. } in self.lock().by_run.values_mut() {
            earlier_beat.get_or_insert(signs.new_at);
            (signs.at, signs.new_at) = (now, now);
        }
    }

    pub(crate) fn forget(&self, run: RunId) {
        self.lock().by_run.remove(&run);
    }

    /// Returns true if the run may have a stored silence, which this sign has made untrue.
    pub(crate) fn beat(&self, run: RunId, now: Watched) -> bool {
        self.lock().by_run.get_mut(&run).is_some_and(|tracked| {
            tracked.progress(now, true);
            tracked.is_stored
        })
    }

    pub(crate) fn mark(&self, run: RunId, (mark, repeats): (u64, u64), now: Watched) {
        let mut runs = self.lock();
        let Some(tracked) = runs.by_run.get_mut(&run) else { return };
        if tracked.signs.mark != mark {
            tracked.progress(now, false);
        } else if tracked.signs.repeats != repeats {
            tracked.signs.at = tracked.signs.at.max(now);
        }
        (tracked.signs.mark, tracked.signs.repeats) = (mark, repeats);
    }

    /// Notes the loop that a run is in. Call it before [`mark`](Self::mark), with the same mark.
    pub(crate) fn note_loop(
        &self,
        run: RunId,
        (mark, repeats): (u64, u64),
        pattern: Option<Loop>,
        is_excused: bool,
    ) {
        if let Some(tracked) = self.lock().by_run.get_mut(&run) {
            let goes_on = tracked.looping.filter(|_| tracked.signs.mark == mark && !is_excused);
            tracked.looping = pattern.map(|pattern| goes_on.unwrap_or((pattern, repeats)));
        }
    }

    /// Returns the loop that a run is in, and whether it has since gone round twice with no excuse.
    pub(crate) fn looping(&self, run: RunId) -> Option<(Loop, bool)> {
        let runs = self.lock();
        let tracked = runs.by_run.get(&run)?;
        let (pattern, from) = tracked.looping?;
        let calls = if let Loop::Cycle(calls) = pattern { calls.into() } else { 1 };
        Some((pattern, pattern != Loop::Polling && tracked.signs.repeats >= from + 2 * calls))
    }

    /// Returns a run's latest signs of life. Those are `now` for a run that waits, and for one that
    /// is no longer tracked, which only an old snapshot can ask about.
    pub(crate) fn last(&self, run: RunId, now: Watched) -> Silence {
        let runs = self.lock();
        let tracked = runs.by_run.get(&run).filter(|_| runs.waits_of(run).next().is_none());
        tracked.map_or(Tracked::fresh(now).signs, |tracked| tracked.signs)
    }

    /// Like [`last`](Self::last), without the fresh start that an opening gives.
    pub(crate) fn last_known(&self, run: RunId, now: Watched) -> Silence {
        let earlier = self.lock().by_run.get(&run).and_then(|tracked| tracked.earlier_beat);
        let signs = self.last(run, now);
        earlier.map_or(signs, |at| Silence { at, new_at: at, ..signs })
    }

    /// Notes whether a run has a stored silence. Returns whether it had.
    pub(crate) fn set_stored(&self, run: RunId, is_stored: bool) -> bool {
        let mut runs = self.lock();
        runs.by_run.get_mut(&run).is_some_and(|it| std::mem::replace(&mut it.is_stored, is_stored))
    }

    pub(crate) fn has_a_deadline(&self, run: RunId) -> bool {
        self.lock().waits_of(run).any(|(_, wait)| wait.terms.has_a_deadline)
    }

    /// True if a run waits, and will not go on before it has back what it has lent.
    pub(crate) fn lends(&self, run: RunId) -> bool {
        let runs = self.lock();
        runs.waits_of(run).any(|(_, wait)| !wait.is_over)
            && !runs.waits_of(run).any(|(_, wait)| wait.terms.has_a_deadline)
    }

    /// Counts a piece of a run's work that nothing can interrupt, as it begins or ends.
    pub(crate) fn count_unstoppable(&self, run: RunId, change: i32) {
        if let Some(tracked) = self.lock().by_run.get_mut(&run) {
            tracked.unstoppable = tracked.unstoppable.saturating_add_signed(change);
        }
    }

    pub(crate) fn is_unstoppable(&self, run: RunId) -> bool {
        self.lock().by_run.get(&run).is_some_and(|tracked| tracked.unstoppable > 0)
    }

    pub(crate) fn waiting(&self) -> Vec<RunId> {
        let mut runs: Vec<_> = self.lock().waits.keys().map(|(run, _)| *run).collect();
        runs.dedup();
        runs
    }

    /// Lists the first of the tasks that a run's waits are for and that are not at rest, or `None`
    /// if it has no wait that goes on.
    pub(crate) fn awaited<E>(
        &self,
        run: RunId,
        is_at_rest: impl Fn(TaskId, WaitTerms) -> Result<bool, E>,
    ) -> Result<Option<Vec<TaskId>>, E> {
        let waits: Vec<_> = self.lock().waits_of(run).map(|(id, it)| (*id, it.clone())).collect();
        let mut awaited = None;
        for (id, Wait { tasks, mut passed, terms, .. }) in
            waits.into_iter().filter(|it| !it.1.is_over)
        {
            // One that was passed may have been reopened since, so at the end all are looked at again.
            for from in [passed, 0] {
                passed = from;
                while tasks.get(passed).map_or(Ok(false), |task| is_at_rest(*task, terms))? {
                    passed += 1;
                }
                if passed < tasks.len() || from == 0 {
                    break;
                }
            }
            self.lock().waits.entry(id).and_modify(|wait| wait.passed = passed);
            if passed < tasks.len() || tasks.is_empty() {
                let first = tasks[passed..].iter().take(MAX_GLANCED);
                awaited.get_or_insert_with(Vec::new).extend(first);
            }
        }
        Ok(awaited)
    }

    fn lock(&self) -> MutexGuard<'_, Runs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
