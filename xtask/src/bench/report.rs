//! The samples, the targets that they are held to, and their tables.

use std::error::Error;
use std::fmt;

use crate::Result;

#[derive(Default)]
pub(super) struct Report {
    pub(super) rows: Vec<Row>,
    failures: Vec<String>,
}

/// One piece of work, and what it cost each side. Less is better.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) title: String,
    pub(super) unit: Unit,
    /// The first is the one that the targets are about.
    pub(super) sides: Vec<Side>,
    targets: Vec<Target>,
    samples: Vec<(Side, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Dogwatch,
    Effectum,
    EffectumWal,
    Apalis,
    ApalisNoIndex,
    Honker,
    HonkerSynced,
    Persistent,
    PersistentUnsynced,
    Duroxide,
    /// A bare loop of write and sync.
    Disk,
    Spooler,
    Parallel,
    Xargs,
    /// Dogwatch with this many finished tasks.
    Finished(u64),
    /// Dogwatch with this many queued tasks.
    Queued(u64),
}

/// How a sample is shown. Times are sampled in seconds.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    /// For this many tasks.
    Seconds(u64),
    Milliseconds,
    Microseconds,
    Mebibytes,
    Percent,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// At least this many times as fast as that side.
    Faster(Side, f64),
    /// At most this many times that side's cost.
    Within(Side, f64),
    Under(f64),
}

impl Report {
    pub(super) fn record(&mut self, row: &Row, side: Side, sample: f64) {
        match self.rows.iter_mut().find(|known| known.title == row.title) {
            Some(known) => known.samples.push((side, sample)),
            None => self.rows.push(Row { samples: vec![(side, sample)], ..row.clone() }),
        }
    }

    pub(super) fn fail(&mut self, what: &str, error: &dyn Error) {
        eprintln!("{what}: {error}");
        self.failures.push(format!("- {what}: {error}\n"));
    }

    /// A missed target is a finding. Only work that could not be measured is a failure.
    pub(super) fn outcome(&self) -> Result {
        match self.failures.len() {
            0 => Ok(()),
            count => Err(format!("measurements that failed: {count}").into()),
        }
    }

    pub(super) fn markdown(&self) -> String {
        let figures: String = self.rows.iter().map(Row::figures).collect();
        let verdicts: String = self.rows.iter().map(Row::verdicts).collect();
        let mut text = format!(
            "## Figures\n\n\
             | Work | Side | Median | Least to most | Tasks a second | Times the first side's |\n\
             |---|---|--:|--:|--:|--:|\n{figures}\n\
             ## Targets\n\n| Work | Target | Measured | Result |\n|---|---|--:|---|\n{verdicts}\n"
        );
        if !self.failures.is_empty() {
            text += &format!("## Failures\n\n{}\n", self.failures.concat());
        }
        text
    }
}

impl Row {
    pub(super) fn new(title: impl Into<String>, unit: Unit) -> Self {
        let (sides, targets, samples) = Default::default();
        Self { title: title.into(), unit, sides, targets, samples }
    }

    pub(super) fn sides(mut self, sides: impl IntoIterator<Item = Side>) -> Self {
        self.sides.extend(sides);
        self
    }

    pub(super) fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    pub(super) fn median(&self, side: Side) -> Option<f64> {
        Some(self.samples(side)).filter(|samples| !samples.is_empty()).as_deref().map(median)
    }

    fn samples(&self, side: Side) -> Vec<f64> {
        self.samples.iter().filter(|(of, _)| *of == side).map(|(_, sample)| *sample).collect()
    }

    fn ours(&self) -> Option<f64> {
        self.median(*self.sides.first()?)
    }

    fn figures(&self) -> String {
        let line = |(index, &side): (usize, &Side)| {
            let title = if index == 0 { self.title.as_str() } else { "" };
            let Some(median) = self.median(side) else {
                return format!("| {title} | {side} | missing | | | |\n");
            };
            let samples = self.samples(side);
            let [least, most] = [f64::min, f64::max]
                .map(|pick| self.unit.show(samples.iter().copied().fold(median, pick)));
            let rate =
                self.unit.rate(median).map(|rate| thousands(rate as u64)).unwrap_or_default();
            let ratio = self.ours().filter(|_| index > 0);
            let ratio = ratio.map(|ours| format!("{:.2}×", median / ours)).unwrap_or_default();
            let median = self.unit.show(median);
            format!("| {title} | {side} | {median} | {least} to {most} | {rate} | {ratio} |\n")
        };
        self.sides.iter().enumerate().map(line).collect()
    }

    fn verdicts(&self) -> String {
        let line = |target: &Target| {
            let wanted = match *target {
                Target::Faster(side, 1.0) => format!("ahead of {side}"),
                Target::Faster(side, times) => format!("{times}× as fast as {side}"),
                Target::Within(side, 1.0) => format!("no slower than {side}"),
                Target::Within(side, times) => format!("within {times}× of {side}"),
                Target::Under(limit) => format!("under {}", self.unit.show(limit)),
            };
            let (measured, result) = match self.judge(*target) {
                Some((measured, true)) => (measured, "met"),
                Some((measured, false)) => (measured, "**missed**"),
                None => (String::new(), "not measured"),
            };
            format!("| {} | {wanted} | {measured} | {result} |\n", self.title)
        };
        self.targets.iter().map(line).collect()
    }

    /// The figure that a target is about, and whether it is met.
    fn judge(&self, target: Target) -> Option<(String, bool)> {
        let ours = self.ours()?;
        Some(match target {
            Target::Faster(side, times) => {
                let ratio = self.median(side)? / ours;
                (format!("{ratio:.2}× the speed"), ratio >= times)
            }
            Target::Within(side, times) => {
                let ratio = ours / self.median(side)?;
                (format!("{ratio:.2}× the time"), ratio <= times)
            }
            Target::Under(limit) => (self.unit.show(ours), ours < limit),
        })
    }
}

impl Unit {
    pub(super) fn show(self, sample: f64) -> String {
        match self {
            Self::Seconds(_) => format!("{sample:.3} s"),
            Self::Milliseconds => format!("{:.2} ms", sample * 1e3),
            Self::Microseconds => format!("{:.1} µs", sample * 1e6),
            Self::Mebibytes => format!("{sample:.2} MiB"),
            Self::Percent => format!("{sample:.2}% of a core"),
        }
    }

    /// Tasks a second.
    pub(super) fn rate(self, sample: f64) -> Option<f64> {
        let Self::Seconds(tasks) = self else { return None };
        Some(tasks as f64 / sample)
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dogwatch => "Dogwatch",
            Self::Effectum => "effectum, stock",
            Self::EffectumWal => "effectum, WAL (no sync)",
            Self::Apalis => "apalis-sqlite, stock",
            Self::ApalisNoIndex => "apalis-sqlite, no index",
            Self::Honker => "honker, stock (no sync)",
            Self::HonkerSynced => "honker, full sync",
            Self::Persistent => "persistent-queue, stock",
            Self::PersistentUnsynced => "persistent-queue, no ack sync",
            Self::Duroxide => "duroxide (no sync)",
            Self::Disk => "the disk's write and sync",
            Self::Spooler => "task-spooler (no sync)",
            Self::Parallel => "GNU parallel (no sync)",
            Self::Xargs => "xargs (no sync)",
            Self::Finished(tasks) => return write!(f, "{} finished", thousands(*tasks)),
            Self::Queued(tasks) => return write!(f, "{} queued", thousands(*tasks)),
        })
    }
}

/// There must be at least one sample.
pub(super) fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// As in "10,000".
pub(super) fn thousands(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        high => format!("{},{:03}", thousands(high), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_judged_on_medians_and_a_missing_peer_meets_none() {
        let row = Row::new("work", Unit::Seconds(1))
            .sides([Side::Dogwatch, Side::Effectum, Side::Xargs, Side::Apalis])
            .target(Target::Faster(Side::Effectum, 3.0))
            .target(Target::Within(Side::Xargs, 2.5))
            .target(Target::Faster(Side::Apalis, 1.0));
        let mut report = Report::default();
        for (side, samples) in [
            (Side::Dogwatch, &[90.0, 2.0, 1.0][..]),
            (Side::Effectum, &[6.0, 8.0]),
            (Side::Xargs, &[0.5]),
        ] {
            samples.iter().for_each(|sample| report.record(&row, side, *sample));
        }

        assert_eq!(
            report.rows[0].verdicts(),
            "| work | 3× as fast as effectum, stock | 3.50× the speed | met |\n\
             | work | within 2.5× of xargs (no sync) | 4.00× the time | **missed** |\n\
             | work | ahead of apalis-sqlite, stock |  | not measured |\n"
        );
    }
}
