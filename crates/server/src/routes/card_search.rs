//! Finds the tasks for a page of cards.
//!
//! No index holds titles or depths, since every write would pay for it. Such a search reads rows,
//! and hands its place back to the client after a bounded number.

use std::cmp::Reverse;

use dispatch_state::{Filter, Snapshot, StateError, Task, TaskId, View};
use runtime::Payload;

use super::echoes::is_an_echo;
use super::page_size;
use crate::api::{CardQuery, MAX_CARDS};

/// How many rows one request looks at.
const MAX_ROWS_SEARCHED: usize = 10_000;
/// How many rows are read to sort them. An open board does that with each refresh.
const MAX_ROWS_SORTED: u64 = 5000;

/// The rows of one page, and where the next begins.
pub(super) fn select(
    view: &Snapshot,
    query: &CardQuery,
) -> Result<(Vec<Task>, Option<TaskId>), StateError> {
    query.parent.map(|parent| view.task(parent)).transpose()?;
    let size = page_size(query.limit).clamp(1, MAX_CARDS);
    let search = Search::parse(query.search.as_deref().unwrap_or_default());
    let (mut rows, mut place, mut searched) = (Vec::new(), query.beyond, 0);
    // Most pages are filled by their first candidates, so few are fetched at first.
    for batch in [size + 1, MAX_ROWS_SEARCHED] {
        let ids = candidates(view, query, &search, place, batch)?;
        for id in &ids {
            if rows.len() == size || searched == MAX_ROWS_SEARCHED {
                return Ok((rows, place));
            }
            let row = view.task(*id)?;
            if admits(view, query, &row)? && search.finds(view, &row)? {
                rows.push(row);
            }
            (place, searched) = (Some(*id), searched + 1);
        }
        if ids.len() < batch {
            break;
        }
    }
    Ok((rows, None))
}

/// The next ids from the narrowest index that covers the query.
fn candidates(
    view: &Snapshot,
    query: &CardQuery,
    search: &Search,
    beyond: Option<TaskId>,
    limit: usize,
) -> Result<Vec<TaskId>, StateError> {
    let mut ids = match (search, query.alert) {
        (Search::Only(id), _) => Vec::from_iter(view.task_if_kept(*id)?.map(|task| task.id)),
        (_, Some(true)) => view.alerts()?.into_iter().map(|alert| alert.task).collect(),
        _ => {
            let mut filter = Filter::new().statuses(&query.status.0);
            filter = match (query.parent, &query.group) {
                (Some(parent), _) => filter.parent(parent),
                (None, group) => group.iter().fold(filter, Filter::group),
            };
            if query.by_priority
                && let Some(ids) = by_priority(view, query, &filter, beyond)?
            {
                return Ok(ids.into_iter().take(limit).collect());
            }
            filter = beyond.into_iter().fold(filter.limit(limit), Filter::beyond);
            return view.task_ids(&if query.newest_first { filter.newest_first() } else { filter });
        }
    };
    if query.newest_first {
        ids.reverse();
    }
    ids.retain(|id| {
        beyond.is_none_or(|last| if query.newest_first { *id < last } else { *id > last })
    });
    ids.truncate(limit);
    Ok(ids)
}

/// Sorts the tasks that follow `beyond`, unless there are too many to read at once.
fn by_priority(
    view: &Snapshot,
    query: &CardQuery,
    filter: &Filter,
    beyond: Option<TaskId>,
) -> Result<Option<Vec<TaskId>>, StateError> {
    let counts = match (query.parent, &query.group) {
        (Some(parent), _) => view.child_counts(parent)?,
        (None, Some(group)) => view.group_counts(group)?,
        (None, None) => view.counts(),
    };
    let of_statuses = query.status.0.iter().map(|status| counts.of(*status)).reduce(|a, b| a + b);
    if of_statuses.unwrap_or(counts.total()) > MAX_ROWS_SORTED {
        return Ok(None);
    }
    let rank = |task: &Task| (Reverse(task.priority), task.id);
    let last = beyond.map(|id| view.task_if_kept(id)).transpose()?.flatten().map(|it| rank(&it));
    let mut ranks = Vec::from_iter(view.tasks(filter)?.iter().map(rank));
    ranks.retain(|rank| Some(*rank) > last);
    ranks.sort_unstable();
    Ok(Some(ranks.into_iter().map(|(_, id)| id).collect()))
}

fn admits(view: &Snapshot, query: &CardQuery, row: &Task) -> Result<bool, StateError> {
    let fits = (query.status.0.is_empty() || query.status.0.contains(&row.status))
        && (query.group.is_none() || query.group == row.group)
        && (query.parent.is_none() || query.parent == row.parent)
        && (!query.top_level || row.parent.is_none())
        && !(query.incidents && is_an_echo(view, row)?);
    match query.alert {
        Some(wanted) if fits => Ok(view.alert(row)?.is_some() == wanted),
        _ => Ok(fits),
    }
}

enum Search {
    Anything,
    Only(TaskId),
    /// In lower case, and as an id if they are one.
    Words(Vec<String>, Option<TaskId>),
}

impl Search {
    fn parse(text: &str) -> Self {
        let text = text.trim();
        match text.strip_prefix('#').and_then(|digits| digits.parse().ok()) {
            Some(id) => Self::Only(id),
            None if text.is_empty() => Self::Anything,
            None => Self::Words(
                text.split_whitespace().map(str::to_lowercase).collect(),
                text.parse().ok(),
            ),
        }
    }

    fn finds(&self, view: &Snapshot, row: &Task) -> Result<bool, StateError> {
        let words = match self {
            Self::Anything => return Ok(true),
            Self::Only(id) => return Ok(*id == row.id),
            Self::Words(_, id) if *id == Some(row.id) => return Ok(true),
            Self::Words(words, _) => words,
        };
        let title = row.title.to_lowercase();
        let mut missing = words.iter().filter(|word| !title.contains(*word)).peekable();
        if missing.peek().is_none() {
            return Ok(true);
        }
        let work = match Payload::of(view, row)? {
            Some(Payload::Prompt(prompt)) => prompt.text,
            Some(Payload::Command(command)) => {
                // The words before a shell's text are the same for all.
                let start = if command.shell_text.is_some() {
                    command.argv.len().saturating_sub(1)
                } else {
                    0
                };
                let words = command.argv[start..].iter().map(|it| it.as_os_str().to_string_lossy());
                Vec::from_iter(words).join(" ")
            }
            _ => return Ok(false),
        };
        let work = work.to_lowercase();
        Ok(missing.all(|word| work.contains(word)))
    }
}
