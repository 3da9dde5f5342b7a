//! `completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::error::{Exit, Result};
use crate::{Arguments, terminal};

#[derive(Args)]
pub(crate) struct Options {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) fn print(options: &Options) -> Result {
    // Straight to standard output, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Arguments::command(), "dogwatch", &mut script);
    Exit::Fine.after(terminal::write(&script))
}
