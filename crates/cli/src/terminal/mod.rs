//! Everything that is printed. Results go to standard output; notes and progress to standard error.

mod live_line;
mod pace;
mod questions;
mod table;
mod text;

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use server::api::{ErrorBody, Problem};

pub(crate) use live_line::LiveLine;
pub(crate) use pace::Pace;
pub(crate) use questions::{ask, can_ask};
pub(crate) use table::{Table, fields};
pub(crate) use text::{counted, duration, folded, inert, inert_lines, local_time, took, unfolded};

use crate::error::{Error, Exit, Result};

/// Prints results, for people or as JSON.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self { json }
    }

    /// Prints `value` as one line of JSON, or else the text that `for_people` makes of it.
    pub(crate) fn show<T: Serialize>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let mut text = if self.json { json(value)? } else { for_people(value) };
        if !text.is_empty() {
            text.push('\n');
        }
        write(text.as_bytes())
    }

    /// Prints `value` as one line of JSON, and nothing for people.
    pub(crate) fn show_if_json<T: Serialize>(self, value: &T) -> Result<()> {
        self.show(value, |_| String::new())
    }

    /// Tells of an error on standard error, and gives the exit that it calls for.
    pub(crate) fn report(self, error: &Error) -> Exit {
        match error {
            Error::ReaderLeft => {}
            _ if self.json => {
                let body = json(&ErrorBody::new(error.code(), error.to_string()));
                let _ = writeln!(io::stderr(), "{}", body.unwrap_or_default());
            }
            _ if error.code() == Problem::BAD_WORKFLOW => passage(&error.to_string()),
            _ => note(error),
        }
        error.exit()
    }
}

/// Formats a JSON array one item at a time, so that a long one is never held in memory.
#[derive(Default)]
pub(crate) struct JsonArray {
    has_items: bool,
}

impl JsonArray {
    /// The text that adds this item.
    pub(crate) fn item(&mut self, item: &impl Serialize) -> Result<String> {
        let before = if std::mem::replace(&mut self.has_items, true) { ",\n" } else { "[" };
        Ok(format!("{before}{}", json(item)?))
    }

    /// The text that closes the array.
    pub(crate) fn end(&self) -> &'static str {
        if self.has_items { "]\n" } else { "[]\n" }
    }
}

/// Writes to standard output at once.
pub(crate) fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(Error::from_output)
}

/// One line on standard error. If nobody reads that, there is nobody to tell.
pub(crate) fn note(message: impl Display) {
    let line = format!("dogwatch: {}\n", inert(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Several lines on standard error, with nothing before them, so that an editor finds `file:line`.
pub(crate) fn passage(text: &str) {
    let _ = io::stderr().write_all((inert_lines(text) + "\n").as_bytes());
}

pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::cannot("write JSON"))
}
