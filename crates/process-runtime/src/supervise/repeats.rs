//! Tells output that says something new from output that only repeats itself.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};

/// A loop of more different lines than this counts as progress.
const MAX_LINES: usize = 64;
/// So much output at once is no idle loop.
const MAX_BYTES: usize = 4096;
/// In a line with one of these, a number that goes up is no progress.
const WORDS_OF_WAITING: [&str; 5] = ["attempt", "reconnect", "retry", "retries", "waiting"];

/// The digests of the latest different lines.
#[derive(Default)]
pub(super) struct RecentLines(VecDeque<u64>);

impl RecentLines {
    /// Notes some output. True if any line of it has not been seen lately.
    pub(super) fn is_new(&mut self, output: &[u8]) -> bool {
        if output.len() > MAX_BYTES {
            return true;
        }
        let mut is_new = false;
        for digest in String::from_utf8_lossy(output).split(['\n', '\r']).map(digest) {
            if !self.0.contains(&digest) {
                self.0.truncate(MAX_LINES - 1);
                self.0.push_front(digest);
                is_new = true;
            }
        }
        is_new
    }
}

/// Leaves out the digits of clock times, and all digits of a line that speaks of waiting.
fn digest(line: &str) -> u64 {
    let (line, mut hasher) = (line.to_ascii_lowercase(), DefaultHasher::new());
    let is_waiting = WORDS_OF_WAITING.iter().any(|word| line.contains(word));
    for word in line.split([' ', '"']) {
        let is_a_time = word.as_bytes().windows(7).any(|part| {
            part.iter()
                .enumerate()
                .all(|(at, it)| if at % 3 == 1 { *it == b':' } else { it.is_ascii_digit() })
        });
        let counts = |byte: &u8| !(byte.is_ascii_digit() && (is_waiting || is_a_time));
        word.bytes().filter(counts).for_each(|byte| hasher.write_u8(byte));
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clocks_and_counts_of_retries_are_no_news_and_other_numbers_are() {
        for (first, second, is_new) in [
            ("waiting\n", "waiting\n", false),
            (".", ".", false),
            ("2030-01-05T06:00:01Z no route\n", "2030-01-05T06:00:02Z no route\n", false),
            ("Reconnecting... 9/50\n", "Reconnecting... 10/50\n", false),
            ("06:00:01 epoch 3\n", "06:00:02 epoch 4\n", true),
            ("\r12%", "\r13%", true),
        ] {
            let mut recent = RecentLines::default();
            assert!(recent.is_new(first.as_bytes()));
            assert_eq!(recent.is_new(second.as_bytes()), is_new, "{second}");
        }
    }
}
