//! What was reviewed is what lands.

mod hooks;
mod night;
mod redone;
mod reviewed;
mod set_up;
mod stacks;
mod whole;

use crate::support::{COMMIT, Scratch};
use crate::worktrees::{assert_unharmed, project, reviewed, sh};

/// Commits one file on the branch that the user is on.
#[track_caller]
fn commit(scratch: &Scratch, file: &str, contents: impl AsRef<[u8]>) {
    scratch.write(file, contents);
    sh(scratch, &format!("git add -f {file}; {COMMIT} -m 'Set {file}' {file}"));
}

/// A shell line in a task's worktree.
#[track_caller]
fn inside(scratch: &Scratch, id: &str, line: &str) -> String {
    sh(scratch, &format!("cd \"$DOGWATCH_HOME/worktrees/{id}\"; {line}"))
}

fn hook(scratch: &Scratch, name: &str, script: &str) {
    scratch.write(&format!(".git/hooks/{name}"), format!("#!/bin/sh\n{script}\n"));
    sh(scratch, &format!("chmod +x .git/hooks/{name}"));
}

fn subjects(scratch: &Scratch) -> String {
    sh(scratch, "git log --format=%s main")
}
