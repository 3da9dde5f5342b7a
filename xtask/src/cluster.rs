//! The tests in `tests/cluster`, which start real Nomad agents, run where those can touch nothing else.
//!
//! Left to itself, a Nomad client probes cloud metadata addresses and rearranges the machine's cgroups.

mod cgroup;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{Result, cargo, child};
use cgroup::Cgroup;

const MAX_LENGTH: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(50);
/// The tests mostly wait, so more of them run at once than a small machine has cores.
const TEST_THREADS: &str = "4";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the tests whose names hold this
    filter: Option<String>,
    /// More arguments for the test program, such as `--nocapture`
    #[arg(last = true)]
    rest: Vec<String>,
}

pub(crate) fn run(options: Options) -> Result {
    let nomad = find_nomad()?;
    if !rustix::process::geteuid().is_root() {
        return Err("the cluster tests need root, to make their namespaces and cgroups".into());
    }
    let tests = build_tests()?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _entered = runtime.enter();
    // Caught from before there is anything to clean up.
    let [interrupt, terminate, hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let signals = [interrupt?, terminate?, hangup?];

    let folder = tempfile::Builder::new().prefix("dogwatch-cluster-").tempdir()?;
    let cgroup = Cgroup::make(folder.path().file_name().unwrap_or_default())?;
    let mut enclosure = enclosed(&tests, &cgroup, folder.path())
        .args(options.filter.into_iter().chain(options.rest))
        .arg("--include-ignored")
        .env("RUST_TEST_THREADS", TEST_THREADS)
        .env("DOGWATCH_TEST_NOMAD", nomad)
        .spawn()?;
    let ended = runtime.block_on(end_of(&mut enclosure, signals));
    enclosure.kill()?;
    enclosure.wait()?;
    cgroup.remove()?;
    folder.close()?;
    match ended? {
        status if status.success() => Ok(()),
        status => Err(format!("the cluster tests ended with {status}").into()),
    }
}

fn find_nomad() -> Result<PathBuf> {
    let name = std::env::var_os("NOMAD").unwrap_or_else(|| "nomad".into());
    let found = which::which(&name).map_err(|_| {
        format!(
            "there is no program `{}`; put Nomad on PATH, or its path in NOMAD \
             (`micromamba create -p DIR -c conda-forge nomad` installs it in DIR/bin)",
            name.display()
        )
    })?;
    Ok(std::path::absolute(found)?)
}

/// With the packages of `cargo test --workspace`, so that the two share one build.
fn build_tests() -> Result<PathBuf> {
    let mut command = cargo::command();
    command.args(["test", "--workspace", "--test", "cluster", "--no-run"]);
    let mut artifacts = cargo::build(&mut command)?;
    artifacts.retain(|artifact| artifact.target.is_test());
    cargo::program(&artifacts)
}

fn enclosed(program: &Path, cgroup: &Cgroup, folder: &Path) -> Command {
    let mut command = child::confined("sh", folder);
    command
        .args(["-c", include_str!("cluster/enclose.sh"), "enclose"])
        .args([&cgroup.inner(), program])
        .stdout(Stdio::inherit())
        .stderr(Stdio::inherit());
    command
}

async fn end_of(tests: &mut Child, mut signals: [Signal; 3]) -> Result<ExitStatus> {
    let [interrupt, terminate, hangup] = &mut signals;
    let began = Instant::now();
    while began.elapsed() < MAX_LENGTH {
        if let Some(status) = tests.try_wait()? {
            return Ok(status);
        }
        tokio::select! {
            () = tokio::time::sleep(POLL) => continue,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        return Err("the cluster tests were interrupted".into());
    }
    Err(format!("the cluster tests did not end within {MAX_LENGTH:?}").into())
}
