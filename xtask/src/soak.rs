//! Runs a great many short commands through one daemon with retention on, and sees whether its
//! memory, open files and disk level off.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use procfs::process::Process;

use crate::chaos::build;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const CONFIG: &str = "retention = { logs = '3s', history = '6s' }";
const WORKFLOW: &str = "steps: [{ id: each, map: '[1, 2, 3]', run: echo item }]";
const ROUNDS_A_ROW: usize = 10;
const ROWS: usize = 10;
/// How far the second half's peak may be above the first's. What is kept varies with the pace.
const LEEWAY: f64 = 1.3;
const MIB: f64 = (1 << 20) as f64;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many tasks to run
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    tasks: usize,
    /// The `dogwatch` program [default: a release build of this workspace]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

const MEASURES: [&str; 4] = ["memory, MiB", "open files", "ledger, MiB", "run folders"];
type Sample = [f64; MEASURES.len()];

/// Dropping it kills the daemon.
struct Site {
    program: PathBuf,
    daemon: Option<Child>,
    folder: tempfile::TempDir,
}

pub(crate) fn run(options: Options) -> Result {
    let site = Site::start(options.binary.map_or_else(|| build("release"), Ok)?.canonicalize()?)?;
    let batch = options.tasks.div_ceil(ROWS * ROUNDS_A_ROW);
    fs::write(site.path("lines"), "echo a line\n".repeat(batch))?;
    println!("| tasks | seconds | {} |", MEASURES.join(" | "));
    let (began, mut rows) = (Instant::now(), Vec::new());
    for row in 1..=ROWS {
        let mut peak = Sample::default();
        for round in 0..ROUNDS_A_ROW {
            site.round(&format!("{row}-{round}"))?;
            peak = highest([peak, site.sample()?]);
        }
        let cells = peak.map(|figure| format!("{figure:.0}")).join(" | ");
        println!("| {} | {} | {cells} |", row * ROUNDS_A_ROW * batch, began.elapsed().as_secs());
        rows.push(peak);
    }
    site.ask(&["doctor"])?;

    let (early, late) = rows.split_at(ROWS / 2);
    let (early, late) = (highest(early.iter().copied()), highest(late.iter().copied()));
    let growth: Sample = std::array::from_fn(|measure| late[measure] / early[measure]);
    println!(
        "| second half over first | | {} |",
        growth.map(|ratio| format!("{ratio:.2}")).join(" | ")
    );
    match MEASURES.iter().zip(growth).find(|(_, ratio)| *ratio > LEEWAY) {
        Some((measure, _)) => Err(format!("this has not levelled off: {measure}").into()),
        None => Ok(()),
    }
}

impl Site {
    fn start(program: PathBuf) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("dogwatch-soak-").tempdir()?;
        let mut site = Self { program, daemon: None, folder };
        fs::DirBuilder::new().mode(0o700).create(site.path("home"))?;
        fs::write(site.path("home/config.toml"), CONFIG)?;
        site.daemon = Some(site.dogwatch(&["serve"]).env("DOGWATCH_LOG", "warn").spawn()?);
        let began = Instant::now();
        while !site.path("home/dogwatch.sock").exists() && began.elapsed().as_secs() < 60 {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(site)
    }

    /// Each round has a group, a key, an environment and a workflow file of its own to leave behind.
    fn round(&self, name: &str) -> Result {
        let variable = format!("ROUND={name}");
        let own = ["--group", name, "--env", &variable];
        fs::write(self.path("map.yaml"), format!("{WORKFLOW}\n# {name}"))?;
        self.ask(&[&["add", "--workflow", "map.yaml"], &own[..]].concat())?;
        self.ask(&[&["add", "--batch", "lines", "--key", name], &own[..]].concat())?;
        self.ask(&["wait", "--group", name])
    }

    fn sample(&self) -> Result<Sample> {
        let daemon = Process::new(self.daemon.as_ref().map_or(0, Child::id).cast_signed())?;
        Ok([
            daemon.status()?.vmrss.unwrap_or(0) as f64 * 1024.0 / MIB,
            daemon.fd_count()? as f64,
            self.path("home/ledger.redb").metadata()?.len() as f64 / MIB,
            fs::read_dir(self.path("home/runs"))?.count() as f64,
        ])
    }

    fn ask(&self, arguments: &[&str]) -> Result {
        let said = self.dogwatch(arguments).stderr(Stdio::inherit()).output()?;
        if said.status.success() {
            return Ok(());
        }
        Err(format!("`{}`: {}", arguments.join(" "), String::from_utf8_lossy(&said.stdout)).into())
    }

    fn dogwatch(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("DOGWATCH_HOME", self.path("home")).env("DOGWATCH_AUTOSTART", "0");
        command
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Some(daemon) = &mut self.daemon {
            let _ = (daemon.kill(), daemon.wait());
        }
    }
}

fn highest(samples: impl IntoIterator<Item = Sample>) -> Sample {
    let higher = |a: Sample, b: Sample| std::array::from_fn(|measure| a[measure].max(b[measure]));
    samples.into_iter().fold(Sample::default(), higher)
}
