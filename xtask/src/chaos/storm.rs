//! The faults, and the calm after them.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Child, Output};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::family::{Family, Member};
use super::workload::{Job, Workload};
use crate::Result;
use crate::scratch::{Home, LOG};

const STEP: Duration = Duration::from_millis(25);
const MAX_MILLIS_BETWEEN_FAULTS: u64 = 300;
const MAX_MILLIS_DOWN: u64 = 200;
/// Well past `stuck_after`, so that some frozen runs are superseded.
const MAX_MILLIS_FROZEN: u64 = 2000;
/// How long each stage of the calm may take.
const PATIENCE: Duration = Duration::from_secs(120);
const LEAVE_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Storm<'a> {
    home: &'a Home,
    dice: Rng,
    workload: Workload,
    daemon: Daemon,
    frozen: Vec<(Instant, Member)>,
    struck: Struck,
    interrupts: Interrupts,
    family: Family,
}

/// What a storm did.
#[derive(Clone, Default)]
pub(super) struct Struck {
    pub(super) counts: BTreeMap<Fault, u32>,
    /// The only runs that may be lost.
    pub(super) killed_keepers: BTreeSet<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillDaemon,
    KillKeeper,
    FreezeDaemon,
    FreezeKeeper,
}

/// What was there once all was quiet.
pub(super) struct Aftermath {
    pub(super) struck: Struck,
    pub(super) jobs: Vec<Job>,
    pub(super) list: Output,
    pub(super) doctor: Output,
    /// The command lines of processes that outlived the daemon.
    pub(super) left_behind: Vec<String>,
}

enum Daemon {
    Up(Child),
    DownUntil(Instant),
    Dismissed,
}

/// Ctrl-C must unwind the storm, or what it has frozen would stay so.
struct Interrupts {
    signals: [unix::Signal; 2],
    runtime: tokio::runtime::Runtime,
}

impl<'a> Storm<'a> {
    pub(super) fn new(home: &'a Home, seed: u64, plain: bool, is_confined: bool) -> Result<Self> {
        let mut dice = Rng::with_seed(seed);
        Ok(Self {
            home,
            workload: Workload::new(dice.fork(), plain, is_confined),
            dice,
            daemon: Daemon::DownUntil(Instant::now()),
            frozen: Vec::new(),
            struck: Struck::default(),
            interrupts: Interrupts::catch()?,
            family: Family::new()?,
        })
    }

    pub(super) fn rage(&mut self, kills: u32) -> Result {
        while self.struck.count(Fault::KillDaemon) + self.struck.count(Fault::KillKeeper) < kills {
            let next = self.within(MAX_MILLIS_BETWEEN_FAULTS);
            while Instant::now() < next {
                if matches!(self.daemon, Daemon::Up(_)) {
                    self.workload.feed(self.home)?;
                }
                self.step()?;
            }
            let fault = match self.dice.u32(..20) {
                0..7 => Fault::KillDaemon,
                7..15 => Fault::KillKeeper,
                15 => Fault::FreezeDaemon,
                _ => Fault::FreezeKeeper,
            };
            if self.strike(fault)? {
                *self.struck.counts.entry(fault).or_default() += 1;
            }
        }
        Ok(())
    }

    /// From here on the daemon gets no help: it must finish all work by itself.
    pub(super) fn subside(mut self) -> Result<Aftermath> {
        let home = self.home;
        let answers = self.until(PATIENCE, |storm| {
            Ok(storm.frozen.is_empty()
                && storm.workload.clients().next().is_none()
                && home.dogwatch(&["status"]).output()?.status.success())
        })?;
        if !answers {
            return Err("the daemon does not answer after the storm".into());
        }
        // What is still open at the deadline is named by the verdict.
        self.until(PATIENCE, |_| {
            let waited = home.dogwatch(&["wait", "--all", "--timeout", "200ms"]).output()?;
            Ok(waited.status.code() != Some(124))
        })?;
        let list = home.dogwatch(&["list", "--json"]).output()?;
        let doctor = home.dogwatch(&["doctor"]).output()?;

        if let Daemon::Up(daemon) = std::mem::replace(&mut self.daemon, Daemon::Dismissed) {
            Member::of(&daemon)?.signal(Signal::TERM)?;
        }
        self.until(LEAVE_WITHIN, |storm| Ok(storm.family.children()?.is_empty()))?;
        let left_behind = self.family.children()?.iter().map(|it| it.arguments.join(" ")).collect();
        Ok(Aftermath { struck: self.struck, jobs: self.workload.jobs, list, doctor, left_behind })
    }

    /// Whether there was anything to hit.
    fn strike(&mut self, fault: Fault) -> Result<bool> {
        let (run, victim) = match (fault, self.daemon.child()) {
            (Fault::KillDaemon | Fault::FreezeDaemon, None) => return Ok(false),
            (Fault::KillDaemon | Fault::FreezeDaemon, Some(daemon)) => (None, Member::of(daemon)?),
            (_, daemon) => match self.dice.choice(self.family.keepers(daemon)?) {
                Some((run, keeper)) => (Some(run), keeper),
                None => return Ok(false),
            },
        };
        if matches!(fault, Fault::FreezeDaemon | Fault::FreezeKeeper) {
            let (hit, until) = (victim.signal(Signal::STOP)?, self.within(MAX_MILLIS_FROZEN));
            self.frozen.push((until, victim));
            return Ok(hit);
        }
        match run {
            // It may have gone on to another run since it was picked, so it is held still and asked again.
            Some(run) => {
                victim.signal(Signal::STOP)?;
                self.struck.killed_keepers.extend([run].into_iter().chain(victim.kept_run()));
            }
            // It is not waited for, so its successor may meet it half dead.
            None => self.daemon = Daemon::DownUntil(self.within(MAX_MILLIS_DOWN)),
        }
        victim.signal(Signal::KILL)
    }

    /// Does what has come due, and rests a moment.
    fn step(&mut self) -> Result {
        let now = Instant::now();
        match &mut self.daemon {
            Daemon::DownUntil(due) if *due <= now => {
                self.daemon = Daemon::Up(self.home.spawn_daemon()?)
            }
            Daemon::Up(daemon) => {
                if let Some(status) = daemon.try_wait()? {
                    return Err(format!("the daemon ended unasked ({status}); see {LOG}").into());
                }
            }
            _ => {}
        }
        for (_, member) in self.frozen.extract_if(.., |(until, _)| *until <= now) {
            member.signal(Signal::CONT)?;
        }
        self.workload.collect()?;
        self.family.reap(self.workload.clients().chain(self.daemon.child()))?;
        self.interrupts.rest(STEP.mul_f32(self.dice.f32() * 2.0))
    }

    fn until(&mut self, limit: Duration, holds: impl Fn(&Self) -> Result<bool>) -> Result<bool> {
        let began = Instant::now();
        while !holds(self)? {
            if began.elapsed() > limit {
                return Ok(false);
            }
            self.step()?;
        }
        Ok(true)
    }

    fn within(&mut self, millis: u64) -> Instant {
        Instant::now() + Duration::from_millis(self.dice.u64(..millis))
    }
}

impl Struck {
    pub(super) fn count(&self, fault: Fault) -> u32 {
        self.counts.get(&fault).copied().unwrap_or(0)
    }
}

impl Daemon {
    fn child(&self) -> Option<&Child> {
        match self {
            Self::Up(child) => Some(child),
            _ => None,
        }
    }
}

impl Interrupts {
    fn catch() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let catch = |kind| runtime.block_on(async { unix::signal(kind) });
        let signals = [catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?];
        Ok(Self { signals, runtime })
    }

    fn rest(&mut self, span: Duration) -> Result {
        let [interrupt, terminate] = &mut self.signals;
        self.runtime.block_on(async {
            tokio::select! {
                () = tokio::time::sleep(span) => Ok(()),
                _ = interrupt.recv() => Err("interrupted".into()),
                _ = terminate.recv() => Err("interrupted".into()),
            }
        })
    }
}
