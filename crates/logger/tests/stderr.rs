//! A subscriber belongs to a whole process, so each test runs this binary again as the one that logs.
#![cfg(test)]

use std::fs::File;
use std::process::{Command, Stdio};

#[test]
fn the_level_comes_from_the_environment() {
    for (setting, shown) in [
        (None, [false, true, true]),
        (Some(""), [false, true, true]),
        (Some("DEBUG"), [true, true, true]),
        (Some("error"), [false, false, true]),
        (Some("off"), [false, false, false]),
        (Some("loud"), [false, true, true]),
    ] {
        let log = log_of_child(setting, Stdio::piped());
        let seen = ["a detail", "some news", "a fault"].map(|line| log.contains(line));
        assert_eq!(seen, shown, "{setting:?}: {log}");
        assert_eq!(log.contains("DOGWATCH_LOG"), setting == Some("loud"));
        assert!(!log.contains('\x1b'), "{log:?}");
    }
}

#[test]
fn a_full_disk_is_survived() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    log_of_child(None, full.into());
}

#[test]
fn a_closed_stderr_is_survived() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    log_of_child(None, writer.into());
}

#[test]
#[ignore = "the process that the other tests start"]
fn child() {
    logger::init();
    logger::init();
    logger::debug!("a detail");
    logger::info!("some news");
    logger::error!("a fault");
}

fn log_of_child(setting: Option<&str>, stderr: Stdio) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "child", "--ignored", "--nocapture"])
        .env_remove("DOGWATCH_LOG")
        .envs(setting.map(|level| ("DOGWATCH_LOG", level)))
        .stderr(stderr)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}
