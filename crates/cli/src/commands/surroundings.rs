//! What a task takes over from the process that submits it: folder, variables, umask and limits.

use std::ffi::OsString;
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::LazyLock;

use process_runtime::ProcessLimits;
use runtime::Command;
use rustix::fs::Mode;
use rustix::process::umask;

use crate::error::{Error, Result};
use crate::terminal;

/// This process's environment as `NAME=value`, with its umask and limits, and with `more`.
pub(super) fn own_environment(more: Option<(OsString, OsString)>) -> Result<Vec<OsString>> {
    let limits = (Command::LIMITS_VARIABLE.into(), terminal::json(&own_limits()?)?.into());
    let variables = std::env::vars_os().chain([own_umask(), limits]).chain(more);
    Ok(variables
        .map(|(name, value)| OsString::from_iter([&*name, "=".as_ref(), &*value]))
        .collect())
}

/// Checks a folder to run in, which is the current one by default, and gives its absolute path.
pub(super) fn folder(named: Option<&Path>) -> Result<PathBuf> {
    let Some(named) = named else {
        return current_folder().map_err(|error| {
            Error::Usage(format!("cannot run in the current folder: {error}; pass --cwd DIR"))
        });
    };
    let checked = named.metadata().and_then(|found| match found.is_dir() {
        true if named.is_absolute() => path::absolute(named),
        true => path::absolute(current_folder()?.join(named)),
        false => Err(io::Error::other("it is not a folder")),
    });
    checked.map_err(|error| Error::Usage(format!("cannot run in `{}`: {error}", named.display())))
}

/// The path by which the user came here, as `pwd` prints it, so that a link in it can move later.
fn current_folder() -> io::Result<PathBuf> {
    let real = std::env::current_dir()?;
    let leads_here =
        |path: &PathBuf| path.is_absolute() && path.canonicalize().is_ok_and(|it| it == real);
    Ok(std::env::var_os("PWD").map(PathBuf::from).filter(leads_here).unwrap_or(real))
}

pub(super) fn own_limits() -> Result<&'static ProcessLimits> {
    static OWN: LazyLock<io::Result<ProcessLimits>> = LazyLock::new(|| ProcessLimits::of(0));
    OWN.as_ref().map_err(Error::cannot("read this process's limits"))
}

/// This process's umask as a variable, so that steps and children inherit it.
/// A umask can be read only by setting it.
fn own_umask() -> (OsString, OsString) {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    (Command::UMASK_VARIABLE.into(), format!("{:03o}", mask.bits()).into())
}
