//! Runs a job's commands under bubblewrap, each in a sandbox of its own.
//!
//! | File | Job |
//! |---|---|
//! | `layout` | which files a command sees |
//! | `variables` | which variables it gets |
//! | `init` | the sandbox's first process, and what it says to the keeper |
//! | `advice` | which flag would have allowed what failed |

mod advice;
mod init;
mod layout;
mod variables;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use dispatch_state::{Environment, Failure};
use runtime::{Command, Mounts, Sandbox};
use rustix::process::Pid;

use super::Part;
use super::start::Remarks;
use crate::linux::THIS_PROGRAM;
pub(super) use init::Init;
pub(crate) use init::{FLAG as INIT_FLAG, serve as serve_as_init};
use layout::Layout;

/// Where bubblewrap may be. `PATH` is never searched, since it may hold a folder that a task can
/// write.
const BUBBLEWRAP: [&str; 3] =
    ["/usr/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap"];
/// There is no `--new-session`: a keeper has no terminal to guard, and knows a run's jobs by its session.
const ISOLATION: [&str; 9] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-cgroup-try",
    "--cap-drop",
    "ALL",
    "--as-pid-1",
    "--die-with-parent",
];
/// The files that a command may leave in its run's folder.
const RESULTS: [&str; 2] = ["output", "failed-line"];

/// One run's sandboxes.
pub(super) struct Confinement {
    sandbox: Sandbox,
    mounts: Mounts,
    /// The folder that the run may write, if any.
    folder: Option<PathBuf>,
    run_folder: PathBuf,
    /// The latest command's surroundings, and the end of its output.
    latest: Option<advice::Scene>,
}

/// Starts an empty sandbox, and returns bubblewrap's path.
///
/// # Errors
/// Says what to change, if that fails.
pub fn try_bubblewrap() -> Result<&'static str, String> {
    let (program, mut command) = bubblewrap()?;
    command.args(["--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]);
    match command.output() {
        Ok(ended) if ended.status.success() => Ok(program),
        Ok(ended) => Err(refusal(&String::from_utf8_lossy(&ended.stderr))),
        Err(error) => Err(refusal(&error.to_string())),
    }
}

impl Confinement {
    pub(super) fn of(command: &Command, run_folder: &Path) -> Option<Self> {
        let (sandbox, mounts) =
            (command.sandbox.clone()?, *command.mounts.clone().unwrap_or_default());
        let own = command.cwd.as_ref().filter(|_| !sandbox.is_from_a_run());
        let parents = sandbox.handed_down.as_ref().and_then(|it| it.folder.as_ref());
        let folder = mounts.folder.as_ref().or(parents).or(own).map(|it| it.as_os_str().into());
        Some(Self { sandbox, mounts, folder, run_folder: run_folder.into(), latest: None })
    }

    /// Starts a command in a new sandbox. The pid is bubblewrap's.
    pub(super) fn start(
        &mut self,
        command: &Command,
        part: Part,
        environment: &Environment,
        stdio: [BorrowedFd<'_>; 3],
        failed_line: &Path,
    ) -> Result<((Pid, Remarks), Init), Failure> {
        self.latest = None;
        let (_, mut bubblewrap) = bubblewrap().map_err(Failure::structural)?;
        let agent = Some(&self.mounts.agent).filter(|_| part == Part::OwnProgram);
        let layout = Layout::of(self, environment, agent)?;
        let (inside, withheld) = variables::inside(environment, &self.sandbox, agent, &layout);
        bubblewrap
            .args(self.sandbox.no_network.then_some("--unshare-net"))
            .args(layout.arguments());
        self.latest = Some(advice::Scene { layout, withheld, output: String::new() });

        let (mut child, socket) = spawn_init(bubblewrap).map_err(|error| {
            Failure::transient(format!("cannot start the sandbox for now: {error}"))
        })?;
        let pid = Pid::from_child(&child);
        let answer = Init::order(socket, &init::Request::new(command, inside, failed_line), stdio);
        let failure = match answer {
            Ok((Ok(remarks), init)) => return Ok(((pid, remarks), init)),
            Ok((Err(failure), _)) => Ok(failure),
            Err(error) => Err(error),
        };
        // An init that has answered leaves by itself, and bubblewrap then reaps it.
        if failure.is_err() {
            let _ = child.kill();
        }
        let mut said = String::new();
        let _ = child.stderr.take().map(|mut errors| errors.read_to_string(&mut said));
        let _ = child.wait();
        Err(failure.unwrap_or_else(|error| {
            self.latest = None;
            Failure::structural(refusal(&if said.is_empty() { error.to_string() } else { said }))
        }))
    }

    /// Brings out the results of a command whose processes are all dead.
    pub(super) fn collect(&mut self, last_output: &[u8]) {
        for name in RESULTS {
            let (inside, outside) = (self.results().join(name), self.run_folder.join(name));
            let _ = fs::remove_file(&outside).or_else(|_| fs::remove_dir(&outside));
            let _ = match inside.symlink_metadata() {
                Ok(found) if found.is_file() => fs::hard_link(inside, outside),
                // A link may lead to what the sandbox hides. A folder is refused in the same words.
                Ok(_) => fs::create_dir(outside),
                Err(_) => Ok(()),
            };
        }
        if let Some(scene) = &mut self.latest {
            scene.output = String::from_utf8_lossy(last_output).into();
        }
    }

    /// Says which flag may mend the failure of the latest command.
    pub(super) fn advise(&self, failure: &mut Failure) {
        let advice = self.latest.as_ref().and_then(|scene| scene.advice(&failure.message, self));
        failure.advice = advice.or(failure.advice.take());
    }

    pub(super) fn remove_private_files(self) {
        let _ = runtime::remove_scratch(&self.scratch());
    }

    fn scratch(&self) -> PathBuf {
        self.run_folder.join("sandbox")
    }

    /// What stands in for the run's folder, whose `state` no task may touch.
    fn results(&self) -> PathBuf {
        self.scratch().join("results")
    }
}

fn bubblewrap() -> Result<(&'static str, process::Command), String> {
    let is_there = |path: &&str| rustix::fs::access(*path, rustix::fs::Access::EXEC_OK).is_ok();
    let program = BUBBLEWRAP.into_iter().find(is_there).ok_or(
        "the sandbox needs bubblewrap, and there is no /usr/bin/bwrap; install the package `bubblewrap`",
    )?;
    let mut command = process::Command::new(program);
    command.env_clear().current_dir("/").args(ISOLATION);
    Ok((program, command))
}

/// Bubblewrap inherits the keeper's blocked signals, so that a TERM for the work leaves it standing.
/// This program reaches it as a descriptor, since its file may be hidden or replaced.
fn spawn_init(mut bubblewrap: process::Command) -> io::Result<(process::Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    bubblewrap.args(["--", "/proc/self/fd/1", INIT_FLAG]).process_group(0);
    bubblewrap
        .stdin(OwnedFd::from(theirs))
        .stdout(File::open(THIS_PROGRAM)?)
        .stderr(Stdio::piped());
    Ok((bubblewrap.spawn()?, ours))
}

fn refusal(said: &str) -> String {
    let is_about_namespaces =
        ["namespace", "uid map", "RTM_NEWADDR"].iter().any(|it| said.contains(it));
    let advice = "; allow user namespaces, by the sysctl `user.max_user_namespaces` or `kernel.unprivileged_userns_clone`, \
                  or on Ubuntu by an AppArmor profile for bwrap";
    format!(
        "the sandbox cannot be set up, so nothing was run: {}{}",
        said.trim(),
        if is_about_namespaces { advice } else { "" }
    )
}
