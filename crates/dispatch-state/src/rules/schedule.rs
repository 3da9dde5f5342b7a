//! Adding, firing and removing schedules.
//!
//! An occurrence leaves a schedule's row in the same section that adds its task or records why not,
//! so no crash can fire it twice or lose it. A fire only moves `next` forward, so neither can a
//! clock that goes back. If it goes back by more than a day, `next` follows, and each fire's key guards it.

use std::iter::successors;

use super::environments;
use crate::model::new_task::check_payload;
use crate::model::reason::clipped;
use crate::model::schedule::Template;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::Key;
use crate::{
    Calendar, CatchUp, EventKind, Fire, FireOutcome, Limit, NewSchedule, NewTask, Occurrence,
    Overlap, Refusal, Schedule, StateError, Status, Submitted, TaskId, Timestamp, Txn, View,
};

/// The most schedules in one ledger.
const MAX_SCHEDULES: usize = 1000;

/// The most occurrences that wait for their turn in one schedule, and so the most that it makes up for.
pub(crate) const MAX_WAITING_FIRES: usize = 100;

/// An occurrence that is noticed later than this was missed.
const GRACE_MILLIS: u64 = 60_000;

/// A clock that goes back further than this was wrong before, and is believed now.
const MAX_SETBACK_MILLIS: u64 = 25 * 3600 * 1000;

// Not promised: these are for `dispatcher`.
#[doc(hidden)]
impl Txn<'_> {
    /// Adds a schedule, which is first due at its calendar's next occurrence. A replacement keeps
    /// the old one's last task, due and waiting fires, and pause.
    ///
    /// # Errors
    /// A [`Refusal`] for a name that is bad or taken, a task that could be submitted only once, a
    /// calendar with nothing to come, or a limit.
    pub fn add_schedule(
        &mut self,
        new: NewSchedule,
        calendar: &impl Calendar,
    ) -> Result<Schedule, StateError> {
        let NewSchedule { name, overlap, catch_up, replace, digest, mut template } = new;
        Schedule::check_name(&name)?;
        check_template(&template)?;
        let request = template.task.request.take();
        let old = match self.schedule(&name)? {
            Some(old) if request.is_some() && old.request == request => return Ok(old),
            Some(_) if !replace => return Err(Refusal::ScheduleExists(name).into()),
            old => old,
        };
        let count = self.schedules()?.len() + usize::from(old.is_none());
        Refusal::check_limit("schedules", count, MAX_SCHEDULES)?;

        let now = self.now().wall;
        let first = calendar.after(now).ok_or(Refusal::Unschedulable("its time never comes"))?;
        // An occurrence that fell due a moment ago must not be lost to the replacement.
        let overdue = old.as_ref().and_then(|old| old.next.clone().filter(|next| next.at <= now));
        let is_paused = old.as_ref().is_some_and(|old| old.is_paused);
        let (waiting, last, task) =
            old.map(|old| (old.waiting, old.last, old.task)).unwrap_or_default();
        self.record(None, EventKind::ScheduleAdded(name.clone()))?;
        let row = Schedule {
            expression: calendar.expression().into(),
            dialect: calendar.dialect(),
            zone: calendar.zone().into(),
            overlap,
            catch_up,
            title: template.task.title.clone(),
            kind: template.task.kind,
            group: template.task.group.get_or_insert_with(|| name.clone()).clone(),
            created_at: now,
            next: overdue.or(Some(first)).filter(|_| !is_paused),
            is_paused,
            digest,
            waiting,
            last,
            task,
            added: self.last_event(),
            request,
            name,
        };
        template.made_by = self.maker;
        self.seal_template(&mut template)?;
        self.put(Table::Templates, key(&row.name), &template)?;
        self.write_schedule(&row).map(|()| row)
    }

    /// Removes a schedule with its waiting occurrences, and returns its row. Its tasks go on.
    ///
    /// # Errors
    /// [`Refusal::NoSuchSchedule`].
    pub fn remove_schedule(&mut self, name: &str) -> Result<Schedule, StateError> {
        let row = self.schedule(name)?.ok_or_else(|| Refusal::NoSuchSchedule(name.into()))?;
        self.remove(Table::Schedules, key(name))?;
        self.remove(Table::Templates, key(name))?;
        self.record(None, EventKind::ScheduleRemoved(name.into())).map(|()| row)
    }

    /// Pauses a schedule, and drops the fires that wait.
    ///
    /// # Errors
    /// [`Refusal::NoSuchSchedule`].
    pub fn pause_schedule(&mut self, name: &str) -> Result<Schedule, StateError> {
        let mut row = self.schedule(name)?.ok_or_else(|| Refusal::NoSuchSchedule(name.into()))?;
        if !std::mem::replace(&mut row.is_paused, true) {
            (row.next, row.waiting) = (None, Vec::new());
            self.record(None, EventKind::SchedulePaused(name.into()))?;
            self.write_schedule(&row)?;
        }
        Ok(row)
    }

    /// Has a paused schedule go on from its next occurrence. It makes up for none.
    ///
    /// # Errors
    /// [`Refusal::NoSuchSchedule`] if `seen` has been replaced or removed.
    pub fn resume_schedule(
        &mut self,
        seen: &Schedule,
        calendar: &impl Calendar,
    ) -> Result<Schedule, StateError> {
        let mut row =
            self.same_schedule(seen)?.ok_or_else(|| Refusal::NoSuchSchedule(seen.name.clone()))?;
        if std::mem::take(&mut row.is_paused) {
            row.next = calendar.after(self.now().wall);
            self.record(None, EventKind::ScheduleResumed(row.name.clone()))?;
            self.write_schedule(&row)?;
        }
        Ok(row)
    }

    /// Has `submit` add a schedule's task now, whatever its calendar says. Under `queue`, that
    /// task waits for the one that is going.
    ///
    /// # Errors
    /// [`Refusal::NoSuchSchedule`], [`Refusal::Overlaps`], or whatever `submit` returns.
    pub fn fire_by_hand(
        &mut self,
        seen: &Schedule,
        submit: impl FnOnce(&mut Self, NewTask) -> Result<Submitted, StateError>,
    ) -> Result<TaskId, StateError> {
        let mut row =
            self.same_schedule(seen)?.ok_or_else(|| Refusal::NoSuchSchedule(seen.name.clone()))?;
        if let Some(task) = overlapping_task(self, &row)?.filter(|_| row.overlap == Overlap::Skip) {
            return Err(Refusal::Overlaps(task).into());
        }
        let label = format!("request {}", self.last_event().get() + 1);
        let due = Occurrence { at: self.now().wall, label };
        let task = self.submit_for(&row, &due, submit)?.id;
        self.note_fire(&mut row, due, FireOutcome::Added(task))?;
        self.write_schedule(&row).map(|()| task)
    }

    /// Moves a schedule past all that is due, and has `submit` add at most one task. Call it again
    /// while the schedule [`is_due`](View::is_due).
    ///
    /// `seen` is the row that `calendar` and `submit` were made from: if it has since been replaced
    /// or removed, nothing happens. A refusal or an abort of `submit` is recorded as a failed fire.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn fire_schedule(
        &mut self,
        seen: &Schedule,
        calendar: &impl Calendar,
        submit: impl FnOnce(&mut Self, NewTask) -> Result<Submitted, StateError>,
    ) -> Result<(), StateError> {
        let Some(mut row) = self.same_schedule(seen)? else { return Ok(()) };
        let before = row.clone();
        let now = self.now().wall;
        if is_from_the_future(&row, now) {
            (row.next, row.last, row.created_at) =
                (calendar.after(now), None, row.created_at.min(now));
            row.waiting.retain(|due| due.at <= now);
        }
        let overlapping_task = overlapping_task(self, &row)?;
        let due = self.take_due(&mut row, calendar)?;
        self.queue_due(&mut row, due, overlapping_task)?;
        if overlapping_task.is_none() && !row.waiting.is_empty() {
            let due = row.waiting.remove(0);
            let outcome = match self.submit_for(&row, &due, submit) {
                Ok(Submitted { id, created: true, .. }) => FireOutcome::Added(id),
                Ok(Submitted { id, .. }) => FireOutcome::Repeated(id),
                Err(
                    error @ (StateError::Refused(_)
                    | StateError::Aborted(_)
                    | StateError::Panicked(_)),
                ) => FireOutcome::Failed(clipped(error.to_string())),
                Err(error) => return Err(error),
            };
            self.note_fire(&mut row, due, outcome)?;
        }
        if row == before { Ok(()) } else { self.write_schedule(&row) }
    }

    /// Records, once, that a schedule is due and its calendar cannot be parsed. It stays due, and
    /// catches up once that is fixed.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn stall_schedule(&mut self, seen: &Schedule, why: String) -> Result<(), StateError> {
        let Some(mut row) = self.same_schedule(seen)? else { return Ok(()) };
        let due = row.waiting.first().or(row.next.as_ref()).cloned();
        let is_news = |due: &Occurrence| row.last.as_ref().is_none_or(|last| last.due != *due);
        let Some(due) = due.filter(is_news) else { return Ok(()) };
        self.note_fire(&mut row, due, FireOutcome::Failed(clipped(why)))?;
        self.write_schedule(&row)
    }

    /// Moves a template's environment to where it can be erased.
    pub(crate) fn seal_template(&mut self, template: &mut Template) -> Result<(), StateError> {
        if let Some(environment) = template.task.environment.take() {
            template.environment = Some(self.seal(&environment)?);
        }
        Ok(())
    }

    pub(crate) fn write_schedule(&mut self, row: &Schedule) -> Result<(), StateError> {
        self.put(Table::Schedules, key(&row.name), row)
    }

    /// Reads a schedule again, unless it has been replaced or removed since it was seen.
    fn same_schedule(&self, seen: &Schedule) -> Result<Option<Schedule>, StateError> {
        Ok(self.schedule(&seen.name)?.filter(|row| row.added == seen.added))
    }

    /// Takes the due occurrences that the catch-up policy keeps, oldest first. They are sought from
    /// the present backwards, so a year of downtime costs no more than a night's.
    fn take_due(
        &mut self,
        row: &mut Schedule,
        calendar: &impl Calendar,
    ) -> Result<Vec<Occurrence>, StateError> {
        let now = self.now().wall;
        let Some(first) = row.next.take_if(|next| next.at <= now) else { return Ok(Vec::new()) };
        row.next = calendar.after(now);
        // The calendar may no longer know of `first`, if its zone's rules have changed.
        let latest = calendar.until(now).filter(|latest| latest.at >= first.at);
        let latest = latest.unwrap_or_else(|| first.clone());
        let kept = match row.catch_up {
            CatchUp::None => usize::from(now.as_millis() <= latest.at.as_millis() + GRACE_MILLIS),
            CatchUp::Latest => 1,
            CatchUp::All => MAX_WAITING_FIRES,
        };
        let earlier = |later: &Occurrence| {
            let just_before = (later.at > first.at).then(|| later.at.as_millis() - 1)?;
            calendar.until(Timestamp::from_millis(just_before)).filter(|due| due.at >= first.at)
        };
        let mut due: Vec<_> = successors(Some(latest), earlier).take(kept + 1).collect();
        if let Some(last_missed) = due.split_off(kept.min(due.len())).pop() {
            self.note_fire(row, last_missed, FireOutcome::Missed(first))?;
        }
        due.reverse();
        Ok(due)
    }

    /// Queues the due occurrences. Those that are made up for together never skip each other: they
    /// take turns.
    fn queue_due(
        &mut self,
        row: &mut Schedule,
        due: Vec<Occurrence>,
        overlapping_task: Option<TaskId>,
    ) -> Result<(), StateError> {
        let skips = row.overlap == Overlap::Skip;
        let room = if skips && !row.waiting.is_empty() { 0 } else { MAX_WAITING_FIRES };
        for due in due {
            match (overlapping_task.filter(|_| skips), row.waiting.len()) {
                (Some(task), _) => self.note_fire(row, due, FireOutcome::Overlapped(task))?,
                (None, count) if count >= room => {
                    self.note_fire(row, due, FireOutcome::Crowded(count as u32))?;
                }
                (None, _) => row.waiting.push(due),
            }
        }
        Ok(())
    }

    /// Submits the task of one occurrence. Its key guards a schedule that was added again after the
    /// clock went back.
    fn submit_for(
        &mut self,
        row: &Schedule,
        due: &Occurrence,
        submit: impl FnOnce(&mut Self, NewTask) -> Result<Submitted, StateError>,
    ) -> Result<Submitted, StateError> {
        let Template { mut task, environment, made_by, .. } = template(self, &row.name)?;
        if let Some(number) = environment {
            let lost = || Table::Templates.damaged("its environment is missing");
            task.environment = Some(environments::read(self.rows(), number)?.ok_or_else(lost)?);
        }
        // The lock keeps retries and fires by hand apart too.
        if let Some(lock) = row.lock() {
            task = task.limit(Limit::lock(lock));
        }
        let task = task.key(format!("{}{}@{}", Schedule::PREFIX, row.name, due.label));
        let maker = self.maker;
        self.maker = made_by.or(maker);
        let submitted = self.attempt(|txn| submit(txn, task));
        self.maker = maker;
        submitted
    }

    fn note_fire(
        &mut self,
        row: &mut Schedule,
        due: Occurrence,
        outcome: FireOutcome,
    ) -> Result<(), StateError> {
        let task = outcome.task();
        let fire = Fire { due, outcome };
        (row.task, row.last) = (task.or(row.task), Some(fire.clone()));
        self.record(
            task,
            EventKind::ScheduleFired { schedule: row.name.clone(), fire: Box::new(fire) },
        )
    }
}

/// True if a schedule was last handled under a clock that was far ahead, and would now wait for that date.
pub(crate) fn is_from_the_future(row: &Schedule, now: Timestamp) -> bool {
    let handled = row.last.as_ref().map_or(row.created_at, |last| last.due.at.max(row.created_at));
    !row.is_paused && handled.as_millis() > now.as_millis().saturating_add(MAX_SETBACK_MILLIS)
}

pub(crate) fn key(name: &str) -> Key {
    Key::new().name(name)
}

pub(crate) fn template(view: &(impl Sealed + ?Sized), name: &str) -> Result<Template, StateError> {
    let template = view.rows().get(Table::Templates, &key(name))?;
    template.ok_or_else(|| Refusal::NoSuchSchedule(name.into()).into())
}

/// Returns the schedule's last task, or an earlier one that runs again, if the next must not overlap it.
///
/// One that waits for a person is at rest: a single bad night must not stop every later fire. One
/// that was cancelled is not, until its runs and its descendants' are dead.
pub(crate) fn overlapping_task(
    view: &(impl View + ?Sized),
    row: &Schedule,
) -> Result<Option<TaskId>, StateError> {
    let Some((last, lock)) = row.task.zip(row.lock()) else { return Ok(None) };
    if let Some(retried) = view.holders(&lock)?.pop() {
        return Ok(Some(retried));
    }
    let Some(task) = view.task_if_kept(last)? else { return Ok(None) };
    if matches!(task.status, Status::Todo | Status::InProgress) {
        return Ok(Some(last));
    }
    for run in view.live_runs(None)? {
        let task = view.run(run)?.task;
        if task == last || view.descends_from(task, last)? {
            return Ok(Some(last));
        }
    }
    Ok(None)
}

fn check_template(Template { task, document, .. }: &Template) -> Result<(), Refusal> {
    task.check_limits()?;
    document.iter().try_for_each(check_payload)?;
    let fault = if task.key.is_some() {
        "it takes no key, since each fire has its own"
    } else if task.parent.is_some() || task.step.is_some() {
        "it takes no parent, since it outlasts any task"
    } else if task.unique.is_some() {
        "it takes no unique key; its overlap says what happens while its last task is open"
    } else if task.not_before.is_some() {
        "it takes no time of start, since each fire has its own"
    } else if !task.after.is_empty() {
        "it takes no `after`, since it outlasts any task"
    } else {
        return Ok(());
    };
    Err(Refusal::Unschedulable(fault))
}
