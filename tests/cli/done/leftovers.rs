//! What a command leaves behind, how it is stopped, and when its own report counts.

use super::{SHORT_GRACE, reason};
use crate::support::{Scratch, eventually, until_exists};

#[test]
fn background_work_in_the_runs_own_session_is_waited_for() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--", "bash", "-c", "seq 300000 > >(sort | gzip > f)"]);
    scratch.shell("gzip -dc f | wc -l").prints("300000");
    scratch.ok(&["run", "--shell", "for n in 1 2; do (sleep 1; touch x$n) & done"]);
    assert!(scratch.path("x1").exists() && scratch.path("x2").exists());
}

#[test]
fn a_leftover_gets_longer_while_it_works_and_fails_the_run_if_it_never_ends() {
    let scratch = Scratch::with_config("dispatch.stop_grace = '1s'");
    let slow = "for n in $(seq 25); do echo $n >> lines; sleep 0.1; done &";
    scratch.ok(&["run", "--stuck-after", "1s", "--shell", slow]);
    assert_eq!(scratch.read("lines").lines().count(), 25);

    let scratch = Scratch::with_config("dispatch.stop_grace = '200ms'");
    scratch.run(&["run", "--shell", "yes > /dev/null &"]).exits(1).notes("left `yes` at work");
}

#[test]
fn an_idle_or_detached_leftover_gets_term_and_is_named() {
    let scratch = Scratch::with_config(SHORT_GRACE);
    scratch.write(
        "server",
        "trap 'touch $1.term; exit' TERM; touch $1.up; while :; do sleep 0.1; done",
    );
    for (id, launcher) in [("1", "sh"), ("2", "setsid sh")] {
        let line =
            format!("{launcher} server {id} 2>/dev/null & {}", until_exists(&format!("{id}.up")));
        scratch.ok(&["run", "--shell", &line]);
        assert!(scratch.path(format!("{id}.term")).exists());
        for command in ["logs", "show", "events"] {
            scratch.run(&[command, id]).prints("stopped what it left running").prints("`sh`");
        }
    }
}

#[test]
fn a_leftover_that_fails_is_mentioned() {
    let scratch = Scratch::new();
    scratch
        .run(&["run", "--shell", "(sleep 0.5; exit 4) &"])
        .exits(0)
        .notes("exited with status 4");
}

#[test]
fn a_stop_reaches_the_whole_tree_so_that_a_trap_runs() {
    let scratch = Scratch::with_config("dispatch.stop_grace = '10m'");
    scratch.write(
        "child",
        "trap 'echo child >> $1; exit' TERM; touch $1.up; while :; do sleep 0.05; done",
    );
    let script = |name| format!("trap 'echo parent >> {name}; exit 1' TERM; sh child {name}; true");
    let id = scratch.add(&["--shell", &script("cancelled")]);
    scratch.await_file("cancelled.up");
    scratch.ok(&["cancel", &id]);
    scratch.run(&["run", "--timeout", "2s", "--shell", &script("late")]).exits(1);
    for name in ["cancelled", "late"] {
        eventually("both traps have run", || scratch.read(name) == "child\nparent\n");
    }
}

#[test]
fn a_reported_success_counts_only_once_the_run_has_ended() {
    let scratch = Scratch::new();
    let report = "dogwatch complete --output 1";
    let line = format!(
        "echo half > f; {report} && {report} && touch said; {}; echo whole >> f",
        until_exists("go")
    );
    let first = scratch.add(&["--shell", &line]);
    let reader = scratch.add(&["--after", &first, "--", "cat", "f"]);
    scratch.await_file("said");
    assert_eq!(scratch.task(&first)["status"], "in_progress");
    scratch.write("go", "");
    scratch.ok(&["wait", &reader]);
    assert_eq!(scratch.ok(&["logs", &reader]), "half\nwhole\n");
    assert_eq!(scratch.task(&first)["output"], 1);
}

#[test]
fn a_reported_success_outlasts_a_later_exit_code_or_idling_but_not_a_timeout() {
    let scratch = Scratch::with_config("watchdog.interval = '200ms'");
    let idle = scratch.add(&["--stuck-after", "1s", "--shell", "dogwatch complete; sleep 600"]);
    scratch.run(&["run", "--shell", "dogwatch complete; exit 3"]).exits(0).notes("status 3");
    let busy = scratch.add(&["--timeout", "3s", "--shell", "dogwatch complete; yes > /dev/null"]);
    scratch.run(&["wait", &busy]).exits(1);
    assert!(reason(&scratch, &busy).contains("timed out"));
    scratch.ok(&["wait", &idle]);
    scratch.run(&["show", &idle]).prints("after it had reported success: was stopped");
}

#[test]
fn a_reported_success_does_not_count_if_the_work_cannot_be_saved() {
    let scratch = Scratch::new();
    scratch.make_repository();
    scratch.ok(&["run", "--worktree", "--shell", "dogwatch complete; echo late > f; exit 3"]);
    assert_eq!(scratch.shell("git show dogwatch/1:f").stdout, "late\n");
    let unsaved = "dogwatch complete; echo late > f; git init -q inner";
    scratch.run(&["run", "--worktree", "--shell", unsaved]).exits(1);
}
