//! Measures Dogwatch beside its peers, and prints a report in Markdown.
//!
//! A machine's speed drifts, so the sides of a case take turns within each run, and only ratios
//! within one report mean anything. Every side is checked to have done all of its work.

mod chart;
mod commands;
mod functions;
mod handlers;
mod history;
mod machine;
mod programs;
mod report;
mod residents;
mod spooler;

use std::fs;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use tempfile::TempDir;

use history::Ledgers;
use programs::{Program, Programs};
use report::{Report, Side};

use crate::scratch::{Daemon, Home};
use crate::{Result, cargo};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many times each side is measured
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Only these cases
    #[arg(long, value_name = "CASE", num_args = 1.., value_delimiter = ',')]
    only: Vec<Case>,
    /// Use small sizes, for which the targets were not set
    #[arg(long)]
    quick: bool,
    /// How many finished tasks the long history has
    #[arg(long, value_name = "N")]
    finished: Option<u64>,
    /// Use unoptimised builds, to try the harness itself
    #[arg(long)]
    debug: bool,
    /// Draw the comparisons with peers in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// No-op handlers, from 64 submitters
    Concurrent,
    /// No-op handlers, submitted in bulk
    Bulk,
    /// No-op handlers, one awaited submission at a time
    Serial,
    /// 64 durable functions at once
    Functions,
    /// One long durable function, beside the disk's own rate
    Function,
    /// A batch of `true` commands on 2 slots
    Commands,
    /// The same commands, with one `add` each
    Adds,
    /// From `add` to the command's start
    Latency,
    /// Tick, `status`, `list` and restart, with a long history and a short one
    History,
    /// A long queue and a short one
    Queued,
    /// Memory and CPU, with many quiet runs and a long history
    Idle,
}

struct Sizes {
    handlers: u64,
    /// The steps of each of many functions, then of a lone one.
    steps: [u64; 2],
    commands: u64,
    /// How many short timings make one sample, which is their median.
    repeats: usize,
    /// Short, then long.
    histories: [u64; 2],
    queues: [u64; 2],
    quiet_runs: u64,
    /// A whole number of watchdog intervals.
    idle_seconds: u64,
}

const FULL: Sizes = Sizes {
    handlers: 10_000,
    steps: [20, 200],
    commands: 1_000,
    repeats: 21,
    histories: [1_000, 1_000_000],
    queues: [10_000, 100_000],
    quiet_runs: 200,
    idle_seconds: 10,
};

const QUICK: Sizes = Sizes {
    handlers: 500,
    steps: [2, 20],
    commands: 50,
    repeats: 5,
    histories: [1_000, 10_000],
    queues: [500, 5_000],
    quiet_runs: 20,
    idle_seconds: 5,
};

/// What every case works with.
struct Bench {
    sizes: Sizes,
    programs: Programs,
    scratch: TempDir,
    run: u32,
}

pub(crate) fn run(options: Options) -> Result {
    let mut cases = Case::value_variants().to_vec();
    cases.retain(|case| options.only.is_empty() || options.only.contains(case));
    let workspace = cargo::workspace()?;
    // Not the system's temporary folder, which is often in memory, where a sync is free.
    let scratch = TempDir::with_prefix_in("bench-", &workspace.target_directory)?;
    let file_system = machine::disk_under(scratch.path())?;
    let programs = Programs::gather(&workspace, &cases, options.debug, scratch.path())?;
    let mut sizes = if options.quick { QUICK } else { FULL };
    sizes.histories[1] = options.finished.unwrap_or(sizes.histories[1]);
    let mut bench = Bench { sizes, programs, scratch, run: 0 };

    let (mut report, mut ledgers) = (Report::default(), Ledgers::default());
    let load = machine::load()?;
    for run in 0..options.runs {
        bench.run = run;
        for case in &cases {
            eprintln!("run {} of {}: {}", run + 1, options.runs, case.name());
            if let Err(error) = case.measure(&bench, &mut ledgers, &mut report) {
                report.fail(&case.name(), &*error);
            }
        }
    }

    println!("{}\n", machine::describe(&options, &file_system, load)?);
    println!("{}{}", report.markdown(), bench.programs.markdown());
    if let Some(file) = &options.chart {
        fs::write(file, chart::draw(&report))
            .map_err(|error| format!("cannot write `{}`: {error}", file.display()))?;
    }
    report.outcome()
}

impl Case {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn measure(self, bench: &Bench, ledgers: &mut Ledgers, report: &mut Report) -> Result {
        match self {
            Self::Concurrent | Self::Bulk | Self::Serial => handlers::race(bench, self, report),
            Self::Queued => handlers::queued(bench, report),
            Self::Functions | Self::Function => functions::race(bench, self, report),
            Self::Commands => commands::batch(bench, report),
            Self::Adds => commands::one_by_one(bench, report),
            Self::Latency => commands::latency(bench, report),
            Self::History => history::measure(bench, ledgers, report),
            Self::Idle => residents::measure(bench, ledgers, report),
        }
    }
}

impl Bench {
    fn folder(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(self.scratch.path())?)
    }

    fn daemon(&self, home: &Path, slots: u64) -> Result<Daemon> {
        let config = format!("[dispatch]\nmax_concurrent = {slots}\n");
        Home::new(self.programs.path(Program::Dogwatch)?, home, &config)?.serve()
    }

    /// Each run begins with another side, so that none always follows the same one.
    fn in_turn<T>(&self, sides: impl Into<Vec<T>>) -> Vec<T> {
        let mut sides = sides.into();
        let first = (self.run as usize).checked_rem(sides.len()).unwrap_or(0);
        sides.rotate_left(first);
        sides
    }

    /// Gives each side that is installed its turn, in a new folder. One that fails stops no other.
    fn race(
        &self,
        report: &mut Report,
        row: &report::Row,
        measure: impl Fn(Side, &Path) -> Result<f64>,
    ) -> Result {
        for side in self.in_turn(row.sides.clone()) {
            if self.programs.has(side) {
                // Kept until the end. After many files are removed, ext4 is slow to make new ones.
                let folder = self.folder()?.keep();
                // What the last side left unsynced must not be written at this one's expense.
                rustix::fs::syncfs(fs::File::open(&folder)?)?;
                match measure(side, &folder) {
                    Ok(sample) => report.record(row, side, sample),
                    Err(error) => report.fail(&format!("{}, {side}", row.title), &*error),
                }
            }
        }
        Ok(())
    }
}
