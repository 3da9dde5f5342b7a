//! What confined work cannot reach, and the flags that let it.

use std::net::TcpListener;

use super::{confined, is_untouched, repository, scratch};
use crate::support::column;

/// The tasks are the work, its child and its merge.
const PARTS: [&str; 9] = [
    "10 set-up",
    "10 command",
    "10 hook",
    "10 check",
    "11 child",
    "11 hook",
    "12 set-up",
    "12 hook",
    "12 check",
];

/// What each part of a task and of its merge has printed of itself.
fn probes(flags: &str) -> Vec<String> {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let scratch = repository(
        "printf '%s\\n' 'setup = \"sh ~/probes/probe.sh set-up\"' 'check = \"sh ~/probes/probe.sh check\"' > .dogwatch.toml; mkdir ~/probes",
    );
    scratch.write("../probes/probe.sh", include_str!("probe.sh"));
    scratch.shell("cd .git/hooks && printf '#!/bin/sh\\nsh ~/probes/probe.sh hook\\n' > pre-commit && chmod +x pre-commit").exits(0);
    scratch.shell("seq 9 | sed 's/^/: /' | dogwatch run --review --batch -").exits(3);
    let work = "sh ~/probes/probe.sh command; touch made; dogwatch run --parent $DOGWATCH_TASK --shell \"sh ~/probes/probe.sh child\" &>/dev/null; touch later";
    let port = server.local_addr().unwrap().port();
    let line = format!(
        "TOP=$HOME PORT={port} PLANTED_TOKEN=abc dogwatch run --worktree --review {flags} --shell '{work}'"
    );
    scratch.shell(&line).exits(3);
    scratch.ok(&["approve", "--merge", "10"]);
    assert!(scratch.path("made").exists());
    let of_task = |id| {
        let log = scratch.ok(&["logs", id]);
        Vec::from_iter(
            log.lines().filter(|line| line.contains(" could:")).map(|line| format!("{id} {line}")),
        )
    };
    ["10", "11", "12"].map(of_task).concat()
}

#[test]
fn no_part_of_a_task_or_of_its_merge_gets_out() {
    assert_eq!(
        probes("--no-network --allow-read ~/probes"),
        PARTS.map(|part| format!("{part} could:."))
    );
}

#[test]
fn without_a_sandbox_each_part_does() {
    assert_eq!(
        probes(""),
        PARTS.map(|part| format!("{part} could: write read variable approve reach."))
    );
}

#[test]
fn a_failure_names_the_flag_that_then_allows_it() {
    let scratch = scratch();
    for (line, advice) in [
        ("touch ~/outside/file", "--allow-write"),
        ("cat ~/.ssh/key", "--allow-read"),
        ("set -u; echo $PLANTED_TOKEN", "--allow-env PLANTED_TOKEN"),
    ] {
        let id = scratch.add(&["--sandbox", "--shell", line]);
        scratch.await_status(&id, "blocked");
        scratch.shell(&format!("PLANTED_TOKEN=abc dogwatch retry --refresh-env {id}")).exits(0);
        let said = scratch.run(&["wait", &id]).exits(1).prints(advice).stdout;
        let flag = said.split('`').find(|part| part.starts_with(advice)).unwrap();
        scratch.shell(&format!("dogwatch set {id} --retry {flag} && dogwatch wait {id}")).exits(0);
    }
    assert!(scratch.path("../outside/file").exists());
    confined(&scratch, &["--allow-read", "../outside"], "touch ~/outside/more")
        .exits(1)
        .notes("--allow-write");
    confined(&scratch, &["--no-network"], ": </dev/tcp/127.0.0.1/1")
        .exits(1)
        .notes("it has `--no-network`");
}

#[test]
fn its_folder_is_shared_and_its_temporary_folder_and_caches_are_private() {
    let scratch = scratch();
    scratch.shell("mkdir ~/.cache && touch ~/.cache/yours").exits(0);
    confined(&scratch, &[], "test ! -e ~/.cache/yours && touch here /tmp/mine-alone ~/.cache/mine")
        .exits(0);
    assert!(scratch.path("here").exists() && !scratch.path("../.cache/mine").exists());
    confined(&scratch, &[], "test ! -e /tmp/mine-alone && ! touch /usr/mine ~/mine").exits(0);
}

#[test]
fn a_need_that_cannot_be_met_blocks_the_task_and_runs_nothing() {
    let scratch = scratch();
    let home = scratch.home().to_str().unwrap();
    for (flags, cause) in [
        (["--allow-write", "../nowhere"], "no such file or folder"),
        (["--allow-read", home], "Dogwatch's home stays hidden"),
        (["--cwd", ".."], "give the task a `cwd` of its own"),
    ] {
        confined(&scratch, &flags, "touch ~/outside/ran ran").exits(1).notes(cause);
    }
    scratch
        .run(&["add", "--sandbox", "--external", "x"])
        .exits(2)
        .notes("no sandbox can confine it");
    assert!(is_untouched(&scratch) && !scratch.path("ran").exists());
}

#[test]
fn without_bubblewrap_or_user_namespaces_it_blocks_and_never_runs_unconfined() {
    for (breakage, cause) in [
        ("mount --bind /dev/null /usr/bin/bwrap", "install the package `bubblewrap`"),
        ("echo 0 > /proc/sys/user/max_user_namespaces", "user.max_user_namespaces"),
    ] {
        // Both last only for this namespace.
        let scratch = scratch();
        scratch.configure("agents.a = { kind = 'command', command = ['cat'], sandbox = true }");
        let work = "dogwatch run --sandbox -- touch ran; dogwatch doctor";
        let said =
            scratch.shell(&format!("unshare -rm sh -c '{breakage} && {{ {work}; }}'")).exits(1);
        said.notes(cause).prints("FAULT sandbox").prints(cause);
        assert!(!scratch.path("ran").exists());
    }
}

#[test]
fn an_agent_a_step_or_a_repository_can_have_it() {
    let escape = "touch ~/outside/file";
    let scratch = repository("echo 'sandbox = true' > .dogwatch.toml");
    scratch.configure(format!("agents.a = {{ kind = 'command', command = ['sh', '-c', '{escape}; echo tried'], sandbox = true }}"));
    scratch.write(
        "flow.yaml",
        format!("steps: [{{id: a, run: '! {escape}', sandbox: {{no_network: true}}}}]"),
    );
    scratch.ok(&["run", "--prompt", "Go.", "--agent", "a", "--check", &format!("! {escape}")]);
    scratch.ok(&["run", "--worktree", "--shell", &format!("! {escape}")]);
    scratch.ok(&["run", "flow.yaml"]);
    assert!(is_untouched(&scratch));
    assert_eq!(
        column(&scratch.json(&["list"]), "sandbox").iter().filter(|it| it.is_object()).count(),
        3
    );
    scratch.run(&["show", "4"]).prints("on, with no network");
}

#[test]
fn a_repository_cannot_widen_a_sandbox_that_the_user_has_set() {
    let scratch = repository("echo 'sandbox.allow_write = [\"~/outside\"]' > .dogwatch.toml");
    confined(&scratch, &["--worktree"], "touch ~/outside/file").exits(1);
    scratch.ok(&["run", "--worktree", "--shell", "touch ~/outside/file"]);
}

#[test]
fn allowing_more_takes_nothing_away() {
    let scratch =
        repository("echo 'sandbox.allow_read = [\"~/.ssh\", \"~/outside\"]' > .dogwatch.toml");
    scratch
        .run(&["run", "--worktree", "--shell", "cat ~/.ssh/key && touch ~/outside/file"])
        .exits(1);
    scratch.shell("dogwatch set 1 --allow-write ~/outside --retry && dogwatch wait 1").exits(0);
    confined(&scratch, &["--allow-read", "."], "touch here /dev/shm/there").exits(0);
    confined(&scratch, &[], "mkdir ~/.tool").exits(1).notes("/.tool` yourself");
}
