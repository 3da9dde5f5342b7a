//! What the example prints, and what it does to a repository.

use std::path::Path;
use std::process::{Command, Output};

#[test]
fn work_that_passes_its_check_is_merged_and_leaves_nothing_behind() {
    let folder = project();

    let output = change(folder.path(), "grep -q two notes");

    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "changed notes\nmerged task 1\nremoved the worktree of task 1\n",
        "{output:?}"
    );
    let state = "cat notes; git status -s; git branch --format='%(refname:short)'; git worktree list | wc -l";
    assert_eq!(sh(&folder.path().join("project"), state), "one\ntwo\nmain\n1\n");
}

#[test]
fn work_that_fails_its_check_is_not_merged() {
    let folder = project();

    let output = change(folder.path(), "grep -q three notes");

    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("check"), "{output:?}");
    assert_eq!(sh(folder.path(), "cat project/notes"), "one\n");
}

fn project() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    sh(
        folder.path(),
        "git init -qb main project && cd project
         git config user.name Tester && git config user.email tester@example.com
         echo one > notes && git add . && git commit -qm First",
    );
    folder
}

fn change(folder: &Path, check: &str) -> Output {
    let mut example = isolated(env!("CARGO_BIN_EXE_example-merge"), &folder.join("project"));
    example.args(["../state", "echo two >> notes", check]).output().unwrap()
}

fn sh(folder: &Path, line: &str) -> String {
    let output = isolated("sh", folder).args(["-ec", line]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The user's own git config must not take part.
fn isolated(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command
}
