//! The cases that run inside one process, through the programs in `benches/peers`.

use std::path::Path;

use super::programs::Program;
use super::report::{Report, Row, Side, Target, Unit, thousands};
use super::{Bench, Case};
use crate::Result;
use crate::child::read;

pub(super) fn race(bench: &Bench, case: Case, report: &mut Report) -> Result {
    let tasks = bench.sizes.handlers;
    let how = match case {
        Case::Concurrent => "64 submitters",
        Case::Bulk => "submitted in bulk",
        _ => "one awaited submission at a time",
    };
    let row = Row::new(format!("{} no-op handlers, {how}", thousands(tasks)), Unit::Seconds(tasks));
    let row = row.sides([Side::Dogwatch, Side::Effectum, Side::EffectumWal]);
    let row = row.sides([Side::Honker, Side::HonkerSynced, Side::Persistent]);
    // Stock apalis-sqlite takes longer than all the others together, so it has only one case.
    let row = match case {
        Case::Concurrent => row
            .sides([Side::PersistentUnsynced, Side::ApalisNoIndex])
            .target(Target::Faster(Side::Effectum, 5.0)),
        Case::Bulk => row
            .sides([Side::ApalisNoIndex, Side::Apalis])
            .target(Target::Faster(Side::Effectum, 4.5))
            .target(Target::Faster(Side::Honker, 1.7)),
        _ => row.sides([Side::ApalisNoIndex]).target(Target::Faster(Side::Effectum, 2.0)),
    };
    bench.race(report, &row, |side, folder| ask(bench, side, folder, &case.name(), tasks))
}

/// A batch is published in one write, so all of it is queued before any of it starts.
pub(super) fn queued(bench: &Bench, report: &mut Report) -> Result {
    let [short, long] = bench.sizes.queues;
    let row = Row::new("Cost of a queued no-op handler, submit to done", Unit::Microseconds)
        .sides([Side::Queued(long), Side::Queued(short)])
        .target(Target::Within(Side::Queued(short), 1.3));
    bench.race(report, &row, |side, folder| {
        let tasks = if side == Side::Queued(long) { long } else { short };
        Ok(ask(bench, side, folder, "bulk", tasks)? / tasks as f64)
    })
}

/// Speaks the protocol of `benches/peers/protocol.rs`, and gives seconds.
pub(super) fn ask(bench: &Bench, side: Side, folder: &Path, case: &str, tasks: u64) -> Result<f64> {
    let setting = match side {
        Side::EffectumWal => "wal",
        Side::ApalisNoIndex => "no-index",
        Side::HonkerSynced => "full-sync",
        Side::PersistentUnsynced => "unsynced-acks",
        _ => "stock",
    };
    let mut program =
        bench.programs.command(Program::of(side).unwrap_or(Program::Library), folder)?;
    let printed = read(program.arg(folder).args([case, &tasks.to_string(), setting]))?;
    Ok(printed.lines().last().unwrap_or_default().parse()?)
}
