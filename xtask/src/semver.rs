//! Checks that whatever built against an earlier revision's crates still builds.

use std::collections::BTreeSet;
use std::path::Path;

use cargo_metadata::Package;

use crate::{Result, cargo, git, samples};

/// Nothing behind this feature is promised.
const TEST_SUPPORT: &str = "testing";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The revision that made the promise, such as the last release's tag
    #[arg(value_name = "REV")]
    revision: String,
    /// Only these crates
    #[arg(long, value_name = "CRATE", num_args = 1.., value_delimiter = ',')]
    only: Vec<String>,
}

pub(crate) fn run(Options { revision, only }: Options) -> Result {
    let root = git::root()?;
    let mut promised = libraries_at(&root, &revision)?;
    if let Some(unknown) = only.iter().find(|name| !promised.contains(*name)) {
        return Err(format!("{revision} has no library crate `{unknown}`").into());
    }
    promised.retain(|name| only.is_empty() || only.contains(name));
    if !cargo::command().args(["semver-checks", "--version"]).output()?.status.success() {
        return Err("this needs `cargo install --locked cargo-semver-checks`".into());
    }

    let changed = samples::changed_since(&root, &revision)?;
    let mut faults: Vec<_> = changed.iter().map(|file| format!("`{file}` has changed")).collect();
    let workspace = cargo::workspace()?;
    for name in &promised {
        match workspace.packages.iter().find(|package| package.name == *name) {
            Some(package) => {
                faults.extend(check(package, &revision).err().map(|it| it.to_string()))
            }
            None => faults.push(format!("the crate `{name}` is gone")),
        }
    }
    if !faults.is_empty() {
        return Err(format!("against {revision}:\n{}", faults.join("\n")).into());
    }
    println!("nothing that {revision} promised is broken (crates checked: {})", promised.len());
    Ok(())
}

/// Each is named as its folder is.
fn libraries_at(root: &Path, revision: &str) -> Result<BTreeSet<String>> {
    let files = git::lines(root, &["ls-tree", "-r", "--name-only", revision, "crates"])
        .map_err(|_| format!("git knows no revision `{revision}`"))?;
    let names =
        files.iter().filter_map(|file| file.strip_prefix("crates/")?.strip_suffix("/src/lib.rs"));
    Ok(names.map(str::to_owned).collect())
}

fn check(package: &Package, revision: &str) -> Result {
    let mut check = cargo::command();
    check.args(["semver-checks", "--package", &package.name, "--baseline-rev", revision]);
    // Left to itself, the tool would let a higher version number excuse a break.
    check.args(["--release-type", "minor", "--default-features"]);
    for feature in package.features.keys().filter(|feature| *feature != TEST_SUPPORT) {
        check.args(["--features", feature]);
    }
    cargo::succeed(&format!("the check of `{}`", package.name), &mut check)
}
