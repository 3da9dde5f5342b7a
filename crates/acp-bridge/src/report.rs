//! The events that the bridge writes. `agents` reads them, and logs store them, so none may be renamed.

use std::io::Write;

use serde::Serialize;
use serde_json::Value;

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Report {
    /// It has no id if the agent cannot resume a session.
    Session {
        id: Option<String>,
    },
    MessageBegun,
    Message {
        text: String,
    },
    Thought {
        text: String,
    },
    Call {
        id: String,
        text: String,
        digest: Option<u64>,
    },
    Result {
        id: String,
        text: String,
        failed: bool,
    },
    /// Any other sign of work.
    Progress,
    Told {
        text: String,
    },
    Asked {
        text: String,
    },
    Notice {
        text: String,
    },
    /// This tool call was not permitted.
    Denied {
        text: String,
    },
    Usage {
        input: u64,
        cached: u64,
        output: u64,
    },
    /// Of the whole session.
    Cost {
        micros: u64,
    },
    /// The last turn has ended, with this stop reason.
    End {
        reason: String,
    },
    /// The agent has answered a request with an error.
    Error {
        code: Value,
        text: String,
        data: Value,
    },
    Broken {
        reason: Breakage,
        text: String,
    },
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Breakage {
    Settings,
    Protocol,
    Died,
}

impl Report {
    /// It blocks while the reader is behind, which is what keeps a flood out of memory.
    pub(crate) fn write(self) {
        let line = serde_json::to_string(&self).unwrap_or_default() + "\n";
        let _ = std::io::stdout().write_all(line.as_bytes());
    }
}

impl Breakage {
    pub(crate) fn because(self, text: impl Into<String>) -> Report {
        Report::Broken { reason: self, text: text.into() }
    }
}
