//! A task's work and options, as they are shown of a task and of a schedule.

use dispatch_state::{self as ledger, OnLost, StuckAfter};
use runtime::{OsText, Payload, RunSpec, Sandbox};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use service::json::stand_in;

use super::{Patience, Span};

/// What a task runs, and how.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskOptions {
    /// A command's program and arguments.
    #[schemars(with = "Option<Vec<stand_in::OsText>>")]
    pub command: Option<Vec<OsText>>,
    /// Whether the last of those is text for a shell, as `--shell` gives it.
    #[serde(default)]
    pub is_shell_text: bool,
    /// What an agent is asked.
    pub prompt: Option<String>,
    /// A command's or prompt's folder.
    #[schemars(with = "Option<stand_in::OsText>")]
    pub cwd: Option<OsText>,
    /// Whether that is only where it was submitted from.
    pub cwd_is_implied: bool,
    /// The script that must exit 0 for a run to count.
    pub check: Option<String>,
    /// The shell of its text and its check; plain `sh` if absent.
    #[serde(default)]
    pub shell: Option<String>,
    /// Higher starts first.
    pub priority: i32,
    /// Its pool, unless that is the default one.
    pub pool: Option<String>,
    /// How many of its pool's slots it takes, unless that is one.
    #[serde(default)]
    pub slots: Option<u32>,
    /// Its share of memory, in bytes.
    #[serde(default)]
    pub memory: Option<u64>,
    /// What confines it.
    #[serde(default)]
    #[schemars(with = "Option<stand_in::Sandbox>")]
    pub sandbox: Option<Sandbox>,
    /// It never runs beside another task that has one of these names.
    #[serde(default)]
    pub locks: Vec<String>,
    /// The group whose earlier tasks it starts after.
    #[serde(default)]
    pub after_group: Option<String>,
    /// It does not start while this many tasks of its group are blocked.
    #[serde(default)]
    pub max_failures: Option<u32>,
    /// How many failures are retried.
    pub retries: u32,
    /// How long one run may take.
    pub timeout: Option<Span>,
    /// How long a run may go without progress, unless the watchdog's policy decides.
    pub stuck_after: Option<Patience>,
    /// What happens when a run is lost.
    #[schemars(with = "stand_in::OnLost")]
    pub on_lost: OnLost,
    /// Whether success leads to `review`.
    pub review: bool,
    /// Whether an agent whose session fails twice is asked for a split into subtasks.
    pub split: bool,
}

impl TaskOptions {
    pub(crate) fn of(row: &ledger::Task, work: Option<Payload>) -> Self {
        // A run's variables are never shown, since they may hold secrets.
        let RunSpec { cwd, cwd_is_implied, check, shell, mut sandbox, env: _, non_exhaustive: () } =
            work.as_ref().map(Payload::spec).unwrap_or_default();
        sandbox.iter_mut().for_each(|it| it.handed_down = None);
        let (is_shell_text, command, prompt) = match work {
            Some(Payload::Command(it)) => (it.shell_text.is_some(), Some(it.argv), None),
            Some(Payload::Prompt(prompt)) => (false, None, Some(prompt.text)),
            _ => (false, None, None),
        };
        let locks = row.policy.limits.iter().filter(|limit| service::is_a_lock(limit));
        Self {
            command,
            is_shell_text,
            prompt,
            cwd,
            cwd_is_implied,
            check,
            shell,
            priority: row.priority,
            pool: row.pool.clone(),
            slots: Some(row.slots()).filter(|slots| *slots > 1),
            memory: row.policy.memory,
            sandbox,
            locks: locks.map(|lock| lock.key.clone()).collect(),
            after_group: row.after_group.clone().map(|(group, _)| group),
            max_failures: row.policy.max_failures,
            retries: row.policy.retries.unwrap_or(0),
            timeout: row.policy.timeout.map(Span::from),
            stuck_after: match row.policy.stuck_after {
                StuckAfter::Off => Some(Patience::from(None)),
                StuckAfter::After(span) => Some(Patience::from(Some(span))),
                _ => None,
            },
            on_lost: row.policy.on_lost,
            review: row.policy.review,
            split: row.policy.split,
        }
    }

    /// Returns the command's text for a shell, if it is that.
    pub fn shell_text(&self) -> Option<&OsText> {
        self.command.as_ref()?.last().filter(|_| self.is_shell_text)
    }
}
