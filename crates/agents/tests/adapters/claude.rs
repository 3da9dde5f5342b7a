//! Claude Code, on streams written from the message types of its Agent SDK.

use agents::{Agent, Program};
use dispatch_state::{FailureKind, Timestamp};
use runtime::Heard;
use serde_json::{Value, json};

use crate::rig::{Ended, Playback, launch, run};

fn init() -> Value {
    json!({"type": "system", "subtype": "init", "session_id": "s-1", "tools": ["Bash"], "permissionMode": "acceptEdits"})
}

fn claude() -> Playback {
    Playback::of(Agent::of(Program::Claude)).events([init()])
}

fn assistant(id: &str, block: Value) -> Value {
    let usage = json!({"input_tokens": 3, "cache_creation_input_tokens": 7, "cache_read_input_tokens": 50, "output_tokens": 5});
    json!({"type": "assistant", "parent_tool_use_id": null, "message": {"id": id, "content": [block], "usage": usage}})
}

fn says(id: &str, text: &str) -> Value {
    assistant(id, json!({"type": "text", "text": text}))
}

fn api_error(error: &str, text: &str) -> [Value; 2] {
    let message = json!({"model": "<synthetic>", "content": [{"type": "text", "text": text}]});
    [
        json!({"type": "assistant", "error": error, "message": message}),
        json!({"type": "result", "subtype": "success", "is_error": true, "result": text}),
    ]
}

fn success(answer: &str, dollars: f64, tokens_in_all: u64) -> Value {
    json!({
        "type": "result", "subtype": "success", "is_error": false, "result": answer, "total_cost_usd": dollars,
        "usage": {"input_tokens": 10, "cache_creation_input_tokens": 90, "cache_read_input_tokens": 500, "output_tokens": 20},
        "modelUsage": {"a-model": {"inputTokens": tokens_in_all - 20, "outputTokens": 20}},
    })
}

fn limit(status: &str) -> Value {
    json!({"type": "rate_limit_event", "rate_limit_info": {"status": status, "resetsAt": 1_900_000_000, "rateLimitType": "five_hour"}})
}

#[test]
fn the_result_gives_the_answer_usage_and_cost() {
    let played = claude().events([says("m1", "Looking."), success("Painted.", 0.25, 120)]);
    assert!(played.listener.has_final_word());
    let conclusion = played.exits(0);
    let (usage, session) = (conclusion.recap.usage, conclusion.recap.session);
    assert_eq!(conclusion.result, Ok(Some("Painted.".into())));
    assert_eq!((usage.input_tokens, usage.cached_tokens, usage.output_tokens), (100, 500, 20));
    assert_eq!((usage.cost_micros, session.as_deref()), (Some(250_000), Some("s-1")));
}

#[test]
fn is_error_outweighs_the_subtype_and_the_exit_code() {
    for (error, text, kind) in [
        ("authentication_failed", "Invalid API key · Please run /login", FailureKind::Structural),
        ("billing_error", "Credit balance is too low", FailureKind::NoCredit),
        ("rate_limit", "New words for it", FailureKind::RateLimited),
        ("invalid_request", "Prompt is too long", FailureKind::ContextOverflow),
        ("server_error", "API Error: 529 Overloaded", FailureKind::RateLimited),
        ("something_new", "Nobody knows", FailureKind::Transient),
    ] {
        let conclusion = claude().events(api_error(error, text)).exits(0);
        let failure = conclusion.result.unwrap_err();
        assert_eq!(failure.kind, kind, "{failure}");
        assert!(failure.message.ends_with(text), "{failure}");
        assert_eq!(conclusion.recap.last_words, None);
    }
}

#[test]
fn only_a_limit_that_ended_the_turn_gives_its_reset() {
    let met =
        claude().events([limit("rejected")]).events(api_error("rate_limit", "No more")).fails(1);
    assert_eq!(met.resets_at, Some(Timestamp::from_millis(1_900_000_000_000)));

    for passed in [vec![limit("allowed_warning")], vec![limit("rejected"), says("m1", "On we go.")]]
    {
        let failure = claude().events(passed).events(api_error("server_error", "Oops")).fails(1);
        assert_eq!((failure.kind, failure.resets_at), (FailureKind::Transient, None));
    }
}

#[test]
fn its_own_limit_on_turns_is_a_failure_of_the_work() {
    let failure = claude()
        .events([json!({"type": "result", "subtype": "error_max_turns", "is_error": false})])
        .fails(1);
    assert_eq!(failure.kind, FailureKind::Failed);
    assert!(failure.message.contains("error_max_turns"), "{failure}");
}

#[test]
fn retries_and_timers_are_not_progress_and_only_tools_make_activity_count() {
    let mut played = claude();
    assert!(!played.listener.trusts_activity());
    let call = assistant(
        "m1",
        json!({"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "make"}}),
    );
    assert_eq!(played.event(call), Heard::Progress);
    assert!(played.listener.trusts_activity());
    for chatter in [
        json!({"type": "tool_progress", "tool_use_id": "t1", "elapsed_time_seconds": 30}),
        json!({"type": "keep_alive"}),
        limit("allowed"),
        json!({"type": "system", "subtype": "api_retry", "attempt": 1, "error": "server_error"}),
    ] {
        assert_eq!(played.event(chatter.clone()), Heard::Chatter, "{chatter}");
    }
    assert!(!played.listener.trusts_activity());
    let result = json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t1", "content": "ok"}]}});
    assert_eq!(played.event(result), Heard::Progress);
    assert!(!played.listener.trusts_activity());
}

#[test]
fn a_run_that_dies_has_used_each_response_once() {
    let mut aside = says("m2", "A subagent's words.");
    aside["parent_tool_use_id"] = json!("t1");
    let conclusion =
        claude().events([says("m1", "One."), says("m1", "Half done."), aside]).exits(1);
    assert_eq!(conclusion.result.unwrap_err().kind, FailureKind::SessionDied);
    assert_eq!(conclusion.recap.usage.tokens(), 30);
    assert_eq!(conclusion.recap.last_words.as_deref(), Some("Half done."));
}

#[test]
fn a_resumed_run_costs_only_its_own_whether_or_not_the_total_is_carried() {
    for (dollars, tokens_in_all) in [(0.75, 1000), (0.5, 120)] {
        let mut first = run(1, "a").failed(FailureKind::CheckFailed, "no").left("s-1", "Done.");
        first.recap.as_mut().unwrap().usage.cost_micros = Some(250_000);
        let played = Playback::launched(Agent::of(Program::Claude), launch([first]));
        let usage =
            played.events([init(), success("Again.", dollars, tokens_in_all)]).exits(0).recap.usage;
        assert_eq!((usage.cost_micros, usage.tokens()), (Some(500_000), 120));
    }
}

#[test]
fn a_result_is_not_final_while_a_subagent_or_a_command_works() {
    let started = |id, kind| json!({"type": "system", "subtype": "task_started", "task_id": id, "task_type": kind});
    let played = claude().events([
        started("a", "local_agent"),
        started("b", "local_bash"),
        success("Wait.", 0.1, 120),
    ]);
    assert!(!played.listener.has_final_word());
    let played = played.events([
        json!({"type": "system", "subtype": "task_notification", "task_id": "a"}),
        init(),
    ]);
    assert!(!played.listener.has_final_word());
    let played = played.events([success("Wait more.", 0.15, 200)]);
    assert!(!played.listener.has_final_word());
    let played = played.events([
        json!({"type": "system", "subtype": "task_notification", "task_id": "b"}),
        init(),
        success("Now done.", 0.2, 240),
    ]);
    assert!(played.listener.has_final_word());
    assert_eq!(played.exits(0).result, Ok(Some("Now done.".into())));
}

#[test]
fn a_session_that_is_not_found_is_a_passing_fault_and_is_not_kept() {
    let first = run(1, "a").failed(FailureKind::SessionDied, "died").left("s-1", "Hm.");
    let errors = ["No conversation found with session ID: s-1"];
    let result = json!({"type": "result", "subtype": "error_during_execution", "is_error": true, "errors": errors, "session_id": "s-1"});
    let conclusion =
        Playback::launched(Agent::of(Program::Claude), launch([first])).events([result]).exits(1);
    assert_eq!(
        (conclusion.result.unwrap_err().kind, conclusion.recap.session),
        (FailureKind::Transient, None)
    );
}
