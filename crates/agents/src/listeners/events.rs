//! The listener for a program that prints a JSON event a line.

use dispatch_state::Secrets;
use runtime::{Conclusion, Ending, Heard, Listener, Stream};

use crate::heading::Heading;
use crate::lines::{Line, Lines};
use crate::turn::Turn;
use crate::{diagnosis, reset};

pub(super) struct Events {
    output: Lines,
    error: Lines,
    reader: Reader,
}

struct Reader {
    heading: Heading,
    has_logged: bool,
    turn: Turn,
}

impl Events {
    pub(super) fn new(heading: Heading, secrets: Secrets) -> Self {
        let reader = Reader { heading, has_logged: false, turn: Turn::with_secrets(secrets) };
        Self { output: Lines::default(), error: Lines::default(), reader }
    }
}

impl Listener for Events {
    fn hear(&mut self, stream: Stream, bytes: &[u8], log: &mut Vec<u8>) -> Heard {
        let lines = match stream {
            Stream::Output => &mut self.output,
            Stream::Error => &mut self.error,
        };
        let mut is_progress = false;
        lines.feed(bytes, |line| is_progress |= self.reader.read(stream, &line, log));
        if is_progress { Heard::Progress } else { Heard::Chatter }
    }

    fn trusts_activity(&self) -> bool {
        self.reader.turn.works_on_this_machine()
    }

    fn looping(&self) -> Option<(dispatch_state::Loop, u64)> {
        self.reader.turn.looping()
    }

    fn has_final_word(&self) -> bool {
        self.reader.turn.has_final_word()
    }

    fn must_not_be_warned(&self) -> bool {
        // A tool that is running still gets its time to clean up.
        self.reader.heading.program.description().forgets_its_turn_on_term
            && self.reader.turn.waits_for_its_model()
    }

    fn conclude(mut self: Box<Self>, ending: &Ending, log: &mut Vec<u8>) -> Conclusion {
        self.output.finish(|line| _ = self.reader.read(Stream::Output, &line, log));
        self.error.finish(|line| _ = self.reader.read(Stream::Error, &line, log));
        let Reader { heading, turn, .. } = self.reader;
        let (recap, denials) = (turn.recap(&heading), turn.denials());
        let now = jiff::Timestamp::now()
            .to_zoned_datetime(reset::time_zone(heading.time_zone.as_deref()));
        let outcome = turn.outcome(ending.code == Some(0));
        let mut conclusion =
            Conclusion::new(diagnosis::judge(outcome, &heading, ending, &now), recap);
        conclusion.notes.extend(denials);
        conclusion
    }
}

impl Reader {
    /// Only whole lines are logged, so one stream never tears a line of the other. True for progress.
    fn read(&mut self, stream: Stream, line: &Line<'_>, log: &mut Vec<u8>) -> bool {
        if !std::mem::replace(&mut self.has_logged, true) {
            log.extend(self.heading.to_json().bytes().chain([b'\n']));
        }
        log.extend_from_slice(line.bytes);
        if line.dropped > 0 {
            log.extend(format!("[dogwatch: {} bytes cut]", line.dropped).bytes());
        }
        log.push(b'\n');

        let events = match stream {
            Stream::Output => self.heading.program.events(line),
            Stream::Error => self.heading.program.text_events(line),
        };
        let is_progress = events.iter().any(|event| event.is_progress());
        events.into_iter().for_each(|event| self.turn.apply(event));
        self.turn.hold_to_its_budget(&self.heading);
        is_progress
    }
}
