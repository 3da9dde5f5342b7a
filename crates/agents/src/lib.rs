//! Runs a prompt through an agent's program, on top of any runtime that runs commands.
//!
//! [`AgentRuntime`] decides what an [`Agent`] is told, and gives its command line to the runtime
//! below. That runtime reads the program's output through [`listener`], beside the program. A
//! [`Transcript`] makes the log readable. This crate must never know where the program runs, which
//! agent a task should get, or what is done about a failure.
//!
//! ```
//! use std::sync::Arc;
//!
//! use agents::{Agent, AgentRuntime, Program};
//! use runtime::{Command, Launch, Prompt, Runtime};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let commands = runtime::testing::FakeRuntime::new();
//! # let mut run = dispatch_state::testing::run(1);
//! # run.agent = Some("fixer".into());
//! let fixer = Agent::of(Program::Codex).args(["--add-dir", "/srv/cache"]);
//! let agents = AgentRuntime::new(Arc::new(commands.clone()), [("fixer".into(), fixer)]);
//! agents.launch(Launch::new(run, Prompt::new("Fix the build.").to_payload())).await?;
//!
//! let command = Command::from_payload(&commands.launches()[0].payload)?;
//! assert_eq!(command.argv[..3], ["codex".into(), "exec".into(), "--json".into()]);
//! assert_eq!(command.stdin.as_deref(), Some("Fix the build."));
//! # Ok(()) }
//! ```

mod agent;
mod belongings;
mod diagnosis;
mod event;
mod fields;
mod heading;
mod lines;
mod listeners;
mod log;
mod loops;
mod message;
mod programs;
mod reset;
mod runtime;
mod session;
mod surroundings;
mod transcript;
mod turn;
mod usage;

pub use self::agent::{Agent, Permissions};
pub use self::listeners::listener;
pub use self::programs::Program;
pub use self::runtime::AgentRuntime;
pub use self::transcript::Transcript;
