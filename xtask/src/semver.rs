//! Checks that code which built against an earlier revision's crates still builds.
//!
//! `cargo-semver-checks` does the comparing. Left to itself it would build each crate's dependencies
//! anew, twice, so it is given rustdoc's JSON from one build of each workspace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cargo_metadata::{MetadataCommand, Package};

use crate::{Result, cargo, git, samples};

/// The last release.
const DEFAULT_BASELINE: &str = "2211673";

/// Items that moved to another crate, and are re-exported under these old paths. The tool cannot
/// follow such a re-export and reports the item as missing, so `moved_items_keep_their_old_paths`
/// in `tests/cli/promises.rs` checks each instead.
const MOVED: [&str; 1] = ["server::Retention"];

/// Variants that no page of a release's manual showed, and that are gone. The changelog has each.
const WITHDRAWN: [&str; 1] = ["WorktreeError::CheckHung"];

/// Nothing behind this feature is promised.
const TEST_SUPPORT: &str = "testing";

const RUSTDOC_FLAGS: &str = "-Z unstable-options --output-format json --cap-lints allow \
    --document-private-items --document-hidden-items";

/// The tool's exit code when it ran to the end and found a break.
const FOUND_BREAKS: i32 = 100;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The revision that made the promise
    #[arg(value_name = "REV", default_value = DEFAULT_BASELINE)]
    revision: String,
    /// Only these crates
    #[arg(long, value_name = "CRATE", num_args = 1.., value_delimiter = ',')]
    only: Vec<String>,
}

pub(crate) fn run(Options { revision, only }: Options) -> Result {
    if !cargo::command().args(["semver-checks", "--version"]).output()?.status.success() {
        return Err("this needs `cargo install --locked cargo-semver-checks`".into());
    }
    let root = git::root()?;
    let scratch = cargo::workspace()?.target_directory.into_std_path_buf().join("semver");
    let old_root = unpack(&root, &revision, &scratch)?;
    let mut promised = libraries(&old_root)?;
    if let Some(unknown) = only.iter().find(|name| promised.iter().all(|old| old.name != **name)) {
        return Err(format!("{revision} has no library crate `{unknown}`").into());
    }
    promised.retain(|old| only.is_empty() || only.contains(&old.name));
    // A crate that the revision does not have has promised nothing.
    let mut current = libraries(&root)?;
    current.retain(|new| promised.iter().any(|old| old.name == new.name));

    let old_docs = document(&old_root, &promised, &old_root.join("target"))?;
    let new_docs = document(&root, &current, &scratch.join("current"))?;
    let changed = samples::changed_since(&root, &revision)?;
    let mut faults: Vec<_> = changed.iter().map(|file| format!("`{file}` has changed")).collect();
    for old in &promised {
        let Some(new) = current.iter().find(|new| new.name == old.name) else {
            faults.push(format!("the crate `{}` is gone", old.name));
            continue;
        };
        let file = format!("{}.json", old.name.replace('-', "_"));
        let breaks = compare(&old_docs.join(&file), &new_docs.join(&file))?;
        let breaks = breaks.into_iter().chain(lost_features(old, new));
        faults.extend(breaks.map(|fault| format!("`{}`: {fault}", old.name)));
    }
    if !faults.is_empty() {
        return Err(format!("against {revision}:\n{}", faults.join("\n")).into());
    }
    println!("nothing that {revision} promised is broken (crates checked: {})", promised.len());
    Ok(())
}

/// Unpacks a revision's files under `scratch`, unless they are there, and returns their folder.
fn unpack(root: &Path, revision: &str, scratch: &Path) -> Result<PathBuf> {
    let commit = git::lines(root, &["rev-parse", "--verify", &format!("{revision}^{{commit}}")])
        .map_err(|_| format!("git knows no revision `{revision}`"))?
        .concat();
    let folder = scratch.join(&commit);
    if !folder.exists() {
        let archive = Command::new("git").current_dir(root).args(["archive", &commit]).output()?;
        if !archive.status.success() {
            return Err(format!("`git archive` ended with {}", archive.status).into());
        }
        let partial = folder.with_extension("partial");
        tar::Archive::new(archive.stdout.as_slice()).unpack(&partial)?;
        std::fs::rename(partial, &folder)?;
    }
    Ok(folder)
}

/// Lists the published library crates of a workspace.
fn libraries(root: &Path) -> Result<Vec<Package>> {
    let mut packages = MetadataCommand::new().current_dir(root).no_deps().exec()?.packages;
    packages.retain(|it| it.publish.is_none() && it.targets.iter().any(|target| target.is_lib()));
    Ok(packages)
}

/// Writes rustdoc's JSON for these crates, with every promised feature, and returns its folder.
fn document(root: &Path, packages: &[Package], target: &Path) -> Result<PathBuf> {
    let mut doc = cargo::command();
    doc.current_dir(root)
        .args(["doc", "--locked", "--lib", "--no-deps", "--target-dir"])
        .arg(target);
    doc.env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", RUSTDOC_FLAGS);
    for package in packages {
        doc.args(["--package", &package.name]);
        for feature in promised_features(package) {
            doc.args(["--features", &format!("{}/{feature}", package.name)]);
        }
    }
    cargo::succeed("`cargo doc`", &mut doc)?;
    Ok(target.join("doc"))
}

fn promised_features(package: &Package) -> impl Iterator<Item = &String> {
    package.features.keys().filter(|feature| *feature != TEST_SUPPORT)
}

/// Lists the features that are gone, or that no longer turn on a feature that they did.
fn lost_features(old: &Package, new: &Package) -> Vec<String> {
    let mut lost = Vec::new();
    for name in promised_features(old) {
        let Some(enables) = new.features.get(name) else {
            lost.push(format!("the feature `{name}` is gone"));
            continue;
        };
        let own = old.features[name].iter().filter(|other| old.features.contains_key(*other));
        let dropped = own.filter(|other| !enables.contains(other));
        lost.extend(dropped.map(|other| format!("the feature `{name}` no longer has `{other}`")));
    }
    lost
}

/// Runs the tool on two versions of a crate, and returns a line for each break.
fn compare(old: &Path, new: &Path) -> Result<Vec<String>> {
    let mut check = cargo::command();
    // Left to itself, the tool would let a higher version number excuse a break.
    check.args(["semver-checks", "--release-type", "minor", "--color", "never"]);
    check.arg("--baseline-rustdoc").arg(old).arg("--current-rustdoc").arg(new);
    let ran = check.stderr(Stdio::inherit()).output()?;
    let report = String::from_utf8_lossy(&ran.stdout);
    let found = failures(&report);
    match ran.status.code() {
        Some(0) => Ok(Vec::new()),
        Some(FOUND_BREAKS) if !found.is_empty() => {
            let breaks = found.into_iter().filter(|(lint, item)| !has_moved(lint, item));
            Ok(breaks.map(|(lint, item)| format!("{lint}: {item}")).collect())
        }
        _ => Err(format!("{report}`cargo semver-checks` ended with {}", ran.status).into()),
    }
}

/// Reads the tool's report as pairs of a lint's heading and an item that fails it.
fn failures(report: &str) -> Vec<(&str, &str)> {
    let sections = report.split("\n--- ").filter_map(|section| section.strip_prefix("failure "));
    let mut found = Vec::new();
    for section in sections {
        let (lint, rest) = section.split_once(" ---").unwrap_or(("", section));
        let items = rest.split_once("Failed in:").map_or(rest, |(_, items)| items);
        found.extend(items.trim().lines().map(|item| (lint, item.trim())));
    }
    found
}

/// Returns true if a failure only says that an item of [`MOVED`] or [`WITHDRAWN`] is missing.
fn has_moved(lint: &str, item: &str) -> bool {
    let Some((kind, rest)) = item.split_once(' ') else { return false };
    let path = rest.split(',').next().unwrap_or_default();
    (lint.starts_with(&format!("{kind}_missing:")) && MOVED.contains(&path))
        || (lint.starts_with("enum_variant_missing:") && WITHDRAWN.contains(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "
--- failure struct_missing: pub struct removed or renamed ---

Description:
A publicly-visible struct cannot be imported by its prior path.

Failed in:
  struct server::Retention, previously in file src/retention/mod.rs:24
  struct server::RetentionRule, previously in file src/retention/mod.rs:50

--- failure struct_now_doc_hidden: pub struct is now #[doc(hidden)] ---

Failed in:
  struct server::Retention, in file src/retention/mod.rs:24

--- warning function_must_use_added: function #[must_use] added ---

Failed in:
  function server::serve in src/lib.rs:1
";

    #[test]
    fn only_the_absence_of_a_moved_item_is_excused() {
        let excused: Vec<_> =
            failures(REPORT).into_iter().map(|(lint, item)| has_moved(lint, item)).collect();
        assert_eq!(excused, [true, false, false]);
    }
}
