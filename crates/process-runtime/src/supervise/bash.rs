//! Running text in bash: a plain line without starting it, and a script so that it stops at a failure.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tree_sitter::{Node, Parser, Tree};

/// Names the file to which a script writes the line that failed.
pub(super) const FAILED_LINE_VARIABLE: &str = "DOGWATCH_FAILED_LINE";

/// These go before the script's first line, and on it, so that its line numbers hold.
const STOP_AT_FAILURE: &str = "set -eo pipefail; shopt -s inherit_errexit 2>/dev/null || :; \
    __dogwatch_line=$DOGWATCH_FAILED_LINE; unset DOGWATCH_FAILED_LINE; ";
const NAME_THE_LINE: &str = r#"set -E; trap '{ [[ $- != *e* || $BASHPID != $$ ]] || echo "$LINENO ${BASH_LINENO[*]-}" >|"$__dogwatch_line" || :; } 2>/dev/null' ERR; "#;

/// These go around each command that writes into a pipe. Under `pipefail` its death by SIGPIPE would
/// fail `seq 1000000 | head -1`, and send `if seq 1000000 | grep -q 1` to its `else`.
const BEFORE_A_WRITER: &str =
    "{ { trap '{ [ $? != 141 ] || exit 0; } 2>/dev/null' EXIT; } 2>/dev/null; ( ";
const AFTER_A_WRITER: &str = " ); } ";

/// What bash does not look for on PATH, and may find there too. `true`, `false` and `echo` are left
/// out, since their programs do the same when they are given no options.
const BUILT_IN: &str = ". : alias bg bind break builtin caller case cd command compgen complete \
    compopt continue coproc declare dirs disown do done elif else enable esac eval exec exit export \
    fc fg fi for function getopts hash help history if in jobs kill let local logout mapfile popd \
    printf pushd pwd read readarray readonly return select set shift shopt source suspend test then \
    time times trap type typeset ulimit umask unalias unset until wait while";

pub(super) fn is_bash(shell: &OsStr) -> bool {
    Path::new(shell).file_name().is_some_and(|name| name == "bash")
}

/// Splits a line that bash would only split at its spaces and run. Starting bash costs more than
/// the rest of a short run.
pub(super) fn plain_words<'t>(
    text: &'t [u8],
    variables: &BTreeMap<&OsStr, &OsStr>,
) -> Option<Vec<&'t OsStr>> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" _-./:=,+@".contains(byte);
    let changes_bash = |name: &&OsStr| name.as_bytes().starts_with(b"BASH") || *name == "SHELLOPTS";
    let text = text.trim_ascii();
    if !text.iter().all(is_plain)
        || variables.keys().any(changes_bash)
        || !variables.contains_key(OsStr::new("PATH"))
    {
        return None;
    }
    let words: Vec<_> = text.split(|byte| *byte == b' ').filter(|word| !word.is_empty()).collect();
    let (&program, arguments) = words.split_first()?;
    let needs_bash = match program {
        b"echo" | b"true" | b"false" => arguments.first().is_some_and(|it| it.starts_with(b"-")),
        _ => program.contains(&b'=') || BUILT_IN.split(' ').any(|name| name.as_bytes() == program),
    };
    (!needs_bash).then(|| words.into_iter().map(OsStr::from_bytes).collect())
}

/// The text that makes bash run a script and stop at a command that fails, in a pipeline too.
pub(super) fn strict(script: &[u8]) -> Vec<u8> {
    // A trap of the script's own must not be inherited where it did not ask for that.
    let has_own_trap = contains(script, "trap") && contains(script, " ERR");
    let naming = if has_own_trap { "" } else { NAME_THE_LINE };
    let body = forgiving_sigpipe(script);
    [STOP_AT_FAILURE.as_bytes(), naming.as_bytes(), body.as_deref().unwrap_or(script)].concat()
}

/// Reads which line of a script failed, and says so.
pub(super) fn failed_line(file: &Path, script: &[u8]) -> Option<String> {
    const MAX_QUOTED_CHARS: usize = 80;
    let mut numbers = String::new();
    std::io::Read::read_to_string(&mut super::output::open(file).ok()?, &mut numbers).ok()?;
    // The last is the outermost call, which is in the script itself and in no file that it sources.
    let number = numbers
        .split_whitespace()
        .rev()
        .find_map(|it| it.parse::<usize>().ok().filter(|n| *n > 0))?;
    let line = String::from_utf8_lossy(script.split(|byte| *byte == b'\n').nth(number - 1)?);
    let quoted: String = line.trim().chars().take(MAX_QUOTED_CHARS).collect();
    Some(format!("at line {number} (`{quoted}`)"))
}

/// `None` if there is nothing to change, or the script is not understood. Plain `pipefail` then
/// applies, which errs on the side of failing.
fn forgiving_sigpipe(script: &[u8]) -> Option<Vec<u8>> {
    let tree = script.contains(&b'|').then(|| parse(script))??;
    let (mut insertions, mut pending) = (Vec::new(), vec![tree.root_node()]);
    while let Some(node) = pending.pop() {
        let mut previous = None;
        for child in node.children(&mut node.walk()) {
            if node.kind() == "pipeline"
                && matches!(child.kind(), "|" | "|&")
                && let Some(start) = previous.map(start_of_last_command)
                && can_run_in_a_subshell(script.get(start..child.start_byte())?)
            {
                insertions.extend([(start, BEFORE_A_WRITER), (child.start_byte(), AFTER_A_WRITER)]);
            }
            previous = Some(child);
            pending.push(child);
        }
    }
    insertions.sort_unstable();
    let (mut changed, mut copied) = (Vec::new(), 0);
    for (place, text) in insertions {
        changed.extend_from_slice(&script[std::mem::replace(&mut copied, place)..place]);
        changed.extend_from_slice(text.as_bytes());
    }
    changed.extend_from_slice(&script[copied..]);
    Some(changed)
}

fn parse(script: &[u8]) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    parser.parse(script, None).filter(|tree| !tree.root_node().has_error())
}

/// The grammar puts a redirection around a whole list or pipeline, where bash gives it to the last
/// command.
fn start_of_last_command(node: Node<'_>) -> usize {
    let inner = match node.kind() {
        "redirected_statement" => node.child_by_field_name("body"),
        "list" | "pipeline" | "negated_command" => node.children(&mut node.walk()).last(),
        _ => None,
    };
    inner.map_or(node.start_byte(), start_of_last_command)
}

/// False for a command that looks at its own shell, or whose here-document lies outside it.
fn can_run_in_a_subshell(command: &[u8]) -> bool {
    let first_word = command.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let has_here_document = command.split(|byte| *byte != b'<').any(|run| run.len() == 2);
    !matches!(first_word, b"jobs" | b"trap" | b"time" | b"coproc")
        && !has_here_document
        && !["$?", "${?", "PIPESTATUS"].iter().any(|word| contains(command, word))
}

fn contains(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|window| window == word.as_bytes())
}
