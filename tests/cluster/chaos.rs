//! One map, and every fault in turn.
//!
//! The items come in waves, each behind a gate. A fault strikes once its wave has filled every slot.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::json;

use crate::rig::{Cluster, NODE_MEGAHERTZ, NODES};
use crate::site::Site;
use crate::witness::{Gate, Start};

const ITEMS: usize = 100;
const SLOTS: usize = 8;
/// Too few for one node to fill the slots, and enough that the other would have room for a retry.
const RUNS_A_NODE: u32 = 6;

type Fault = fn(&Wave) -> Vec<Start>;

/// Each gives the runs that it has killed.
const FAULTS: [(&str, Fault); 7] = [
    ("the daemon is killed", kill_the_daemon),
    ("a client is killed", kill_a_client),
    ("a client is frozen", freeze_a_client),
    ("a client is rebooted", reboot_a_client),
    ("a client is rebooted with results on it", reboot_a_client_before_it_can_report),
    ("garbage is collected", collect_garbage),
    ("the server is restarted", restart_the_server),
];

struct Wave<'a> {
    site: &'a Site<'a>,
    gate: &'a Gate,
    /// The work that is alive, and waits at the gate.
    held: Vec<Start>,
    /// The node that has the most of it.
    node: &'static str,
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_map_over_both_nodes_comes_through_every_fault_with_no_overlap_and_no_result_lost() {
    let cluster = Cluster::start();
    let cpu = NODE_MEGAHERTZ / RUNS_A_NODE;
    let resources = format!("{{ cpu = {cpu}, memory = '64MiB', disk = '10MiB' }}");
    let site = Site::on(&cluster, &format!("slots = {SLOTS}\nresources = {resources}"));
    let witness = &site.witness;
    let gates: Vec<_> = (0..FAULTS.len()).map(|n| witness.gate(&format!("wave-{n}"))).collect();
    let step = json!({
        "map": (0..ITEMS).map(|item| [item, wave_of(item)]).collect::<Vec<_>>(),
        "pool": "cluster",
        "env": {"ITEM": "{{ item[0] }}", "WAVE": "{{ item[1] }}"},
        "run": format!("sh {} $ITEM wave-$WAVE", witness.script()),
    });
    site.write("map.yaml", json!({"steps": [step]}).to_string());
    let map = site.add(&["--workflow", "map.yaml"]);

    let (began, mut killed) = (Instant::now(), Vec::new());
    for (number, ((what, fault), gate)) in FAULTS.iter().zip(&gates).enumerate() {
        let wave = Wave::gather(&site, gate, number);
        println!("{:5.1?}: {what}", began.elapsed());
        killed.extend(fault(&wave));
        gate.open();
    }
    witness.without_overlap_until("the map ends", || site.task(&map)["status"] != "in_progress");
    println!("{:5.1?}: the map has ended", began.elapsed());

    let results: Vec<_> = (0..ITEMS).map(|item| format!("result of {item}")).collect();
    assert_eq!(site.task(&map)["output"], json!(results));
    let finishes = witness.finishes();
    assert_eq!((finishes.len(), finishes.iter().collect::<BTreeSet<_>>().len()), (ITEMS, ITEMS));
    for name in finishes {
        let starts = 1 + killed.iter().filter(|start| start.name == name).count();
        assert_eq!(witness.attempts(&name).len(), starts, "the starts of item {name}");
    }
    // A purge that fell to a daemon as it died is left to Nomad's collector.
    witness.without_overlap_until("Nomad has no job", || {
        cluster.collect_garbage();
        site.jobs().is_empty()
    });
    site.await_tidiness();
}

/// First while the work ends with nobody to tell, and then among the starts that follow.
fn kill_the_daemon(wave: &Wave) -> Vec<Start> {
    let (site, witness) = (wave.site, &wave.site.witness);
    site.kill_daemon();
    wave.finish_unheard();
    site.start_daemon();
    witness.without_overlap_until("more work starts", || witness.starts().len() > SLOTS);
    site.kill_daemon();
    site.start_daemon();
    wave.await_results();
    Vec::new()
}

/// Its tasks go on without it, though Nomad has lost sight of them.
fn kill_a_client(wave: &Wave) -> Vec<Start> {
    let cluster = wave.site.cluster;
    cluster.client(wave.node).kill();
    cluster.await_node(wave.node, "disconnected");
    wave.expect_alive();
    wave.gate.open();
    wave.await_results();
    cluster.client(wave.node).start();
    Vec::new()
}

fn freeze_a_client(wave: &Wave) -> Vec<Start> {
    let (site, cluster) = (wave.site, wave.site.cluster);
    cluster.client(wave.node).freeze();
    cluster.await_node(wave.node, "disconnected");
    cluster.collect_garbage();
    wave.on_the_node().iter().for_each(|start| site.await_cause(&start.task, "cannot_tell"));
    wave.expect_alive();
    wave.gate.open();
    cluster.client(wave.node).thaw();
    wave.await_results();
    Vec::new()
}

/// Nomad starts each of its tasks again, in the same allocation.
fn reboot_a_client(wave: &Wave) -> Vec<Start> {
    let (site, killed) = (wave.site, wave.on_the_node());
    site.cluster.client(wave.node).reboot();
    for start in &killed {
        site.await_event(&start.task, "start_refused");
        site.witness.await_start(&start.name, start.attempt + 1);
        assert_eq!(site.of_runs(&start.task, "status").iter().rev().nth(1).unwrap(), "lost");
    }
    killed
}

fn reboot_a_client_before_it_can_report(wave: &Wave) -> Vec<Start> {
    wave.site.kill_daemon();
    wave.finish_unheard();
    wave.site.cluster.client(wave.node).reboot();
    wave.site.start_daemon();
    wave.await_results();
    Vec::new()
}

/// Over and over, while the work ends and its jobs with it.
fn collect_garbage(wave: &Wave) -> Vec<Start> {
    let (site, cluster) = (wave.site, wave.site.cluster);
    cluster.collect_garbage();
    wave.expect_alive();
    wave.gate.open();
    site.witness.without_overlap_until("the results are in", || {
        cluster.collect_garbage();
        wave.held.iter().all(|start| site.task(&start.task)["status"] == "done")
    });
    Vec::new()
}

/// Results come in while it is away, and the runs that follow them wait for it.
fn restart_the_server(wave: &Wave) -> Vec<Start> {
    wave.site.cluster.while_the_server_is_dead(|| {
        wave.expect_alive();
        wave.gate.open();
        wave.await_results();
    });
    Vec::new()
}

impl<'a> Wave<'a> {
    fn gather(site: &'a Site, gate: &'a Gate, number: usize) -> Self {
        let held = || {
            let mut starts = site.witness.starts();
            starts.retain(|start| wave_of(start.name.parse().unwrap()) == number);
            starts
        };
        let what = format!("wave {number} fills the slots");
        site.witness.without_overlap_until(&what, || held().len() >= SLOTS);
        site.await_nomad_seeing(SLOTS);
        let held = held();
        let count = |node: &&str| held.iter().filter(|start| start.node == *node).count();
        assert!(NODES.iter().all(|node| count(node) > 0), "one node has it all: {held:?}");
        let node = NODES.into_iter().max_by_key(count).unwrap();
        let wave = Self { site, gate, held, node };
        wave.expect_alive();
        wave
    }

    fn on_the_node(&self) -> Vec<Start> {
        self.held.iter().filter(|start| start.node == self.node).cloned().collect()
    }

    #[track_caller]
    fn expect_alive(&self) {
        for start in &self.held {
            assert!(self.site.witness.is_alive(&start.name), "{start:?} is dead");
        }
    }

    /// With no daemon, the work ends and each keeper records that.
    fn finish_unheard(&self) {
        self.expect_alive();
        self.gate.open();
        self.site.witness.without_overlap_until("the keepers end", || !self.site.has_keepers());
    }

    /// Each from the very run that was held.
    #[track_caller]
    fn await_results(&self) {
        for start in &self.held {
            let is_done = || self.site.task(&start.task)["status"] == "done";
            self.site.witness.without_overlap_until(&format!("{start:?} is done"), is_done);
            let last = self.site.of_runs(&start.task, "attempt").pop().unwrap();
            assert_eq!(last, start.attempt, "{start:?} was run again");
        }
    }
}

fn wave_of(item: usize) -> usize {
    item * FAULTS.len() / ITEMS
}
