//! Commands that go on across a daemon's death, and requests whose answer is lost.

use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Scratch, column, until_exists};

#[test]
fn followers_survive_a_killed_daemon_and_miss_and_repeat_nothing() {
    let scratch = Scratch::new();
    let run =
        scratch.spawn(&["run", "--shell", &format!("echo one; {}; echo two", until_exists("go"))]);
    run.await_stdout("one");
    let (logs, wait) = (scratch.spawn(&["logs", "-f", "1"]), scratch.spawn(&["wait", "1"]));
    let events = scratch.spawn(&["events", "-f", "--json"]);
    logs.await_stdout("one");
    events.await_stdout("run_claimed");

    scratch.kill_daemon();
    scratch.write("go", "");

    assert_eq!(run.finish().exits(0).stdout, "one\ntwo\n");
    assert_eq!(logs.finish().exits(0).stdout, "one\ntwo\n");
    wait.finish().exits(0);
    events.await_stdout("task_done");
    let id = |line| serde_json::from_str::<Value>(line).unwrap()["id"].clone();
    let followed = events.stdout();
    assert_eq!(Vec::from_iter(followed.lines().map(id)), column(&scratch.json(&["events"]), "id"));
}

#[test]
fn a_follower_does_not_undo_a_shutdown() {
    let scratch = Scratch::new();
    let run = scratch.spawn(&["run", "--shell", &format!("echo began; {}", until_exists("go"))]);
    run.await_stdout("began");
    scratch.ok(&["shutdown"]);
    run.await_stderr("waiting for the daemon");
    assert_eq!(scratch.daemon(), None);

    scratch.write("go", "");
    scratch.ok(&["status"]);
    run.finish().exits(0);
}

#[test]
fn ctrl_c_detaches_and_says_how_to_reattach() {
    let scratch = Scratch::new();
    let run = scratch.spawn(&["run", "--shell", &format!("echo began; {}", until_exists("go"))]);
    run.await_stdout("began");
    run.signal(Signal::INT);
    run.finish().exits(130).notes("dogwatch logs -f 1").notes("dogwatch cancel 1");
    scratch.write("go", "");
    scratch.ok(&["wait", "1"]);
}

#[test]
fn a_submission_whose_answer_is_lost_is_added_once() {
    let scratch = Scratch::new().without_autostart();
    let _daemon = scratch.serve();
    std::fs::create_dir(scratch.path("relay")).unwrap();
    let relay = UnixListener::bind(scratch.path("relay/dogwatch.sock")).unwrap();
    let socket = scratch.home().join("dogwatch.sock");
    let relaying = std::thread::spawn(move || {
        for passes_the_answer_on in [false, true] {
            let (client, daemon) =
                (relay.accept().unwrap().0, UnixStream::connect(&socket).unwrap());
            std::thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &client, &mut &daemon));
                let mut answer = [0; 4096];
                let length = (&daemon).read(&mut answer).unwrap();
                if passes_the_answer_on {
                    io::copy(&mut &answer[..length], &mut &client).unwrap();
                }
                client.shutdown(std::net::Shutdown::Both).unwrap();
            });
        }
    });

    let receipt = scratch.json(&["--home", "relay", "add", "--external", "once"]);

    relaying.join().unwrap();
    assert_eq!((&receipt["id"], &receipt["created"]), (&1.into(), &false.into()));
    assert_eq!(column(&scratch.json(&["list"]), "title"), ["once"]);
}
