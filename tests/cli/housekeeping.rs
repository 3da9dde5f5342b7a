//! Retention, `clean`, `backup`, `restore` and `completions`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Scratch, column, eventually, until_exists};

fn run_folders(scratch: &Scratch) -> usize {
    let entries = std::fs::read_dir(scratch.home().join("runs")).unwrap();
    entries.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
}

#[test]
fn clean_removes_what_is_over_and_nothing_that_an_open_task_needs() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--", "echo", "over"]);
    let parent = scratch.add(&["--external", "open"]);
    scratch.ok(&["run", "--parent", &parent, "--", "echo", "part"]);
    scratch.run(&["run", "--shell", "echo why; false"]).exits(1);
    scratch.add(&["--shell", &format!("echo going; touch began; {}", until_exists("go"))]);
    scratch.await_file("began");
    assert_eq!(scratch.ok(&["clean"]), "nothing to clean\n", "by default all this is too recent");

    let rehearsal = scratch.run(&["clean", "--older-than", "0s", "--dry-run"]);
    rehearsal.prints("would remove 1 log").prints("would remove the history of 1 task");
    assert_eq!(scratch.ok(&["logs", "1"]), "over\n");
    let cleaned = scratch.json(&["clean", "--older-than", "0s"]);

    assert_eq!([&cleaned["logs"]["removed"], &cleaned["history"]["removed"]], [1, 1]);
    scratch.run(&["show", "1"]).exits(1).notes("there is no task 1");
    assert_eq!(["3", "4", "5"].map(|id| scratch.ok(&["logs", id])), ["part\n", "why\n", "going\n"]);
    assert_eq!(run_folders(&scratch), 3);
    scratch.write("go", "");
    scratch.ok(&["wait", "5"]);
    assert_eq!(scratch.json(&["doctor"])["ledger"]["ok"], true);
}

#[test]
fn the_daemon_applies_retention_by_itself_and_says_that_a_log_is_gone() {
    let scratch = Scratch::with_config("retention = { logs = '1s', history = 'off' }");
    scratch.ok(&["run", "--key", "k", "--", "echo", "hello"]);
    eventually("the log is gone", || run_folders(&scratch) == 0);
    scratch.run(&["logs", "1"]).prints("no longer kept");

    scratch.configure("retention.history = '1s'");
    scratch.signal_daemon(rustix::process::Signal::HUP);
    eventually("the task is gone", || scratch.json(&["list"]) == json!([]));
    assert_eq!(scratch.add(&["--key", "k", "--external", "again"]), "2");
}

#[test]
fn a_backup_taken_under_load_restores_whole_and_paused_and_reuses_no_id() {
    let scratch = Scratch::new();
    let running = scratch.add(&["--shell", &format!("echo >> starts; {}", until_exists("go"))]);
    scratch.await_file("starts");
    scratch.write("lines", "true\n".repeat(300));
    scratch.ok(&["add", "--batch", "lines"]);
    let adding = "until [ -e go ]; do dogwatch add -- true >> acknowledged; done";
    let adding = crate::support::Running::start(scratch.program("sh").args(["-c", adding]));
    eventually("tasks are being added", || scratch.read("acknowledged").lines().count() > 2);
    let acknowledged = scratch.read("acknowledged").lines().count() + 301;

    scratch.ok(&["backup", "copy"]);

    assert_eq!(scratch.path("copy").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    scratch.write("go", "");
    adding.finish().exits(0);
    scratch.ok(&["wait", "--all"]);
    let latest: u64 = scratch.add(&["--external", "after the backup"]).parse().unwrap();
    scratch.ok(&["shutdown"]);
    let restored = scratch.json(&["restore", "copy"]);

    assert!(restored["tasks"].as_u64().unwrap() >= acknowledged as u64);
    assert!(std::path::Path::new(restored["replaced"].as_str().unwrap()).exists());
    assert_eq!(scratch.json(&["doctor"])["ledger"]["ok"], true);
    scratch.await_status(&running, "todo");
    assert_eq!(scratch.json(&["why", &running])["cause"]["kind"], "paused");
    assert_eq!(
        (scratch.read("starts").len(), scratch.add(&["--", "true"])),
        (1, (latest + 1).to_string())
    );
    scratch.ok(&["resume"]);
    scratch.ok(&["wait", "--all"]);
    assert_eq!(column(&scratch.task(&running)["runs"], "status"), ["lost", "succeeded"]);
}

#[test]
fn restore_refuses_a_daemon_a_live_run_and_a_file_that_is_no_backup() {
    let scratch = Scratch::new();
    scratch.add(&["--shell", &format!("touch began; {}", until_exists("go"))]);
    scratch.await_file("began");
    scratch.ok(&["backup", "copy"]);
    scratch.run(&["restore", "copy"]).exits(1).notes("a daemon is running");
    scratch.ok(&["shutdown"]);
    scratch.run(&["restore", "copy"]).exits(1).notes("run 1 is still going");

    scratch.write("go", "");
    scratch.ok(&["wait", "1"]);
    scratch.add(&["--external", "work"]);
    scratch.ok(&["claim"]);
    scratch.ok(&["shutdown"]);
    scratch.run(&["restore", "copy"]).exits(1).notes("run 2 of task 2 is not known to have ended");

    scratch.ok(&["cancel", "2"]);
    scratch.ok(&["shutdown"]);
    let whole = std::fs::read(scratch.path("copy")).unwrap();
    for bad in [&[][..], b"not a ledger", &whole[..whole.len() / 2]] {
        scratch.write("bad", bad);
        scratch.run(&["restore", "bad"]).exits(2).notes("not a sound backup").notes("/bad");
    }
    assert_eq!(scratch.task("2")["status"], "cancelled");
    assert_eq!(scratch.shell("ls $DOGWATCH_HOME | grep ledger").stdout, "ledger.redb\n");
}

#[test]
fn a_damaged_ledger_is_replaced_and_old_run_folders_are_not_taken_for_new_runs() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "kept"]);
    scratch.ok(&["backup", "copy"]);
    scratch.run(&["run", "--shell", "echo old; exit 7"]).exits(1);
    scratch.ok(&["shutdown"]);
    std::fs::write(scratch.home().join("ledger.redb"), "ruined").unwrap();

    scratch.run(&["restore", "copy"]).exits(0).prints("restored 1 task").prints("paused");

    scratch.ok(&["resume"]);
    assert_eq!(scratch.ok(&["run", "--", "echo", "new"]), "new\n");
    assert_eq!(column(&scratch.task("2")["runs"], "id"), [2]);
}

#[test]
fn backup_replaces_a_file_only_when_asked_and_never_the_ledger() {
    let scratch = Scratch::new();
    scratch.run(&["backup", "copy"]).exits(1).notes("there is no ledger");
    scratch.add(&["--external", "work"]);
    scratch.write("copy", "precious");
    scratch.run(&["backup", "copy"]).exits(1).notes("exists");
    assert_eq!(scratch.read("copy"), "precious");
    scratch.run(&["backup", "--replace", "copy"]).exits(0).prints("wrote copy");

    let ledger = scratch.home().join("ledger.redb");
    scratch.run(&["backup", "--replace", ledger.to_str().unwrap()]).exits(1).notes("in use");
    scratch.run(&["backup", "--replace", "."]).exits(1).notes("not a regular file");
    scratch.run(&["backup", "missing/copy"]).exits(1).notes("missing/copy");
}

#[test]
fn completions_complete_a_command_and_need_no_home() {
    let scratch = Scratch::new();
    let line = r#"bash -c 'eval "$(dogwatch completions bash)"
        COMP_WORDS=(dogwatch appr) COMP_CWORD=1; _dogwatch dogwatch appr dogwatch; echo $COMPREPLY'"#;
    assert_eq!(scratch.shell(line).exits(0).stdout, "approve\n");
    assert!(!scratch.home().exists());
}
