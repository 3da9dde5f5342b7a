//! `--sandbox`, as a user who is not root. These need bubblewrap.

mod children;
mod git;
mod real_work;
mod running;
mod walls;

use crate::support::{COMMIT, Finished, Scratch};

/// A home with a key in it, and a folder beside the working one.
fn scratch() -> Scratch {
    let scratch = Scratch::unprivileged();
    scratch.shell("mkdir ~/outside ~/.ssh && echo planted > ~/.ssh/key").exits(0);
    scratch
}

/// The same, in a repository that has what `line` makes.
fn repository(line: &str) -> Scratch {
    let scratch = scratch();
    scratch
        .shell(&format!("git init -qb main && {{ {line}\n}} && git add -A && {COMMIT} -m First"))
        .exits(0);
    scratch
}

fn confined(scratch: &Scratch, flags: &[&str], line: &str) -> Finished {
    scratch.run(&[&["run", "--sandbox", "--shell", line], flags].concat())
}

fn is_untouched(scratch: &Scratch) -> bool {
    scratch.path("../outside").read_dir().unwrap().next().is_none()
}
