//! Builds the simulation optimised, and runs it.

use std::ffi::OsString;
use std::process::Command;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// Passed on to the simulation; try `--help`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(options: Options) -> crate::Outcome {
    let status = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .args(["run", "--profile", "sim", "--package", "simulation", "--"])
        .args(options.arguments)
        .status()?;
    if status.success() {
        Ok(())
    } else {
        Err(format!("the simulation ended with {status}").into())
    }
}
