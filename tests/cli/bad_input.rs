//! Each mistake gets a clear error, and loses nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Scratch, column};

#[test]
fn a_bad_flag_duration_or_id_is_bad_usage_and_starts_no_daemon() {
    let scratch = Scratch::new();
    for (arguments, message) in [
        ("add --retires 2 -- true", "--retries"),
        ("add", "required"),
        ("add echo hi", "dogwatch add -- echo hi"),
        ("add --shell true -- true", "cannot be used with"),
        ("add --external x --check true", "cannot be used with"),
        ("add --timeout 30 -- true", "write a number and a unit"),
        ("add --timeout 0s -- true", "longer than zero"),
        ("add --timeout 99999999999d -- true", "the limit is 3650d"),
        ("add --stuck-after soon -- true", "is not a duration"),
        ("add --on-lost maybe -- true", "retry, block"),
        ("add --env NAME -- true", "NAME=value"),
        ("add --priority high -- true", "--priority"),
        ("add --after first -- true", "whole number"),
        ("show 1.5", "whole number"),
        ("show 99999999999999999999", "whole number"),
        ("logs 1 --run 0", "--run"),
        ("move 1 finished", "is not a status"),
        ("cancel", "required"),
        ("wait", "required"),
        ("wait 1 --all", "cannot be used with"),
    ] {
        scratch.run(&Vec::from_iter(arguments.split(' '))).exits(2).notes(message);
    }
    assert!(!scratch.home().exists());
}

#[test]
fn an_unknown_id_is_refused_by_every_command() {
    let scratch = Scratch::new();
    for arguments in [
        "show 9",
        "why 9",
        "logs 9",
        "logs -f 9",
        "events 9",
        "events -f 9",
        "list --parent 9",
        "wait 9",
        "cancel 9",
        "retry 9",
        "set 9 --priority 1",
        "move 9 done",
        "approve 9",
        "reject 9 --reason no",
        "claim 9",
        "add --after 9 -- true",
        "add --parent 9 -- true",
    ] {
        scratch.run(&Vec::from_iter(arguments.split(' '))).exits(1).notes("there is no task 9");
    }
    let error = scratch.run(&["show", "9", "--json"]).exits(1);
    assert_eq!(error.notes(r#"{"error":{"code":"no_such_task""#).stdout, "");
    assert_eq!(scratch.ok(&["list", "--json"]), "[]\n");
}

#[test]
fn a_missing_program_blocks_at_once_whatever_its_retries() {
    let scratch = Scratch::new();
    scratch
        .run(&["run", "--retries", "5", "--", "no-such-program"])
        .exits(1)
        .notes("`no-such-program`");
    let task = scratch.task("1");
    assert_eq!(task["reason"]["kind"], "structural");
    assert_eq!(column(&task["runs"], "attempt"), [1]);
}

#[test]
fn a_submission_that_could_never_run_is_refused_at_once() {
    let scratch = Scratch::with_config("pools.gpu.slots = 1");
    scratch.write("file", "");
    scratch
        .run(&["add", "--cwd", "missing", "--", "true"])
        .exits(2)
        .notes("cannot run in `missing`");
    scratch.run(&["add", "--cwd", "file", "--", "true"]).exits(2).notes("not a folder");
    scratch.run(&["add", "--pool", "gpus", "--", "true"]).exits(1).notes("did you mean `gpu`?");
    scratch.run(&["add", "--shell", " "]).exits(2).notes("empty");
    scratch.run(&["add", "--", ""]).exits(2).notes("no program");
    scratch.run(&["add", "--group", "", "--", "true"]).exits(2).notes("group");
    assert_eq!(scratch.ok(&["list", "--json"]), "[]\n");
}

#[test]
fn a_folder_that_vanishes_before_the_start_blocks_the_task() {
    let scratch = Scratch::new();
    scratch
        .shell("mkdir gone && dogwatch pause && dogwatch add --cwd gone -- true && rmdir gone")
        .exits(0);
    scratch.ok(&["resume"]);
    scratch.run(&["wait", "1"]).exits(1).prints("gone");
}

#[test]
fn a_second_daemon_is_refused_and_the_first_goes_on() {
    let scratch = Scratch::new().without_autostart();
    let first = scratch.serve();
    let id = scratch.add(&["--external", "kept"]);
    scratch
        .run(&["serve"])
        .exits(1)
        .notes(&format!("(pid {}) is already running", first.pid().as_raw_nonzero()));
    assert_eq!(scratch.daemon(), Some(first.pid()));
    assert_eq!(scratch.task(&id)["title"], "kept");
}

#[test]
fn a_home_too_deep_for_a_socket_path_works() {
    let scratch = Scratch::with_home("a rather long folder name/".repeat(12));
    assert_eq!(scratch.ok(&["run", "--shell", "dogwatch heartbeat && echo deep"]), "deep\n");
    assert!(scratch.home().join("dogwatch.sock").exists());
    scratch.kill_daemon();
    assert_eq!(scratch.ok(&["logs", "1"]), "deep\n");
}

#[test]
fn a_home_that_is_a_file_or_is_shared_is_left_as_it_is() {
    let scratch = Scratch::new();
    scratch.write("file", "mine");
    scratch.run(&["--home", "file", "list"]).exits(2).notes("it is a file");
    assert_eq!(scratch.read("file"), "mine");

    scratch.shell("mkdir -m 1777 shared && dogwatch --home shared list").exits(2).notes("shared");
    assert_eq!(scratch.path("shared").metadata().unwrap().permissions().mode() & 0o7777, 0o1777);
}

#[test]
fn the_client_shows_why_a_damaged_ledger_stops_the_daemon() {
    let scratch = Scratch::with_config("");
    let ledger = scratch.home().join("ledger.redb");
    let garbage = "not a ledger\n".repeat(1000);
    fs::write(&ledger, &garbage).unwrap();
    scratch.run(&["list"]).exits(1).notes("could not start").notes("ledger.redb").notes("damaged");
    assert_eq!(fs::read_to_string(ledger).unwrap(), garbage);
}
