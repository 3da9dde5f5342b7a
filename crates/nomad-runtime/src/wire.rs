//! What a relay and its daemon say to each other.
//!
//! A run outlives an upgrade, and nodes are upgraded apart from the daemon. So nothing here may be
//! renamed or removed, and a new field needs a default. Every message can be sent twice.

use std::io;
use std::time::Duration;

use dispatch_state::{Exit, Failure};
use runtime::{Command, OsText, Source};
use serde::{Deserialize, Serialize};

/// Below the daemon's URL.
pub(crate) const ROUTE: &str = "/v1/run/relay";
/// The argument that makes a program a relay.
pub(crate) const FLAG: &str = "--relay-dogwatch-run";

pub(crate) const URL_VARIABLE: &str = "DOGWATCH_URL";
pub(crate) const TOKEN_VARIABLE: &str = "DOGWATCH_RUN_TOKEN";
pub(crate) const NODE_VARIABLE: &str = "DOGWATCH_NODE";
/// The text of the certificates to trust for that URL.
pub(crate) const ROOTS_VARIABLE: &str = "DOGWATCH_CA_PEM";

/// From a relay: one line of JSON, and then the bytes of a report's piece of log.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    /// Asks for the start permit.
    Ask {
        process: String,
        allocation: String,
        node: String,
        /// The run options that the relay can honour. It would drop any other without a word.
        #[serde(default = "options_of_the_first_release")]
        options: Vec<String>,
    },
    Report(Report),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) allocation: String,
    pub(crate) progress: u64,
    /// The longest that the next report will take, while all is well.
    pub(crate) every: Duration,
    /// Where the relay believes that the daemon's copy of the log ends.
    pub(crate) log_from: u64,
    /// Where this piece begins. Whatever lies between the two was cut.
    pub(crate) log_offset: u64,
    /// Where the source of this piece's bytes changes. See [`runtime::LogChunk::sources`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) log_sources: Vec<(usize, Source)>,
    /// How far the log is known to go.
    pub(crate) log_length: u64,
    /// Set once nothing of the work is left.
    pub(crate) outcome: Option<Outcome>,
}

/// How a run that is wholly dead came out. The daemon stores it in this same form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Exited(Box<Exit>),
    Lost,
}

/// From the daemon, as JSON.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    /// The permit is yours. This also starts the lease.
    Start(Box<Orders>),
    /// Ask again shortly.
    NotYet,
    /// Start nothing, end whatever your allocation has left, and report that.
    ClearUp,
    /// The report counts, and renews the lease.
    Heard { log_end: u64, must_stop: bool },
    /// Nothing more is wanted of you. Kill whatever is left, and leave.
    Leave,
}

/// All that is particular to a run. It never passes through Nomad, which would show it to others,
/// and take parts of it for templates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Orders {
    /// With no `cwd`, it runs in an empty folder.
    pub(crate) command: Command,
    /// Laid over the allocation's own.
    pub(crate) environment: Vec<(OsText, OsText)>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) stuck_after: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) memory: Option<u64>,
    pub(crate) stop_grace: Duration,
    pub(crate) max_log_size: u64,
    pub(crate) report_every: Duration,
    pub(crate) lease: Option<Duration>,
}

impl Outcome {
    /// The outcome of a run that failed before its command started.
    pub(crate) fn failed(failure: Failure) -> Self {
        Self::Exited(Box::new(Exit::new(Err(failure))))
    }
}

impl Message {
    pub(crate) fn encode(&self, log: &[u8]) -> io::Result<Vec<u8>> {
        Ok([&serde_json::to_vec(self)?, &b"\n"[..], log].concat())
    }

    /// Leaves the piece of log in `bytes`.
    pub(crate) fn take_from(bytes: &mut Vec<u8>) -> io::Result<Self> {
        let line = bytes.iter().position(|byte| *byte == b'\n').map_or(bytes.len(), |end| end + 1);
        serde_json::from_slice(bytes.drain(..line).as_slice()).map_err(|error| {
            let advice = "is the node's `program` of a later release than the daemon?";
            io::Error::new(io::ErrorKind::InvalidData, format!("bad message: {error}; {advice}"))
        })
    }
}

fn options_of_the_first_release() -> Vec<String> {
    ["cwd", "cwd_is_implied", "env", "check"].map(String::from).into()
}
