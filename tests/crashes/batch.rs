//! Real work on real files, with the daemon killed on the way.

use std::process::Command;
use std::time::Instant;

use rustix::process::Signal;

use crate::scratch;
use crate::support::{column, eventually};

const FILES: usize = 500;
const KILLS: usize = 5;

/// Run as `sh job NUMBER FILE`.
const JOB: &str = r#"
    echo "$1" >> "$RESULTS/starts"
    gzip -n < "$2" | sha256sum > "$RESULTS/$1"
"#;

#[test]
fn a_batch_killed_five_times_gives_what_xargs_gives_and_starts_each_command_once() {
    let scratch = scratch("");
    let files = toolchain_files();
    scratch.write("job", JOB);
    let arguments = || files.iter().enumerate();
    scratch.write(
        "arguments",
        arguments().map(|(n, file)| format!("{n}\0{file}\0")).collect::<String>(),
    );
    let line =
        |(n, file): (usize, &String)| format!("sh job {n} {}\n", shlex::try_quote(file).unwrap());
    scratch.write("batch", arguments().map(line).collect::<String>());

    let began = Instant::now();
    scratch
        .shell("mkdir xargs ours && RESULTS=xargs xargs -0 -n 2 -P 4 sh job < arguments")
        .exits(0);
    let xargs_took = began.elapsed();

    let began = Instant::now();
    let mut daemon = scratch.serve();
    scratch.add(&["--env", "RESULTS=ours", "--batch", "batch"]);
    let started = || scratch.read("ours/starts").lines().count();
    let mut killed_at = Vec::new();
    for kill in 1..=KILLS {
        eventually("more has started", || started() >= kill * FILES / (KILLS + 2));
        daemon.signal(Signal::KILL);
        killed_at.push(started());
        daemon = scratch.serve();
    }
    scratch.ok(&["wait", "--all"]);
    println!("xargs: {xargs_took:.1?}; ours: {:.1?}, killed at {killed_at:?}", began.elapsed());

    assert!(killed_at.iter().all(|started| *started < FILES), "the batch outran a kill");
    for (n, file) in files.iter().enumerate() {
        let expected = scratch.read(&format!("xargs/{n}"));
        assert!(expected.len() > 64);
        assert_eq!(scratch.read(&format!("ours/{n}")), expected, "{file}");
    }
    // Each has a result, so this many starts are one each.
    assert_eq!(started(), FILES);
    let runs = column(&scratch.json(&["list"]), "runs");
    assert_eq!(
        runs.iter().map(|runs| column(runs, "status")).collect::<Vec<_>>(),
        [["succeeded"]; FILES]
    );
}

/// Files under 1 MiB from all over the toolchain. One without its docs has too few, so some repeat.
fn toolchain_files() -> Vec<String> {
    let printed =
        |command: &mut Command| String::from_utf8(command.output().unwrap().stdout).unwrap();
    let sysroot = printed(Command::new("rustc").args(["--print", "sysroot"]));
    let found =
        printed(Command::new("find").args([sysroot.trim(), "-type", "f", "-size", "-1024k"]));
    let mut files: Vec<_> = found.lines().collect();
    files.sort_unstable();
    (0..FILES).map(|n| files[n * files.len() / FILES].to_owned()).collect()
}
