//! Passing a command's two streams on as `run`'s own.
//!
//! A file or pipe must get exactly the standard output of the attempt that counted. A new file is
//! emptied when another attempt begins. Anything else cannot be, so it gets nothing until the end if another
//! attempt is to be expected.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use dispatch_state::TaskId;
use runtime::Source;

use super::log_reading::CUT;
use crate::client::Piece;
use crate::error::{Error, Result};
use crate::terminal::LiveLine;

pub(super) struct RunOutput<'a> {
    line: &'a LiveLine,
    target: Target,
    attempt: u32,
    /// How many bytes standard output has been given, and not had taken back.
    printed: u64,
    has_earlier_attempt: bool,
    was_cut: bool,
    /// Dogwatch's own notes, so that none is said twice.
    notes: Vec<u8>,
}

enum Target {
    /// A terminal, or the same place as standard error: a record of all that happens.
    Shown,
    File(File),
    Pipe,
    /// A pipe, and what waits to be written to it.
    Held(File),
}

impl<'a> RunOutput<'a> {
    pub(super) fn new(line: &'a LiveLine, may_repeat: bool) -> Result<Self> {
        let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from).ok();
        let (stdout, stderr) = (own(&io::stdout()), own(&io::stderr()));
        let about = |file: &Option<File>| file.as_ref()?.metadata().ok();
        let target = match (about(&stdout), about(&stderr), stdout) {
            _ if !is_data() => Target::Shown,
            (Some(out), Some(error), _) if (out.dev(), out.ino()) == (error.dev(), error.ino()) => {
                Target::Shown
            }
            (Some(out), _, Some(file))
                if out.is_file() && out.len() == 0 && !is_appended_to(&file) =>
            {
                Target::File(file)
            }
            _ if may_repeat => Target::Held(tempfile::tempfile().map_err(cannot_hold())?),
            _ => Target::Pipe,
        };
        Ok(Self {
            line,
            target,
            attempt: 0,
            printed: 0,
            has_earlier_attempt: false,
            was_cut: false,
            notes: Vec::new(),
        })
    }

    pub(super) fn print(&mut self, piece: &Piece) -> Result<()> {
        if std::mem::replace(&mut self.attempt, piece.attempt) != piece.attempt {
            self.set_aside_last_attempt()?;
        }
        for (source, bytes) in piece.chunk.parts() {
            match (source, &mut self.target) {
                (Source::Stdout, Target::Held(held)) => {
                    held.write_all(bytes).map_err(cannot_hold())?
                }
                (Source::Stdout, _) => {
                    self.line.log(bytes)?;
                    self.printed += bytes.len() as u64;
                }
                _ => self.line.log_error(bytes),
            }
            self.was_cut |= source == Source::Cut;
            self.notes.extend(bytes.iter().filter(|_| source == Source::Note));
        }
        Ok(())
    }

    pub(super) fn has_said(&self, note: &str) -> bool {
        String::from_utf8_lossy(&self.notes).contains(note)
    }

    /// Prints what was held. The error says why the output is not the last attempt's, whole.
    pub(super) fn finish(&mut self, task: TaskId) -> Result<Result<(), String>> {
        if let Target::Held(held) = &mut self.target {
            empty_into(held, |bytes| self.line.log(bytes))?;
        }
        Ok(if self.was_cut && is_data() {
            Err(format!("this output is not whole: part of task {task}'s log {CUT}"))
        } else if self.has_earlier_attempt {
            Err(format!(
                "this output begins with that of an attempt that did not count; `dogwatch logs {task} --stdout` prints the last one's"
            ))
        } else {
            Ok(())
        })
    }

    fn set_aside_last_attempt(&mut self) -> Result<()> {
        match &mut self.target {
            Target::Shown => return Ok(()),
            Target::Held(held) => empty_into(held, |bytes| {
                self.line.log_error(bytes);
                Ok(())
            })?,
            Target::File(file) => match take_back(file, self.printed) {
                Ok(()) => self.printed = 0,
                Err(_) => self.has_earlier_attempt |= self.printed > 0,
            },
            Target::Pipe => self.has_earlier_attempt |= self.printed > 0,
        }
        self.was_cut = false;
        Ok(())
    }
}

/// True if standard output goes to something that keeps or reads it: not a terminal, nor `/dev/null`.
pub(super) fn is_data() -> bool {
    let is_device =
        |stat: rustix::fs::Stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_char_device();
    !io::stdout().is_terminal() && !rustix::fs::fstat(io::stdout()).is_ok_and(is_device)
}

/// True if it was opened for appending. Such a file may have other writers, so it is never emptied.
fn is_appended_to(file: &File) -> bool {
    rustix::fs::fcntl_getfl(file).is_ok_and(|flags| flags.contains(rustix::fs::OFlags::APPEND))
}

/// Empties a file, if it holds only what we have written.
fn take_back(file: &mut File, written: u64) -> io::Result<()> {
    if file.metadata()?.len() != written {
        return Err(io::ErrorKind::Unsupported.into());
    }
    file.set_len(0).and_then(|()| file.rewind())
}

fn empty_into(held: &mut File, mut print: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    held.rewind().map_err(cannot_hold())?;
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = held.read(&mut buffer).map_err(cannot_hold())? {
        print(&buffer[..length])?;
    }
    held.set_len(0).and_then(|()| held.rewind()).map_err(cannot_hold())
}

fn cannot_hold() -> impl FnOnce(io::Error) -> Error {
    Error::cannot("keep the output in a temporary file until the last attempt")
}
