//! A line of progress that is redrawn in place, below whatever else is printed.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::text::inert;
use crate::error::Result;

/// Draws nothing unless standard error is a terminal, and leaves nothing behind.
pub(crate) struct LiveLine {
    bar: RefCell<Option<ProgressBar>>,
    began: Instant,
    /// Whether a log has stopped in the middle of a line, which a redraw would wipe out.
    mid_line: Cell<bool>,
}

impl LiveLine {
    pub(crate) fn new() -> Self {
        Self { bar: RefCell::new(None), began: Instant::now(), mid_line: Cell::new(false) }
    }

    pub(crate) fn is_visible(&self) -> bool {
        !ProgressDrawTarget::stderr().is_hidden()
    }

    /// Shows this message, after a bar of (finished, total) if there is one.
    pub(crate) fn draw(&self, message: &str, progress: Option<(u64, u64)>) {
        if self.mid_line.get() || !self.is_visible() {
            return;
        }
        let mut bar = self.bar.borrow_mut();
        let bar = bar.get_or_insert_with(|| {
            let template = match progress {
                Some(_) => "{spinner} {elapsed} {bar:24} {pos}/{len} {wide_msg}",
                None => "{spinner} {elapsed} {wide_msg}",
            };
            let style = ProgressStyle::default_spinner();
            ProgressBar::new(progress.map_or(0, |(_, total)| total))
                .with_style(style.clone().template(template).unwrap_or(style))
                .with_elapsed(self.began.elapsed())
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_message(inert(message));
        bar.set_position(progress.map_or(0, |(finished, _)| finished));
        bar.tick();
    }

    /// How many lines [`draw_lines`](Self::draw_lines) has room for.
    pub(crate) fn height(&self) -> usize {
        screen().0.saturating_sub(2).max(1)
    }

    /// Shows these lines, which must be inert, each cut to the terminal's width.
    pub(crate) fn draw_lines(&self, lines: &[String]) {
        let width = screen().1.saturating_sub(1);
        let cut = lines.iter().take(self.height()).map(|line| line.chars().take(width).collect());
        let mut bar = self.bar.borrow_mut();
        let bar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::default_spinner();
            ProgressBar::no_length()
                .with_style(style.clone().template("{msg}").unwrap_or(style))
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_message(cut.collect::<Vec<String>>().join("\n"));
    }

    /// Prints a note that stays.
    pub(crate) fn note(&self, message: impl Display) {
        self.end();
        super::note(message);
    }

    /// Makes way for text that starts on a line of its own.
    pub(crate) fn end(&self) {
        self.clear();
        if self.mid_line.replace(false) && self.is_visible() {
            let _ = std::io::stderr().write_all(b"\n");
        }
    }

    /// Prints a task's own output, as it is.
    pub(crate) fn log(&self, bytes: &[u8]) -> Result<()> {
        self.make_way_for(bytes, std::io::stdout().is_terminal());
        super::write(bytes)
    }

    /// Prints a task's own output on standard error, as it is.
    pub(crate) fn log_error(&self, bytes: &[u8]) {
        self.make_way_for(bytes, true);
        let _ = std::io::stderr().write_all(bytes);
    }

    fn make_way_for(&self, bytes: &[u8], is_shown: bool) {
        if let Some(last) = bytes.last() {
            self.clear();
            self.mid_line.set(*last != b'\n' && is_shown);
        }
    }

    pub(crate) fn clear(&self) {
        self.bar.take();
    }
}

/// Rows and columns.
fn screen() -> (usize, usize) {
    let size = rustix::termios::tcgetwinsize(std::io::stderr()).ok().filter(|size| size.ws_col > 0);
    size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()))
}
