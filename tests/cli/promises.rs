//! What scripts rely on, as snapshots: flags, JSON, routes and tools. And what a worktree keeps on
//! disk, which no sample can hold, since it names absolute paths.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use dispatch_state::{DispatchState, TaskId, View};
use serde_json::{Value, json};

use crate::support::{Scratch, eventually, until_exists};

const BROKEN: &str = "\
A snapshot differs. Adding is safe, but removing or renaming what a release has had BREAKS A PROMISE \
to its users. If nothing of the kind is lost, accept the change with:
    UPDATE_EXPECT=1 cargo test --test cli promises::";

/// `signal` needs a handler, so its JSON is tested in `questions.rs`.
const WITHOUT_JSON: [&str; 5] = ["completions", "mcp", "schedule", "serve", "signal"];

/// For each source of JSON, the types that were seen at each path.
#[derive(Default)]
struct Shapes(BTreeMap<String, BTreeMap<String, BTreeSet<&'static str>>>);

#[test]
fn every_command_keeps_its_flags() {
    let pages = help_pages(&Scratch::new(), "").into_iter();
    let pages = pages.map(|(command, page)| format!("$ dogwatch{command} --help\n{page}\n"));
    assert_snapshot("help.txt", &pages.collect::<String>());
}

#[test]
fn the_api_keeps_its_routes_and_types() {
    let scratch = Scratch::new();
    scratch.ok(&["status"]);
    let (_, mut document) = scratch.http("GET /v1/openapi.json", None, "");
    document["info"]["version"] = "any".into();
    assert_snapshot("openapi.json", &format!("{document:#}\n"));
}

/// `cargo xtask semver` cannot follow a re-export, so each item of its `MOVED` is used here in full.
#[test]
fn moved_items_keep_their_old_paths() {
    use std::panic::{RefUnwindSafe, UnwindSafe};
    fn keeps_its_traits<
        T: Clone + Eq + std::fmt::Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe,
    >(
        _: &T,
    ) {
    }

    let mut retention = server::Retention::default();
    let forever = None::<std::time::Duration>;
    (retention.logs, retention.history, retention.worktrees) = (forever, forever, forever);
    retention.ignored_files = false;
    keeps_its_traits(&retention);
    assert_eq!(retention, server::Retention::OFF);
}

#[test]
fn agents_keep_their_tools() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "own"]);
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let messages = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}),
    ];
    scratch.write("asked", messages.map(|message| format!("{message}\n")).concat());
    let ask = "{ cat asked; until grep -qs inputSchema answered; do sleep 0.05; done; }";
    scratch.shell(&format!("{ask} | dogwatch mcp --token $(dogwatch claim) > answered")).exits(0);
    let answer: Value = scratch.read("answered").lines().last().unwrap().parse().unwrap();
    assert_snapshot("mcp.json", &format!("{:#}\n", answer["result"]["tools"]));
}

#[test]
fn every_command_keeps_the_shape_of_its_json() {
    let scratch = Scratch::with_config(
        "pools.gpu.slots = 1\nagents.echo = { kind = 'command', command = ['cat'] }\n\
         teams.dev.members = ['echo']\n\
         notify = { on = ['review'], command = ['sh', '-c', 'cat > n; ln n ../work/notice; rm n'] }",
    );
    scratch.make_repository();
    scratch.write("flow.yaml", "steps: [{ id: a, map: [1], run: echo }, { id: b, gate: 'On?' }]");
    scratch.write("bad.yaml", "steps: [{ id: a, rnu: echo }]");
    scratch
        .write("jobs.toml", "schedules.job = { cron = '@yearly', tz = 'UTC', external = 'job' }");
    scratch.write("lines", "true\ntrue\n");

    let mut shapes = Shapes::default();
    // Each is a form of a command, its arguments, and its exit code. Between them, nothing runs.
    for (form, arguments, code) in [
        ("add", "--external 1 --key k --group g --timeout 1h --stuck-after 1h", 0),
        ("add", "--external 2 --after 1", 0),
        ("why", "2", 0),
        ("set", "2 --priority 1", 0),
        ("set --group", "g --priority 0", 0),
        ("edit", "2", 0),
        ("slots", "3", 0),
        ("reload", "", 0),
        ("move", "2 blocked", 0),
        ("retry", "2", 0),
        ("cancel", "2", 0),
        ("declare-dead", "2", 1),
        ("run", "--pool gpu --check true -- echo 3", 0),
        ("run", "--prompt 4 --team dev", 0),
        ("run", "--worktree --review -- touch 5", 3),
        ("run", "--review -- true 6", 3),
        ("run", "--review -- true 7", 3),
        ("run", "-- false 8", 1),
        ("run", "--workflow flow.yaml", 3),
        ("run --batch", "lines", 0),
        ("logs", "3", 0),
        ("logs -f", "3", 0),
        ("logs", "9", 0),
        ("diff", "5", 0),
        ("diff --stat", "5", 0),
        ("approve --merge", "5", 0),
        ("approve", "6", 0),
        ("reject", "7 --reason no", 0),
        ("wait", "2 3 8 9", 1),
        ("show", "5", 0),
        ("show", "8", 0),
        ("list", "--all", 0),
        ("events", "", 0),
        ("check", "flow.yaml", 0),
        ("check", "bad.yaml", 2),
        ("schedule add", "yearly '0 0 1 1 *' --tz UTC -- true", 0),
        ("schedule list", "", 0),
        ("schedule pause", "yearly", 0),
        ("schedule resume", "yearly", 0),
        ("schedule show", "yearly", 0),
        ("schedule remove", "yearly", 0),
        ("schedule apply", "jobs.toml", 0),
        ("claim", "1", 0),
        ("heartbeat", "", 0),
        ("ask", "Why? & until dogwatch answer 1 so; do sleep 0.05; done >&2; wait $!", 0),
        ("answer", "1 so; wait $!", 0),
        ("pause", "--group g", 0),
        ("status", "", 0),
        ("resume", "--group g", 0),
        ("complete", "", 0),
        ("fail", "--reason late", 1),
        ("add", "--external last", 0),
        ("claim", "", 0),
        ("fail", "--reason no", 0),
        ("skip", "8", 0),
        ("schedule run", "job", 0),
        ("discard", "--yes 5", 0),
        ("tell", "$(dogwatch add --delay 1h --agent echo --prompt later) hello", 0),
        ("clean", "", 0),
        ("ui", "", 0),
        ("doctor", "", 0),
        ("backup", "copy", 0),
        ("shutdown", "", 0),
        ("restore", "copy", 0),
        ("salvage", "", 0),
    ] {
        let token = "DOGWATCH_RUN_TOKEN=$(cat token)";
        let first = match form {
            "heartbeat" | "ask" | "complete" | "fail" => token.into(),
            "edit" => "EDITOR=true".into(),
            "answer" => format!(
                "{token} dogwatch ask And? >&2 & until dogwatch list | grep -q And; do :; done;"
            ),
            _ => String::new(),
        };
        let ran = scratch.shell(&format!("{first} dogwatch --json {form} {arguments}")).exits(code);
        match ran.stdout.parse::<Value>() {
            Ok(printed) => shapes.note(form, "", &printed),
            Err(_) => shapes.note("an error", "", &ran.stderr.parse().expect(form)),
        }
        match (form, code) {
            ("claim", _) => scratch.write("token", ran.json()["token"].as_str().unwrap()),
            // Or the first notice might stand for the next review too.
            (_, 3) => scratch.await_file("notice"),
            _ => {}
        }
    }
    shapes.note("a notice", "", &scratch.read("notice").parse().unwrap());

    for (command, _) in help_pages(&scratch, "").iter().skip(1) {
        let is_covered = shapes.0.contains_key(command.trim());
        assert!(is_covered || WITHOUT_JSON.contains(&command.trim()), "run `{command}` above");
    }
    assert_snapshot("json.txt", &shapes.text());
}

#[test]
fn a_worktree_keeps_its_notes_and_refs() {
    let scratch = Scratch::new();
    scratch.make_repository();
    let check = format!("[ -z \"$DOGWATCH_RUN_TOKEN\" ] || exit 0; {}", until_exists("never"));
    let work = ["--worktree", "--review", "--check", &check, "--", "touch", "new"];
    scratch.run(&[&["run"], &work[..]].concat()).exits(3);
    // A merge's note holds the most, while its check runs.
    let _merging = scratch.spawn(&["approve", "--merge", "1"]);
    let (notes, mut shapes) = (scratch.home().join("worktrees/.notes/1"), Shapes::default());
    let read = |path: &Path| fs::read_to_string(path).ok()?.parse::<Value>().ok();
    eventually("the merge has its note", || {
        let paths = fs::read_dir(&notes).unwrap().map(|entry| entry.unwrap().path());
        let mut runs = paths.filter(|path| path.extension().is_some_and(|end| end == "run"));
        let note = runs.find_map(|path| read(&path).filter(|note| note["candidate"].is_object()));
        note.map(|note| shapes.note("KEY.run", "", &note)).is_some()
    });
    let record = read(&notes.join("record.json")).unwrap();
    shapes.note("record.json", "", &record);
    scratch.kill_everything();

    let ledger = DispatchState::open(scratch.home().join("ledger.redb")).unwrap();
    let view = ledger.snapshot().unwrap();
    let workspace = view.workspace(&view.task(TaskId::new(1)).unwrap()).unwrap().unwrap();
    shapes.note("the task's workspace", "", &workspace.description.as_str().parse().unwrap());
    let refs = scratch.shell("git for-each-ref --format='%(refname)'").exits(0).stdout;
    let refs = refs.replace(&format!("{:08x}", record["mark"].as_u64().unwrap()), "MARK");
    assert_snapshot("worktree.txt", &format!("{}[refs]\n{refs}", shapes.text()));
}

/// The help of this command and of all below it. Each command has a space before it.
fn help_pages(scratch: &Scratch, command: &str) -> Vec<(String, String)> {
    let page = scratch.ok(&Vec::from_iter(command.split_whitespace().chain(["--help"])));
    let first = if command.is_empty() { "Submit:" } else { "Commands:" };
    let listed =
        page.lines().skip_while(|line| *line != first).take_while(|line| *line != "Options:");
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split_whitespace().next());
    let mut pages = vec![(command.to_owned(), page.clone())];
    for name in names.filter(|name| *name != "help") {
        pages.extend(help_pages(scratch, &format!("{command} {name}")));
    }
    pages
}

#[allow(clippy::print_stdout, reason = "a test's output is shown only if it fails")]
fn assert_snapshot(name: &str, text: &str) {
    println!("{BROKEN}");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/snapshots");
    expect_test::expect_file![folder.join(name)].assert_eq(text);
}

impl Shapes {
    fn note(&mut self, source: &str, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(items) => {
                items.iter().for_each(|item| self.note(source, &format!("{path}[]"), item));
                "array"
            }
            Value::Object(fields) => {
                fields
                    .iter()
                    .for_each(|(name, it)| self.note(source, &format!("{path}.{name}"), it));
                "object"
            }
        };
        self.0.entry(source.into()).or_default().entry(path.into()).or_default().insert(kind);
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for (source, paths) in &self.0 {
            text += &format!("[{source}]\n");
            for (path, kinds) in paths {
                let kinds = Vec::from_iter(kinds.iter().copied()).join(" or ");
                text += &format!("${path}: {kinds}\n");
            }
            text.push('\n');
        }
        text
    }
}
