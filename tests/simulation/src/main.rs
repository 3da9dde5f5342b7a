//! Runs seeds and prints what they reached, or replays one and prints its trace.
#![allow(clippy::print_stdout, clippy::print_stderr)]

use std::io;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};
use simulation::Coverage;

const PROGRESS_EVERY: u64 = 10_000;

/// Runs the real dispatcher under seeded faults, and checks the promises P1 to P6.
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Options {
    /// How many seeds to run
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    seeds: u64,
    /// The first seed
    #[arg(long, value_name = "S", default_value_t = 0)]
    from: u64,
    /// List every seed that fails, instead of stopping with the trace of the first
    #[arg(long)]
    keep_going: bool,
    /// Replay this one seed, and print its trace
    #[arg(long, value_name = "S", conflicts_with_all = ["seeds", "from", "keep_going"])]
    seed: Option<u64>,
}

fn main() -> io::Result<ExitCode> {
    let options = Options::parse();
    let passed = options.seed.map_or_else(|| sweep(&options), replay)?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn sweep(options: &Options) -> io::Result<bool> {
    let (began, mut coverage, mut failed) = (Instant::now(), Coverage::default(), 0);
    for done in 0..options.seeds {
        if done > 0 && done % PROGRESS_EVERY == 0 {
            eprintln!("{done} seeds in {:.0?}", began.elapsed());
        }
        let seed = options.from.wrapping_add(done);
        let outcome = simulation::simulate(seed)?;
        coverage.add(&outcome.coverage);
        if let Some(breach) = outcome.breach {
            if !options.keep_going {
                return replay(seed).map(|_| false);
            }
            println!("seed {seed} breaks {breach}");
            failed += 1;
        }
    }
    print!("{coverage}");
    coverage.missed().iter().for_each(|missed| println!("never reached: {missed}"));
    println!(
        "{} seeds passed and {failed} failed in {:.1?}",
        options.seeds - failed,
        began.elapsed()
    );
    Ok(failed == 0)
}

fn replay(seed: u64) -> io::Result<bool> {
    let outcome = simulation::replay(seed)?;
    print!("{}", outcome.trace);
    if let Some(breach) = &outcome.breach {
        println!("seed {seed} breaks {breach}\nreplay it with `cargo xtask sim --seed {seed}`");
    }
    Ok(outcome.breach.is_none())
}
