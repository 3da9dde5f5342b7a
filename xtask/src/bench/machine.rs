//! Where the figures were measured.

use std::path::Path;
use std::process::{Command, Stdio};

use procfs::process::Process;
use procfs::{CpuInfo, Current, LoadAverage, Meminfo};

use super::Options;
use crate::Result;
use crate::child::read;

/// The kind of file system that holds a folder, which must not be one in memory.
pub(super) fn disk_under(folder: &Path) -> Result<String> {
    let (folder, mounts) = (folder.canonicalize()?, Process::myself()?.mountinfo()?);
    let above = mounts.into_iter().filter(|mount| folder.starts_with(&mount.mount_point));
    let nearest = above.max_by_key(|mount| mount.mount_point.components().count());
    match nearest.map(|mount| mount.fs_type) {
        Some(kind) if kind != "tmpfs" && kind != "ramfs" => Ok(kind),
        _ => {
            Err(format!("`{}` is not on a disk, so a sync is free there", folder.display()).into())
        }
    }
}

pub(super) fn load() -> Result<f32> {
    Ok(LoadAverage::current()?.one)
}

pub(super) fn describe(options: &Options, file_system: &str, load: f32) -> Result<String> {
    let said = |program, arguments: &[&str]| {
        read(Command::new(program).args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()))
            .unwrap_or_else(|_| "unknown".into())
    };
    let mut text = format!(
        "{} cores of {}, {} GiB, {}, {file_system}; load average {load} beforehand. {}; commit {}.\n\n\
         Runs: {}, in which the sides take turns. Ratios are between medians.",
        std::thread::available_parallelism()?,
        CpuInfo::current()?.model_name(0).unwrap_or("an unknown processor"),
        Meminfo::current()?.mem_total.div_ceil(1 << 30),
        said("uname", &["-srm"]),
        said("rustc", &["--version"]),
        said("git", &["describe", "--always", "--dirty"]),
        options.runs,
    );
    if options.quick {
        text += " **The sizes are smaller than those that the targets are for.**";
    }
    if options.debug {
        text += " **The builds are unoptimised, so the figures mean nothing.**";
    }
    Ok(text)
}
