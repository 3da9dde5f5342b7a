//! Runs a prompt through an agent's program, on top of any runtime that runs commands.
//!
//! This crate must never know where that program runs, or which agent a task should get.
//!
//! ```
//! use std::sync::Arc;
//!
//! use agents::{Agent, AgentRuntime};
//! use runtime::{Command, Launch, Prompt, Runtime};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let commands = runtime::testing::FakeRuntime::new();
//! # let mut run = dispatch_state::testing::run(1);
//! # run.agent = Some("local".into());
//! let agents = AgentRuntime::new(Arc::new(commands.clone()), [("local".into(), Agent::command(["./my-agent"]))]);
//! agents.launch(Launch::new(run, Prompt::new("Fix the build.").to_payload())).await?;
//!
//! let command = Command::from_payload(&commands.launches()[0].payload)?;
//! assert_eq!(command.stdin.as_deref(), Some("Fix the build."));
//! # Ok(()) }
//! ```

mod agent;
mod runtime;

pub use self::agent::Agent;
pub use self::runtime::AgentRuntime;
