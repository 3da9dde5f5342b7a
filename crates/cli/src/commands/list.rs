//! `list`.

use std::num::NonZeroUsize;

use clap::Args;
use dispatch_state::{Status, TaskId};
use server::api::{Page, StatusList, Summary, Task, TaskQuery};

use super::selection::task_id;
use super::task_pages::{newest, walk};
use crate::client::{Call, Client};
use crate::error::{Exit, Result};
use crate::terminal::{self, JsonArray, Output, Table, counted, duration, folded};

const FIRST_PAGE: usize = 50;

#[derive(Args)]
pub(crate) struct Options {
    /// Only this group's tasks
    #[arg(long, value_name = "G")]
    group: Option<String>,
    /// Only tasks with this status; repeat it, or use commas
    #[arg(long, value_delimiter = ',')]
    status: Vec<Status>,
    /// Only this task's children
    #[arg(long, value_name = "ID", value_parser = task_id)]
    parent: Option<TaskId>,
    /// Only the newest N
    #[arg(long, value_name = "N", conflicts_with = "all")]
    limit: Option<NonZeroUsize>,
    /// Every task, as with --json, and not just the first page
    #[arg(long)]
    all: bool,
}

pub(super) async fn list(options: Options, client: &Client, output: Output) -> Result {
    let query = TaskQuery {
        group: options.group,
        parent: options.parent,
        status: StatusList(options.status),
        ..TaskQuery::default()
    };
    let limit = options.limit.map(NonZeroUsize::get);
    if output.json {
        return Exit::Fine.after(print_array(query, limit, client).await);
    }
    let (mut tasks, more) = match limit.or(options.all.then_some(usize::MAX)) {
        Some(limit) => newest(query, limit, client).await?,
        None => first_page(query, client).await?,
    };
    tasks.sort_by_key(|task| task.id);
    if tasks.is_empty() {
        terminal::note("no tasks");
        return Ok(Exit::Fine);
    }
    output.show(&tasks, |tasks| table(tasks).to_string())?;
    if more {
        let shown = counted(tasks.len() as u64, "task");
        terminal::note(format_args!(
            "{shown} shown; there are more: use --all, --status or --group"
        ));
    }
    Ok(Exit::Fine)
}

/// Fills one page with what matters most: what runs, what needs a person, the head of the queue,
/// and what ended last.
async fn first_page(mut query: TaskQuery, client: &Client) -> Result<(Vec<Summary>, bool)> {
    let asked = std::mem::take(&mut query.status.0);
    let (mut tasks, mut more) = (Vec::new(), false);
    for tier in [
        &[Status::InProgress][..],
        &[Status::Review, Status::Blocked],
        &[Status::Todo],
        &[Status::Done, Status::Cancelled, Status::Skipped],
    ] {
        let wanted = tier.iter().filter(|status| asked.is_empty() || asked.contains(status));
        query.status = StatusList(wanted.copied().collect());
        if !query.status.0.is_empty() && !more {
            (query.newest_first, query.limit) =
                (tier != [Status::Todo], Some(FIRST_PAGE - tasks.len()));
            let page: Page<Summary> = client.ask(Call::query("/summaries", &query)?).await?;
            tasks.extend(page.items);
            more = page.more;
        }
    }
    // A task that moved on between two requests is in both answers, and the later is right.
    tasks.reverse();
    tasks.sort_by_key(|task| task.id);
    tasks.dedup_by_key(|task| task.id);
    Ok((tasks, more))
}

/// Oldest first, and page by page, so that a million tasks need no more memory than a thousand.
async fn print_array(mut query: TaskQuery, limit: Option<usize>, client: &Client) -> Result<()> {
    if let Some(limit) = limit {
        let (newest, _) = newest(query.clone(), limit, client).await?;
        query.beyond = newest.last().map(|oldest| TaskId::new(oldest.id.get() - 1));
    }
    let mut array = JsonArray::default();
    walk("/tasks", query, limit.unwrap_or(usize::MAX), client, |task: Task| {
        terminal::write(array.item(&task)?.as_bytes()).map(|()| task.id)
    })
    .await?;
    terminal::write(array.end().as_bytes())
}

fn table(tasks: &[Summary]) -> Table {
    let mut table =
        Table::new(&["ID", "STATUS", "PARENT", "GROUP", "RUNS", "TIME", "DIFF", "WORK", "TITLE"]);
    for task in tasks {
        let work = task.work.as_ref();
        table.row([
            task.id.to_string(),
            task.status.to_string(),
            task.parent.map(|parent| parent.to_string()).unwrap_or_default(),
            task.group.clone().unwrap_or_default(),
            task.attempts.to_string(),
            task.time.map(|time| duration(time.get())).unwrap_or_default(),
            work.and_then(super::standing::size).unwrap_or_default(),
            work.map(|work| work.place.message.replace('`', "")).unwrap_or_default(),
            match (
                task.reason.as_ref().filter(|_| task.status == Status::Blocked),
                work.and_then(|it| it.answer.as_ref()),
            ) {
                (Some(reason), _) => format!("{} ({})", task.title, folded(&reason.message)),
                (None, Some(answer)) => format!("{}: \"{answer}\"", task.title),
                (None, None) => task.title.clone(),
            },
        ]);
    }
    table
}
