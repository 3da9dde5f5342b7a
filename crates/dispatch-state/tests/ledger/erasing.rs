//! Erasing environments, the settled date, and large cancels and retries.

use std::time::Duration;

use dispatch_state::{
    Environment, Filter, Json, NewTask, Reason, Refusal, Status, Step, Timestamp, View,
};

use crate::rig::{Rig, assert_sound, command, workflow};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn with_word(word: &str) -> NewTask {
    command().environment(Environment::from_iter([("WORD", word)]))
}

fn erase(rig: &mut Rig) -> usize {
    rig.write(|txn| txn.erase_environments())
}

#[test]
fn an_environment_lasts_as_long_as_some_task_needs_it() {
    let mut rig = Rig::new();
    let [first, twin, cancelled] = ["a", "a", "b"].map(|word| rig.add(with_word(word)));
    let unmerged = rig.add(with_word("c").workspace(Json::from_text("{}")));
    rig.write(move |txn| txn.cancel(cancelled));
    [first, unmerged].into_iter().for_each(|task| rig.succeed(task));
    assert_eq!(erase(&mut rig), 3);
    rig.succeed(twin);
    assert_eq!(erase(&mut rig), 2);
    assert_eq!(
        rig.refusal(move |txn| txn.move_to(first, Status::Todo)),
        Refusal::EnvironmentErased(first)
    );

    rig.reopen();
    rig.pass(6 * DAY);
    assert_eq!(erase(&mut rig), 2);
    assert_eq!(
        rig.view().environment(&rig.task(cancelled)).unwrap().unwrap().get("WORD").unwrap(),
        "b"
    );
    rig.pass(DAY);
    assert_eq!(erase(&mut rig), 0);
    assert_sound(&rig.state);
}

#[test]
fn the_key_that_could_read_an_erased_environment_is_in_no_byte_of_the_file() {
    let mut rig = Rig::new();
    let [done, open] = ["a", "b"].map(|word| rig.add(with_word(word)));
    let key = rig.disk.bytes()[1536..1568].to_vec();
    let copies = |rig: &Rig| rig.disk.bytes().windows(32).filter(|it| *it == key).count();
    assert_eq!(copies(&rig), 2);
    rig.succeed(done);
    erase(&mut rig);
    assert_eq!(copies(&rig), 0);
    rig.reopen();
    assert!(rig.view().environment(&rig.task(open)).unwrap().is_some());
}

#[test]
fn a_jump_forward_counts_only_once_it_has_held_for_an_hour_of_uptime() {
    let mut rig = Rig::new();
    rig.add(command());
    let lag = |rig: &mut Rig| {
        rig.write(|txn| {
            Ok((txn.now().wall.as_millis() - txn.settled_date()?.as_millis())
                / DAY.as_millis() as u64)
        })
    };
    let shift = |rig: &Rig, days: i64| {
        let now = rig.state.now().wall.as_millis();
        rig.clock.set_wall(Timestamp::from_millis(
            now.saturating_add_signed(days * DAY.as_millis() as i64),
        ));
    };
    shift(&rig, 365);
    assert_eq!(lag(&mut rig), 365);
    rig.pass(Duration::from_secs(60));
    shift(&rig, -365);
    assert_eq!(lag(&mut rig), 0);

    shift(&rig, 30);
    for expected in [30, 30, 0] {
        assert_eq!(lag(&mut rig), expected);
        rig.pass(Duration::from_secs(1801));
        rig.add(command());
        rig.reopen();
    }
}

#[test]
fn a_large_workflow_is_cancelled_and_retried_in_chunks_and_nothing_starts_meanwhile() {
    let mut rig = Rig::new();
    let map = rig.add(workflow());
    rig.write(move |txn| {
        txn.start(map)?;
        for item in 0..1500 {
            txn.submit(command().parent(map).step(Step::item("each", item)))?;
        }
        Ok(())
    });
    let open = |rig: &Rig| rig.view().child_counts(map).unwrap().open();
    rig.write(move |txn| txn.cancel(map));
    let last = rig.view().task_ids(&Filter::new().newest_first().limit(1)).unwrap()[0];
    assert!((1..1500).contains(&open(&rig)));
    assert_eq!(rig.view().obstacle(&rig.task(last)).unwrap(), Some(Refusal::Cascading(map)));
    rig.reopen();
    while rig.write(|txn| txn.catch_up()) {}
    assert_eq!((open(&rig), rig.task(last).reason), (0, Some(Reason::Abandoned { by: map })));

    rig.write(move |txn| txn.retry(map));
    assert!((1..1500).contains(&open(&rig)));
    assert_eq!(rig.refusal(move |txn| txn.start(map)), Refusal::Cascading(map));
    while rig.write(|txn| txn.catch_up()) {}
    assert_eq!(open(&rig), 1500);
    assert_sound(&rig.state);
}
