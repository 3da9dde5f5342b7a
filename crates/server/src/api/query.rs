//! Query strings, and the pages that answer them.

use std::collections::BTreeSet;

use dispatch_state::{EventId, Status, TaskId, UnknownStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use service::json::stand_in;

/// The most items on a page.
pub const MAX_PAGE: usize = 1000;

/// The most bytes in a piece of a log.
pub const MAX_LOG_PIECE: usize = 256 << 10;
/// The header that says whose log a piece is from.
pub const LOG_ATTEMPT: &str = "dogwatch-attempt";
/// The header that holds the offset to ask for next.
pub const LOG_NEXT_OFFSET: &str = "dogwatch-next-offset";
/// The header that is `true` once the run is dead and its whole log has been read.
pub const LOG_COMPLETE: &str = "dogwatch-complete";

/// Part of a list. The last item's id leads to the next part.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// Whether there are further ones.
    pub more: bool,
}

/// Selects a page of tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskQuery {
    /// Only this group's.
    pub group: Option<String>,
    /// Only those with one of these statuses.
    pub status: StatusList,
    /// Only this task's children.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub parent: Option<TaskId>,
    /// The last task of the page before.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub beyond: Option<TaskId>,
    /// Highest id first.
    pub newest_first: bool,
    /// At most this many; 100 if absent, and never more than 1,000.
    pub limit: Option<usize>,
}

/// Statuses with commas between them. None at all means any status.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct StatusList(pub Vec<Status>);

/// Selects events.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventQuery {
    /// Only this task's.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub task: Option<TaskId>,
    /// Only those later than this one.
    #[schemars(with = "Option<stand_in::EventId>")]
    pub after: Option<EventId>,
    /// At most this many on a page; 100 if absent, and never more than 1,000.
    pub limit: Option<usize>,
}

/// Selects a piece of a log.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    /// The attempt's number; the latest if absent.
    pub attempt: Option<u32>,
    /// 0, or the `Dogwatch-Next-Offset` of the piece before.
    pub offset: u64,
    /// If there is nothing new, or no such attempt yet, hold the answer back for a while.
    pub wait: bool,
    /// Give an agent's stream of events as readable text. Offsets are still those of the log.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub transcript: bool,
    /// Give only this stream, with a mark wherever the log was cut. Offsets are still those of the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<LogStream>,
    /// Put five bytes before each part: its source (0 standard output, 1 standard error, 2 a note of
    /// Dogwatch's, 3 the mark of a cut), and its length, most significant byte first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub framed: bool,
    /// Give a JSON list of what a terminal would do: texts, and commands such as `["m", [1, 31]]`. A
    /// command is a control sequence's last letter, one of `ABCDEFGJKmsu`, with its numbers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub terminal: bool,
}

/// One of a command's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogStream {
    /// Its standard output.
    Stdout,
    /// Its standard error, and all that its check printed.
    Stderr,
}

impl LogStream {
    /// The source of this stream's bytes.
    pub fn source(self) -> runtime::Source {
        if self == Self::Stdout { runtime::Source::Stdout } else { runtime::Source::Stderr }
    }
}

/// Narrows an [`Overview`](super::Overview).
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OverviewQuery {
    /// Count only this group's tasks.
    pub group: Option<String>,
    /// Also measure the worktrees, for at most this many seconds, up to 60.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measure: Option<u8>,
    /// Also count the `echoes`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub echoes: bool,
}

impl TryFrom<String> for StatusList {
    type Error = UnknownStatus;

    fn try_from(text: String) -> Result<Self, UnknownStatus> {
        let distinct: BTreeSet<_> =
            text.split_terminator(',').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self(distinct.into_iter().collect()))
    }
}

impl From<StatusList> for String {
    fn from(list: StatusList) -> Self {
        list.0.iter().map(|status| status.name()).collect::<Vec<_>>().join(",")
    }
}

impl JsonSchema for StatusList {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "StatusList".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let statuses = stand_in::variants::<Status>().join("|");
        schemars::json_schema!({
            "type": "string",
            "pattern": format!("^(({statuses})(,({statuses}))*)?$"),
        })
    }
}
