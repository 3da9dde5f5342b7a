//! Codex.

use serde_json::json;

use super::bench::{Bench, offline, offline_as_a_user};
use super::model::Reply::{self, Call, Refuse, Say, Stall};
use crate::support::column;

fn codex(replies: Vec<Reply>) -> Bench {
    Bench::new("codex", "", replies)
}

fn shell(line: &str) -> Reply {
    Call("exec_command", json!({ "cmd": line }))
}

#[test]
#[ignore = "needs the real program"]
fn it_works_with_tools_and_is_resumed_after_a_failed_check() {
    offline(|| {
        codex(vec![
            shell("echo red > fence"),
            Say("Red now."),
            shell("echo green > fence"),
            Say("Green now."),
        ])
        .expect_work_in_two_runs();
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_writes_outside_its_folder_only_if_unrestricted() {
    offline(|| {
        for unrestricted in [false, true] {
            let replies = vec![shell("touch inside ../outside"), Say("Done.")];
            let bench = Bench::new("codex", &format!("unrestricted = {unrestricted}"), replies);
            bench.perform(&[], &["succeeded"]);
            assert!(bench.scratch.path("inside").exists());
            assert_eq!(bench.scratch.path("../outside").exists(), unrestricted);
        }
    });
}

#[test]
#[ignore = "needs the real program"]
fn its_sandbox_lets_it_edit_a_linked_worktree_and_the_edit_is_committed_for_it() {
    offline(|| {
        let bench = codex(vec![shell("echo green > fence; git status --short"), Say("Done.")]);
        let identity = "git config user.name Test && git config user.email test@example.com";
        let repository =
            format!("git init -q && {identity} && git commit -q --allow-empty -m Begin");
        bench.scratch.shell(&repository).exits(0);
        bench.perform(&["--worktree", "--review"], &["succeeded"]);
        bench.scratch.shell("git show dogwatch/1:fence").prints("green");
        let seen = &bench.model.requests()[1];
        assert!(
            seen.contains("?? fence") && seen.contains("Leave your changes uncommitted"),
            "{seen}"
        );
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_429_parks_its_account() {
    offline(|| {
        let bench = codex(vec![Refuse(
            429,
            json!({"message": "Slow down", "code": "rate_limit_exceeded"}),
        )]);
        bench.await_parking(&bench.add(&[]));
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_usage_limit_parks_it_until_the_reset_in_its_own_time_zone() {
    offline(|| {
        let reset = jiff::Timestamp::now().as_second() + 3 * 3600 + 25 * 60;
        let bench = codex(vec![Refuse(
            429,
            json!({"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}),
        )]);
        bench.await_parking(&bench.add(&["--env", "TZ=JST-9"]));
        bench.scratch.run(&["why", "1"]).prints("will try it in 3h 2");
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_401_blocks_and_says_what_to_do() {
    offline(|| {
        let bench = codex(vec![Refuse(401, json!({"message": "No.", "code": "invalid_api_key"}))]);
        assert_eq!(bench.perform(&["--retries", "2"], &["failed"])["reason"]["kind"], "structural");
        bench.scratch.run(&["why", "1"]).prints("codex login");
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_stall_is_superseded_and_resumed() {
    offline(|| {
        codex(vec![shell("echo primer"), Stall, Say("Done.")]).expect_a_stall_to_be_resumed()
    });
}

#[test]
#[ignore = "needs the real program"]
fn an_overflow_is_retried_in_a_fresh_session() {
    offline(|| {
        let overflow = json!({"message": "Too much.", "code": "context_length_exceeded"});
        let task =
            codex(vec![Refuse(400, overflow), Say("Done.")]).perform(&[], &["failed", "succeeded"]);
        let sessions = column(&task["runs"], "session");
        assert_eq!(task["runs"][0]["failure"]["kind"], "context_overflow");
        assert_ne!(sessions[0], sessions[1]);
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_adds_a_subtask_over_mcp_from_inside_its_sandbox() {
    offline(|| {
        let config =
            "mcp = ['--allow-agent', 'echo']\n[agents.echo]\nkind = 'command'\ncommand = ['cat']";
        let subtask = json!({"title": "sand", "prompt": "Sand it.", "agent": "echo"});
        let bench = Bench::new(
            "codex",
            config,
            vec![Call("mcp__dogwatch.add_subtask", subtask), Say("Done.")],
        );
        let task = bench.perform(&[], &["succeeded"]);
        assert_eq!(task["children"], json!([2]), "{}", bench.scratch.ok(&["logs", "1"]));
        assert_eq!(bench.scratch.task("2")["output"], "Sand it.");
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_serves_as_a_router() {
    offline(|| Bench::expect_to_route("codex", ""));
}

#[test]
#[ignore = "needs the real program"]
fn a_time_zone_in_its_command_counts_for_the_reset() {
    offline(|| {
        let reset = jiff::Timestamp::now().as_second() + 3600 + 25 * 60;
        let limit = Refuse(
            429,
            json!({"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}),
        );
        let bench = Bench::launched_with(&["TZ=JST-9"], ("codex", "codex"), "", vec![limit]);
        bench.await_parking(&bench.add(&[]));
        bench.scratch.run(&["why", "1"]).prints("will try it in 1h 2");
    });
}

#[test]
#[ignore = "needs the real program"]
fn with_no_credit_a_person_is_told_and_its_team_goes_on() {
    offline(|| {
        Bench::expect_no_credit(
            "codex",
            "",
            Refuse(429, json!({"type": "insufficient_quota", "message": "No."})),
        );
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_fault_of_one_task_holds_back_no_other() {
    offline(|| {
        let bad = |code: &str, message: &str| {
            codex(vec![Refuse(400, json!({"code": code, "message": message}))])
        };
        bad("model_not_found", "The requested model 'x' does not exist.")
            .expect_to_fail_alone("structural");
        bad("invalid_prompt", "Invalid prompt: it was flagged.").expect_to_fail_alone("failed");
        Bench::new("codex", "args = ['-c', 'approval_policy=\"x\"']", vec![Stall])
            .expect_to_fail_alone("structural");
    });
}

#[test]
#[ignore = "needs the real program"]
fn its_users_own_read_only_sandbox_holds() {
    offline(|| {
        let bench = codex(vec![shell("touch inside"), Say("Done.")]);
        let config = "../.codex/config.toml";
        bench
            .scratch
            .write(config, format!("sandbox_mode = 'read-only'\n{}", bench.scratch.read(config)));
        bench.perform(&[], &["succeeded"]);
        assert!(!bench.scratch.path("inside").exists());
    });
}

#[test]
#[ignore = "needs the real program"]
fn the_manuals_local_model_is_the_one_that_it_asks() {
    offline(|| {
        let local = super::model::Model::replying(vec![Say("Painted here.")]);
        let manual = include_str!("../../../docs/agents.md");
        let keys = manual.split_once("[agents.local]\nkind = \"codex\"\n").unwrap().1;
        let keys =
            keys.split_once("```").unwrap().0.replace("http://127.0.0.1:11434", &local.address);
        let bench = Bench::new("codex", &keys, Vec::new());
        assert_eq!(bench.perform(&[], &["succeeded"])["output"], "Painted here.");
        assert!(local.requests()[0].contains("qwen3-coder") && bench.model.requests().is_empty());
    });
}

#[test]
#[ignore = "needs the real program"]
fn it_works_and_is_resumed_in_a_sandbox() {
    offline_as_a_user(|| {
        let replies = vec![
            shell("touch ../escaped; echo red > fence"),
            Say("Red now."),
            shell("echo green > fence"),
            Say("Green now."),
        ];
        Bench::new("codex", "sandbox = true", replies).expect_work_in_two_runs();
    });
}
