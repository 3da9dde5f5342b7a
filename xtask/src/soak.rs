//! Runs a great many short commands through one daemon with retention on, and sees whether its
//! memory, open files and disk level off.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::scratch::{Daemon, Home, LOG};
use crate::{Result, cargo};

const CONFIG: &str = "retention = { logs = '3s', history = '6s' }";
const WORKFLOW: &str = "steps: [{ id: each, map: '[1, 2, 3]', run: echo item }]";
const ROUNDS_A_ROW: usize = 10;
const ROWS: usize = 10;
/// How far the second half's peak may be above the first's. What is kept varies with the pace.
const LEEWAY: f64 = 1.3;
const MIB: f64 = (1 << 20) as f64;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many tasks to run
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    tasks: usize,
    /// The `dogwatch` program [default: a release build of this workspace]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

const MEASURES: [&str; 4] = ["memory, MiB", "open files", "ledger, MiB", "run folders"];
type Sample = [f64; MEASURES.len()];

pub(crate) fn run(options: Options) -> Result {
    let program = options.binary.map_or_else(|| cargo::build_dogwatch("release"), Ok)?;
    let folder = tempfile::TempDir::with_prefix("dogwatch-soak-")?;
    let daemon = Home::new(&program, folder.path(), CONFIG)?.env("DOGWATCH_LOG", "warn").serve()?;
    let outcome = soak(&daemon, options.tasks);
    eprint!("{}", fs::read_to_string(daemon.home().path(LOG))?);
    outcome
}

fn soak(daemon: &Daemon, tasks: usize) -> Result {
    let batch = tasks.div_ceil(ROWS * ROUNDS_A_ROW);
    fs::write(daemon.home().path("lines"), "echo a line\n".repeat(batch))?;
    println!("| tasks | seconds | {} |", MEASURES.join(" | "));
    let (began, mut rows) = (Instant::now(), Vec::new());
    for row in 1..=ROWS {
        let mut peak = Sample::default();
        for round in 0..ROUNDS_A_ROW {
            run_round(daemon, &format!("{row}-{round}"))?;
            peak = highest([peak, sample(daemon)?]);
        }
        let cells = peak.map(|figure| format!("{figure:.0}")).join(" | ");
        println!("| {} | {} | {cells} |", row * ROUNDS_A_ROW * batch, began.elapsed().as_secs());
        rows.push(peak);
    }
    daemon.ask(&["doctor"])?;

    let (early, late) = rows.split_at(ROWS / 2);
    let (early, late) = (highest(early.iter().copied()), highest(late.iter().copied()));
    let growth: Sample = std::array::from_fn(|measure| late[measure] / early[measure]);
    println!(
        "| second half over first | | {} |",
        growth.map(|ratio| format!("{ratio:.2}")).join(" | ")
    );
    match MEASURES.iter().zip(growth).find(|(_, ratio)| *ratio > LEEWAY) {
        Some((measure, _)) => Err(format!("this has not levelled off: {measure}").into()),
        None => Ok(()),
    }
}

/// Each round has a group, a key, an environment and a workflow file of its own to leave behind.
fn run_round(daemon: &Daemon, name: &str) -> Result {
    let variable = format!("ROUND={name}");
    let own = ["--group", name, "--env", &variable];
    fs::write(daemon.home().path("map.yaml"), format!("{WORKFLOW}\n# {name}"))?;
    daemon.ask(&[&["add", "--workflow", "map.yaml"], &own[..]].concat())?;
    daemon.ask(&[&["add", "--batch", "lines", "--key", name], &own[..]].concat())?;
    daemon.ask(&["wait", "--group", name]).map(drop)
}

fn sample(daemon: &Daemon) -> Result<Sample> {
    let (home, process) = (daemon.home(), daemon.process()?);
    Ok([
        process.status()?.vmrss.unwrap_or(0) as f64 * 1024.0 / MIB,
        files_held(daemon)? as f64,
        home.path("ledger.redb").metadata()?.len() as f64 / MIB,
        fs::read_dir(home.path("runs"))?.count() as f64,
    ])
}

/// Counts the files that the daemon keeps open, as the least of several looks. Removing logs opens
/// 16 folders for a moment, which a single look would meet by chance.
fn files_held(daemon: &Daemon) -> Result<usize> {
    let (process, mut least) = (daemon.process()?, usize::MAX);
    for _ in 0..5 {
        least = least.min(process.fd_count()?);
        std::thread::sleep(Duration::from_millis(40));
    }
    Ok(least)
}

fn highest(samples: impl IntoIterator<Item = Sample>) -> Sample {
    let higher = |a: Sample, b: Sample| std::array::from_fn(|measure| a[measure].max(b[measure]));
    samples.into_iter().fold(Sample::default(), higher)
}
