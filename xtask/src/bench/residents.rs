//! What the daemon and its keepers use while many runs do nothing, on top of a long history.

use std::time::{Duration, Instant};

use procfs::process::{Process, all_processes};

use super::Bench;
use super::history::Ledgers;
use super::programs::expect_count;
use super::report::{Report, Row, Side, Target, Unit, thousands};
use crate::Result;
use crate::child::until;
use crate::scratch::Daemon;

const GROUP: &str = "quiet";
/// It ends by itself, should the harness be killed.
const QUIET_LINE: &str = "exec sleep 300\n";
const GLANCE: Duration = Duration::from_millis(250);
/// Under this share of a core, a daemon has finished what it does after a start.
const QUIET_SHARE: f64 = 0.1;
const MEBIBYTE: f64 = (1 << 20) as f64;

pub(super) fn measure(bench: &Bench, ledgers: &mut Ledgers, report: &mut Report) -> Result {
    let (runs, [_, finished]) = (bench.sizes.quiet_runs, bench.sizes.histories);
    let home = ledgers.with(bench, finished)?;
    std::fs::write(home.join("lines"), QUIET_LINE.repeat(runs.try_into()?))?;
    let daemon = bench.daemon(home, runs)?;
    daemon.ask(&["add", "--group", GROUP, "--batch", "lines"])?;
    let watched = watch(bench, &daemon, report);

    daemon.ask(&["cancel", "--group", GROUP])?;
    // A drain ends once every run is dead.
    daemon.ask(&["shutdown", "--drain"])?;
    watched
}

/// Waits out the check of the whole file that follows a start on a large ledger.
pub(super) fn until_quiet(daemon: &Daemon) -> Result {
    let process = daemon.process()?;
    until("the daemon is quiet", || {
        let before = cpu_seconds(&process)?;
        std::thread::sleep(GLANCE);
        Ok(cpu_seconds(&process)? - before < QUIET_SHARE * GLANCE.as_secs_f64())
    })
}

fn watch(bench: &Bench, daemon: &Daemon, report: &mut Report) -> Result {
    let (runs, [_, finished]) = (bench.sizes.quiet_runs, bench.sizes.histories);
    let process = daemon.process()?;
    until("every run has a keeper", || Ok(keepers_of(&process)?.len() as u64 >= runs))?;
    until_quiet(daemon)?;
    let keepers = keepers_of(&process)?;
    let keepers_cpu = || keepers.iter().map(thread_cpu_seconds).sum::<Result<f64>>();

    let (keepers_before, daemon_before) = (keepers_cpu()?, cpu_seconds(&process)?);
    let started = Instant::now();
    std::thread::sleep(Duration::from_secs(bench.sizes.idle_seconds));
    let percent = |seconds: f64| 100.0 * seconds / started.elapsed().as_secs_f64();
    let daemon_share = percent(cpu_seconds(&process)? - daemon_before);
    let keepers_share = percent(keepers_cpu()? - keepers_before);

    expect_count("runs are going", daemon.count("in_progress")?, runs)?;
    daemon.ask(&["list"])?;
    let peak = process.status()?.vmhwm.ok_or("the daemon has no peak RSS")? << 10;
    let private = keepers.iter().map(private_bytes).collect::<Result<Vec<_>>>()?;
    let largest = private.into_iter().max().unwrap_or(0);

    let mut record = |title: String, unit, limit: Option<f64>, sample| {
        let mut row = Row::new(title, unit).sides([Side::Dogwatch]);
        if let Some(limit) = limit {
            row = row.target(Target::Under(limit));
        }
        report.record(&row, Side::Dogwatch, sample);
    };
    let title = format!("Daemon's peak RSS, {} finished and {runs} running", thousands(finished));
    record(title, Unit::Mebibytes, Some(100.0), peak as f64 / MEBIBYTE);
    let title = format!("Private memory of the largest of {runs} keepers");
    record(title, Unit::Mebibytes, Some(1.0), largest as f64 / MEBIBYTE);
    record(format!("Daemon's CPU, {runs} quiet runs"), Unit::Percent, Some(1.0), daemon_share);
    record(format!("CPU of their {runs} keepers together"), Unit::Percent, None, keepers_share);
    Ok(())
}

fn keepers_of(daemon: &Process) -> Result<Vec<Process>> {
    let is_keeper = |process: &Process| {
        process.stat().is_ok_and(|stat| stat.ppid == daemon.pid)
            && process
                .cmdline()
                .is_ok_and(|line| line.first().is_some_and(|name| name == "dogwatch-keeper"))
    };
    Ok(all_processes()?.flatten().filter(is_keeper).collect())
}

/// Counts threads that have ended too, but only in clock ticks.
fn cpu_seconds(process: &Process) -> Result<f64> {
    let stat = process.stat()?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

/// To the nanosecond, since a keeper uses less than a tick. It has one thread.
fn thread_cpu_seconds(keeper: &Process) -> Result<f64> {
    Ok(Duration::from_nanos(keeper.schedstat()?.sum_exec_runtime).as_secs_f64())
}

fn private_bytes(process: &Process) -> Result<u64> {
    let rollup = process.smaps_rollup()?.memory_map_rollup;
    let fields = rollup.iter().flat_map(|mapping| &mapping.extension.map);
    Ok(fields.filter(|(name, _)| name.starts_with("Private_")).map(|(_, bytes)| bytes).sum())
}
