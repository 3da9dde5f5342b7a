//! Finding what one scratch has started, by proof and never by name.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::DEADLINE;

/// Holds the scratch folder's path, in every client, and so in its daemon and its tasks.
pub(super) const MARK: &str = "DOGWATCH_TEST_SCRATCH";

/// Those that bear the mark, the keepers of runs in this folder, and all of their descendants.
pub(super) fn processes_of(root: &Path) -> Vec<Pid> {
    let root = root.as_os_str().as_bytes();
    let (mark, inside) = ([MARK.as_bytes(), b"=", root].concat(), [root, b"/"].concat());
    let (mut ours, mut others) = (Vec::new(), Vec::new());
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let Ok(pid) = entry.file_name().to_string_lossy().parse::<i32>() else { continue };
        let words = |file| {
            let bytes = fs::read(entry.path().join(file)).unwrap_or_default();
            bytes.split(|byte| *byte == 0).map(<[u8]>::to_vec).collect::<Vec<_>>()
        };
        let is_keeper = matches!(&words("cmdline")[..], [_, flag, folder, ..]
            if flag == b"--keep-dogwatch-run" && folder.starts_with(&inside));
        if is_keeper || words("environ").contains(&mark) {
            ours.push(pid);
        } else if let Some(parent) = parent_of_live(&entry.path()) {
            others.push((pid, parent));
        }
    }
    while let Some(child) = others.iter().position(|(_, parent)| ours.contains(parent)) {
        ours.push(others.swap_remove(child).0);
    }
    ours.into_iter().filter_map(Pid::from_raw).collect()
}

pub(super) fn kill_processes_of(root: &Path) {
    let began = Instant::now();
    // Twice in a row, because a process shows no environment in the middle of an `exec`.
    let mut empty_sweeps = 0;
    while empty_sweeps < 2 && began.elapsed() < DEADLINE {
        let found = processes_of(root);
        empty_sweeps = if found.is_empty() { empty_sweeps + 1 } else { 0 };
        for pid in found {
            let _ = kill_process(pid, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn parent_of_live(process: &Path) -> Option<i32> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z").and(fields.next())?.parse().ok()
}
