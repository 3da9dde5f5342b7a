//! `tell`, and the stopping of loops.

use crate::acp::{add, scripted};
use crate::support::{Scratch, column, eventually, until_exists};

const ROUND: &str = "while [ ! -e stop ]; do use 'cat log'; echo >> rounds; sleep 0.05; done";

fn await_rounds(scratch: &Scratch, more: usize) {
    let wanted = scratch.read("rounds").len() + more;
    eventually("it has gone round", || scratch.read("rounds").len() >= wanted);
}

#[test]
fn a_message_is_another_turn_for_any_agent_and_spends_no_retry() {
    let script = format!("cat >> prompts; {}", until_exists("go"));
    let scratch = Scratch::with_config(&format!(
        "agents.a = {{ kind = 'command', command = ['sh', '-c', '{script}'] }}"
    ));
    add(&scratch, &[]);
    let next = scratch.add(&["--after", "1", "--", "grep", "two coats", "prompts"]);
    scratch.await_file("prompts");
    scratch.ok(&["tell", "1", "two coats"]);
    scratch.write("go", "");
    scratch.ok(&["wait", &next]);

    assert_eq!(column(&scratch.task("1")["runs"], "status"), ["succeeded", "succeeded"]);
    scratch.run(&["tell", "1", "more"]).exits(1).notes("has finished");
    scratch.run(&["tell", &next, "more"]).exits(1).notes("command");
}

#[test]
fn a_loop_is_stopped_with_its_evidence_and_the_agent_is_told_what_it_was_doing() {
    let scratch =
        scripted(&format!("case $line in *'it kept'*) say Mended ;; *) {ROUND} ;; esac"), "");
    scratch.ok(&["wait", &add(&scratch, &[])]);
    let events = scratch.json(&["events", "1"]);
    assert!(
        column(&events, "evidence").iter().any(|evidence| evidence["finding"] == "looping"),
        "{events}"
    );
    assert!(
        scratch
            .read("heard")
            .contains(r"kept making the same call, with the same result:\n> cat log")
    );
}

#[test]
fn repeats_do_not_count_beside_a_working_process_or_an_open_subtask() {
    for (start, end) in [
        (
            "sh -c 'until [ -e built ]; do :; done' >/dev/null &",
            &["run", "--", "touch", "built"][..],
        ),
        ("dogwatch add --parent $DOGWATCH_TASK --external sand >&2", &["skip", "2"]),
    ] {
        let scratch = scripted(&format!("await spoken\n{start}\n{ROUND}"), "");
        add(&scratch, &["--on-lost", "block"]);
        eventually("its session is open", || scratch.ok(&["logs", "1"]).contains("session"));
        scratch.write("spoken", "");
        await_rounds(&scratch, 80);
        assert_eq!(scratch.task("1")["runs"][0]["status"], "running", "{start}");
        scratch.ok(end);
        scratch.await_status("1", "blocked");
    }
}

#[test]
fn an_agent_that_sleeps_between_looks_gets_an_alert_at_most() {
    let scratch = scripted(&ROUND.replace("cat log", "sleep 30; cat log"), "");
    add(&scratch, &["--stuck-after", "3s"]);
    eventually("it has an alert", || {
        scratch.ok(&["status"]).contains("kept waiting for something")
    });
    await_rounds(&scratch, 20);
    scratch.write("stop", "");
    scratch.await_status("1", "done");
    assert_eq!(column(&scratch.task("1")["runs"], "status"), ["succeeded"]);
}

#[test]
fn work_that_changed_nothing_says_so_in_review_with_its_answer() {
    let scratch = Scratch::with_config(
        "agents.a = { kind = 'command', command = ['echo', 'I could not find the fence.'] }",
    );
    scratch.make_repository();
    scratch
        .run(&["wait", &add(&scratch, &["--worktree", "--review"])])
        .exits(3)
        .prints("changed nothing")
        .prints("I could not find the fence.");
    scratch.run(&["list"]).prints("changed nothing").prints("I could not find the fence.");
}
