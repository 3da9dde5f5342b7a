//! How much memory the machine has and a process holds, and whether the kernel has killed for it.

use std::fs;
use std::path::Path;

/// The bytes of memory that this process can have: the machine's, or its control group's limit.
pub fn machine_memory() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |group: &Path| {
        let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    };
    let total = sum("/proc/meminfo", &["MemTotal:"]).map(|kibibytes| kibibytes << 10);
    Path::new(own).ancestors().filter_map(limit).chain(total).min()
}

/// The bytes that a process holds and the kernel cannot just drop. Pages that it shares count in full.
pub(crate) fn held_at_most(pid: i32) -> u64 {
    sum(&format!("/proc/{pid}/status"), &["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0) << 10
}

/// The same, with each shared page divided among its sharers. This walks the process's page tables.
pub(crate) fn held_in_proportion(pid: i32) -> u64 {
    let shares =
        sum(&format!("/proc/{pid}/smaps_rollup"), &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
    shares.map_or_else(|| held_at_most(pid), |kibibytes| kibibytes << 10)
}

/// How many processes the kernel has killed for want of memory, on the whole machine.
pub(crate) fn kills_for_memory() -> Option<u64> {
    sum("/proc/vmstat", &["oom_kill"])
}

/// Adds up the numbers on the lines with these names, if the file has them all.
fn sum(file: &str, names: &[&str]) -> Option<u64> {
    let bytes = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let number = |name: &&str| {
        let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    names.iter().map(number).sum()
}
