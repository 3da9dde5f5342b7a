//! Starting and ending the daemon.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Signal, getsid};

use crate::support::{Scratch, column, eventually, is_alive, until_exists};

#[test]
fn many_clients_at_once_start_one_daemon() {
    let scratch = Scratch::new();
    let clients: Vec<_> = (0..12).map(|_| scratch.spawn(&["add", "--external", "one"])).collect();
    let printed = clients.into_iter().map(|client| client.finish().exits(0).stdout);
    let mut ids: Vec<u32> = printed.map(|id| id.trim().parse().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=12));
    let daemon = scratch.daemon().unwrap();
    eventually("only the daemon is left", || scratch.processes() == [daemon]);
}

#[test]
fn an_autostarted_daemon_keeps_nothing_of_its_client() {
    let scratch = Scratch::with_config("");
    // This would never finish if the daemon held the pipe that it inherits as descriptor 7.
    scratch.shell("dogwatch list 7>&1").exits(0);
    let daemon = scratch.daemon().unwrap();
    assert_eq!(getsid(Some(daemon)).unwrap(), daemon);
    let folder = fs::read_link(format!("/proc/{}/cwd", daemon.as_raw_nonzero())).unwrap();
    assert_eq!(folder.as_os_str(), "/");
    assert_eq!(scratch.home().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn with_autostart_off_a_client_says_how_to_start_a_daemon() {
    let scratch = Scratch::new().without_autostart();
    scratch.run(&["list"]).exits(1).notes("dogwatch serve");
    scratch.run(&["wait", "--all"]).exits(1).notes("dogwatch serve");
    scratch.run(&["shutdown"]).exits(0).prints("no daemon is running");
}

#[test]
fn an_autostarted_daemon_leaves_only_once_it_has_nothing_to_do() {
    let scratch = Scratch::with_config("dispatch.idle_exit = '1s'");
    let first = scratch.add(&["--shell", "sleep 2.5"]);
    let daemon = scratch.daemon().unwrap();
    scratch.add(&["--after", &first, "--", "touch", "second"]);
    eventually("the daemon leaves", || !is_alive(daemon));
    assert!(scratch.path("second").exists());
    assert_eq!(column(&scratch.json(&["list"]), "status"), ["done", "done"]);
}

#[test]
fn an_autostarted_daemons_log_is_bounded() {
    let scratch = Scratch::with_config("");
    let log = scratch.home().join("daemon.log");
    fs::write(&log, vec![b'x'; 5 << 20]).unwrap();
    scratch.ok(&["list"]);
    assert!(log.metadata().unwrap().len() < 1 << 20);
}

#[test]
fn term_and_int_leave_runs_going() {
    let scratch = Scratch::new().without_autostart();
    let mut daemon = scratch.serve();
    let id =
        scratch.add(&["--shell", &format!("echo x >> starts; {}; exit 7", until_exists("go"))]);
    scratch.await_file("starts");
    for signal in [Signal::TERM, Signal::INT] {
        daemon.signal(signal);
        daemon.finish().exits(0);
        daemon = scratch.serve();
    }
    scratch.write("go", "");
    scratch.run(&["wait", &id]).exits(1).prints("status 7");
    assert_eq!(scratch.read("starts"), "x\n");
}

#[test]
fn a_drain_finishes_what_runs_and_starts_nothing_more() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1").without_autostart();
    let daemon = scratch.serve();
    scratch.add(&["--shell", &format!("touch began; {}; touch ended", until_exists("go"))]);
    let queued = scratch.add(&["--", "touch", "queued"]);
    scratch.await_file("began");

    let drain = scratch.spawn(&["shutdown", "--drain"]);
    drain.await_stderr("waiting for task 1 to end");
    eventually("it drains", || scratch.json(&["why", &queued])["cause"]["kind"] == "draining");
    scratch.write("go", "");
    drain.finish().exits(0);
    daemon.finish().exits(0);
    assert!(scratch.path("ended").exists() && !scratch.path("queued").exists());

    let _next = scratch.serve();
    scratch.ok(&["wait", "1", &queued]);
}

#[test]
fn a_client_inside_a_run_waits_for_a_daemon_and_starts_none() {
    let scratch = Scratch::new();
    let line = format!("touch began; {}; dogwatch heartbeat 2> notes", until_exists("go"));
    let id = scratch.add(&["--shell", &line]);
    scratch.await_file("began");
    scratch.kill_daemon();
    scratch.write("go", "");

    eventually("the run waits", || scratch.read("notes").contains("waiting for the daemon"));
    assert_eq!(scratch.daemon(), None);
    scratch.ok(&["wait", &id]);
}

#[test]
fn a_daemon_makes_its_socket_again_and_leaves_when_its_home_is_removed() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "old"]);
    let old = scratch.daemon().unwrap();
    fs::remove_file(scratch.home().join("dogwatch.sock")).unwrap();
    assert_eq!(scratch.daemon(), Some(old));

    fs::rename(scratch.home(), scratch.path("moved")).unwrap();
    assert_eq!(scratch.add(&["--external", "new"]), "1");
    eventually("the old daemon leaves", || !is_alive(old));
    assert!(scratch.daemon().is_some());
}

#[test]
fn a_drain_from_inside_a_run_does_not_claim_that_the_daemon_has_gone() {
    let scratch = Scratch::new();
    scratch.add(&["--shell", "dogwatch shutdown --drain > draft; mv draft said"]);
    scratch.await_file("said");
    assert_eq!(scratch.read("said"), "the daemon leaves once its runs have ended\n");
}
