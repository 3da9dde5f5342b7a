//! The arguments that pick tasks.

use clap::{ArgGroup, Args};
use dispatch_state::{Status, TaskId};
use server::api::Selection;

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("which").required(true).multiple(true)))]
pub(crate) struct Options {
    /// These tasks
    #[arg(value_name = "ID", value_parser = task_id, group = "which")]
    #[arg(conflicts_with_all = ["group", "status", "all"])]
    ids: Vec<TaskId>,
    /// This group's tasks
    #[arg(long, value_name = "G", group = "which")]
    group: Option<String>,
    /// Tasks with this status; repeat it, or use commas
    #[arg(long, value_delimiter = ',', group = "which")]
    status: Vec<Status>,
    /// Every task
    #[arg(long, group = "which")]
    all: bool,
}

impl From<Options> for Selection {
    fn from(options: Options) -> Self {
        let all = options.all && options.group.is_none() && options.status.is_empty();
        Self { ids: options.ids, group: options.group, statuses: options.status, all }
    }
}

pub(super) fn task_id(text: &str) -> Result<TaskId, &'static str> {
    text.trim().parse().map_err(|_| "a task's id is a whole number, as `dogwatch list` shows")
}
