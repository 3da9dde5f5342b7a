//! Codex, Gemini CLI and plain programs, and what holds for any stream.

use std::time::SystemTime;

use agents::{Agent, Program};
use dispatch_state::{FailureKind, Timestamp};
use runtime::{Heard, Stream};
use serde_json::{Value, json};

use crate::rig::{Ended, Playback, launch, run};

pub(crate) fn codex() -> Playback {
    Playback::of(Agent::of(Program::Codex)).events([thread("s-1")])
}

pub(crate) fn gemini() -> Playback {
    Playback::of(Agent::of(Program::Gemini)).events([json!({"type": "init", "session_id": "s-1"})])
}

pub(crate) fn said(text: &str) -> Value {
    json!({"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": text}})
}

pub(crate) fn delta(text: &str) -> Value {
    json!({"type": "message", "role": "assistant", "content": text, "delta": true})
}

pub(crate) fn completed() -> Value {
    json!({"type": "turn.completed", "usage": {"input_tokens": 300, "cached_input_tokens": 60, "output_tokens": 30}})
}

fn thread(id: &str) -> Value {
    json!({"type": "thread.started", "thread_id": id})
}

fn seconds_until(reset: Option<Timestamp>) -> u64 {
    SystemTime::from(reset.unwrap()).duration_since(SystemTime::now()).unwrap().as_secs()
}

#[test]
fn a_stream_reads_the_same_however_it_is_cut_and_whatever_is_in_between() {
    let stream = format!(
        "npm warn old\r\n{}\r\n\n[1]\n{{broken\n{{\"type\":7}}\n{}\n{}\n{}\n{}",
        thread("s-1"),
        json!({"type": "item.completed", "item": null}),
        said("Fertig ✓"),
        json!({"type": "something.new"}),
        completed(),
    );
    for size in [1, 2, 7, 4096] {
        let mut played = Playback::of(Agent::of(Program::Codex));
        played.hear(Stream::Output, b"\xff\xfe\n");
        for piece in stream.as_bytes().chunks(size) {
            played.hear(Stream::Output, piece);
            played.hear(Stream::Error, "noise\n");
        }
        assert!(
            String::from_utf8_lossy(&played.log).contains(&format!("\n{}\n", said("Fertig ✓")))
        );
        assert_eq!(played.exits(0).result, Ok(Some("Fertig ✓".into())));
    }
}

#[test]
fn an_event_on_standard_error_is_only_a_complaint() {
    let mut played = codex();
    assert_eq!(played.hear(Stream::Error, format!("{}\n", completed())), Heard::Chatter);
    assert_eq!(played.fails(0).kind, FailureKind::SessionDied);
}

#[test]
fn a_huge_line_is_cut_and_fails_the_run_only_if_it_may_be_the_answer() {
    for is_last in [false, true] {
        let mut played = codex().events([said("Early.")]);
        played.hear(Stream::Output, r#"{"type":"item.completed","item":{"text":""#);
        (0..64).for_each(|_| _ = played.hear(Stream::Output, vec![b'x'; 1 << 18]));
        assert_eq!(played.hear(Stream::Output, "\"}}\n"), Heard::Progress);
        assert!(played.log.len() < 5 << 20 && played.log.ends_with(b" bytes cut]\n"));
        let result =
            played.events((!is_last).then(|| said("Late."))).events([completed()]).exits(0).result;
        let expected = if is_last { Err(FailureKind::BadOutput) } else { Ok(Some("Late.".into())) };
        assert_eq!(result.map_err(|failure| failure.kind), expected);
    }
}

#[test]
fn a_session_id_that_could_pass_for_a_flag_is_not_kept() {
    for id in ["--yolo", "a b", "", &"x".repeat(500)] {
        let played = Playback::of(Agent::of(Program::Codex)).events([thread(id)]);
        assert_eq!(played.exits(1).recap.session, None);
    }
}

#[test]
fn a_program_that_never_begins_blocks_only_if_it_was_started_wrongly() {
    for (code, complaint, kind) in [
        (2, "error: unexpected argument '--fsat' found", FailureKind::Structural),
        (127, "env: 'node': No such file or directory", FailureKind::Structural),
        (1, "Not logged in", FailureKind::Structural),
        (1, "database is locked", FailureKind::SessionDied),
    ] {
        let mut played = Playback::of(Agent::of(Program::Codex));
        played.hear(Stream::Error, complaint);
        let failure = played.fails(code);
        assert_eq!(failure.kind, kind, "{failure}");
        assert!(failure.message.contains(complaint), "{failure}");
    }
}

#[test]
fn codex_failures_are_typed_by_their_words() {
    for (message, kind) in [
        ("exceeded retry limit, last status: 429 Too Many Requests", FailureKind::RateLimited),
        ("You’ve hit your usage limit. Try again later.", FailureKind::RateLimited),
        ("unexpected status 401 Unauthorized: no", FailureKind::Structural),
        ("Missing environment variable: `KEY`.", FailureKind::Structural),
        ("Codex ran out of room in the model's context window.", FailureKind::ContextOverflow),
        (
            "unexpected status 429 Too Many Requests: Request too large for gpt-5 on tokens per min (TPM): Limit 30000, Requested 45000.",
            FailureKind::ContextOverflow,
        ),
        ("unexpected status 500, request id 401429", FailureKind::Transient),
        ("cannot write: Disk quota exceeded", FailureKind::Transient),
        ("Your allowance for today is spent.", FailureKind::Transient),
    ] {
        let failure = codex()
            .events([json!({"type": "turn.failed", "error": {"message": message}})])
            .fails(0);
        assert_eq!(failure.kind, kind, "{failure}");
    }
}

#[test]
fn codex_reconnecting_is_neither_progress_nor_the_end() {
    let mut played = codex();
    let notice = json!({"type": "error", "message": "Reconnecting... 1/5 (unexpected status 429)"});
    assert_eq!(played.event(notice), Heard::Chatter);
    assert!(!played.listener.has_final_word());
    assert_eq!(
        played.events([said("Done."), completed()]).exits(0).result,
        Ok(Some("Done.".into()))
    );
}

#[test]
fn codex_usage_leaves_out_what_earlier_runs_of_the_session_used() {
    let earlier = [("s-0", 1), ("s-1", 2), ("s-1", 3)].map(|(session, attempt)| {
        let mut run =
            run(attempt, "a").failed(FailureKind::CheckFailed, "no").left(session, "Done.");
        let usage = &mut run.recap.as_mut().unwrap().usage;
        (usage.input_tokens, usage.cached_tokens, usage.output_tokens) = (80, 20, 10);
        run
    });
    let played = Playback::launched(Agent::of(Program::Codex), launch(earlier));
    let usage = played.events([thread("s-1"), completed()]).exits(0).recap.usage;
    assert_eq!((usage.input_tokens, usage.cached_tokens, usage.output_tokens), (80, 20, 10));
}

#[test]
fn gemini_answers_with_what_it_said_after_its_last_tool() {
    let stats =
        json!({"total_tokens": 230, "input_tokens": 200, "output_tokens": 20, "cached": 40});
    let conclusion = gemini()
        .events([
            delta("Let me look."),
            json!({"type": "tool_use", "tool_id": "1", "tool_name": "glob"}),
        ])
        .events([json!({"type": "tool_result", "tool_id": "1"}), delta("{\"a\":"), delta(" 1}")])
        .events([json!({"type": "result", "status": "success", "stats": stats})])
        .exits(0);
    let usage = conclusion.recap.usage;
    assert_eq!(conclusion.result, Ok(Some("{\"a\": 1}".into())));
    assert_eq!((usage.input_tokens, usage.cached_tokens, usage.output_tokens), (160, 40, 30));
}

#[test]
fn gemini_failures_are_typed_by_exit_code_and_words() {
    for (code, message, kind) in [
        (145, "[API Error: no]", FailureKind::Structural),
        (
            144,
            "[API Error: API key not valid. Please pass a valid API key.]",
            FailureKind::Structural,
        ),
        (173, "[API Error: no]", FailureKind::RateLimited),
        (
            144,
            "[API Error: The input token count (9) exceeds the maximum]",
            FailureKind::ContextOverflow,
        ),
        (53, "Reached max session turns", FailureKind::Failed),
        (244, "[API Error: internal]", FailureKind::Transient),
    ] {
        let result = json!({"type": "result", "status": "error", "error": {"message": message}});
        assert_eq!(gemini().events([result]).fails(code).kind, kind, "{code} {message}");
    }
}

#[test]
fn gemini_success_after_an_error_counts_only_if_work_came_between() {
    let error = json!({"type": "error", "severity": "error", "message": "The response was empty."});
    let success = json!({"type": "result", "status": "success"});
    assert_eq!(
        gemini().events([error.clone(), success.clone()]).fails(0).kind,
        FailureKind::Transient
    );
    assert!(gemini().events([error, delta("Done."), success]).exits(0).result.is_ok());
}

#[test]
fn gemini_that_stops_in_silence_with_a_full_context_has_overflowed() {
    for (tokens, has_answered, has_overflowed) in
        [(1_048_575, false, true), (0, false, true), (1_048_575, true, false), (200, false, false)]
    {
        let success =
            json!({"type": "result", "status": "success", "stats": {"input_tokens": tokens}});
        let played = gemini()
            .events([
                delta("Let me look."),
                json!({"type": "tool_use"}),
                json!({"type": "tool_result"}),
            ])
            .events(has_answered.then(|| delta("Done.")))
            .events([success]);
        let kind = played.exits(0).result.err().map(|failure| failure.kind);
        assert_eq!(kind, has_overflowed.then_some(FailureKind::ContextOverflow), "{tokens}");
    }
}

#[test]
fn gemini_is_not_left_to_retry_a_limit_for_minutes() {
    let mut played = gemini();
    for attempt in 1..=3 {
        assert!(!played.listener.has_final_word());
        let line = format!("Attempt {attempt} failed with status 429. Retrying with backoff...\n");
        assert_eq!(played.hear(Stream::Error, line) == Heard::Chatter, attempt < 3);
    }
    assert!(played.listener.has_final_word());
    let cancelled =
        json!({"type": "result", "status": "error", "error": {"message": "Operation cancelled."}});
    assert_eq!(played.events([cancelled]).fails(130).kind, FailureKind::RateLimited);
}

#[test]
fn a_plain_program_reports_a_limit_with_status_75() {
    let limit = |stream, text: &str| {
        let mut played = Playback::of(Agent::command(["mine"]));
        played.hear(stream, text);
        let failure = played.fails(75);
        assert_eq!(failure.kind, FailureKind::RateLimited);
        failure
    };
    assert!((3000..=3600).contains(&seconds_until(
        limit(Stream::Error, "no\r\nretry-after: 3600\r\nbye").resets_at
    )));
    let dated = limit(Stream::Output, "Retry-After: 1970-01-01T02:00:00+01:00");
    assert_eq!(dated.resets_at, Some(Timestamp::from_millis(3_600_000)));
    assert_eq!(limit(Stream::Output, "").resets_at, None);
    assert!(limit(Stream::Output, "Retry-After: soon").message.contains("neither"));
}

#[test]
fn a_key_that_is_echoed_is_masked_in_failures_and_last_words_even_across_a_cut() {
    const KEY: &str = "sk-0123456789abcdef";
    let played = |agent| {
        let mut launch = launch([]);
        launch.environment.set("OPENAI_API_KEY", KEY);
        launch.environment.set("SORT_KEY", "bad");
        Playback::launched(agent, launch)
    };
    for (before, after) in [(0, 0), (975, 0), (0, 890)] {
        let echo = format!("401 bad key {}{KEY}{}", "x".repeat(before), "x".repeat(after));
        let failed = json!({"type": "turn.failed", "error": {"message": echo}});
        let codex = || played(Agent::of(Program::Codex));
        let (mut complaining, mut plain) = (codex(), played(Agent::command(["mine"])));
        complaining.hear(Stream::Error, &echo);
        plain.hear(Stream::Output, &echo);
        for run in [codex().events([thread("s-1"), said(&echo), failed]), complaining, plain] {
            let kept = format!("{:?}", run.exits(1));
            assert!(!kept.contains("sk-0") && !kept.contains("cdef"), "{kept}");
            assert!(before + after > 0 || kept.contains("bad key [OPENAI_API_KEY]"), "{kept}");
        }
    }
    let quiet = played(Agent::of(Program::Codex)).events([thread("s-1")]);
    assert!(!String::from_utf8_lossy(&quiet.log).contains(KEY));
}
