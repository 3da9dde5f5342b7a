//! A command's standard streams. Nothing here waits, so neither side can block the other.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;

use dispatch_state::MAX_TEXT_BYTES;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionbio};

use super::Observer;

/// What a pipe holds by default.
const READ_BYTES: usize = 64 << 10;
/// How much of a failed check's output is quoted.
const MAX_TAIL_BYTES: usize = 2 << 10;

/// What is kept in memory, besides being logged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Capture {
    Nothing,
    /// Standard output, up to one byte past the limit.
    Answer,
    /// The end of both streams.
    Tail,
}

pub(super) struct Streams {
    input: Option<Input>,
    sources: Vec<Source>,
    buffer: Vec<u8>,
    captured: Vec<u8>,
}

impl Streams {
    /// Also returns the command's ends: input, output and error.
    pub(super) fn open(
        stdin: Option<String>,
        capture: Capture,
    ) -> io::Result<(Self, [OwnedFd; 3])> {
        let (input, their_input) = match stdin {
            Some(text) => {
                let (theirs, pipe) = io::pipe()?;
                ioctl_fionbio(&pipe, true)?;
                (Some(Input { pipe, text, written: 0 }), theirs.into())
            }
            None => (None, File::open("/dev/null")?.into()),
        };
        let mut sources = Vec::new();
        let mut source = |capture| {
            let (pipe, theirs) = io::pipe()?;
            ioctl_fionbio(&pipe, true)?;
            sources.push(Source { pipe, capture });
            io::Result::Ok(OwnedFd::from(theirs))
        };
        let their_output = source(capture)?;
        // One pipe for both keeps their order. Only an answer needs them apart.
        let their_error = match capture {
            Capture::Answer => source(Capture::Nothing)?,
            _ => their_output.try_clone()?,
        };
        let streams =
            Self { input, sources, buffer: Vec::with_capacity(READ_BYTES), captured: Vec::new() };
        Ok((streams, [their_input, their_output, their_error]))
    }

    pub(super) fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let input = self.input.iter().map(|input| PollFd::new(&input.pipe, PollFlags::OUT));
        input.chain(self.sources.iter().map(|source| PollFd::new(&source.pipe, PollFlags::IN)))
    }

    /// Moves one helping each way, so that a flood cannot keep a stop waiting.
    pub(super) fn pump(&mut self, observer: &mut dyn Observer) {
        self.input.take_if(|input| !input.feed());
        self.sources.retain(|source| {
            self.buffer.clear();
            match rustix::io::read(&source.pipe, spare_capacity(&mut self.buffer)) {
                Err(Errno::AGAIN | Errno::INTR) => true,
                Ok(0) | Err(_) => false,
                Ok(_) => {
                    observer.printed(&self.buffer);
                    source.capture.keep(&self.buffer, &mut self.captured);
                    true
                }
            }
        });
    }

    /// Takes what the pipes hold now. It never waits for their end: a stranger may hold them open.
    pub(super) fn finish(mut self, observer: &mut dyn Observer) -> Vec<u8> {
        let held =
            self.sources.iter().filter_map(|source| rustix::io::ioctl_fionread(&source.pipe).ok());
        for _ in 0..held.max().unwrap_or(0).div_ceil(READ_BYTES as u64) {
            self.pump(observer);
        }
        self.captured
    }
}

impl Capture {
    fn keep(self, bytes: &[u8], captured: &mut Vec<u8>) {
        match self {
            Self::Nothing => {}
            Self::Answer => captured.extend(bytes.iter().take(MAX_TEXT_BYTES + 1 - captured.len())),
            Self::Tail => {
                captured.extend_from_slice(bytes);
                captured.drain(..captured.len().saturating_sub(MAX_TAIL_BYTES));
            }
        }
    }
}

struct Source {
    pipe: PipeReader,
    capture: Capture,
}

struct Input {
    pipe: PipeWriter,
    text: String,
    written: usize,
}

impl Input {
    /// Whether there is more to write. A command need not read its input.
    fn feed(&mut self) -> bool {
        match self.pipe.write(&self.text.as_bytes()[self.written..]) {
            Ok(count) => {
                self.written += count;
                self.written < self.text.len()
            }
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        }
    }
}
