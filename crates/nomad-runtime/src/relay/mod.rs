//! The process that Nomad starts for a run. It takes the start permit, has a keeper do the work, and
//! reports for it until the daemon has the outcome.
//!
//! When the relay dies, the keeper kills the work. So a node that has seen the relay end for good
//! has nothing of the run left, and the daemon may go by that.

mod link;
mod reporting;

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use dispatch_state::Environment;
use process_runtime::Keeper;
use process_runtime::remote::{Job, TetheredRun};
use runtime::{Probe, RunSpec};
use tokio::signal::unix::{SignalKind, signal};

use crate::wire::{self, Answer, Message, Orders};
use link::Link;
use reporting::{Reporter, kill_what_is_left};

/// For the CLI inside the run: a file of the certificates to trust for the daemon's URL.
const ROOTS_FILE_VARIABLE: &str = "DOGWATCH_CACERT";

/// Serves as a relay and exits, if Nomad started this process as one. Otherwise returns at once.
///
/// Call it at the top of `main`, just after [`process_runtime::keep_if_asked`].
pub fn relay_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|flag| flag == wire::FLAG) {
        let relayed =
            tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|tokio| {
                let relayed = tokio.block_on(relay());
                tokio.shutdown_background();
                relayed
            });
        std::process::exit(i32::from(relayed.inspect_err(|error| print_error(error)).is_err()));
    }
}

async fn relay() -> io::Result<()> {
    // Not "dogwatch": `pkill dogwatch` is meant for the daemon, and must leave runs going.
    rustix::thread::set_name(c"run-relay")?;
    let task_folder = PathBuf::from(variable("NOMAD_TASK_DIR")?);
    let own_folder = task_folder.join("dogwatch");
    let _alone = wait_until_alone(&own_folder)?;
    let mut shutdown = signal(SignalKind::terminate())?;
    let run = TetheredRun::at(&own_folder, Keeper::this_program()).map_err(io::Error::other)?;
    // What an earlier relay has left is on no tether, and must not wait for the daemon.
    if run.probe()? != Probe::NotStarted {
        kill_what_is_left(&run).await?;
    }
    let mut link = Link::from_env()?;
    let allocation = variable("NOMAD_ALLOC_ID")?;

    let process = format!("{:016x}{:016x}", random()?, random()?);
    let node = variable(wire::NODE_VARIABLE)?;
    let options = RunSpec::OPTIONS.iter().map(ToString::to_string).collect();
    let ask = Message::Ask { process, allocation: allocation.clone(), node, options };
    let (asked, answer) = tokio::select! {
        answered = link.send_until_answered(&ask) => answered,
        _ = shutdown.recv() => return Ok(()),
    };
    let mut reporter = Reporter::new(run, link, allocation);
    match answer {
        Answer::Start(orders) => {
            let (lease, every) = (orders.lease, orders.report_every);
            reporter.start(job(*orders, &task_folder, &own_folder), asked, lease, every).await;
        }
        Answer::ClearUp => reporter.clear_up(),
        _ => return Ok(()),
    }
    reporter.report_until_done(&mut shutdown).await
}

/// Nomad may start a second relay in an allocation whose first it has lost track of. That one must
/// neither report beside the first, nor exit and have the allocation count as over.
fn wait_until_alone(folder: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let file = File::create(folder.join("relay.lock"))?;
    file.lock().map(|()| file)
}

fn job(orders: Orders, task_folder: &Path, own_folder: &Path) -> io::Result<Job> {
    let Orders { mut command, timeout, stuck_after, memory, stop_grace, max_log_size, .. } = orders;
    if command.cwd.is_none() {
        let scratch = task_folder.join("work");
        fs::create_dir_all(&scratch)?;
        if command.sandbox.is_some() {
            command.mounts.get_or_insert_default().folder = Some(scratch.clone().into());
        }
        command.cwd = Some(scratch.into());
    }
    // A home on this node is not that of the run's daemon.
    let is_inherited = |name: &OsString| name != wire::ROOTS_VARIABLE && name != "DOGWATCH_HOME";
    let mut environment: Environment =
        std::env::vars_os().filter(|(name, _)| is_inherited(name)).collect();
    for (name, value) in orders.environment {
        environment.set(name.as_os_str(), value.as_os_str());
    }
    if let Some(roots) = std::env::var_os(wire::ROOTS_VARIABLE) {
        let file = own_folder.join("daemon-ca.pem");
        fs::write(&file, roots.as_encoded_bytes())?;
        environment.set(ROOTS_FILE_VARIABLE, file);
    }
    if let Some(path) = path_with_this_program(&environment) {
        environment.set("PATH", path);
    }
    Ok(Job { command, environment, timeout, stuck_after, memory, stop_grace, max_log_size })
}

/// So that the work can call `dogwatch`, wherever the node has it.
fn path_with_this_program(environment: &Environment) -> Option<OsString> {
    let folder = std::env::current_exe().ok()?.parent()?.to_owned();
    let mut folders: Vec<_> = std::env::split_paths(environment.get("PATH")?).collect();
    folders.extend((!folders.contains(&folder)).then_some(folder));
    std::env::join_paths(folders).ok()
}

fn variable(name: &str) -> io::Result<String> {
    std::env::var(name).map_err(|error| io::Error::other(format!("{name}: {error}")))
}

fn random() -> io::Result<u64> {
    getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
}

/// Prints a line on standard error, which `nomad alloc logs -stderr` shows.
fn print_error(what: &dyn std::fmt::Display) {
    let _ = writeln!(io::stderr(), "dogwatch relay: {what}");
}
