//! What this process's standard input is, and reading it for a task.

use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use dispatch_state::MAX_TEXT_BYTES;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Error, Result};

const OWN: &str = "/proc/self/fd/0";

/// True unless reading it is sure to give nothing, or it is a terminal, which a task cannot have.
pub(super) fn may_have_data() -> bool {
    let Ok(own) = std::fs::metadata(OWN) else { return false };
    if own.file_type().is_char_device() {
        let is_null = std::fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == own.rdev());
        return !is_null && !io::stdin().is_terminal();
    }
    // Check for the end first, and then for data. In the other order, a writer could write and
    // leave between the two checks, and its data would be missed.
    let stdin = io::stdin();
    let has_ended = own.is_file()
        || poll(&mut [PollFd::new(&stdin, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1);
    !has_ended || has_data_now()
}

/// True if it may hold data that was meant for this very command, and not for a loop around it.
pub(super) fn has_data_for_us() -> bool {
    let identity = |path: &str| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let parents = identity(&format!("/proc/{}/fd/0", std::os::unix::process::parent_id()));
    let is_a_pipe = std::fs::metadata(OWN).is_ok_and(|own| own.file_type().is_fifo());
    may_have_data()
        && (is_a_pipe || has_data_now())
        && parents.is_some()
        && parents != identity(OWN)
}

/// Reads it to its end. `what` names it in errors.
pub(super) fn read(what: &str, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| Error::Usage(format!("{what} cannot be read: {error}")))? > limit {
        return Err(Error::Usage(format!("{what} is too large: the limit is {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// Reads it as a prompt.
pub(super) fn prompt() -> Result<String> {
    const WHAT: &str = "the prompt on standard input";
    String::from_utf8(read(WHAT, MAX_TEXT_BYTES)?)
        .map_err(|_| Error::Usage(format!("{WHAT} is not UTF-8")))
}

fn has_data_now() -> bool {
    match rustix::fs::tell(io::stdin()) {
        Ok(offset) => rustix::io::pread(io::stdin(), &mut [0], offset) == Ok(1),
        Err(_) => rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|count| count > 0),
    }
}
