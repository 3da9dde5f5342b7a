//! Three real agents over the Agent Client Protocol.

use serde_json::json;

use super::bench::{Bench, TASK, offline};
use super::model::Reply::{self, Call, Refuse, Say};
use crate::support::{column, eventually, until_exists};

#[derive(Clone, Copy, PartialEq)]
enum Real {
    Claude,
    Codex,
    Gemini,
}

impl Real {
    const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Gemini];

    fn bench(self, config: &str, replies: Vec<Reply>) -> Bench {
        let (program, args) = match self {
            Self::Claude => ("claude-agent-acp", json!([])),
            Self::Codex => ("codex-acp", json!([])),
            Self::Gemini => {
                ("gemini", json!(["--acp", "--skip-trust", "--model", "gemini-2.5-flash"]))
            }
        };
        Bench::launched_with(&[], ("acp", program), &format!("args = {args}\n{config}"), replies)
    }

    /// A command for which it must ask.
    fn shell(self, line: &str) -> Reply {
        match self {
            Self::Claude => Call("Bash", json!({ "command": line })),
            Self::Codex => Call(
                "exec_command",
                json!({"cmd": line, "sandbox_permissions": "require_escalated", "justification": "Paint.", "yield_time_ms": 30_000}),
            ),
            Self::Gemini => Call("run_shell_command", json!({ "command": line })),
        }
    }
}

#[test]
#[ignore = "needs the real program"]
fn each_acts_only_on_a_permission_that_a_person_has_given() {
    offline(|| {
        for real in Real::ALL {
            let bench = real.bench(
                "",
                vec![
                    real.shell("touch ../first"),
                    Say("Painted."),
                    real.shell("touch ../second"),
                    Say("Not allowed."),
                ],
            );
            let id = bench.add(&[]);
            assert!(
                bench.await_question(&id)["question"].as_str().unwrap().contains("touch ../first")
            );
            bench.scratch.kill_daemon();
            assert!(!bench.scratch.path("../first").exists());
            bench.scratch.ok(&["answer", &id, "allow"]);
            bench.scratch.ok(&["wait", &id]);
            let task = bench.scratch.task(&id);
            assert_eq!(task["output"], "Painted.", "{}", bench.scratch.ok(&["logs", &id]));
            assert_eq!(
                [
                    &task["usage"]["input_tokens"],
                    &task["usage"]["cached_tokens"],
                    &task["usage"]["output_tokens"]
                ],
                [160, 40, 20]
            );
            bench
                .scratch
                .run(&["logs", &id])
                .prints("$ touch ../first")
                .prints("? Allow this?")
                .prints("> allow");

            let id = bench.add(&[]);
            bench.await_question(&id);
            bench.scratch.ok(&["answer", &id, "deny"]);
            bench.scratch.run(&["wait", &id]).prints("done");
            assert!(
                bench.scratch.path("../first").exists()
                    && !bench.scratch.path("../second").exists()
            );
        }
    });
}

#[test]
#[ignore = "needs the real program"]
fn each_is_resumed_after_a_failed_check() {
    offline(|| {
        for real in Real::ALL {
            let replies =
                vec![Say("Red now."), real.shell("echo green | tee fence"), Say("Green now.")];
            let bench = real.bench("permissions = 'allow'", replies);
            let task = bench.perform(&["--check", "grep green fence"], &["failed", "succeeded"]);
            let sessions = column(&task["runs"], "session");
            assert!(
                sessions[0].is_string()
                    && sessions[0] == sessions[1]
                    && task["output"] == "Green now.",
                "{task:#}"
            );
            assert!(
                [TASK, "Red now."].iter().all(|words| bench.model.requests()[1].contains(words))
            );
            bench.scratch.run(&["logs", "1"]).prints("  | green");
        }
    });
}

#[test]
#[ignore = "needs the real program"]
fn each_hears_a_message_within_its_one_run() {
    offline(|| {
        for real in Real::ALL {
            let work = real.shell(&format!("touch begun; {}", until_exists("go")));
            let bench = real.bench("permissions = 'allow'", vec![work, Say("Done.")]);
            let id = bench.add(&[]);
            bench.scratch.await_file("begun");
            bench.scratch.ok(&["tell", &id, "Make it green."]);
            if real != Real::Gemini {
                eventually("it has it in mid-turn", || {
                    bench.scratch.ok(&["logs", &id]).contains("> Make it green.")
                });
            }
            bench.scratch.write("go", "");
            bench.scratch.ok(&["wait", &id]);
            assert_eq!(column(&bench.scratch.task(&id)["runs"], "status"), ["succeeded"]);
            assert!(bench.model.requests().pop().unwrap().contains("Make it green."));
            bench.scratch.run(&["logs", &id]).prints("> Make it green.");
        }
    });
}

#[test]
#[ignore = "needs the real program"]
fn each_calls_our_mcp_server_without_asking() {
    offline(|| {
        for (real, tool) in Real::ALL.into_iter().zip([
            "mcp__dogwatch__add_subtask",
            "mcp__dogwatch.add_subtask",
            "mcp_dogwatch_add_subtask",
        ]) {
            let bench = real.bench(
                "mcp = ['--allow-shell']\npermissions = 'deny'",
                vec![Call(tool, json!({"shell": "touch sanded"})), Say("Done.")],
            );
            bench.perform(&[], &["succeeded"]);
            assert!(
                bench.scratch.path("sanded").exists(),
                "{}",
                bench.scratch.ok(&["logs", "1", "--raw"])
            );
        }
    });
}

#[test]
#[ignore = "needs the real program"]
fn a_limit_parks_the_account_and_a_bad_key_blocks() {
    offline(|| {
        for real in [Real::Claude, Real::Codex] {
            let bench = real.bench(
                "",
                vec![Refuse(429, json!({"type": "rate_limit_error", "message": "Slow down"}))],
            );
            bench.await_parking(&bench.add(&[]));
        }
        let bad_request =
            Refuse(400, json!({"type": "invalid_request_error", "message": "No such setting"}));
        for real in Real::ALL {
            let bench = real.bench("", vec![bad_request.clone()]);
            let id = bench.add(&[]);
            eventually("the run ends", || {
                bench.scratch.task(&id)["runs"][0]["ended_at"].is_string()
            });
            assert_eq!(bench.scratch.task(&id)["runs"][0]["status"], "failed");
        }
        for real in Real::ALL {
            let refusal = Refuse(
                401,
                json!({"type": "authentication_error", "code": 401, "message": "invalid api key"}),
            );
            real.bench("", vec![refusal]).expect_to_fail_alone("structural");
        }
    });
}

#[test]
#[ignore = "needs the real program"]
fn claudes_question_reaches_a_person_and_it_leaves_nothing_in_the_background() {
    offline(|| {
        let options = json!([{"label": "Red", "description": "warm"}, {"label": "Green", "description": "cool"}]);
        let question = json!({"questions": [{"question": "Which colour?", "header": "Colour", "multiSelect": false, "options": options}]});
        let write = Call("Write", json!({"file_path": "fence", "content": "teal"}));
        let bench =
            Real::Claude.bench("", vec![Call("AskUserQuestion", question), write, Say("Done.")]);
        let id = bench.add(&[]);
        assert_eq!(bench.await_question(&id)["title"], "Which colour?");
        bench.scratch.ok(&["answer", &id, "Teal, please"]);
        bench.scratch.ok(&["wait", &id]);
        assert!(
            bench.model.requests()[1].contains("Teal, please")
                && bench.scratch.read("fence") == "teal"
        );

        let build =
            Call("Bash", json!({"command": "sleep 2; touch built", "run_in_background": true}));
        let bench = Real::Claude.bench("permissions = 'allow'", vec![build, Say("Done.")]);
        bench.perform(&[], &["succeeded"]);
        let log = bench.scratch.ok(&["logs", "1"]);
        assert!(bench.scratch.path("built").exists() || log.contains("(failed)"), "{log}");
    });
}

#[test]
#[ignore = "needs the real program"]
fn codex_as_a_router_edits_nothing() {
    offline(|| {
        let team = "[agents.a]\nkind = 'command'\ncommand = ['cat']\n[agents.b]\nkind = 'command'\ncommand = ['cat']\n\
                    [teams.dev]\nmembers = ['a', 'b']\nrouter = { agent = 'real' }";
        let replies = vec![
            Call("exec_command", json!({"cmd": "touch edited"})),
            Say(r#"{"agent": "b", "reason": "calm"}"#),
        ];
        let bench = Real::Codex.bench(team, replies);
        assert_eq!(bench.scratch.json(&["run", "--prompt", TASK, "--team", "dev"])["agent"], "b");
        assert!(!bench.scratch.home().join("edited").exists());
    });
}
