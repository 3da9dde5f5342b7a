//! How much an embedder has to build.
#![cfg(test)]

use std::collections::BTreeSet;
use std::process::Command;

#[test]
fn the_watchdog_alone_builds_at_most_30_packages() {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--offline", "--package", "watchdog"])
        .args(["--edges", "normal,build", "--prefix", "none", "--no-dedupe"])
        .output()
        .unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let packages: BTreeSet<_> = str::from_utf8(&tree.stdout).unwrap().lines().collect();
    assert!(packages.len() <= 30, "{} packages: {packages:#?}", packages.len());
}
