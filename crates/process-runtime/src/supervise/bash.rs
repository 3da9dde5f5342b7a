//! Running text in bash: a plain line without starting it, and a script so that it stops at a failure.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::sigpipe;

/// Names the file to which a script writes the line that failed.
pub(super) const FAILED_LINE_VARIABLE: &str = "DOGWATCH_FAILED_LINE";

/// These go before the script's first line, and on it, so that its line numbers hold.
const STOP_AT_FAILURE: &str = "set -eo pipefail; shopt -s inherit_errexit 2>/dev/null || :; \
    __dogwatch_line=$DOGWATCH_FAILED_LINE; unset DOGWATCH_FAILED_LINE; ";
const NAME_THE_LINE: &str = r#"set -E; trap '{ [[ $- != *e* || $BASHPID != $$ ]] || echo "$LINENO ${BASH_LINENO[*]-}" >|"$__dogwatch_line" || :; } 2>/dev/null' ERR; "#;

/// What bash does not look for on PATH, and may find there too. `true`, `false` and `echo` are left
/// out, since their programs do the same when they are given no options.
pub(super) const BUILT_IN: &str = ". : alias bg bind break builtin caller case cd command compgen complete \
    compopt continue coproc declare dirs disown do done elif else enable esac eval exec exit export \
    fc fg fi for function getopts hash help history if in jobs kill let local logout mapfile popd \
    printf pushd pwd read readarray readonly return select set shift shopt source suspend test then \
    time times trap type typeset ulimit umask unalias unset until wait while";

/// True for `bash` under any path, and for `env bash`.
pub(super) fn is_bash(shell: &OsStr, options: &[&OsStr]) -> bool {
    let is = |program: &OsStr, name| Path::new(program).file_name().is_some_and(|it| it == name);
    is(shell, "bash") || (is(shell, "env") && options.first().is_some_and(|it| is(it, "bash")))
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

/// The text that makes bash run a script and stop at a command that fails, in a pipeline too. With
/// it comes a note, if the script's pipelines get only plain `pipefail`.
pub(super) fn strict(script: &[u8]) -> (Vec<u8>, Option<&'static str>) {
    // A trap of the script's own must not be inherited where it did not ask for that.
    let mut words = script.split(|byte| byte.is_ascii_whitespace() || *byte == b';');
    let has_own_trap = words.any(|word| word == b"trap") && words.any(|word| word == b"ERR");
    let naming = if has_own_trap { "" } else { NAME_THE_LINE };
    let body = sigpipe::forgiving(script);
    let text = [STOP_AT_FAILURE.as_bytes(), naming.as_bytes(), body.as_deref().unwrap_or(script)];
    (text.concat(), body.err())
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
