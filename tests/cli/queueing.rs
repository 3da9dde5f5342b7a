//! When a queued task starts: `--at`, `--after-group`, `--lock`, `--slots`, `slots` and `reload`.

use crate::support::{Scratch, until_exists};

fn add_until(scratch: &Scratch, file: &str, flags: &[&str]) -> String {
    scratch.add(&[flags, &["--shell", &until_exists(file)]].concat())
}

#[test]
fn a_task_waits_for_its_time_across_a_restart() {
    let scratch = Scratch::new();
    let id = scratch.add(&["--at", "2090-01-05T06:00:00Z", "--", "true"]);
    scratch.kill_daemon();
    assert_eq!(scratch.task(&id)["not_before"], "2090-01-05T06:00:00Z");
    scratch.run(&["why", &id]).prints("todo");
    scratch.run(&["set", &id, "--at", "2001-01-01 00:00"]).exits(0).notes("has passed");
    scratch.ok(&["wait", &id]);
    scratch.run(&["add", "--at", "tonight", "--", "true"]).exits(2).notes("22:00");
}

#[test]
fn a_task_starts_after_the_tasks_that_its_group_had() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 4");
    add_until(&scratch, "go", &["--group", "g"]);
    let after = scratch.add(&["--after-group", "g", "--", "test", "-e", "go"]);
    add_until(&scratch, "never", &["--group", "g"]);
    scratch.run(&["why", &after]).prints("task 1");
    scratch.write("go", "");
    scratch.ok(&["wait", &after]);
    scratch.run(&["add", "--after-group", "gg", "--", "true"]).exits(1).notes("`gg`");
}

#[test]
fn tasks_with_one_lock_take_turns_and_hold_up_no_other() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 2");
    scratch.write("flow.yaml", format!("steps: [{{id: a, run: '{}'}}]", until_exists("go")));
    scratch.add(&["--lock", "db", "--workflow", "flow.yaml"]);
    scratch.await_status("1", "in_progress");
    let second = scratch.add(&["--lock", "other", "--lock", "db", "--", "test", "-e", "go"]);
    scratch.ok(&["run", "--lock", "other", "--", "true"]);
    scratch.run(&["why", &second]).prints("`db`").prints("task 1");
    scratch.write("go", "");
    scratch.ok(&["wait", &second]);
}

#[test]
fn a_big_task_is_not_starved_by_small_ones_and_each_knows_its_place() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 3");
    let first = add_until(&scratch, "one", &[]);
    let big = add_until(&scratch, "two", &["--slots", "3"]);
    let small = [(); 2].map(|()| scratch.add(&["--", "test", "-e", "two"]));
    scratch.await_status(&first, "in_progress");
    scratch.run(&["why", &big]).prints("3 slots");
    scratch.run(&["why", &small[1]]).prints("number 3 in the queue");

    scratch.write("one", "");
    scratch.await_status(&big, "in_progress");
    scratch.kill_daemon();
    scratch.run(&["slots"]).prints("3 of 3 slots busy");
    scratch.write("two", "");
    scratch.ok(&["wait", "1-4"]);
    scratch.run(&["add", "--slots", "4", "--", "true"]).exits(1).notes("its pool has 3");
}

#[test]
fn slots_hold_across_a_restart_until_the_config_changes_them() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
    let ids = [(); 2].map(|()| add_until(&scratch, "go", &[]));
    scratch.ok(&["slots", "2"]);
    scratch.await_status(&ids[1], "in_progress");
    scratch.kill_daemon();
    scratch.ok(&["reload"]);
    scratch.run(&["status"]).prints("2 of 2 slots busy (the config has 1)");

    scratch.configure("dispatch.max_concurent = 5");
    scratch
        .run(&["reload"])
        .exits(2)
        .notes("did you mean `max_concurrent`?")
        .notes("the old config holds");
    scratch.configure("dispatch.max_concurrent = 5");
    scratch.run(&["reload"]).exits(0).prints("reloaded");
    assert_eq!(scratch.json(&["slots"])["slots"], 5);
    scratch.run(&["slots", "2", "--pool", "gpu"]).exits(1).notes("`gpu`");
}

#[test]
fn a_step_that_is_retried_by_itself_waits_for_the_lock_of_every_workflow_above_it() {
    for (flow, step, has_timed_out) in [
        ("steps: [workflow: inner.yaml]", "3", false),
        ("{ timeout: 1s, steps: [run: test -e fixed || sleep 600] }", "2", true),
    ] {
        let scratch = Scratch::new();
        scratch.write("inner.yaml", "steps: [run: test -e fixed]");
        scratch.write("flow.yaml", flow);
        scratch.run(&["run", "--lock", "db", "flow.yaml"]).exits(1);
        let holder = scratch.add(&["--lock", "db", "--shell", &until_exists("go")]);
        scratch.await_status(&holder, "in_progress");

        scratch.write("fixed", "");
        scratch.ok(&["retry", step]);
        scratch.run(&["why", step]).prints("waits for its turn in task 1");
        scratch.ok(&["doctor"]);

        scratch.write("go", "");
        // A workflow that has timed out is not resumed by the retry of a step.
        scratch.run(&["wait", step]).exits(has_timed_out.into());
        if has_timed_out {
            scratch.ok(&["retry", "1"]);
        }
        scratch.ok(&["wait", "1"]);
    }
}

#[test]
fn workflows_that_wait_for_each_others_locks_are_named() {
    let scratch = Scratch::with_config("watchdog.interval = '100ms'");
    for (own, other) in [("a", "b"), ("b", "a")] {
        scratch.write(
            "flow.yaml",
            format!(
                "steps: [{{id: one, run: '{}'}}, {{id: two, lock: {other}, run: 'true'}}]",
                until_exists("go")
            ),
        );
        scratch
            .await_status(&scratch.add(&["--lock", own, "--workflow", "flow.yaml"]), "in_progress");
    }
    scratch.write("go", "");
    scratch.run(&["wait", "1"]).exits(1);
    scratch.run(&["status"]).prints("wait for one another's locks");
    scratch.ok(&["cancel", "3"]);
    scratch.await_status("1", "done");
}
