//! Keys, inheritance, environments, limits and listing.

use dispatch_state::testing::MAX_DEPTH;
use dispatch_state::*;

use crate::rig::*;

#[test]
fn a_known_key_gives_the_same_task_and_adds_nothing_even_after_a_restart() {
    let mut rig = Rig::new();
    let first = rig.write(|txn| txn.submit(titled("first").key("nightly")));
    rig.succeed(first.id);
    rig.reopen();
    let events = rig.view().last_event();

    let again = rig.write(|txn| txn.submit(titled("again").key("nightly").request_id("new")));

    assert_eq!((first.created, again.created, again.id), (true, false, first.id));
    assert_eq!((titles(&rig.state), rig.view().last_event()), (vec!["first".into()], events));
}

#[test]
fn a_request_id_works_as_a_hidden_key_of_its_own_kind() {
    let mut rig = Rig::new();
    let task = rig.add(command().request_id("same"));

    assert_eq!(rig.add(command().request_id("same")), task);
    assert_ne!(rig.add(command().key("same")), task);
    assert_eq!(rig.task(task).key, None);
}

#[test]
fn a_child_has_its_parents_group_and_environment_unless_it_brings_its_own() {
    let mut rig = Rig::new();
    let [parents, own] = ["parent's", "own"].map(|whose| Environment::from_iter([("A", whose)]));
    let parent = rig.add(command().group("parent's").environment(parents.clone()));
    let row = rig.task(parent);

    let heir = rig.add(command().parent(parent));
    let rebel = rig.add(command().parent(parent).group("own").environment(own.clone()));

    for (task, group, environment) in [(heir, "parent's", parents), (rebel, "own", own)] {
        assert_eq!(rig.task(task).group.as_deref(), Some(group));
        assert_eq!(rig.view().environment(&rig.task(task)), Ok(Some(environment)));
    }
    rig.claim(heir);
    assert_eq!(rig.task(parent), row, "spawning and claiming do not write the parent");
}

#[tokio::test]
async fn an_environment_is_stored_once_and_never_shown() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ledger.redb");
    let state = DispatchState::open(&path).unwrap();
    let new = command().environment(Environment::from_iter([("TOKEN", "hunter2")]));
    assert!(!format!("{new:?}").contains("hunter2"));

    let submit =
        move |txn: &mut Txn<'_>| (0..20).try_for_each(|_| txn.submit(new.clone()).map(drop));
    state.with_lock(submit).await.unwrap();

    let bytes = std::fs::read(path).unwrap();
    assert_eq!(bytes.windows(7).filter(|window| window == b"hunter2").count(), 0);
    let tables = dispatch_state::testing::census(&state.snapshot().unwrap()).unwrap();
    assert!(tables.contains(&("environments", 1)));
}

#[test]
fn a_document_keeps_its_number_and_a_memo_leaves_the_row_alone() {
    let mut rig = Rig::new();
    let task = rig.add(workflow());
    let row = rig.task(task);

    let numbers = [10, 10, 11].map(|bytes| rig.write(move |txn| txn.store_document(&text(bytes))));
    rig.write(move |txn| txn.set_memo(task, &text(5)));

    assert!(numbers[0] == numbers[1] && numbers[1] != numbers[2]);
    assert_eq!(rig.view().document(numbers[2]), Ok(Some(text(11))));
    assert_eq!((rig.view().memo(task), rig.task(task)), (Ok(Some(text(5))), row));
    let next = TaskId::new(2);
    assert_eq!(rig.refusal(move |txn| txn.set_memo(next, &text(5))), Refusal::NoSuchTask(next));
}

#[test]
fn a_bad_name_is_refused_by_its_field() {
    let mut rig = Rig::new();
    for name in ["", "a\0b", "a\nb", &"x".repeat(513)] {
        for (field, new) in [
            ("group", command().group(name)),
            ("key", command().key(name)),
            ("request id", command().request_id(name)),
            ("pool", command().pool(name)),
            ("agent", command().assignee(Assignee::Team(name.into()))),
            ("step", command().step(Step::new(name))),
        ] {
            let refusal = rig.refusal(|txn| txn.submit(new));
            assert!(
                matches!(refusal, Refusal::BadName { field: named, limit: 512, .. } if named == field),
                "{refusal}"
            );
        }
    }
    assert_eq!(rig.add(command().group("é".repeat(256))), TaskId::new(1));
}

#[test]
fn what_is_past_a_limit_is_refused_and_the_limit_named() {
    let mut rig = Rig::new();
    let first = rig.add(command().payload(text(8 << 20)));
    let huge = Environment::from_iter([("A", "x".repeat(8 << 20))]);

    for (new, what, limit) in [
        (command().payload(text((8 << 20) + 1)), "bytes in a payload", 8 << 20),
        (command().environment(huge), "bytes in an environment", 8 << 20),
        ((0..10_001).fold(command(), |new, _| new.after(first)), "dependencies of a task", 10_000),
    ] {
        let refusal = rig.refusal(|txn| txn.submit(new)).to_string();
        assert_eq!(refusal, format!("too many {what}: the limit is {limit}"));
    }
}

#[tokio::test]
async fn the_deepest_tree_allowed_fits_the_writers_stack_going_down_and_up() {
    let state = testing::Disk::new().open(DispatchState::builder()).unwrap();
    let section = |txn: &mut Txn<'_>| {
        let root = txn.submit(command())?.id;
        let mut leaf = root;
        for _ in 0..MAX_DEPTH {
            let run = txn.claim(leaf, Claim::new())?;
            leaf = txn.submit(command().parent(leaf))?.id;
            txn.settle(run.id, Exit::new(Ok(None)))?;
        }
        let too_deep = txn.attempt(|txn| txn.submit(command().parent(leaf)));
        assert!(matches!(too_deep, Err(StateError::Refused(Refusal::OverLimit { .. }))));
        txn.cancel(root)?;
        txn.retry(root)?;
        let run = txn.claim(leaf, Claim::new())?;
        txn.settle(run.id, Exit::new(Ok(None)))?;
        Ok(txn.counts().of(Status::Done))
    };

    assert_eq!(state.with_lock(section).await, Ok(u64::from(MAX_DEPTH) + 1));
}

#[test]
fn a_long_title_or_message_is_cut_between_characters() {
    let mut rig = Rig::new();
    let task = rig.add(titled(&"é".repeat(300)));

    assert_eq!(rig.task(task).title, "é".repeat(200) + "…");
    let failure = Failure::new(FailureKind::Failed, "€".repeat(5000));
    assert_eq!(failure.message, "€".repeat(8192 / 3) + "…");
}

#[test]
fn a_filter_pages_through_every_status_in_either_order() {
    let mut rig = Rig::new();
    let parent = rig.add(command().group("a"));
    let children =
        ["a", "ab", "a", "a"].map(|group| rig.add(command().parent(parent).group(group)));
    rig.succeed(children[2]);
    let ids = |filter: Filter| {
        Vec::from_iter(rig.view().task_ids(&filter).unwrap().into_iter().map(TaskId::get))
    };

    assert_eq!(ids(Filter::new().beyond(children[0]).limit(2)), [3, 4]);
    assert_eq!(ids(Filter::new().newest_first().beyond(children[3]).limit(3)), [4, 3, 2]);
    assert_eq!(ids(Filter::new().group("a").statuses(Status::OPEN)), [1, 2, 5]);
    assert_eq!(ids(Filter::new().parent(parent).group("a").limit(2)), [2, 4]);
    assert_eq!(rig.view().group_counts("a").unwrap().open(), 3);
}
