//! What the example prints.

use std::path::Path;
use std::process::{Command, Output};

#[test]
fn a_second_start_finds_the_result_and_runs_nothing() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("text"), "one two\nthree").unwrap();

    let (first, second) = (count(folder.path()), count(folder.path()));

    assert_eq!(String::from_utf8_lossy(&first.stdout), "attempt 1\ntask 1: 3 words\n");
    assert_eq!(String::from_utf8_lossy(&second.stdout), "task 1: 3 words\n");
    assert!(first.status.success() && second.status.success());
}

#[test]
fn a_failure_is_retried_and_then_told() {
    let folder = tempfile::tempdir().unwrap();

    let output = count(folder.path());

    assert_eq!(String::from_utf8_lossy(&output.stdout), "attempt 1\nattempt 2\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("No such file"), "{output:?}");
    assert!(!output.status.success());
}

#[test]
fn it_has_under_thirty_lines() {
    assert!(include_str!("../src/main.rs").lines().count() < 30);
}

fn count(folder: &Path) -> Output {
    let mut example = Command::new(env!("CARGO_BIN_EXE_example-handlers"));
    example.current_dir(folder).args(["ledger.redb", "text"]).output().unwrap()
}
