//! `doctor`. Each check goes ahead whatever the others find.

use std::path::Path;

use bytesize::ByteSize;
use serde::Serialize;
use server::api::{Daemon, Diagnosis, NoticeBacklog, Overview};

use crate::client::{Call, Client};
use crate::config::{Config, Place};
use crate::error::{Error, Exit, Result};
use crate::home::Home;
use crate::terminal::{Output, counted, folded, inert};

/// With less than this, one night's logs can fill the disk.
const AMPLE_ROOM: ByteSize = ByteSize::mib(512);

#[derive(Serialize)]
struct Examination {
    ok: bool,
    checks: Vec<Check>,
    ledger: Option<Diagnosis>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    message: String,
}

type Finding = Result<String, String>;

pub(super) async fn doctor(client: &Client, output: Output) -> Result {
    let served = client.home().as_last_served();
    let home = &served.as_ref().unwrap_or(client.home()).clone();
    let config = served.and_then(|home| Config::load(&home));
    let mut checks = vec![Check::new("config", config_file(home, &config))];
    for (name, agent) in config.iter().flat_map(|config| config.agents(Place::Here)) {
        let found = agent.executable().map_or(Err("it has no program".into()), program);
        checks.push(Check::new(format!("agent {name}"), found));
    }
    #[cfg(feature = "nomad")]
    for (name, access) in config.iter().flat_map(Config::accesses) {
        checks.push(Check::new(format!("pool {name}"), nomad(access).await));
    }
    checks.push(Check::new("sandbox", sandbox(config.as_ref().ok())));
    checks.push(Check::new("disk", room(home.folder())));
    checks.extend(old_ledgers(home).map(|found| Check::new("old ledgers", found)));
    // Without a ledger, asking would start a daemon, which would make one and find it sound.
    let ledger = match home.require_ledger() {
        Ok(()) => client.ask(Call::get("/doctor")).await,
        Err(missing) => Err(missing),
    };
    checks.push(Check::new("daemon", release(client.ask_if_running(Call::get("/daemon")).await)));
    let overview: Option<Overview> = client.ask_if_running(Call::get("/status?measure=30")).await;
    let refused = overview.as_ref().and_then(|it| it.daemon.config_error.as_ref());
    checks
        .extend(refused.map(|why| {
            Check::new("reload", Err(format!("the daemon kept its old config: {why}")))
        }));
    for alert in
        overview.iter().flat_map(|it| &it.alerts).filter(|it| !it.evidence.cycle.is_empty())
    {
        checks.push(Check::new(format!("task {}", alert.task), Err(alert.message.clone())));
    }
    let worktrees = overview.as_ref().and_then(|it| it.worktrees).map(super::status::disk_use);
    checks.extend(worktrees.map(|size| Check::new("worktrees", Ok(size))));
    checks.extend(overview.and_then(|it| it.notices).map(|it| Check::new("notices", delivery(it))));
    checks.push(Check::new("ledger", soundness(&ledger)));

    let ok = checks.iter().all(|check| check.ok);
    let examination = Examination { ok, checks, ledger: ledger.ok() };
    (if ok { Exit::Fine } else { Exit::Failed }).after(output.show(&examination, describe))
}

impl Check {
    fn new(name: impl Into<String>, finding: Finding) -> Self {
        Self {
            name: name.into(),
            ok: finding.is_ok(),
            message: finding.unwrap_or_else(|fault| fault),
        }
    }
}

fn config_file(home: &Home, config: &Result<Config>) -> Finding {
    config.as_ref().map_err(Error::to_string)?;
    let file = home.config().filter(|file| file.exists());
    Ok(file
        .map_or("there is no file, so the defaults hold".into(), |file| file.display().to_string()))
}

/// Looks for an agent's program on our `PATH`. A run uses its submitter's, most likely the same.
fn program(name: &std::ffi::OsString) -> Finding {
    which::which(name).map(|path| path.display().to_string()).map_err(|_| {
        format!(
            "`{}` is not a program that can be run; install it, or set `command`",
            name.display()
        )
    })
}

/// Tries a pool's Nomad API with our `NOMAD_*` variables. The daemon uses its own, most likely the same.
#[cfg(feature = "nomad")]
async fn nomad(access: Result<nomad_runtime::Access, String>) -> Finding {
    let access = access?;
    access.check().await.map_err(|error| error.to_string())?;
    Ok(format!("Nomad answers at {}", access.address))
}

/// Most users need no sandbox, so its lack is a fault only if an agent has one.
fn sandbox(config: Option<&Config>) -> Finding {
    let is_needed = config.is_some_and(|it| {
        it.dispatch_settings().agents.values().any(|agent| agent.sandbox.is_some())
    });
    match process_runtime::try_bubblewrap() {
        Ok(program) => Ok(format!("{program} works")),
        Err(fault) if is_needed => Err(fault),
        Err(fault) => {
            Ok(format!("not available, so a task with `--sandbox` would be blocked: {fault}"))
        }
    }
}

fn room(home: &Path) -> Finding {
    let existing = home.ancestors().find(|folder| folder.exists()).unwrap_or(home);
    let disk =
        rustix::fs::statvfs(existing).map_err(|error| format!("cannot be measured: {error}"))?;
    let advice = "free some room, or run `dogwatch clean --older-than 7d`";
    match ByteSize(disk.f_bavail.saturating_mul(disk.f_frsize)) {
        free if free < AMPLE_ROOM => Err(format!("only {free} is free; {advice}")),
        _ if disk.f_files > 0 && disk.f_favail == 0 => Err(format!("no inode is free; {advice}")),
        free => Ok(format!("{free} free")),
    }
}

/// The ledgers that `restore` and `salvage` have set aside. Nothing is ever erased in those.
fn old_ledgers(home: &Home) -> Option<Finding> {
    let files = std::fs::read_dir(home.folder()).ok()?.flatten().map(|file| file.path());
    let is_one = |file: &std::path::PathBuf| {
        let label = file.extension().and_then(|it| it.to_str()?.split_once('-'));
        file.with_extension("") == home.ledger()
            && matches!(label, Some(("replaced" | "damaged", _)))
    };
    let mut files: Vec<_> = files.filter(is_one).map(|file| file.display().to_string()).collect();
    files.sort();
    (!files.is_empty()).then(|| Ok(format!("these hold tasks' environments, with any secrets, so remove them when you are done: {}", files.join(", "))))
}

fn release(daemon: Option<Daemon>) -> Finding {
    const OWN: &str = env!("CARGO_PKG_VERSION");
    match daemon {
        None => Ok("none is running".into()),
        Some(Daemon { version, pid, .. }) if version == OWN => Ok(format!("{version}, pid {pid}")),
        Some(Daemon { version, .. }) => Err(format!(
            "it is {version}, and this program is {OWN}; restart it with `dogwatch shutdown`, which leaves runs going"
        )),
    }
}

fn delivery(backlog: NoticeBacklog) -> Finding {
    backlog
        .error
        .map_or(Ok(format!("{} waiting", backlog.waiting)), |why| Err(format!("failing: {why}")))
}

fn soundness(ledger: &Result<Diagnosis>) -> Finding {
    let Diagnosis { ok, tasks, violations, more, .. } =
        ledger.as_ref().map_err(Error::to_string)?;
    match ok {
        true => Ok(format!("sound: {}", counted(tasks.unwrap_or_default(), "task"))),
        false => {
            Err(format!("not sound: {}", counted(violations.len() as u64 + more, "violation")))
        }
    }
}

fn describe(Examination { checks, ledger, .. }: &Examination) -> String {
    let checks = checks.iter().map(|Check { name, ok, message }| {
        format!("{} {name}: {}", if *ok { "ok   " } else { "FAULT" }, folded(message))
    });
    let violations = ledger.iter().flat_map(|ledger| &ledger.violations);
    let lines = checks.chain(violations.map(|violation| format!("      {violation}")));
    lines.map(|line| inert(&line)).collect::<Vec<_>>().join("\n")
}
