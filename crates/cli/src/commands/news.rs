//! The events since a submission, which `run` reads while it follows the work.

use server::api::{Event, EventQuery, MAX_PAGE, Page, Receipt};

use crate::client::{Call, Client};
use crate::error::Result;
use crate::terminal::{LiveLine, folded};

/// The events that are worth a line of their own while a task runs.
const NOTABLE: &[&str] = &[
    "retry_scheduled",
    "run_superseded",
    "run_lost",
    "task_recovered",
    "alert_raised",
    "run_adopted",
];

/// Reads each event once. After a submission of many tasks, it reads the events of every task.
pub(super) struct News<'a> {
    client: &'a Client,
    query: EventQuery,
}

impl<'a> News<'a> {
    pub(super) fn since(receipt: &Receipt, client: &'a Client) -> Self {
        let query = EventQuery {
            task: (receipt.count == 1).then_some(receipt.id),
            after: Some(receipt.last_event),
            limit: Some(MAX_PAGE),
        };
        Self { client, query }
    }

    pub(super) async fn read(&mut self, mut each: impl FnMut(Event)) -> Result<()> {
        loop {
            let page: Page<Event> = self.client.ask(Call::query("/events", &self.query)?).await?;
            for event in page.items {
                self.query.after = Some(event.id);
                each(event);
            }
            if !page.more {
                return Ok(());
            }
        }
    }

    /// Prints a line for each new event that is notable.
    pub(super) async fn tell(&mut self, line: &LiveLine) -> Result<()> {
        self.read(|event| {
            if let Some(id) = event.task.filter(|_| NOTABLE.contains(&event.kind.as_str())) {
                line.note(format_args!("task {id}: {}", folded(&event.message)));
            }
        })
        .await
    }
}
