//! A storm of kills and freezes over the real binary, and a check of what came through it.
//!
//! The seed fixes the dice, but not the kernel's scheduling, so a failure need not replay. A storm
//! that fails keeps its folder, with the ledger and the daemon's log.

mod family;
mod merges;
mod site;
mod storm;
mod verdict;
mod workload;

use std::path::PathBuf;
use std::time::Instant;

use storm::Storm;

use crate::{Result, cargo};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many times to `kill -9` a daemon or a keeper
    #[arg(long, value_name = "N", default_value_t = 100)]
    kills: u32,
    /// The seed of the faults and the work [default: a random one]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Submit no workflows
    #[arg(long)]
    plain: bool,
    /// Run every task in a sandbox
    #[arg(long)]
    sandbox: bool,
    /// Storm over merges: two homes and a user in one repository, with git killed too
    #[arg(long, conflicts_with_all = ["plain", "sandbox"])]
    merges: bool,
    /// The `dogwatch` program [default: a debug build of this workspace]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub(crate) fn run(options: Options) -> Result {
    let program = options.binary.map_or_else(|| cargo::build_dogwatch("dev"), Ok)?;
    let (seed, began) = (options.seed.unwrap_or_else(|| fastrand::u64(..)), Instant::now());
    let (faults, folders, kept) = if options.merges {
        let (faults, folders) = merges::rage(&program, seed, options.kills)?;
        (
            faults,
            folders,
            "each merged once or not at all, only checked commits, the user's work intact",
        )
    } else {
        let home = site::make(&program, include_str!("chaos/config.toml"))?;
        println!("seed {seed}, in {}", home.path("").display());
        site::furnish(&home)?;
        let mut storm = Storm::new(&home, seed, options.plain, options.sandbox)?;
        storm.rage(options.kills)?;
        let faults = verdict::judge(&home, &storm.subside()?)?;
        (
            faults,
            vec![home.path(""), site::work(&home)],
            "no overlap, nothing lost or repeated, every result right, no process left",
        )
    };
    println!("took {:.0?}", began.elapsed());
    if !faults.is_empty() {
        return Err(
            format!("{}\n{} faults with seed {seed}", faults.join("\n"), faults.len()).into()
        );
    }
    println!("{kept}");
    Ok(folders.iter().try_for_each(std::fs::remove_dir_all)?)
}
