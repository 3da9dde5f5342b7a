//! Schedules: adding them, and the loop that fires them. The rules of a fire are the ledger's.

mod timetable;

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{
    Json, Kind, NewSchedule, NewTask, Refusal, Schedule, StateError, Submitted, TaskId, Txn, View,
};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use topology::{CheckedWorkflow, NewWorkflow};

pub use self::timetable::{BadTimetable, Timetable};
use crate::engine::{Engine, RETRY_AFTER};
use crate::{DispatchError, Dispatcher};

/// No timer notices a suspend or a jump of the wall clock, so the clock is read this often.
const LONGEST_REST: Duration = Duration::from_secs(1);

impl Dispatcher {
    /// Adds a schedule, and resolves once that is durable.
    ///
    /// ```
    /// use dispatch_state::{DispatchState, Kind, NewSchedule, NewTask, Overlap};
    /// use dispatcher::{Dispatcher, Timetable};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// let dispatcher = Dispatcher::builder(DispatchState::open(folder.path().join("ledger.redb"))?).start();
    /// let nightly = NewSchedule::new("nightly", NewTask::new(Kind::External, "back up")).overlap(Overlap::Queue);
    /// let added = dispatcher.add_schedule(nightly, Timetable::new("30 2 * * *", "UTC")?).await?;
    /// assert!(added.next.unwrap().label.ends_with("T02:30:00+00:00"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// When its task could never start here, or the ledger refuses it.
    pub async fn add_schedule(
        &self,
        new: NewSchedule,
        timetable: Timetable,
    ) -> Result<Schedule, DispatchError> {
        self.check(new.task())?;
        self.change_schedules(move |txn| txn.add_schedule(new, &timetable)).await
    }

    /// Adds a schedule whose task is of kind `workflow`, and stores a copy of the files with it.
    ///
    /// # Errors
    /// [`DispatchError::Workflow`], or as for [`add_schedule`](Self::add_schedule).
    pub async fn add_workflow_schedule(
        &self,
        new: NewSchedule,
        timetable: Timetable,
        workflow: NewWorkflow,
    ) -> Result<Schedule, DispatchError> {
        self.add_schedule(self.with_workflow(new, workflow).await?, timetable).await
    }

    /// Checks a workflow, and attaches it to a schedule that is to submit it.
    #[doc(hidden)]
    pub async fn with_workflow(
        &self,
        new: NewSchedule,
        workflow: NewWorkflow,
    ) -> Result<NewSchedule, DispatchError> {
        let (settings, names) = (self.settings(), self.settings().names());
        let workflow = workflow.or_shell(&settings.shell);
        let document = Json::from_text(serde_json::to_string(&workflow).map_err(abort)?);
        let checked = spawn_blocking(move || workflow.validate(&names)).await.map_err(abort)??;
        self.engine.admit_workflow(new.task(), checked)?;
        Ok(new.document(document))
    }

    /// Refuses a schedule whose task could never start here.
    #[doc(hidden)]
    pub fn check_schedule(&self, new: &NewSchedule) -> Result<(), DispatchError> {
        self.check(new.task())
    }

    /// Runs a section that adds or resumes schedules.
    #[doc(hidden)]
    pub async fn change_schedules<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, DispatchError> {
        let changed = self.state().with_lock(section).await;
        self.engine.schedule_added.notify_one();
        Ok(changed?)
    }

    /// Adds a schedule's task now, even while it is paused, and gives that task.
    ///
    /// # Errors
    /// When there is none of that name, its task cannot be added, or its overlap is `skip` and an
    /// earlier task is still going.
    pub async fn run_schedule(&self, name: &str) -> Result<TaskId, DispatchError> {
        let seen = self.schedule_named(name)?;
        let submit = self.engine.submitter_of(&seen).await?;
        Ok(self.engine.write(move |txn| txn.fire_by_hand(&seen, submit)).await?)
    }

    /// Has a schedule fire no more until it is resumed. The tasks that it has added go on.
    ///
    /// # Errors
    /// When there is none of that name.
    pub async fn pause_schedule(&self, name: &str) -> Result<Schedule, DispatchError> {
        let name = name.to_owned();
        self.change_schedules(move |txn| txn.pause_schedule(&name)).await
    }

    /// Has a paused schedule fire again, from its next time on.
    ///
    /// # Errors
    /// When there is none of that name.
    pub async fn resume_schedule(&self, name: &str) -> Result<Schedule, DispatchError> {
        let seen = self.schedule_named(name)?;
        let timetable =
            Timetable::of(&seen).map_err(|bad| DispatchError::BadSettings(bad.to_string()))?;
        self.change_schedules(move |txn| txn.resume_schedule(&seen, &timetable)).await
    }

    /// Removes a schedule, and gives its last state. The tasks that it has added go on.
    ///
    /// # Errors
    /// When there is none of that name.
    pub async fn remove_schedule(&self, name: &str) -> Result<Schedule, DispatchError> {
        let name = name.to_owned();
        Ok(self.state().with_lock(move |txn| txn.remove_schedule(&name)).await?)
    }

    fn schedule_named(&self, name: &str) -> Result<Schedule, DispatchError> {
        let found = self.state().snapshot()?.schedule(name)?;
        Ok(found.ok_or_else(|| Refusal::NoSuchSchedule(name.into()))?)
    }
}

impl Engine {
    /// Fires schedules as they come due. Commits do not wake this loop, so it does not slow
    /// dispatch.
    pub(crate) async fn keep_schedules(self: Arc<Self>) {
        let mut timer = self.state.timer();
        loop {
            let rest = match self.fire_what_is_due().await {
                Ok(rest) => rest,
                Err(StateError::Closed) => return,
                // The planning loop meets the same error, and reports it.
                Err(_) => RETRY_AFTER,
            };
            tokio::select! {
                biased;
                () = self.schedule_added.notified() => {}
                () = timer.moved() => {}
                () = sleep(rest) => {}
            }
        }
    }

    /// Fires every schedule that is due, and returns how long to sleep. One that fails stops no
    /// other.
    async fn fire_what_is_due(&self) -> Result<Duration, StateError> {
        let mut rest = self.settings().watchdog_interval;
        let schedules = self.state.snapshot()?.schedules()?;
        for schedule in schedules {
            let name = schedule.name.clone();
            let wanted = self.attend_to(schedule).await.unwrap_or_else(|error| {
                logger::error!(%error, "cannot fire schedule `{name}`; trying again shortly");
                RETRY_AFTER
            });
            rest = rest.min(wanted).min(LONGEST_REST);
        }
        Ok(rest)
    }

    /// Fires a schedule if it is due, and gives how soon to look at it again.
    async fn attend_to(&self, seen: Schedule) -> Result<Duration, StateError> {
        let view = self.state.snapshot()?;
        if !view.is_due(&seen)? {
            let next = seen.next.map_or(u64::MAX, |next| next.at.as_millis());
            return Ok(Duration::from_millis(next.saturating_sub(view.now().wall.as_millis())));
        }
        drop(view);
        let timetable = match Timetable::of(&seen) {
            Ok(timetable) => timetable,
            Err(bad) => {
                self.state.with_lock(move |txn| txn.stall_schedule(&seen, bad.to_string())).await?;
                return Ok(RETRY_AFTER);
            }
        };
        let submit = self.submitter_of(&seen).await?;
        self.write(move |txn| txn.fire_schedule(&seen, &timetable, submit)).await?;
        Ok(Duration::ZERO)
    }

    /// Prepares what adds one task of a schedule.
    async fn submitter_of(
        &self,
        schedule: &Schedule,
    ) -> Result<
        impl FnOnce(&mut Txn<'_>, NewTask) -> Result<Submitted, StateError> + use<>,
        StateError,
    > {
        let document = self.state.snapshot()?.schedule_document(&schedule.name)?;
        let workflow = match document.filter(|_| schedule.kind == Kind::Workflow) {
            Some(document) => Some(self.compile(document).await),
            None => None,
        };
        let planner = self.planner.borrow().clone();
        Ok(move |txn: &mut Txn<'_>, task: NewTask| {
            // The settings may have lost its pool or agent since it was added.
            let room = (task.requested_pool(), task.requested_policy());
            planner.check(task.kind(), room, task.requested_assignee()).map_err(abort)?;
            match workflow.transpose().map_err(abort)? {
                Some(workflow) => planner.runtimes.workflows.submit(txn, task, workflow),
                None => txn.submit(task),
            }
        })
    }

    /// Compiles a schedule's stored workflow on a blocking thread, since large files take long.
    async fn compile(&self, document: Json) -> Result<CheckedWorkflow, DispatchError> {
        let names = self.settings().names();
        let compile = move || -> Result<_, DispatchError> {
            let workflow: NewWorkflow = serde_json::from_str(document.as_str()).map_err(abort)?;
            Ok(workflow.validate_stored(&names)?)
        };
        spawn_blocking(compile).await.map_err(abort)?
    }
}

fn abort(error: impl std::fmt::Display) -> StateError {
    StateError::Aborted(error.to_string())
}
