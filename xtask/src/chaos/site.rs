//! The scratch home of one storm, with a copy of the program and what the tasks write down.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::scratch::Home;

const FILES: [(&str, &str); 5] = [
    ("work.sh", include_str!("work.sh")),
    ("outer.yaml", include_str!("outer.yaml")),
    ("inner.yaml", include_str!("inner.yaml")),
    ("starts", ""),
    ("overlaps", ""),
];

/// The program is copied, so that a build during the storm changes nothing.
pub(super) fn make(program: &Path, config: &str) -> Result<Home> {
    let folder = tempfile::Builder::new().prefix("dogwatch-chaos-").tempdir()?;
    let copy = folder.path().join("dogwatch");
    fs::copy(program, &copy)
        .map_err(|error| format!("cannot copy `{}`: {error}", program.display()))?;
    Home::new(&copy, &folder.keep(), config)
}

/// The folder that tasks work in. It is beside the home, which a sandbox hides.
pub(super) fn work(home: &Home) -> PathBuf {
    home.path("").components().as_path().with_extension("work")
}

pub(super) fn furnish(home: &Home) -> Result {
    fs::create_dir_all(work(home).join("locks"))?;
    Ok(FILES.iter().try_for_each(|(name, text)| fs::write(work(home).join(name), text))?)
}

/// How many pieces of work have started at least once.
pub(super) fn begun(home: &Home) -> Result<usize> {
    Ok(fs::read_dir(work(home).join("locks"))?.count())
}
