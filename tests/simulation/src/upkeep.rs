//! What a home has beside its submissions: a schedule, and the removal of old history.

use std::collections::BTreeSet;

use dispatch_state::{CatchUp, Environment, Kind, NewSchedule, NewTask, View};
use dispatcher::{Sweep, Timetable};

use crate::Fault;
use crate::world::World;

const SCHEDULE: &str = "each-second";

/// Adds a schedule that fires each second. The calm begins by removing it.
pub(crate) async fn add_a_schedule(world: World) {
    let new = {
        let mut state = world.lock();
        let Some(overlap) = state.scenario.overlap else { return };
        // After a jump of hours, `All` would make up for a hundred fires.
        let choices = if state.allows(Fault::ClockJump) { 2 } else { 3 };
        let catch_up =
            [CatchUp::None, CatchUp::Latest, CatchUp::All][state.chance.usize(..choices)];
        let task = NewTask::new(Kind::Command, SCHEDULE).environment(Environment::default());
        NewSchedule::new(SCHEDULE, task).overlap(overlap).catch_up(catch_up)
    };
    if let Ok(timetable) = Timetable::new("* * * * * *", "UTC")
        && world.weather(..300).await
    {
        world.call(async |daemon| daemon.dispatcher.add_schedule(new, timetable).await).await;
    }
}

/// True if there is no schedule left.
pub(crate) async fn remove_the_schedule(world: &World) -> bool {
    let removed = world.call(async |daemon| {
        let is_there = daemon.dispatcher.state().snapshot()?.schedule(SCHEDULE)?.is_some();
        if is_there {
            daemon.dispatcher.remove_schedule(SCHEDULE).await?;
        }
        Ok(is_there)
    });
    matches!(removed.await, Some(Ok(false)))
}

/// Removes finished work until the storm ends, as retention does.
pub(crate) async fn remove_history(world: World) {
    while world.lock().scenario.removes_history && world.weather(..900).await {
        let (sweep, spare) = {
            let mut state = world.lock();
            let sweep = Sweep::older_than(state.span(..300));
            // A key is free again once its task is gone, so a client that still resends would add it twice.
            let tasks = state.witness.tasks.values();
            let spare = tasks.filter(|task| !state.witness.submitting.contains(&task.title));
            let spare = BTreeSet::from_iter(spare.map(|task| task.id));
            state.witness.may_be_removed.extend(&spare);
            (sweep, spare)
        };
        let keeps = |task| !spare.contains(&task);
        world.call(async |daemon| daemon.dispatcher.forget_history(sweep, keeps).await).await;
    }
}
