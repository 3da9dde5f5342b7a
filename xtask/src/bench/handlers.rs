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
    let row = if case == Case::Serial {
        // Stock apalis-sqlite has no target here, and takes longer than all the others together.
        row.sides([Side::Dogwatch, Side::Effectum, Side::EffectumWal, Side::ApalisNoIndex])
            .target(Target::Faster(Side::Effectum, 2.0))
    } else {
        row.sides([Side::Dogwatch, Side::Effectum, Side::EffectumWal])
            .sides([Side::Apalis, Side::ApalisNoIndex])
            .target(Target::Faster(Side::Effectum, 3.0))
            .target(Target::Faster(Side::Apalis, 1.0))
            .target(Target::Faster(Side::ApalisNoIndex, 1.0))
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
        _ => "stock",
    };
    let mut program =
        bench.programs.command(Program::of(side).unwrap_or(Program::Library), folder)?;
    Ok(read(program.arg(folder).args([case, &tasks.to_string(), setting]))?.parse()?)
}
