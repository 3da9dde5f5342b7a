//! What a long history costs: the same requests, on a large ledger and a small one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;
use std::time::Instant;

use tempfile::TempDir;

use super::programs::expect_count;
use super::report::{Report, Row, Side, Target, Unit, median};
use super::{Bench, handlers, residents};
use crate::Result;

const LIVE_RUNS: u64 = 20;
const RESTARTS: usize = 5;
const FIRST_PAGE: u64 = 50;

/// Homes by their number of finished tasks. Each is filled once, and gains a few tasks with each use.
#[derive(Default)]
pub(super) struct Ledgers(BTreeMap<u64, TempDir>);

pub(super) fn measure(bench: &Bench, ledgers: &mut Ledgers, report: &mut Report) -> Result {
    let [short, long] = bench.sizes.histories.map(Side::Finished);
    for finished in bench.in_turn(bench.sizes.histories) {
        let (side, home) = (Side::Finished(finished), ledgers.with(bench, finished)?);
        let mut record = |title: &str, unit, samples: &[f64]| {
            let row = Row::new(title, unit).sides([long, short]).target(Target::Within(short, 2.0));
            report.record(&row, side, median(samples));
        };
        let tick = handlers::ask(bench, side, home, "tick", LIVE_RUNS)?;
        record(&format!("Watchdog tick, {LIVE_RUNS} live runs"), Unit::Microseconds, &[tick]);

        let mut daemon = bench.daemon(home, 1)?;
        residents::until_quiet(&daemon)?;
        if (daemon.count("done")? as u64) < finished {
            return Err(format!("the ledger lacks some of its {finished} finished tasks").into());
        }
        let has_id = |line: &&str| line.trim_start().starts_with(|first: char| first.is_numeric());
        let listed = daemon.ask(&["list"])?.lines().filter(has_id).count();
        expect_count("tasks were listed", listed, FIRST_PAGE)?;
        for (title, request) in [("`status`", "status"), ("First page of `list`", "list")] {
            let once = |_| {
                let started = Instant::now();
                daemon.ask(&[request]).map(|_| started.elapsed().as_secs_f64())
            };
            let samples: Vec<_> = (0..bench.sizes.repeats).map(once).collect::<Result<_>>()?;
            record(title, Unit::Milliseconds, &samples);
        }

        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for _ in 0..RESTARTS {
            let before = daemon.ask(&["add", "--external", "before the kill"])?;
            drop(daemon);
            let started = Instant::now();
            daemon = bench.daemon(home, 1)?;
            daemon.ask(&["status"])?;
            reads.push(started.elapsed().as_secs_f64());
            let after = daemon.ask(&["add", "--external", "after the kill"])?;
            writes.push(started.elapsed().as_secs_f64());
            expect_count("tasks are open after the kill", daemon.count("todo")?, 2)?;
            for task in [before, after] {
                daemon.ask(&["complete", "--token", &daemon.ask(&["claim", &task])?])?;
            }
        }
        record("Restart after `kill -9`, until `status` answers", Unit::Milliseconds, &reads);
        record("Restart after `kill -9`, until `add` is acknowledged", Unit::Milliseconds, &writes);
        daemon.shut_down()?;
    }
    Ok(())
}

impl Ledgers {
    pub(super) fn with(&mut self, bench: &Bench, finished: u64) -> Result<&Path> {
        let home = match self.0.entry(finished) {
            Entry::Occupied(home) => home.into_mut(),
            Entry::Vacant(place) => {
                let home = bench.folder()?;
                let seconds = handlers::ask(bench, Side::Dogwatch, home.path(), "fill", finished)?;
                let mebibytes = home.path().join("ledger.redb").metadata()?.len() >> 20;
                eprintln!("stored {finished} finished tasks in {seconds:.1} s, in {mebibytes} MiB");
                place.insert(home)
            }
        };
        Ok(TempDir::path(home))
    }
}
