//! Which session a run goes on in, and what it is told.

use agents::{Agent, Program};
use dispatch_state::FailureKind::{
    BadOutput, CheckFailed, ContextOverflow, MergeConflict, RateLimited, SessionDied, Transient,
};
use dispatch_state::{Failure, Reason, RunEnd};
use runtime::{Launch, Prompt};
use serde_json::json;

use crate::rig::{Ended, Playback, TASK, command, launch, line, run};

/// The session that Codex is asked to resume, and what it is told.
fn sent(launch: Launch) -> (Option<String>, String) {
    let command = command(Agent::of(Program::Codex), launch);
    let session = line(&command).split_once(" resume ").map(|(_, rest)| rest.replace(" -", ""));
    (session, command.stdin.unwrap())
}

#[track_caller]
fn expect(launch: Launch, session: Option<&str>, present: &[&str], absent: &[&str]) {
    let (resumed, told) = sent(launch);
    assert_eq!(resumed.as_deref(), session, "{told}");
    present.iter().for_each(|words| assert!(told.contains(words), "no {words:?} in:\n{told}"));
    absent.iter().for_each(|words| assert!(!told.contains(words), "{words:?} in:\n{told}"));
}

#[test]
fn a_first_run_is_told_the_prompt_and_nothing_else() {
    assert_eq!(sent(launch([])), (None, TASK.into()));
}

#[test]
fn a_session_is_resumed_with_a_note_and_not_the_task() {
    let first = || run(1, "a").left("s-1", "Half done.");
    for (earlier, note) in [
        (
            first().failed(CheckFailed, "the check exited with status 1:\n2 tests failed"),
            "\n> 2 tests failed",
        ),
        (first().failed(BadOutput, "`n` is not a number"), "`n` is not a number"),
        (first().failed(RateLimited, ""), "usage limit"),
        (first().failed(SessionDied, "killed by signal 9"), "signal 9"),
        (first().ended(RunEnd::Superseded), "no progress"),
        (first().ended(RunEnd::Lost), "crash"),
    ] {
        expect(launch([earlier]), Some("s-1"), &[note], &[TASK, "Half done."]);
    }
}

#[test]
fn a_session_whose_model_never_spoke_is_told_the_task_again() {
    expect(
        launch([run(1, "a").failed(RateLimited, "").left("s-1", "")]),
        Some("s-1"),
        &[TASK],
        &[],
    );
}

#[test]
fn an_overflow_starts_afresh_with_the_diagnosis_and_the_last_words() {
    let earlier = run(1, "a").failed(ContextOverflow, "out of room").left("s-1", "Two coats on.");
    expect(launch([earlier]), None, &[TASK, "out of room", "> Two coats on."], &[]);
}

#[test]
fn a_resume_that_failed_is_not_tried_again() {
    let first = || run(1, "a").failed(CheckFailed, "2 tests failed").left("s-1", "Done.");
    for second in [
        run(2, "a").failed(Transient, "not found").left("", ""),
        run(2, "a").failed(Transient, "bad history").left("s-1", ""),
        run(2, "a").ended(RunEnd::Superseded).left("s-1", ""),
    ] {
        expect(launch([first(), second]), None, &[TASK, "2 tests failed", "> Done."], &[]);
    }
}

#[test]
fn a_limit_or_a_passing_fault_hides_neither_the_session_nor_what_failed() {
    let earlier = [
        run(1, "a").failed(CheckFailed, "9 tests failed").left("s-1", "Done."),
        run(2, "a").failed(CheckFailed, "2 tests failed").left("s-1", "Done."),
        run(3, "a").failed(RateLimited, "").left("s-1", ""),
        run(4, "a").failed(Transient, "the keeper did not start"),
    ];
    expect(
        launch(earlier),
        Some("s-1"),
        &["2 tests failed", "Attempt 4"],
        &["9 tests", "Attempt 3"],
    );
}

#[test]
fn another_agents_work_is_handed_over_and_its_session_is_left() {
    let theirs = || run(2, "b").failed(RateLimited, "").left("s-b", "Primer is on.");
    expect(launch([theirs()]), None, &[TASK, "taking over", "`b`", "> Primer is on."], &[]);
    let mine = |attempt| run(attempt, "a").failed(RateLimited, "").left("s-a", "Sanded.");
    expect(launch([mine(1), theirs()]), Some("s-a"), &["taking over", "> Primer is on."], &[TASK]);
    expect(launch([theirs(), mine(3)]), Some("s-a"), &[], &["taking over", "Primer"]);
}

#[test]
fn a_success_is_resumed_only_if_it_was_sent_back() {
    let earlier = || {
        [
            run(1, "a").failed(CheckFailed, "old fault").left("s-1", ""),
            run(2, "a").ended(RunEnd::Succeeded).left("s-1", "Done."),
        ]
    };
    assert_eq!(sent(launch(earlier())), (None, TASK.into()));
    for reason in [
        Reason::Rejected { comment: "too green".into() },
        Reason::MergeFailed(Failure::failed("too green")),
    ] {
        let mut sent_back = launch(earlier());
        sent_back.briefing.feedback = Some(reason);
        expect(sent_back, Some("s-1"), &["too green"], &["old fault", TASK]);
    }
}

#[test]
fn a_failed_merge_is_told_by_its_kind_and_without_the_advice_for_a_person() {
    for (kind, told, untold) in [
        (MergeConflict, "Resolve the markers", "Mend it"),
        (CheckFailed, "Mend it", "Resolve the markers"),
    ] {
        let failure = Failure::new(kind, "the work conflicts with\nBy hand: a check's own words");
        let mut sent_back = launch([run(1, "a").ended(RunEnd::Succeeded).left("s-1", "Done.")]);
        sent_back.briefing.feedback = Some(Reason::MergeFailed(failure.advising("git rebase")));
        expect(sent_back, Some("s-1"), &[told, "own words"], &[untold, "git rebase"]);
    }
}

#[test]
fn a_split_is_asked_for_in_a_session_of_its_own_that_is_never_resumed() {
    let mut split = launch([run(1, "a").failed(SessionDied, "signal 9").left("s-1", "Hm.")]);
    split.briefing.split = true;
    expect(split.clone(), None, &[TASK, "signal 9"], &[]);
    let played = Playback::launched(Agent::of(Program::Codex), split);
    assert_eq!(
        played
            .events([json!({"type": "thread.started", "thread_id": "s-2"})])
            .exits(1)
            .recap
            .session,
        None
    );
}

#[test]
fn a_plain_program_is_told_everything_each_time() {
    let earlier = run(1, "a").failed(CheckFailed, "2 tests failed").left("s-1", "Done.");
    let told = command(Agent::command(["mine"]), launch([earlier])).stdin.unwrap();
    assert!(
        told.starts_with(TASK) && told.contains("2 tests failed") && told.contains("> Done."),
        "{told}"
    );
}

#[test]
fn the_schema_is_told_on_every_run() {
    for earlier in [None, Some(run(1, "a").failed(BadOutput, "off").left("s-1", "Done."))] {
        let (mut launch, mut prompt) = (launch(earlier), Prompt::new(TASK));
        prompt.output_schema = Some(json!({"type": "integer"}));
        launch.payload = prompt.to_payload();
        assert!(sent(launch).1.ends_with(r#"{"type":"integer"}"#));
    }
}
