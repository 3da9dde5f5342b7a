//! Gemini CLI.

use serde_json::json;

use super::bench::{Bench, offline};
use super::model::Reply::{self, Call, Refuse, Say, Stall};

/// Without a model it first asks another one which to use.
const MODEL: &str = "model = 'gemini-2.5-flash'";

fn gemini(replies: Vec<Reply>) -> Bench {
    Bench::new("gemini", MODEL, replies)
}

fn paint(colour: &str) -> Reply {
    Call("write_file", json!({"file_path": "fence", "content": colour}))
}

fn refusal(code: u16, status: &str, message: &str) -> Reply {
    Refuse(code, json!({"code": code, "status": status, "message": message}))
}

#[test]
#[ignore = "needs the real program"]
fn it_works_with_tools_and_is_resumed_after_a_failed_check() {
    offline(|| {
        gemini(vec![paint("red"), Say("Red now."), paint("green"), Say("Green now.")])
            .expect_work_in_two_runs()
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_has_a_shell_only_if_unrestricted() {
    offline(|| {
        for unrestricted in [false, true] {
            let replies =
                vec![Call("run_shell_command", json!({"command": "touch ran"})), Say("Done.")];
            let bench =
                Bench::new("gemini", &format!("{MODEL}\nunrestricted = {unrestricted}"), replies);
            bench.perform(&[], &["succeeded"]);
            assert_eq!(bench.scratch.path("ran").exists(), unrestricted);
        }
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_429_parks_its_account_without_minutes_of_retries() {
    offline(|| {
        let bench = gemini(vec![refusal(429, "RESOURCE_EXHAUSTED", "Resource has been exhausted")]);
        bench.await_parking(&bench.add(&[]));
        assert_eq!(bench.model.requests().len(), 3);
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_spent_quota_parks_it_until_the_reset() {
    offline(|| {
        let bench = gemini(vec![refusal(
            429,
            "RESOURCE_EXHAUSTED",
            "Quota exceeded. Please retry in 12300.5s.",
        )]);
        bench.await_parking(&bench.add(&[]));
        bench.scratch.run(&["why", "1"]).prints("will try it in 3h 2");
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_401_blocks_and_says_what_to_do() {
    offline(|| {
        let bench = gemini(vec![refusal(401, "UNAUTHENTICATED", "No.")]);
        assert_eq!(bench.perform(&["--retries", "2"], &["failed"])["reason"]["kind"], "structural");
        bench.scratch.run(&["why", "1"]).prints("GEMINI_API_KEY");
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_stall_is_superseded_and_resumed() {
    offline(|| gemini(vec![paint("primer"), Stall, Say("Done.")]).expect_a_stall_to_be_resumed());
}

#[test]
#[ignore = "needs the real program"]
fn it_serves_as_a_router() {
    offline(|| Bench::expect_to_route("gemini", MODEL));
}

#[test]
#[ignore = "needs the real program"]
fn a_loop_that_it_finds_itself_is_a_failure() {
    offline(|| {
        gemini(vec![Call("list_directory", json!({"dir_path": "."}))])
            .expect_to_fail_alone("failed");
    });
}

#[test]
#[ignore = "needs the real program"]
fn with_no_credit_a_person_is_told_and_its_team_goes_on() {
    offline(|| {
        let message = "Quota exceeded for metric: free_tier_requests, limit: 0, model: x\nPlease retry in 30s.";
        Bench::expect_no_credit("gemini", MODEL, refusal(429, "RESOURCE_EXHAUSTED", message));
    });
}

#[test]
#[ignore = "needs the real program"]
fn an_expired_key_holds_back_no_other_task() {
    offline(|| {
        gemini(vec![refusal(
            400,
            "INVALID_ARGUMENT",
            "API key expired. Please renew the API key.",
        )])
        .expect_to_fail_alone("structural");
    });
}
