//! What Nomad says of a job, and how much of that can be believed.

use std::collections::BTreeMap;

use serde::Deserialize;

/// One copy of a job, on one node.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Allocation {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    pub(crate) node_name: String,
    pub(crate) create_index: u64,
    desired_status: String,
    client_status: String,
    task_states: Option<BTreeMap<String, TaskState>>,
}

/// One job in a list.
#[derive(Deserialize)]
pub(super) struct Listed {
    #[serde(rename = "ID")]
    pub(super) id: String,
}

/// One try at placing a job.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Evaluation {
    status: String,
    #[serde(rename = "FailedTGAllocs")]
    failures: Option<BTreeMap<String, Shortage>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    state: String,
    events: Option<Vec<TaskEvent>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskEvent {
    #[serde(rename = "Type")]
    kind: String,
    display_message: String,
}

/// Each map counts nodes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Shortage {
    dimension_exhausted: Option<BTreeMap<String, u64>>,
    constraint_filtered: Option<BTreeMap<String, u64>>,
}

impl Allocation {
    /// Whether its relay runs, or is still meant to.
    pub(crate) fn is_under_way(&self) -> bool {
        self.desired_status == "run" && matches!(&*self.client_status, "pending" | "running")
    }

    /// Whether its relay has been started, and has not been seen to end.
    pub(crate) fn is_running(&self) -> bool {
        self.client_status == "running"
    }

    /// Whether the node itself has said that the relay is over for good. A server may set a status
    /// for a node that it cannot reach, but never a task's state.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(&*self.client_status, "complete" | "failed")
            && self.tasks().next().is_some()
            && self.tasks().all(|task| task.state == "dead")
    }

    /// Its status, and the last thing of note that happened to it.
    pub(crate) fn describe(&self) -> String {
        let events = self.tasks().flat_map(|task| task.events.iter().flatten());
        let is_telling = |event: &&TaskEvent| {
            !matches!(&*event.kind, "Not Restarting" | "Restarting" | "Alloc Unhealthy")
        };
        match events.filter(is_telling).last() {
            Some(event) if self.client_status != "unknown" => {
                format!("{} ({})", self.client_status, on_one_line(&event.display_message))
            }
            _ => self.client_status.clone(),
        }
    }

    fn tasks(&self) -> impl Iterator<Item = &TaskState> {
        self.task_states.iter().flat_map(BTreeMap::values)
    }
}

impl Evaluation {
    pub(crate) fn is_pending(&self) -> bool {
        self.status == "pending"
    }

    /// What it lacks, if it waits for room.
    pub(crate) fn shortage(&self) -> Option<String> {
        if self.status != "blocked" {
            return None;
        }
        let mut causes = Vec::new();
        for shortage in self.failures.iter().flat_map(BTreeMap::values) {
            let nodes = |count: u64| format!("{count} node{}", if count == 1 { "" } else { "s" });
            for (what, count) in shortage.dimension_exhausted.iter().flatten() {
                causes.push(format!("too little {what} on {}", nodes(*count)));
            }
            for (what, count) in shortage.constraint_filtered.iter().flatten() {
                causes.push(format!("`{what}` rules out {}", nodes(*count)));
            }
        }
        Some(if causes.is_empty() { "none is ready".into() } else { causes.join("; ") })
    }
}

/// Nomad's lists of errors are nested, each line under a count of them.
pub(super) fn on_one_line(text: &str) -> String {
    let lines = text.lines().map(|line| line.trim().trim_start_matches("* "));
    let lines = lines.filter(|line| !line.is_empty() && !line.ends_with(" occurred:"));
    lines.collect::<Vec<_>>().join(" ")
}
