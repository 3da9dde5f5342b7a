//! The `dogwatch` binary: arguments, config, wiring and terminal output.
//!
//! `serve` is the daemon. Every other command is a client of its HTTP API, and holds no rule of
//! its own about tasks.

mod batch;
mod client;
mod commands;
mod config;
mod daemon;
mod error;
mod executable;
mod help;
mod home;
mod table_file;
mod terminal;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::Command;
use crate::home::Home;
use crate::terminal::Output;

/// A crash-safe dispatcher for long-running agent and shell tasks
#[derive(Parser)]
#[command(name = "dogwatch", version, after_help = AFTER_HELP)]
struct Arguments {
    /// The folder for the ledger, logs and socket [default: $DOGWATCH_HOME, else $XDG_STATE_HOME/dogwatch, else ~/.local/state/dogwatch]
    #[arg(long, global = true, value_name = "DIR", help_heading = GLOBAL)]
    home: Option<PathBuf>,
    /// The config file for `check` and `doctor`, or for a daemon that this command starts
    #[arg(long, global = true, value_name = "FILE", help_heading = GLOBAL)]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true, help_heading = GLOBAL)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

const GLOBAL: &str = "Global options";

const AFTER_HELP: &str = "\
Examples:
  dogwatch run -- make test                 Run a command, and show its output
  dogwatch run build.yaml                   Run a workflow, and show its steps
  dogwatch add --retries 2 -- ./backup.sh   Queue one, and print its id
  dogwatch wait --all                       Wait for the queue

Exit codes: 0 fine; 1 blocked, cancelled or refused; 2 bad usage or a bad file;
3 waits in review; 124 timed out.";

fn main() -> ExitCode {
    service::keep_if_asked();

    let parse =
        |syntax: clap::Command| Arguments::from_arg_matches_mut(&mut syntax.try_get_matches()?);
    // Help and errors come from the whole syntax.
    let narrow = std::env::args_os().nth(1).and_then(|word| syntax_of_only(&word));
    let parsed = (narrow.and_then(|syntax| parse(syntax).ok()))
        .map_or_else(|| parse(help::grouped(Arguments::command())), Ok);
    let Arguments { home, config, json, command } = parsed.unwrap_or_else(|error| error.exit());
    let output = Output::new(json);
    let exit = Home::locate(home, config)
        .and_then(|home| command.execute(home, output, Arguments::command));
    exit.unwrap_or_else(|error| output.report(&error)).into()
}

/// The syntax with just this command. Preparing the others would add a tenth to a client's time.
fn syntax_of_only(name: &OsStr) -> Option<clap::Command> {
    let mut whole = Arguments::command();
    let command = std::mem::take(whole.find_subcommand_mut(name)?);
    Some(clap::Command::new("dogwatch").args(whole.get_arguments().cloned()).subcommand(command))
}
