//! `completions`.

use clap::Args;
use clap_complete::Shell;

use crate::error::{Exit, Result};
use crate::terminal;

#[derive(Args)]
pub(crate) struct Options {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) fn print(options: &Options, mut syntax: clap::Command) -> Result {
    // Straight to standard output, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut syntax, "dogwatch", &mut script);
    Exit::Fine.after(terminal::write(&script))
}
