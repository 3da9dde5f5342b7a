//! A task that prints far more than is kept.

use std::fs;
use std::path::Path;

use crate::support::{Scratch, eventually};
use crate::{line_in, scratch};

const MIB: u64 = 1 << 20;
const LOG_CAP: u64 = 4 * MIB;
const BLOCK: u64 = 64 * MIB;
const MEMORY_CAP: u64 = 100 * MIB;

#[test]
fn a_gigabyte_of_one_invalid_line_leaves_memory_and_disk_bounded_and_the_daemon_answering() {
    let scratch = scratch(&format!("[dispatch]\nmax_log_size = '{}MiB'", LOG_CAP / MIB));
    let daemon = scratch.serve();
    // It cannot stop before the other requests have had their answers.
    let line = format!(
        r"printf head; echo > flooding; blocks=0
          until [ $blocks -ge 16 ] && [ -e answered ]; do
              head -c {BLOCK} /dev/zero | LC_ALL=C tr '\0' '\377'; blocks=$((blocks + 1))
          done
          printf tail; cat /proc/$PPID/status > keeper; echo $blocks > blocks"
    );
    let task = scratch.add(&["--shell", &line]);
    line_in(&scratch, "flooding");
    let follower = scratch.spawn(&["wait", &task]);
    scratch.run(&["run", "--", "echo", "meanwhile"]).exits(0).prints("meanwhile");
    assert_eq!(scratch.task(&task)["status"], "in_progress");
    scratch.write("answered", "");

    eventually("the flood is over", || {
        // A listing is not one instant, so it can count a file and also the one that replaced it.
        assert!(bytes_in(&scratch.home().join("runs")) < 2 * LOG_CAP);
        scratch.path("blocks").exists()
    });
    follower.finish().exits(0);
    assert!(bytes_in(&scratch.home().join("runs")) < LOG_CAP + MIB / 16);

    let (head, cut, tail) = log_around_its_cut(&scratch, &task);
    let printed = line_in(&scratch, "blocks").parse::<u64>().unwrap() * BLOCK + 8;
    assert_eq!((head.len() + tail.len()) as u64 + cut, printed);
    for flood in [head.strip_prefix(b"head").unwrap(), tail.strip_suffix(b"tail").unwrap()] {
        assert!(flood.len() as u64 > LOG_CAP / 4 && flood.iter().all(|byte| *byte == 0xFF));
    }
    let daemon = fs::read_to_string(format!("/proc/{}/status", daemon.pid().as_raw_nonzero()));
    let peaks = [peak_memory(&daemon.unwrap()), peak_memory(&scratch.read("keeper"))];
    println!("{printed} bytes printed; peak memory of daemon and keeper: {peaks:?}");
    assert!(peaks.iter().all(|peak| *peak < MEMORY_CAP));
}

fn log_around_its_cut(scratch: &Scratch, task: &str) -> (Vec<u8>, u64, Vec<u8>) {
    let log = scratch.command(&["logs", task]).output().unwrap().stdout;
    let [head, mark, tail] = log.split(|byte| *byte == b'\n').collect::<Vec<_>>()[..] else {
        panic!("the log does not have one mark on a line of its own");
    };
    let mark = str::from_utf8(mark).unwrap();
    let cut = mark.strip_prefix("[dogwatch: ").and_then(|rest| rest.strip_suffix(" bytes cut]"));
    (head.into(), cut.unwrap().parse().unwrap(), tail.into())
}

fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

fn peak_memory(status: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}
