//! Schedules, on a manual clock that starts at midnight UTC.

use std::collections::BTreeSet;
use std::iter::successors;
use std::time::Duration;

use dispatch_state::testing::Fault;
use dispatch_state::testing::MAX_WAITING_FIRES;
use dispatch_state::{
    Calendar, CatchUp, EventId, EventKind, Filter, Fire, FireOutcome, Kind, NewSchedule, NewTask,
    Overlap, Reason, Refusal, Schedule, StateError, Status, TaskId, Timestamp, Txn, View,
};
use dispatcher::{Dispatcher, Pool, Timetable};
use recovery::testing::Rig;

use crate::flows::workflow;
use crate::{command, dispatching, settings, start};

const HOUR: Duration = Duration::from_secs(3600);
const NEW_YORK: &str = "America/New_York";

fn time(text: &str) -> Timestamp {
    let millis = text.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    Timestamp::from_millis(millis.try_into().unwrap())
}

fn hourly() -> Timetable {
    Timetable::new("0 * * * *", "UTC").unwrap()
}

/// Its tasks stay in `todo` until the test moves them.
fn named(name: &str) -> NewSchedule {
    NewSchedule::new(name, NewTask::new(Kind::External, "work"))
}

async fn keeping(new: NewSchedule) -> (Rig, Dispatcher) {
    let (rig, dispatcher) = dispatching(2);
    dispatcher.add_schedule(new, hourly()).await.unwrap();
    (rig, dispatcher)
}

async fn settle(rig: &Rig) {
    rig.until(|view| view.schedules().unwrap().iter().all(|row| !view.is_due(row).unwrap())).await;
}

async fn jump(rig: &Rig, to: &str) {
    rig.clock.set_wall(time(to));
    settle(rig).await;
}

async fn pass(rig: &Rig, span: Duration) {
    rig.clock
        .set_wall(Timestamp::from_millis(rig.state.now().wall.as_millis() + span.as_secs() * 1000));
    settle(rig).await;
}

async fn move_to(rig: &Rig, task: u64, status: Status) {
    rig.write(move |txn| txn.move_to(TaskId::new(task), status)).await;
    settle(rig).await;
}

fn row(rig: &Rig, name: &str) -> Schedule {
    rig.view().schedule(name).unwrap().unwrap()
}

fn fires(rig: &Rig, name: &str) -> Vec<Fire> {
    let events = rig.view().events(None, EventId::new(0), usize::MAX).unwrap();
    let fires = events.into_iter().filter_map(|event| match event.kind {
        EventKind::ScheduleFired { schedule: of, fire, .. } if of == name => Some(*fire),
        _ => None,
    });
    fires.collect()
}

/// Each fire as its hour and its outcome.
fn story(rig: &Rig) -> Vec<String> {
    let tell = |fire: &Fire| format!("{} {}", &fire.due.label[11..13], fire.outcome.name());
    fires(rig, "s").iter().map(tell).collect()
}

fn submit(txn: &mut Txn<'_>, task: NewTask) -> Result<dispatch_state::Submitted, StateError> {
    txn.submit(task)
}

/// Runs the four New York schedules for three days, a quarter of an hour at a time, and gives what
/// each added. The daemon is killed at each step of the second night.
async fn three_new_york_days(from: &str, hours: u32) -> [Vec<String>; 4] {
    let crons = ["0 * * * *", "30 1 * * *", "30 2 * * *", "0 12 * * *"];
    let mut rig = Rig::new();
    rig.clock.set_wall(time(from));
    let mut dispatcher = start(&rig, settings(1));
    for (name, cron) in crons.iter().enumerate() {
        let new = named(&name.to_string()).overlap(Overlap::Allow).catch_up(CatchUp::None);
        dispatcher.add_schedule(new, Timetable::new(cron, NEW_YORK).unwrap()).await.unwrap();
    }
    for step in 0..hours * 4 {
        if (24 * 4..28 * 4).contains(&step) {
            rig = rig.restart();
            dispatcher = start(&rig, settings(1));
        }
        pass(&rig, HOUR / 4).await;
    }
    drop(dispatcher);
    [0, 1, 2, 3].map(|name| {
        let tasks = rig.view().tasks(&Filter::new().group(name.to_string())).unwrap();
        assert_eq!(tasks.len(), fires(&rig, &name.to_string()).len(), "none is skipped");
        tasks
            .iter()
            .map(|task| task.key.as_ref().unwrap()["schedule:0@2030-".len()..].into())
            .collect()
    })
}

#[tokio::test]
async fn when_new_york_skips_an_hour_daily_schedules_fire_once_a_day_and_the_hourly_each_real_hour()
{
    let [hourly, at_0130, at_0230, noon] = three_new_york_days("2030-03-09T00:00-05:00", 71).await;

    assert_eq!((hourly.len(), BTreeSet::from_iter(&hourly).len()), (71, 71));
    assert_eq!(hourly[24..26], ["03-10T01:00:00-05:00", "03-10T03:00:00-04:00"]);
    assert_eq!(at_0130, ["03-09T01:30:00-05:00", "03-10T01:30:00-05:00", "03-11T01:30:00-04:00"]);
    assert_eq!(at_0230, ["03-09T02:30:00-05:00", "03-10T03:00:00-04:00", "03-11T02:30:00-04:00"]);
    assert_eq!(noon, ["03-09T12:00:00-05:00", "03-10T12:00:00-04:00", "03-11T12:00:00-04:00"]);
}

#[tokio::test]
async fn when_new_york_repeats_an_hour_daily_schedules_fire_once_a_day_and_the_hourly_each_real_hour()
 {
    let [hourly, at_0130, at_0230, noon] = three_new_york_days("2030-11-02T00:00-04:00", 73).await;

    assert_eq!((hourly.len(), BTreeSet::from_iter(&hourly).len()), (73, 73));
    assert_eq!(hourly[24..26], ["11-03T01:00:00-04:00", "11-03T01:00:00-05:00"]);
    assert_eq!(at_0130, ["11-02T01:30:00-04:00", "11-03T01:30:00-04:00", "11-04T01:30:00-05:00"]);
    assert_eq!(at_0230, ["11-02T02:30:00-04:00", "11-03T02:30:00-05:00", "11-04T02:30:00-05:00"]);
    assert_eq!(noon, ["11-02T12:00:00-04:00", "11-03T12:00:00-05:00", "11-04T12:00:00-05:00"]);
}

/// Catching up searches backwards, and must find what a daemon that was awake would have.
#[test]
fn searches_from_any_moment_of_a_clock_change_agree_in_both_directions() {
    let changes = [
        (NEW_YORK, "2030-03-10T07:00Z"),
        (NEW_YORK, "2030-11-03T06:00Z"),
        ("Australia/Lord_Howe", "2030-04-06T15:00Z"),
        ("Australia/Lord_Howe", "2030-10-05T15:30Z"),
        ("America/Havana", "2030-03-10T05:00Z"),
    ];
    let crons = ["0 * * * *", "*/20 * * * *", "30 1,2,13 * * *", "15,45 2 * * *", "@daily"];
    for ((zone, change), cron) in changes.into_iter().flat_map(|it| crons.map(|cron| (it, cron))) {
        let timetable = Timetable::new(cron, zone).unwrap();
        let minute = |offset: i64| {
            Timestamp::from_millis(time(change).as_millis().strict_add_signed(offset * 60_000))
        };
        let all = successors(timetable.after(minute(-2000)), |last| timetable.after(last.at));
        let all: Vec<_> = all.take_while(|due| due.at < minute(2000)).collect();
        for now in (-120..120).step_by(5).map(minute) {
            let passed = all.partition_point(|due| due.at <= now);
            let found = [timetable.until(now).unwrap(), timetable.after(now).unwrap()];
            assert_eq!(found, all[passed - 1..=passed], "{cron} in {zone} at {now:?}");
        }
    }
}

#[test]
fn list_of_fixed_times_is_due_once_in_a_repeated_hour() {
    let timetable = Timetable::new("30 1,13 * * *", NEW_YORK).unwrap();
    let next = timetable.after(time("2030-11-03T01:30-04:00")).unwrap();
    assert_eq!(next.label, "2030-11-03T13:30:00-05:00");
}

#[tokio::test]
async fn clock_that_goes_back_fires_nothing_twice_even_for_a_schedule_that_is_added_again() {
    let (rig, dispatcher) = keeping(named("s").overlap(Overlap::Allow)).await;
    for to in ["01:00", "02:00", "00:30", "01:00", "02:00", "03:00", "02:30"] {
        jump(&rig, &format!("2030-01-01T{to}Z")).await;
    }
    assert_eq!(story(&rig), ["01 fired", "02 fired", "03 fired"]);

    dispatcher.remove_schedule("s").await.unwrap();
    dispatcher.add_schedule(named("s"), hourly()).await.unwrap();
    jump(&rig, "2030-01-01T03:00Z").await;
    assert_eq!(row(&rig, "s").last.unwrap().outcome, FireOutcome::Repeated(TaskId::new(3)));
    assert_eq!(rig.view().counts().total(), 3);
}

#[tokio::test]
async fn fire_whose_commit_fails_is_made_exactly_once() {
    for fault in [Fault::Write, Fault::Sync] {
        let (rig, _dispatcher) = keeping(named("s").overlap(Overlap::Allow)).await;
        rig.disk.inject(fault);
        pass(&rig, HOUR).await;
        assert_eq!(rig.disk.take_strikes().len(), 1);

        let rig = rig.restart();
        let _dispatcher = start(&rig, settings(1));
        pass(&rig, HOUR).await;
        assert_eq!(story(&rig), ["01 fired", "02 fired"]);
    }
}

#[tokio::test]
async fn fire_that_was_prepared_for_a_replaced_schedule_does_nothing() {
    let rig = Rig::new();
    let old = rig.write(|txn| txn.add_schedule(named("s"), &hourly())).await;
    rig.clock.advance(HOUR);
    let new = rig.write(|txn| txn.add_schedule(named("s").replace(true), &hourly())).await;

    rig.write(move |txn| txn.fire_schedule(&old, &hourly(), submit)).await;
    assert!(story(&rig).is_empty());
    // The occurrence that was due has passed to the replacement.
    rig.write(move |txn| txn.fire_schedule(&new, &hourly(), submit)).await;
    assert_eq!(story(&rig), ["01 fired"]);
}

#[tokio::test]
async fn skip_drops_a_fire_while_the_last_task_is_going_but_not_while_it_waits_for_a_person() {
    let (rig, _dispatcher) = keeping(named("s")).await;
    pass(&rig, HOUR).await;
    pass(&rig, HOUR).await;
    assert_eq!(row(&rig, "s").last.unwrap().outcome, FireOutcome::Overlapped(TaskId::new(1)));

    for (task, status) in (1..).zip([Status::Blocked, Status::Review, Status::Done]) {
        move_to(&rig, task, status).await;
        pass(&rig, HOUR).await;
    }
    assert_eq!(story(&rig), ["01 fired", "02 skipped", "03 fired", "04 fired", "05 fired"]);
}

#[tokio::test]
async fn cancelled_workflow_is_in_the_way_until_its_step_is_dead() {
    let (rig, dispatcher) = dispatching(2);
    let new = NewSchedule::new("s", NewTask::new(Kind::Workflow, "flow")).overlap(Overlap::Queue);
    let files = workflow(&[("main.yaml", "name: flow\nsteps:\n  - {id: a, run: work}\n")]);
    dispatcher.add_workflow_schedule(new, hourly(), files).await.unwrap();
    pass(&rig, HOUR).await;
    let step = rig.runtime.launched(0).await.run;
    rig.runtime.ignore_stop(step.id);
    rig.write(|txn| txn.call_off(TaskId::new(1), Reason::Operator)).await;

    pass(&rig, HOUR).await;
    assert_eq!(story(&rig), ["01 fired"]);
    rig.runtime.exit(step.id, Ok(None));
    rig.runtime.launched(1).await;
    assert_eq!(story(&rig), ["01 fired", "02 fired"]);
}

#[tokio::test]
async fn queue_fires_one_at_a_time_across_a_restart_and_holds_no_more_than_its_limit() {
    let (rig, _dispatcher) =
        keeping(named("s").overlap(Overlap::Queue).catch_up(CatchUp::All)).await;
    pass(&rig, HOUR).await;
    pass(&rig, HOUR * MAX_WAITING_FIRES as u32).await;
    pass(&rig, HOUR).await;
    assert_eq!(row(&rig, "s").last.unwrap().outcome, FireOutcome::Crowded(100));

    let rig = rig.restart();
    let _dispatcher = start(&rig, settings(1));
    move_to(&rig, 1, Status::Done).await;
    assert_eq!(story(&rig), ["01 fired", "06 skipped", "02 fired"]);
    assert_eq!(row(&rig, "s").waiting.len(), MAX_WAITING_FIRES - 1);
}

#[tokio::test]
async fn last_task_that_no_longer_exists_has_finished() {
    let rig = Rig::new();
    let seen = rig.write(|txn| txn.add_schedule(named("s"), &hourly())).await;
    for _ in 0..2 {
        rig.clock.advance(HOUR);
        let (seen, gone) = (seen.clone(), TaskId::new(999));
        let add_and_lose = move |txn: &mut Txn<'_>, task| {
            let mut submitted = txn.submit(task)?;
            submitted.id = gone;
            Ok(submitted)
        };
        rig.write(move |txn| txn.fire_schedule(&seen, &hourly(), add_and_lose)).await;
    }
    assert_eq!(story(&rig), ["01 fired", "02 fired"]);
}

#[tokio::test]
async fn each_catch_up_policy_makes_up_for_what_it_says_and_records_the_rest() {
    for (policy, awake_at, expected) in [
        (CatchUp::None, "03:30", &["03 skipped"][..]),
        (CatchUp::None, "03:01", &["02 skipped", "03 fired"]),
        (CatchUp::Latest, "03:30", &["02 skipped", "03 fired"]),
        (CatchUp::All, "03:30", &["01 fired", "02 fired", "03 fired"]),
    ] {
        let (rig, _dispatcher) = keeping(named("s").catch_up(policy).overlap(Overlap::Allow)).await;
        jump(&rig, &format!("2030-01-01T{awake_at}Z")).await;
        assert_eq!(story(&rig), expected, "{policy:?} at {awake_at}");
        assert_eq!(row(&rig, "s").next.unwrap().at, time("2030-01-01T04:00Z"));
    }
}

#[tokio::test]
async fn years_of_missed_seconds_are_one_event_and_the_last_hundred_take_turns() {
    let (rig, dispatcher) = dispatching(1);
    let each_second = Timetable::new("* * * * * *", "UTC").unwrap();
    dispatcher.add_schedule(named("s").catch_up(CatchUp::All), each_second).await.unwrap();
    jump(&rig, "2040-01-01T00:00Z").await;

    let told: Vec<_> = fires(&rig, "s").iter().map(ToString::to_string).collect();
    let missed = "skipped 2030-01-01T00:00:01+00:00 to 2039-12-31T23:58:20+00:00: \
                  missed while the daemon was down or asleep";
    assert_eq!(told, [missed, "added task 1 for 2039-12-31T23:58:21+00:00"]);
    assert_eq!(row(&rig, "s").waiting.len(), MAX_WAITING_FIRES - 1);
}

#[tokio::test]
async fn fire_whose_pool_has_gone_fails_with_the_reason_and_the_next_is_tried() {
    let (rig, dispatcher) = dispatching(1);
    let mut with_pool = settings(1);
    with_pool.pools.insert("gpu".into(), Pool::of_size(1));
    dispatcher.reconfigure(with_pool.clone());
    dispatcher.add_schedule(NewSchedule::new("s", command().pool("gpu")), hourly()).await.unwrap();

    dispatcher.reconfigure(settings(1));
    pass(&rig, HOUR).await;
    dispatcher.reconfigure(with_pool);
    pass(&rig, HOUR).await;

    assert_eq!(story(&rig), ["01 failed", "02 fired"]);
    assert!(fires(&rig, "s")[0].to_string().ends_with("pool `gpu` is not configured"));
}

#[tokio::test]
async fn schedule_whose_zone_has_gone_fails_once_and_stops_no_other() {
    struct Elsewhere(Timetable);
    impl Calendar for Elsewhere {
        fn expression(&self) -> &str {
            self.0.expression()
        }
        fn zone(&self) -> &str {
            "Mars/Olympus"
        }
        fn after(&self, time: Timestamp) -> Option<dispatch_state::Occurrence> {
            self.0.after(time)
        }
        fn until(&self, time: Timestamp) -> Option<dispatch_state::Occurrence> {
            self.0.until(time)
        }
    }
    let (rig, _dispatcher) = keeping(named("t").overlap(Overlap::Allow)).await;
    rig.write(|txn| txn.add_schedule(named("s"), &Elsewhere(hourly()))).await;

    for hours in 1..=3 {
        rig.clock.advance(HOUR);
        rig.until(|view| view.counts().total() == hours).await;
    }
    assert_eq!(story(&rig), ["01 failed"]);
}

#[tokio::test]
async fn taken_name_is_refused_unless_the_request_is_the_same_and_no_schedule_means_idle() {
    let request = |id| NewSchedule::new("s", command().request_id(id));
    let (rig, dispatcher) = keeping(request("first")).await;
    assert!(!dispatcher.is_idle());

    assert_eq!(dispatcher.add_schedule(request("first"), hourly()).await.unwrap(), row(&rig, "s"));
    let refused = dispatcher.add_schedule(request("second"), hourly()).await;
    assert_eq!(refused, Err(Refusal::ScheduleExists("s".into()).into()));

    dispatcher.remove_schedule("s").await.unwrap();
    assert!(dispatcher.is_idle());
}
