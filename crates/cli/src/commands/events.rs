//! `events`.

use clap::Args;
use dispatch_state::{EventId, TaskId};
use server::api::{Event, EventQuery, MAX_PAGE, Page};

use super::selection::task_id;
use crate::client::{Call, Client, EventStream};
use crate::error::{Exit, Result};
use crate::terminal::{self, JsonArray, Output, folded, inert, local_time};

/// How much of the whole history is shown unasked.
const RECENT: u64 = 100;

#[derive(Args)]
pub(crate) struct Options {
    /// Only this task's events [default: the latest 100 of any task; with --json, all]
    #[arg(value_parser = task_id)]
    id: Option<TaskId>,
    /// Go on printing events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Start after the event with this id; 0 gives the whole history
    #[arg(long, value_name = "N")]
    after: Option<EventId>,
}

pub(super) async fn events(options: Options, client: &Client, output: Output) -> Result {
    let mut query = EventQuery { task: options.id, after: options.after, limit: Some(MAX_PAGE) };
    if query.task.is_none() && query.after.is_none() && !output.json {
        let overview = client.overview().await?;
        let skipped = overview.last_event.get().saturating_sub(RECENT);
        query.after = Some(EventId::new(skipped));
        if skipped > 0 {
            terminal::note(format_args!("the latest {RECENT} events; `--after 0` gives them all"));
        }
    }
    if options.follow {
        client.follow().await?;
        let mut stream = EventStream::new(client, query);
        loop {
            stream.next().await?.iter().try_for_each(|event| output.show(event, line))?;
        }
    }
    Exit::Fine.after(history(query, client, output).await)
}

/// With `--json`, one array.
async fn history(mut query: EventQuery, client: &Client, output: Output) -> Result<()> {
    let mut array = JsonArray::default();
    loop {
        let page: Page<Event> = client.ask(Call::query("/events", &query)?).await?;
        let mut text = String::new();
        for event in &page.items {
            query.after = Some(event.id);
            if output.json {
                text.push_str(&array.item(event)?);
            } else {
                text.extend([&line(event), "\n"]);
            }
        }
        if output.json && !page.more {
            text.push_str(array.end());
        }
        terminal::write(text.as_bytes())?;
        if !page.more {
            return Ok(());
        }
    }
}

fn line(event: &Event) -> String {
    let task = event.task.map(|task| format!("task {task}")).unwrap_or_default();
    format!("{}  {task:9}  {}", local_time(event.at), inert(&folded(&event.message)))
}
