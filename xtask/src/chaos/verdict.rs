//! Holds the ledger against what the clients were told and what the tasks wrote down.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde::Deserialize;
use serde_json::Value;

use super::site;
use super::storm::{Aftermath, Fault, Struck};
use super::workload::Job;
use crate::Result;
use crate::scratch::Home;

#[derive(Deserialize)]
struct Task {
    id: u64,
    title: String,
    status: String,
    parent: Option<u64>,
    output: Value,
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    id: u64,
    status: String,
    live: bool,
}

/// Prints the storm's figures, and gives every broken promise.
pub(super) fn judge(home: &Home, aftermath: &Aftermath) -> Result<Vec<String>> {
    let Aftermath { struck, jobs, list, doctor, left_behind } = aftermath;
    let tasks: Vec<Task> = serde_json::from_slice(&list.stdout).map_err(|error| {
        format!("cannot read `list`: {error}\n{}", String::from_utf8_lossy(&list.stderr))
    })?;
    let starts = fs::read_to_string(site::work(home).join("starts"))?;
    print_figures(struck, jobs, &tasks, starts.lines().count());

    let overlaps = fs::read_to_string(site::work(home).join("overlaps"))?;
    let mut faults: Vec<_> = overlaps.lines().map(|work| format!("overlap: {work}")).collect();
    faults.extend(left_behind.iter().map(|process| format!("left behind: {process}")));
    faults.extend(tasks.iter().filter_map(|task| fault_of_task(task, struck)));
    let (owners, repeats) = read_starts(&starts);
    faults.extend(repeats);
    faults.extend(jobs.iter().filter_map(|job| fault_of_job(job, &tasks, &owners)));
    if jobs.iter().all(|job| job.acknowledged.is_none()) {
        faults.push("no job was acknowledged, so nothing was tested".into());
    }
    if doctor.status.success() {
        println!("doctor: clean");
    } else {
        let said = [doctor.stdout.as_slice(), &doctor.stderr].concat();
        faults.push(format!("doctor: {}", String::from_utf8_lossy(&said)));
    }
    Ok(faults)
}

fn fault_of_task(task: &Task, struck: &Struck) -> Option<String> {
    let is_wrongly_lost =
        |run: &Run| run.status == "lost" && !struck.killed_keepers.contains(&run.id);
    let fault = if task.status != "done" {
        format!("is {}", task.status)
    } else if task.runs.iter().any(|run| run.live) {
        "is done, and has a live run".into()
    } else if task.runs.iter().rev().skip(1).any(|run| run.status == "succeeded") {
        "ran again after it had succeeded".into()
    } else {
        let lost = task.runs.iter().find(|run| is_wrongly_lost(run))?;
        format!("lost run {}, whose keeper was not killed", lost.id)
    };
    Some(format!("task {} ({}) {fault}", task.id, task.title))
}

/// The task that did each piece of work, and every start that should not have been.
fn read_starts(starts: &str) -> (BTreeMap<&str, &str>, Vec<String>) {
    let (mut owners, mut seen, mut faults) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
    for line in starts.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [name, task, attempt] if !seen.insert((task, attempt)) => {
                faults.push(format!("attempt {attempt} of task {task} ({name}) started twice"));
            }
            [name, task, _] if *owners.entry(name).or_insert(task) != task => {
                faults.push(format!("{name} was done by tasks {} and {task}", owners[name]));
            }
            [_, _, _] => {}
            _ => faults.push(format!("a task wrote `{line}` as its start")),
        }
    }
    (owners, faults)
}

fn fault_of_job(job: &Job, tasks: &[Task], owners: &BTreeMap<&str, &str>) -> Option<String> {
    let is_job = |task: &&Task| task.parent.is_none() && task.title == job.name;
    let pieces = owners.keys().filter(|name| name.split('.').next() == Some(&job.name)).count();
    let fault = match (tasks.iter().filter(is_job).collect::<Vec<_>>().as_slice(), job.acknowledged)
    {
        ([], Some(id)) => format!("was acknowledged as task {id}, and is lost"),
        ([], None) if pieces > 0 => "ran, and is not in the ledger".into(),
        ([_, _, ..], _) => "was added more than once".into(),
        ([task], Some(id)) if task.id != id => format!("was task {id}, and is now {}", task.id),
        ([task], _) if task.output != job.result => {
            format!("gave {}, not {}", task.output, job.result)
        }
        ([_], _) if pieces != job.pieces => format!("ran {pieces} of {} commands", job.pieces),
        _ => return None,
    };
    Some(format!("{} {fault}", job.name))
}

fn print_figures(struck: &Struck, jobs: &[Job], tasks: &[Task], starts: usize) {
    for (victims, kill, freeze) in [
        ("daemons", Fault::KillDaemon, Fault::FreezeDaemon),
        ("keepers", Fault::KillKeeper, Fault::FreezeKeeper),
    ] {
        println!("{victims}: {} killed, {} frozen", struck.count(kill), struck.count(freeze));
    }
    let acknowledged = jobs.iter().filter(|job| job.acknowledged.is_some());
    let workflows = acknowledged.clone().filter(|job| job.pieces > 1).count();
    println!("jobs: {} acknowledged, {workflows} of them workflows", acknowledged.count());
    println!("tasks: {}, with {starts} real starts", tasks.len());
    let mut ends = BTreeMap::<&str, usize>::new();
    for run in tasks.iter().flat_map(|task| &task.runs) {
        *ends.entry(&run.status).or_default() += 1;
    }
    let ends: Vec<_> = ends.iter().map(|(end, count)| format!("{count} {end}")).collect();
    println!("runs: {}", ends.join(", "));
}
