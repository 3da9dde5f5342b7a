//! Whatever is in a run's folder, a probe answers and reading its log comes to an end.
//!
//! It never calls `stop`, which would signal the processes that the bytes happen to name.
#![no_main]

use process_runtime::{Keeper, ProcessRuntime};
use runtime::{Runtime, Supervisor};

/// The sizes of the state file's four lines.
const LINES: [usize; 4] = [384, 64, 32, 3616];
const OTHER_FILES: [&str; 5] = ["output", "log.0", "log.0.sources", "log.64", "log.64.sources"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (runs, run) = (tempfile::tempdir().unwrap(), dispatch_state::testing::run(1));
    let folder = runs.path().join(run.key());
    std::fs::create_dir(&folder).unwrap();
    let (mut parts, mut state) = (bytes.split(|byte| *byte == b'\n'), Vec::new());
    for (size, line) in LINES.into_iter().zip(&mut parts) {
        state.extend(line.iter().copied().chain(std::iter::repeat(b' ')).take(size));
    }
    std::fs::write(folder.join("state"), state).unwrap();
    for (name, part) in OTHER_FILES.into_iter().zip(parts) {
        std::fs::write(folder.join(name), part).unwrap();
    }

    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio.block_on(async {
        let runtime =
            ProcessRuntime::builder(runs.path(), Keeper::at("/bin/false")).build().unwrap();
        runtime.probe(&run).await;
        let mut offset = 0;
        while let Ok(chunk) = runtime.log(&run, offset, 1024).await
            && !chunk.bytes.is_empty()
        {
            assert!(chunk.next > offset);
            offset = chunk.next;
        }
    });
});
