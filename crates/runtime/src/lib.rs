//! The traits through which work is launched, probed and stopped, and the description of that work.
//!
//! A [`Supervisor`] probes and stops runs, which is all that recovery needs. A [`Runtime`] also
//! launches them and keeps their logs. A [`Command`] or a [`Prompt`] says what to run, and its
//! [`RunSpec`] says how. This crate must never know how any work is really run, and it never takes
//! the lock.
//!
//! ```
//! use runtime::Command;
//!
//! let command = Command::shell("make test").cwd("/srv/project");
//! assert_eq!(Command::from_payload(&command.to_payload())?, command);
//! # Ok::<(), serde_json::Error>(())
//! ```

mod archive;
mod command;
#[cfg(feature = "testing")]
pub mod conformance;
mod launch;
mod listener;
mod log;
mod mark;
mod payload;
mod prompt;
mod sandbox;
mod seams;
mod shell;
#[cfg(feature = "sizes")]
mod size;
mod spec;
#[cfg(feature = "testing")]
pub mod testing;

pub use archive::Archive;
#[doc(no_inline)]
pub use async_trait::async_trait;
pub use command::{Attachment, Command, Stage};
#[doc(no_inline)]
pub use dispatch_state::OsText;
pub use launch::{Briefing, Launch};
pub use listener::{Conclusion, Ending, Heard, Listener, ListenerSpec, Listeners, Stream};
pub use log::{LogChunk, Source};
pub use mark::Mark;
pub use payload::Payload;
pub use prompt::Prompt;
pub use sandbox::Sandbox;
#[doc(hidden)]
pub use sandbox::{AgentFiles, HandedDown, Mount, Mounts, SandboxSetting, remove_scratch};
pub use seams::{Delay, Probe, Runtime, Stop, Supervisor};
pub use shell::{FALLBACK_SHELL, ShellText, default_shell, shell_fault};
#[cfg(feature = "sizes")]
pub use size::{BadSize, Size};
pub use spec::RunSpec;
