//! The steps that a handler has recorded, for `show`.

use dispatch_state::TaskId;
use jiff::Timestamp;
use server::api::{MAX_PAGE, Page, RecordedStep, StepQuery};

use crate::client::{Call, Client};
use crate::error::Result;
use crate::terminal::{Table, folded, local_time};

const MAX_RESULT_SHOWN: usize = 60;

/// Reads a task's steps from this number on.
pub(super) async fn fetch(task: TaskId, from: u32, client: &Client) -> Result<Vec<RecordedStep>> {
    let mut steps = Vec::new();
    loop {
        let query = StepQuery { from: from + steps.len() as u32, limit: Some(MAX_PAGE) };
        let page: Page<_> =
            client.ask(Call::query(&format!("/tasks/{task}/steps"), &query)?).await?;
        let is_last = !page.more || page.items.is_empty();
        steps.extend(page.items);
        if is_last {
            return Ok(steps);
        }
    }
}

pub(super) fn table(steps: &[RecordedStep]) -> Table {
    let mut table = Table::new(&["STEP", "KIND", "RECORDED", "RESULT"]);
    for step in steps {
        let name = match step.count {
            0 => step.name.clone(),
            count => format!("{} ({})", step.name, count + 1),
        };
        table.row([name, step.kind.clone(), local_time(step.at), outcome(step)]);
    }
    table
}

fn outcome(step: &RecordedStep) -> String {
    let result = step.result.as_ref().map_or("", |result| result.get());
    let until = result.parse().ok().and_then(|millis| Timestamp::from_millisecond(millis).ok());
    match (&step.failure, step.kind.as_str(), step.task) {
        (Some(failure), ..) if step.void => format!("ended its run: {}", folded(&failure.message)),
        (Some(failure), ..) => format!("failed: {}", folded(&failure.message)),
        (None, "sleep", _) => format!("until {}", until.map(local_time).unwrap_or_default()),
        (None, "spawn" | "submit" | "ask" | "cancel", Some(task)) => format!("task {task}"),
        _ => match result.split_at(result.floor_char_boundary(MAX_RESULT_SHOWN)) {
            (whole, "") => whole.into(),
            (start, _) => format!("{start}…"),
        },
    }
}
