//! The seam through which a program's output is understood beside the program, with no daemon.

use dispatch_state::{Failure, Loop, Recap};
use serde::{Deserialize, Serialize};

/// Understands what one run of a program prints. Whatever watches the program feeds it.
///
/// It is called between polls of the program, so it must not wait, and must bound what it keeps.
pub trait Listener {
    /// Takes the next bytes of one stream, and appends to `log` what should be logged by now.
    fn hear(&mut self, stream: Stream, bytes: &[u8], log: &mut Vec<u8>) -> Heard;

    /// Whether the tree's use of the CPU and of I/O counts as progress just now.
    fn trusts_activity(&self) -> bool {
        true
    }

    /// The loop that the program is in, if any, and how many calls it has repeated in it.
    fn looping(&self) -> Option<(Loop, u64)> {
        None
    }

    /// Whether the program has given its final word. If it lingers then, it is ended.
    fn has_final_word(&self) -> bool {
        false
    }

    /// Whether a request to end would do harm just now, so that it is better killed outright.
    fn must_not_be_warned(&self) -> bool {
        false
    }

    /// Judges the run once its tree is dead, and appends to `log` what it had held back.
    fn conclude(self: Box<Self>, ending: &Ending, log: &mut Vec<u8>) -> Conclusion;
}

/// Makes the listener that a command asks for, or says why it cannot.
pub type Listeners = fn(&ListenerSpec) -> Result<Box<dyn Listener>, Failure>;

/// Which listener a [`Command`](crate::Command) asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListenerSpec {
    /// Its name.
    pub name: String,
    /// Its settings, in a form of its own.
    pub settings: String,
}

/// One of a program's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Output,
    /// Standard error.
    Error,
}

/// What some output shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Heard {
    /// The work has moved on.
    Progress,
    /// Nothing that a stuck program would not also print.
    Chatter,
}

/// How a program ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ending {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// The same for people, as in "exited with status 3".
    pub description: String,
}

/// What a [`Listener`] makes of a whole run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conclusion {
    /// The answer, if there is one, or the failure. A run that was stopped or timed out fails as
    /// that instead.
    pub result: Result<Option<String>, Failure>,
    /// What is worth keeping, whatever the result.
    pub recap: Recap,
    /// What a person should know even if the run succeeds. Each is logged, and kept with the run.
    pub notes: Vec<String>,
}

impl ListenerSpec {
    /// The listener of this name, with these settings.
    pub fn new(name: impl Into<String>, settings: impl Into<String>) -> Self {
        Self { name: name.into(), settings: settings.into() }
    }
}

impl Ending {
    /// An ending with this code, and these words for it.
    pub fn new(code: Option<i32>, description: impl Into<String>) -> Self {
        Self { code, description: description.into() }
    }
}

impl Conclusion {
    /// This result, with this recap.
    pub fn new(result: Result<Option<String>, Failure>, recap: Recap) -> Self {
        Self { result, recap, notes: Vec::new() }
    }
}
