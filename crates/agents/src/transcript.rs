//! A run's log as people read it.

use std::fmt::Write;

use dispatch_state::TaskId;

use crate::event::Event;
use crate::heading::Heading;
use crate::log::Log;

/// Of a call, a tool's output or a warning, this many lines are shown from each end.
const EXCERPT_LINES: usize = 5;
const MAX_EXCERPT_LINE_BYTES: usize = 300;

/// Turns one run's log into readable text, piece by piece.
///
/// The JSON events of a [`Program`](crate::Program) become its messages and tool calls, as UTF-8
/// with control characters escaped. Any other log passes through unchanged.
///
/// ```
/// # let task = dispatch_state::TaskId::new(1);
/// let mut transcript = agents::Transcript::of(task);
/// assert_eq!(transcript.feed(b"plain output"), b"plain output");
/// assert!(transcript.finish().is_empty());
/// ```
pub struct Transcript {
    log: Log,
    renderer: Renderer,
}

impl Transcript {
    /// Creates a transcript for the log of one of this task's runs.
    pub fn of(task: TaskId) -> Self {
        Self { log: Log::of(task), renderer: Renderer::default() }
    }

    /// Takes the next bytes of the log, and returns the text to show for them.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let plain = self.log.feed(bytes, |heading, event| self.renderer.show(heading, event));
        [plain, std::mem::take(&mut self.renderer.text).into_bytes()].concat()
    }

    /// Ends the transcript, and returns any text that was still held back.
    pub fn finish(mut self) -> Vec<u8> {
        let plain = self.log.finish(|heading, event| self.renderer.show(heading, event));
        self.renderer.end_line();
        [plain, self.renderer.text.into_bytes()].concat()
    }
}

#[derive(Default)]
struct Renderer {
    text: String,
    is_in_a_line: bool,
    /// The latest message, if it came whole. A final answer often repeats it.
    said: String,
    /// The latest call, if nothing has been shown since. A call may be told again with its result.
    calling: Option<String>,
}

impl Renderer {
    fn show(&mut self, heading: Option<&Heading>, event: Event) {
        match event {
            Event::SessionStarted(session) => {
                let name = heading.map_or("", |heading| heading.program.name());
                let is_resumed = heading.is_some_and(|heading| heading.resumes.is_some());
                self.excerpt(
                    "-- ",
                    &format!(
                        "{name} session {session}{}",
                        if is_resumed { ", resumed" } else { "" }
                    ),
                );
            }
            Event::Finished(Some(answer)) if answer == self.said => self.excerpt("-- ", "finished"),
            Event::Finished(answer) => {
                self.message(answer.unwrap_or_default());
                self.excerpt("-- ", "finished");
            }
            Event::Message(text) => self.message(text),
            Event::MessagePart(text) => self.write(&text),
            Event::MessageBegun => self.end_line(),
            Event::Told(text) => self.excerpt("> ", &text),
            Event::Asked(text) => self.excerpt("? ", &text),
            Event::Reasoning(text) => self.excerpt("~ ", &text),
            Event::ToolCalled { id, .. } if self.calling.as_ref() == Some(&id) => {}
            Event::ToolCalled { id, what, .. } => {
                self.excerpt("$ ", &what);
                self.calling = Some(id);
            }
            Event::ToolReturned { output, failed, .. } => {
                self.excerpt("  | ", &without_escapes(&output));
                self.excerpt("  ", if failed { "(failed)" } else { "" });
            }
            Event::Notice(text) | Event::Retrying(text) => self.excerpt("! ", &text),
            Event::Denied(call) => self.excerpt("! ", &format!("not permitted: {call}")),
            Event::Error(fault) => self.excerpt("! ", &fault.message),
            Event::Failed(fault) => self.excerpt("-- ", &format!("failed: {}", fault.message)),
            Event::Overlong => self.excerpt("! ", "an event that is too long to show"),
            Event::BackgroundStarted(_)
            | Event::BackgroundEnded { .. }
            | Event::Busy(_)
            | Event::UsageReport(_)
            | Event::OtherProgress
            | Event::ErrorUnlessAnswered(_)
            | Event::FailureHint(_) => {}
        }
    }

    fn message(&mut self, text: String) {
        self.end_line();
        self.write(&text);
        self.end_line();
        self.said = text;
    }

    fn excerpt(&mut self, mark: &str, text: &str) {
        let text = text.trim_end();
        let hidden = EXCERPT_LINES..text.lines().count().saturating_sub(EXCERPT_LINES);
        for (number, line) in text.lines().enumerate() {
            let mut shown = String::from(mark);
            if !hidden.contains(&number) {
                let kept = line.floor_char_boundary(MAX_EXCERPT_LINE_BYTES);
                shown.extend([&line[..kept], if kept < line.len() { "…" } else { "" }]);
            } else if number == hidden.start {
                let _ = write!(shown, "… {} more", hidden.len());
            } else {
                continue;
            }
            self.end_line();
            self.write(&shown);
            self.write("\n");
        }
    }

    fn end_line(&mut self) {
        if self.is_in_a_line {
            self.write("\n");
        }
    }

    fn write(&mut self, text: &str) {
        for letter in text.replace("\r\n", "\n").chars() {
            let reorders = matches!(letter, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
            if letter.is_control() && !"\n\t".contains(letter) || reorders {
                self.text.extend(letter.escape_default());
            } else {
                self.text.push(letter);
            }
            (self.is_in_a_line, self.calling) = (letter != '\n', None);
        }
    }
}

/// Gives a tool's output without its colours, and only the last state of a progress bar.
fn without_escapes(output: &str) -> String {
    let last_state = |line: &str| {
        let mut states = line.rsplit('\r').map(|it| anstream::adapter::strip_str(it).to_string());
        states.find(|state| !state.is_empty()).unwrap_or_default()
    };
    Vec::from_iter(output.lines().map(last_state)).join("\n")
}
