//! The bridge, with a scripted agent: permissions, crashes, and agents that break the protocol.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Scratch, column, eventually};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/acp_agent.sh");

/// Agent `a` does this in each turn. `config` goes on from its keys.
pub(crate) fn scripted(turn: &str, config: &str) -> Scratch {
    let scratch = Scratch::with_config(&format!(
        "watchdog.interval = '100ms'\ndispatch.stop_grace = '1s'\n[agents.a]\nkind = 'acp'\ncommand = ['sh', '{SCRIPT}']\n{config}"
    ));
    scratch.write("turn", turn);
    scratch
}

pub(crate) fn add(scratch: &Scratch, flags: &[&str]) -> String {
    scratch.add(&[&["--agent", "a", "--prompt", "Paint."], flags].concat())
}

fn open_questions(scratch: &Scratch) -> Vec<serde_json::Value> {
    column(&scratch.json(&["list", "--parent", "1", "--status", "review"]), "title")
}

fn kill_agent(scratch: &Scratch) {
    kill_process(
        Pid::from_raw(scratch.read("agent.pid").trim().parse().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
}

#[test]
fn only_edits_that_really_stay_in_its_folder_need_no_permission() {
    let paths = [
        "new/file",
        "../outside",
        "link/file",
        "new/../../outside",
        ".git/hooks/pre-commit",
        ".claude/settings.json",
        "~/file",
    ];
    let tries = paths.map(|path| {
        format!(
            r#"may '"kind":"edit","rawInput":{{}},"locations":[{{"path":"{path}"}}]' && echo '{path}' >> granted"#
        )
    });
    let others = r#"may '"kind":"edit"' && echo unnamed >> granted
        may '"kind":"edit","locations":[{"path":"a"},{"path":"b"}],"content":[{"type":"diff","path":"a"}]' && echo unshown >> granted
        large=$(printf '%070000d' 0)
        may '"kind":"edit","locations":[{"path":"a"}],"content":[{"type":"diff","path":"../a","newText":"'$large'"}]' && echo moved >> granted
        may '"kind":"edit","locations":[{"path":"a"}],"content":[{"type":"diff","path":"a","newText":"'$large'"}]' && echo large >> granted
        may '"title":"dogwatch: x","rawInput":{"command":"x","server":"dogwatch","tool":"x"}' && echo disguised >> granted
        may '"kind":"execute","name":"mcp__dogwatch__x","locations":[{"path":"file"}]' && echo command >> granted"#;
    let scratch =
        scripted(&format!("{}\n{others}", tries.join("\n")), "permissions = 'deny'\nmcp = true");
    std::os::unix::fs::symlink("..", scratch.path("link")).unwrap();
    scratch.ok(&["wait", &add(&scratch, &[])]);
    assert_eq!(scratch.read("granted"), "new/file\nlarge\n");
    assert!(!scratch.read("heard").contains(r#""ever""#));
}

#[test]
fn a_run_that_waits_for_permission_is_not_stuck_and_a_rejection_denies_it() {
    let scratch = scripted(r#"may '"title":"rm -r x"' || say Denied"#, "");
    add(&scratch, &["--stuck-after", "2s"]);
    eventually("it asks", || open_questions(&scratch) == ["Allow this? rm -r x"]);
    // This one is found stuck only after the first would have been.
    scratch
        .run(&["run", "--stuck-after", "3s", "--on-lost", "block", "--", "sleep", "600"])
        .exits(1);
    scratch.ok(&["reject", "2", "--reason", "no"]);
    eventually("it ends", || scratch.task("1")["runs"][0]["status"] != "running");
    scratch.ok(&["wait", "1"]);
    assert_eq!(
        (column(&scratch.task("1")["runs"], "status"), &scratch.task("1")["output"]),
        (vec![json!("succeeded")], &json!("Denied"))
    );
    scratch.run(&["show", "1"]).prints("a tool call was not permitted: rm -r x");
}

/// The agent asks, is answered, is told something, and ends its turn. At each point the daemon is
/// killed, and in a second round the agent too.
#[test]
fn no_answer_or_message_is_lost_wherever_the_daemon_or_the_agent_is_killed() {
    let turn = "if mkdir first 2>/dev/null; then touch at0; await go0; ask Colour; touch at2; await go2; else touch later; await go3; fi; say Done";
    for (point, kills_the_agent) in (0..4).flat_map(|point| [(point, false), (point, true)]) {
        let scratch = scripted(turn, "");
        let crash_at = |here| {
            if here == point {
                scratch.kill_daemon();
                kills_the_agent.then(|| kill_agent(&scratch));
            }
        };
        add(&scratch, &[]);
        scratch.await_file("at0");
        let is_asked = !(point == 0 && kills_the_agent);
        crash_at(0);
        scratch.write("go0", "");
        if is_asked {
            eventually("it asks", || open_questions(&scratch) == ["Colour"]);
            crash_at(1);
            scratch.ok(&["answer", "1", "teal"]);
        }
        scratch.ok(&["tell", "1", "two coats"]);
        crash_at(2);
        scratch.write("go2", "");
        scratch.ok(&["status"]);
        scratch.await_file("later");
        crash_at(3);
        scratch.write("go3", "");
        scratch.ok(&["wait", "1"]);

        let heard = scratch.read("heard");
        let by_the_last_agent = heard.rsplit_once("\"initialize\"").unwrap().1;
        assert!(by_the_last_agent.contains("two coats"), "{point} {kills_the_agent}: {heard}");
        assert_eq!(
            by_the_last_agent.contains("teal"),
            is_asked,
            "{point} {kills_the_agent}: {heard}"
        );
    }
}

#[test]
fn a_permission_is_never_replayed_and_one_that_is_open_ends_with_its_run() {
    let scratch = scripted(
        r#"may '"title":"deploy"' && echo granted >> granted && touch acting && await go"#,
        "",
    );
    add(&scratch, &[]);
    eventually("it asks", || open_questions(&scratch).len() == 1);
    scratch.ok(&["answer", "2", "allow"]);
    scratch.await_file("acting");
    scratch.kill_daemon();
    kill_agent(&scratch);

    eventually("it asks again", || open_questions(&scratch).len() == 1);
    assert_eq!(scratch.read("granted"), "granted\n");
    kill_agent(&scratch);
    scratch.await_status("3", "cancelled");
    scratch.run(&["answer", "3", "allow"]).exits(1);
    assert_eq!(scratch.read("granted"), "granted\n");
}

#[test]
fn an_agent_that_breaks_the_protocol_fails_with_its_reason() {
    let progress = r#"yes '{"jsonrpc":"2.0","method":"noise"}'"#;
    for (turn, cause) in [
        ("yes hello", "lines that are not JSON-RPC, such as: hello"),
        ("cat /dev/zero", "a line of over 16 MiB"),
        (progress, "a flood"),
        (r#"yes '{"jsonrpc":"2.0","id":1,"method":"what"}'"#, "requests open"),
        ("result='{}'", "no `stopReason`"),
        (r#"result='{"stopReason":"refusal"}'"#, "was refused this work"),
    ] {
        let scratch = scripted(turn, "");
        scratch.run(&["wait", &add(&scratch, &[])]).exits(1).prints(cause);
        assert_eq!(scratch.task("1")["runs"].as_array().unwrap().len(), 1, "{turn}");
    }
    for (command, cause) in [
        ("['sleep', '600']", "did not answer `initialize`"),
        ("['./none']", "cannot start"),
        ("['false']", "exit status: 1"),
    ] {
        let scratch = Scratch::with_config(&format!(
            "agents.a = {{ kind = 'acp', command = {command}, start_timeout = '1s' }}"
        ));
        scratch.run(&["wait", &add(&scratch, &[])]).exits(1).prints(cause);
    }
}

#[test]
fn a_cancelled_task_cancels_its_agents_turn() {
    let scratch = scripted("trap '' TERM; touch begun; hear", "");
    add(&scratch, &[]);
    scratch.await_file("begun");
    scratch.ok(&["cancel", "1"]);
    eventually("it has been told", || scratch.read("heard").contains("session/cancel"));
}

#[test]
fn a_question_shows_all_of_a_calls_input_and_a_turn_that_a_refusal_ends_goes_on() {
    let turn = r#"if [ -e refused ]; then say Without.; else
        may '"title":"rm x","rawInput":{"command":"rm x","cwd":"/elsewhere"}' || { touch refused; result='{"stopReason":"cancelled"}'; }; fi"#;
    let scratch = scripted(turn, "");
    let id = add(&scratch, &[]);
    eventually("it asks", || open_questions(&scratch).len() == 1);
    scratch.run(&["show", "2"]).prints("/elsewhere");
    scratch.ok(&["answer", &id, "deny"]);
    scratch.ok(&["wait", &id]);
    assert_eq!(column(&scratch.task(&id)["runs"], "status"), ["succeeded"]);
}

#[test]
fn a_message_starts_no_turn_once_the_tasks_tokens_are_spent() {
    let scratch = scripted("echo turn >> turns; await go", "task_tokens = 100");
    let id = add(&scratch, &[]);
    scratch.await_file("turns");
    scratch.ok(&["tell", &id, "More."]);
    scratch.write("go", "");
    scratch.run(&["wait", &id]).exits(1).prints("task_tokens");
    assert_eq!(scratch.read("turns"), "turn\n");
}

#[test]
fn calls_that_differ_only_in_their_files_or_the_end_of_their_output_are_no_loop() {
    let turn = r#"long=$(printf '%070000d' 0)
        call() { update '{"sessionUpdate":"tool_call","toolCallId":"t","title":"Read","status":"completed",'"$1"'}'; sleep 0.1; }
        for name in a b c d e f g h i j k l; do call '"locations":[{"path":"'$name'"}]'; done
        for name in a b c d e f g h i j k l; do call '"rawOutput":"'$long$name'"'; done"#;
    let scratch = scripted(turn, "");
    scratch.ok(&["wait", &add(&scratch, &[])]);
    assert_eq!(column(&scratch.task("1")["runs"], "status"), ["succeeded"]);
}
