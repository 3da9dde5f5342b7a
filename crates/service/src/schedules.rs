//! Adding schedules, one at a time or as a set.

use std::collections::BTreeSet;

use dispatch_state::{self as ledger, Schedule, StateError, Txn, View};
use dispatcher::{DispatchError, Timetable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::environment::environment;
use crate::error::Result;
use crate::new_task::{task_of, workflow_of};
use crate::sameness::digest_of;
use crate::{Caller, NewSchedule, Service, ServiceError};

/// The schedules that there are to be.
// It has no `Debug`, because environments hold secrets.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ScheduleSet {
    /// Each is added, or replaces the one of its name unless it is what that was last set to. Of an
    /// environment, only the variables in `pass_env` are compared.
    pub schedules: Vec<NewSchedule>,
    /// Whether every other schedule is removed.
    #[serde(default)]
    pub prune: bool,
    /// Whether each is replaced in any case, and so gets its environment anew.
    #[serde(default)]
    pub refresh_env: bool,
    /// Whether to say what would change, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// What a [`ScheduleSet`] has changed. Each field lists names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Applied {
    /// The new ones.
    pub added: Vec<String>,
    /// Those that were replaced.
    pub changed: Vec<String>,
    /// Those that were as wanted already.
    pub unchanged: Vec<String>,
    /// Those that were pruned.
    pub removed: Vec<String>,
    /// Those that are not in the set, and were left.
    pub others: Vec<String>,
}

/// A schedule that is checked, and ready to be stored.
struct Prepared {
    name: String,
    new: ledger::NewSchedule,
    timetable: Timetable,
    digest: u128,
}

impl Service {
    /// Adds a schedule, and gives its row once that is durable.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit), or when its name is taken or its times cannot be read.
    pub async fn add_schedule(&self, new: NewSchedule) -> Result<Schedule, ServiceError> {
        self.add_schedule_as(&Caller::OPERATOR, new).await
    }

    /// Adds a schedule for this caller, who must bear no run's token.
    #[doc(hidden)]
    pub async fn add_schedule_as(&self, caller: &Caller, new: NewSchedule) -> Result<Schedule> {
        self.must_reach(caller, None)?;
        let Prepared { new, timetable, .. } = self.prepare_schedule(caller, new).await?;
        Ok(self.dispatcher.add_schedule(new, timetable).await?)
    }

    /// Makes the schedules match a set, in one write. A replacement loses no fire, and keeps a pause.
    ///
    /// # Errors
    /// As for [`add_schedule`](Self::add_schedule), with the schedule's name. Nothing has changed then.
    pub async fn apply_schedules(&self, set: ScheduleSet) -> Result<Applied, ServiceError> {
        self.apply_schedules_as(&Caller::OPERATOR, set).await
    }

    #[doc(hidden)]
    pub async fn apply_schedules_as(
        &self,
        caller: &Caller,
        mut set: ScheduleSet,
    ) -> Result<Applied> {
        self.must_reach(caller, None)?;
        let (mut all, mut names) = (Vec::new(), BTreeSet::new());
        for new in std::mem::take(&mut set.schedules) {
            let name = new.name.clone();
            if !names.insert(name.clone()) {
                return Err(ServiceError::Invalid(format!("schedule `{name}` is there twice")));
            }
            let preparing = self.prepare_schedule(caller, NewSchedule { replace: true, ..new });
            all.push(preparing.await.map_err(|error| ServiceError::Invalid(about(&name, error)))?);
        }
        let applying = self.dispatcher.change_schedules(move |txn| {
            let mut applied = None;
            let tried = txn.attempt(|txn| {
                applied = Some(apply(txn, all, &set)?);
                if set.dry_run { Err(StateError::Aborted("a dry run".into())) } else { Ok(()) }
            });
            applied.map_or_else(|| tried.map(|()| Applied::default()), Ok)
        });
        applying.await.map_err(|error| match error {
            DispatchError::State(StateError::Aborted(fault)) => ServiceError::Invalid(fault),
            other => other.into(),
        })
    }

    async fn prepare_schedule(&self, caller: &Caller, mut new: NewSchedule) -> Result<Prepared> {
        if new.task.is_many() {
            let fault = "a schedule adds one task, not a batch; use a workflow with a map";
            return Err(ServiceError::invalid(fault));
        }
        let timetable = Timetable::new(&new.cron, &new.tz).map_err(ServiceError::invalid)?;
        // Its tasks have a group in any case, which an option may need.
        new.task.group.get_or_insert_with(|| new.name.clone());
        ledger::Schedule::check_name(&new.name)?;
        new.task.validate()?;
        new.task.attachment = None;
        self.fill_in(&mut new.task, caller.acting_run())?;
        let digest = digest(new.clone())?;

        let NewSchedule { name, overlap, catch_up, replace, task: mut submission, .. } = new;
        let start = self.start_for(&mut submission).await?;
        let checked = self.checked_workflow(&submission).await?;
        let task = task_of(&submission, None, start, checked.as_ref())?;
        let mut new = ledger::NewSchedule::new(&name, task)
            .overlap(overlap)
            .catch_up(catch_up)
            .replace(replace);
        if let Some(workflow) = workflow_of(&submission) {
            new = self.dispatcher.with_workflow(new, workflow).await?;
        }
        self.dispatcher.check_schedule(&new)?;
        Ok(Prepared { name, new, timetable, digest })
    }
}

fn apply(txn: &mut Txn<'_>, all: Vec<Prepared>, set: &ScheduleSet) -> Result<Applied, StateError> {
    let mut applied = Applied::default();
    let others = txn.schedules()?.into_iter().map(|it| it.name);
    applied.others = others.filter(|name| all.iter().all(|it| it.name != *name)).collect();
    if set.prune {
        applied.removed = std::mem::take(&mut applied.others);
        applied.removed.iter().try_for_each(|name| txn.remove_schedule(name).map(drop))?;
    }
    for Prepared { name, new, timetable, digest } in all {
        let old = txn.schedule(&name)?;
        if !set.refresh_env && old.as_ref().is_some_and(|old| old.digest == Some(digest)) {
            applied.unchanged.push(name);
            continue;
        }
        txn.add_schedule(new.digest(digest), &timetable).map_err(|error| match error {
            StateError::Refused(refusal) => StateError::Aborted(about(&name, refusal)),
            other => other,
        })?;
        if old.is_some() { &mut applied.changed } else { &mut applied.added }.push(name);
    }
    Ok(applied)
}

/// Makes a digest of a schedule. Only variables that were given by name count, since the others
/// differ between shells.
fn digest(mut new: NewSchedule) -> Result<u128> {
    let variables = environment(&new.task.env.take().unwrap_or_default(), &new.task.pass_env)?;
    new.task.request_id = None;
    let named = Vec::from_iter(variables.iter().filter(|(name, _)| variables.is_passed(name)));
    digest_of(&(new, named))
}

fn about(schedule: &str, fault: impl std::fmt::Display) -> String {
    format!("schedule `{schedule}`: {fault}")
}
