//! The daemon is killed or frozen, and its work carries on.

use std::fs::{self, File};
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::support::{eventually, is_alive, until_exists};
use crate::{line_in, of_runs, only_state_file, pid_in, scratch};

#[test]
fn runs_keep_their_exit_status_and_whole_log_through_a_kill() {
    let scratch = scratch("");
    let _first = scratch.serve();
    let add = |name: &str, end: &str| {
        let (down, over) = (until_exists("down"), until_exists(&format!("{name}.over")));
        let line = format!(
            "echo >> {name}.starts; echo before; echo $PPID > {name}.keeper
             {down}; echo unwatched >&2; echo > {name}.printed; {over}; echo after; {end}"
        );
        scratch.add(&["--shell", &line])
    };
    let (ends, lasts) = (add("ends", "exit 7"), add("lasts", "echo 42 > $DOGWATCH_OUTPUT"));
    let keeper = pid_in(&scratch, "ends.keeper");
    line_in(&scratch, "lasts.keeper");

    scratch.kill_daemon();
    scratch.write("down", "");
    scratch.write("ends.over", "");
    line_in(&scratch, "lasts.printed");
    eventually("the first run is over", || !is_alive(keeper));
    let _second = scratch.serve();
    eventually("adoption", || scratch.event_kinds(&lasts).contains(&"run_adopted".into()));
    scratch.write("lasts.over", "");
    scratch.run(&["wait", "--all"]).exits(1);

    assert_eq!(of_runs(&scratch, &ends, "exit_code"), json!([7]));
    assert_eq!(of_runs(&scratch, &lasts, "exit_code"), json!([0]));
    assert_eq!(scratch.task(&lasts)["output"], 42);
    for (task, name) in [(ends, "ends"), (lasts, "lasts")] {
        assert_eq!(scratch.ok(&["logs", &task]), "before\nunwatched\nafter\n");
        assert_eq!(scratch.read(&format!("{name}.starts")), "\n");
    }
}

/// A daemon's first launch takes a lock on `runs/` before it spawns anything, and here the test has it.
#[test]
fn five_kills_between_claim_and_spawn_cost_no_start_and_no_recovery() {
    let scratch = scratch("[dispatch]\nmax_concurrent = 5");
    fs::create_dir(scratch.home().join("runs")).unwrap();
    let runs = File::open(scratch.home().join("runs")).unwrap();
    runs.lock().unwrap();

    let mut tasks = Vec::new();
    for _ in 0..5 {
        let daemon = scratch.serve();
        tasks.push(scratch.add(&["--shell", "echo >> starts.$DOGWATCH_TASK"]));
        eventually("every claim is being launched", || locks_awaited(daemon.pid()) == tasks.len());
        scratch.kill_daemon();
        assert_eq!(scratch.processes(), []);
    }
    runs.unlock().unwrap();
    let _daemon = scratch.serve();
    scratch.ok(&["wait", "--all"]);

    for task in tasks {
        assert_eq!(scratch.read(&format!("starts.{task}")), "\n");
        assert_eq!(scratch.task(&task)["recoveries"], 0);
        assert_eq!(of_runs(&scratch, &task, "status"), json!(["succeeded"]));
    }
}

/// Restart recovery is held in its probe of an old run, whose state file is a FIFO for the while.
#[test]
fn tasks_submitted_and_claimed_while_restart_recovery_is_held_start_once() {
    let scratch = scratch("");
    let _first = scratch.serve();
    let work = format!("echo >> starts.$DOGWATCH_TASK; {}", until_exists("over"));
    let old = scratch.add(&["--shell", &work]);
    line_in(&scratch, &format!("starts.{old}"));
    // Restart recovery ends by putting this back, which shows how far it has come.
    let stranded = scratch.add(&["--external", "stranded"]);
    scratch.ok(&["move", &stranded, "in_progress"]);
    scratch.kill_daemon();

    let state = only_state_file(&scratch);
    let fifo = scratch.path("fifo");
    fs::rename(&state, scratch.path("state")).unwrap();
    rustix::fs::mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    fs::hard_link(&fifo, &state).unwrap();
    let _second = scratch.serve();

    let post = |route: &str, token, body: serde_json::Value| {
        let (status, answer) = scratch.http(&format!("POST /v1/{route}"), token, &body.to_string());
        assert!((200..300).contains(&status), "{answer}");
        answer
    };
    let path = format!("PATH={}", std::env::var("PATH").unwrap());
    let submission = json!({"work": {"shell": work}, "cwd": scratch.path(""), "env": [path]});
    let command = post("tasks", None, submission)["id"].to_string();
    let external = post("tasks", None, json!({"work": {"external": "by hand"}}))["id"].clone();
    let claim = post("claim", None, json!({"task": external}));
    line_in(&scratch, &format!("starts.{command}"));
    assert_eq!(scratch.task(&stranded)["status"], "in_progress", "recovery was not held");

    fs::rename(scratch.path("state"), &state).unwrap();
    // This succeeds only while a reader waits, and lets it go.
    rustix::fs::open(&fifo, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        .unwrap();
    scratch.await_status(&stranded, "todo");
    post("run/complete", claim["token"].as_str(), json!({}));
    scratch.write("over", "");

    for task in [&old, &command, &external.to_string()] {
        scratch.ok(&["wait", task]);
        assert_eq!(
            scratch.event_kinds(task),
            ["task_added", "run_claimed", "run_succeeded", "task_done"]
        );
    }
    assert_eq!([old, command].map(|task| scratch.read(&format!("starts.{task}"))), ["\n", "\n"]);
}

#[test]
fn a_daemon_frozen_past_stuck_after_recovers_nothing() {
    const STUCK_AFTER: Duration = Duration::from_secs(6);
    let scratch = scratch(&format!(
        "[watchdog]\ninterval = '50ms'\nstuck_after = '{STUCK_AFTER:?}'\nquiet_commands = 'recover'"
    ));
    let daemon = scratch.serve();
    let worker = scratch.add(&["--external", "its heartbeats cannot arrive"]);
    let runless = scratch.add(&["--external", "runless"]);
    let canary = scratch.add(&["--external", "canary", "--stuck-after", "1ms"]);
    let quiet = scratch.add(&["--", "sleep", "600"]);
    let token = scratch.ok(&["claim", &worker]);
    scratch.ok(&["move", &runless, "in_progress"]);

    daemon.signal(Signal::STOP);
    std::thread::sleep(STUCK_AFTER + Duration::from_secs(1));
    daemon.signal(Signal::CONT);
    // Its recovery proves that the watchdog has ticked since.
    scratch.ok(&["move", &canary, "in_progress"]);
    scratch.await_status(&canary, "todo");

    assert_eq!(scratch.task(&runless)["status"], "in_progress");
    assert_eq!(scratch.event_kinds(&quiet), ["task_added", "run_claimed"]);
    scratch.ok(&["complete", "--token", token.trim()]);
    // Time awake still counts.
    scratch.await_status(&runless, "todo");
}

/// How many threads of this process wait for a `flock`.
fn locks_awaited(process: Pid) -> usize {
    let pid = process.as_raw_nonzero().to_string();
    let is_waiter = |line: &&str| {
        let words: Vec<_> = line.split_whitespace().collect();
        matches!(words[..], [_, "->", "FLOCK", _, _, waiter, ..] if waiter == pid)
    };
    fs::read_to_string("/proc/locks").unwrap().lines().filter(is_waiter).count()
}
