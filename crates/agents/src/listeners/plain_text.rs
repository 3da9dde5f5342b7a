//! The listener for a program whose standard output is its answer.

use dispatch_state::{Failure, FailureKind, MAX_TEXT_BYTES, Recap, Secrets};
use runtime::{Conclusion, Ending, Heard, Listener, Stream};

use crate::reset;
use crate::turn::tail_of;

/// `EX_TEMPFAIL` in sysexits.h.
const USAGE_LIMIT: i32 = 75;
const RETRY_AFTER: &str = "retry-after:";
const MAX_TAIL_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct PlainText {
    /// Up to one byte past the limit, which is enough to be refused.
    answer: Vec<u8>,
    output_tail: Vec<u8>,
    error_tail: Vec<u8>,
    secrets: Secrets,
}

impl PlainText {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self { secrets, ..Self::default() }
    }
}

impl Listener for PlainText {
    fn hear(&mut self, stream: Stream, bytes: &[u8], log: &mut Vec<u8>) -> Heard {
        let tail = match stream {
            Stream::Output => {
                self.answer.extend(bytes.iter().take(MAX_TEXT_BYTES + 1 - self.answer.len()));
                &mut self.output_tail
            }
            Stream::Error => &mut self.error_tail,
        };
        tail.extend_from_slice(bytes);
        tail.drain(..tail.len().saturating_sub(MAX_TAIL_BYTES));
        log.extend_from_slice(bytes);
        Heard::Progress
    }

    fn conclude(self: Box<Self>, ending: &Ending, _: &mut Vec<u8>) -> Conclusion {
        let [answer, output, error] = [&self.answer, &self.output_tail, &self.error_tail]
            .map(|bytes| String::from_utf8_lossy(bytes));
        let result = match ending.code {
            Some(0) => Ok(Some(answer.into_owned()).filter(|answer| !answer.is_empty())),
            Some(USAGE_LIMIT) => Err(limit(output.lines().chain(error.lines()))),
            _ => Err(Failure::new(FailureKind::Failed, &ending.description)),
        };
        let mut recap = Recap::default();
        recap.last_words = Some(tail_of(&self.secrets.mask(&output)))
            .filter(|words| !words.is_empty() && ending.code != Some(USAGE_LIMIT));
        Conclusion::new(result, recap)
    }
}

fn limit<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> Failure {
    let failure = |rest: &str| {
        Failure::new(
            FailureKind::RateLimited,
            format!("met a usage limit, and exited with status {USAGE_LIMIT}{rest}"),
        )
    };
    let value = lines.rev().find_map(|line| {
        let (name, value) = line.trim().split_at_checked(RETRY_AFTER.len())?;
        name.eq_ignore_ascii_case(RETRY_AFTER).then_some(value.trim())
    });
    match value.map(|value| reset::in_retry_after(value, jiff::Timestamp::now())) {
        Some(Some(reset)) => failure("").resetting_at(reset),
        Some(None) => failure("; its `Retry-After` is neither whole seconds nor an RFC 3339 time"),
        None => failure(""),
    }
}
