//! Building and finding the programs that are measured.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::Metadata;

use super::Case;
use super::report::Side;
use crate::child::{confined, read};
use crate::{Result, cargo};

/// The programs that the cases need, or why each is missing.
pub(super) struct Programs(BTreeMap<Program, std::result::Result<Found, String>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Program {
    Dogwatch,
    Library,
    Effectum,
    Apalis,
    Honker,
    Persistent,
    Duroxide,
    Spooler,
    Parallel,
    Xargs,
}

struct Found {
    path: PathBuf,
    version: String,
}

impl Programs {
    /// What is built is copied to `scratch`, so that another build meanwhile changes nothing.
    pub(super) fn gather(
        workspace: &Metadata,
        cases: &[Case],
        debug: bool,
        scratch: &Path,
    ) -> Result<Self> {
        let find = |program| {
            let build = |package| build(workspace, package, debug, scratch);
            match program {
                Program::Dogwatch => build((".", "dogwatch")),
                Program::Library => build(("benches/peers/dogwatch", "dispatcher")),
                Program::Effectum => build(("benches/peers/effectum", "effectum")),
                Program::Apalis => build(("benches/peers/apalis", "apalis-sqlite")),
                Program::Honker => build(("benches/peers/honker", "honker")),
                Program::Persistent => {
                    build(("benches/peers/persistent-queue", "persistent-queue"))
                }
                Program::Duroxide => build(("benches/peers/duroxide", "duroxide")),
                Program::Spooler => installed("tsp", "-V", "task-spooler", scratch),
                Program::Parallel => installed("parallel", "--version", "parallel", scratch),
                Program::Xargs => installed("xargs", "--version", "findutils", scratch),
            }
        };
        let mut programs = BTreeMap::new();
        for &program in cases.iter().flat_map(|case| needs(*case)) {
            let found = programs
                .entry(program)
                .or_insert_with(|| find(program).map_err(|error| error.to_string()));
            if let (Program::Dogwatch | Program::Library, Err(error)) = (program, found) {
                return Err(error.as_str().into());
            }
        }
        Ok(Self(programs))
    }

    pub(super) fn has(&self, side: Side) -> bool {
        Program::of(side).is_none_or(|peer| matches!(self.0.get(&peer), Some(Ok(_))))
    }

    pub(super) fn path(&self, program: Program) -> Result<&Path> {
        match self.0.get(&program) {
            Some(Ok(found)) => Ok(&found.path),
            _ => Err(format!("{program:?} is missing").into()),
        }
    }

    pub(super) fn command(&self, program: Program, folder: &Path) -> Result<Command> {
        Ok(confined(self.path(program)?, folder))
    }

    pub(super) fn markdown(&self) -> String {
        let rows = self.0.iter().map(|(program, found)| {
            let (name, settings) = program.described();
            match found {
                Ok(found) => format!("| {name} | {} | {settings} |\n", found.version),
                Err(why) => format!("| {name} | **missing** | {why} |\n"),
            }
        });
        let head = "## Sides\n\n| Side | Version | Durability and settings |\n|---|---|---|\n";
        head.to_owned() + &rows.collect::<String>()
    }
}

impl Program {
    /// A peer's program.
    pub(super) fn of(side: Side) -> Option<Self> {
        match side {
            Side::Effectum | Side::EffectumWal => Some(Self::Effectum),
            Side::Apalis | Side::ApalisNoIndex => Some(Self::Apalis),
            Side::Honker | Side::HonkerSynced => Some(Self::Honker),
            Side::Persistent | Side::PersistentUnsynced => Some(Self::Persistent),
            Side::Duroxide => Some(Self::Duroxide),
            Side::Spooler => Some(Self::Spooler),
            Side::Parallel => Some(Self::Parallel),
            Side::Xargs => Some(Self::Xargs),
            Side::Dogwatch | Side::Disk | Side::Finished(_) | Side::Queued(_) => None,
        }
    }

    fn described(self) -> (&'static str, &'static str) {
        match self {
            Self::Dogwatch => (
                "Dogwatch, the program",
                "Each submission, claim and result is synced before it is acknowledged or acted \
                 on. Each run has a keeper and a log. A line with no shell syntax starts no shell.",
            ),
            Self::Library => (
                "Dogwatch, the library",
                "Each submission, claim and result is synced before it is acknowledged or acted \
                 on. 64 slots; `submit_batch` for bulk.",
            ),
            Self::Effectum => (
                "effectum",
                "Stock: rollback journal and `synchronous=NORMAL`, which syncs each commit. WAL: \
                 its file is set to WAL beforehand, so **commits are not synced**. \
                 `max_concurrency` 64; `add_jobs` for bulk.",
            ),
            Self::Apalis => (
                "apalis-sqlite",
                "WAL. Its set-up turns **syncing off on one of the pool's connections**; the \
                 others sync each commit. No index: `LIdx` is dropped. Concurrency 64, fetching 64 \
                 at a time and every 5 ms when idle; `push_bulk` for bulk.",
            ),
            Self::Honker => (
                "honker",
                "Stock: WAL and `synchronous=NORMAL`, so **commits are not synced**. Full sync: \
                 `synchronous=FULL`. One worker claims and acknowledges 64 at a time, and a \
                 finished job is deleted; one transaction for bulk.",
            ),
            Self::Persistent => (
                "persistent-queue",
                "On redb. Stock: each push and acknowledgement is synced. No ack sync: pushes share \
                 syncs, and **acknowledgements have none**. One consumer; no claim is stored, and \
                 it has no bulk call.",
            ),
            Self::Duroxide => (
                "duroxide",
                "SQLite in WAL, where **commits are not synced**. One connection. Many functions \
                 poll every 10 ms; a lone one polls without a pause, with one worker.",
            ),
            Self::Spooler => (
                "task-spooler",
                "**Nothing is synced**; the queue is in memory. An output file a job. It has no \
                 bulk call, so a shell loop runs one `tsp` a job.",
            ),
            Self::Parallel => ("GNU parallel", "**Nothing is synced**. `-j2 --joblog`."),
            Self::Xargs => ("xargs", "**Nothing is stored**. `-P2 -n1`, and `-t` to count."),
        }
    }
}

pub(super) fn expect_count(what: &str, counted: usize, expected: u64) -> Result {
    if counted as u64 == expected {
        return Ok(());
    }
    Err(format!("{counted} {what}, and not {expected}").into())
}

fn needs(case: Case) -> &'static [Program] {
    use Program::*;
    match case {
        Case::Concurrent | Case::Bulk | Case::Serial => {
            &[Library, Effectum, Apalis, Honker, Persistent]
        }
        Case::Functions | Case::Function => &[Library, Duroxide],
        Case::Commands => &[Dogwatch, Spooler, Parallel, Xargs],
        Case::Latency | Case::Adds => &[Dogwatch, Spooler],
        Case::History | Case::Idle => &[Dogwatch, Library],
        Case::Queued => &[Library],
    }
}

/// Builds the program in a folder. Its version is that of the crate that it measures.
fn build(
    workspace: &Metadata,
    (folder, measured): (&str, &str),
    debug: bool,
    scratch: &Path,
) -> Result<Found> {
    eprintln!("building {measured}");
    let mut build = cargo::command();
    build
        .current_dir(workspace.workspace_root.join(folder))
        .args(["build", "--quiet", "--profile", if debug { "dev" } else { "release" }])
        .args(["--target-dir", workspace.target_directory.as_str()]);
    let made = cargo::build(&mut build).map_err(|_| {
        format!("`cargo build` failed in `{folder}`; it needs crates.io and a C compiler")
    })?;
    let version = made
        .iter()
        .filter(|artifact| artifact.target.name.replace('_', "-") == measured)
        .find_map(|artifact| artifact.package_id.repr.rsplit(['@', '#']).next())
        .unwrap_or_default()
        .to_owned();
    let path = scratch.join(measured);
    fs::copy(cargo::program(&made)?, &path)?;
    Ok(Found { path, version })
}

fn installed(name: &str, version_flag: &str, package: &str, scratch: &Path) -> Result<Found> {
    let said = read(confined(name, scratch).arg(version_flag))
        .map_err(|error| format!("`{name}`: {error}; on Debian, `apt-get install {package}`"))?;
    let mut words = said.split_whitespace().map(|word| word.trim_start_matches('v'));
    let version = words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
    Ok(Found { path: name.into(), version: version.unwrap_or("unknown").to_owned() })
}
