//! `--batch`.

use crate::support::{Scratch, column};

#[test]
fn a_batch_adds_one_task_a_line_and_prints_their_ids() {
    let scratch = Scratch::new();
    let added = scratch.shell(r"printf 'touch a\ntouch b\n' | dogwatch add --group g --batch -");
    assert_eq!(added.exits(0).stdout, "1\n2\n");
    scratch.ok(&["wait", "--group", "g"]);
    assert!(scratch.path("a").exists() && scratch.path("b").exists());
}

#[test]
fn run_on_a_batch_names_what_failed_and_counts_the_rest() {
    let scratch = Scratch::new();
    scratch.write("jobs", "true\n".repeat(24) + "exit 4\n");
    let run = scratch.run(&["run", "--batch", "jobs"]).exits(1);
    assert_eq!(
        run.stdout,
        "task 25 is blocked: exited with status 4\n25 tasks: 1 blocked, 24 done\n"
    );
}

#[test]
fn a_file_as_users_save_it_gives_the_same_tasks_as_a_clean_one() {
    let scratch = Scratch::new();
    scratch.ok(&["pause"]);
    for (group, file) in [
        ("clean", "echo é\necho b\n"),
        ("windows", "\u{FEFF}echo é\r\necho b\r\n"),
        ("untidy", "#!/bin/sh\n\n  echo é \n \t\r\n# a note\necho b"),
        ("joined", "\u{FEFF}echo é\n\u{FEFF}echo b\n"),
    ] {
        scratch.write("jobs", file);
        scratch.add(&["--group", group, "--batch", "jobs"]);
        let commands = column(&scratch.json(&["list", "--group", group]), "command");
        let lines: Vec<_> = commands.iter().map(|command| &command[2]).collect();
        assert_eq!(lines, ["echo é", "echo b"], "{group}");
    }
}

#[test]
fn a_line_is_run_with_the_bytes_that_the_shell_would_see() {
    let scratch = Scratch::new();
    scratch.write("jobs", b"printf %s 'caf\xE9' > latin\nprintf %s > spaced a\\ \n");
    scratch.ok(&["run", "--batch", "jobs"]);
    assert_eq!(std::fs::read(scratch.path("latin")).unwrap(), b"caf\xE9");
    assert_eq!(scratch.read("spaced"), "a ");
}

#[test]
fn a_bad_batch_names_the_cause_and_the_line_and_adds_nothing() {
    let scratch = Scratch::new();
    let long = format!("true\n{}\n", "x".repeat(128 << 10));
    for (file, message) in [
        (&b"\xFF\xFEt\0r\0u\0e\0\n\0"[..], "jobs: line 1 is UTF-16"),
        (b"true\n\nech\0o\n", "jobs: line 3 holds a NUL"),
        (b"true\rtrue\r", "jobs: line 1 holds a carriage return"),
        (b"rm -r build \\\n  cache\n", "jobs: line 1 ends in a backslash"),
        (long.as_bytes(), "jobs: line 2 is too long"),
        (b"\n\n", "jobs: there are no commands"),
    ] {
        scratch.write("jobs", file);
        scratch.run(&["add", "--batch", "jobs"]).exits(2).notes(message);
    }
    scratch.run(&["add", "--batch", "missing"]).exits(2).notes("missing: No such file");
    assert_eq!(scratch.ok(&["list", "--json"]), "[]\n");
}

#[test]
fn an_endless_batch_is_refused() {
    let scratch = Scratch::new();
    scratch.shell("yes true | dogwatch add --batch -").exits(2).notes("1,000,000 lines");
    scratch
        .shell(r"yes | tr -d '\n' | dogwatch add --batch -")
        .exits(2)
        .notes("line 1 is too long");
}
