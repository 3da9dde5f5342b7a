//! Writes the samples of the present stored format, which every later release must open.

use std::fs;
use std::path::Path;

use crate::{Result, cargo, git};

/// The samples themselves. The text beside them is how the present code reads them, and may grow.
const STORED: &str = "tests/samples/*.gz";
/// In each, `samples::fresh…` writes a sample that is missing, and `samples::stored…` reads it.
const SUITES: [&[&str]; 2] =
    [&["--package", "dispatch-state", "--lib"], &["--package", "dogwatch", "--test", "cli"]];

pub(crate) fn run() -> Result {
    let root = git::root()?;
    let mut released = Vec::new();
    for tag in git::lines(&root, &["tag", "--list", "v[0-9]*"])? {
        released.extend(git::lines(&root, &["ls-tree", "-r", "--name-only", &tag, "tests"])?);
    }
    for sample in git::lines(&root, &["ls-files", "--cached", "--others", STORED])? {
        if released.contains(&sample) {
            eprintln!("`{sample}` has been released, and stays as it is");
        } else if root.join(&sample).exists() {
            fs::remove_file(root.join(sample))?;
        }
    }
    for suite in SUITES {
        for (tests, variable) in
            [("fresh", "DOGWATCH_TEST_KEEP_SAMPLES"), ("stored", "UPDATE_EXPECT")]
        {
            let mut test = cargo::command();
            test.current_dir(&root).arg("test").args(suite).arg(format!("samples::{tests}"));
            cargo::succeed("`cargo test`", test.env(variable, "1"))?;
        }
    }
    Ok(())
}

/// The samples that a revision has, and that the working tree no longer has as they were.
pub(crate) fn changed_since(root: &Path, revision: &str) -> Result<Vec<String>> {
    let diff = ["diff", "--name-only", "--no-renames", "--diff-filter=MD", revision, "--", STORED];
    git::lines(root, &diff)
}
