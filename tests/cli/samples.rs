//! Every release takes over the home that any earlier one left. `tests/samples/` has one such home
//! for each stored format; `dispatch-state` has the tests of the ledger's rows.
//!
//! A sample is unpacked anywhere, so its tasks run in `/`, and keep their files in the home.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};

use dispatch_state::FORMAT_VERSION;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::{BINARY, Running, Scratch, column, eventually, until_exists};

const BROKEN: &str = "\
If this fails, a home that a release left can no longer be taken over, which breaks a promise: see \
.claude/knowledge/releasing.md. For a format that is not yet released, run `cargo xtask samples`.";

const CONFIG: &str = r#"
dispatch = { max_concurrent = 4, stop_grace = "1s", max_log_size = "64KiB", idle_exit = "off" }
retention = { logs = "off", history = "off", worktrees = "off", ignored_files = false }
notify = { command = ["sh", "-c", "cat >> notices"], on = ["finished"], timeout = "60s" }
http = { hosts = ["tasks.example.com"], client_timeout = "60s", max_connections = 16 }
pools.gpu = { slots = ["a"], env = "GPU" }
agents.echo = { kind = "command", command = ["cat"], max_concurrent = 1, account = "own" }
agents.fake = { kind = "codex", command = ["sh", "-c", 'cat > /dev/null; cat "$DOGWATCH_HOME/turn"'] }
teams.dev = { members = ["echo"], router = "ordered" }

[watchdog]
interval = "1s"
stuck_after = "30m"
max_recoveries = 3
auto_recover = true
quiet_commands = "alert"
"#;

const TURN: &str = r#"{"type":"thread.started","thread_id":"s-1"}
{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Painted."}}
{"type":"turn.completed","usage":{"input_tokens":100,"output_tokens":7}}
"#;

/// It is left with its gate rejected once, and its map half done.
const OUTER: &str = r#"
inputs: { word: { default: none } }
output: "[steps.each.output, steps.draft.output, steps.last.output]"
steps:
  - { id: draft, agent: "team:dev", prompt: "{{ inputs.word }}: {{ rejection | default('first') }}" }
  - { id: never, if: "false", run: "false" }
  - { id: broken, on_failure: continue, run: "true", env: { A: "{{ steps.draft.output.x.y }}" } }
  - { id: ask, gate: "On?", on_reject: { goto: draft } }
  - { id: each, map: [1, 2, 3], max_parallel: 1, workflow: inner.yaml, with: { n: "{{ item }}" } }
  - { id: last, run: 'echo "\"$GIVEN\"" > "$DOGWATCH_OUTPUT"' }
"#;

const INNER: &str = r#"
inputs: { n: {} }
steps:
  - id: double
    env: { N: "{{ inputs.n }}" }
    run: |
      cd "$DOGWATCH_HOME"; echo "$N" >> started; echo "item $N"
      [ "$N" != 2 ] || until [ -e go ]; do sleep 0.05; done
      echo $((N * 2)) > "$DOGWATCH_OUTPUT"
"#;

/// What the release that wrote a sample said to these is in it, and must go on being said.
const QUESTIONS: [&str; 9] = [
    "list --group ended",
    "list --group waiting",
    "events 1",
    "events 2",
    "logs 1",
    "logs 2 --attempt 1",
    "logs 3",
    "logs 4",
    "logs 4 --raw",
];

#[test]
fn fresh_home_is_taken_over() {
    let archive = write_home();
    take_over(&archive);
    let path = sample(FORMAT_VERSION);
    if std::env::var_os("DOGWATCH_TEST_KEEP_SAMPLES").is_some() && !path.exists() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, archive).unwrap();
    }
}

#[test]
fn stored_home_of_every_format_is_taken_over() {
    println!("{BROKEN}");
    (1..=FORMAT_VERSION).for_each(|format| take_over(&fs::read(sample(format)).unwrap()));
}

#[test]
fn stored_backup_of_every_format_is_restored() {
    println!("{BROKEN}");
    for format in 1..=FORMAT_VERSION {
        let scratch = unpack(&fs::read(sample(format)).unwrap());
        fs::remove_file(scratch.home().join("ledger.redb")).unwrap();
        scratch.ok(&["restore", "../home/backup"]);
        let ledger = fs::read(scratch.home().join("ledger.redb")).unwrap();
        assert_eq!(ledger[16..20], FORMAT_VERSION.to_le_bytes(), "the header's format");
        assert_answers_as_recorded(&scratch);
    }
}

#[test]
fn work_of_format_1_keeps_its_shell() {
    let scratch = unpack(&fs::read(sample(1)).unwrap());
    scratch.ok(&["resume"]);
    scratch.ok(&["wait", "9"]);
    let fired = || column(&scratch.json(&["list", "--group", "tick"]), "output");
    eventually("the schedule's workflow has run", || fired().contains(&json!(8)));
    let tasks = scratch.json(&["list", "--all"]);
    let steps = tasks.as_array().unwrap().iter().filter(|task| task["step"] == "double");
    let shells: Vec<_> = steps.map(|step| (&step["command"][0], &step["shell"])).collect();
    assert!(shells.len() > 3 && shells.iter().all(|it| *it == (&json!("sh"), &Value::Null)));
}

/// The link is absolute, so no sample can hold one.
#[test]
fn a_link_to_the_last_config_is_followed() {
    let scratch = Scratch::with_config("");
    scratch.write("other.toml", "pools.other.slots = 1");
    symlink(scratch.path("other.toml"), scratch.home().join("last-config")).unwrap();
    scratch.ok(&["run", "--pool", "other", "--", "true"]);
}

/// A home as a `kill -9` of its daemon left it, with two runs that have ended since.
fn write_home() -> Vec<u8> {
    let scratch = Scratch::with_config(CONFIG).without_autostart();
    let in_home = |name| scratch.home().join(name);
    fs::write(in_home("turn"), TURN).unwrap();
    scratch.write("outer.yaml", OUTER);
    scratch.write("inner.yaml", INNER);
    // Tasks are stored with their environment, and this machine's `PATH` is of no use on another.
    let sh = |line: &str, code| {
        let line = format!("dogwatch() {{ PATH=/usr/bin:/bin \"$0\" \"$@\"; }}; {line}");
        Running::start(scratch.program("sh").args(["-ec", &line, BINARY])).finish().exits(code);
    };
    let submit = |how: &str, work: &str, code| sh(&format!("dogwatch {how} --cwd / {work}"), code);
    let _daemon = scratch.serve();

    let result = r#"--shell 'echo "on $GPU"; echo "[1]" > "$DOGWATCH_OUTPUT"'"#;
    submit("run --group ended", &format!("--pool gpu --key once --check true {result}"), 0);
    submit("run --group ended", "--retries 1 --shell 'echo $DOGWATCH_ATTEMPT; kill -9 $$'", 1);
    submit("run --group ended", "--shell 'yes line | head -c 100000; echo end'", 0);
    submit("run --group ended", "--agent fake --prompt 'Paint it.'", 0);
    submit("add", "--external 'for a worker'", 0);
    sh(r#"dogwatch claim 5 > "$DOGWATCH_HOME/claimed""#, 0);
    submit("add --group waiting", r#"--after 5 -- printf "$(printf 'caf\351')""#, 0);
    submit("add --group waiting", "--after 5 --agent echo --check true --prompt later", 0);
    let failing =
        format!("cd $DOGWATCH_HOME; touch waits; {}; echo oh; exit 3", until_exists("go"));
    submit("add", &format!("--shell '{failing}'"), 0);

    submit("run", "--workflow outer.yaml --input word=hi --env GIVEN=kept --check true", 3);
    sh("dogwatch reject 9 --reason again; dogwatch wait 9", 3);
    scratch.ok(&["approve", "9"]);
    let started = || fs::read_to_string(in_home("started")).unwrap_or_default();
    eventually("both runs wait", || started() == "1\n2\n" && in_home("waits").exists());

    scratch.ok(&["pause"]);
    scratch.ok(&["backup", "../home/backup"]);
    let answers = QUESTIONS.map(|question| (question, ask(&scratch, question)));
    fs::write(in_home("answers.json"), Value::from_iter(answers).to_string()).unwrap();
    scratch.ok(&["ui"]);
    let work = "--workflow inner.yaml --input n=4";
    submit("schedule add tick '* * * * * *' --tz UTC", work, 0);
    scratch.kill_daemon();
    fs::write(in_home("go"), "").unwrap();
    eventually("the runs have ended", || scratch.processes().is_empty());
    pack(scratch.home())
}

fn take_over(archive: &[u8]) {
    let scratch = unpack(archive);
    let read = |name| fs::read_to_string(scratch.home().join(name)).unwrap_or_default();
    let token = read("token");
    assert_answers_as_recorded(&scratch);
    assert_eq!(scratch.sign_in().token, token.trim());
    assert_eq!(scratch.add(&["--key", "once", "--", "false"]), "1");

    scratch.run(&["wait", "8"]).exits(1);
    assert_eq!(column(&scratch.task("8")["runs"], "exit_code"), [3]);
    assert_eq!(scratch.ok(&["logs", "8"]), "oh\n");

    scratch.ok(&["complete", "--token", read("claimed").trim()]);
    assert_eq!(scratch.json(&["why", "7"])["cause"]["kind"], "paused");
    scratch.ok(&["resume"]);
    scratch.ok(&["wait", "6", "7", "9"]);
    scratch.shell(r#"[ "$(dogwatch logs 6)" = "$(printf 'caf\351')" ]"#).exits(0);
    assert_eq!(scratch.task("7")["output"], "later");
    let output = &scratch.task("9")["output"];
    assert_eq!([&output[0], &output[2]], [&json!([2, 4, 6]), &json!("kept")]);
    // The agent repeats what it is told, which has held its draft since format 2.
    assert_eq!(output[1].as_str().unwrap().lines().next(), Some("hi: again"));
    assert_eq!(read("started").replace("4\n", ""), "1\n2\n3\n", "no item may run twice");

    let fired = || column(&scratch.json(&["list", "--group", "tick"]), "output");
    eventually("the schedule's workflow has run", || fired().contains(&json!(8)));
    eventually("notices go on", || read("notices").contains("for a worker"));
    scratch.ok(&["doctor"]);
}

fn assert_answers_as_recorded(scratch: &Scratch) {
    let answers: Value =
        fs::read_to_string(scratch.home().join("answers.json")).unwrap().parse().unwrap();
    for (question, recorded) in answers.as_object().unwrap() {
        assert_still_holds(recorded, &ask(scratch, question), question);
    }
}

/// A later release may add fields.
fn assert_still_holds(recorded: &Value, now: &Value, place: &str) {
    match (recorded, now) {
        (Value::Object(recorded), Value::Object(now)) => {
            for (name, value) in recorded {
                let place = format!("{place}, {name}");
                assert_still_holds(value, now.get(name).expect(&place), &place);
            }
        }
        (Value::Array(recorded), Value::Array(now)) if recorded.len() == now.len() => {
            for (index, (recorded, now)) in recorded.iter().zip(now).enumerate() {
                assert_still_holds(recorded, now, &format!("{place}, {index}"));
            }
        }
        _ => assert_eq!(now, recorded, "{place}"),
    }
}

fn ask(scratch: &Scratch, question: &str) -> Value {
    scratch.json(&Vec::from_iter(question.split(' ')))
}

fn pack(home: &Path) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    for entry in fs::read_dir(home).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap() {
            kind if kind.is_socket() || entry.file_name() == runtime::Sandbox::SOCKET_FOLDER => {
                Ok(())
            }
            kind if kind.is_dir() => archive.append_dir_all(entry.file_name(), entry.path()),
            _ => archive.append_file(entry.file_name(), &mut File::open(entry.path()).unwrap()),
        }
        .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn unpack(archive: &[u8]) -> Scratch {
    let scratch = Scratch::with_config("");
    tar::Archive::new(GzDecoder::new(archive)).unpack(scratch.home()).unwrap();
    scratch
}

fn sample(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/samples/format-{format}/home.tar.gz"))
}
