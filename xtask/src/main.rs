//! Chores of the workspace, one module each. Run `cargo xtask --help` for the list.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod bench;
mod cargo;
mod chaos;
mod check_cycles;
mod child;
mod cluster;
mod dist;
mod git;
mod samples;
mod scratch;
mod semver;
mod sim;
mod soak;

use std::process::ExitCode;

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Chores of the Dogwatch workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Measure Dogwatch beside its peers, and against its targets
    Bench(bench::Options),
    /// Kill and freeze real daemons and keepers at random, then check the promises
    Chaos(chaos::Options),
    /// Check that the crates depend on each other only as their layers allow
    CheckCycles(check_cycles::Options),
    /// Test against a real Nomad cluster, in namespaces of its own
    ClusterTest(cluster::Options),
    /// Pack the program, its manual and its completions, with a checksum
    Dist(dist::Options),
    /// Write the samples of the present stored format that are missing
    Samples,
    /// Check that no crate breaks the API that it had at the last release, or at another revision
    Semver(semver::Options),
    /// Run the dispatcher under seeded faults, or replay one seed
    Sim(sim::Options),
    /// Run many tasks with retention on, and see that memory, open files and disk level off
    Soak(soak::Options),
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Bench(options) => bench::run(options),
        Chore::Chaos(options) => chaos::run(options),
        Chore::CheckCycles(options) => check_cycles::run(options),
        Chore::ClusterTest(options) => cluster::run(options),
        Chore::Dist(options) => dist::run(options),
        Chore::Samples => samples::run(),
        Chore::Semver(options) => semver::run(options),
        Chore::Sim(options) => sim::run(options),
        Chore::Soak(options) => soak::run(options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
