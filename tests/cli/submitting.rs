//! `run`, `add` and their flags.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::support::{Running, Scratch, column, until_exists};

#[test]
fn run_streams_the_log_and_exits_with_the_result() {
    let scratch = Scratch::new();
    let done = scratch.run(&["run", "--shell", "echo out; echo err >&2"]).exits(0);
    assert_eq!(done.notes("err\n").notes("task 1 done").stdout, "out\n");
    scratch
        .run(&["run", "--shell", "exit 7"])
        .exits(1)
        .notes("task 2 is blocked: exited with status 7");
    scratch.run(&["run", "--review", "--", "true"]).exits(3).notes("task 3 waits for review");
}

#[test]
fn run_with_json_prints_the_finished_task_alone() {
    let scratch = Scratch::new();
    let task =
        scratch.json(&["run", "--shell", r#"echo noise; echo '{"n": 1}' > "$DOGWATCH_OUTPUT""#]);
    for (field, value) in [
        ("id", json!(1)),
        ("status", json!("done")),
        ("output", json!({"n": 1})),
        ("children", json!([])),
        ("recoveries", json!(0)),
        ("parent", json!(null)),
        ("step", json!(null)),
        ("agent", json!(null)),
        ("reason", json!(null)),
    ] {
        assert_eq!(task.get(field), Some(&value), "{field}");
    }
    assert_eq!(column(&task["runs"], "status"), ["succeeded"]);
    assert_eq!(column(&task["runs"], "exit_code"), [0]);
    assert!(task["created_at"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
}

#[test]
fn add_prints_the_id_alone_and_no_shell_sees_the_arguments() {
    let scratch = Scratch::new();
    let added = scratch.run(&["add", "--", "printf", "%s|", "$(id)", "a b", "", "--json"]).exits(0);
    assert_eq!((&*added.stdout, &*added.stderr), ("1\n", ""));
    assert_eq!(scratch.ok(&["logs", "-f", "1"]), "$(id)|a b||--json|");
}

#[test]
fn a_task_has_its_submitters_folder_and_environment_and_not_the_daemons() {
    let scratch = Scratch::new();
    scratch.shell("ONLY_THE_DAEMON=1 dogwatch status && mkdir sub").exits(0);
    let line =
        r#"'echo "$A $B ${ONLY_THE_DAEMON-unset} $DOGWATCH_TASK $DOGWATCH_ATTEMPT ${PWD##*/}"'"#;
    let run = scratch
        .shell(&format!("A=kept B=old dogwatch run --env B=new=er --cwd sub --shell {line}"));
    assert_eq!(run.exits(0).stdout, "kept new=er unset 1 1 sub\n");
}

#[test]
fn no_environment_value_or_token_is_ever_shown_back() {
    let scratch = Scratch::new();
    let line = r#"'echo "$DOGWATCH_RUN_TOKEN" > token; exit 1'"#;
    scratch.shell(&format!("A=hunter2 dogwatch run --env B=hunter2 --shell {line}")).exits(1);
    let mut shown = std::fs::read_to_string(scratch.home().join("daemon.log")).unwrap();
    for command in [&["show", "1"][..], &["list"], &["events"], &["why", "1"], &["status"]] {
        shown += &(scratch.ok(command) + &scratch.json(command).to_string());
    }
    assert!(!shown.contains("hunter2") && !shown.contains(scratch.read("token").trim()), "{shown}");
}

#[test]
fn arguments_folders_and_variables_need_not_be_utf8() {
    let scratch = Scratch::new();
    let odd = OsStr::from_bytes(b"caf\xE9");
    std::fs::create_dir(scratch.path(odd)).unwrap();
    let mut command = scratch.command(&["run", "--cwd"]);
    command
        .arg(odd)
        .args(["--", "sh", "-c", r#"printf %s "$0$ODD" > seen"#])
        .arg(odd)
        .env("ODD", odd);
    Running::start(&mut command).finish().exits(0);
    assert_eq!(std::fs::read(scratch.path(odd).join("seen")).unwrap(), b"caf\xE9caf\xE9");
    scratch.ok(&["show", "1"]);
}

#[test]
fn the_same_key_returns_the_same_task() {
    let scratch = Scratch::new();
    let arguments = ["run", "--key", "nightly", "--shell", "echo ran >> count; echo hi"];
    assert_eq!([scratch.ok(&arguments), scratch.ok(&arguments)], ["hi\n", "hi\n"]);
    assert_eq!(scratch.json(&["add", "--key", "nightly", "--", "false"])["created"], false);
    assert_eq!(scratch.read("count"), "ran\n");
}

#[test]
fn priority_and_dependencies_decide_the_order() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
    scratch.ok(&["pause"]);
    let low = scratch.add(&["--priority", "-1", "--shell", "echo low >> order"]);
    scratch.add(&["--priority", "9", "--after", &low, "--shell", "echo after >> order"]);
    scratch.add(&["--shell", "echo plain >> order"]);
    let raised = scratch.add(&["--shell", "echo raised >> order"]);
    scratch.ok(&["set", &raised, "--priority", "5"]);
    scratch.ok(&["resume"]);
    scratch.ok(&["wait", "--all"]);
    assert_eq!(scratch.read("order"), "raised\nplain\nlow\nafter\n");
}

#[test]
fn run_shows_every_attempt_and_logs_shows_the_one_asked_for() {
    let scratch = Scratch::new();
    let line = "echo try $DOGWATCH_ATTEMPT; [ $DOGWATCH_ATTEMPT = 2 ]";
    let run = scratch.run(&["run", "--retries", "1", "--shell", line]).exits(0);
    assert_eq!(run.notes("will be tried again").notes("try 1\n").stdout, "try 2\n");
    assert_eq!(scratch.ok(&["logs", "1"]), "try 2\n");
    assert_eq!(scratch.ok(&["logs", "1", "--run", "1", "-f"]), "try 1\n");
    assert_eq!(scratch.json(&["logs", "1"]), json!({"task": 1, "attempt": 2, "text": "try 2\n"}));
    scratch.run(&["logs", "1", "--run", "3"]).exits(1).notes("no attempt 3");
}

#[test]
fn a_check_must_pass_and_brings_two_retries() {
    let scratch = Scratch::new();
    let failed =
        scratch.run(&["run", "--json", "--check", "false", "--retries", "0", "--", "true"]);
    assert_eq!(failed.exits(1).json()["reason"]["kind"], "check_failed");
    assert_eq!(
        scratch.json(&["run", "--check", "test -e made", "--", "touch", "made"])["retries"],
        2
    );
}

#[test]
fn a_run_past_its_timeout_fails() {
    let scratch = Scratch::new();
    let task =
        scratch.run(&["run", "--json", "--timeout", "200ms", "--", "sleep", "600"]).exits(1).json();
    assert_eq!(task["reason"]["kind"], "timed_out");
}

#[test]
fn a_stuck_run_is_restarted_unless_on_lost_is_block() {
    let scratch = Scratch::with_config("watchdog.interval = '100ms'");
    let line = "[ $DOGWATCH_ATTEMPT -gt 1 ] || exec sleep 600";
    let blocked = scratch.add(&["--stuck-after", "1s", "--on-lost", "block", "--shell", line]);
    let task = scratch.json(&["run", "--stuck-after", "1s", "--shell", line]);
    assert_eq!(task["runs"][0]["status"], "superseded");
    scratch.run(&["wait", &blocked]).exits(1);
    assert_eq!(scratch.task(&blocked)["reason"]["kind"], "lost");
}

#[test]
fn each_run_of_a_pool_gets_a_slot_of_its_own() {
    let scratch = Scratch::with_config("[pools.gpu]\nslots = ['a', 'b']\nenv = 'GPU'");
    let line = format!("touch $GPU; {}", until_exists("go"));
    let ids = [(); 3].map(|()| scratch.add(&["--pool", "gpu", "--shell", &line]));
    scratch.await_file("a");
    scratch.await_file("b");
    scratch.run(&["why", &ids[2]]).prints("queued for a slot in pool `gpu`");
    scratch.run(&["status"]).prints("gpu: 2 of 2 slots busy");
    scratch.write("go", "");
    scratch.ok(&["wait", "--all"]);
}

#[test]
fn a_run_that_waits_for_its_child_lends_it_the_only_slot() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
    let line = r#"dogwatch run --parent "$DOGWATCH_TASK" --shell 'echo child $DOGWATCH_TASK'"#;
    scratch.run(&["run", "--group", "family", "--shell", line]).exits(0).prints("child 2\n");
    assert_eq!(scratch.task("1")["children"], json!([2]));
    assert_eq!(scratch.task("2")["group"], "family");
}

#[test]
fn commands_checks_steps_and_prompts_get_the_submitters_umask() {
    let agent = "agents.a = { kind = 'command', command = ['sh', '-c', 'umask >> masks'] }";
    let scratch = Scratch::with_config(agent);
    scratch.write("flow.yaml", "steps: [{ run: 'umask >> masks' }, { prompt: hi, agent: a }]");
    let line = "umask 022; dogwatch status; umask 057; dogwatch run flow.yaml &&
        dogwatch run --shell 'echo $(umask)$DOGWATCH_UMASK >> masks' --check 'umask >> masks'";
    scratch.shell(line).exits(0);
    assert_eq!(scratch.read("masks"), "0057\n".repeat(4));
    scratch.run(&["run", "--env", "DOGWATCH_UMASK=9", "--", "true"]).exits(1).notes("octal");
}
