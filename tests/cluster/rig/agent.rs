//! One Nomad agent. Its cgroup stands for its machine: all of its tasks are in there too.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::{CA, NODE_MEBIBYTES, NODE_MEGAHERTZ, certificates, free_port, nomad};
use crate::support::eventually;

pub(super) const CGROUPS: &str = "/sys/fs/cgroup";
const LOOPBACK: &str = "127.0.0.1";
const LOG_LINES_SHOWN: usize = 15;

pub(crate) struct Agent {
    folder: PathBuf,
    cgroup: PathBuf,
    http_port: u16,
    rpc_port: u16,
    process: Mutex<Option<Child>>,
}

impl Agent {
    /// Starts a client on the data that it has left, and returns once the server has heard from it.
    pub(crate) fn start(&self) {
        self.launch();
        eventually("the node registers", || self.log().contains("node registration complete"));
    }

    /// `kill -9` to the agent alone. Its tasks go on.
    pub(crate) fn kill(&self) {
        let mut child = self.process.lock().unwrap().take().expect("it is not running");
        child.kill().unwrap();
        child.wait().unwrap();
    }

    /// Stops the agent and all its tasks, as when a virtual machine is paused.
    pub(crate) fn freeze(&self) {
        self.order("cgroup.freeze", "1", "frozen 1");
    }

    pub(crate) fn thaw(&self) {
        self.order("cgroup.freeze", "0", "frozen 0");
    }

    /// Kills the agent and all its tasks, so that none of them sees another die.
    pub(crate) fn cut_power(&self) {
        self.freeze();
        self.order("cgroup.kill", "1", "populated 0");
        self.thaw();
        if let Some(mut child) = self.process.lock().unwrap().take() {
            child.wait().unwrap();
        }
    }

    pub(crate) fn reboot(&self) {
        self.cut_power();
        self.start();
    }

    pub(super) fn server(parent: &Path, heartbeat_grace: &str) -> Self {
        let role = json!({"server": {
            "enabled": true,
            "bootstrap_expect": 1,
            "min_heartbeat_ttl": "2s",
            "heartbeat_grace": heartbeat_grace,
            "failover_heartbeat_ttl": "20s",
        }});
        Self::new(parent, "server", role)
    }

    pub(super) fn client(parent: &Path, name: &str, server: &Self) -> Self {
        let role = json!({
            "client": {
                "enabled": true,
                "servers": [format!("{LOOPBACK}:{}", server.rpc_port)],
                "network_interface": "lo",
                "cpu_total_compute": NODE_MEGAHERTZ,
                "memory_total_mb": NODE_MEBIBYTES,
                "options": {
                    "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
                    // The other drivers would look for their daemons' sockets.
                    "driver.allowlist": "raw_exec",
                },
            },
            "plugin": {"raw_exec": {"config": {"enabled": true}}},
        });
        Self::new(parent, name, role)
    }

    pub(super) fn launch(&self) {
        let log = File::create(self.folder.join("log")).unwrap();
        let child = Command::new("sh")
            .args(["-c", r#"echo $$ >"$0" && exec "$1" agent -config agent.json"#])
            .args([self.cgroup.join("cgroup.procs"), nomad()])
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("TMPDIR", std::env::temp_dir())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        assert!(self.process.lock().unwrap().replace(child).is_none(), "it is running already");
    }

    pub(super) fn address(&self) -> String {
        format!("https://{LOOPBACK}:{}", self.http_port)
    }

    fn new(parent: &Path, name: &str, mut settings: Value) -> Self {
        let (folder, certificates) = (parent.join(name), certificates());
        let (http_port, rpc_port) = (free_port(), free_port());
        let common = json!({
            "name": name,
            "data_dir": folder,
            "bind_addr": LOOPBACK,
            "advertise": {"http": LOOPBACK, "rpc": LOOPBACK, "serf": LOOPBACK},
            "ports": {"http": http_port, "rpc": rpc_port, "serf": free_port()},
            "disable_update_check": true,
            "consul": {"auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
            "acl": {"enabled": true},
            "tls": {
                "http": true,
                "ca_file": certificates.join(CA),
                "cert_file": certificates.join("global-server-nomad.pem"),
                "key_file": certificates.join("global-server-nomad-key.pem"),
            },
        });
        settings.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        let cgroup = Path::new(CGROUPS).join(format!("{name}-{http_port}"));
        [&folder, &cgroup].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        fs::write(folder.join("agent.json"), settings.to_string()).unwrap();
        Self { folder, cgroup, http_port, rpc_port, process: Mutex::new(None) }
    }

    /// Since it last started.
    fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    fn order(&self, file: &str, value: &str, effect: &str) {
        fs::write(self.cgroup.join(file), value).unwrap();
        eventually(&format!("{} has {effect}", self.cgroup.display()), || {
            fs::read_to_string(self.cgroup.join("cgroup.events")).unwrap().contains(effect)
        });
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            println!("--- {}\n{end}", self.folder.display());
        }
        self.cut_power();
    }
}
