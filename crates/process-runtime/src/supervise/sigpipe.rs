//! Letting a pipe's reader leave early in a script that runs under `pipefail`.
//!
//! The writer then dies of SIGPIPE, which would fail `seq 1000000 | head -1` and send
//! `if seq 1000000 | grep -q 1` to its `else`. So each writer is run through a function that forgives
//! that death. The parser is not bash's own, so an insertion must do no harm where it is wrong: a
//! simple command only gains a first word, and nothing is put in a here-document. That word expands to
//! nothing in any other shell, such as one that is sent a function of the script's.

use std::borrow::Cow;

use tree_sitter::{Node, Parser};

use super::bash::BUILT_IN;

/// `read -t 0` succeeds on a pipe's writing end once its reader has gone. Each function keeps `$?`.
const FUNCTIONS: &str = "__dogwatch=; \
    __dogwatch_watch() { { set -- $? \"${1-141}\"; \
    trap \"{ [[ \\$? != $2 ]] || ! read -t 0 -u 1 || exit 0; } 2>/dev/null\" EXIT; return $1; } 2>/dev/null; }; \
    __dogwatch_writer() { { __dogwatch_watch && :; } 2>/dev/null; ( \"$@\" ); }; \
    __dogwatch_searched() { { __dogwatch_watch '*' && :; } 2>/dev/null; ( \"$@\" ); }; ";
const WRITER: &str = r#"${__dogwatch+"__dogwatch_writer"} "#;
/// Once `grep -q` has its answer, it does not matter how the writer ends. Python exits with 1.
const SEARCHED: &str = r#"${__dogwatch+"__dogwatch_searched"} "#;
const AROUND_A_COMPOUND: [&str; 2] = [r#"{ ${__dogwatch+"__dogwatch_watch"} && :; ( "#, " ); }"];
const NOT_UNDERSTOOD: &str = "its pipelines run under plain `pipefail`, since the script was not \
    understood: one whose reader leaves early, as `head` and `grep -q` do, counts as failed";

/// Valid syntax that the parser refuses, and text of the same length that it takes.
const STAND_INS: [(&str, &str); 7] = [
    ("<<<", "<  "),
    ("<>", "> "),
    ("10#", "10+"),
    ("16#", "16+"),
    ("!(", "$("),
    ("@(", "$("),
    ("+(", "$("),
];

/// The script with its writers forgiven, on the same lines; or the note that it has to stay as it is.
pub(super) fn forgiving(script: &[u8]) -> Result<Cow<'_, [u8]>, &'static str> {
    let mut bars = script.split(|byte| *byte != b'|');
    if !bars.any(|run| run.len() == 1) {
        return Ok(script.into());
    }
    let mut code = without_here_documents(script);
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).map_err(|_| NOT_UNDERSTOOD)?;
    let mut parse = |code: &[u8]| parser.parse(code, None).filter(|it| !it.root_node().has_error());
    let tree = parse(&code).or_else(|| {
        STAND_INS.iter().for_each(|(syntax, stand_in)| replace(&mut code, syntax, stand_in));
        parse(&code)
    });
    let tree = tree.ok_or(NOT_UNDERSTOOD)?;

    let (mut insertions, mut pending) = (vec![(0, FUNCTIONS)], vec![tree.root_node()]);
    while let Some(node) = pending.pop() {
        let children: Vec<_> = node.children(&mut node.walk()).collect();
        for pair in children.windows(2).filter(|_| node.kind() == "pipeline") {
            if matches!(pair[1].kind(), "|" | "|&") {
                insertions.extend(forgive(
                    last_command(pair[0]),
                    &code[pair[1].end_byte()..],
                    &code,
                ));
            }
        }
        pending.extend(children);
    }
    insertions.sort_by_key(|(place, _)| *place);
    let (mut changed, mut copied) = (Vec::new(), 0);
    for (place, text) in insertions {
        changed.extend_from_slice(&script[std::mem::replace(&mut copied, place)..place]);
        changed.extend_from_slice(text.as_bytes());
    }
    changed.extend_from_slice(&script[copied..]);
    Ok(changed.into())
}

/// What to insert, and where, for one writer. `rest` begins with its reader.
fn forgive(writer: Node<'_>, rest: &[u8], code: &[u8]) -> Vec<(usize, &'static str)> {
    match writer.kind() {
        "command" => {
            let prefix = if is_a_quiet_search(rest) { SEARCHED } else { WRITER };
            program_of(writer, code).map(|place| (place, prefix)).into_iter().collect()
        }
        "compound_statement"
        | "subshell"
        | "for_statement"
        | "c_style_for_statement"
        | "while_statement"
        | "if_statement"
        | "case_statement" => {
            [writer.start_byte(), writer.end_byte()].into_iter().zip(AROUND_A_COMPOUND).collect()
        }
        _ => Vec::new(),
    }
}

/// The grammar puts a redirection around a whole list or pipeline, where bash gives it to the last
/// command.
fn last_command(node: Node<'_>) -> Node<'_> {
    let inner = match node.kind() {
        "redirected_statement" => node.child_by_field_name("body"),
        "list" | "pipeline" | "negated_command" => node.children(&mut node.walk()).last(),
        _ => None,
    };
    inner.map_or(node, last_command)
}

/// Where a command's program is named. `None` for one that looks at its own shell, and for `tee`,
/// whose early death cuts a file short.
fn program_of(command: Node<'_>, code: &[u8]) -> Option<usize> {
    let words: Vec<_> = command.children(&mut command.walk()).collect();
    // The grammar can take the lines that follow a long pipeline for more of its arguments.
    let starts_a_line = |pair: &[Node<'_>]| {
        let gap = &code[pair[0].end_byte()..pair[1].start_byte()];
        let text = &code[pair[1].byte_range()];
        (gap.contains(&b'\n') && !gap.contains(&b'\\')) || text.starts_with(b"\n")
    };
    let first = words.windows(2).rposition(starts_a_line).map_or(0, |before| before + 1);
    let program = words[first..].iter().find(|word| {
        let text = code[word.byte_range()].trim_ascii();
        let name = text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').next();
        let assigns = name.is_some_and(|name| text.get(name.len()) == Some(&b'='));
        !(assigns || word.kind().ends_with("redirect") || matches!(text, b"" | b"time" | b"-p"))
    })?;
    let text = &code[program.byte_range()];
    let name = text.trim_ascii();
    let is_of_the_shell =
        BUILT_IN.split(' ').chain(["{", "}", "!", "tee"]).any(|it| it.as_bytes() == name);
    (!is_of_the_shell || name == b"printf")
        .then(|| program.end_byte() - text.trim_ascii_start().len())
}

fn is_a_quiet_search(reader: &[u8]) -> bool {
    let mut words = reader.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let is_quiet =
        |flag: &[u8]| flag == b"--quiet" || (flag[1..].contains(&b'q') && flag[1] != b'-');
    words.next() == Some(b"grep") && words.take_while(|word| word.starts_with(b"-")).any(is_quiet)
}

/// A copy of the same length in which each here-document is a plain redirection and blank lines.
fn without_here_documents(script: &[u8]) -> Vec<u8> {
    let mut lines: Vec<_> = script.split(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect();
    for number in 0..lines.len() {
        let (mut from, mut body) = (0, number + 1);
        while let Some(at) = lines[number][from..].windows(2).position(|pair| pair == b"<<") {
            let (start, line) = (from + at, &lines[number]);
            from = start + line[start..].iter().take_while(|byte| **byte == b'<').count();
            let (strips_tabs, rest) = (line.get(from) == Some(&b'-'), &line[from..]);
            let word = rest[usize::from(strips_tabs)..].trim_ascii_start();
            let mut end: Vec<_> = word
                .split(|byte| b" \t;|&<>()".contains(byte))
                .take(1)
                .flatten()
                .copied()
                .collect();
            end.retain(|byte| !b"'\"\\".contains(byte));
            let ends = |line: &Vec<u8>| {
                line[line.iter().take_while(|byte| strips_tabs && **byte == b'\t').count()..] == end
            };
            let length = lines[body..].iter().position(ends);
            if let Some(length) = length.filter(|_| from - start == 2 && !end.is_empty()) {
                lines[number][start + 1..from + usize::from(strips_tabs)].fill(b' ');
                lines[body..=body + length].iter_mut().for_each(|line| line.fill(b' '));
                body += length + 1;
            }
        }
    }
    lines.join(&b'\n')
}

fn replace(code: &mut [u8], syntax: &str, stand_in: &str) {
    for start in 0..code.len() {
        if code[start..].starts_with(syntax.as_bytes()) {
            code[start..start + syntax.len()].copy_from_slice(stand_in.as_bytes());
        }
    }
}
