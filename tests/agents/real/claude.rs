//! Claude Code.

use serde_json::json;

use super::bench::{Bench, offline, offline_as_a_user};
use super::model::NEVER_ANSWERED;
use super::model::Reply::{self, Call, Decline, PutOff, Refuse, Say, Stall};
use crate::support::{column, until_exists};

const SHELL: &str = "args = ['--allowedTools', 'Bash']";

fn claude(replies: Vec<Reply>) -> Bench {
    Bench::new("claude", SHELL, replies)
}

fn bash(line: &str) -> Reply {
    Call("Bash", json!({ "command": line }))
}

fn refusal(status: u16, kind: &str, message: &str) -> Reply {
    Refuse(status, json!({"type": kind, "message": message}))
}

#[test]
#[ignore = "needs the real program"]
fn it_works_with_tools_and_is_resumed_after_a_failed_check() {
    offline(|| {
        claude(vec![
            bash("echo red > fence"),
            Say("Red now."),
            bash("echo green > fence"),
            Say("Green now."),
        ])
        .expect_work_in_two_runs();
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_call_that_it_may_not_make_is_named_with_the_run() {
    offline(|| {
        let replies = vec![bash("make deploy"), Say("I may not.")];
        let task = Bench::new("claude", "", replies).perform(&[], &["succeeded"]);
        let note = task["runs"][0]["notes"][0].as_str().unwrap();
        assert!(note.contains("not permitted") && note.contains("make deploy"), "{note}");
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_command_that_is_moved_to_the_background_is_waited_for() {
    offline(|| {
        let build = Call(
            "Bash",
            json!({"command": "echo half > out; sleep 7; echo whole > out", "timeout": 1000}),
        );
        let bench = claude(vec![build, Say("It is running."), Say("Built.")]);
        assert_eq!(bench.perform(&[], &["succeeded"])["output"], "Built.");
        assert_eq!(bench.scratch.read("out"), "whole\n");
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_is_told_never_to_give_up_on_a_subagent_and_fails_if_it_does() {
    offline(|| {
        let bench = claude(vec![
            bash("printenv CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS > ceiling"),
            Say("Done."),
        ]);
        bench.perform(&[], &["succeeded"]);
        assert_eq!(bench.scratch.read("ceiling"), "0\n");

        let slow = Call(
            "Agent",
            json!({"description": "Sand", "prompt": NEVER_ANSWERED, "run_in_background": true}),
        );
        let replies = vec![slow, Say("It is running.")];
        let impatient = Bench::launched_with(
            &["CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS=1000"],
            ("claude", "claude"),
            SHELL,
            replies,
        );
        assert_eq!(impatient.perform(&[], &["failed"])["status"], "blocked");
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_cannot_put_work_off_leave_its_folder_or_take_the_prompt_for_a_command() {
    offline(|| {
        let later =
            Call("ScheduleWakeup", json!({"delaySeconds": 60, "reason": "r", "prompt": "p"}));
        let bench = claude(vec![later, Call("EnterWorktree", json!({})), Say("Done here.")]);
        bench.perform(&[], &["succeeded"]);
        bench
            .scratch
            .run(&["logs", "1"])
            .prints("ScheduleWakeup is disabled")
            .prints("EnterWorktree is disabled");
        bench
            .scratch
            .run(&["run", "--agent", "real", "--prompt", "/usage is wrong; mend it"])
            .exits(1)
            .notes("a command of its own");
    });
}

#[test]
#[ignore = "needs the real program"]
fn an_overloaded_provider_parks_it_at_no_cost() {
    offline(|| {
        let bench = claude(vec![refusal(529, "overloaded_error", "Overloaded")]);
        bench.await_parking(&bench.add(&[]));
    });
}

#[test]
#[ignore = "needs the real program"]
fn with_no_credit_a_person_is_told_and_its_team_goes_on() {
    offline(|| {
        Bench::expect_no_credit(
            "claude",
            "",
            refusal(400, "invalid_request_error", "Your credit balance is too low."),
        );
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_is_stopped_before_minutes_of_retries() {
    offline(|| {
        let bench = claude(vec![PutOff(45)]);
        bench.await_parking(&bench.add(&[]));
        assert_eq!(bench.model.requests().len(), 1);

        let bench = claude(vec![refusal(401, "authentication_error", "invalid x-api-key")]);
        bench.expect_to_fail_alone("structural");
        assert!(bench.model.requests().len() <= 5);
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_fault_of_one_task_holds_back_no_other() {
    offline(|| {
        claude(vec![Decline]).expect_to_fail_alone("failed");
        claude(vec![refusal(400, "invalid_request_error", "bad thing")])
            .expect_to_fail_alone("failed");
        claude(vec![refusal(404, "not_found_error", "model: none")])
            .expect_to_fail_alone("structural");
        Bench::new("claude", "args = ['--max-turns', 'many']", vec![Stall])
            .expect_to_fail_alone("structural");
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_subagents_tokens_are_counted() {
    offline(|| {
        let bench = claude(vec![
            Call("Agent", json!({"description": "look", "prompt": "Look."})),
            Say("Done."),
        ]);
        let usage = bench.perform(&[], &["succeeded"])["usage"].clone();
        let requests = bench.model.requests().len();
        assert!(requests >= 3);
        assert_eq!(
            [&usage["input_tokens"], &usage["output_tokens"]],
            [80 * requests, 10 * requests]
        );
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_waits_long_for_a_subtask_and_gets_a_large_output_in_part() {
    offline(|| {
        let add = json!({"shell": "sleep 3; printf '\"%0269000d\"' 7 > $DOGWATCH_OUTPUT"});
        let replies = vec![
            Call("mcp__dogwatch__add_subtask", add),
            Call("mcp__dogwatch__wait_for_subtasks", json!({"timeout_seconds": 3600})),
            Say("Done."),
        ];
        // Its own limits on a call, made short. The server's entry must override them.
        let limits = ["MCP_TOOL_TIMEOUT=1000", "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT=1000"];
        let bench =
            Bench::launched_with(&limits, ("claude", "claude"), "mcp = ['--allow-shell']", replies);
        bench.perform(&[], &["succeeded"]);
        let seen = bench.model.requests().pop().unwrap();
        assert!(
            seen.contains("249000 more bytes: call get_task with offset 20000"),
            "{}",
            bench.scratch.ok(&["logs", "1"])
        );
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_message_becomes_its_next_turn_in_the_same_session() {
    offline(|| {
        let bench = claude(vec![
            bash(&format!("touch begun; {}", until_exists("go"))),
            Say("Red."),
            Say("Green."),
        ]);
        let id = bench.add(&[]);
        bench.scratch.await_file("begun");
        bench.scratch.ok(&["tell", &id, "Make it green."]);
        bench.scratch.write("go", "");
        bench.scratch.ok(&["wait", &id]);
        let task = bench.scratch.task(&id);
        assert_eq!(
            (&task["output"], &task["runs"][0]["session"]),
            (&json!("Green."), &task["runs"][1]["session"])
        );
        bench.scratch.run(&["logs", &id]).prints("> Make it green.");
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_loop_is_stopped_named_to_it_and_blocked_if_it_goes_on() {
    offline(|| {
        let bench = claude(vec![bash("cat missing-file")]);
        let task = bench.perform(&[], &["superseded"; 4]);
        assert_eq!(task["status"], "blocked");
        assert!(
            bench
                .model
                .requests()
                .pop()
                .unwrap()
                .contains("kept making the same call, with the same result")
        );
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_is_stopped_at_what_a_task_may_spend() {
    offline(|| {
        for cap in ["task_tokens = 500", "task_cost = 0.002"] {
            let steps =
                Vec::from_iter((0..400).map(|step| bash(&format!("echo {step}; sleep 0.2"))));
            let bench = Bench::new("claude", &format!("{SHELL}\n{cap}"), steps);
            bench.scratch.run(&["wait", &bench.add(&["--retries", "3"])]).exits(1).prints("`task_");
            assert!(
                bench.model.requests().len() < 40
                    && column(&bench.scratch.task("1")["runs"], "status").len() <= 2
            );
        }
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_serves_as_a_router() {
    offline(|| {
        Bench::expect_to_route("claude", "");
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_works_and_is_resumed_in_a_sandbox() {
    offline_as_a_user(|| {
        let replies = vec![
            bash("touch ../escaped; echo red > fence"),
            Say("Red now."),
            bash("echo green > fence"),
            Say("Green now."),
        ];
        Bench::new("claude", &format!("{SHELL}\nsandbox = true"), replies)
            .expect_work_in_two_runs();
    });
}
