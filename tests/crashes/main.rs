//! Crashes, kills and broken disks, through the binary and with real processes.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests")]
#![allow(clippy::print_stdout, reason = "for `--show-output`, and to say which case failed")]

mod batch;
mod disks;
mod floods;
mod restarts;
#[path = "../support/mod.rs"]
mod support;
mod trees;

use std::path::PathBuf;

use rustix::process::Pid;
use serde_json::Value;

use support::{Scratch, column, eventually};

/// No client starts a daemon here, so one that dies stays dead until its test starts the next.
fn scratch(config: &str) -> Scratch {
    Scratch::with_config(config).without_autostart()
}

/// The line that a task writes to this file, once it has.
#[track_caller]
fn line_in(scratch: &Scratch, file: &str) -> String {
    eventually(&format!("{file} is written"), || scratch.read(file).ends_with('\n'));
    scratch.read(file).trim().to_owned()
}

#[track_caller]
fn pid_in(scratch: &Scratch, file: &str) -> Pid {
    Pid::from_raw(line_in(scratch, file).parse().unwrap()).unwrap()
}

/// One field of each of a task's runs, as an array.
#[track_caller]
fn of_runs(scratch: &Scratch, task: &str, field: &str) -> Value {
    column(&scratch.task(task)["runs"], field).into()
}

/// The keeper's record of the one run that there is.
fn only_state_file(scratch: &Scratch) -> PathBuf {
    let entries = std::fs::read_dir(scratch.home().join("runs")).unwrap();
    let files = entries.map(|entry| entry.unwrap().path().join("state"));
    let [file] = files.filter(|file| file.exists()).collect::<Vec<_>>().try_into().unwrap();
    file
}
