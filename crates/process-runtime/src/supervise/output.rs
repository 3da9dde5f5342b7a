//! A task's output: the JSON file that it wrote, or its answer on standard output.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use dispatch_state::{Failure, FailureKind, Json, MAX_TEXT_BYTES};
use rustix::fs::{Mode, OFlags};
use serde::de::IgnoredAny;

use super::OUTPUT_VARIABLE;

/// Reads the output file. The outer error is an I/O error, which may pass; the inner one means that
/// the task wrote a bad file. A missing or blank file is no output.
pub(crate) fn read(path: &Path) -> io::Result<Result<Option<Json>, Failure>> {
    let file = match open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Ok(None)),
        other => other?,
    };
    if !file.metadata()?.is_file() {
        return Ok(Err(bad_file("is not a regular file; write the JSON to that path")));
    }
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(parse(&bytes))
}

/// Opens a file for reading without blocking, in case the task has left a FIFO there.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

pub(super) fn unreadable(error: &io::Error) -> Failure {
    bad_file(&format!("cannot be read: {error}"))
}

pub(super) fn answer(stdout: &[u8]) -> Result<Json, Failure> {
    match serde_json::to_string(&String::from_utf8_lossy(stdout)) {
        Ok(text) if text.len() <= MAX_TEXT_BYTES => Ok(Json::from_text(text)),
        _ => Err(Failure::new(
            FailureKind::BadOutput,
            format!("the answer on standard output {}", too_large()),
        )),
    }
}

fn parse(bytes: &[u8]) -> Result<Option<Json>, Failure> {
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(bad_file(&too_large()));
    }
    let text =
        str::from_utf8(bytes).map_err(|error| bad_file(&format!("is not UTF-8: {error}")))?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| bad_file(&format!("is not valid JSON: {error}")))?;
    Ok(Some(Json::from_text(text.trim_ascii().to_owned())))
}

fn too_large() -> String {
    format!(
        "is over the limit of {} MiB; store the data elsewhere, and give its path",
        MAX_TEXT_BYTES >> 20
    )
}

fn bad_file(problem: &str) -> Failure {
    Failure::new(FailureKind::BadOutput, format!("${OUTPUT_VARIABLE} {problem}"))
}
