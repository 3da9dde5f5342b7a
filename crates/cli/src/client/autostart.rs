//! Starting a daemon on a client's behalf.
//!
//! The daemon's standard error is a pipe until it listens, so a failure to start reaches the user
//! even when the disk is too full for a log. Of several that start at once, all but one find the
//! home occupied and leave quietly.

use std::io::Read;
use std::process::{Command, Stdio};

use server::api::ErrorBody;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::home::{Home, variable};

pub(super) fn is_allowed() -> bool {
    let setting = variable("DOGWATCH_AUTOSTART").unwrap_or_default().to_ascii_lowercase();
    !matches!(setting.to_str(), Some("0" | "false" | "no" | "off"))
}

/// Returns once the new daemon listens, or has given way to another.
pub(super) async fn start(home: &Home) -> Result<()> {
    let cannot_start = || Error::cannot("start the daemon");
    let mut daemon = Command::new(std::env::current_exe().map_err(cannot_start())?)
        .args(home.flags())
        .args(["--json", "serve", "--detached"])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_start())?;

    let (sender, report) = oneshot::channel();
    let listen = move || {
        let mut report = String::new();
        let _ = daemon.stderr.take().map(|mut pipe| pipe.read_to_string(&mut report));
        let _ = sender.send(report);
        // A long-lived client must not keep a dead daemon as a zombie.
        let _ = daemon.wait();
    };
    std::thread::Builder::new().spawn(listen).map_err(cannot_start())?;
    verdict(&report.await.unwrap_or_default())
}

fn verdict(report: &str) -> Result<()> {
    let last_line = report.lines().last().unwrap_or_default();
    if last_line == crate::daemon::STARTED {
        return Ok(());
    }
    let (code, cause) = match serde_json::from_str::<ErrorBody>(last_line) {
        Ok(body) => (body.error.code, body.error.message),
        Err(_) if report.is_empty() => (String::new(), "it died without a word".into()),
        Err(_) => (String::new(), report.trim().into()),
    };
    let message = format!("the daemon could not start: {cause}");
    Err(if code == Error::BAD_USAGE { Error::Usage(message) } else { Error::Unreachable(message) })
}
