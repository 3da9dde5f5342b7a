//! Moving `todo` tasks between their lanes and whatever they wait for, a bounded number at a time.

use crate::model::task::Hold;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::txn::TaskDraft;
use crate::{
    Failure, FailureKind, Kind, Lane, Pause, StateError, Status, Task, TaskId, Txn, View, index,
};

/// How many tasks one call refiles, so that no section is long.
const MAX_REFILED: usize = 256;

impl Txn<'_> {
    /// Does a bounded part of the ledger's deferred work: back-offs, timeouts and times of start
    /// that are due, trial runs that have lasted, and the rest of a large release, batch, cancel,
    /// retry or removal. Whoever drives the ledger calls it until it returns false, and again at
    /// [`View::next_timer`] and [`View::next_alarm`].
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn catch_up(&mut self) -> Result<bool, StateError> {
        self.unpark_after_long_trials()?;
        let fired = self.fire_timers()? | self.fire_alarms()? | self.let_attempts_lapse()?;
        let lifted = self.rows().first_key(Table::Releases, KeyRange::all())?;
        let released = lifted.map(|hold| self.release(hold)).transpose()?.is_some();
        let cascaded = self.continue_cascades()?;
        Ok(self.advance_batches()? || cascaded || self.continue_removals()? || fired || released)
    }

    /// Returns the first task in a lane that can start now, not counting slots.
    ///
    /// Tasks that turn out to be held are filed under their holds on the way. After many of those
    /// it gives up for this section, and the next call goes on from there.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn next_ready(&mut self, lane: &Lane) -> Result<Option<Task>, StateError> {
        for _ in 0..MAX_REFILED {
            let Some((task, is_held)) = self.first_readable(lane)? else { break };
            if !is_held {
                return Ok(Some(*task));
            } else if self.hold_on(&task)?.is_none() {
                // The obstacle is no hold, such as a pause of everything, so it stops the whole
                // lane.
                break;
            }
            self.refile((*task).into())?;
        }
        Ok(None)
    }

    /// Returns the team tasks that wait for this agent to their teams, because the agent cannot
    /// take them.
    ///
    /// # Errors
    /// When the ledger fails.
    #[doc(hidden)]
    pub fn drop_picks_of(&mut self, agent: &str) -> Result<(), StateError> {
        let picked = KeyRange::under(Key::new().name(agent)).limit(MAX_REFILED);
        for task in self.rows().ids(Table::Picks, &picked, TaskId::new)? {
            if let Some(mut task) = self.readable(task)?.map(TaskDraft::from) {
                task.drop_pick();
                self.refile(task)?;
            }
        }
        Ok(())
    }

    /// Takes a `todo` task out of its lane's way, because nothing here runs its kind of task.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`].
    #[doc(hidden)]
    pub fn wait_for_a_runtime(&mut self, task: TaskId) -> Result<(), StateError> {
        let mut task = self.draft(task)?;
        task.hold = Some(Hold::NoRuntime);
        self.save(task).map(drop)
    }

    /// Returns the tasks that [wait for a runtime](Self::wait_for_a_runtime) of this kind to their lanes.
    ///
    /// # Errors
    /// When the ledger fails.
    #[doc(hidden)]
    pub fn offer_a_runtime(&mut self, kind: Kind) -> Result<(), StateError> {
        self.release(index::runtime_key(kind))
    }

    /// Looks again at the tasks filed under a hold that was lifted. What does not fit in this
    /// section is left for [`catch_up`](Self::catch_up).
    pub(crate) fn release(&mut self, hold: Key) -> Result<(), StateError> {
        let held = self.rows().ids(
            Table::Held,
            &KeyRange::under(hold.clone()).limit(MAX_REFILED),
            TaskId::new,
        )?;
        let mut moved = 0;
        for task in &held {
            let Some(task) = self.readable(*task)? else { continue };
            // The hold may have come back since it was lifted.
            if self.hold_on(&task)? != task.hold {
                self.refile(task.into())?;
                moved += 1;
            }
        }
        if moved > 0 && held.len() == MAX_REFILED {
            self.put_bytes(Table::Releases, hold, &[])
        } else {
            self.remove(Table::Releases, hold)
        }
    }

    pub(crate) fn refile(&mut self, mut task: TaskDraft) -> Result<(), StateError> {
        self.update_hold(&mut task)?;
        self.save(task).map(drop)
    }

    /// Decides where a task waits. A team's pick sticks unless that member is paused.
    pub(crate) fn update_hold(&self, task: &mut Task) -> Result<(), StateError> {
        task.hold = None;
        if task.status == Status::Todo {
            if self.has_paused_pick(task)? {
                task.drop_pick();
            }
            task.hold = self.hold_on(task)?;
        }
        Ok(())
    }

    fn has_paused_pick(&self, task: &Task) -> Result<bool, StateError> {
        match (&task.agent, &task.pick_reason) {
            (Some(agent), Some(_)) => self.is_paused(&Pause::Agent(agent.clone())),
            _ => Ok(false),
        }
    }

    fn fire_timers(&mut self) -> Result<bool, StateError> {
        let range = KeyRange::up_to(self.now().watched.as_millis()).limit(MAX_REFILED);
        let due = self.rows().keys(Table::Timers, &range)?;
        let fired = !due.is_empty();
        for timer in due {
            let Some(task) = self.readable(TaskId::new(timer.last_number()))? else {
                // It would stay due for ever, and whoever waits for the next timer would spin.
                self.remove(Table::Timers, timer)?;
                continue;
            };
            let mut task = TaskDraft::from(task);
            task.timer = None;
            match task.live_run.filter(|_| task.status == Status::InProgress) {
                Some(run) => {
                    let failure = Failure::new(
                        FailureKind::TimedOut,
                        "its worker did not finish within the timeout",
                    );
                    self.end_by_result(task, self.run(run)?, Err(failure))?;
                }
                None if task.status == Status::InProgress => {
                    let id = self.save(task)?.id.get();
                    self.put_bytes(Table::Joins, Key::of(id).number(id), &[])?;
                }
                None => self.refile(task)?,
            }
        }
        Ok(fired)
    }

    fn fire_alarms(&mut self) -> Result<bool, StateError> {
        let range = KeyRange::up_to(self.now().wall.as_millis()).limit(MAX_REFILED);
        let due = self.rows().keys(Table::Alarms, &range)?;
        for alarm in &due {
            match self.readable(TaskId::new(alarm.last_number()))? {
                Some(task) => self.wake(task)?,
                None => self.remove(Table::Alarms, alarm.clone())?,
            }
        }
        Ok(!due.is_empty())
    }

    /// The first task whose row, and the rows that it waits on, can be read; and whether it has an obstacle.
    fn first_readable(&self, lane: &Lane) -> Result<Option<(Box<Task>, bool)>, StateError> {
        let read = |task| {
            let task = Box::new(self.task(task)?);
            self.obstacle(&task).map(|obstacle| (task, obstacle.is_some()))
        };
        for limit in [1, MAX_REFILED] {
            let ready = self.ready(lane, limit)?;
            if ready.is_empty() {
                break;
            }
            if let Some(task) =
                ready.into_iter().find_map(|it| unless_damaged(read(it)).transpose())
            {
                return task.map(Some);
            }
        }
        Ok(None)
    }

    /// Reads a task, or returns `None` if its row is damaged, so that it does not hold up the tasks
    /// queued behind it. A read by id still reports the damage.
    pub(crate) fn readable(&self, task: TaskId) -> Result<Option<Task>, StateError> {
        unless_damaged(self.task(task))
    }
}

fn unless_damaged<T>(read: Result<T, StateError>) -> Result<Option<T>, StateError> {
    match read {
        Err(StateError::Damaged(_)) => Ok(None),
        read => read.map(Some),
    }
}
