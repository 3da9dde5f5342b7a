//! A pool's settings: where its cluster is, and what each of its runs asks for there.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use http_client::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::error::{Fault, SetupError};
use crate::nomad::Api;

/// The settings for one pool that runs on Nomad. Start from [`new`](Self::new), and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cluster {
    /// How the daemon reaches Nomad.
    pub access: Access,
    /// The URL at which nodes reach the daemon's API, as in `https://tasks.example.com`.
    pub daemon_url: String,
    /// A PEM file of the authorities that nodes trust for that URL; their system's if absent.
    pub daemon_ca_cert: Option<PathBuf>,
    /// The task driver. The default is `raw_exec`.
    pub driver: String,
    /// For a container driver, the image. It must hold `program`.
    pub image: Option<String>,
    /// More of the driver's own settings, as in a job's `config` block.
    pub driver_config: BTreeMap<String, serde_json::Value>,
    /// The program on each node that calls [`relay_if_asked`](crate::relay_if_asked). The default
    /// is `dogwatch`, on the node's `PATH`.
    pub program: String,
    /// The user to run as; the driver's choice if absent.
    pub user: Option<String>,
    /// The node pool; the namespace's default if absent.
    pub node_pool: Option<String>,
    /// The MHz that each run reserves. The default is 500.
    pub cpu_mhz: u32,
    /// The MiB of memory that each run may use. The default is 1,024.
    pub memory_mib: u32,
    /// The MiB of disk that each run reserves. The default is 300.
    pub disk_mib: u32,
    /// The constraints that a node must satisfy.
    pub constraints: Vec<Constraint>,
    /// Which of the submitter's variables go to the node, beside those that its task passes.
    pub pass_env: PassEnv,
    /// Whether the nodes have the submitters' folders. If not, a task that names no folder runs in
    /// an empty one.
    pub shared_folders: bool,
    /// If set, a node kills a run once the daemon has not answered it for this long, and the daemon
    /// may then retry it unasked. So the run no longer outlasts a daemon that is away for as long.
    pub lease: Option<Duration>,
    /// The longest gap between a run's reports. The default is 2 seconds.
    pub report_every: Duration,
    /// How long a stopped run has between TERM and KILL. The default is 10 seconds.
    pub stop_grace: Duration,
    /// How many bytes of each run's log are kept. The default is 64 MiB.
    pub max_log_size: u64,
}

/// The address and credentials for Nomad's HTTP API. `Debug` leaves out the token.
#[derive(Clone)]
#[non_exhaustive]
pub struct Access {
    /// The URL of Nomad's API.
    pub address: String,
    /// An ACL token with `submit-job`, `read-job` and `list-jobs` in the namespace.
    pub token: Option<String>,
    /// The namespace for the jobs; `default` if absent.
    pub namespace: Option<String>,
    /// The region; that of `address` if absent.
    pub region: Option<String>,
    /// A PEM file of the authorities to trust; this system's if absent.
    pub ca_cert: Option<PathBuf>,
    /// A PEM file with the certificate to show to Nomad.
    pub client_cert: Option<PathBuf>,
    /// A PEM file with the key for `client_cert`. If absent, the key is read from that same file.
    pub client_key: Option<PathBuf>,
    /// The name in Nomad's certificate, if that is not the host of `address`.
    pub tls_server_name: Option<String>,
}

/// A Nomad job constraint, which limits the nodes that may run a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Constraint {
    pub(crate) attribute: String,
    pub(crate) operator: String,
    pub(crate) value: String,
}

/// Which of a submitter's variables go to a node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PassEnv {
    /// Only the variables with these names.
    Named(Vec<String>),
    /// All of the submitter's variables.
    All,
}

impl Cluster {
    /// Creates the default settings, given how the daemon reaches Nomad and how nodes reach the
    /// daemon.
    pub fn new(access: Access, daemon_url: impl Into<String>) -> Self {
        Self {
            access,
            daemon_url: daemon_url.into(),
            daemon_ca_cert: None,
            driver: "raw_exec".into(),
            image: None,
            driver_config: BTreeMap::new(),
            program: "dogwatch".into(),
            user: None,
            node_pool: None,
            cpu_mhz: 500,
            memory_mib: 1024,
            disk_mib: 300,
            constraints: Vec::new(),
            pass_env: PassEnv::Named(Vec::new()),
            shared_folders: false,
            lease: None,
            report_every: Duration::from_secs(2),
            stop_grace: process_runtime::DEFAULT_STOP_GRACE,
            max_log_size: process_runtime::DEFAULT_MAX_LOG_SIZE,
        }
    }
}

impl Access {
    /// Creates settings for this URL, with no token and the system's certificate authorities.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: None,
            namespace: None,
            region: None,
            ca_cert: None,
            client_cert: None,
            client_key: None,
            tls_server_name: None,
        }
    }

    /// Reads the settings as Nomad's own client does: from `NOMAD_ADDR`, `NOMAD_TOKEN`,
    /// `NOMAD_NAMESPACE`, `NOMAD_REGION`, `NOMAD_CACERT`, `NOMAD_CLIENT_CERT`, `NOMAD_CLIENT_KEY` and
    /// `NOMAD_TLS_SERVER_NAME`.
    pub fn from_env() -> Self {
        let text = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        Self {
            address: text("NOMAD_ADDR").unwrap_or_else(|| "http://127.0.0.1:4646".into()),
            token: text("NOMAD_TOKEN"),
            // To Nomad's client `*` means all of them, and a job needs one.
            namespace: text("NOMAD_NAMESPACE").filter(|namespace| namespace != "*"),
            region: text("NOMAD_REGION"),
            ca_cert: path("NOMAD_CACERT"),
            client_cert: path("NOMAD_CLIENT_CERT"),
            client_key: path("NOMAD_CLIENT_KEY"),
            tls_server_name: text("NOMAD_TLS_SERVER_NAME"),
        }
    }

    /// Checks that jobs can be read and submitted with these settings. It asks Nomad about a job that
    /// does not exist, and to plan one, which starts and stores nothing.
    ///
    /// # Errors
    /// Fails if a URL or a file cannot be used, or Nomad is out of reach or refuses.
    pub async fn check(&self) -> Result<(), SetupError> {
        let asking = async {
            let api = Api::new(self)?;
            let asked = api.call(Method::GET, "job/dogwatch-0/allocations?", Vec::new()).await;
            asked.map(|_: Vec<IgnoredAny>| ()).map_err(Fault::Unanswered)?;
            // Reading is answered even in a namespace that does not exist.
            let task = json!({"Name": "run", "Driver": "raw_exec", "Config": {"command": "true"}});
            let trial = json!({"Job": {
                "ID": "dogwatch-0",
                "Type": "batch",
                "Namespace": self.namespace,
                "Region": self.region,
                "TaskGroups": [{"Name": "run", "Tasks": [task]}],
            }});
            let planned =
                api.call(Method::POST, "job/dogwatch-0/plan?", trial.to_string().into()).await;
            planned.map(|_: IgnoredAny| ()).map_err(Fault::Unanswered)
        };
        asking.await.map_err(|fault| SetupError { pool: None, fault })
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Constraint {
    /// Creates a constraint, as in `Constraint::new("${attr.cpu.arch}", "=", "arm64")`.
    pub fn new(
        attribute: impl Into<String>,
        operator: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        Self { attribute: attribute.into(), operator: operator.into(), value: value.into() }
    }
}
