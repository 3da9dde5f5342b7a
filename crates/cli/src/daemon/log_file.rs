//! An autostarted daemon's own log: its standard error, in two files of bounded size.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAX_BYTES: u64 = 4 << 20;
const CHECK_EVERY: Duration = Duration::from_secs(5);

/// Sends standard error to `path`, which also closes the pipe to the client.
pub(super) fn begin(path: PathBuf) {
    if turn_over(&path).is_err() {
        // A full disk is no reason not to serve.
        let _ = File::options().write(true).open("/dev/null").and_then(replace_stderr);
    }
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let _ = turn_over(&path);
        }
    });
}

fn turn_over(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|found| found.len() > MAX_BYTES) {
        fs::rename(path, path.with_added_extension("1"))?;
    }
    replace_stderr(File::options().append(true).create(true).mode(0o600).open(path)?)
}

fn replace_stderr(file: File) -> io::Result<()> {
    Ok(rustix::stdio::dup2_stderr(file)?)
}
