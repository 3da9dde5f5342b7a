//! Pipes, terminals, and users' text.

use std::process::Stdio;

use crate::support::{Scratch, until_exists};

const NASTY: &str = "a\u{1b}]0;title\u{7}\u{9b}31m\nb\u{202e}";

#[test]
fn a_terminal_gets_live_progress_and_tables_that_fit() {
    let scratch = Scratch::new();
    let line = format!("{}; echo the end # {}", until_exists("go"), "long ".repeat(30));
    let drawn = scratch.on_terminal(&["run", "--timeout", "60s", "--shell", &line], |drawn| {
        if drawn.contains("task 1 is running as attempt 1") {
            scratch.write("go", "");
        }
        ""
    });
    assert!(drawn.contains("\u{1b}[2Kthe end\r\n"), "{drawn:?}");

    let table = scratch.on_terminal(&["list"], |_| "");
    assert_eq!(table.lines().map(|line| line.chars().count()).max(), Some(60), "{table}");
    assert_eq!(table.lines().count(), 2, "{table}");
}

#[test]
fn off_a_terminal_progress_is_plain_lines() {
    let scratch = Scratch::new();
    scratch.ok(&["pause"]);
    let run = scratch.spawn(&["run", "--", "true"]);
    run.await_stderr("task 1 is todo: dispatch is paused\n");
    scratch.ok(&["resume"]);
    assert!(!run.finish().exits(0).stderr.contains(['\u{1b}', '\r']));
}

#[test]
fn users_text_carries_no_escapes_into_tables_or_notes() {
    let scratch = Scratch::new();
    let run = scratch.spawn(&["run", "--external", NASTY]);
    run.await_stderr("added");
    let claim = scratch.run(&["claim"]).exits(0);
    scratch.ok(&["fail", "--token", &claim.stdout, "--reason", NASTY]);

    let mut shown = claim.stderr + &run.finish().exits(1).stderr;
    for command in [&["list"][..], &["show", "1"], &["why", "1"], &["events"], &["wait", "1"]] {
        let printed = scratch.run(command).prints(r"a\u{1b}]0;title\u{7}\u{9b}31m");
        assert!(!printed.stdout.contains("\nb"), "{printed:?}");
        shown += &printed.prints(r"b\u{202e}").stdout;
    }
    assert!(!shown.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']), "{shown:?}");
    assert_eq!(scratch.task("1")["title"], NASTY);
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_result() {
    let scratch = Scratch::new();
    scratch.run(&["run", "--shell", "echo hi; false"]).exits(1);
    for (arguments, code) in [
        ("list", 0),
        ("list --json", 0),
        ("show 1", 0),
        ("logs 1", 0),
        ("events -f", 0),
        ("status", 0),
        ("--help", 0),
        ("wait 1", 1),
        ("run -- echo hi", 141),
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = scratch.command(&Vec::from_iter(arguments.split(' ')));
        let ended = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
        let stderr = String::from_utf8_lossy(&ended.stderr);
        assert_eq!(ended.status.code(), Some(code), "{arguments}: {stderr}");
        assert!(stderr.is_empty() || stderr.contains("detached"), "{arguments}: {stderr}");
    }
}
