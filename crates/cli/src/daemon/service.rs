//! A daemon that has its home and its ledger.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agents::AgentRuntime;
use dispatch_state::{DispatchState, Kind};
use dispatcher::Dispatcher;
use process_runtime::{Keeper, ProcessRuntime, RunFolders};
use server::Server;
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval};
use worktrees::{WorktreeRuntime, Worktrees};

use super::cluster::Clusters;
use super::web::Web;
use super::{detach, log_file};
use crate::config::{Config, Place};
use crate::error::{Error, Result};
use crate::home::{Home, Tenancy};

const LOOK_AROUND_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Service<'a> {
    home: &'a Home,
    tenancy: &'a Tenancy,
    detached: bool,
    idle_exit: Option<Duration>,
    processes: ProcessRuntime,
    agents: Arc<AgentRuntime>,
    clusters: Clusters,
    dispatcher: Dispatcher,
    signals: Signals,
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
    Unreachable,
    /// Something has removed the home.
    Homeless,
}

impl<'a> Service<'a> {
    pub(super) async fn run(
        home: &'a Home,
        tenancy: &'a Tenancy,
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
        let processes = ProcessRuntime::builder(home.runs(), Keeper::this_program())
            .stop_grace(config.stop_grace())
            .max_log_size(config.max_log_size())
            .build()
            .map_err(|error| Error::Failed(error.to_string()))?;
        let worktrees = Worktrees::new(home.worktrees());
        let commands =
            Arc::new(WorktreeRuntime::new(Arc::new(processes.clone()), worktrees.clone()));
        let agents = Arc::new(AgentRuntime::new(commands.clone(), config.agents(Place::Here)));
        let clusters = Clusters::new(&state, home);
        clusters.configure(config, web.wanted(config))?;
        let listener = listen(home)?;
        if detached {
            detach::tell_client();
            log_file::begin(home.daemon_log());
        }
        web.announce();
        logger::info!(pid = std::process::id(), "listening on {}", home.socket().display());

        // Last, so that a daemon that cannot start has launched nothing.
        let dispatcher = clusters
            .attach(Dispatcher::builder(state))
            .runtime(Kind::Command, commands)
            .runtime(Kind::Prompt, agents.clone())
            .settings(config.settings())
            .variable("DOGWATCH_HOME", home.folder())
            .start();
        let idle_exit = config.idle_exit();
        let mut service = Self {
            home,
            tenancy,
            detached,
            idle_exit,
            processes,
            agents,
            clusters,
            dispatcher,
            signals,
            web,
        };
        let server = service.web.server(service.dispatcher.clone()).worktrees(worktrees);
        let server = home.config().into_iter().fold(server, Server::config_file);
        let server = server.logs(RunFolders::at(home.runs()));
        server.set_retention(config.retention());
        let served = service.serve(listener, server).await;
        service.dispatcher.shutdown().await;
        served
    }

    async fn serve(&mut self, mut listener: UnixListener, server: Server) -> Result<()> {
        loop {
            let mut ending = Ending::Asked;
            let until = async {
                ending = self.attend(&server).await;
                // Clients tell a shutdown from a crash by the socket being gone.
                if self.tenancy.lasts() {
                    let _ = fs::remove_file(self.home.socket());
                }
            };
            server.serve(listener, until).await;
            match ending {
                Ending::Unreachable => logger::warn!("the socket was removed; making it again"),
                // A submission slipped in while it closed, and must not be left unrun.
                Ending::Idle if !self.dispatcher.is_idle() => {}
                Ending::Homeless => return Err(Error::Failed("the home was removed".into())),
                Ending::Idle | Ending::Asked => break,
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
                _ = self.signals.terminate.recv() => return Ending::Asked,
                _ = self.signals.interrupt.recv() => return Ending::Asked,
                _ = self.signals.reload.recv() => self.reload(server),
                _ = checks.tick() => {
                    if let Some(ending) = self.reason_to_close(server, &mut last_busy) {
                        return ending;
                    }
                }
            }
        }
    }

    fn reason_to_close(&self, server: &Server, last_busy: &mut Instant) -> Option<Ending> {
        if !self.tenancy.lasts() {
            return Some(Ending::Homeless);
        }
        if self.home.socket().try_exists().is_ok_and(|exists| !exists) {
            return Some(Ending::Unreachable);
        }
        if !self.dispatcher.is_idle() {
            *last_busy = Instant::now();
        }
        let limit = self.idle_exit.filter(|_| self.detached)?;
        (last_busy.elapsed().min(server.unused_for()) >= limit).then_some(Ending::Idle)
    }

    fn reload(&mut self, server: &Server) {
        let loaded = Config::load(self.home).and_then(|config| {
            self.clusters.configure(&config, self.web.wanted(&config)).map(|()| config)
        });
        match loaded {
            Ok(config) => {
                // First, or a task could be claimed for a new agent that cannot be launched yet.
                self.agents.reconfigure(config.agents(Place::Here));
                self.dispatcher.reconfigure(config.settings());
                self.processes.set_stop_grace(config.stop_grace());
                self.processes.set_max_log_size(config.max_log_size());
                self.web.reload(&config);
                server.set_retention(config.retention());
                self.idle_exit = config.idle_exit();
                logger::info!("reloaded the config");
            }
            Err(error) => logger::error!("keeping the old config: {error}"),
        }
    }
}

/// The home's lock is held, so a socket that is there already is a dead daemon's.
fn listen(home: &Home) -> Result<UnixListener> {
    let _ = fs::remove_file(home.socket());
    let bound = home.at_socket(|path| UnixListener::bind(path));
    bound.map_err(Error::cannot(format!("listen on `{}`", home.socket().display())))
}
