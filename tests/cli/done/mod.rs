//! P7: a task is done only if all of its work ran to its end and succeeded.

mod children;
mod differential;
mod input;
mod leftovers;
mod output;
mod shell;
mod steps;
mod surroundings;
mod tear_down;

use crate::support::{Finished, Running, Scratch};

const SHORT_GRACE: &str = "dispatch.stop_grace = '300ms'";

fn bash(scratch: &Scratch, script: &str) -> Finished {
    Running::start(scratch.program("bash").args(["-c", script])).finish()
}

#[track_caller]
fn reason(scratch: &Scratch, id: &str) -> String {
    scratch.task(id)["reason"]["message"].as_str().unwrap().to_owned()
}

/// Takes the words that steps have appended to the file `trail`.
fn trail(scratch: &Scratch) -> String {
    let trail = scratch.read("trail").trim().replace('\n', " ");
    scratch.write("trail", "");
    trail
}
