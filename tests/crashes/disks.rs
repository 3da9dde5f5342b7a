//! The disk fills, or the ledger on it is damaged.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Running, Scratch, column, eventually, is_alive, until_exists};
use crate::{line_in, of_runs, pid_in, scratch};

#[test]
#[ignore = "mounts a tmpfs, so needs `unshare --user --mount` to be permitted"]
fn a_full_disk_refuses_submissions_keeps_what_was_acknowledged_and_resumes_unaided() {
    let scratch = Scratch::new().without_autostart();
    let _disk = put_home_on_a_small_disk(&scratch);
    scratch.configure("[dispatch]\nmax_concurrent = 1");
    let _daemon = scratch.serve();
    let line = format!("echo $PPID > keeper; {}; exit 7", until_exists("full"));
    let running = scratch.add(&["--shell", &line]);
    let keeper = pid_in(&scratch, "keeper");
    let work = format!("echo >> starts.$DOGWATCH_TASK # {}", "padding ".repeat(12_288));
    let mut acknowledged = vec![scratch.add(&["--shell", &work])];

    fill(&scratch);
    // The ledger has its journal and some free pages to use up.
    eventually("a submission is refused", || {
        let answer = scratch.run(&["add", "--shell", &work]);
        if answer.code == Some(0) {
            acknowledged.push(answer.stdout.trim().into());
            return false;
        }
        answer.exits(1).notes("disk is full").stdout.is_empty()
    });
    scratch.write("full", "");
    eventually("the running task ends", || !is_alive(keeper));
    let listed = || column(&scratch.json(&["list"]), "id").len();
    assert_eq!(listed(), 1 + acknowledged.len());

    // Nothing asks the daemon for anything until the queue has run.
    fs::remove_file(scratch.home().join("ballast")).unwrap();
    acknowledged.iter().for_each(|task| _ = line_in(&scratch, &format!("starts.{task}")));

    assert_eq!(of_runs(&scratch, &running, "exit_code"), json!([7]));
    acknowledged.push(scratch.add(&["--shell", &work]));
    for task in &acknowledged {
        scratch.ok(&["wait", task]);
        assert_eq!(scratch.read(&format!("starts.{task}")), "\n");
    }
    assert_eq!(listed(), 1 + acknowledged.len());
}

/// The ledger can often go on writing to its own free pages when nothing else can be written.
#[test]
#[ignore = "mounts a tmpfs, so needs `unshare --user --mount` to be permitted"]
fn a_run_that_has_no_room_to_start_waits_for_it_and_spends_no_attempt() {
    let scratch = Scratch::new().without_autostart();
    let _disk = put_home_on_a_small_disk(&scratch);
    let daemon = scratch.serve();
    scratch.write("batch", "true\n".repeat(50));
    scratch.ok(&["run", "--batch", "batch"]);
    scratch.ok(&["pause"]);
    let [waits, cancelled] =
        [(); 2].map(|()| scratch.add(&["--shell", "echo >> starts.$DOGWATCH_TASK"]));

    fill(&scratch);
    scratch.ok(&["resume"]);
    eventually("both have been tried", || daemon.stderr().matches("no room").count() >= 2);
    scratch.ok(&["cancel", &cancelled]);
    eventually("the stop", || of_runs(&scratch, &cancelled, "live") == json!([false]));
    fs::remove_file(scratch.home().join("ballast")).unwrap();

    scratch.ok(&["wait", &waits]);
    assert_eq!(of_runs(&scratch, &waits, "status"), json!(["succeeded"]));
    assert_eq!([waits, cancelled].map(|task| scratch.read(&format!("starts.{task}"))), ["\n", ""]);
}

#[test]
#[ignore = "mounts a tmpfs, so needs `unshare --user --mount` to be permitted"]
fn output_that_a_full_disk_would_not_take_fails_the_run() {
    let scratch = Scratch::new().without_autostart();
    let _disk = put_home_on_a_small_disk(&scratch);
    let _daemon = scratch.serve();
    let line = format!("echo $PPID > keeper; {}; seq 100000", until_exists("full"));
    let task = scratch.add(&["--shell", &line]);
    let keeper = pid_in(&scratch, "keeper");
    scratch.kill_daemon();

    fill(&scratch);
    scratch.write("full", "");
    eventually("the run ends", || !is_alive(keeper));
    fs::remove_file(scratch.home().join("ballast")).unwrap();

    let _daemon = scratch.serve();
    scratch.run(&["wait", &task]).exits(1).prints("bytes of its log were lost");
    scratch.run(&["logs", &task, "--stdout"]).exits(1).notes("a full disk");
}

#[test]
fn a_ledger_damaged_after_a_shutdown_is_reported_and_left_as_it_is() {
    damage_is_reported(|scratch| _ = scratch.ok(&["shutdown"]));
}

#[test]
fn a_ledger_damaged_after_a_kill_is_reported_and_left_as_it_is() {
    damage_is_reported(Scratch::kill_daemon);
}

fn damage_is_reported(end_daemon: fn(&Scratch)) {
    const TASKS: usize = 400;
    let scratch = scratch("");
    let daemon = scratch.serve();
    scratch.ok(&["pause"]);
    scratch.write("batch", (0..TASKS).map(|n| format!("echo task-{n:03}\n")).collect::<String>());
    scratch.add(&["--batch", "batch"]);
    scratch.ok(&["set", "1", "--priority", "1"]);
    end_daemon(&scratch);
    daemon.finish();
    let ledger = scratch.home().join("ledger.redb");
    let sound = fs::read(&ledger).unwrap();

    // Damage to free pages would harm nothing, so it is aimed at a task in the middle.
    let title = b"task-200";
    let places: Vec<_> = (0..sound.len()).filter(|at| sound[*at..].starts_with(title)).collect();
    let damaged = |change: fn(&mut [u8], usize)| {
        let mut bytes = sound.clone();
        places.iter().for_each(|at| change(&mut bytes, *at));
        bytes
    };
    for (damage, bytes) in [
        ("a flipped bit", damaged(|bytes, at| bytes[at] ^= 1)),
        ("a zeroed page", damaged(|bytes, at| bytes[at / 4096 * 4096..][..4096].fill(0))),
        ("a page of ones", damaged(|bytes, at| bytes[at / 4096 * 4096..][..4096].fill(0xFF))),
        ("a lost end", sound[..places[0]].into()),
        ("an emptied file", Vec::new()),
    ] {
        println!("{damage}");
        fs::write(&ledger, &bytes).unwrap();
        scratch.run(&["serve"]).exits(1).notes("ledger.redb").notes("damaged");
        let listed = scratch.shell("DOGWATCH_AUTOSTART=1 dogwatch list --json");
        assert_eq!(listed.exits(1).notes("damaged").stdout, "");
        assert!(fs::read(&ledger).unwrap() == bytes, "the ledger with {damage} was written to");
    }

    fs::write(&ledger, sound).unwrap();
    let _daemon = scratch.serve();
    assert_eq!(column(&scratch.json(&["list"]), "id").len(), TASKS);
}

/// The tmpfs is mounted in a namespace of the process that this gives, and is reached through it.
fn put_home_on_a_small_disk(scratch: &Scratch) -> Running {
    let line = "mkdir disk && mount -t tmpfs -o size=16m,mode=700 none disk && echo mounted && exec sleep 600";
    let holder = Running::start(scratch.program("unshare").args(["-rm", "sh", "-c", line]));
    holder.await_stdout("mounted");
    symlink(format!("/proc/{}/cwd/disk", holder.pid().as_raw_nonzero()), scratch.home()).unwrap();
    holder
}

fn fill(scratch: &Scratch) {
    let mut ballast = File::create(scratch.home().join("ballast")).unwrap();
    // The limit is for the day that the home is not on the small disk.
    let filled = io::copy(&mut io::Read::take(io::repeat(1), 32 << 20), &mut ballast);
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
}
