//! This binary takes over a home from the last release's, while that one's work is running.

use std::process::Command;

use crate::support::{COMMIT, Running, Scratch, column, eventually};

/// `sh ~/work.sh NAME` notes its start, waits for the file `go`, and notes its end.
const WORK: &str =
    r#"echo "$1" >> ~/starts; until [ -e ~/go ]; do sleep 0.05; done; echo "$1" >> ~/ends"#;

const AGENT: &str = r#"cat > /dev/null
echo '{"type":"thread.started","thread_id":"s-1"}'
sh ~/work.sh agent
echo '{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Painted."}}'
echo '{"type":"turn.completed","usage":{"input_tokens":7,"output_tokens":0}}'"#;

/// Its last step would stop at `false` if it were submitted today.
const WORKFLOW: &str = r#"steps:
  - id: each
    map: '[1, 2, 3]'
    max_parallel: 1
    env: { N: '{{ item }}' }
    run: sh ~/work.sh "item-$N"
  - id: last
    run: |
      false
      sh ~/work.sh last
"#;

const CONFIG: &str = "dispatch.max_concurrent = 8
agents.fake = { kind = 'codex', command = ['sh', '-c', 'sh ~/agent.sh'] }";

#[test]
#[ignore = "needs the last release's binary, which takes CI too long to build: see releasing.md"]
fn work_of_every_kind_finishes_once_under_the_new_binary_and_an_old_backup_restores() {
    let last_release = std::env::var("DOGWATCH_LAST_RELEASE").expect("the last release's binary");
    let scratch = Scratch::with_config(CONFIG);
    let old = |line: &str| -> Command {
        let mut shell = scratch.program("sh");
        shell.args(["-ec", &format!(r#"dogwatch() {{ "$0" "$@"; }}; {line}"#), &last_release]);
        shell
    };
    let as_old = |line: &str| Running::start(&mut old(line)).finish().exits(0).stdout;
    let sorted = |file: &str| {
        let mut lines = Vec::from_iter(scratch.read(file).lines().map(String::from));
        lines.sort();
        lines
    };
    for (name, text) in [("../work.sh", WORK), ("../agent.sh", AGENT), ("../flow.yaml", WORKFLOW)] {
        scratch.write(name, text);
    }
    scratch.write("../.gitconfig", "[user]\nname = Tester\nemail = tester@example.com");
    scratch.shell(&format!("git init -qb main && {COMMIT} -m First")).exits(0);

    as_old(
        "dogwatch add --worktree --review --check '[ ! -e ~/approved ] || sh ~/work.sh merge' -- touch merged
        dogwatch add --worktree --review -- touch reviewed
        dogwatch wait 1 2 || touch ~/approved
        dogwatch add -- sh ~/work.sh command
        dogwatch add --agent fake --prompt 'Paint it.'
        dogwatch add --workflow ~/flow.yaml
        dogwatch schedule add tick '* * * * * *' --tz UTC --shell 'echo $DOGWATCH_TASK >> ~/fires'",
    );
    let _approving = Running::start(&mut old("dogwatch approve --merge 1"));
    eventually("all of it runs", || sorted("../starts") == ["agent", "command", "item-1", "merge"]);
    scratch.await_file("../fires");
    as_old("dogwatch backup ~/old.backup; dogwatch shutdown");

    assert_eq!(scratch.json(&["status"])["daemon"]["version"], env!("CARGO_PKG_VERSION"));
    let fired = sorted("../fires").len();
    eventually("the schedule goes on", || sorted("../fires").len() > fired + 1);
    scratch.ok(&["schedule", "remove", "tick"]);
    scratch.write("../go", "");
    scratch.ok(&["wait", "1", "3", "4", "5"]);
    scratch.ok(&["wait", "--group", "tick"]);
    scratch.run(&["diff", "2"]).exits(0).prints("reviewed");
    scratch.ok(&["approve", "--merge", "2"]);

    let once_each = ["agent", "command", "item-1", "item-2", "item-3", "last", "merge"];
    assert_eq!(
        (sorted("../starts"), sorted("../ends")),
        (once_each.map(String::from).into(), once_each.map(String::from).into())
    );
    assert_eq!(scratch.task("4")["output"], "Painted.");
    assert_eq!(scratch.shell("git ls-files; git status -s").stdout, "merged\nreviewed\n");
    let fires = scratch.json(&["list", "--group", "tick", "--status", "done"]);
    let mut fires = Vec::from_iter(column(&fires, "id").iter().map(ToString::to_string));
    fires.sort();
    assert_eq!(sorted("../fires"), fires);
    scratch.ok(&["doctor"]);

    scratch.ok(&["shutdown"]);
    scratch.ok(&["restore", "../old.backup"]);
    assert_eq!(scratch.task("2")["status"], "review");
    assert_eq!(scratch.json(&["schedule", "show", "tick"])["name"], "tick");
    scratch.ok(&["doctor"]);
}
