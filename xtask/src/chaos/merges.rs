//! A storm over merges: two homes land work in one repository while a user works there too, cancels
//! race the landings, and daemons, keepers and git are killed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use super::family::{Family, Member};
use super::site;
use crate::Result;
use crate::child::{confined, read};
use crate::scratch::Home;

const MAX_OPEN: usize = 3;
/// Each task rewrites one of so many files, besides adding its own.
const SHARED_FILES: usize = 24;
/// The user removes a lock of git's that is this old, as git's own message advises.
const STALE_LOCK: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Daemon,
    Keeper,
    Gits,
    DaemonAndGits,
}

const TARGETS: [Target; 4] = [Target::Daemon, Target::Keeper, Target::Gits, Target::DaemonAndGits];

struct Site {
    home: Home,
    daemon: Option<Child>,
}

struct Storm {
    sites: Vec<Site>,
    repository: PathBuf,
    dice: Rng,
    clients: Vec<Child>,
    submitted: usize,
    /// What the user has last written to `edited`, and staged in `staged`.
    edits: [u32; 2],
    user_commits: u32,
    locks_removed: u32,
    family: Family,
}

/// Returns what went wrong, and the folders to look at.
pub(super) fn rage(program: &Path, seed: u64, kills: u32) -> Result<(Vec<String>, Vec<PathBuf>)> {
    let mut storm = Storm::new(program, seed)?;
    let mut struck = [0; TARGETS.len()];
    while struck.iter().sum::<u32>() < kills {
        let calm = Instant::now() + Duration::from_millis(storm.dice.u64(..900));
        while Instant::now() < calm {
            storm.step(true)?;
        }
        let pick = storm.dice.usize(..struck.len());
        struck[pick] += u32::from(storm.strike(TARGETS[pick])?);
    }
    let began = Instant::now();
    while storm.step(false)? > 0 {
        if began.elapsed() > PATIENCE {
            return Err("tasks are still open long after the storm".into());
        }
    }
    let [daemons, keepers, gits, both] = struck;
    println!(
        "killed {daemons} daemons, {keepers} keepers, {gits} gits, and {both} daemons with their gits"
    );
    let folders = storm.sites.iter().map(|site| site.home.path("")).collect();
    Ok((storm.judge()?, folders))
}

impl Storm {
    fn new(program: &Path, seed: u64) -> Result<Self> {
        let site = |_| {
            Ok(Site { home: site::make(program, "watchdog.max_recoveries = 1000")?, daemon: None })
        };
        let sites: Vec<_> = (0..2).map(site).collect::<Result<_>>()?;
        let repository = sites[0].home.path("repository");
        println!("seed {seed}, merging in {}", repository.display());
        fs::create_dir(&repository)?;
        let (dice, family) = (Rng::with_seed(seed), Family::new()?);
        let (clients, edits) = (Vec::new(), [0; 2]);
        let storm = Self {
            sites,
            repository,
            dice,
            clients,
            submitted: 0,
            edits,
            user_commits: 0,
            locks_removed: 0,
            family,
        };
        read(&mut storm.user(&format!(
            "git init -qb main; git config user.name User; git config user.email user@example.com
             mkdir shared; cd shared; touch $(seq 0 {SHARED_FILES}); cd ..; echo 0 | tee edited staged
             git add .; git commit -qm user"
        )))?;
        Ok(storm)
    }

    /// Does a little of everything, and returns how many tasks are open.
    fn step(&mut self, is_stormy: bool) -> Result<usize> {
        self.clients.retain_mut(|client| matches!(client.try_wait(), Ok(None)));
        self.family.reap(self.clients.iter().chain(self.sites.iter().flat_map(|it| &it.daemon)))?;
        self.remove_stale_locks();
        if is_stormy && self.dice.u8(..8) == 0 {
            self.work_by_hand()?;
        }
        let mut open = 0;
        for number in 0..self.sites.len() {
            let Site { home, daemon } = &mut self.sites[number];
            if daemon.is_none() {
                *daemon = Some(home.spawn_daemon()?);
            }
            let tasks = list(home, "todo,in_progress,review,blocked");
            open += tasks.as_ref().map_or(1, Vec::len);
            tasks.map(|tasks| self.steer(number, &tasks, is_stormy)).transpose()?;
        }
        std::thread::sleep(Duration::from_millis(self.dice.u64(..60)));
        Ok(open)
    }

    fn steer(&mut self, site: usize, tasks: &[Value], is_stormy: bool) -> Result {
        let mut orders = Vec::new();
        for task in tasks {
            let (id, is_a_merge) = (task["id"].to_string(), !task["parent"].is_null());
            let squash = ["--squash"].into_iter().filter(|_| self.dice.bool());
            let order = match task["status"].as_str() {
                Some("review") => ["approve", "--merge"].into_iter().chain(squash).collect(),
                Some("blocked") if !is_a_merge => vec!["cancel"],
                Some("in_progress")
                    if is_stormy && self.dice.u8(..if is_a_merge { 30 } else { 120 }) == 0 =>
                {
                    vec!["cancel"]
                }
                _ => continue,
            };
            orders.push(order.into_iter().map(String::from).chain([id]).collect::<Vec<_>>());
        }
        if is_stormy && tasks.iter().filter(|task| task["parent"].is_null()).count() < MAX_OPEN {
            self.submitted += 1;
            let (name, shared) = (format!("task{}", self.submitted), self.submitted % SHARED_FILES);
            let line = format!("mkdir -p new; echo {name} | tee new/{name} shared/{shared}");
            let check =
                format!("git rev-parse HEAD >> {}", self.sites[0].home.path("checked").display());
            let add = [
                "add",
                "--worktree",
                "--review",
                "--title",
                &name,
                "--check",
                &check,
                "--shell",
                &line,
            ];
            orders.push(add.map(String::from).into());
        }
        for order in orders {
            let mut client = self.sites[site].home.dogwatch(&[]);
            client
                .args(order)
                .current_dir(&self.repository)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            self.clients.push(client.spawn()?);
        }
        Ok(())
    }

    /// Edits, stages and commits as a user would. Git may refuse while a landing has the index.
    fn work_by_hand(&mut self) -> Result {
        let next = self.edits[0] + 1;
        fs::write(self.repository.join("edited"), format!("{next}\n"))?;
        fs::write(self.repository.join("staged"), format!("{next}\n"))?;
        let succeeds = |line| self.user(line).output().map(|output| output.status.success());
        let is_staged = succeeds("git add staged")?;
        let commits = next.is_multiple_of(3) && succeeds("git commit -qm user")?;
        self.edits = [next, if is_staged { next } else { self.edits[1] }];
        self.user_commits += u32::from(commits);
        Ok(())
    }

    /// Removes old ref locks, as a user would. They name no owner, so Dogwatch only reports them.
    fn remove_stale_locks(&mut self) {
        for lock in ["packed-refs.lock", "refs/heads/main.lock"]
            .map(|it| self.repository.join(".git").join(it))
        {
            let age =
                lock.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            self.locks_removed +=
                u32::from(age > Some(STALE_LOCK) && fs::remove_file(lock).is_ok());
        }
    }

    /// Kills a target in one of the two homes. True if there was one to hit.
    fn strike(&mut self, target: Target) -> Result<bool> {
        let site = &mut self.sites[self.dice.usize(..2)];
        let Some(daemon) = &site.daemon else { return Ok(false) };
        let mut victims = match target {
            Target::Daemon => Vec::new(),
            Target::Keeper => {
                self.family.keepers(Some(daemon))?.into_iter().map(|(_, it)| it).take(1).collect()
            }
            Target::Gits | Target::DaemonAndGits => self.family.gits(daemon)?,
        };
        if target == Target::Daemon || (target == Target::DaemonAndGits && !victims.is_empty()) {
            victims.insert(0, Member::of(daemon)?);
            site.daemon = None;
        }
        victims.iter().try_fold(false, |hit, victim| Ok(victim.signal(Signal::KILL)? || hit))
    }

    fn judge(&self) -> Result<Vec<String>> {
        let (ask, mut faults) = (|line: &str| read(&mut self.user(line)), Vec::new());
        let (subjects, mut merged) = (ask("git log --format=%s main")?, 0);
        for site in &self.sites {
            let tasks = list(&site.home, "done,cancelled").ok_or("the daemon does not answer")?;
            for task in tasks.iter().filter(|task| task["parent"].is_null()) {
                let (name, is_done) =
                    (task["title"].as_str().unwrap_or_default(), task["status"] == "done");
                let commits = subjects.lines().filter(|subject| *subject == name).count();
                let is_recorded = task["worktree"]["work"]["place"]["kind"] == "merged";
                let is_there = self.repository.join("new").join(name).exists();
                if (commits, is_recorded, is_there) != (is_done.into(), is_done, is_done) {
                    faults.push(format!(
                        "{name} is {}: {commits} commits, recorded {is_recorded}, there {is_there}",
                        task["status"]
                    ));
                }
                merged += commits;
            }
        }
        let checked = fs::read_to_string(self.sites[0].home.path("checked"))?;
        for tip in
            ask("git reflog --format='%H %s' main")?.lines().filter(|it| !it.ends_with(" user"))
        {
            if !tip.split(' ').next().is_some_and(|commit| checked.contains(commit)) {
                faults.push(format!("`main` has been at a commit that was not checked: {tip}"));
            }
        }
        let [edited, staged] = self.edits;
        let commits = self.user_commits + 1;
        let state = ask("cat edited staged; git show :staged; git log --format=%s | grep -cx user
            git status -s | grep -v 'edited$\\|staged$' || :; ls .git | grep 'index\\.' || :")?;
        if state.trim() != format!("{edited}\n{edited}\n{staged}\n{commits}") {
            faults.push(format!("the user has edit {edited}, staged {staged} and {commits} commits, and finds:\n{state}"));
        }
        println!(
            "{merged} of {} tasks merged, beside {commits} of the user's commits; the user removed {} locks",
            self.submitted, self.locks_removed
        );
        faults.extend((merged == 0).then(|| "nothing was merged".into()));
        Ok(faults)
    }

    fn user(&self, line: &str) -> Command {
        let mut shell = confined("sh", &self.sites[0].home.path(""));
        shell.args(["-ec", line]).current_dir(&self.repository);
        shell
    }
}

fn list(home: &Home, statuses: &str) -> Option<Vec<Value>> {
    serde_json::from_slice(
        &home.dogwatch(&["list", "--json", "--status", statuses]).output().ok()?.stdout,
    )
    .ok()
}
