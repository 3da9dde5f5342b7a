//! `--memory`: shares that are counted, and kept to.

use crate::support::{Scratch, column, eventually, until_exists};

/// Holds this many mebibytes until it is stopped.
fn hold(mebibytes: u32) -> String {
    format!(
        "{{ head -c {mebibytes}M /dev/zero; touch full; {}; }} | tail -n 1 >/dev/null",
        until_exists("go")
    )
}

fn with_a_gibibyte(more: &str) -> Scratch {
    Scratch::with_config(&format!("[dispatch]\nmax_concurrent = 10\nmemory = '1GiB'\n{more}"))
}

fn add_gated(scratch: &Scratch, gate: &str, flags: &[&str]) -> String {
    scratch.add(&[&["--shell", &until_exists(gate)], flags].concat())
}

#[test]
fn ten_shares_of_300_mib_run_three_at_a_time_in_a_gibibyte() {
    let scratch = with_a_gibibyte("");
    (0..10).for_each(|_| _ = add_gated(&scratch, "go", &["--memory", "300MiB"]));
    assert_eq!(scratch.json(&["status"])["counts"]["in_progress"], 3);
    assert_eq!(scratch.json(&["why", "4"])["cause"]["kind"], "memory");
    scratch
        .run(&["why", "4"])
        .prints("waits for 300.0 MiB of memory; 900.0 MiB of 1.0 GiB is taken");
    scratch.write("go", "");
    scratch.ok(&["wait", "--all"]);
    let at_once = column(&scratch.json(&["events", "--after", "0"]), "kind").into_iter().scan(
        0,
        |running, kind| {
            *running += i32::from(kind == "run_claimed") - i32::from(kind == "run_succeeded");
            Some(*running)
        },
    );
    assert_eq!(at_once.max(), Some(3));
}

#[test]
fn a_tree_that_grows_past_its_share_is_stopped_and_named() {
    let scratch = with_a_gibibyte("");
    // Neither process is past it alone.
    let line = format!("({0}) & ({0}); wait", hold(40));
    for more in [&[][..], &["--sandbox"]] {
        let id = scratch.add(&[&["--memory", "64MiB", "--shell", &line], more].concat());
        scratch.run(&["wait", &id]).exits(1).prints("past its limit of 64.0 MiB");
        assert_eq!(scratch.task(&id)["reason"]["kind"], "out_of_memory");
    }
}

#[test]
fn show_gives_the_peak_memory_and_cpu_time_of_each_run() {
    let scratch = Scratch::new();
    scratch.write("go", "");
    scratch.ok(&["run", "--shell", &hold(100)]);
    let run = &scratch.task("1")["runs"][0];
    assert!((100 << 20..200 << 20).contains(&run["peak_memory"].as_u64().unwrap()), "{run:#}");
    assert!(run["cpu_time"].as_str().is_some_and(|time| time != "0s"), "{run:#}");
    scratch.run(&["show", "1"]).prints("CPU").prints("MEMORY").prints(" MiB");
}

#[test]
fn a_share_that_can_never_be_met_is_refused_or_blocked() {
    let scratch = with_a_gibibyte("");
    scratch
        .run(&["add", "--memory", "2GiB", "--", "true"])
        .exits(1)
        .notes("raise `memory` under `[dispatch]`");
    scratch.run(&["add", "--memory", "512", "--", "true"]).exits(2).notes("as in 512MiB");
    scratch.write("big.yaml", "steps: [{id: big, run: 'true', memory: 2GiB}]");
    scratch.run(&["run", "big.yaml"]).exits(1).notes("it needs 2.0 GiB of memory");

    scratch.ok(&["pause"]);
    let id = scratch.add(&["--memory", "900MiB", "--", "true"]);
    scratch.run(&["set", &id, "--memory", "2GiB"]).exits(1).notes("it needs 2.0 GiB");
    scratch.configure("dispatch.memory = '512MiB'");
    scratch.shell("dogwatch reload && dogwatch resume").exits(0);
    scratch.run(&["wait", &id]).exits(1).prints("may have 512.0 MiB");
    scratch.ok(&["set", &id, "--unset", "memory", "--retry"]);
    scratch.ok(&["wait", &id]);
}

#[test]
fn small_shares_in_another_pool_do_not_starve_a_large_one() {
    let scratch = with_a_gibibyte("[pools.other]\nslots = 4");
    add_gated(&scratch, "first", &["--memory", "300MiB"]);
    let large = add_gated(&scratch, "large", &["--memory", "900MiB"]);
    let small = add_gated(&scratch, "small", &["--memory", "300MiB", "--pool", "other"]);
    scratch.run(&["why", &small]).prints("an earlier task is next");
    scratch.write("first", "");
    scratch.await_status(&large, "in_progress");
    assert_eq!(scratch.task(&small)["status"], "todo");
}

#[test]
fn a_parent_that_waits_lends_its_share_and_a_wait_that_cannot_end_is_named() {
    let scratch = with_a_gibibyte("[watchdog]\ninterval = '100ms'");
    let child = |share| format!("dogwatch run --parent $DOGWATCH_TASK --memory {share} -- true");
    scratch.ok(&["run", "--memory", "900MiB", "--shell", &child("900MiB")]);

    let line = format!("{}; {}", until_exists("go"), child("900MiB"));
    let parents = [0; 2].map(|_| scratch.add(&["--memory", "400MiB", "--shell", &line]));
    scratch.write("go", "");
    eventually("it is named", || scratch.ok(&["why", &parents[0]]).contains("deadlock"));
}
