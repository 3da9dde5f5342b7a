//! Asking the person at the terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpgrp;
use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};

const POLL: Duration = Duration::from_millis(25);

/// True at a terminal, except in the background, where a read would stop the process.
pub(crate) fn can_ask() -> bool {
    let is_in_background = tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp());
    io::stdin().is_terminal() && io::stderr().is_terminal() && !is_in_background
}

/// One trimmed line; `None` at the end of input. It may be dropped, since it reads only once a
/// whole line is there.
pub(crate) async fn ask(question: &str) -> Option<String> {
    // What was typed before the question was shown is no answer to it.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    write!(io::stderr(), "{question} ").ok()?;
    let stdin = io::stdin();
    while poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())).unwrap_or(0)
        == 0
    {
        tokio::time::sleep(POLL).await;
    }
    let mut line = String::new();
    (stdin.read_line(&mut line).ok()? > 0).then(|| line.trim().into())
}
