//! Builds the simulation optimised, and runs it.

use std::ffi::OsString;

use crate::{Result, cargo};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// Passed on to the simulation; try `--help`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(options: Options) -> Result {
    let mut run = cargo::command();
    run.args(["run", "--profile", "sim", "--package", "simulation", "--"]).args(options.arguments);
    cargo::succeed("the simulation", &mut run)
}
