//! Nothing waits in silence: every wait ends, or reaches a person.

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::{Scratch, eventually, is_alive, until_exists};

const EAGER: &str = "watchdog = { interval = '100ms', stuck_after = '1s' }\n";
const NOTIFY: &str = "notify.command = ['sh', '-c', 'cat >> ~/notices']\n";

fn await_alert(scratch: &Scratch) -> Value {
    let alerts = || scratch.json(&["status"])["alerts"].clone();
    eventually("there is an alert", || alerts() != json!([]));
    alerts()[0].clone()
}

fn await_notice(scratch: &Scratch, text: &str) {
    let notices = || std::fs::read_to_string(scratch.path("../notices")).unwrap_or_default();
    eventually("the notice has come", || notices().contains(text));
}

fn await_cause(scratch: &Scratch, id: &str, kind: &str) {
    eventually(kind, || scratch.json(&["why", id])["cause"]["kind"] == kind);
}

fn pid_in(scratch: &Scratch, file: &str) -> Pid {
    let read = || std::fs::read_to_string(scratch.path(file)).ok()?.trim().parse().ok();
    eventually("it has noted its pid", || read().is_some());
    Pid::from_raw(read().unwrap()).unwrap()
}

#[test]
fn parents_that_fill_the_pool_make_room_for_the_build_that_their_children_need() {
    let scratch = Scratch::new();
    scratch.add(&["--retries", "1", "--shell", "test -e tried || { touch tried; false; }"]);
    for _ in 0..4 {
        scratch.add(&["--shell", "dogwatch run --parent $DOGWATCH_TASK --after 1 -- true"]);
    }
    scratch.ok(&["wait", "--all", "--timeout", "60s"]);
}

#[test]
fn runs_that_wait_for_strangers_give_up_their_slots_and_never_overfill_the_pool() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
    let work = "mkdir busy && sleep 0.05 && rmdir busy";
    let line = format!("env -u DOGWATCH_RUN_TOKEN dogwatch run --shell '{work}' && {work}");
    (0..4).for_each(|_| drop(scratch.add(&["--shell", &line])));
    scratch.ok(&["wait", "--all", "--timeout", "60s"]);
    assert_eq!(scratch.json(&["status"])["counts"]["done"], 8);
}

#[test]
fn a_wait_is_named_and_is_no_progress() {
    let scratch = Scratch::new();
    scratch.add(&["--shell", &until_exists("go")]);
    scratch.add(&["--shell", "dogwatch wait 1"]);
    await_cause(&scratch, "2", "waiting");
    scratch.run(&["why", "2"]).prints("attempt 1 waits for task 1");
}

#[test]
fn a_cycle_across_two_pools_is_named_until_it_is_broken() {
    let scratch = Scratch::with_config(&format!(
        "{NOTIFY}watchdog.interval = '100ms'\npools.a.slots = 1\npools.b.slots = 1"
    ));
    for (own, other) in [("a", "b"), ("b", "a")] {
        let child = format!("dogwatch run --parent $DOGWATCH_TASK --pool {other} -- true");
        scratch.add(&[
            "--pool",
            own,
            "--shell",
            &format!("{}; {child}; sleep 600", until_exists("go")),
        ]);
    }
    scratch.await_status("2", "in_progress");
    scratch.write("go", "");
    let alert = await_alert(&scratch);
    assert_eq!(
        (&alert["evidence"]["finding"], alert["evidence"]["cycle"].as_array().unwrap().len()),
        (&json!("deadlock"), 4)
    );
    await_notice(&scratch, "deadlock");
    scratch.run(&["doctor"]).exits(1).prints("deadlock");

    scratch.ok(&["cancel", "2"]);
    eventually("the alert has ended", || scratch.json(&["status"])["alerts"] == json!([]));
}

#[test]
fn a_hung_run_gets_an_alert_though_its_external_child_lives() {
    let scratch = Scratch::with_config(EAGER);
    let child = "dogwatch add --parent $DOGWATCH_TASK --stuck-after off --external x";
    scratch.add(&[
        "--stuck-after",
        "1s",
        "--shell",
        &format!("{child}; dogwatch claim; exec sleep 600"),
    ]);
    assert_eq!(await_alert(&scratch)["task"], 1);
    assert_eq!(scratch.task("1")["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn an_alert_outlasts_a_restart_and_a_wait_tells_of_it() {
    let scratch = Scratch::with_config(EAGER);
    scratch.add(&["--shell", "echo once; exec sleep 600"]);
    let alert = await_alert(&scratch);
    scratch.kill_daemon();
    scratch.configure("watchdog = { interval = '100ms', stuck_after = '1h' }");
    scratch.ok(&["status"]);
    eventually("it is adopted", || scratch.event_kinds("1").contains(&"run_adopted".into()));
    assert_eq!(scratch.json(&["status"])["alerts"], json!([alert]));
    scratch.spawn(&["wait", "1"]).await_stderr("task 1 looks stuck");
}

#[test]
fn a_command_that_repeats_itself_gets_an_alert_and_lives_and_so_does_its_schedule() {
    let scratch = Scratch::with_config(&format!("{EAGER}{NOTIFY}"));
    let counting = scratch.add(&["--shell", "for i in $(seq 9999); do echo $i; sleep 0.2; done"]);
    let line = "until false; do echo $(date +%T) still down; sleep 0.2; done";
    scratch.ok(&["schedule", "add", "poll", "* * * * * *", "--stuck-after", "1s", "--shell", line]);
    let alert = await_alert(&scratch);
    assert_eq!((&alert["task"], &alert["evidence"]["finding"]), (&json!(2), &json!("repeating")));
    await_notice(&scratch, "only repeated itself");
    assert!(!scratch.event_kinds("2").contains(&"run_superseded".into()));
    assert_eq!(scratch.json(&["why", &counting])["cause"]["kind"], "running");
}

#[test]
fn an_agent_that_only_reconnects_or_spins_at_its_start_is_stuck() {
    let scratch = Scratch::with_config(&format!(
        "{EAGER}
        [agents.chatty]
        kind = 'command'
        command = ['sh', '-c', 'for i in $(seq 9999); do echo Reconnecting $i; sleep 0.2; done']
        [agents.spinning]
        kind = 'codex'
        command = ['sh', '-c', 'while :; do :; done']"
    ));
    for agent in ["chatty", "spinning"] {
        let id = scratch.add(&["--on-lost", "block", "--agent", agent, "--prompt", "work"]);
        scratch.await_status(&id, "blocked");
        assert!(scratch.event_kinds(&id).contains(&"run_superseded".into()));
    }
}

#[test]
fn a_task_behind_a_cancelled_one_needs_a_person() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "first"]);
    scratch.add(&["--after", "1", "--", "true"]);
    scratch.ok(&["cancel", "1"]);
    scratch.run(&["status"]).prints("task 2 waits for task 1, which is cancelled");
    scratch.run(&["why", "2"]).prints("needs a person");
}

#[test]
fn a_refused_config_and_what_a_shutdown_leaves_are_said() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "queued"]);
    scratch.ok(&["schedule", "add", "nightly", "@daily", "--", "true"]);
    scratch.configure("dispatch.max_concurent = 2");
    scratch.signal_daemon(Signal::HUP);
    eventually("status says so", || {
        scratch.ok(&["status"]).contains("refused, so the old one holds")
    });
    scratch.run(&["shutdown"]).prints("1 queued task and 1 schedule will not run");
}

#[test]
fn a_router_ends_with_its_daemon() {
    let scratch = Scratch::with_config(
        "agents.a = { kind = 'command', command = ['cat'] }
        agents.b = { kind = 'command', command = ['cat'] }
        teams.t = { members = ['a', 'b'], router = { command = ['sh', '-c', 'sleep 600 & echo $! > ~/pid; wait'] } }",
    );
    scratch.add(&["--agent", "team:t", "--prompt", "work"]);
    let router = pid_in(&scratch, "../pid");
    scratch.kill_daemon();
    eventually("the router has ended", || !is_alive(router));
}

#[test]
fn a_run_whose_folder_is_removed_while_no_daemon_runs_is_never_started_again() {
    for ends_first in [false, true] {
        let scratch = Scratch::new();
        let line = format!("echo $$ >> starts; {}", until_exists("go"));
        scratch.add(&["--on-lost", "block", "--shell", &line]);
        let first = pid_in(&scratch, "starts");
        scratch.kill_daemon();
        scratch.shell("rm -r $DOGWATCH_HOME/runs/1-*").exits(0);
        if ends_first {
            scratch.write("go", "");
            eventually("it has ended", || !is_alive(first));
        }
        scratch.await_status("1", "blocked");
        assert_eq!((scratch.read("starts").lines().count(), is_alive(first)), (1, false));
    }
}

/// It needs a user other than root, to whom `/proc` shows everything.
#[test]
#[ignore = "needs root, to mount /proc in a namespace: see .ci/run"]
fn a_process_that_proc_hides_is_stopped_with_its_run() {
    let scratch = Scratch::new();
    let script = "mount -t proc -o hidepid=2 proc /proc; mount -t tmpfs none /mnt
        cp $(command -v dogwatch) /mnt; cp /bin/sleep /mnt/hidden; chmod 111 /mnt/hidden; cd /mnt
        as='setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH=/usr/bin:/bin DOGWATCH_HOME=/mnt/home'
        $as mkdir -m 700 home; echo \"dispatch.stop_grace = '1s'\" > home/config.toml
        $as ./dogwatch add --shell 'setsid ./hidden 600 & sleep 0.2'; $as ./dogwatch wait 1 --timeout 30s";
    scratch.write("script", script);
    scratch.shell("unshare --mount --pid --fork sh -e script").exits(0).prints("task 1 is done");
}

#[test]
fn a_run_whose_slot_was_taken_goes_on_after_stuck_after_and_one_with_a_timeout_keeps_its_own() {
    for flags in [["--stuck-after", "1s"], ["--timeout", "1h"]] {
        let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
        scratch.add(&["--external", "outside"]);
        scratch.add(&[&flags[..], &["--shell", "dogwatch wait 1; touch go"]].concat());
        scratch.add(&["--shell", &until_exists("go")]);
        await_cause(&scratch, "2", "waiting");
        let has_started = flags[0] != "--timeout";
        scratch.await_status("3", if has_started { "in_progress" } else { "todo" });
        scratch.ok(&["move", "1", "done"]);
        scratch.ok(&["wait", "2", "3", "--timeout", "60s"]);
    }
}
