//! The capped log, and a disk that takes no more.

use std::fs;
use std::path::PathBuf;

use runtime::{Probe, Runtime};
use rustix::process::{Pid, Resource, getrlimit, prlimit};

use crate::rig::{Rig, until};

/// Makes a keeper's writes fail past 8 KiB a file, as they would on a full disk.
const SMALL_FILES: &str = "echo $$ > keeper.pid; ulimit -S -f 16";

fn numbers(count: u32) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

/// Follows the log to the run's end, holding every chunk against what was printed at its offset.
/// Returns how many bytes were cut.
async fn follow(rig: &Rig, printed: &[u8]) -> usize {
    let (mut offset, mut cut) = (0, 0);
    loop {
        let has_ended = !matches!(rig.probe().await, Probe::Alive { .. });
        let chunk = rig.runtime.log(&rig.run, offset as u64, 5000).await.unwrap();
        let next = usize::try_from(chunk.next).unwrap();
        assert!(chunk.bytes.len() <= 5000);
        if chunk.bytes != printed[offset..next] {
            let mark = format!("\n[dogwatch: {} bytes cut]\n", next - offset);
            assert_eq!(String::from_utf8_lossy(&chunk.bytes), mark);
            cut += next - offset;
        }
        if has_ended && chunk.bytes.is_empty() {
            assert_eq!(next, printed.len());
            return cut;
        }
        offset = next;
    }
}

#[tokio::test]
async fn both_streams_are_logged_whole_and_each_in_order() {
    let mut rig = Rig::new();
    assert_eq!(rig.log().await, "");
    rig.finish_line("for n in $(seq 1 2 200); do echo $n; echo $((n + 1)) >&2; done").await;
    let mut logged: Vec<u32> = rig.log().await.lines().map(|n| n.parse().unwrap()).collect();
    logged.sort_by_key(|n| n % 2);
    assert_eq!(logged, Vec::from_iter((2..=200).step_by(2).chain((1..200).step_by(2))));
    assert!(rig.runtime.log(&rig.run, u64::MAX, usize::MAX).await.unwrap().bytes.is_empty());
}

#[tokio::test]
async fn a_log_is_cut_only_past_its_cap() {
    let printed = numbers(2000);
    let length = printed.len();
    for cap in [length, length - 1, 100, 1, 0] {
        let mut rig = Rig::with(|builder| builder.max_log_size(cap as u64));
        rig.finish_line("seq 2000").await.result.unwrap();
        let kept = length - follow(&rig, printed.as_bytes()).await;
        assert!(kept <= cap && kept >= cap * 3 / 4, "kept {kept} of {cap}");
        assert_eq!(kept == length, cap == length);
    }
}

#[tokio::test]
async fn a_follower_of_a_flood_gets_true_bytes_and_exact_cuts() {
    let rig = Rig::with(|builder| builder.max_log_size(100_000));
    rig.start("seq 1000000").await;
    follow(&rig, numbers(1_000_000).as_bytes()).await;
    let log = rig.log().await;
    assert!(log.starts_with("1\n2\n") && log.ends_with("\n1000000\n"));
    assert_eq!(log.matches("bytes cut").count(), 1);
}

#[tokio::test]
async fn a_flood_with_no_newline_or_text_stays_bounded_in_memory_and_on_disk() {
    const CAP: u64 = 1 << 20;
    let rig = Rig::with(|builder| builder.max_log_size(CAP));
    rig.start(r"printf head; head -c 40000000 /dev/zero | tr '\0' '\377'; printf tail; echo $PPID > keeper.pid; gate go").await;
    let keeper = procfs::process::Process::new(rig.pid("keeper.pid").await).unwrap();
    let private_kib = keeper.status().unwrap().rssanon.unwrap();
    rig.touch("go");
    rig.exit().await.result.unwrap();

    assert!(private_kib < 4096, "{private_kib} KiB");
    let files = fs::read_dir(rig.run_folder()).unwrap();
    let on_disk: u64 = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
    assert!(on_disk <= CAP + 4096, "{on_disk} bytes");
    let log = rig.log().await;
    assert!(log.starts_with("head") && log.ends_with("tail") && log.contains(" bytes cut]\n"));
}

#[tokio::test]
async fn writes_that_fail_are_marked_as_cut_and_cost_no_exit_status() {
    let mut rig = Rig::new();
    rig.runtime = rig.runtime_after(SMALL_FILES);
    assert_eq!(rig.finish_line("seq 20000; exit 7").await.code, Some(7));
    assert!(follow(&rig, numbers(20000).as_bytes()).await > 0);
}

#[tokio::test]
async fn an_answer_that_does_not_fit_waits_for_room() {
    let mut rig = Rig::new();
    rig.runtime = rig.runtime_after(SMALL_FILES);
    let mut command = rig.shell("printf %20000s x");
    command.answers_on_stdout = true;
    rig.runtime.launch(rig.launch_of(&command)).await.unwrap();
    until("a first try", async || rig.run_folder().join("output").exists()).await;
    assert!(matches!(rig.probe().await, Probe::Alive { .. }));

    let keeper = Pid::from_raw(rig.pid("keeper.pid").await);
    prlimit(keeper, Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
    assert_eq!(rig.exit().await.result.unwrap().unwrap().as_str().len(), 20002);
}

#[tokio::test]
#[ignore = "fills the small file system that DOGWATCH_TEST_SMALL_DISK names"]
async fn a_really_full_disk_costs_no_exit_status() {
    let disk = PathBuf::from(std::env::var_os("DOGWATCH_TEST_SMALL_DISK").unwrap());
    let mut rig = Rig::inside(&disk, |builder| builder);
    let exit =
        rig.finish_line("head -c 64M /dev/zero > filler 2> /dev/null; seq 20000; exit 7").await;
    assert_eq!(exit.code, Some(7));
    assert!(follow(&rig, numbers(20000).as_bytes()).await > 0);
}
