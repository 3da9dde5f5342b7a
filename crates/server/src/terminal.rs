//! Reads a log as a terminal would, and gives its text with the few commands that a page acts on.
//!
//! Every other sequence is dropped, so nothing that a program prints can set a title, make a link or
//! reach the clipboard.

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};
use serde::Serialize;

/// The last letters of the sequences that are kept: moves within the text, erasing, and style.
const COMMANDS: &[u8] = b"ABCDEFGJKmsu";
/// A sequence that is still open after this many bytes is not waited for.
const MAX_OPEN_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(crate) enum Part {
    /// It may hold newlines, returns, tabs and backspaces.
    Text(String),
    Command(char, Vec<u16>),
}

/// Parses a piece of a log. Also gives the number of bytes at its end that only begin a letter or a
/// sequence, and belong to the next piece.
pub(crate) fn parse(bytes: &[u8]) -> (Vec<Part>, usize) {
    let (mut reading, mut parser) = (Reading::default(), Parser::<DefaultCharAccumulator>::new());
    let mut chunks = bytes.utf8_chunks().peekable();
    while let Some(chunk) = chunks.next() {
        for byte in chunk.valid().bytes() {
            reading.open += 1;
            // A sequence that is never closed would otherwise swallow the rest of the log.
            if byte == b'\n' {
                parser = Parser::default();
            }
            parser.advance(&mut reading, byte);
        }
        // The parser would drop the letter after a bad byte. Those at the very end may yet become a letter.
        reading.open += chunk.invalid().len();
        if chunks.peek().is_some() {
            "\u{fffd}".bytes().for_each(|byte| parser.advance(&mut reading, byte));
        }
    }
    (reading.parts, if reading.open < MAX_OPEN_BYTES { reading.open } else { 0 })
}

#[derive(Default)]
struct Reading {
    parts: Vec<Part>,
    /// The bytes since the last whole letter or sequence.
    open: usize,
}

impl Perform for Reading {
    fn print(&mut self, letter: char) {
        self.open = 0;
        match self.parts.last_mut() {
            Some(Part::Text(text)) => text.push(letter),
            _ => self.parts.push(Part::Text(letter.into())),
        }
    }

    fn execute(&mut self, byte: u8) {
        self.open = 0;
        if b"\n\r\t\x08".contains(&byte) {
            self.print(byte.into());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], is_overlong: bool, last: u8) {
        self.open = 0;
        if COMMANDS.contains(&last) && marks.is_empty() && !is_overlong {
            self.parts.push(Part::Command(last.into(), params.iter().flat_map(numbers).collect()));
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, last: u8) {
        self.open = 0;
        // The older way to save the cursor's place, and to go back there.
        if let ([], b'7' | b'8') = (marks, last) {
            self.parts.push(Part::Command(if last == b'7' { 's' } else { 'u' }, Vec::new()));
        }
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], ends_with_a_bell: bool) {
        // Its other ending has a second byte, which is yet to come.
        if ends_with_a_bell {
            self.open = 0;
        }
    }
}

/// Gives a parameter with colons in the form that has semicolons. Only a colour keeps its details.
fn numbers(parameter: &[u16]) -> Vec<u16> {
    match *parameter {
        [layer @ (38 | 48 | 58), 2, _, red, green, blue] => vec![layer, 2, red, green, blue],
        [38 | 48 | 58, ..] => parameter.to_vec(),
        _ => parameter.iter().take(1).copied().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(bytes: &[u8]) -> String {
        serde_json::to_string(&parse(bytes).0).unwrap()
    }

    #[test]
    fn text_moves_and_style_are_kept_and_all_else_is_dropped() {
        assert_eq!(json(b"\x1b[1;31mred\r\x1b[2K\x07"), r#"[["m",[1,31]],"red\r",["K",[2]]]"#);
        assert_eq!(json(b"\x1b[38:2::1:2:3;4:3m"), r#"[["m",[38,2,1,2,3,4]]]"#);
        let hostile = b"a\x1b]0;title\x07b\x1b]8;;http://x\x1b\\c\x1b[?1049h\x1b[6n\x1bcd";
        assert_eq!(json(hostile), r#"["abcd"]"#);
    }

    #[test]
    fn a_byte_that_is_not_utf8_takes_no_letter_with_it() {
        assert_eq!(json(b"na\xefve \xe9chec"), "[\"na\u{fffd}ve \u{fffd}chec\"]");
    }

    #[test]
    fn a_sequence_that_is_never_closed_ends_with_its_line() {
        assert_eq!(json(b"a\x1b]0;open\nb\x1bPopen\nc"), r#"["a\nb\nc"]"#);
    }

    #[test]
    fn a_log_reads_the_same_wherever_it_is_parted() {
        let log = "\x1b[32m█é\x1b[0m\r\x1b]8;;x\x1b\\link\x1b]0;t\x07\n".as_bytes();
        let flat = |parts: Vec<Part>| {
            String::from_iter(parts.into_iter().map(|part| match part {
                Part::Text(text) => text,
                command => format!("{command:?}"),
            }))
        };
        for place in 0..log.len() {
            let (first, open) = parse(&log[..place]);
            let second = parse(&log[place - open..]).0;
            assert_eq!(flat(first) + &flat(second), flat(parse(log).0), "at byte {place}");
        }
    }
}
