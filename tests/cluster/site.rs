//! A user's daemon, whose pool `cluster` is on Nomad.

use std::fs;
use std::ops::Deref;
use std::sync::Mutex;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::rig::{Access, Cluster, free_port};
use crate::support::{BINARY, Running, Scratch, column, eventually};
use crate::witness::Witness;

pub(crate) struct Site<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) access: Access,
    pub(crate) witness: Witness,
    daemon: Mutex<Option<Running>>,
    scratch: Scratch,
}

impl<'a> Site<'a> {
    /// On the shared cluster.
    pub(crate) fn new(config: &str) -> Self {
        Self::on(Cluster::shared(), config)
    }

    pub(crate) fn on(cluster: &'a Cluster, config: &str) -> Self {
        Self::with_access(cluster, cluster.access(), config)
    }

    /// `config` goes on from the keys of the pool, and replaces any that it repeats.
    pub(crate) fn with_access(cluster: &'a Cluster, access: Access, config: &str) -> Self {
        let pool = [
            ("runtime", "'nomad'"),
            ("slots", "8"),
            ("namespace", &format!("'{}'", access.namespace)),
            ("program", &format!("'{BINARY}'")),
            ("resources", "{ cpu = 100, memory = '64MiB', disk = '10MiB' }"),
            ("report_every", "'500ms'"),
        ];
        let pool = pool.iter().filter(|(key, _)| !config.contains(&format!("{key} =")));
        let pool: String = pool.map(|(key, value)| format!("{key} = {value}\n")).collect();
        let scratch = Scratch::with_config(&format!(
            "watchdog.interval = '200ms'\nhttp.listen = '127.0.0.1:{}'\n[pools.cluster]\n{pool}{config}",
            free_port()
        ))
        .without_autostart();
        let witness = Witness::in_folder(scratch.path("witness"));
        let site = Self { cluster, access, witness, daemon: Mutex::new(None), scratch };
        site.start_daemon();
        site
    }

    pub(crate) fn start_daemon(&self) {
        let daemon = Running::start(self.command(&["serve"]).envs(self.access.variables()));
        daemon.await_stderr("listening on");
        *self.daemon.lock().unwrap() = Some(daemon);
    }

    /// Adds a run of `work.sh`, and gives the task's id.
    pub(crate) fn add_work(&self, name: &str) -> String {
        self.add(&["--pool", "cluster", "--", "sh", &self.witness.script(), name])
    }

    /// One field of each of a task's runs.
    pub(crate) fn of_runs(&self, task: &str, field: &str) -> Vec<Value> {
        column(&self.task(task)["runs"], field)
    }

    pub(crate) fn cause(&self, task: &str) -> Value {
        self.json(&["why", task])["cause"]["kind"].clone()
    }

    #[track_caller]
    pub(crate) fn await_cause(&self, task: &str, cause: &str) {
        let what = format!("task {task} waits for `{cause}`");
        self.witness.without_overlap_until(&what, || self.cause(task) == cause);
    }

    #[track_caller]
    pub(crate) fn await_event(&self, task: &str, kind: &str) {
        let has_come = || self.event_kinds(task).iter().any(|seen| seen == kind);
        self.witness.without_overlap_until(&format!("task {task} has had `{kind}`"), has_come);
    }

    pub(crate) fn jobs(&self) -> Vec<String> {
        self.cluster.jobs(&self.access)
    }

    /// The server hears of a start late, and treats a fault that comes before then differently.
    #[track_caller]
    pub(crate) fn await_nomad_seeing(&self, runs: usize) {
        let is_running = |job: &&String| {
            let copies = self.cluster.allocations(&self.access, job);
            column(&copies, "ClientStatus").contains(&"running".into())
        };
        eventually("Nomad sees the runs", || self.jobs().iter().filter(is_running).count() == runs);
    }

    /// Nomad has no job of this daemon's, and no node has a process of one.
    #[track_caller]
    pub(crate) fn await_tidiness(&self) {
        eventually("no job is left in Nomad", || self.jobs().is_empty());
        eventually("no process is left on a node", || self.on_nodes().is_empty());
    }

    /// The process that reports for the only run that there is.
    #[track_caller]
    pub(crate) fn only_relay(&self) -> Pid {
        let mut found = self.on_nodes();
        found.retain(|pid| has_word(*pid, "cmdline", "--relay-dogwatch-run"));
        assert_eq!(found.len(), 1);
        found[0]
    }

    /// Whether the keeper of any run is still at work, on any node.
    pub(crate) fn has_keepers(&self) -> bool {
        let relays = self.on_nodes();
        processes().any(|pid| {
            let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()));
            let status = status.unwrap_or_default();
            let is_below =
                |relay: &Pid| status.contains(&format!("PPid:\t{}\n", relay.as_raw_nonzero()));
            !status.contains("State:\tZ") && relays.iter().any(is_below)
        })
    }

    fn on_nodes(&self) -> Vec<Pid> {
        let mark = format!("NOMAD_NAMESPACE={}", self.access.namespace);
        processes().filter(|pid| has_word(*pid, "environ", &mark)).collect()
    }
}

impl Deref for Site<'_> {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Drop for Site<'_> {
    /// A test that fails must not leave its runs to take up the shared cluster.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let daemon = self.daemon.lock().unwrap().as_ref().map(Running::stderr);
            let [tasks, events] = ["list", "events"].map(|what| self.run(&[what]).stdout);
            println!("--- the daemon\n{}{tasks}{events}", daemon.unwrap_or_default());
        }
        self.on_nodes().into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }
}

/// All of them are the tests' own, since `/proc` is that of their namespace.
fn processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn has_word(pid: Pid, file: &str, word: &str) -> bool {
    let words = fs::read(format!("/proc/{}/{file}", pid.as_raw_nonzero())).unwrap_or_default();
    words.split(|byte| *byte == 0).any(|seen| seen == word.as_bytes())
}
