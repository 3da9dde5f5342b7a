//! A run's whole tree dies before its task goes on, and no other process is touched.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;
use serde_json::json;

use crate::support::{Running, Scratch, eventually, is_alive, until_exists};
use crate::{line_in, of_runs, only_state_file, pid_in, scratch};

/// Takes a lock that every process of this attempt shares, and writes down whether it was free.
const TAKE_LOCK: &str = "exec 9> lock; flock -n 9; echo $? >> overlaps";

#[test]
fn a_stale_tree_that_ignores_term_is_dead_before_its_retry_and_its_report_is_refused() {
    let scratch = scratch("[dispatch]\nstop_grace = '1s'\n[watchdog]\ninterval = '50ms'");
    let _daemon = scratch.serve();
    let line = format!(
        "{TAKE_LOCK}
         if [ $DOGWATCH_ATTEMPT = 1 ]; then
             trap '' TERM; (setsid sleep 600 &); echo $DOGWATCH_RUN_TOKEN > token; sleep 600
         fi
         echo > retrying; until [ -e over ]; do echo working; sleep 0.05; done
         echo 2 > $DOGWATCH_OUTPUT"
    );
    let task = scratch.add(&["--stuck-after", "3s", "--shell", &line]);
    let token = line_in(&scratch, "token");
    let report = || scratch.run(&["complete", "--token", &token, "--output", "1"]);

    eventually("the fence", || of_runs(&scratch, &task, "status")[0] == "superseded");
    report().exits(1).notes("superseded");
    line_in(&scratch, "retrying");
    report().exits(1).notes("superseded");
    scratch.write("over", "");
    scratch.ok(&["wait", &task]);

    assert_eq!(scratch.read("overlaps"), "0\n0\n");
    assert_eq!(of_runs(&scratch, &task, "status"), json!(["superseded", "succeeded"]));
    assert_eq!(of_runs(&scratch, &task, "signal"), json!([9, null]));
    assert_eq!(scratch.task(&task)["output"], 2);
    assert!(scratch.event_kinds(&task).contains(&"report_refused".into()));
}

#[test]
fn cancel_ends_a_double_fork_in_its_own_session_and_spares_its_namesake() {
    let scratch = scratch("");
    let _daemon = scratch.serve();
    let task = scratch.add(&[
        "--shell",
        &format!(
            "(env -i setsid sh -c '{}' escaped &); echo $$ > leader; sleep 600",
            Bystander::LINE
        ),
    ]);
    let tree = [pid_in(&scratch, "escaped"), pid_in(&scratch, "leader")];
    let namesake = Bystander::start(&scratch);

    scratch.ok(&["cancel", &task]);
    eventually("the run is confirmed dead", || of_runs(&scratch, &task, "live") == json!([false]));

    assert_eq!(tree.map(is_alive), [false, false]);
    assert_eq!(of_runs(&scratch, &task, "status"), json!(["cancelled"]));
    namesake.assert_untouched(&scratch);
}

#[test]
fn a_run_whose_recorded_pids_name_a_stranger_is_lost_and_the_stranger_gets_no_signal() {
    let scratch = scratch("");
    let _first = scratch.serve();
    let line =
        format!("echo $PPID > keeper; echo $$ > leader; {}; kill -9 $PPID", until_exists("die"));
    let task = scratch.add(&["--on-lost", "block", "--shell", &line]);
    let pids = [pid_in(&scratch, "keeper"), pid_in(&scratch, "leader")];
    let state = only_state_file(&scratch);
    let record = |pid: Pid| format!(r#""pid":{},"#, pid.as_raw_nonzero());
    eventually("the leader is recorded", || {
        fs::read_to_string(&state).unwrap().contains(&record(pids[1]))
    });
    scratch.kill_daemon();
    scratch.write("die", "");
    eventually("both are dead", || !pids.into_iter().any(is_alive));

    // Start times count in hundredths of a second, and no pid is reused that quickly.
    std::thread::sleep(Duration::from_millis(20));
    let stranger = Bystander::start(&scratch);
    let theirs = record(stranger.0.pid());
    let reuse = |line: &str| {
        let reused =
            pids.iter().fold(line.to_owned(), |line, pid| line.replace(&record(*pid), &theirs));
        format!("{:1$}\n", reused.trim_end(), line.len())
    };
    let text: String = fs::read_to_string(&state).unwrap().lines().map(reuse).collect();
    assert_eq!(text.matches(&theirs).count(), 2);
    fs::write(&state, text).unwrap();
    let _second = scratch.serve();

    scratch.await_status(&task, "blocked");
    assert_eq!(of_runs(&scratch, &task, "status"), json!(["lost"]));
    stranger.assert_untouched(&scratch);
}

/// Odd attempts die while the daemon is down, so both kinds of recovery spend the one count.
#[test]
fn a_task_that_kills_its_keeper_is_blocked_after_max_recoveries_across_restarts() {
    let scratch = scratch("[watchdog]\nmax_recoveries = 3");
    let mut daemons = vec![scratch.serve()];
    let line = format!(
        "{TAKE_LOCK}; echo $PPID > keeper.$DOGWATCH_ATTEMPT; {}; kill -9 $PPID; sleep 600",
        until_exists("die.$DOGWATCH_ATTEMPT")
    );
    let task = scratch.add(&["--shell", &line]);
    for attempt in 1..=4 {
        let keeper = pid_in(&scratch, &format!("keeper.{attempt}"));
        assert_eq!(scratch.task(&task)["recoveries"], attempt - 1);
        scratch.kill_daemon();
        let die = || {
            scratch.write(&format!("die.{attempt}"), "");
            eventually("the keeper is dead", || !is_alive(keeper));
        };
        if attempt % 2 == 1 {
            die();
        }
        daemons.push(scratch.serve());
        die();
    }
    scratch.await_status(&task, "blocked");
    scratch.kill_daemon();
    eventually("nothing is left", || scratch.processes().is_empty());
    daemons.push(scratch.serve());

    let blocked = scratch.task(&task);
    assert_eq!(blocked["reason"]["kind"], "recoveries_exhausted");
    assert_eq!(blocked["recoveries"], 3);
    assert_eq!(of_runs(&scratch, &task, "status"), json!(["lost", "lost", "lost", "lost"]));
    assert_eq!(scratch.read("overlaps"), "0\n".repeat(4));
}

/// A process of the test's own, in a session of its own, which tells of any signal that it gets.
struct Bystander(Running);

impl Bystander {
    const LINE: &str = "trap \"echo signalled\" HUP INT TERM USR1 USR2 CONT; echo $$ > $0; \
        until [ -e dismissed ] || [ ! -e $0 ]; do sleep 0.05; done";

    fn start(scratch: &Scratch) -> Self {
        let arguments = ["sh", "-c", Self::LINE, "bystander"];
        let process = Running::start(scratch.program("setsid").args(arguments));
        assert_eq!(pid_in(scratch, "bystander"), process.pid());
        Self(process)
    }

    fn assert_untouched(self, scratch: &Scratch) {
        scratch.write("dismissed", "");
        assert_eq!(self.0.finish().exits(0).stdout, "");
    }
}
