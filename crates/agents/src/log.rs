//! Reads the events back out of a run's log.

use dispatch_state::{Recap, Secrets, TaskId};

use crate::event::Event;
use crate::heading::Heading;
use crate::lines::{Line, Lines};
use crate::turn::Turn;

/// Reads a recap out of a log, for a run that left no exit record.
pub(crate) struct LogReplay {
    log: Log,
    turn: Turn,
}

impl LogReplay {
    pub(crate) fn of(task: TaskId, secrets: Secrets) -> Self {
        Self { log: Log::of(task), turn: Turn::with_secrets(secrets) }
    }

    /// Whether more is worth reading.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> bool {
        self.log.feed(bytes, |_, event| self.turn.apply(event)).is_empty()
    }

    /// Whether the agent finished its turn, if the log is one of events.
    pub(crate) fn has_ended_well(&self) -> Option<bool> {
        self.log.heading.as_ref().map(|_| self.turn.has_ended_well())
    }

    pub(crate) fn its_loop(&self) -> Option<(dispatch_state::Loop, String)> {
        self.turn.its_loop()
    }

    pub(crate) fn recap(self) -> Option<Recap> {
        let mut recap = self.turn.recap(&self.log.heading?);
        // The ledger masks the task's secrets only later, and would not know one that was cut in two.
        if let Some(words) = recap.last_words.as_mut().filter(|words| words.starts_with('…')) {
            words.drain('…'.len_utf8()..words.find(char::is_whitespace).unwrap_or(words.len()));
        }
        Some(recap)
    }
}

/// Finds out from its first bytes whether a log holds events, and reads them.
pub(crate) struct Log {
    opening: String,
    /// The first bytes, for as long as they could be the start of a heading.
    undecided: Option<Vec<u8>>,
    /// Present if it began as a heading does.
    lines: Option<Lines>,
    heading: Option<Heading>,
}

impl Log {
    pub(crate) fn of(task: TaskId) -> Self {
        Self {
            opening: Heading::opening(task),
            undecided: Some(Vec::new()),
            lines: None,
            heading: None,
        }
    }

    /// Gives back the bytes of a log that holds no events.
    pub(crate) fn feed(
        &mut self,
        bytes: &[u8],
        mut take: impl FnMut(Option<&Heading>, Event),
    ) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        if let Some(held) = self.undecided.take() {
            bytes = [held, bytes].concat();
            if bytes.starts_with(self.opening.as_bytes()) {
                self.lines = Some(Lines::default());
            } else if self.opening.as_bytes().starts_with(&bytes) {
                self.undecided = Some(bytes);
                return Vec::new();
            }
        }
        let Some(lines) = &mut self.lines else { return bytes };
        lines.feed(&bytes, |line| read(&mut self.heading, &line, &mut take));
        Vec::new()
    }

    pub(crate) fn finish(mut self, take: impl FnMut(Option<&Heading>, Event)) -> Vec<u8> {
        if let Some(lines) = &mut self.lines {
            lines.finish(|line| read(&mut self.heading, &line, take));
        }
        self.undecided.unwrap_or_default()
    }
}

fn read(
    heading: &mut Option<Heading>,
    line: &Line<'_>,
    mut take: impl FnMut(Option<&Heading>, Event),
) {
    if let Some(heading) = heading {
        return heading
            .program
            .events(line)
            .into_iter()
            .for_each(|event| take(Some(heading), event));
    }
    match serde_json::from_slice(line.bytes) {
        Ok(first) => {
            let heading: &Heading = heading.insert(first);
            heading.told.iter().for_each(|note| take(Some(heading), Event::Told(note.clone())));
        }
        // A later version's, perhaps. Its lines are shown as they are.
        Err(_) => take(None, Event::Notice(String::from_utf8_lossy(line.bytes).into_owned())),
    }
}
