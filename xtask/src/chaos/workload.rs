//! What is submitted during a storm, and what must come of it.

use std::process::Child;

use fastrand::Rng;
use serde_json::{Value, json};

use super::site;
use crate::Result;
use crate::scratch::Home;

/// Nothing is submitted while this many pieces of work have yet to start.
const MAX_BACKLOG: usize = 24;
const MAX_CLIENTS: usize = 3;

/// One `dogwatch add`.
pub(super) struct Job {
    /// Its task's title.
    pub(super) name: String,
    pub(super) result: Value,
    /// How many commands it runs.
    pub(super) pieces: usize,
    /// Its id, if the client printed one. If not, it may or may not have been added.
    pub(super) acknowledged: Option<u64>,
}

pub(super) struct Workload {
    dice: Rng,
    plain: bool,
    is_confined: bool,
    clients: Vec<(Child, Job)>,
    pub(super) jobs: Vec<Job>,
}

impl Workload {
    pub(super) fn new(dice: Rng, plain: bool, is_confined: bool) -> Self {
        Self { dice, plain, is_confined, clients: Vec::new(), jobs: Vec::new() }
    }

    /// Starts a client if there is room, and does not wait: the storm is to hit submissions too.
    pub(super) fn feed(&mut self, home: &Home) -> Result {
        let acknowledged = self.jobs.iter().filter(|job| job.acknowledged.is_some());
        let promised: usize = acknowledged.map(|job| job.pieces).sum();
        if self.clients.len() >= MAX_CLIENTS || promised >= site::begun(home)? + MAX_BACKLOG {
            return Ok(());
        }
        let number = self.jobs.len() + self.clients.len();
        let name = format!("job{number}");
        let mut add = home.dogwatch(&["add", "--json", "--title", &name]);
        add.current_dir(site::work(home)).args(self.is_confined.then_some("--sandbox"));
        add.env("LENGTH", format!("0.{:03}", self.dice.u32(..400)));
        let (result, pieces) = match self.dice.u32(u32::from(self.plain) * 3..20) {
            0 => {
                add.args(["--workflow", "outer.yaml", "--input", &format!("name={name}")]);
                (json!([[[35, 34], [15, 14], [25, 24]], [95, 94]]), 14)
            }
            1..3 => {
                add.args(["--workflow", "inner.yaml", "--input", &format!("name={name}")]);
                (json!([15, 14]), 3)
            }
            roll => {
                match roll {
                    3..5 => add.env("FIRST_ATTEMPT", "hangs"),
                    5..7 => add.env("FIRST_ATTEMPT", "fails").args(["--retries", "1"]),
                    _ => &mut add,
                };
                add.env("NAME", &name).env("RESULT", number.to_string());
                add.args(["--", "sh", "work.sh"]);
                (json!(number), 1)
            }
        };
        self.clients.push((add.spawn()?, Job { name, result, pieces, acknowledged: None }));
        Ok(())
    }

    /// Takes the answers of the clients that have ended.
    pub(super) fn collect(&mut self) -> Result {
        let has_ended = |(client, _): &mut (Child, Job)| !matches!(client.try_wait(), Ok(None));
        for (client, mut job) in self.clients.extract_if(.., has_ended) {
            let answer = client.wait_with_output()?;
            let complaint = String::from_utf8_lossy(&answer.stderr);
            let json = |text: &[u8]| serde_json::from_slice::<Value>(text).unwrap_or_default();
            if answer.status.success() {
                job.acknowledged = Some(json(&answer.stdout)["id"].as_u64().ok_or("no id")?);
            } else if json(&answer.stderr)["error"]["code"] != "no_daemon" {
                return Err(format!("{} was refused: {complaint}", job.name).into());
            }
            self.jobs.push(job);
        }
        Ok(())
    }

    pub(super) fn clients(&self) -> impl Iterator<Item = &Child> {
        self.clients.iter().map(|(client, _)| client)
    }
}
