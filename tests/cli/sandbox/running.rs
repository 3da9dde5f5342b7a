//! A confined run is watched, stopped and adopted as any other.

use rustix::process::{Signal, kill_process};

use super::{confined, scratch};
use crate::support::{Scratch, eventually, until_exists};

fn processes_named(scratch: &Scratch, name: &str) -> Vec<rustix::process::Pid> {
    let is_named = |pid: &rustix::process::Pid| {
        std::fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero()))
            .is_ok_and(|it| it.starts_with(name.as_bytes()))
    };
    scratch.processes().into_iter().filter(is_named).collect()
}

#[test]
fn its_input_output_status_and_background_jobs_are_as_outside() {
    let scratch = scratch();
    scratch.shell("echo in | dogwatch run --sandbox --shell 'cat; echo err >&2; echo 7 > $DOGWATCH_OUTPUT'").exits(0).prints("in\n").notes("err");
    assert_eq!(scratch.task("1")["output"], 7);
    confined(&scratch, &[], "kill -SEGV $$").exits(1).notes("signal 11");
    confined(&scratch, &[], "(sleep 0.2; touch late) &").exits(0);
    assert!(scratch.path("late").exists());
    confined(&scratch, &[], "ln -s ~/.ssh/key $DOGWATCH_OUTPUT").exits(1);
    confined(
        &scratch,
        &["--no-network"],
        "echo piped | dogwatch run --parent $DOGWATCH_TASK --stdin -- cat",
    )
    .exits(0)
    .prints("piped");
}

#[test]
fn a_stop_lets_its_trap_run() {
    let scratch = scratch();
    let id = scratch.add(&[
        "--sandbox",
        "--shell",
        "trap 'sleep 0.2; touch tidied; exit' TERM; touch ready; sleep 600 & wait",
    ]);
    scratch.await_file("ready");
    scratch.ok(&["cancel", &id]);
    scratch.await_file("tidied");
}

#[test]
fn it_is_adopted_and_reaches_the_next_daemon() {
    let scratch = scratch();
    let id = scratch.add(&[
        "--sandbox",
        "--shell",
        &format!("touch ready; {}; dogwatch complete --output 5", until_exists("go")),
    ]);
    scratch.await_file("ready");
    scratch.kill_daemon();
    scratch.write("go", "");
    scratch.ok(&["wait", &id]);
    let task = scratch.task(&id);
    assert_eq!((&task["output"], task["runs"].as_array().unwrap().len()), (&5.into(), 1));
}

#[test]
fn nothing_outlives_a_killed_keeper_even_with_no_daemon() {
    let scratch = scratch();
    scratch.add(&["--sandbox", "--shell", "(setsid sleep 600 &); touch ready; sleep 600"]);
    scratch.await_file("ready");
    eventually("both sleep", || processes_named(&scratch, "sleep").len() == 2);
    scratch.kill_daemon();
    processes_named(&scratch, "dogwatch-keeper")
        .into_iter()
        .for_each(|keeper| _ = kill_process(keeper, Signal::KILL));
    eventually("nothing is left", || scratch.processes().is_empty());
}

#[test]
fn silent_work_is_progress_and_a_hang_is_not() {
    let scratch = scratch();
    scratch.configure("watchdog.interval = '100ms'");
    let line = "[ $DOGWATCH_ATTEMPT = 1 ] && sleep 600; while [ $SECONDS -lt 4 ]; do :; done";
    confined(&scratch, &["--stuck-after", "2s"], line).exits(0);
    assert_eq!(
        crate::support::column(&scratch.task("1")["runs"], "status"),
        ["superseded", "succeeded"]
    );
}

#[test]
fn a_start_that_fails_does_not_harm_the_keepers_next_run() {
    let scratch = scratch();
    scratch.run(&["run", "--sandbox", "--", "no-such-program"]).exits(1);
    confined(&scratch, &[], "sleep 0.3").exits(0);
}
