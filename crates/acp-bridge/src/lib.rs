//! Runs one prompt through an agent that speaks the Agent Client Protocol.
//!
//! The bridge is a run's first process. It starts the agent, owns the protocol's state, and writes
//! what happens to standard output, as one JSON event a line. It outlives any daemon, so an open
//! request for permission survives a restart. This crate must never know of tasks, or how its
//! [`Host`] reaches a person.
//!
//! It is for programs, not for libraries: the protocol's crate turns on serde_json's
//! `preserve_order` for the whole build.

mod conversation;
mod elicitation;
mod permission;
mod report;
mod session;
mod transport;
mod updates;

use std::ffi::OsString;
use std::time::Duration;

pub use conversation::converse;

/// What to run, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// The agent's program and its arguments.
    pub command: Vec<OsString>,
    /// The session to go on in.
    pub resume: Option<String>,
    /// The model to choose, by the agent's id for it.
    pub model: Option<String>,
    /// The mode to choose. Without one, it is the agent's mode that asks before it acts.
    pub mode: Option<String>,
    /// What happens to a request for permission.
    pub permissions: Permissions,
    /// The program and arguments of Dogwatch's MCP server; empty for none.
    pub mcp_server: Vec<String>,
    /// How long the agent may take to open its session.
    pub start_timeout: Duration,
    /// No further turn starts once this many tokens are used.
    pub tokens_left: Option<u64>,
}

/// What happens to a request for permission. All but `None` grant reads and edits within the folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permissions {
    /// A person is asked.
    Ask,
    /// It is granted.
    Allow,
    /// It is refused.
    Deny,
    /// Nothing is granted, and nobody is asked anything.
    None,
}

/// The bridge's way to the person who runs the task.
#[allow(async_fn_in_trait, reason = "the bridge runs on one thread")]
pub trait Host {
    /// Waits for a person's answer, which is one of `choices` if there are any. `None` if there will be none.
    async fn ask(
        &self,
        question: String,
        choices: Vec<String>,
        is_a_permission: bool,
    ) -> Option<String>;

    /// Gives the messages after the one with this id, each with its own. With `waits`, it waits for one.
    async fn messages(&self, after: Option<u64>, waits: bool) -> Vec<(u64, String)>;

    /// Records that the agent has been given the messages up to this one.
    async fn heard(&self, until: u64);
}
