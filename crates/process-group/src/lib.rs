//! Runs a short-lived program, such as git or a notifier, in a process group of its own.
//!
//! A timeout or a dropped call then ends the program's children too, and a Ctrl-C that is meant for
//! the caller does not reach it. This crate must never know about tasks or runs. It serves the
//! other Dogwatch crates, and its API may change in any release.

#![doc(hidden)]

use std::collections::VecDeque;
use std::process::{ExitStatus, Output, Stdio};
use std::time::Duration;
use std::{io, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

/// How long pipes are read after the exit. A child that is left behind may hold them for ever.
const DRAIN_FOR: Duration = Duration::from_millis(200);
/// How long a program that has timed out gets between TERM and KILL.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// How to run a program.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Written to standard input, if the command pipes that. The program need not read it.
    pub input: &'a [u8],
    pub stdout: Stdout,
    /// How many bytes to keep from the end of standard error, if the command pipes that.
    pub stderr_tail: usize,
    /// After this long the group gets TERM, and then KILL.
    pub timeout: Option<Duration>,
    /// True if the group is to be killed should this process die.
    pub ends_with_us: bool,
}

/// What to do with standard output.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stdout {
    #[default]
    Discard,
    /// Keeps the first so many bytes, and discards the rest.
    Keep(u64),
    /// Reads to the end, however late that comes, but closes the pipe after so many bytes.
    CloseAfter(u64),
}

/// Runs `command` until it exits. Dropping the call kills its whole process group.
pub async fn run(command: &mut Command, options: Options<'_>) -> io::Result<Output> {
    command.stdout(if options.stdout == Stdout::Discard { Stdio::null() } else { Stdio::piped() });
    let mut group = command.process_group(0).spawn().map(Group).map_err(|error| {
        let program = command.as_std().get_program().display();
        io::Error::new(error.kind(), format!("cannot run `{program}`: {error}"))
    })?;
    let _watcher = options.ends_with_us.then(|| group.watch()).flatten();
    let limit = options.timeout.unwrap_or(Duration::MAX);
    if let Ok(output) = timeout(limit, group.finish(options)).await {
        return output;
    }
    group.stop().await?;
    Err(io::Error::other(format!("it was stopped after {limit:?}")))
}

/// The blocking form of [`run`]. It uses a thread, since the caller's may be inside a runtime.
pub fn run_blocking(command: &mut Command, options: Options<'_>) -> io::Result<Output> {
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    let call = move || tokio.enable_all().build()?.block_on(run(command, options));
    thread::scope(|scope| {
        let joined = thread::Builder::new().spawn_scoped(scope, call)?.join();
        joined.map_err(|_| io::Error::other("the thread that ran it panicked"))?
    })
}

/// The exit status, followed by the last line of standard error if there is one.
pub fn describe_exit(Output { status, stderr, .. }: &Output) -> String {
    match String::from_utf8_lossy(stderr).trim().lines().last() {
        Some(line) => format!("{status}: {line}"),
        None => status.to_string(),
    }
}

/// A process group, held by its leader.
struct Group(Child);

impl Group {
    async fn finish(&mut self, options: Options<'_>) -> io::Result<Output> {
        let (input, output, errors) =
            (self.0.stdin.take(), self.0.stdout.take(), self.0.stderr.take());
        let (mut stdout, mut stderr) = (Vec::new(), VecDeque::new());
        let feed = async { input?.write_all(options.input).await.ok() };
        // Each pipe is read to its end or closed, so that the program never blocks on a full one.
        let keep_head = async {
            let (Stdout::Keep(limit) | Stdout::CloseAfter(limit), Some(mut pipe)) =
                (options.stdout, output)
            else {
                return Ok(());
            };
            (&mut pipe).take(limit).read_to_end(&mut stdout).await?;
            if let Stdout::Keep(_) = options.stdout {
                tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
            }
            io::Result::Ok(())
        };
        let keep_tail = async {
            let (mut pipe, mut piece) = (errors?, [0; 4096]);
            while let Ok(length @ 1..) = pipe.read(&mut piece).await {
                stderr.extend(&piece[..length]);
                stderr.drain(..stderr.len().saturating_sub(options.stderr_tail));
            }
            Some(())
        };
        let after_exit = async {
            let failed = !self.0.wait().await.is_ok_and(|status| status.success());
            if failed || matches!(options.stdout, Stdout::Keep(_)) {
                sleep(DRAIN_FOR).await;
            }
        };
        let the_rest = async { _ = tokio::join!(feed, keep_tail) };
        if let Stdout::CloseAfter(_) = options.stdout {
            tokio::join!(keep_head, first_of(the_rest, after_exit)).0?;
        } else {
            first_of(async { _ = tokio::join!(keep_head, the_rest) }, after_exit).await;
        }
        Ok(Output { status: self.0.wait().await?, stdout, stderr: stderr.into() })
    }

    /// Adds a shell to the group, which kills the group when this process's end of a pipe closes.
    /// Dropping it kills only that shell.
    fn watch(&self) -> Option<Watcher> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "read -r _; kill -s KILL 0"]).process_group(self.leader()?.as_raw_pid());
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok()
            .map(Watcher)
    }

    /// Sends TERM, and KILL once the leader has exited or the grace is over. Only then reaps it.
    async fn stop(&mut self) -> io::Result<ExitStatus> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_running = |leader| matches!(waitid(WaitId::Pid(leader), peek), Ok(None));
        let deadline = Instant::now() + STOP_GRACE;
        self.signal(Signal::TERM);
        while self.leader().is_some_and(is_running) && Instant::now() < deadline {
            sleep(STOP_GRACE / 100).await;
        }
        self.signal(Signal::KILL);
        self.0.wait().await
    }

    /// The child has an id only until it is reaped, and until then its group cannot be another's.
    fn leader(&self) -> Option<Pid> {
        Pid::from_raw(self.0.id()?.cast_signed())
    }

    fn signal(&self, signal: Signal) {
        if let Some(leader) = self.leader() {
            let _ = kill_process_group(leader, signal);
        }
    }
}

async fn first_of(one: impl Future<Output = ()>, other: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        () = one => {}
        () = other => {}
    }
}

struct Watcher(Child);

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.start_kill();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
