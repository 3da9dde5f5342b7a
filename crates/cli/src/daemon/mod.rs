//! `serve`: the daemon's life, from taking its home's lock to its last request.

mod detach;
mod log_file;
mod running;
mod web;

use std::time::{Duration, Instant};

use clap::Args;
use dispatch_state::{DispatchState, StateError};
use service::FolderLock;

pub(crate) use detach::STARTED;
use running::Daemon;
use web::Web;

use crate::config::Config;
use crate::config::http::Address;
use crate::error::{Error, Exit, Result};
use crate::home::Home;

/// A daemon that was just killed holds its locks until the kernel has cleared it away.
pub(crate) const HANDOVER: Duration = Duration::from_secs(2);
const HANDOVER_POLL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub(crate) struct Options {
    /// Serve the API and the board on TCP too, as in 127.0.0.1:7878
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// How a client starts a daemon: in the background, until it has nothing to do
    #[arg(long, hide = true)]
    detached: bool,
}

/// No file in the home is touched before its lock is held, so a second daemon harms nothing.
pub(crate) fn serve(options: &Options, home: &Home) -> Result {
    if options.detached {
        detach::from_client().map_err(Error::cannot("detach from the terminal"))?;
        process_runtime::ProcessLimits::loosen();
    }
    home.prepare()?;
    let config = Config::load(home)?;
    let Some(home_lock) = occupy(home, if options.detached { Duration::ZERO } else { HANDOVER })?
    else {
        if options.detached {
            detach::tell_client();
            return Ok(Exit::Fine);
        }
        let pid = home.daemon_pid().map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        return Err(Error::Failed(format!(
            "a daemon{pid} is already running on `{}`; `dogwatch shutdown` ends it",
            home.folder().display()
        )));
    };
    logger::init();
    if let Err(error) = home.note_config() {
        logger::warn!(%error, "cannot note the config file for later daemons");
    }
    let state = open_ledger(home)?;
    let web = Web::open(home, &config, options.listen, &state)?;
    let tokio = tokio::runtime::Runtime::new().map_err(Error::cannot("start"))?;
    let served =
        tokio.block_on(Daemon::run(home, &home_lock, &config, state, web, options.detached));
    tokio.shutdown_timeout(HANDOVER);
    served.map(|()| Exit::Fine)
}

pub(crate) fn occupy(home: &Home, patience: Duration) -> Result<Option<FolderLock>> {
    let occupied =
        retry_while(patience, || home.layout().occupy(), |home_lock| matches!(home_lock, Ok(None)));
    occupied.map_err(Error::cannot(format!("lock the home `{}`", home.folder().display())))
}

fn open_ledger(home: &Home) -> Result<DispatchState> {
    let path = home.ledger();
    let has_ledger = home.layout().must_have_its_ledger();
    has_ledger.map_err(|error| Error::Failed(error.to_string()))?;
    let is_taken = |opened: &Result<_, _>| matches!(opened, Err(StateError::AlreadyOpen));
    let opened = retry_while(HANDOVER, || DispatchState::open(&path), is_taken);
    opened.map_err(|error| match error {
        StateError::Damaged(_) => Error::Damaged(error.to_string()),
        _ => Error::cannot(format!("open `{}`", path.display()))(error),
    })
}

fn retry_while<T>(patience: Duration, attempt: impl Fn() -> T, is_taken: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            outcome if is_taken(&outcome) && began.elapsed() < patience => {
                std::thread::sleep(HANDOVER_POLL)
            }
            outcome => return outcome,
        }
    }
}
