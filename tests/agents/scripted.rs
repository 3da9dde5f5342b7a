//! A shell script that speaks as Codex does, and misbehaves to order.

use std::io::Read;

use serde_json::{Value, json};

use crate::support::{Scratch, column, until_exists};

/// Each attempt keeps its arguments and what it was told, and can use these words.
const PRELUDE: &str = r#"
echo "$*" > "args.$DOGWATCH_ATTEMPT"; cat > "told.$DOGWATCH_ATTEMPT"
open() { echo '{"type":"thread.started","thread_id":"s-1"}'; }
say() { printf '{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"%s"}}\n' "$1"; }
finish() { echo '{"type":"turn.completed","usage":{"input_tokens":'"${1:-100}"',"output_tokens":0}}'; }
fail() { echo '{"type":"turn.failed","error":{"message":"'"$1"'"}}'; }
burn() { i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done; }
"#;

/// Agent `fake` follows one script for each attempt, and the last for any later one.
fn fake(attempts: &[&str]) -> Scratch {
    let scratch = Scratch::with_config(
        "watchdog.interval = '50ms'\ndispatch.stop_grace = '3s'\n\
         agents.fake = { kind = 'codex', command = ['sh', '../work/fake'] }",
    );
    let mut script = format!("{PRELUDE}case $DOGWATCH_ATTEMPT in\n");
    for (index, attempt) in attempts.iter().enumerate() {
        let pattern =
            if index + 1 == attempts.len() { "*".into() } else { (index + 1).to_string() };
        script += &format!("{pattern}) {attempt};;\n");
    }
    scratch.write("fake", script + "esac");
    scratch
}

fn add(scratch: &Scratch, flags: &[&str]) -> String {
    scratch.add(&[&["--prompt", "Paint the fence.", "--agent", "fake"], flags].concat())
}

/// The task, once it has ended or needs a person.
fn perform(scratch: &Scratch, flags: &[&str]) -> Value {
    let id = add(scratch, flags);
    scratch.run(&["wait", &id]);
    scratch.task(&id)
}

fn runs(task: &Value) -> Vec<Value> {
    column(&task["runs"], "status")
}

fn resumed(scratch: &Scratch, attempt: u32) -> bool {
    scratch.read(&format!("args.{attempt}")).ends_with(" resume s-1 -\n")
}

#[test]
fn an_agent_that_hangs_after_its_result_succeeds_and_is_checked() {
    // Ending it takes longer than `stuck_after`.
    let scratch = fake(&["trap '' TERM; open; say Painted.; finish; sleep 600"]);
    let task = perform(&scratch, &["--stuck-after", "2500ms", "--check", "touch checked"]);
    assert_eq!((runs(&task), &task["output"]), (vec![json!("succeeded")], &json!("Painted.")));
    assert!(scratch.path("checked").exists());
}

#[test]
fn an_agent_that_goes_silent_or_only_reconnects_is_superseded_and_resumed() {
    let reconnect = r#"echo '{"type":"error","message":"Reconnecting... 1/5"}'; echo retrying >&2"#;
    for stuck in ["sleep 600".into(), format!("while :; do {reconnect}; burn; sleep 0.1; done")] {
        let scratch =
            fake(&[&format!("open; say Sanding.; {stuck}"), "open; say Painted.; finish"]);
        let task = perform(&scratch, &["--stuck-after", "2s"]);
        assert_eq!(runs(&task), ["superseded", "succeeded"]);
        assert!(!resumed(&scratch, 1) && resumed(&scratch, 2));
        let told = scratch.read("told.2");
        assert!(told.contains("no progress") && !told.contains("fence"), "{told}");
    }
}

#[test]
fn a_tool_that_works_in_silence_is_left_alone() {
    let call = r#"echo '{"type":"item.started","item":{"id":"2","type":"command_execution","command":"make"}}'"#;
    let work =
        "end=$(($(date +%s) + 6)); while [ $(date +%s) -lt $end ]; do burn; sleep 0.05; done";
    let scratch = fake(&[&format!("open; {call}; {work}; finish")]);
    assert_eq!(runs(&perform(&scratch, &["--stuck-after", "3s"])), ["succeeded"]);
}

#[test]
fn a_stream_that_says_failure_fails_whatever_the_exit_and_is_not_checked() {
    for ending in ["exit 0", "sleep 600"] {
        let scratch = fake(&[&format!("open; fail 'unexpected status 401'; {ending}")]);
        let task = perform(&scratch, &["--check", "touch checked"]);
        assert_eq!(
            (runs(&task), &task["reason"]["kind"]),
            (vec![json!("failed")], &json!("structural"))
        );
        scratch.run(&["why", "1"]).prints("codex login");
        assert!(!scratch.path("checked").exists());
    }
}

#[test]
fn a_failed_checks_output_goes_back_to_the_session_and_each_run_has_its_own_usage() {
    // Both are far more than an exit record holds.
    let scratch = fake(&[
        "open; say \"$(seq -s '\\u0001' 3000)\"; finish 100",
        "open; touch fixed; finish 130",
    ]);
    let task =
        perform(&scratch, &["--check", "test -e fixed || { seq 3000; echo no paint; false; }"]);
    assert_eq!(runs(&task), ["failed", "succeeded"]);
    assert!(resumed(&scratch, 2) && scratch.read("told.2").contains("> no paint"));
    assert_eq!(column(&column(&task["runs"], "usage").into(), "input_tokens"), [100, 30]);
}

#[test]
fn an_answer_off_its_schema_goes_back_to_the_session() {
    let scratch = fake(&["open; say three; finish", "open; say 3; finish"]);
    let step =
        "{ id: count, agent: fake, prompt: Count., retries: 1, output_schema: { type: integer } }";
    scratch.write("count.yaml", format!("name: count\nsteps: [{step}]"));
    assert_eq!(scratch.json(&["run", "count.yaml"])["output"], 3);
    assert!(scratch.read("told.1").contains(r#"{"type":"integer"}"#));
    assert!(resumed(&scratch, 2) && scratch.read("told.2").contains("is not JSON"));
}

#[test]
fn a_run_is_adopted_in_the_middle_of_a_line() {
    let (head, tail) = (
        r#"printf '{"type":"item.completed","item":{"type":"agent_'"#,
        r#"echo 'message","text":"Painted."}}'"#,
    );
    let scratch = fake(&[&format!(
        "open; {head}; echo noise >&2; touch halfway; {}; {tail}; finish",
        until_exists("go")
    )]);
    let id = add(&scratch, &[]);
    scratch.await_file("halfway");
    scratch.kill_daemon();
    let following = scratch.spawn(&["logs", "-f", &id]);
    following.await_stdout("! noise\n");
    scratch.write("go", "");
    following.finish().exits(0).prints("\nPainted.\n-- finished\n");
    let task = scratch.task(&id);
    assert_eq!((runs(&task), &task["output"]), (vec![json!("succeeded")], &json!("Painted.")));
}

#[test]
fn a_run_that_is_lost_with_its_keeper_has_its_session_and_usage_read_from_its_log() {
    let begun = r#"{"type":"system","subtype":"init","session_id":"s-1"}
{"type":"assistant","message":{"id":"m","content":[{"type":"text","text":"Sanding."}],"usage":{"input_tokens":70}}}"#;
    let result = r#"{"type":"system","subtype":"init","session_id":"s-1"}
{"type":"result","subtype":"success","is_error":false,"result":"Painted."}"#;
    let first = format!("echo '{begun}'; {}; kill -9 $PPID; sleep 600", until_exists("go"));
    let scratch = fake(&[&first, &format!("echo '{result}'")]);
    scratch.configure("agents.fake = { kind = 'claude', command = ['sh', '../work/fake'] }");
    let id = add(&scratch, &[]);
    scratch.spawn(&["logs", "-f", &id]).await_stdout("Sanding.");
    scratch.write("go", "");
    scratch.ok(&["wait", &id]);
    let task = scratch.task(&id);
    assert_eq!(runs(&task), ["lost", "succeeded"]);
    assert_eq!(task["runs"][0]["usage"]["input_tokens"], 70);
    assert!(scratch.read("args.2").contains("--resume s-1"));
}

#[test]
fn a_key_in_the_agents_own_command_is_masked_in_the_last_words_of_a_lost_run() {
    let first = format!("say \"Use $API_KEY.\"; {}; kill -9 $PPID; sleep 600", until_exists("go"));
    let scratch = fake(&[&first, "open; finish"]);
    let command = "['env', 'API_KEY=0123456789', 'sh', '../work/fake']";
    scratch.configure(format!("agents.fake = {{ kind = 'codex', command = {command} }}"));
    let id = add(&scratch, &[]);
    scratch.spawn(&["logs", "-f", &id]).await_stdout("Use 0123456789.");
    scratch.write("go", "");
    scratch.ok(&["wait", &id]);
    assert!(scratch.read("told.2").contains("Use [API_KEY]."), "{}", scratch.read("told.2"));
}

#[test]
fn a_session_that_cannot_be_resumed_does_not_use_up_the_corrective_retry() {
    let scratch =
        fake(&["open; say Sanding.; exit 1", "echo no such thread >&2; exit 1", "open; finish"]);
    assert_eq!(runs(&perform(&scratch, &[])), ["failed", "failed", "succeeded"]);
    assert!(resumed(&scratch, 2) && !resumed(&scratch, 3));
    let told = scratch.read("told.3");
    assert!(told.starts_with("Paint the fence.") && told.contains("> Sanding."), "{told}");
}

#[test]
fn logs_and_run_show_a_transcript_and_raw_shows_the_stream() {
    let scratch = fake(&[r"open; say 'Red \u001b[31m'; finish"]);
    let transcript = "-- codex session s-1\nRed \\u{1b}[31m\n-- finished\n";
    assert_eq!(scratch.ok(&["run", "--prompt", "a", "--agent", "fake"]), transcript);
    assert_eq!(scratch.ok(&["logs", "1"]), transcript);
    assert_eq!(scratch.json(&["logs", "1"])["text"], transcript);
    let raw = scratch.ok(&["logs", "1", "--raw"]);
    let events: Value = raw.lines().map(|line| line.parse::<Value>().unwrap()).collect();
    assert_eq!(
        column(&events, "type"),
        ["dogwatch.run", "thread.started", "item.completed", "turn.completed"]
    );
}

#[test]
fn the_api_gives_the_same_transcript_to_a_reader_that_it_has_forgotten() {
    // The long line spans two pieces of the log.
    let scratch = fake(&["open; say \"$(seq -s ' ' 80000)\"; finish"]);
    perform(&scratch, &[]);
    let piece = |offset: &str| {
        let mut answer = String::new();
        let request = format!("GET /v1/tasks/1/log?transcript=true&offset={offset}");
        scratch.send(&request, "", "").read_to_string(&mut answer).unwrap();
        let (head, text) = answer.split_once("\r\n\r\n").unwrap();
        let next = head.lines().find_map(|line| line.strip_prefix("dogwatch-next-offset: "));
        (text.to_owned(), next.unwrap().to_owned(), head.contains("dogwatch-complete: true"))
    };
    let (first, next, _) = piece("0");
    let (second, end, _) = piece(&next);
    assert_eq!(piece(&next).0, second);
    assert!(!second.is_empty() && first + &second == scratch.ok(&["logs", "1"]));
    assert_eq!(piece(&end), (String::new(), end, true));
}

#[test]
fn an_account_and_a_budget_come_from_the_config() {
    let scratch = fake(&["open; finish 100"]);
    scratch.configure(
        "[agents.fake]\nkind = 'codex'\ncommand = ['sh', '../work/fake']\naccount = 'work'\ndaily_tokens = 100\n\
         [agents.other]\nkind = 'claude'\ncommand = ['false']\ndaily_runs = 7\ndaily_cost = 12.5",
    );
    perform(&scratch, &[]);
    assert_eq!(scratch.json(&["why", &add(&scratch, &[])])["cause"]["kind"], "over_budget");
    let agents = &scratch.json(&["status"])["agents"];
    assert_eq!(column(agents, "account"), ["work", "other"]);
    assert_eq!(agents[1]["budget"], json!({"runs": 7, "tokens": null, "cost": 12.5}));
}

#[test]
fn a_plain_agents_limit_costs_nothing_and_its_team_goes_on() {
    let scratch = Scratch::with_config(
        "agents.spent = { kind = 'command', command = ['sh', '-c', 'echo Retry-After: 7200; exit 75'] }\n\
         agents.spare = { kind = 'command', command = ['cat'] }\n\
         teams.dev = { members = ['spent', 'spare'], router = 'ordered' }",
    );
    let task = scratch.json(&["run", "--prompt", "Paint the fence.", "--team", "dev"]);
    assert_eq!(column(&task["runs"], "agent"), ["spent", "spare"]);
    assert!(task["output"].as_str().unwrap().contains("taking over"));
    let held = scratch.add(&["--prompt", "b", "--agent", "spent"]);
    assert_eq!(scratch.json(&["why", &held])["cause"]["kind"], "parked");
}

#[test]
fn a_program_that_is_not_installed_blocks_and_says_so() {
    let scratch =
        Scratch::with_config("agents.a = { kind = 'gemini', command = ['no-such-gemini'] }");
    scratch.run(&["run", "--prompt", "a", "--agent", "a"]).exits(1).notes("install it");
}

#[test]
fn an_agent_is_told_whether_it_or_its_check_hung() {
    let check = "[ $DOGWATCH_ATTEMPT != 2 ] || sleep 600";
    for kind in ["codex", "command"] {
        let scratch = fake(&["open; say Sanding.; sleep 600", "open; say Painted.; finish"]);
        scratch.configure(format!(
            "watchdog.interval = '50ms'\nagents.fake = {{ kind = '{kind}', command = ['sh', '../work/fake'] }}"
        ));
        let task = perform(&scratch, &["--stuck-after", "2s", "--check", check]);
        assert_eq!(runs(&task), ["superseded", "superseded", "succeeded"]);
        assert!(scratch.read("told.2").contains("Avoid commands"));
        let told = scratch.read("told.3");
        assert!(told.contains("check hung") && told.contains(check), "{told}");
        assert!(!told.contains("Avoid commands"), "{told}");
    }
}
