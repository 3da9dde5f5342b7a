//! Cutting an autostarted daemon loose from the client that started it.

use std::io::{self, Write};

/// The last line on the pipe to the client, unless the daemon failed to start.
pub(crate) const STARTED: &str = "started";

/// Leaves the client's session, and lets go of what the client's own caller had left open: a pipe
/// held here would keep that caller waiting for as long as the daemon lives.
///
/// To be called before anything is opened and before any thread is started.
#[expect(unsafe_code, reason = "nothing safe closes a descriptor that no value owns")]
pub(super) fn from_client() -> io::Result<()> {
    rustix::process::setsid()?;
    let listing = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<libc::c_int> =
        listing.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns one of these. The listing's own is among them and
        // is closed already, which is harmless while no other thread can reuse its number.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Says that this daemon, or another, has the home. The client may have left, which is no matter.
pub(super) fn tell_client() {
    let _ = writeln!(io::stderr(), "{STARTED}");
}
