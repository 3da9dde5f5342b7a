//! Writes the samples of the present stored format, which every later release must open.

use std::path::Path;

use crate::{Result, cargo, git};

/// The samples themselves. The text beside them is how the present code reads them, and may grow.
const STORED: &str = "tests/samples/*.gz";

/// In each suite, `samples::fresh…` writes a sample that is missing, and `samples::stored…` reads it.
/// One that exists is never written again, since a release may have it.
pub(crate) fn run() -> Result {
    for (tests, variable) in [("fresh", "DOGWATCH_TEST_KEEP_SAMPLES"), ("stored", "UPDATE_EXPECT")]
    {
        let mut test = cargo::command();
        test.args(["test", "--workspace", "--lib", "--test", "cli", &format!("samples::{tests}")]);
        cargo::succeed("`cargo test`", test.env(variable, "1"))?;
    }
    Ok(())
}

/// The samples that a revision has, and that the working tree no longer has as they were.
pub(crate) fn changed_since(root: &Path, revision: &str) -> Result<Vec<String>> {
    let diff = ["diff", "--name-only", "--no-renames", "--diff-filter=MD", revision, "--", STORED];
    git::lines(root, &diff)
}
