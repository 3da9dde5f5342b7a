//! The simulator's command line.

use std::process::Command;

#[test]
fn a_run_of_no_seeds_is_refused_and_does_not_pass() {
    let run = |seeds| {
        Command::new(env!("CARGO_BIN_EXE_simulation")).args(["--seeds", seeds]).output().unwrap()
    };

    let refused = run("0");

    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("--seeds"));
    assert!(run("1").status.success());
}
