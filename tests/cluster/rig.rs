//! A Nomad server and two `raw_exec` clients, with TLS and ACLs, and the faults that befall them.

mod agent;
mod api;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

pub(crate) use agent::Agent;
pub(crate) use api::Api;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Running, column, eventually};

pub(crate) const NODES: [&str; 2] = ["one", "two"];
/// What each node claims to have, whatever the machine has.
pub(crate) const NODE_MEGAHERTZ: u32 = 16_000;
pub(crate) const NODE_MEBIBYTES: u32 = 16_384;

const ADMIN_TOKEN: &str = "00000000-0000-4000-8000-000000000001";

/// Dropping it kills its agents and all of their tasks.
pub(crate) struct Cluster {
    clients: [Agent; 2],
    server: Agent,
    admin: Api,
    _folder: TempDir,
}

/// A Nomad namespace for one test, and a token that can do no more there than Dogwatch needs.
#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) address: String,
    pub(crate) token: String,
    pub(crate) ca: PathBuf,
    pub(crate) namespace: String,
}

impl Cluster {
    /// For tests that do it no harm. However busy the machine is, its nodes count as healthy.
    pub(crate) fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::with_heartbeat_grace("5m"));
        &SHARED
    }

    /// For one test to harm. It notices a silent node within seconds.
    pub(crate) fn start() -> Self {
        Self::with_heartbeat_grace("3s")
    }

    pub(crate) fn access(&self) -> Access {
        let namespace = format!("test-{}", free_port());
        let rules = format!(
            r#"namespace "{namespace}" {{ capabilities = ["submit-job", "read-job", "list-jobs"] }}"#
        );
        self.admin.put("namespace", json!({"Name": namespace}));
        self.admin
            .put(&format!("acl/policy/{namespace}"), json!({"Name": namespace, "Rules": rules}));
        let token = self.admin.put("acl/token", json!({"Type": "client", "Policies": [namespace]}));
        let token = token["SecretID"].as_str().unwrap().to_owned();
        Access { address: self.server.address(), token, ca: certificates().join(CA), namespace }
    }

    /// With the token that can do anything.
    pub(crate) fn admin(&self) -> &Api {
        &self.admin
    }

    pub(crate) fn client(&self, node: &str) -> &Agent {
        &self.clients[NODES.iter().position(|name| *name == node).unwrap()]
    }

    /// `kill -9` before, and returns once its successor leads.
    pub(crate) fn while_the_server_is_dead(&self, meanwhile: impl FnOnce()) {
        self.server.kill();
        meanwhile();
        self.server.launch();
        self.await_leader();
    }

    pub(crate) fn collect_garbage(&self) {
        self.admin.put("system/gc", Value::Null);
    }

    /// Until the server holds a node to be `ready` or `disconnected`, say.
    #[track_caller]
    pub(crate) fn await_node(&self, node: &str, status: &str) {
        eventually(&format!("node {node} is {status}"), || {
            let nodes = self.admin.get("nodes");
            nodes.as_array().unwrap().iter().any(|seen| {
                let has_driver = seen["Drivers"]["raw_exec"]["Healthy"] == true;
                seen["Name"] == node && seen["Status"] == status && has_driver
            })
        });
    }

    /// The ids of the jobs in a test's namespace, ended ones too.
    pub(crate) fn jobs(&self, access: &Access) -> Vec<String> {
        let jobs = self.admin.get(&format!("jobs?namespace={}", access.namespace));
        column(&jobs, "ID").iter().map(|id| id.as_str().unwrap().to_owned()).collect()
    }

    /// The daemon may purge it first, and Nomad answers the later of the two with an error.
    #[track_caller]
    pub(crate) fn purge(&self, access: &Access, job: &str) {
        let path = format!("job/{job}?purge=true&namespace={}", access.namespace);
        if let Err(error) = self.admin.try_delete(&path) {
            assert!(error.ends_with("job not found"), "{error}");
        }
    }

    pub(crate) fn allocations(&self, access: &Access, job: &str) -> Value {
        self.admin.get(&format!("job/{job}/allocations?namespace={}", access.namespace))
    }

    fn with_heartbeat_grace(grace: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("").tempdir().unwrap();
        let server = Agent::server(folder.path(), grace);
        let clients = NODES.map(|node| Agent::client(folder.path(), node, &server));
        let admin = Api::new(server.address(), ADMIN_TOKEN);
        let cluster = Self { clients, server, admin, _folder: folder };

        cluster.server.launch();
        eventually("the server takes its first token", || {
            cluster.admin.try_put("acl/bootstrap", json!({"BootstrapSecret": ADMIN_TOKEN})).is_ok()
        });
        cluster.clients.iter().for_each(Agent::launch);
        NODES.iter().for_each(|node| cluster.await_node(node, "ready"));
        cluster
    }

    /// Until it has replayed its log, a server refuses even good tokens.
    fn await_leader(&self) {
        eventually("the server leads", || self.admin.try_get("nodes").is_ok());
    }
}

impl Access {
    /// The variables that Nomad's own tools read, and Dogwatch too.
    pub(crate) fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("NOMAD_ADDR", self.address.clone()),
            ("NOMAD_TOKEN", self.token.clone()),
            ("NOMAD_CACERT", self.ca.display().to_string()),
        ]
    }
}

/// The network is ours alone, and the kernel hands out no port as low as these.
pub(crate) fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(10_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

const CA: &str = "nomad-agent-ca.pem";

/// A folder with a scratch authority, and the certificate that all agents show.
fn certificates() -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
        let folder = tempfile::tempdir().unwrap();
        for arguments in [&["tls", "ca", "create"][..], &["tls", "cert", "create", "-server"]] {
            let mut command = Command::new(nomad());
            Running::start(command.args(arguments).current_dir(&folder)).finish().exits(0);
        }
        folder
    });
    FOLDER.path().to_owned()
}

/// The program, once it is certain that it can reach nothing but what the tests have made.
fn nomad() -> PathBuf {
    let program = std::env::var_os("DOGWATCH_TEST_NOMAD")
        .expect("this test needs a cluster; run it with `cargo xtask cluster-test`");
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    let names: Vec<_> =
        devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
    assert_eq!(names, ["lo"], "Nomad runs only with no way out");
    let controllers = std::fs::read_to_string(format!("{}/cgroup.controllers", agent::CGROUPS));
    let is_own = controllers.is_ok_and(|controllers| controllers.trim().is_empty());
    assert!(is_own, "Nomad runs only in a cgroup that was made for it");
    program.into()
}
