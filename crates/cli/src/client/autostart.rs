//! Starting a daemon on a client's behalf.
//!
//! The daemon's standard error is a pipe until it listens, so a failure to start reaches the user
//! even when the disk is too full for a log. Of several that start at once, all but one find the
//! home occupied and leave quietly.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use server::api::{ErrorBody, Problem};
use tokio::sync::oneshot;

use crate::daemon::STARTED;
use crate::error::{Error, Result};
use crate::home::{Home, variable};

pub(super) fn is_allowed() -> bool {
    let setting = variable("DOGWATCH_AUTOSTART").unwrap_or_default().to_ascii_lowercase();
    !matches!(setting.to_str(), Some("0" | "false" | "no" | "off"))
}

/// Returns once the new daemon listens, or has given way to another.
pub(super) async fn start(home: &Home) -> Result<()> {
    // The daemon prepares the home too, but nobody would see its note about a changed mode.
    home.prepare()?;
    let cannot_start = || Error::cannot("start the daemon");
    let mut daemon = Command::new(crate::executable::this_program())
        .args(home.as_last_served()?.flags())
        .args(["--json", "serve", "--detached"])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_start())?;

    let (sender, verdict) = oneshot::channel();
    let listen = move || {
        let mut report = Vec::new();
        let pipe = daemon.stderr.take().map(BufReader::new);
        let lines = pipe.into_iter().flat_map(BufRead::lines).map_while(std::io::Result::ok);
        let started = lines.inspect(|line| report.push(line.clone())).any(|line| line == STARTED);
        let _ = sender.send(if started { Ok(()) } else { Err(failure(&report)) });
        // A long-lived client must not keep a dead daemon as a zombie.
        let _ = daemon.wait();
    };
    std::thread::Builder::new().spawn(listen).map_err(cannot_start())?;
    verdict.await.unwrap_or_else(|_| Err(failure(&[])))
}

/// The daemon's last line is its error in JSON, unless it crashed.
fn failure(report: &[String]) -> Error {
    let (code, cause) = match report.last().map(|line| serde_json::from_str::<ErrorBody>(line)) {
        Some(Ok(body)) => (body.error.code, body.error.message),
        Some(Err(_)) => (String::new(), report.join(" ")),
        None => (String::new(), "it died without a word".into()),
    };
    let message = format!("the daemon could not start: {cause}");
    match code.as_str() {
        Error::BAD_USAGE => Error::Usage(message),
        Problem::DAMAGED => Error::Damaged(message),
        _ => Error::Unreachable(message),
    }
}
