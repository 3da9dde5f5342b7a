//! What happens in a sample ledger: everything that can be stored, through the rules that store it.
//!
//! Two fields of one type should differ in some row, or a swap of them would go unseen.

use std::time::Duration;

use crate::index;
use crate::rules::calendar::CALENDAR_KEY;
use crate::rules::cascade::Cascade;
use crate::rules::reopen::Wanted;
use crate::schema::Table;
use crate::store::key::Key;
use crate::*;

type Done<T = ()> = Result<T, StateError>;

/// One more than fits in a chunk.
pub(super) const BATCH_TASKS: usize = 1025;

/// Each is one section, and time passes between them.
pub(super) const CHAPTERS: &[fn(&mut Txn<'_>) -> Done] = &[
    |txn| txn.resume(Pause::All).map(drop),
    commands,
    recoveries,
    failures,
    agents,
    |txn| turn_away(txn, titled(txn, "fix")?.id, "work"),
    trial,
    reviews,
    remote_runs,
    workflows,
    children,
    stacks,
    waits,
    handlers,
    steering,
    leftovers,
];

/// Is due on every fifth minute.
pub(super) struct FiveMinutes;

/// Comes before a backup and a restore. Later commits change and remove rows of it.
pub(super) fn prologue(txn: &mut Txn<'_>) -> Done {
    for title in ["kept", "changed", "forgotten"] {
        txn.submit(NewTask::new(Kind::External, title))?;
    }
    Ok(())
}

pub(super) fn titled(view: &impl View, title: &str) -> Done<Task> {
    let found = view.tasks(&Filter::new())?.into_iter().find(|task| task.title == title);
    found.ok_or_else(|| StateError::Aborted(format!("there is no task `{title}`")))
}

fn commands(txn: &mut Txn<'_>) -> Done {
    let build = NewTask::new(Kind::Command, "build").key("build-1").group("ci");
    let build = txn.submit(with_every_setting(build))?.id;
    let run = txn.claim(build, Claim::new().slot(3))?;
    txn.begin_finishing(run.id)?;
    txn.settle(run.id, Exit::new(Ok(Some(Json::from_text(r#"{"size":12}"#)))).code(0))?;

    let deploy = NewTask::new(Kind::Command, "deploy").request_id("request-1").after(build);
    let deploy = txn.submit(deploy.stuck_after(StuckAfter::Off))?.id;
    txn.submit(NewTask::new(Kind::Command, "announce").after(deploy))?;

    txn.set_priority(titled(txn, "changed")?.id, 7)?;
    let forgotten = txn.cancel(titled(txn, "forgotten")?.id)?.id;
    assert!(txn.forget(forgotten, txn.now().wall)?);
    txn.forget_events(txn.now().wall, EventId::new(1)).map(drop)
}

fn recoveries(txn: &mut Txn<'_>) -> Done {
    let task = titled(txn, "deploy")?.id;
    let by = |decider, finding| Evidence::new(decider, finding, 2);
    let stale = |run| by(Decider::Watchdog, Finding::Stale { run, quiet: seconds(1800) });

    txn.move_to(task, Status::InProgress)?;
    let runless = Finding::Runless { unchanged: seconds(90) };
    txn.give_up(task, Reason::Lost, by(Decider::Watchdog, runless))?;
    txn.retry(task)?;

    let run = txn.claim(task, Claim::new())?;
    txn.supersede(run.id, stale(run.id))?;
    txn.complete(run.token, None)?;
    let mut killed = Exit::new(Ok(None)).signal(9);
    killed.resources = Some(Resources::new(1 << 20, 30));
    txn.settle(run.id, killed)?;
    txn.recover(task, by(Decider::Dispatcher, Finding::Superseded { run: run.id }))?;

    let run = txn.claim(task, Claim::new())?.id;
    txn.confirm_dead(run)?;
    let lost = by(Decider::RestartRecovery, Finding::Lost { run });
    txn.give_up(task, Reason::RecoveriesExhausted { recoveries: 1 }, lost)?;

    let dying = txn.submit(NewTask::new(Kind::Handler, "being stopped"))?.id;
    let run = txn.claim(dying, Claim::new().slot(0))?.id;
    txn.supersede(run, stale(run)).map(drop)
}

fn failures(txn: &mut Txn<'_>) -> Done {
    use FailureKind::*;
    let task = txn.submit(NewTask::new(Kind::Prompt, "flaky").retries(9).split(true))?.id;
    let counted =
        [Failed, TimedOut, OutOfMemory, CheckFailed, BadOutput, SessionDied, ContextOverflow];
    for kind in counted.into_iter().chain([Transient; 3]) {
        txn.fail_to_start(task, Failure::new(kind, "it went wrong"))?;
    }
    add_schedules(txn)
}

fn agents(txn: &mut Txn<'_>) -> Done {
    let fix = NewTask::new(Kind::Prompt, "fix").assignee(Assignee::Team("dev".into()));
    let fix = txn.submit(fix)?.id;
    turn_away(txn, fix, "spare")?;
    txn.unpark("spare")?;
    turn_away(txn, fix, "work")?;
    fire(txn, |_, _| Err(StateError::Aborted("its pool is gone".into())))?;
    txn.cancel(txn.schedule("skip")?.unwrap().task.unwrap()).map(drop)
}

fn trial(txn: &mut Txn<'_>) -> Done {
    let fix = titled(txn, "fix")?.id;
    txn.assign(fix, "fixer", "least busy")?;
    let run = txn.claim(fix, Claim::new().account("work").slot(1))?.id;
    txn.adopt(run)?;
    let stale = Finding::Stale { run, quiet: seconds(60) };
    txn.raise_alert(fix, Evidence::new(Decider::Watchdog, stale, 1))?;
    fire(txn, |txn, task| txn.submit(task.clone()).and_then(|_| txn.submit(task)))
}

fn reviews(txn: &mut Txn<'_>) -> Done {
    let change = NewTask::new(Kind::Command, "change").review(true);
    let change = txn.submit(change.workspace(Json::from_text(r#"{"base":"main"}"#)))?.id;
    perform(txn, change, Ok(None))?;
    let conflict = Failure::new(FailureKind::MergeConflict, "a conflict").advising("Rebase it.");
    for result in [Err(conflict), Err(Failure::structural("its base is gone")), Ok(None)] {
        let merge = txn.merge(change, NewTask::new(Kind::Command, "merge").pool("merge"))?;
        perform(txn, merge, result)?;
    }

    for title in ["rejected", "in review"] {
        let gate = txn.submit(NewTask::new(Kind::Gate, title))?.id;
        txn.start(gate)?;
    }
    txn.reject(titled(txn, "rejected")?.id, "not yet")?;
    fire(txn, |txn, task| txn.submit(task))
}

fn remote_runs(txn: &mut Txn<'_>) -> Done {
    let claim = |txn: &mut Txn<'_>, title| {
        let task = txn.submit(NewTask::new(Kind::Command, title).pool("cluster"))?.id;
        txn.claim(task, Claim::new().remote(true))
    };
    claim(txn, "not yet placed")?;

    let placed = claim(txn, "placed")?;
    let holder = Holder { lease: Some(seconds(120)), ..Holder::new("first", "a-1", "north") };
    txn.take_permit(placed.token, holder)?;
    txn.take_permit(placed.token, Holder::new("second", "a-2", "south"))?;
    let silence = Finding::Unreachable { run: placed.id, quiet: seconds(30) };
    txn.raise_alert(placed.task, Evidence::new(Decider::Dispatcher, silence, 1))?;

    let withheld = claim(txn, "declared dead")?.id;
    txn.withhold_permit(withheld)?;
    txn.declare_dead(withheld)
}

fn workflows(txn: &mut Txn<'_>) -> Done {
    let step = |txn: &mut Txn<'_>, workflow, kind, title: &str, step| {
        let task = NewTask::new(kind, title).parent(workflow).step(step);
        txn.submit(task.timeout(seconds(86_400))).map(|submitted| submitted.id)
    };

    let failed = txn.submit(NewTask::new(Kind::Workflow, "failed workflow"))?.id;
    txn.start(failed)?;
    let running = step(txn, failed, Kind::Command, "abandoned", Step::new("first"))?;
    txn.claim(running, Claim::new())?;
    txn.block(failed, Reason::StepFailed { task: running, step: Step::new("first") })?;
    txn.cancel(failed)?;

    let files = txn.store_document(&Json::from_text(r#"{"files":[]}"#))?;
    let workflow = NewTask::new(Kind::Workflow, "workflow").holding(files).max_parallel(1);
    let workflow = txn.submit(workflow)?.id;
    txn.start(workflow)?;
    txn.set_memo(workflow, &Json::from_text(r#"{"used":1}"#))?;
    let skipped = step(txn, workflow, Kind::Command, "skipped", Step::new("maybe"))?;
    txn.skip(skipped)?;
    let gate = step(txn, workflow, Kind::Gate, "approved", Step::new("ask"))?;
    txn.start(gate)?;
    txn.approve(gate)?;
    let first = step(txn, workflow, Kind::External, "item 0", Step::item("each", 0))?;
    txn.claim(first, Claim::new().agent("worker"))?;
    step(txn, workflow, Kind::External, "item 1", Step::item("each", 1)).map(drop)
}

fn children(txn: &mut Txn<'_>) -> Done {
    let parent = txn.submit(NewTask::new(Kind::Command, "parent"))?.id;
    let child = |title, run: &Run, content| {
        NewTask::new(Kind::Command, title).parent(parent).called_by(run.id, content)
    };
    let first = txn.claim(parent, Claim::new())?;
    let missed = txn.submit(child("missed", &first, 1))?.id;
    let withdrawn = txn.submit(child("withdrawn", &first, 2))?.id;
    txn.cancel_as(withdrawn, Some(parent))?;
    txn.settle(first.id, Exit::new(Err(Failure::structural("it went wrong"))))?;
    txn.retry(parent)?;

    let second = txn.claim(parent, Claim::new())?;
    txn.submit(child("missed", &second, 1).request_id("request-3"))?;
    txn.cancel(missed)?;
    let mut exit = Exit::new(Ok(None));
    (exit.notes, exit.consumed_input) = (vec!["stopped `tmux`".into()], true);
    txn.settle(second.id, exit)?;

    let reporter = txn.submit(NewTask::new(Kind::Command, "has reported"))?.id;
    let run = txn.claim(reporter, Claim::new())?;
    txn.complete_on_exit(run.token, Some(Json::from_text("7"))).map(drop)
}

fn stacks(txn: &mut Txn<'_>) -> Done {
    let change =
        |title| NewTask::new(Kind::Command, title).review(true).workspace(Json::from_text("{}"));
    let lower = txn.submit(change("lower"))?.id;
    let upper = txn.submit(change("upper").building_on(lower).on(lower))?.id;
    perform(txn, lower, Ok(None))?;
    perform(txn, upper, Ok(None))?;
    txn.approve(upper)?;
    txn.reject(lower, "again")?;

    let locked = |title| NewTask::new(Kind::Command, title).limit(Limit::lock("database"));
    let holder = txn.submit(locked("holds a lock"))?.id;
    txn.claim(holder, Claim::new())?;
    txn.submit(locked("waits for a lock"))?;
    txn.submit(locked("waits to borrow a lock").parent(holder)).map(drop)
}

fn handlers(txn: &mut Txn<'_>) -> Done {
    let handler = |title| NewTask::new(Kind::Handler, title);
    let limited = handler("durable").limit(Limit::at_once("ada", 2)).limit(Limit::rate(
        "ada",
        3,
        seconds(9000),
    ));
    let task =
        txn.submit(limited.unique("sync").back_off(BackOff::doubling(seconds(2), seconds(90))))?.id;
    let run = txn.claim(task, Claim::new())?;
    let question = Question::new("Ship?").choices(["yes", "no"]);
    let asked = txn.ask(question.task().spawned_by(task), &question)?.id;
    txn.answer(asked, "yes", |_| Json::from_text(r#""yes""#))?;
    let child = txn.submit(handler("later").spawned_by(task).delay(seconds(8000)))?.id;
    use StepKind::{Answer, Ask, Cancel, Join, Signal, Sleep, Spawn, Submit};
    let kinds =
        [StepKind::Step, Spawn, Join, Cancel, Submit, Sleep, StepKind::Wake, Ask, Answer, Signal];
    for (count, kind) in (0..).zip(kinds) {
        let outcome =
            if count == 0 { Err(Failure::failed("no")) } else { Ok(Json::from_text("7")) };
        let seen = Vec::from_iter(0..count);
        let step = StepId::new(kind, "step".into(), count);
        txn.record_step(&run, step, (outcome, (count > 0).then_some(3)), (&seen, count > 1))?;
    }
    txn.void_step(&run, 0)?;
    txn.note_seen(&run, &Vec::from_iter(0..10))?;
    txn.note(&run, "a line\n", Usage { output_tokens: 5, ..Usage::default() }, Some((1, 4)))?;
    txn.signal(task, "paid", &Json::from_text("12"))?;
    let (at, signals) = (Some(txn.now().wall + seconds(7000)), vec![("paid".into(), 1)]);
    let wake = Wake { at, children: vec![child], any_child: false, signals };
    txn.settle(run.id, Exit { suspension: Some(Box::new(wake)), ..Exit::new(Ok(None)) })?;

    let parent = txn.submit(handler("never joins"))?.id;
    let child = txn.submit(handler("fails unseen").spawned_by(parent))?.id;
    perform(txn, child, Err(Failure::structural("bad")))?;
    perform(txn, parent, Ok(None))?;
    let fatal = txn.submit(handler("fatal"))?.id;
    perform(txn, fatal, Err(Failure::fatal("gone").retry_after(seconds(1))))?;
    txn.write_off(fatal)?;
    txn.record(Some(fatal), EventKind::StepsForgotten)?;
    let cut_off = txn.submit(handler("cut off"))?.id;
    let run = txn.claim(cut_off, Claim::new())?;
    txn.cut_off(run.id)?;
    txn.confirm_dead(run.id)?;
    let unserved = txn.submit(handler("has no runtime"))?.id;
    txn.wait_for_a_runtime(unserved)?;
    txn.add_schedule(NewSchedule::new("delayed", handler("tick").delay(seconds(5))), &FiveMinutes)
        .map(drop)
}

fn steering(txn: &mut Txn<'_>) -> Done {
    let swept = |title| NewTask::new(Kind::Command, title).group("sweep").max_failures(1);
    let failed = txn.submit(swept("fails").slots(2))?.id;
    perform(txn, failed, Err(Failure::failed("no")))?;
    txn.submit(swept("waits for fewer failures"))?;
    txn.submit(NewTask::new(Kind::Command, "sums up").after_group("sweep"))?;
    let mut edit = Edit::of(txn, &txn.task(failed)?)?;
    edit.payload = Json::from_text("1");
    txn.edit(failed, edit)?;
    txn.leave_note(failed, "mind the gap")?;

    let reviewed = txn.submit(NewTask::new(Kind::Command, "is checked again").review(true))?.id;
    perform(txn, reviewed, Ok(None))?;
    let check = txn.check_again(reviewed, NewTask::new(Kind::Command, "check"))?;
    txn.outdate(check)?;

    let flow = txn.submit(NewTask::new(Kind::Workflow, "locked").limit(Limit::lock("flow")))?.id;
    txn.start(flow)?;
    let step = txn
        .submit(
            NewTask::new(Kind::Command, "dies under a lock").parent(flow).slots(2).memory(1 << 30),
        )?
        .id;
    txn.claim(step, Claim::new().slots([8, 9]))?;
    txn.cancel(flow)?;
    let flow = txn.submit(NewTask::new(Kind::Workflow, "tears down"))?.id;
    txn.start(flow)?;
    txn.begin_cancelling(flow, Reason::Operator)?;

    let nightly =
        NewTask::new(Kind::Command, "nightly").after_group("none").slots(2).max_failures(9);
    let nightly = txn.add_schedule(NewSchedule::new("by-hand", nightly).digest(7), &FiveMinutes)?;
    for result in [Err(Failure::failed("no")), Ok(None)] {
        let fire = txn.fire_by_hand(&nightly, Txn::submit)?;
        perform(txn, fire, result)?;
    }
    txn.pause_schedule("by-hand")?;
    txn.resume_schedule(&nightly, &FiveMinutes)?;
    txn.pause_schedule("by-hand")?;
    for _ in 0..2 {
        let member = txn.submit(NewTask::new(Kind::Command, "one of two").group("pair"))?.id;
        perform(txn, member, Ok(None))?;
    }
    let told = txn.submit(NewTask::new(Kind::Prompt, "is told"))?.id;
    let run = txn.claim(told, Claim::new())?;
    txn.tell(told, "one")?;
    txn.mark_heard(run.token, txn.last_event())?;
    txn.tell(told, "two")?;
    txn.settle(run.id, Exit::new(Ok(None)))?;
    for pattern in [crate::Loop::Polling, crate::Loop::SameError, crate::Loop::Cycle(2)] {
        let task = txn.submit(NewTask::new(Kind::Prompt, "loops"))?.id;
        let finding =
            Finding::Looping { run: txn.claim(task, Claim::new())?.id, pattern, quiet: seconds(9) };
        txn.raise_alert(task, Evidence::new(Decider::Watchdog, finding, 1))?;
    }
    let crossed = txn.submit(NewTask::new(Kind::Workflow, "crossed"))?.id;
    txn.start(crossed)?;
    txn.raise_alert(
        crossed,
        Evidence::new(Decider::Watchdog, Finding::CrossedLocks { cycle: vec![crossed] }, 1),
    )?;
    txn.update_park_without_a_run(
        "broke",
        false,
        Some(&Failure::new(FailureKind::NoCredit, "no credit")),
    )?;
    txn.set_pool_size(&PoolSize { pool: Some("gpu".into()), slots: 1, configured: 2 })
}

fn waits(txn: &mut Txn<'_>) -> Done {
    let mut alerted = |title, finding: fn(&Run) -> Finding| {
        let task = txn.submit(NewTask::new(Kind::Command, title))?.id;
        let run = txn.claim(task, Claim::new())?;
        txn.raise_alert(task, Evidence::new(Decider::Watchdog, finding(&run), 1)).map(|_| run)
    };
    alerted("repeats itself", |run| Finding::Repeating { run: run.id, quiet: seconds(70) })?;
    let run =
        alerted("deadlocked", |run| Finding::Deadlock { run: run.id, cycle: vec![run.task] })?;

    (txn.actor, txn.maker) = (Some(Actor { run: run.id, task: run.task }), Some(run.task));
    let made = txn.submit(NewTask::new(Kind::External, "made by a run"))?.id;
    txn.block(made, Reason::Damaged("it may have run".into()))?;
    txn.cancel(made)?;
    txn.refresh_environment(made, &Environment::from_iter([("FRESH", "yes")]))?;
    txn.add_schedule(NewSchedule::new("made", NewTask::new(Kind::Command, "tock")), &FiveMinutes)?;
    txn.drop_actor();
    txn.record(None, EventKind::Salvaged)?;

    // The rules leave these rows only behind hundreds of tasks, or a jump of the clock.
    let wanted = Wanted { failed_step: Some(made), misses_children: true };
    txn.put(Table::Cascades, Key::of(made.get()), &Cascade::Abandon)?;
    txn.put(Table::Cascades, Key::of(run.task.get()), &Cascade::Reopen(made, wanted))?;
    txn.put(Table::Meta, CALENDAR_KEY.into(), &vec![(txn.now().watched, 5_i64)])
}

fn leftovers(txn: &mut Txn<'_>) -> Done {
    let mut outbox = Outbox::new(EventId::new(5));
    outbox.fail("refused".into());
    outbox.given_up = 3;
    txn.set_outbox("notices", &outbox)?;
    txn.give_up_notice(EventId::new(4), 2, "refused".into())?;

    let external = |title| NewTask::new(Kind::External, title);
    txn.pause(Pause::Group("nightly".into()))?;
    txn.submit(external("in a paused group").group("nightly"))?;
    txn.pause(Pause::Agent("sleeper".into()))?;
    txn.submit(external("for a paused worker").assignee(Assignee::Agent("sleeper".into())))?;

    let picked = NewTask::new(Kind::Prompt, "picked").assignee(Assignee::Team("dev".into()));
    let picked = txn.submit(picked)?.id;
    txn.assign(picked, "mender", "least busy")?;

    // The rules leave these two rows only behind hundreds of tasks, so they are written directly.
    let lifted = Pause::Group("lifted".into());
    txn.pause(lifted.clone())?;
    txn.submit(external("being released").group("lifted"))?;
    txn.remove(Table::Pauses, index::pause_key(&lifted))?;
    txn.put_bytes(Table::Releases, index::group_key("lifted"), &[])?;
    let condemned = txn.submit(external("condemned"))?.id;
    txn.cancel(condemned)?;
    txn.put_bytes(Table::Condemned, Key::of(condemned.get()), &[])?;

    txn.pause(Pause::All).map(drop)
}

fn add_schedules(txn: &mut Txn<'_>) -> Done {
    let files = txn.store_document(&Json::from_text(r#"{"files":[]}"#))?;
    let plain = NewTask::new(Kind::Command, "tick");
    let full = with_every_setting(plain.clone()).holding(files).request_id("request-2");
    let full = full.workspace(Json::from_text("{}")).assignee(Assignee::Agent("ticker".into()));
    for schedule in [
        NewSchedule::new("skip", plain.clone()).catch_up(CatchUp::All),
        NewSchedule::new("queue", full).overlap(Overlap::Queue).document(Json::from_text("[]")),
        NewSchedule::new("allow", plain.clone()).overlap(Overlap::Allow).catch_up(CatchUp::None),
        NewSchedule::new("removed", plain),
    ] {
        txn.add_schedule(schedule, &FiveMinutes)?;
    }
    txn.remove_schedule("removed").map(drop)
}

/// Fires each schedule, and `allow` in the given way.
fn fire(txn: &mut Txn<'_>, submit: fn(&mut Txn<'_>, NewTask) -> Done<Submitted>) -> Done {
    for schedule in txn.schedules()? {
        txn.fire_schedule(&schedule, &FiveMinutes, |txn, task| match &*schedule.name {
            "allow" => submit(txn, task),
            _ => txn.submit(task),
        })?;
    }
    Ok(())
}

fn turn_away(txn: &mut Txn<'_>, task: TaskId, account: &str) -> Done {
    txn.assign(task, "fixer", "least busy")?;
    let run = txn.claim(task, Claim::new().account(account))?;
    let reset = Timestamp::from_millis(txn.now().wall.as_millis() + 30_000);
    let limit = Failure::new(FailureKind::RateLimited, "slow down").resetting_at(reset);
    let usage =
        Usage { input_tokens: 100, cached_tokens: 20, output_tokens: 3, cost_micros: Some(4000) };
    let recap = Recap { session: Some("s-1".into()), usage, last_words: Some("Half way.".into()) };
    txn.settle(run.id, Exit::new(Err(limit)).code(1).recap(recap))
}

fn perform(txn: &mut Txn<'_>, task: TaskId, result: Result<Option<Json>, Failure>) -> Done {
    let run = txn.claim(task, Claim::new())?;
    txn.settle(run.id, Exit::new(result))
}

fn with_every_setting(task: NewTask) -> NewTask {
    let mut environment = Environment::from_iter([("GREETING", "héllo"), ("SECRET", "kept")]);
    environment.pass("GREETING");
    task.payload(Json::from_text(r#"{"argv":["make"]}"#))
        .environment(environment)
        .priority(-5)
        .pool("gpu")
        .retries(2)
        .timeout(Duration::from_millis(1500))
        .stuck_after(StuckAfter::After(seconds(600)))
        .on_lost(OnLost::Block)
        .max_parallel(4)
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl FiveMinutes {
    const MILLIS: u64 = 300_000;

    fn occurrence(number: u64) -> Option<Occurrence> {
        Some(Occurrence::new(Timestamp::from_millis(number * Self::MILLIS), format!("#{number}")))
    }
}

impl Calendar for FiveMinutes {
    fn expression(&self) -> &str {
        "*/5 * * * *"
    }

    fn dialect(&self) -> u8 {
        1
    }

    fn zone(&self) -> &str {
        "UTC"
    }

    fn after(&self, time: Timestamp) -> Option<Occurrence> {
        Self::occurrence(time.as_millis() / Self::MILLIS + 1)
    }

    fn until(&self, time: Timestamp) -> Option<Occurrence> {
        Self::occurrence(time.as_millis() / Self::MILLIS)
    }
}
