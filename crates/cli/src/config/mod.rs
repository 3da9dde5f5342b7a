//! `config.toml`: its keys, and the settings that they stand for.

mod agent;
#[cfg(feature = "nomad")]
mod cluster;
pub(crate) mod http;
mod key;
pub(crate) mod mcp_flags;
mod names;
mod notify;
mod pool;
pub(crate) mod problem;
mod team;
mod values;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agents::Agent;
use dispatcher::{QuietCommands, Settings};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use server::api::Patience;
use server::{HostName, TcpSettings};
use service::Retention;
use toml::Spanned;

use crate::error::{Error, Result};
use crate::home::Home;
use agent::AgentSection;
pub(crate) use agent::Place;
use names::Name;
use notify::NotifySection;
use pool::PoolSection;
use team::TeamSection;
use values::{Count, Interval, LogSize, Shell};

const MAX_FILE_BYTES: u64 = 1 << 20;
const IDLE_EXIT: Duration = Duration::from_secs(10 * 60);

/// The whole file. Every key is optional.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    dispatch: Dispatch,
    watchdog: Watchdog,
    pub(crate) http: http::Http,
    notify: Option<NotifySection>,
    retention: RetentionSection,
    pools: BTreeMap<String, PoolSection>,
    agents: BTreeMap<Name, Spanned<AgentSection>>,
    teams: BTreeMap<Name, TeamSection>,
    /// The file's folder, which relative paths of programs start from.
    #[serde(skip)]
    folder: PathBuf,
    #[serde(skip)]
    home: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Dispatch {
    max_concurrent: Option<Count>,
    stop_grace: Option<server::api::Span>,
    max_log_size: Option<LogSize>,
    idle_exit: Option<Patience>,
    shell: Option<Shell>,
    memory: Option<runtime::Size>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Watchdog {
    interval: Option<Interval>,
    stuck_after: Option<Patience>,
    max_recoveries: Option<u32>,
    auto_recover: Option<bool>,
    stop_loops: Option<bool>,
    quiet_commands: Option<Quiet>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RetentionSection {
    logs: Option<Patience>,
    history: Option<Patience>,
    worktrees: Option<Patience>,
    #[serde(default)]
    ignored_files: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Quiet {
    Alert,
    Recover,
}

impl Config {
    /// Reads the home's config file as it is now.
    pub(crate) fn load(home: &Home) -> Result<Self> {
        let Some(path) = home.config() else {
            return Ok(Self::default());
        };
        let text = match read_toml(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && home.named_config().is_none() => {
                String::new()
            }
            text => text.map_err(|error| Error::Usage(format!("{}: {error}", path.display())))?,
        };
        let mut config: Self = parse(&path, &text)?;
        let of_agents = config.agents.values().filter_map(AgentSection::fault);
        let of_teams = config.teams.values().filter_map(|team| team.fault(&config.agents));
        let of_pools = config.pools.iter().filter_map(|(name, pool)| pool.fault(name));
        if let Some((offset, fault)) = of_agents.chain(of_teams).chain(of_pools).next() {
            return Err(Error::Usage(problem::at(&path, &text, Some(offset), &fault)));
        }
        config.folder = path.parent().unwrap_or(&path).to_owned();
        config.home = home.folder().to_owned();
        Ok(config)
    }

    /// Builds the service's settings. `listening` is where the daemon is to listen on TCP.
    #[cfg_attr(not(feature = "nomad"), expect(unused_variables))]
    pub(crate) fn settings(&self, listening: Option<SocketAddr>) -> Result<service::Settings> {
        let mut settings = service::Settings::default();
        settings.dispatch = self.dispatch_settings();
        settings.agents = self.agents(Place::Here).collect();
        settings.stop_grace = self.stop_grace();
        settings.max_log_size = self.max_log_size();
        settings.retention = self.retention();
        #[cfg(feature = "nomad")]
        {
            settings.clusters.extend(self.clusters(listening).map_err(Error::Usage)?);
            settings.agents_on_nodes = self.agents(Place::Node).collect();
        }
        Ok(settings)
    }

    pub(crate) fn dispatch_settings(&self) -> Settings {
        let (mut settings, watchdog) = (Settings::default(), &self.watchdog);
        settings.max_concurrent =
            self.dispatch.max_concurrent.map_or(settings.max_concurrent, |count| count.0);
        settings.shell = self.dispatch.shell.clone().map_or(settings.shell, |shell| shell.0);
        settings.memory = self.dispatch.memory.map(runtime::Size::bytes);
        settings.pools =
            self.pools.iter().map(|(name, pool)| (name.clone(), pool.pool())).collect();
        settings.agents = self
            .agents
            .iter()
            .map(|(name, agent)| (name.0.clone(), agent.get_ref().limits()))
            .collect();
        settings.teams = self
            .teams
            .iter()
            .map(|(name, team)| (name.0.clone(), team.team(&self.agents, &self.folder)))
            .collect();
        settings.notices =
            self.notify.as_ref().and_then(|notify| notify.notices(&self.folder, &self.home));
        settings.watchdog_interval =
            watchdog.interval.map_or(settings.watchdog_interval, |interval| interval.0);

        let policy = &mut settings.recovery;
        policy.stuck_after = watchdog.stuck_after.map_or(policy.stuck_after, Patience::get);
        policy.max_recoveries = watchdog.max_recoveries.unwrap_or(policy.max_recoveries);
        policy.auto_recover = watchdog.auto_recover.unwrap_or(policy.auto_recover);
        policy.stop_loops = watchdog.stop_loops.unwrap_or(policy.stop_loops);
        policy.quiet_commands = match watchdog.quiet_commands {
            Some(Quiet::Alert) => QuietCommands::Alert,
            Some(Quiet::Recover) => QuietCommands::Recover,
            None => policy.quiet_commands,
        };
        settings
    }

    pub(crate) fn agents(&self, place: Place) -> impl Iterator<Item = (String, Agent)> {
        self.agents
            .iter()
            .map(move |(name, agent)| (name.0.clone(), agent.get_ref().agent(&self.folder, place)))
    }

    /// The `[http]` settings, with the host of each pool's `daemon_url` added to the accepted ones.
    pub(crate) fn tcp_settings(&self) -> TcpSettings {
        let mut settings = self.http.settings();
        let urls = self.pools.values().filter_map(|pool| key::value(&pool.daemon_url));
        let host = |url: &String| {
            url.trim().parse::<http_client::Uri>().ok()?.host()?.parse::<HostName>().ok()
        };
        settings.hosts.extend(urls.filter_map(host));
        settings
    }

    fn stop_grace(&self) -> Duration {
        self.dispatch.stop_grace.map_or(process_runtime::DEFAULT_STOP_GRACE, |grace| grace.get())
    }

    fn max_log_size(&self) -> u64 {
        self.dispatch.max_log_size.map_or(process_runtime::DEFAULT_MAX_LOG_SIZE, |size| size.0)
    }

    fn retention(&self) -> Retention {
        let (mut retention, section) = (Retention::default(), &self.retention);
        retention.logs = section.logs.map_or(retention.logs, Patience::get);
        retention.history = section.history.map_or(retention.history, Patience::get);
        retention.worktrees = section.worktrees.map_or(retention.worktrees, Patience::get);
        retention.ignored_files = section.ignored_files;
        retention
    }

    /// How long a daemon that a client started stays with nothing to do; for ever if `None`.
    pub(crate) fn idle_exit(&self) -> Option<Duration> {
        self.dispatch.idle_exit.map_or(Some(IDLE_EXIT), Patience::get)
    }
}

/// Reads a TOML file. CRLF becomes LF, or a script in a multi-line string would keep its carriage
/// returns.
pub(crate) fn read_toml(path: &Path) -> io::Result<String> {
    Ok(read(path)?.replace("\r\n", "\n"))
}

/// Parses the text of the TOML file at `path`. An error names its line and column.
pub(crate) fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| Error::Usage(problem::explain(path, text, &error)))
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("too large: the limit is 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = before.split(|byte| *byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}
