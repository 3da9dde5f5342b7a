//! Batch files: one shell line a task.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dispatch_state::MAX_BATCH_TASKS;
use runtime::OsText;

use crate::error::{Error, Result};

/// The longest argument that Linux passes to a program, here to the shell.
const MAX_LINE_BYTES: usize = (128 << 10) - 1;
const MAX_FILE_MIB: u64 = 256;

const UTF8_MARK: &[u8] = b"\xEF\xBB\xBF";
const UTF16_MARKS: [&[u8]; 2] = [b"\xFF\xFE", b"\xFE\xFF"];

/// The commands in a file, or in standard input for `-`. Their bytes are kept as they are.
pub(crate) fn read(path: &Path) -> Result<Vec<OsText>> {
    let (name, commands) = if path == "-" {
        ("standard input".into(), commands(io::stdin().lock()))
    } else {
        let file = File::open(path).map(BufReader::new).map_err(Fault::from);
        (path.display().to_string(), file.and_then(commands))
    };
    commands.map_err(|fault| Error::Usage(format!("{name}: {fault}; nothing was added")))
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("line {0} {1}")]
    Line(u64, &'static str),
    #[error("too many commands: the limit is 1,000,000 lines")]
    TooMany,
    #[error("too large: the limit is {MAX_FILE_MIB} MiB")]
    TooLarge,
    #[error("there are no commands in it")]
    Empty,
}

fn commands(source: impl BufRead) -> Result<Vec<OsText>, Fault> {
    let mut source = source.take((MAX_FILE_MIB << 20) + 1);
    let (mut commands, mut line) = (Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        // Twice the limit leaves room for a mark and a line end, and still bounds an endless line.
        if io::Read::take(&mut source, 2 * MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0
        {
            break;
        }
        commands.extend(command(&line).map_err(|fault| Fault::Line(number, fault))?);
        if commands.len() > MAX_BATCH_TASKS {
            return Err(Fault::TooMany);
        }
    }
    match source.limit() {
        0 => Err(Fault::TooLarge),
        _ if commands.is_empty() => Err(Fault::Empty),
        _ => Ok(commands),
    }
}

/// `None` for a blank line or a comment.
fn command(line: &[u8]) -> Result<Option<OsText>, &'static str> {
    if UTF16_MARKS.iter().any(|mark| line.starts_with(mark)) {
        return Err("is UTF-16; save the file as UTF-8");
    }
    // A byte order mark is dropped from any line, because files get joined with `cat`.
    let mut line = line.strip_prefix(UTF8_MARK).unwrap_or(line);
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    if line.contains(&0) {
        return Err("holds a NUL byte, as UTF-16 and binary files do; save the file as UTF-8");
    }
    if line.contains(&b'\r') {
        return Err("holds a carriage return; save the file with LF or CRLF line ends");
    }
    if line.len() > MAX_LINE_BYTES {
        return Err("is too long: the limit is 128 KiB");
    }
    let text = line.trim_ascii();
    let backslashes = text.iter().rev().take_while(|byte| **byte == b'\\').count();
    let text = match text {
        [] | [b'#', ..] => return Ok(None),
        _ if backslashes % 2 == 0 => text,
        // Its two halves would run as two commands, neither of them what was meant.
        _ if line.ends_with(b"\\") => {
            return Err("ends in a backslash; each command must be on one line");
        }
        // The space at its end is escaped, and so part of a word.
        _ => line.trim_ascii_start(),
    };
    if only_changes_its_shell(text) {
        return Err(
            "would change only its own shell, since each line is a task; use `--cwd` or `--env`, or join it to its command with `&&`",
        );
    }
    Ok(Some(OsStr::from_bytes(text).into()))
}

/// True for a lone `cd`, `export` or assignment, as a script or a crontab has above its commands.
fn only_changes_its_shell(line: &[u8]) -> bool {
    let is_assignment = |word: &str| {
        let name = word.split_once('=').map_or("", |(name, _)| name);
        !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    let first = line.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let is_a_setting =
        matches!(first, b"cd" | b"export" | b"set" | b"umask" | b"ulimit" | b"unset");
    let is_a_candidate = is_a_setting || first.contains(&b'=');
    if !is_a_candidate || line.iter().any(|byte| b";&|(`<>".contains(byte)) {
        return false;
    }
    let words = shlex::split(&String::from_utf8_lossy(line)).unwrap_or_default();
    is_a_setting || (!words.is_empty() && words.iter().all(|word| is_assignment(word)))
}
