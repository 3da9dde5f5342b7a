//! What travels over the API, for the server and its clients alike.
//!
//! These are copies made for showing. The ledger's own rows hold tokens, and are never sent.

mod backup;
mod card;
mod clean;
mod error;
mod event;
mod listening;
mod notice;
mod overview;
mod query;
mod schedule;
mod span;
mod steering;
mod submission;
mod task;
mod tree;
mod usage;
mod worker;
mod worktree;

pub use backup::{BackedUp, Backup};
pub use card::{Ancestor, Card, CardQuery, Cards, MAX_CARDS, Progress};
pub use clean::{Clean, Cleaned, HistoryCleaned, KeptWorktree, LogsCleaned, WorktreesCleaned};
pub use error::{ErrorBody, Problem};
pub use event::{Event, Evidence};
pub use listening::{Health, Listen, Listening};
pub use notice::{Mention, Notice, NoticeBacklog, Subject};
pub use overview::{AgentUse, Alert, Counts, Daemon, Diagnosis, Overview, PoolUse};
pub use query::{
    EventQuery, LOG_ATTEMPT, LOG_COMPLETE, LOG_NEXT_OFFSET, LogQuery, MAX_LOG_PIECE, MAX_PAGE,
    OverviewQuery, Page, StatusList, TaskQuery,
};
pub use schedule::{Fire, NewSchedule, Schedule};
pub use span::{BadSpan, Patience, Span};
pub use steering::{
    Affected, Approval, Change, Declaration, Move, Outcome, PauseState, PauseTarget, Refused,
    Rejection, Selection, Shutdown, Standing, Wait, Waited,
};
pub use submission::{RUN_VARIABLES, Receipt, Submission, Work, command_line};
pub use task::{Explanation, Run, Summary, Task};
pub use tree::{Tree, TreeRow};
pub use usage::{Daily, Usage};
pub use worker::{Claim, Claimed, Completion, FailureReport, Reported};
pub use worktree::{Diff, DiffQuery, FileChange, Worktree};

/// A ledger's time as RFC 3339 shows it.
pub(crate) fn time(at: dispatch_state::Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::try_from(std::time::SystemTime::from(at)).unwrap_or(jiff::Timestamp::MAX)
}
