//! Finds an agent's loops in its tool calls and their results.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use dispatch_state::Loop;

const LONGEST_CYCLE: usize = 4;
/// How often one call comes again before it is a loop. A longer cycle must come again twice.
const REPEATS_OF_ONE_CALL: usize = 3;
/// How many different calls in a row must meet one error. Shorter errors, such as "Exit code 1", say nothing.
const SAME_ERRORS: usize = 6;
const SHORTEST_ERROR: usize = 16;
const MAX_OPEN_CALLS: usize = 64;
const MAX_WHAT_BYTES: usize = 200;
/// A call with one of these words waits for something.
const WORDS_OF_WAITING: [&str; 9] = [
    "sleep",
    "wait",
    "watch",
    "poll",
    "monitor",
    "taskoutput",
    "bashoutput",
    "heartbeat",
    "person",
];

#[derive(Default)]
pub(crate) struct Calls {
    open: BTreeMap<String, Call>,
    /// The latest that have returned, newest first.
    recent: VecDeque<Call>,
    /// For each length of a cycle, how many calls in a row were as the one that far before them.
    echoes: [usize; LONGEST_CYCLE],
    same_errors: usize,
}

struct Call {
    what: String,
    arguments: Option<u64>,
    is_a_wait: bool,
    result: u64,
}

impl Calls {
    pub(crate) fn called(&mut self, id: &str, what: &str, arguments: Option<u64>) {
        // At once, since a call that breaks the loop may take long.
        for (echoes, earlier) in self.echoes.iter_mut().zip(&self.recent) {
            if self.open.is_empty() && (arguments.is_none() || earlier.arguments != arguments) {
                *echoes = 0;
            }
        }
        let lower = what.to_lowercase();
        let is_a_wait = lower
            .split(|it: char| !it.is_alphanumeric())
            .any(|word| WORDS_OF_WAITING.contains(&word));
        let what = what.lines().next().unwrap_or_default();
        let what = what[..what.floor_char_boundary(MAX_WHAT_BYTES)].to_owned();
        if self.open.len() < MAX_OPEN_CALLS {
            self.open.insert(
                id[..id.floor_char_boundary(MAX_WHAT_BYTES)].into(),
                Call { what, arguments, is_a_wait, result: 0 },
            );
        }
    }

    pub(crate) fn returned(&mut self, id: &str, output: &str, failed: bool) {
        let Some(mut call) = self.open.remove(&id[..id.floor_char_boundary(MAX_WHAT_BYTES)]) else {
            return;
        };
        call.result = digest_of_result(output, failed);
        for (echoes, earlier) in self.echoes.iter_mut().zip(&self.recent) {
            let is_the_same = call.arguments.is_some()
                && (earlier.arguments, earlier.result) == (call.arguments, call.result);
            *echoes = if is_the_same { *echoes + 1 } else { 0 };
        }
        self.same_errors = match self.recent.front().is_some_and(|last| last.result == call.result)
        {
            _ if !failed || output.trim().len() < SHORTEST_ERROR => 0,
            true => self.same_errors + 1,
            false => 1,
        };
        self.recent.truncate(LONGEST_CYCLE - 1);
        self.recent.push_front(call);
    }

    /// The loop, and a count that grows with each call in it. It is only a wait if other work goes on meanwhile.
    pub(crate) fn looping(&self, has_other_work: bool) -> Option<(Loop, u64)> {
        let (pattern, length, count) = self.pattern()?;
        let waits = has_other_work || self.recent.iter().take(length).any(|call| call.is_a_wait);
        Some((if waits { Loop::Polling } else { pattern }, count as u64))
    }

    /// Says what the agent keeps doing, and lists the calls, oldest first.
    pub(crate) fn describe(&self) -> Option<(Loop, String)> {
        let (pattern, length, _) = self.pattern()?;
        let calls =
            Vec::from_iter(self.recent.iter().take(length).rev().map(|call| call.what.as_str()));
        Some((pattern, calls.join("\n")))
    }

    fn pattern(&self) -> Option<(Loop, usize, usize)> {
        let cycle = (1..)
            .zip(self.echoes)
            .find(|(length, echoes)| *echoes >= REPEATS_OF_ONE_CALL.max(2 * length));
        let cycle = cycle.map(|(length, echoes)| (Loop::Cycle(length as u8), length, echoes));
        cycle.or((self.same_errors >= SAME_ERRORS).then_some((
            Loop::SameError,
            LONGEST_CYCLE,
            self.same_errors,
        )))
    }
}

/// Leaves out how long something took and the time of day, which differ even when nothing else does.
fn digest_of_result(output: &str, failed: bool) -> u64 {
    let is_a_time = |word: &&str| {
        let word = word.trim_matches(|it: char| !it.is_alphanumeric());
        let number = word
            .strip_suffix("ms")
            .or(word.strip_suffix('s'))
            .or(Some(word).filter(|it| it.matches(':').count() == 2));
        number.is_some_and(|it| {
            it.starts_with(|first: char| first.is_ascii_digit())
                && it.chars().all(|it| it.is_ascii_digit() || ".:".contains(it))
        })
    };
    let mut hasher = DefaultHasher::new();
    failed.hash(&mut hasher);
    output
        .split_whitespace()
        .filter(|word| !is_a_time(word))
        .for_each(|word| word.hash(&mut hasher));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each call is its words, and its output. An output that starts with `!` is an error.
    fn pattern(round: &[(&str, &str)], rounds: usize) -> Option<Loop> {
        let mut calls = Calls::default();
        for (number, (what, output)) in round.iter().cycle().take(round.len() * rounds).enumerate()
        {
            let [what, output] = [what, output].map(|text| text.replace('#', &number.to_string()));
            calls.called("id", &what, Some(digest_of_result(&what, false)));
            calls.returned("id", &output, output.starts_with('!'));
        }
        calls.looping(false).map(|(pattern, _)| pattern)
    }

    #[test]
    fn only_calls_that_bring_nothing_new_are_a_loop() {
        for (round, rounds, found) in [
            (&[("ls", "a")][..], 3, None),
            (&[("ls", "a")], 4, Some(Loop::Cycle(1))),
            (&[("make", "!failed in 0.#s at 06:00:0#")], 4, Some(Loop::Cycle(1))),
            (&[("add x", "ok"), ("make", "!no"), ("drop x", "ok")], 3, Some(Loop::Cycle(3))),
            (&[("try #", "!permission denied here")], 6, Some(Loop::SameError)),
            (&[("grep #", "!Exit code 1")], 50, None),
            (&[("edit #", "ok"), ("make", "!the same test fails")], 50, None),
            (&[("tail log", "line #")], 50, None),
            (&[("sleep 30", ""), ("tail log", "building")], 50, Some(Loop::Polling)),
        ] {
            assert_eq!(pattern(round, rounds), found, "{round:?}");
        }
    }
}
