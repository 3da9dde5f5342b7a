//! `check-cycles` against real little workspaces.
#![cfg(test)]

use std::fs;
use std::process::Command;

#[test]
fn layers_below_and_the_logger_may_be_used() {
    check(
        &[
            ("logger", &[]),
            ("dispatch-state", &["logger", "redb", "dev proptest"]),
            ("topology", &["dispatch-state", "minijinja"]),
            ("watchdog", &["dispatch-state", "dev topology"]),
            ("worktrees", &["logger"]),
            ("dogwatch", &["watchdog", "worktrees"]),
        ],
        &[],
    );
}

#[test]
fn a_dev_dependency_on_itself_is_no_cycle() {
    check(&[("dispatch-state", &["dev dispatch-state"])], &[]);
}

#[test]
fn a_cycle_fails_with_its_path() {
    check(
        &[("watchdog", &["recovery"]), ("recovery", &["topology"]), ("topology", &["watchdog"])],
        &[
            "cycle: recovery -> topology -> watchdog -> recovery",
            "forbidden edge: topology -> watchdog",
        ],
    );
}

#[test]
fn a_cycle_through_a_dev_or_build_dependency_fails_though_the_table_allows_each_edge() {
    check(
        &[("dogwatch", &["dev xtask"]), ("xtask", &["dogwatch"])],
        &["cycle: dogwatch -(dev)-> xtask -> dogwatch"],
    );
    check(
        &[("dogwatch", &["build xtask"]), ("xtask", &["dogwatch"])],
        &["cycle: dogwatch -(build)-> xtask -> dogwatch"],
    );
}

#[test]
fn an_edge_missing_from_the_table_fails() {
    check(
        &[("topology", &["agents"]), ("agents", &[]), ("team-routing", &["dev agents"])],
        &["forbidden edge: team-routing -(dev)-> agents", "forbidden edge: topology -> agents"],
    );
}

#[test]
fn a_crate_missing_from_the_table_fails() {
    check(&[("stowaway", &[])], &["unlisted crate: stowaway"]);
}

#[test]
fn dispatch_state_takes_no_further_third_party_crate() {
    // With no member of that name, `logger` is a stranger's crate from the registry.
    check(
        &[("dispatch-state", &["tokio", "logger", "build cc"])],
        &[
            "third-party crate: dispatch-state -(build)-> cc",
            "third-party crate: dispatch-state -> logger",
        ],
    );
}

#[test]
fn an_example_names_only_its_own_crates_and_no_library_takes_an_argument_parser() {
    check(
        &[
            ("example-handlers", &["dispatcher", "topology", "clap"]),
            ("dispatcher", &["topology"]),
            ("topology", &["clap"]),
            ("dogwatch", &["clap"]),
        ],
        &[
            "argument parser in a library: example-handlers -> clap",
            "argument parser in a library: topology -> clap",
            "forbidden edge: example-handlers -> topology",
        ],
    );
}

/// Each crate comes with its dependencies, as `NAME`, `dev NAME` or `build NAME`.
#[track_caller]
fn check(crates: &[(&str, &[&str])], faults: &[&str]) {
    let root = tempfile::tempdir().unwrap();
    let members: Vec<_> = crates.iter().map(|(name, _)| *name).collect();
    let workspace = format!("[workspace]\nmembers = {members:?}\n");
    fs::write(root.path().join("Cargo.toml"), workspace).unwrap();
    for (name, dependencies) in crates {
        let mut manifest = format!("[package]\nname = '{name}'\n");
        for dependency in *dependencies {
            let table = dependency.replace(' ', "-dependencies.");
            manifest += &match table.split_once('.') {
                Some(_) => format!("[{table}]\n"),
                None => format!("[dependencies.{table}]\n"),
            };
            let used = dependency.rsplit(' ').next().unwrap();
            manifest += &match members.contains(&used) {
                true => format!("path = '../{used}'\n"),
                false => "version = '1'\n".to_owned(),
            };
        }
        let folder = root.path().join(name);
        fs::create_dir_all(folder.join("src")).unwrap();
        fs::write(folder.join("src/lib.rs"), "").unwrap();
        fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    }

    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .args(["check-cycles", "--manifest-path"])
        .arg(root.path().join("Cargo.toml"))
        .output()
        .unwrap();

    let report = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.success(), faults.is_empty(), "{report}");
    assert_eq!(report.lines().count(), faults.len(), "{report}");
    for (line, fault) in report.lines().zip(faults) {
        assert!(line.starts_with(fault), "{report}");
    }
}
