//! The first process in a sandbox. It starts the command there, and tells the keeper how it ended.
//!
//! Bubblewrap's own would turn a death by a signal into an exit code, and end the sandbox with the
//! command, before its background jobs had finished. This one stays until it has no child.
//!
//! | From | Says, on the init's standard input |
//! |---|---|
//! | keeper | the command's three streams, and a [`Request`] |
//! | init | whether it has started |
//! | init | the leader's wait status, and then that of each process which outlives it |

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use dispatch_state::{Environment, Failure, OsText};
use runtime::Command;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{DumpableBehavior, WaitOptions, set_dumpable_behavior, wait};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::linux;
use crate::supervise::start::{self, Remarks};

pub(crate) const FLAG: &str = "--init-dogwatch-sandbox";
/// A set-up that takes longer has hung, as on a dead network mount.
const MAX_SET_UP: Duration = Duration::from_secs(60);

/// A command to start. Nothing of it is on bubblewrap's command line, which anyone can read.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    command: Command,
    variables: Vec<(OsText, OsText)>,
    failed_line: OsText,
}

/// The keeper's end.
pub(in crate::supervise) struct Init {
    socket: UnixStream,
    has_ended: bool,
}

impl Request {
    pub(super) fn new(command: &Command, variables: Environment, failed_line: &Path) -> Self {
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { command: command.clone(), variables, failed_line: failed_line.into() }
    }
}

impl Init {
    /// Asks the init to start a command. The outer error means that the sandbox never came up, and
    /// the inner one that the command did not start.
    pub(super) fn order(
        socket: UnixStream,
        request: &Request,
        stdio: [BorrowedFd<'_>; 3],
    ) -> io::Result<(Result<Remarks, Failure>, Self)> {
        socket.set_read_timeout(Some(MAX_SET_UP))?;
        socket.set_write_timeout(Some(MAX_SET_UP))?;
        linux::send_descriptors(socket.as_fd(), b's', &stdio)?;
        send(&socket, request)?;
        let answer = receive(&socket)?;
        socket.set_nonblocking(true)?;
        Ok((answer, Self { socket, has_ended: false }))
    }

    pub(in crate::supervise) fn interest(&self) -> Option<PollFd<'_>> {
        (!self.has_ended).then(|| PollFd::new(&self.socket, PollFlags::IN))
    }

    /// Takes the next status that has come, without waiting.
    pub(in crate::supervise) fn next_end(&mut self) -> Option<ExitStatus> {
        let mut status = [0; 4];
        let read = self.socket.read_exact(&mut status);
        self.has_ended |=
            read.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock);
        read.ok().map(|()| ExitStatus::from_raw(i32::from_ne_bytes(status)))
    }
}

/// Does the init's work. When this process exits, the kernel kills all else in the sandbox.
pub(crate) fn serve() -> io::Result<()> {
    // Or the command could take the socket, and this program's file, through /proc.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::thread::set_name(c"run-sandbox")?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (_, streams) = linux::receive_descriptors(socket.as_fd())?;
    let stdio = <[OwnedFd; 3]>::try_from(streams)
        .map_err(|_| io::Error::from(io::ErrorKind::InvalidData))?;
    let Request { command, variables, failed_line } = receive(&socket)?;
    let environment =
        variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())).collect();
    let started = start::start(
        &command,
        &environment,
        stdio.each_ref().map(AsFd::as_fd),
        failed_line.as_os_str().as_ref(),
    );
    drop(stdio);
    let mut leader = started.as_ref().ok().map(|(leader, _)| *leader);
    send(&socket, &started.map(|(_, remarks)| remarks))?;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) => {
                leader.take_if(|leader| *leader == pid);
                if leader.is_none() {
                    socket.write_all(&status.as_raw().to_ne_bytes())?;
                }
            }
            Ok(None) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return Ok(()),
        }
    }
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    socket.write_all(&[&(body.len() as u64).to_ne_bytes()[..], &body].concat())
}

fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let (mut length, mut body) = ([0; 8], Vec::new());
    socket.read_exact(&mut length)?;
    socket.take(u64::from_ne_bytes(length)).read_to_end(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}
