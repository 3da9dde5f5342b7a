//! What travels over the API, for the server and its clients alike.
//!
//! These are copies made for showing. The ledger's own rows hold tokens, and are never sent.

mod backup;
mod card;
mod durable;
mod error;
mod in_use;
mod listening;
mod options;
mod overview;
mod query;
mod schedule;
mod steering;
mod task;
mod tree;
mod usage;
mod worker;
mod worktree;

pub use backup::{BackedUp, Backup};
pub use card::{Ancestor, Card, CardQuery, Cards, MAX_CARDS, Progress};
pub use durable::{Ask, Asked, Headway, Inbox, Message, RecordedStep, Reply, Signal, StepQuery};
pub use error::{ErrorBody, Problem};
pub use in_use::{Folder, Group, GroupQuery, SubmitQuery};
pub use listening::{Health, Listen, Listening};
pub use options::TaskOptions;
pub use overview::{
    AgentUse, Alert, Counts, Daemon, Diagnosis, Echoes, HeldUp, NoticeBacklog, Overview, PoolUse,
};
pub use query::{
    EventQuery, LOG_ATTEMPT, LOG_COMPLETE, LOG_NEXT_OFFSET, LogQuery, LogStream, MAX_LOG_PIECE,
    MAX_PAGE, OverviewQuery, Page, StatusList, TaskQuery,
};
pub use schedule::{Fire, Schedule};
pub(crate) use service::json::time;
pub use service::json::{Event, Evidence};
pub use service::{
    Applied, Approval, BadSpan, Change, Clean, Cleaned, Explanation, KeptWorktree, NewSchedule,
    Patience, Receipt, ScheduleSet, Span, Submission, Table, Unset, Work, command_line,
};
pub use steering::{
    Affected, Declaration, Edit, Move, Outcome, PauseState, PauseTarget, Refresh, Refused,
    Rejection, Retry, Selection, Shutdown, Slots, Standing, Wait, Waited,
};
pub(crate) use task::question_of;
pub use task::{Run, Summary, Task};
pub use tree::{Tree, TreeRow};
pub use usage::{Daily, Usage};
pub use worker::{Claim, Claimed, Completion, FailureReport, Reported};
pub use worktree::{Diff, DiffQuery, Discarded, DiskUse, FileChange, WorkSummary, Worktree};
