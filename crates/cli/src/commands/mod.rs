//! The commands. Each has its arguments, its requests and its output in one place.

mod acp;
mod add;
mod backup;
mod check;
mod clean;
mod completions;
mod diff;
mod doctor;
mod edit;
mod events;
mod gate;
mod input;
mod list;
mod log_printer;
mod log_reading;
mod logs;
mod mcp;
mod merge;
mod news;
mod pause;
mod questions;
mod review;
mod run;
mod run_many;
mod run_output;
mod salvage;
mod sandbox_flags;
mod schedule;
mod schedule_file;
mod selection;
mod set;
mod show;
mod shutdown;
mod slots;
mod standing;
mod start_time;
mod status;
mod steer;
mod steps;
mod submission;
mod surroundings;
mod task_flags;
mod task_pages;
mod toml_flags;
mod tree;
mod ui;
mod wait;
mod worker;
mod workflow;

use clap::Subcommand;

use crate::client::Client;
use crate::daemon;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::terminal::Output;

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Check a workflow file, without a daemon
    Check(check::Options),
    /// Print a script that completes commands in a shell
    Completions(completions::Options),
    /// Run the daemon in the foreground
    Serve(daemon::Options),
}

// Deferred, or each start would build every command's arguments.
#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ClientCommand {
    /// Submit a task, show its progress, and exit with its result
    #[command(override_usage = submission::usage("run"))]
    Run(run::Run),
    /// Submit a task, and print its id
    #[command(override_usage = submission::usage("add"))]
    Add(submission::Options),
    /// List tasks
    List(list::Options),
    /// Show a task, and its runs or steps
    Show(show::Options),
    /// Say what a task is doing or waiting for
    Why(show::Options),
    /// Print the output of a task, or of many
    Logs(logs::Options),
    /// Print what has happened
    Events(events::Options),
    /// Show counts, pools, agents, pauses and alerts
    Status(status::Options),
    /// Print a link that signs in to the board
    Ui,
    /// Wait until each task has ended or needs a person
    Wait(wait::Options),
    /// Call tasks off, and stop their runs; a workflow tears down first
    Cancel(selection::Options),
    /// Give blocked or cancelled tasks a fresh start
    Retry(steer::Retry),
    /// Change the work or options of tasks
    Set(set::Options),
    /// Change a task in your editor
    Edit(edit::Options),
    /// Give up on tasks, or on a workflow's failed items, so that what waits for them goes on
    Skip(selection::Options),
    /// Change how many tasks run at once
    Slots(slots::Options),
    /// Read the config again, and say what is wrong with it
    Reload,
    /// Override a task's status
    Move(steer::Move),
    /// Vouch that runs on an unreachable node are dead, so that their tasks go on
    DeclareDead(steer::DeclareDead),
    /// Start nothing more; runs that have started go on
    Pause(pause::Options),
    /// Lift a pause
    Resume(pause::Options),
    /// Print what a task has changed in its worktree
    Diff(diff::Options),
    /// Accept tasks that wait in review, or a workflow's waiting gate
    Approve(review::Approve),
    /// Turn down a task that waits in review, or a workflow's waiting gate
    Reject(review::Reject),
    /// Cancel a task, and delete its worktree and branch
    Discard(review::Discard),
    /// Answer a question that a task has asked
    Answer(questions::Answer),
    /// Give a task's agent a message, which it hears before the task may end
    Tell(questions::Tell),
    /// Run an agent that speaks the Agent Client Protocol
    #[command(hide = true)]
    Acp(acp::Options),
    /// Send a signal to a task whose handler waits for one
    Signal(questions::Signal),
    /// Submit tasks at set times
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// Take an external task, and print the run's token
    Claim(worker::Claim),
    /// Say that a run is still working
    Heartbeat(worker::Holder),
    /// Inside a run: ask a person, wait, and print the answer
    Ask(questions::Ask),
    /// Report that a run has succeeded
    Complete(worker::Complete),
    /// Report that a run has failed
    Fail(worker::Fail),
    /// Serve a run's agent its tools, by the Model Context Protocol on standard input and output
    Mcp(mcp::Options),
    /// Remove merged worktrees, and old logs and history
    Clean(clean::Options),
    /// Copy the ledger to a file, while work goes on
    Backup(backup::Backup),
    /// Put a backup in the ledger's place, with dispatch paused
    Restore(backup::Restore),
    /// Make a new ledger from all that is intact in a damaged one, with dispatch paused
    Salvage,
    /// Check the config, agents' programs, disk room, daemon and ledger
    Doctor,
    /// End the daemon; runs go on without it
    Shutdown(shutdown::Options),
}

impl Command {
    /// Runs the command. `syntax` builds the whole command line's, for `completions`.
    pub(crate) fn execute(
        self,
        home: Home,
        output: Output,
        syntax: fn() -> clap::Command,
    ) -> Result {
        match self {
            Self::Check(options) => check::check(options, &home, output),
            Self::Completions(options) => completions::print(&options, syntax()),
            Self::Serve(options) => daemon::serve(&options, &home),
            Self::Client(command) => {
                let mut builder = tokio::runtime::Builder::new_current_thread();
                let tokio = builder.enable_all().build().map_err(Error::cannot("start"))?;
                tokio.block_on(command.execute(&Client::new(home), output))
            }
        }
    }
}

impl ClientCommand {
    async fn execute(self, client: &Client, output: Output) -> Result {
        if !matches!(self, Self::Shutdown(_)) {
            client.warn_of_an_ignored_config().await;
        }
        match self {
            Self::Run(options) => run::run(options, client, output).await,
            Self::Add(options) => add::add(options, client, output).await,
            Self::List(options) => list::list(options, client, output).await,
            Self::Show(options) => show::show(options, client, output).await,
            Self::Why(options) => show::why(options, client, output).await,
            Self::Logs(options) => logs::logs(options, client, output).await,
            Self::Events(options) => events::events(options, client, output).await,
            Self::Status(options) => status::status(options, client, output).await,
            Self::Ui => ui::ui(client, output).await,
            Self::Wait(options) => wait::wait(options, client, output).await,
            Self::Cancel(options) => steer::cancel(options, client, output).await,
            Self::Retry(options) => steer::retry(options, client, output).await,
            Self::Set(options) => set::set(options, client, output).await,
            Self::Edit(options) => edit::edit(options, client, output).await,
            Self::Skip(options) => steer::skip(options, client, output).await,
            Self::Slots(options) => slots::slots(options, client, output).await,
            Self::Reload => slots::reload(client, output).await,
            Self::Move(options) => steer::move_to(options, client, output).await,
            Self::DeclareDead(options) => steer::declare_dead(options, client, output).await,
            Self::Pause(options) => pause::pause(options, client, output).await,
            Self::Resume(options) => pause::resume(options, client, output).await,
            Self::Diff(options) => diff::diff(options, client, output).await,
            Self::Approve(options) => review::approve(options, client, output).await,
            Self::Reject(options) => review::reject(options, client, output).await,
            Self::Discard(options) => review::discard(options, client, output).await,
            Self::Ask(options) => questions::ask(options, client, output).await,
            Self::Answer(options) => questions::answer(options, client, output).await,
            Self::Tell(options) => questions::tell(options, client, output).await,
            Self::Acp(options) => acp::bridge(options, client).await,
            Self::Signal(options) => questions::signal(options, client, output).await,
            Self::Schedule(command) => schedule::schedule(command, client, output).await,
            Self::Claim(options) => worker::claim(options, client, output).await,
            Self::Heartbeat(options) => worker::heartbeat(options, client, output).await,
            Self::Complete(options) => worker::complete(options, client, output).await,
            Self::Fail(options) => worker::fail(options, client, output).await,
            Self::Mcp(options) => mcp::serve(options, client).await,
            Self::Clean(options) => clean::clean(options, client, output).await,
            Self::Backup(options) => backup::backup(options, client, output).await,
            Self::Restore(options) => backup::restore(options, client.home(), output).await,
            Self::Salvage => salvage::salvage(client, output).await,
            Self::Doctor => doctor::doctor(client, output).await,
            Self::Shutdown(options) => shutdown::shutdown(options, client, output).await,
        }
    }
}
