//! Durable functions, beside a peer and beside the disk that bounds them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use super::report::{Report, Row, Side, Target, Unit};
use super::{Bench, Case, handlers};
use crate::Result;

const FUNCTIONS: u64 = 64;
const PAGE: [u8; 4096] = [1; 4096];

pub(super) fn race(bench: &Bench, case: Case, report: &mut Report) -> Result {
    let [each, alone] = bench.sizes.steps;
    let (steps, title, target) = match case {
        Case::Functions => (
            FUNCTIONS * each,
            format!("{FUNCTIONS} functions of {each} durable steps"),
            Target::Faster(Side::Duroxide, 100.0),
        ),
        _ => (alone, format!("One function of {alone} steps"), Target::Within(Side::Disk, 2.5)),
    };
    let row = Row::new(title, Unit::Seconds(steps))
        .sides([Side::Dogwatch, Side::Duroxide])
        .sides((case == Case::Function).then_some(Side::Disk))
        .target(target);
    bench.race(report, &row, |side, folder| match side {
        Side::Disk => write_and_sync(folder, steps),
        _ => handlers::ask(bench, side, folder, &case.name(), steps),
    })
}

/// The least that a durable step can cost: one page that the file already has, written and synced.
fn write_and_sync(folder: &Path, steps: u64) -> Result<f64> {
    let file = File::create(folder.join("pages"))?;
    let write = |step| file.write_all_at(&PAGE, step * PAGE.len() as u64);
    (0..steps).try_for_each(write)?;
    file.sync_all()?;
    let started = Instant::now();
    (0..steps).try_for_each(|step| write(step).and_then(|()| file.sync_data()))?;
    Ok(started.elapsed().as_secs_f64())
}
