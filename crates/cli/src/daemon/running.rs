//! A daemon that has its home and its ledger.

use std::fs;
use std::time::{Duration, Instant};

use dispatch_state::DispatchState;
use dispatcher::DispatchError;
use server::{Reload, Server};
use service::{FolderLock, Service};
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use super::web::Web;
use super::{detach, log_file};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::home::Home;

const LOOK_AROUND_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Daemon<'a> {
    home: &'a Home,
    home_lock: &'a FolderLock,
    detached: bool,
    idle_exit: Option<Duration>,
    service: Service,
    signals: Signals,
    reloads: mpsc::UnboundedReceiver<Reload>,
    web: Web,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    reload: Signal,
}

/// Why the daemon stops listening.
enum Ending {
    Asked,
    Idle,
    /// Something has removed the socket, as a cleaner of old files might.
    SocketRemoved,
    HomeRemoved,
    /// The dispatcher has ended by itself, so nothing would run what the daemon accepted.
    DispatcherStopped(Option<DispatchError>),
}

impl<'a> Daemon<'a> {
    pub(super) async fn run(
        home: &'a Home,
        home_lock: &'a FolderLock,
        config: &Config,
        state: DispatchState,
        web: Web,
        detached: bool,
    ) -> Result<()> {
        let catch = |kind| signal(kind).map_err(Error::cannot("catch signals"));
        let signals = Signals {
            terminate: catch(SignalKind::terminate())?,
            interrupt: catch(SignalKind::interrupt())?,
            reload: catch(SignalKind::hangup())?,
        };
        // Past a limit on file size, a write is to fail as on a full disk, and not to kill.
        drop(catch(SignalKind::from_raw(libc::SIGXFSZ))?);
        let prepared = Service::builder(home.folder())
            .state(state)
            .settings(config.settings(web.wanted(config))?)
            .prepare()?;
        let listener = listen(home)?;
        if detached {
            detach::tell_client();
            log_file::begin(home.daemon_log());
        }
        web.announce();
        logger::info!(pid = std::process::id(), "listening on {}", home.socket().display());

        // Last, so that a daemon that cannot start has launched nothing.
        let (service, idle_exit) = (prepared.start(), config.idle_exit());
        let (asked, reloads) = mpsc::unbounded_channel();
        let mut server = web.server(service.clone()).replaceable(detached).reloads(asked);
        if let Some(file) = home.config() {
            server = server.config_file(file);
        }
        let mut daemon =
            Self { home, home_lock, detached, idle_exit, service, signals, reloads, web };
        let served = daemon.serve(listener, server).await;
        daemon.service.shutdown().await;
        served
    }

    async fn serve(&mut self, mut listener: UnixListener, server: Server) -> Result<()> {
        loop {
            let mut ending = Ending::Asked;
            let until = async {
                ending = self.attend(&server).await;
                // Clients tell a shutdown from a crash by the socket being gone. After a crash they
                // wait for the next daemon, as they should for a successor.
                if self.home_lock.lasts() && !server.is_being_replaced() {
                    let _ = fs::remove_file(self.home.socket());
                }
            };
            server.serve(listener, until).await;
            match ending {
                Ending::SocketRemoved => logger::warn!("the socket was removed; making it again"),
                // A submission slipped in while it closed, and must not be left unrun.
                Ending::Idle if !self.service.dispatcher().is_idle() => {}
                Ending::HomeRemoved => return Err(Error::Failed("the home was removed".into())),
                Ending::DispatcherStopped(Some(error)) => {
                    return Err(Error::Failed(error.to_string()));
                }
                Ending::Idle | Ending::Asked | Ending::DispatcherStopped(None) => break,
            }
            listener = listen(self.home)?;
        }
        logger::info!("leaving; any runs go on");
        Ok(())
    }

    /// Reloads the config when told to, until there is a reason to leave.
    async fn attend(&mut self, server: &Server) -> Ending {
        let mut requested = std::pin::pin!(server.shutdown_requested());
        let mut checks = interval(LOOK_AROUND_EVERY);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_busy = Instant::now();
        loop {
            tokio::select! {
                () = &mut requested => return Ending::Asked,
                stopped = self.service.dispatcher().stopped() => {
                    return Ending::DispatcherStopped(stopped.err());
                }
                _ = self.signals.terminate.recv() => return Ending::Asked,
                _ = self.signals.interrupt.recv() => return Ending::Asked,
                _ = self.signals.reload.recv() => drop(self.reload(server)),
                Some(answer) = self.reloads.recv() => drop(answer.send(self.reload(server))),
                _ = checks.tick() => {
                    if let Some(ending) = self.reason_to_close(server, &mut last_busy) {
                        return ending;
                    }
                }
            }
        }
    }

    fn reason_to_close(&self, server: &Server, last_busy: &mut Instant) -> Option<Ending> {
        if !self.home_lock.lasts() {
            return Some(Ending::HomeRemoved);
        }
        if self.home.socket().try_exists().is_ok_and(|exists| !exists) {
            return Some(Ending::SocketRemoved);
        }
        if !self.service.dispatcher().is_idle() {
            *last_busy = Instant::now();
        }
        let limit = self.idle_exit.filter(|_| self.detached)?;
        (last_busy.elapsed().min(server.unused_for()) >= limit).then_some(Ending::Idle)
    }

    fn reload(&mut self, server: &Server) -> Result<(), String> {
        let loaded = Config::load(self.home).and_then(|config| {
            self.service.reconfigure(config.settings(self.web.wanted(&config))?)?;
            Ok(config)
        });
        let config = loaded.map_err(|error| error.to_string());
        server.set_config_error(config.as_ref().err().cloned());
        let config = config.inspect_err(|error| logger::error!("keeping the old config: {error}"));
        let config = config.map_err(|fault| format!("{fault}; the old config holds"))?;
        self.idle_exit = config.idle_exit();
        logger::info!("reloaded the config");
        let listening =
            self.web.reload(&config).map_err(|fault| format!("all else is in force, but {fault}"));
        listening.inspect_err(|fault| logger::warn!("{fault}"))
    }
}

fn listen(home: &Home) -> Result<UnixListener> {
    let bound = home.layout().listen();
    bound.map_err(Error::cannot(format!("listen on `{}`", home.socket().display())))
}
