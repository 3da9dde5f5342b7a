//! The flags that a task is submitted with, and that `set` can change.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use dispatch_state::{Assignee, OnLost};
use jiff::Timestamp;
use runtime::Size;
use server::api::{BadSpan, Patience, Span};

use super::sandbox_flags::SandboxFlags;
use super::selection::{IdRange, id_range};
use super::start_time;

pub(super) const WORK: &str = "The work";
pub(super) const NAMES: &str = "Names";
pub(super) const WHEN: &str = "When it starts";
const ROOM: &str = "What it needs";
pub(super) const MANY: &str = "Batches and tables";
pub(super) const SURROUNDINGS: &str = "How it runs";
const OUTCOME: &str = "Success and failure";
pub(super) const WORKTREE: &str = "Worktrees";

#[derive(Args, Default)]
#[group(skip)]
pub(super) struct TaskFlags {
    /// The agent that gets the prompt
    #[arg(long, value_name = "A", help_heading = WORK)]
    pub(super) agent: Option<String>,
    /// The team, one of whose members gets the prompt
    #[arg(long, value_name = "T", conflicts_with = "agent", help_heading = WORK)]
    pub(super) team: Option<String>,
    /// Give a workflow's input its value; may be repeated
    #[arg(long, value_name = "K=V", value_parser = input, help_heading = WORK)]
    pub(super) input: Vec<(String, String)>,

    /// Its name in tables [default: the command line, or the workflow's name]
    #[arg(long, help_heading = NAMES)]
    pub(super) title: Option<String>,

    /// Start once these tasks are done, as in 7 or 3,190-195; may be repeated
    #[arg(long, value_name = "ID", value_parser = id_range, value_delimiter = ',', help_heading = WHEN)]
    pub(super) after: Vec<IdRange>,
    /// Start once all of this group's present tasks are done
    #[arg(long, value_name = "G", help_heading = WHEN)]
    pub(super) after_group: Option<String>,
    /// Start no earlier, as in 22:00, "2030-01-05 06:00" or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = start_time::parse, help_heading = WHEN)]
    pub(super) at: Option<Timestamp>,
    /// Start no earlier than this long from now
    #[arg(long, value_name = "D", conflicts_with = "at", help_heading = WHEN)]
    pub(super) delay: Option<Span>,
    /// Higher starts first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = WHEN)]
    pub(super) priority: Option<i32>,

    /// Run in this pool's slots
    #[arg(long, value_name = "P", help_heading = ROOM)]
    pub(super) pool: Option<String>,
    /// Take this many slots; with --table, '{{ column }}' too [default: 1]
    #[arg(long, value_name = "N", value_parser = slots, help_heading = ROOM)]
    pub(super) slots: Option<Slots>,
    /// Start once this much memory is free, and be stopped past it, as in 4GiB
    #[arg(long, value_name = "SIZE", help_heading = ROOM)]
    pub(super) memory: Option<Size>,
    /// Never run beside another task with this lock; may be repeated
    #[arg(long, value_name = "NAME", help_heading = ROOM)]
    pub(super) lock: Vec<String>,

    /// Run at most N of them at once
    #[arg(short, long, value_name = "N", help_heading = MANY)]
    pub(super) jobs: Option<NonZeroU32>,
    /// Start no more while N tasks of its group are blocked
    #[arg(long, value_name = "N", help_heading = MANY)]
    pub(super) max_failures: Option<NonZeroU32>,

    /// Run in this folder [default: the current one]
    #[arg(long, value_name = "DIR", help_heading = SURROUNDINGS)]
    pub(super) cwd: Option<PathBuf>,
    /// Set a variable on top of its environment; may be repeated
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(assignment))]
    #[arg(help_heading = SURROUNDINGS)]
    pub(super) env: Vec<OsString>,
    /// The shell for --shell, --batch, --check and steps [default: the config's, or bash]
    #[arg(long, value_name = "SHELL", help_heading = SURROUNDINGS)]
    pub(super) with_shell: Option<String>,

    /// A shell line that must exit 0 for a run to count
    #[arg(long, value_name = "LINE", help_heading = OUTCOME)]
    pub(super) check: Option<String>,
    /// End in review, not done
    #[arg(long, help_heading = OUTCOME)]
    pub(super) review: bool,
    /// Retry this many failures [default: 0, or 2 with --check]
    #[arg(long, value_name = "N", help_heading = OUTCOME)]
    pub(super) retries: Option<u32>,
    /// Fail a run that takes longer, as in 90s or 2h
    #[arg(long, value_name = "D", value_parser = positive_span, help_heading = OUTCOME)]
    pub(super) timeout: Option<Span>,
    /// Restart a run that makes no progress for this long, or `off`
    #[arg(long, value_name = "D", help_heading = OUTCOME)]
    pub(super) stuck_after: Option<Patience>,
    /// What happens when a run is lost or stuck; `block` is for work that must not repeat [default: retry]
    #[arg(long, value_name = "WHAT", value_parser = on_lost(), help_heading = OUTCOME)]
    pub(super) on_lost: Option<OnLost>,
    /// If the agent's session fails twice, ask it to split the work into subtasks
    #[arg(long, help_heading = OUTCOME)]
    pub(super) split: bool,

    /// A shell line that prepares a new worktree [default: the one in .dogwatch.toml]
    #[arg(long, value_name = "LINE", help_heading = WORKTREE)]
    pub(super) setup: Option<String>,

    #[command(flatten)]
    pub(super) confinement: SandboxFlags,
}

/// How many slots a task takes.
#[derive(Clone)]
pub(super) enum Slots {
    Count(NonZeroU32),
    /// As many as this column of its table says.
    Column(String),
}

impl TaskFlags {
    /// Returns the agent's name, or `team:NAME`.
    pub(super) fn assignee(&self) -> Option<String> {
        let team = self.team.as_ref().map(|team| Assignee::Team(team.clone()).to_string());
        team.or_else(|| self.agent.clone())
    }

    pub(super) fn inputs(&self) -> std::collections::BTreeMap<String, serde_json::Value> {
        self.input.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect()
    }
}

fn slots(text: &str) -> Result<Slots, &'static str> {
    match text.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")) {
        Some(column) => Ok(Slots::Column(column.trim().into())),
        None => text.trim().parse().map(Slots::Count).map_err(|_| "write a whole number from 1"),
    }
}

fn positive_span(text: &str) -> Result<Span, BadSpan> {
    text.parse::<Span>()?.positive()
}

fn on_lost() -> impl TypedValueParser<Value = OnLost> {
    let read = |word: String| if word == "block" { OnLost::Block } else { OnLost::Retry };
    PossibleValuesParser::new(["retry", "block"]).map(read)
}

fn assignment(text: OsString) -> Result<OsString, &'static str> {
    if name_in(&text).is_some() { Ok(text) } else { Err("write it as NAME=value") }
}

pub(super) fn name_in(assignment: &OsStr) -> Option<&OsStr> {
    let equals = assignment.as_bytes().iter().position(|byte| *byte == b'=')?;
    (equals > 0).then(|| OsStr::from_bytes(&assignment.as_bytes()[..equals]))
}

fn input(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=value")?;
    Ok((name.into(), value.into()))
}
