//! The cases that run real commands, through each side's command line.
//!
//! A side that has a server is timed with that server already running.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::Bench;
use super::programs::{Program, expect_count};
use super::report::{Report, Row, Side, Target, Unit, median, thousands};
use super::spooler::Spooler;
use crate::Result;
use crate::child::{confined, finish, until};

const SLOTS: u64 = 2;
/// Lets a command start, or a server fall idle, with no client of ours in its way.
const REST: Duration = Duration::from_millis(50);

pub(super) fn batch(bench: &Bench, report: &mut Report) -> Result {
    let count = bench.sizes.commands;
    let title = format!("{} `true` commands, {SLOTS} slots", thousands(count));
    let row = Row::new(title, Unit::Seconds(count))
        .sides([Side::Dogwatch, Side::Spooler, Side::Parallel, Side::Xargs])
        .target(Target::Within(Side::Spooler, 1.0))
        .target(Target::Faster(Side::Parallel, 3.0))
        .target(Target::Within(Side::Xargs, 1.7));
    race(bench, report, &row, r#""$0" add --batch lines"#)
}

pub(super) fn one_by_one(bench: &Bench, report: &mut Report) -> Result {
    let count = bench.sizes.commands;
    let title = format!("{} `true` commands, one `add` each", thousands(count));
    let row = Row::new(title, Unit::Seconds(count))
        .sides([Side::Dogwatch, Side::Spooler])
        .target(Target::Within(Side::Spooler, 1.5));
    race(bench, report, &row, r#"while read -r line; do "$0" add -- "$line"; done <lines >ids"#)
}

pub(super) fn latency(bench: &Bench, report: &mut Report) -> Result {
    let row = Row::new("From `add` to the command's start, idle server", Unit::Milliseconds)
        .sides([Side::Dogwatch, Side::Spooler])
        .target(Target::Within(Side::Spooler, 1.3));
    bench.race(report, &row, |side, folder| {
        if side == Side::Spooler {
            let spooler = Spooler::start(folder, SLOTS)?;
            return time_to_start(
                bench,
                || spooler.ask(&["date", "+%s.%N"]),
                |id| spooler.ask(&["-w", id]).and_then(|_| spooler.ask(&["-c", id])),
            );
        }
        let daemon = bench.daemon(folder, SLOTS)?;
        let seconds = time_to_start(
            bench,
            || daemon.ask(&["add", "--", "date", "+%s.%N"]),
            |id| daemon.ask(&["wait", id]).and_then(|_| daemon.ask(&["logs", id])),
        )?;
        daemon.shut_down().map(|()| seconds)
    })
}

/// Has each side run the same commands. `adding` is the script that submits them to Dogwatch.
fn race(bench: &Bench, report: &mut Report, row: &Row, adding: &str) -> Result {
    let count = bench.sizes.commands;
    bench.race(report, row, |side, folder| {
        fs::write(folder.join("lines"), "true\n".repeat(count.try_into()?))?;
        let (elapsed, succeeded) = match side {
            Side::Spooler => through_spooler(folder)?,
            Side::Parallel => through_parallel(bench, folder)?,
            Side::Xargs => through_xargs(bench, folder)?,
            _ => through_dogwatch(bench, folder, adding)?,
        };
        expect_count("commands succeeded", succeeded, count)?;
        Ok(elapsed.as_secs_f64())
    })
}

/// From just before the client starts to the time that the command prints.
fn time_to_start(
    bench: &Bench,
    add: impl Fn() -> Result<String>,
    output_of: impl Fn(&str) -> Result<String>,
) -> Result<f64> {
    let once = |_| {
        std::thread::sleep(REST);
        let asked = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let id = add()?;
        std::thread::sleep(REST);
        Ok(output_of(&id)?.parse::<f64>()? - asked.as_secs_f64())
    };
    Ok(median(&(0..bench.sizes.repeats).map(once).collect::<Result<Vec<_>>>()?))
}

/// `adding` is a script, in which `$0` is the program.
fn through_dogwatch(bench: &Bench, folder: &Path, adding: &str) -> Result<(Duration, usize)> {
    let daemon = bench.daemon(folder, SLOTS)?;
    let mut shell = confined("sh", folder);
    shell.args(["-ec", adding]).arg(bench.programs.path(Program::Dogwatch)?);
    let started = Instant::now();
    finish(shell.env("DOGWATCH_HOME", folder).env("DOGWATCH_AUTOSTART", "0"))?;
    daemon.ask(&["wait", "--all"])?;
    let measured = (started.elapsed(), daemon.count("done")?);
    daemon.shut_down().map(|()| measured)
}

fn through_spooler(folder: &Path) -> Result<(Duration, usize)> {
    let spooler = Spooler::start(folder, SLOTS)?;
    let script = r#"while read -r line; do tsp "$line"; done <lines >ids && tsp -w"#;
    let started = Instant::now();
    finish(spooler.command("sh").args(["-ec", script]))?;
    // It can wait only for the last job, which may end a moment before its neighbour.
    let elapsed = started.elapsed();
    until("every job ends", || Ok(spooler.exit_codes()?.is_some()))?;
    Ok((elapsed, spooler.exit_codes()?.iter().flatten().filter(|code| *code == "0").count()))
}

fn through_parallel(bench: &Bench, folder: &Path) -> Result<(Duration, usize)> {
    let mut parallel = bench.programs.command(Program::Parallel, folder)?;
    parallel.args([&format!("-j{SLOTS}"), "--joblog", "log"]).env("SHELL", "/bin/sh");
    let started = Instant::now();
    finish(parallel.stdin(File::open(folder.join("lines"))?))?;
    let elapsed = started.elapsed();
    let log = fs::read_to_string(folder.join("log"))?;
    Ok((elapsed, log.lines().filter(|line| line.split('\t').nth(6) == Some("0")).count()))
}

/// It names each command that it starts, and fails if any does.
fn through_xargs(bench: &Bench, folder: &Path) -> Result<(Duration, usize)> {
    let mut xargs = bench.programs.command(Program::Xargs, folder)?;
    xargs.args([&format!("-P{SLOTS}"), "-n1", "-t", "true"]);
    xargs.stdin(File::open(folder.join("lines"))?).stderr(File::create(folder.join("log"))?);
    let started = Instant::now();
    finish(&mut xargs)?;
    Ok((started.elapsed(), fs::read_to_string(folder.join("log"))?.lines().count()))
}
