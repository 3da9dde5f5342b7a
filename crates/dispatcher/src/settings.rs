//! What a dispatcher may run at once, and how it watches.

use std::collections::BTreeMap;
use std::time::Duration;

use dispatch_state::{Assignee, Run, check_name};
use team_routing::Team;
use topology::definition::Names;

use crate::{Budget, DispatchError, Notices, RecoveryPolicy};

/// The pool that [merges](crate::Dispatcher::merge) run in. Unless it is configured, it has as many
/// slots as the default pool.
pub const MERGE_POOL: &str = "merge";

/// A dispatcher's limits. Start from the default, and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The slots of the default pool, where tasks that name no pool run. The default is 4.
    pub max_concurrent: u32,
    /// The other pools, by name. Each is a limit of its own.
    pub pools: BTreeMap<String, Pool>,
    /// The agents that tasks may be addressed to, by name.
    pub agents: BTreeMap<String, AgentLimits>,
    /// The teams that tasks may be addressed to, by name.
    pub teams: BTreeMap<String, Team>,
    /// How long the watchdog rests between ticks. The default is 5 seconds.
    pub watchdog_interval: Duration,
    /// When work counts as stuck, and what happens then.
    pub recovery: RecoveryPolicy,
    /// Who is told what needs them. Turning this off drops the notices that still wait.
    pub notices: Option<Notices>,
    /// The [shell](runtime::RunSpec::shell) of new work that names none: `bash`, if there is one.
    pub shell: String,
    /// How long a top-level task and all that the ledger has of it are kept after it has ended. The
    /// default is for ever. Its [key](dispatch_state::NewTask::key) goes with it.
    pub keep_history: Option<Duration>,
    /// How many bytes the [shares](dispatch_state::NewTask::memory) of the runs on this machine may add
    /// up to. If absent, there is no limit; a service then sets four fifths of the machine's memory.
    pub memory: Option<u64>,
}

/// A set of slots, each of which runs one task at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pool {
    size: u32,
    names: Vec<String>,
    variable: Option<String>,
    is_remote: bool,
}

/// How much one agent may be given. Start from the default, and set fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentLimits {
    /// How many runs it may have at once, over all pools; as many as there are slots if absent.
    pub max_concurrent: Option<u32>,
    /// Agents on one account are parked together. If absent, the account has the agent's name.
    pub account: Option<String>,
    /// What it may spend in 24 hours.
    pub budget: Budget,
    /// What confines each task that it gets, from then on. It adds to a task's own sandbox.
    pub sandbox: Option<runtime::Sandbox>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_concurrent: 4,
            pools: BTreeMap::new(),
            agents: BTreeMap::new(),
            teams: BTreeMap::new(),
            watchdog_interval: Duration::from_secs(5),
            recovery: RecoveryPolicy::default(),
            notices: None,
            shell: runtime::default_shell().into(),
            keep_history: None,
            memory: None,
        }
    }
}

impl Settings {
    /// The agents, teams and pools that a workflow may name.
    pub fn names(&self) -> Names {
        Names::new().agents(self.agents.keys()).teams(self.teams.keys()).pools(self.pools.keys())
    }

    /// The account that an agent works on.
    pub fn account_of<'a>(&'a self, agent: &'a str) -> &'a str {
        self.agents.get(agent).and_then(|limits| limits.account.as_deref()).unwrap_or(agent)
    }

    /// Whether this pool runs its tasks on other machines. The default pool never does.
    pub fn is_remote(&self, pool: Option<&str>) -> bool {
        pool.and_then(|name| self.pools.get(name)).is_some_and(|pool| pool.is_remote)
    }

    /// The variable that tells a run which slots it has, and its value.
    #[doc(hidden)]
    pub fn slot_variable(&self, run: &Run) -> Option<(&str, String)> {
        let pool = self.pools.get(run.pool.as_ref()?)?;
        let names = Vec::from_iter(run.slots().map(|slot| pool.name_of(slot)));
        Some((pool.variable.as_deref()?, names.join(","))).filter(|_| run.slot.is_some())
    }

    /// Checks that the settings can work.
    ///
    /// # Errors
    /// [`DispatchError::BadSettings`], which names the first field that is wrong.
    pub fn check(&self) -> Result<(), DispatchError> {
        let bad = |fault: String| Err(DispatchError::BadSettings(fault));
        let name = |owner: &str, field, name: &str| {
            check_name(field, name).or_else(|refusal| bad(format!("{owner}: {refusal}")))
        };
        if self.watchdog_interval.is_zero() {
            return bad("`watchdog_interval` must be longer than zero".into());
        }
        if let Some(fault) = runtime::shell_fault(&self.shell) {
            return bad(format!("`shell`: {fault}"));
        }
        for (key, pool) in &self.pools {
            let owner = format!("pool {key:?}");
            name(&owner, "name", key)?;
            if pool.variable.as_ref().is_some_and(|it| it.is_empty() || it.contains(['=', '\0'])) {
                return bad(format!("{owner}: its variable's name is empty, or holds `=` or NUL"));
            }
            if pool.names.iter().any(|slot| slot.contains('\0')) {
                return bad(format!("{owner}: a slot's name holds NUL"));
            }
        }
        for key in self.agents.keys() {
            let owner = format!("agent {key:?}");
            name(&owner, "name", key)?;
            name(&owner, "account", self.account_of(key))?;
        }
        for (key, team) in &self.teams {
            let owner = format!("team {key:?}");
            name(&owner, "name", key)?;
            team.members.iter().try_for_each(|member| name(&owner, "member's name", member))?;
        }
        Ok(())
    }

    /// Refuses a remote pool, for a task that has a worktree.
    pub(crate) fn must_be_local(&self, pool: Option<&str>) -> Result<(), DispatchError> {
        let remote = pool.filter(|_| self.is_remote(pool));
        remote.map_or(Ok(()), |name| Err(DispatchError::WorktreeIsLocal(name.into())))
    }

    pub(crate) fn total_slots(&self) -> u64 {
        self.pools.values().map(Pool::size).chain([self.max_concurrent]).map(u64::from).sum()
    }

    pub(crate) fn check_assignee(&self, assignee: &Assignee) -> Result<(), DispatchError> {
        match assignee {
            Assignee::Agent(name) if !self.agents.contains_key(name) => {
                Err(DispatchError::unknown("agent", name, self.agents.keys()))
            }
            Assignee::Team(name) if !self.teams.contains_key(name) => {
                Err(DispatchError::unknown("team", name, self.teams.keys()))
            }
            _ => Ok(()),
        }
    }

    /// The recovery policy, with what it needs to know of the pools.
    pub(crate) fn recovery_policy(&self) -> RecoveryPolicy {
        let mut policy = self.recovery.clone();
        let names = self.pools.keys().map(String::as_str).chain([MERGE_POOL]);
        let size = |name: &str| Some((name.to_owned(), self.pool_size(Some(name)).ok()?));
        policy.pool_sizes = names.filter_map(size).collect();
        policy.memory = self.memory;
        policy
    }

    pub(crate) fn pool_size(&self, pool: Option<&str>) -> Result<u32, DispatchError> {
        let Some(name) = pool else { return Ok(self.max_concurrent) };
        self.pools
            .get(name)
            .map(Pool::size)
            .or((name == MERGE_POOL).then_some(self.max_concurrent))
            .ok_or_else(|| DispatchError::unknown("pool", name, self.pools.keys()))
    }
}

impl Pool {
    /// The variable in which each run is told its slot's name.
    pub fn variable_name(&self) -> Option<&str> {
        self.variable.as_deref()
    }

    /// This many slots, named by their numbers from 0.
    pub fn of_size(size: u32) -> Self {
        Self { size, names: Vec::new(), variable: None, is_remote: false }
    }

    /// One slot for each name.
    pub fn of_slots(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let size = u32::try_from(names.len()).unwrap_or(u32::MAX);
        Self { names, ..Self::of_size(size) }
    }

    /// Gives each run its slot's name in this environment variable. Several are joined by commas.
    pub fn variable(mut self, name: impl Into<String>) -> Self {
        self.variable = Some(name.into());
        self
    }

    /// Runs its tasks on other machines, through the dispatcher's
    /// [remote runtimes](crate::Builder::remote_runtime).
    pub fn remote(mut self) -> Self {
        self.is_remote = true;
        self
    }

    /// How many slots it has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Gives it another size, unless it has too few names for that.
    pub(crate) fn resized(&self, size: u32) -> Option<Self> {
        (self.names.is_empty() || size as usize <= self.names.len())
            .then(|| Self { size, ..self.clone() })
    }

    fn name_of(&self, slot: u32) -> String {
        self.names.get(slot as usize).cloned().unwrap_or_else(|| slot.to_string())
    }
}
