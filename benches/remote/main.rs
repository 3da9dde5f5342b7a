//! What thousands of remote runs cost one daemon: `cargo bench --bench remote [-- RUNS...]`.
//!
//! The daemon is the real binary, on TCP. Nomad and the relays are simulated in this process, on one
//! thread, so on a small machine they compete with it. Every run is checked to end well, once.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    reason = "a benchmark"
)]

mod cluster;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::net::TcpListener;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use procfs::process::Process;
use tokio::time::sleep;

use cluster::{Cluster, GAP, request};
use support::{DEADLINE, Scratch, column};

/// The first is what the others are compared with.
const SIZES: [usize; 2] = [50, 5_000];
const WINDOW: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_millis(100);

fn main() {
    let given: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let tokio = tokio.unwrap();
    println!(
        "| Runs | Each report has | Reports a second | Failed | CPU, % of a core | Peak memory, MiB | Report, ms: median; 99th centile; most | `status`, ms: median; 99th centile; most |"
    );
    println!("|--:|---|--:|--:|--:|--:|--:|--:|");
    let sizes = if given.is_empty() { SIZES.into() } else { given };
    let notes: Vec<_> = sizes.into_iter().map(|runs| tokio.block_on(measure(runs))).collect();
    println!("\n{}", notes.join("\n"));
}

/// Prints its rows, and gives a note on the start and the end.
async fn measure(runs: usize) -> String {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (cluster, nomad) = Cluster::start(address).await;
    let scratch = Scratch::with_config(&format!(
        "[http]\nlisten = '{address}'\n\
         [pools.big]\nruntime = 'nomad'\nslots = {runs}\naddress = 'http://{nomad}'"
    ));
    let serving = scratch.serve();
    let daemon = Process::new(serving.pid().as_raw_pid()).unwrap();
    let token = scratch.sign_in().token;

    scratch.write("lines", "work\n".repeat(runs));
    let began = Instant::now();
    scratch.ok(&["add", "--pool", "big", "--batch", "lines"]);
    while cluster.started.load(Ordering::Relaxed) < runs {
        assert!(began.elapsed() < DEADLINE, "only {:?} runs have started", cluster.started);
        sleep(Duration::from_millis(10)).await;
    }
    let to_start = began.elapsed();
    for (is_printing, name) in [(false, "progress"), (true, "progress and a line of log")] {
        cluster.is_printing.store(is_printing, Ordering::Relaxed);
        sleep(2 * GAP).await;
        println!("| {runs} | {name} | {} |", watch(&cluster, &daemon, &token).await);
    }

    let began = Instant::now();
    cluster.must_finish.store(true, Ordering::Relaxed);
    scratch.ok(&["wait", "--all"]);
    let to_end = began.elapsed();
    let tasks = scratch.json(&["list"]);
    assert_eq!(column(&tasks, "output"), vec![serde_json::json!(42); runs]);
    assert!(column(&tasks, "runs").iter().all(|runs| runs.as_array().unwrap().len() == 1));
    format!("{runs} runs took {to_start:.1?} to start, and {to_end:.1?} to end.")
}

/// The cells of one row.
async fn watch(cluster: &Cluster, daemon: &Process, token: &str) -> String {
    let cpu = || daemon.stat().map(|stat| stat.utime + stat.stime).unwrap() as f64;
    let (began, cpu_before, mut statuses) = (Instant::now(), cpu(), Vec::new());
    cluster.reports.lock().unwrap().clear();
    while began.elapsed() < WINDOW {
        let sent = Instant::now();
        cluster.exchange(request("GET", "/v1/status", token, String::new())).await.unwrap();
        statuses.push(sent.elapsed());
        sleep(ASK_EVERY).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    let share = (cpu() - cpu_before) / procfs::ticks_per_second() as f64 / seconds;
    let reports = std::mem::take(&mut *cluster.reports.lock().unwrap());
    let answered: Vec<_> = reports.iter().flatten().copied().collect();
    format!(
        "{:.0} | {} | {:.0} | {} | {} | {}",
        answered.len() as f64 / seconds,
        reports.len() - answered.len(),
        100.0 * share,
        daemon.status().unwrap().vmhwm.unwrap() >> 10,
        spread(answered),
        spread(statuses),
    )
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |centile: usize| times[(times.len() - 1) * centile / 100].as_secs_f64() * 1e3;
    format!("{:.1}; {:.1}; {:.0}", at(50), at(99), at(100))
}
