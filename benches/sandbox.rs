//! What a sandbox adds to each start: a batch of `true` on one slot, through the binary.

#![allow(clippy::expect_used, reason = "a benchmark that cannot run has nothing to report")]

use std::process::Command;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use tempfile::TempDir;

const BATCH: u32 = 50;

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_secs(1))
        .configure_from_args();
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).expect("a folder");
    let work = folder.path().join("work");
    std::fs::create_dir(&work).expect("a working folder");
    std::fs::write(work.join("batch"), "true\n".repeat(BATCH as usize)).expect("a batch");
    let dogwatch = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dogwatch"));
        let ended = command
            .arg("--home")
            .arg(folder.path().join("home"))
            .args(arguments)
            .current_dir(&work)
            .output();
        let ended = ended.expect("the binary");
        assert!(ended.status.success(), "{ended:?}");
    };
    dogwatch(&["slots", "1"]);
    let mut group = criterion.benchmark_group("one_command");
    group.sampling_mode(SamplingMode::Flat);
    for (name, flags) in
        [("plain", &[][..]), ("sandbox", &["--sandbox"]), ("no_network", &["--no-network"])]
    {
        let once = |_| {
            let began = Instant::now();
            dogwatch(&[&["run", "--batch", "batch"], flags].concat());
            began.elapsed() / BATCH
        };
        // Criterion would ask for as many batches as single commands fit in its time.
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|commands| {
                let batches = commands.div_ceil(BATCH.into());
                (0..batches).map(once).sum::<Duration>().mul_f64(commands as f64 / batches as f64)
            });
        });
    }
    group.finish();
    dogwatch(&["shutdown"]);
    criterion.final_summary();
}
