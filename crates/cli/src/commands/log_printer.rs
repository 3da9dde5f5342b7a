//! Printing a log: whole or its end, as bytes or as JSON.

use dispatch_state::TaskId;
use serde_json::json;

use crate::client::Piece;
use crate::error::Result;
use crate::terminal::{self, Output};

/// Prints a log's own bytes, or its text in JSON.
pub(super) struct Printer {
    task: TaskId,
    output: Output,
    /// Whether the JSON is one object, and not one for each piece.
    whole: bool,
    /// Whether the start of that one object has been printed.
    has_begun: bool,
    pub(super) attempt: Option<u32>,
    pub(super) is_mid_line: bool,
    /// While it is set, only this many last lines are held, and nothing is printed.
    tail: Option<usize>,
    held: Vec<u8>,
}

impl Printer {
    pub(super) fn new(task: TaskId, output: Output, whole: bool, tail: Option<usize>) -> Self {
        let (attempt, held) = (None, Vec::new());
        Self { task, output, whole, has_begun: false, attempt, is_mid_line: false, tail, held }
    }

    pub(super) fn print(&mut self, piece: &Piece) -> Result<()> {
        self.attempt = Some(piece.attempt);
        self.held.extend_from_slice(&piece.chunk.bytes);
        let Some(lines) = self.tail else { return self.print_held(piece.complete) };
        let kept =
            self.held.split_inclusive(|byte| *byte == b'\n').rev().take(lines).map(<[u8]>::len);
        self.held.drain(..self.held.len() - kept.sum::<usize>());
        Ok(())
    }

    /// Prints the last lines so far, and from now on all that comes.
    pub(super) fn release_tail(&mut self) -> Result<()> {
        self.tail.take().map_or(Ok(()), |_| self.print_held(false))
    }

    fn print_held(&mut self, is_complete: bool) -> Result<()> {
        if !self.output.json {
            self.is_mid_line = self.held.last().map_or(self.is_mid_line, |last| *last != b'\n');
            return terminal::write(&std::mem::take(&mut self.held));
        }
        // A piece may end in the middle of a character, whose rest is in the next.
        let unfinished = self.held.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        match self.held.len() - if is_complete { 0 } else { unfinished } {
            0 => Ok(()),
            ready => self.print_json(ready),
        }
    }

    pub(super) fn finish(mut self) -> Result<()> {
        if self.output.json && (self.whole || !self.held.is_empty()) {
            self.print_json(self.held.len())?;
        }
        if self.has_begun { terminal::write(b"\"}\n") } else { Ok(()) }
    }

    fn print_json(&mut self, length: usize) -> Result<()> {
        let bytes: Vec<u8> = self.held.drain(..length).collect();
        let text = String::from_utf8_lossy(&bytes);
        if self.whole {
            if !std::mem::replace(&mut self.has_begun, true) {
                let (attempt, task) = (json!(self.attempt), self.task);
                terminal::write(
                    format!(r#"{{"attempt":{attempt},"task":{task},"text":""#).as_bytes(),
                )?;
            }
            let quoted = terminal::json(&text)?;
            return terminal::write(&quoted.as_bytes()[1..quoted.len() - 1]);
        }
        let object = json!({ "task": self.task, "attempt": self.attempt, "text": text });
        self.output.show_if_json(&object)
    }
}
