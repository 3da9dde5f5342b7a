//! The guides in `docs/guides`, followed as they are written.
//!
//! A block marked `file=NAME` is saved. Any other `sh` block is run and must succeed, and a `text`
//! block after it is what it must print. The guide to jobs in Rust is tested beside its example.

use std::os::unix::fs::PermissionsExt;

use crate::support::{COMMIT, Running, Scratch};

/// Speaks as Codex does, and writes down what it was told.
const CODEX: &str = r#"#!/bin/sh
cat >> "told-$DOGWATCH_TASK.txt"
echo '{"type":"thread.started","thread_id":"s-1"}'
echo '{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Done."}}'
echo '{"type":"turn.completed","usage":{"input_tokens":1,"output_tokens":1}}'
"#;

#[test]
fn agents_overnight() {
    let scratch = with_a_project();
    follow(&scratch, include_str!("../../docs/guides/agents-overnight.md"));
    assert!(scratch.read("told-2.txt").contains("Mention code 124 too."));
    assert!(!scratch.path("told-3.txt").exists());
}

#[test]
fn the_readmes_night_of_agents() {
    let readme = include_str!("../../README.md");
    let (_, night) = readme.split_once("## A night of agents").unwrap();
    let scratch = with_a_project();
    follow(&scratch, night.split("\n## ").next().unwrap());
    assert!(scratch.read("told-1.txt").contains("Add a --quiet flag"));
}

#[test]
fn a_sweep() {
    follow(&Scratch::new(), include_str!("../../docs/guides/a-sweep.md"));
}

#[test]
fn moving_from_cron() {
    let scratch = Scratch::new();
    scratch.shell("mkdir data; touch data/orders.csv").exits(0);
    follow(&scratch, include_str!("../../docs/guides/moving-from-cron.md"));
}

#[test]
fn a_durable_script() {
    follow(&Scratch::new(), include_str!("../../docs/guides/a-durable-script.md"));
}

fn with_a_project() -> Scratch {
    let scratch = Scratch::new();
    save(&scratch, "~/bin/codex", CODEX);
    save(&scratch, "test.sh", "#!/bin/sh\nls told-*");
    save(&scratch, "~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.com");
    scratch.shell(&format!("git init -qb main && git add . && {COMMIT} -m First")).exits(0);
    scratch
}

/// It uses the default home, as a reader does.
#[track_caller]
fn follow(scratch: &Scratch, guide: &str) {
    let mut printed = None;
    for block in guide.split("```").skip(1).step_by(2) {
        let (mark, text) = block.split_once('\n').unwrap();
        match mark.split_once(" file=") {
            Some((_, name)) => save(scratch, name, text),
            None if mark == "sh" => {
                let mut shell = scratch.program("bash");
                shell
                    .env_remove("DOGWATCH_HOME")
                    .args(["-ec", &format!("PATH=~/bin:$PATH\n{text}")]);
                printed = Some(Running::start(&mut shell).finish().exits(0).stdout);
            }
            None if mark == "text" => assert_eq!(printed.as_deref(), Some(text)),
            None => {}
        }
    }
    assert!(printed.is_some(), "the guide has no commands");
}

fn save(scratch: &Scratch, name: &str, text: &str) {
    let path = scratch.path(name.replace("~/", "../"));
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // By another process: a descriptor of ours could leak into a fork, and make a program "busy".
    let mut writer = scratch.program("sh");
    writer.args(["-c", r#"printf %s "$1" > "$0""#]).arg(&path).arg(text);
    Running::start(&mut writer).finish().exits(0);
    if text.starts_with("#!") {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
}
