//! What is known of one run so far, folded from its events.

use std::collections::BTreeSet;

use dispatch_state::{Loop, MAX_TEXT_BYTES, Recap, Secrets};

use crate::event::{Category, Event, Fault};
use crate::heading::Heading;
use crate::loops::Calls;
use crate::usage::UsageMeter;

/// A session's id becomes an argument, and tools' ids are kept.
const MAX_ID_BYTES: usize = 128;
const MAX_OPEN_IDS: usize = 1024;
/// How much of the agent's last message, or of a program's complaints, is kept.
const MAX_EXCERPT_BYTES: usize = 900;

#[derive(Default)]
pub(crate) struct Turn {
    is_open: bool,
    session: Option<String>,
    /// The latest message, up to a little past the limit of an answer.
    message: String,
    /// Whether the next part of a message belongs to that one.
    is_speaking: bool,
    /// Whether a line that could not be read may have been the answer.
    has_gap: bool,
    tools: BTreeSet<String>,
    background: BTreeSet<String>,
    is_busy: bool,
    is_over_budget: bool,
    calls: Calls,
    is_retrying: bool,
    warnings: String,
    /// How many tool calls were not permitted, and the last of them.
    denied: (u64, String),
    hint: Fault,
    has_erred: bool,
    end: Option<Result<(), Fault>>,
    meter: UsageMeter,
    secrets: Secrets,
}

/// How a turn has come out.
pub(crate) enum Outcome {
    Answered(Option<String>),
    /// The answer, or the event that held it, was too long to read.
    Unreadable,
    Failed(Fault),
    /// The program ended in mid-turn. The fault holds whatever hints at why.
    BrokenOff(Fault),
    NeverOpened(Fault),
}

impl Turn {
    /// Creates a turn that masks these secrets in its faults and last words, but not in its answer.
    pub(crate) fn with_secrets(secrets: Secrets) -> Self {
        Self { secrets, ..Self::default() }
    }

    pub(crate) fn apply(&mut self, event: Event) {
        if matches!(event, Event::Message(_) | Event::MessagePart(_) | Event::ToolCalled { .. }) {
            // The model has answered, so whatever seemed to be the end was not.
            (self.end, self.hint) = (None, Fault::default());
            (self.has_erred, self.has_gap) = (false, false);
        }
        self.is_retrying &= !event.is_progress();
        match event {
            Event::SessionStarted(id) => {
                self.is_open = true;
                self.session = Some(id).filter(|id| is_fit_for_an_argument(id));
                self.end = None;
                self.warnings.clear();
            }
            Event::Message(text) if text.trim().is_empty() => {}
            Event::Message(text) => (self.message, self.is_speaking) = (text, false),
            Event::MessagePart(text) => {
                if !std::mem::replace(&mut self.is_speaking, true) {
                    self.message.clear();
                }
                if self.message.len() <= MAX_TEXT_BYTES {
                    self.message.push_str(&text);
                }
            }
            Event::MessageBegun => self.is_speaking = false,
            Event::ToolCalled { id, what, digest } => {
                self.calls.called(&id, &what, digest);
                self.is_speaking = false;
                open(&mut self.tools, id);
            }
            Event::ToolReturned { id, output, failed } => {
                self.calls.returned(&id, &output, failed);
                self.tools.remove(&id);
            }
            Event::BackgroundStarted(id) => open(&mut self.background, id),
            Event::BackgroundEnded { id, was_cut } => {
                // Before the turn's end, the model has stopped it on purpose, or hears of it.
                if self.background.remove(&id) && was_cut && matches!(self.end, Some(Ok(()))) {
                    self.end = Some(Err(Fault::of(Category::WorkCutShort, "")));
                }
            }
            Event::Busy(is_busy) => self.is_busy = is_busy,
            // It may now do on purpose what it did before.
            Event::Told(_) => self.calls = Calls::default(),
            Event::UsageReport(spent) => self.meter.count(spent),
            Event::Reasoning(_) | Event::Asked(_) | Event::OtherProgress => {}
            Event::Notice(text) => {
                let text = tail_of(&self.secrets.mask(&text));
                self.warnings = tail_of(&format!("{}\n{text}", self.warnings));
            }
            Event::Denied(call) => {
                self.denied = (self.denied.0 + 1, tail_of(&self.secrets.mask(&call)))
            }
            Event::Retrying(_) => self.is_retrying = true,
            Event::FailureHint(fault) => self.hint = fault.or(std::mem::take(&mut self.hint)),
            Event::ErrorUnlessAnswered(_) if self.is_speaking || self.has_erred => {}
            Event::Error(fault) | Event::ErrorUnlessAnswered(fault) => {
                (self.hint, self.has_erred) = (fault, true)
            }
            Event::Finished(_) if self.has_erred => self.end = Some(Err(self.hint.clone())),
            // A failure stands until the model is heard from again.
            Event::Finished(_) if matches!(self.end, Some(Err(_))) => {}
            Event::Finished(answer) => {
                if let Some(answer) = answer.filter(|answer| !answer.is_empty()) {
                    (self.message, self.has_gap) = (answer, false);
                }
                self.end = Some(Ok(()));
            }
            Event::Failed(fault) => {
                // A second one tells only of being ended for the first.
                let first = self.end.take().and_then(Result::err).unwrap_or_default();
                self.end = Some(Err(first.or(fault)));
            }
            Event::Overlong => self.has_gap = true,
        }
    }

    /// Whether it is using tools. Otherwise it starts up or talks to its model, and a program that
    /// spins or retries there uses CPU and I/O too.
    pub(crate) fn works_on_this_machine(&self) -> bool {
        self.is_open && !self.is_retrying && !self.waits_for_its_model()
    }

    pub(crate) fn waits_for_its_model(&self) -> bool {
        self.is_open && self.tools.is_empty() && self.background.is_empty()
    }

    pub(crate) fn has_final_word(&self) -> bool {
        let is_at_rest = self.background.is_empty() && !self.is_busy;
        self.is_over_budget || self.end.as_ref().is_some_and(|end| end.is_err() || is_at_rest)
    }

    /// Ends the turn if it has used what it may, and wants to go on.
    pub(crate) fn hold_to_its_budget(&mut self, heading: &Heading) {
        let used = self.meter.own_usage(heading.spent);
        let is_spent = heading.tokens_left.is_some_and(|left| used.tokens() >= left)
            || heading.cost_left.zip(used.cost_micros).is_some_and(|(left, cost)| cost >= left);
        self.is_over_budget |= is_spent && !self.tools.is_empty();
    }

    pub(crate) fn looping(&self) -> Option<(Loop, u64)> {
        let has_other_work = !self.background.is_empty() || self.tools.len() > 1;
        self.calls.looping(has_other_work).filter(|_| !self.has_final_word())
    }

    pub(crate) fn its_loop(&self) -> Option<(Loop, String)> {
        self.calls.describe()
    }

    pub(crate) fn has_ended_well(&self) -> bool {
        self.has_final_word() && matches!(self.end, Some(Ok(())))
    }

    pub(crate) fn recap(&self, heading: &Heading) -> Recap {
        let mut recap = Recap::default();
        recap.session = self.session.clone().filter(|_| !heading.is_aside);
        recap.usage = self.meter.own_usage(heading.spent);
        recap.last_words =
            Some(tail_of(&self.secrets.mask(&self.message))).filter(|words| !words.is_empty());
        recap
    }

    /// Says which tool calls were not permitted. A program reports success all the same.
    pub(crate) fn denials(&self) -> Option<String> {
        match &self.denied {
            (0, _) => None,
            (1, call) => Some(format!("a tool call was not permitted: {call}")),
            (count, call) => {
                Some(format!("{count} tool calls were not permitted; the last: {call}"))
            }
        }
    }

    pub(crate) fn outcome(self, has_exited_well: bool) -> Outcome {
        let warnings = Fault::with_message(self.warnings);
        let secrets = self.secrets;
        let masked = |fault: Fault| Fault { message: secrets.mask(&fault.message), ..fault };
        let hint = masked(self.hint).or(warnings);
        match self.end.map(|end| end.map_err(masked)) {
            _ if self.is_over_budget => Outcome::Failed(Fault::of(Category::TaskBudget, "")),
            Some(Ok(())) if !self.background.is_empty() => {
                Outcome::Failed(Fault::of(Category::WorkCutShort, ""))
            }
            Some(Ok(())) if self.has_gap => Outcome::Unreadable,
            None if self.has_gap && has_exited_well => Outcome::Unreadable,
            Some(Ok(())) => Outcome::Answered(Some(self.message).filter(|text| !text.is_empty())),
            Some(Err(fault)) if self.is_open => Outcome::Failed(fault.or(hint)),
            Some(Err(fault)) => Outcome::NeverOpened(fault.or(hint)),
            None if self.is_open => Outcome::BrokenOff(hint),
            None => Outcome::NeverOpened(hint),
        }
    }
}

/// The last of some text, marked if that is not all of it.
pub(crate) fn tail_of(text: &str) -> String {
    let text = text.trim();
    match text.len().saturating_sub(MAX_EXCERPT_BYTES) {
        0 => text.to_owned(),
        excess => format!("…{}", &text[text.ceil_char_boundary(excess)..]),
    }
}

fn open(ids: &mut BTreeSet<String>, id: String) {
    if ids.len() < MAX_OPEN_IDS && id.len() <= MAX_ID_BYTES {
        ids.insert(id);
    }
}

fn is_fit_for_an_argument(id: &str) -> bool {
    id.len() <= MAX_ID_BYTES
        && id.starts_with(|first: char| first.is_ascii_alphanumeric())
        && id.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}
