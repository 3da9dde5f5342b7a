//! How patient recovery is, and how far it may go.

use std::collections::BTreeMap;
use std::time::Duration;

use dispatch_state::{Kind, StuckAfter, Task};

/// Recovery's limits. Start from the default, and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// How long a run may go without progress, unless its task says otherwise; for ever if absent.
    /// The default is 30 minutes.
    pub stuck_after: Option<Duration>,
    /// How often a task is recovered before it is blocked. The default is 3.
    pub max_recoveries: u32,
    /// False means alerts only: no run is stopped and no task is moved.
    pub auto_recover: bool,
    /// What happens to a stale command whose task sets no `stuck_after` of its own.
    pub quiet_commands: QuietCommands,
    /// Whether an agent that makes the same calls again and again is stopped without waiting for
    /// `stuck_after`. The default is true.
    pub stop_loops: bool,
    /// How many slots each named pool has. A dispatcher fills this in.
    #[doc(hidden)]
    pub pool_sizes: BTreeMap<String, u32>,
    /// How many bytes tasks' shares of memory may add up to. A dispatcher fills this in.
    #[doc(hidden)]
    pub memory: Option<u64>,
}

/// What happens to a stale command. A quiet `ssh` looks just like a hang.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuietCommands {
    /// Raise an alert, and leave it running.
    #[default]
    Alert,
    /// Stop it, and run it again.
    Recover,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            stuck_after: Some(Duration::from_secs(30 * 60)),
            max_recoveries: 3,
            auto_recover: true,
            stop_loops: true,
            quiet_commands: QuietCommands::default(),
            pool_sizes: BTreeMap::new(),
            memory: None,
        }
    }
}

impl Policy {
    /// How long this task may go without progress; for ever if `None`.
    pub fn threshold(&self, task: &Task) -> Option<Duration> {
        match task.policy.stuck_after {
            StuckAfter::After(own) => Some(own),
            StuckAfter::Off => None,
            _ => self.stuck_after,
        }
    }

    /// True if a stale run of this task is to be stopped. Silence alone is no proof of a hang in a
    /// command, or in a handler that has a timeout. A handler in blocking work cannot be stopped,
    /// and would only lose its result.
    pub(crate) fn may_supersede(&self, task: &Task, is_unstoppable: bool) -> bool {
        self.auto_recover
            && match task.kind {
                _ if matches!(task.policy.stuck_after, StuckAfter::After(_)) => true,
                Kind::Command => self.quiet_commands == QuietCommands::Recover,
                Kind::Handler => task.policy.timeout.is_none() && !is_unstoppable,
                _ => true,
            }
    }
}
