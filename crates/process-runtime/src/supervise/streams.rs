//! A command's standard streams. Nothing here waits, so neither side can block the other.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;

use dispatch_state::MAX_TEXT_BYTES;
use runtime::{Heard, Listener, Stream};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionbio};

use super::Observer;

/// What a pipe holds by default.
const READ_BYTES: usize = 64 << 10;
/// How much of a failed check's output is quoted.
const MAX_TAIL_BYTES: usize = 2 << 10;

/// What is kept in memory, besides being logged.
pub(super) enum Capture {
    Nothing,
    /// Standard output, up to one byte past the limit.
    Answer(Vec<u8>),
    /// The end of both streams.
    Tail(Vec<u8>),
    /// What this makes of both streams. It also says what is logged, and what is progress.
    Listener(Box<dyn Listener>),
}

pub(super) struct Streams {
    input: Option<Input>,
    sources: Vec<Source>,
    buffer: Vec<u8>,
    capture: Capture,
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
        let mut source = |stream| {
            let (pipe, theirs) = io::pipe()?;
            ioctl_fionbio(&pipe, true)?;
            sources.push(Source { pipe, stream });
            io::Result::Ok(OwnedFd::from(theirs))
        };
        let their_output = source(Stream::Output)?;
        // One pipe for both keeps their order. Only an answer needs them apart.
        let their_error = match capture {
            Capture::Answer(_) | Capture::Listener(_) => source(Stream::Error)?,
            _ => their_output.try_clone()?,
        };
        let streams = Self { input, sources, buffer: Vec::with_capacity(READ_BYTES), capture };
        Ok((streams, [their_input, their_output, their_error]))
    }

    pub(super) fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let input = self.input.iter().map(|input| PollFd::new(&input.pipe, PollFlags::OUT));
        input.chain(self.sources.iter().map(|source| PollFd::new(&source.pipe, PollFlags::IN)))
    }

    pub(super) fn has_final_word(&self) -> bool {
        matches!(&self.capture, Capture::Listener(listener) if listener.has_final_word())
    }

    pub(super) fn must_not_be_warned(&self) -> bool {
        matches!(&self.capture, Capture::Listener(listener) if listener.must_not_be_warned())
    }

    pub(super) fn trusts_activity(&self) -> bool {
        !matches!(&self.capture, Capture::Listener(listener) if !listener.trusts_activity())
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
                    self.capture.take(source.stream, &self.buffer, observer);
                    true
                }
            }
        });
    }

    /// Takes what the pipes hold now. It never waits for their end: a stranger may hold them open.
    pub(super) fn finish(mut self, observer: &mut dyn Observer) -> Capture {
        let held =
            self.sources.iter().filter_map(|source| rustix::io::ioctl_fionread(&source.pipe).ok());
        for _ in 0..held.max().unwrap_or(0).div_ceil(READ_BYTES as u64) {
            self.pump(observer);
        }
        self.capture
    }
}

impl Capture {
    fn take(&mut self, stream: Stream, bytes: &[u8], observer: &mut dyn Observer) {
        match self {
            Self::Listener(listener) => {
                let mut log = Vec::new();
                let heard = listener.hear(stream, bytes, &mut log);
                observer.printed(&log);
                if heard == Heard::Progress {
                    observer.worked();
                }
                return;
            }
            Self::Answer(kept) if stream == Stream::Output => {
                kept.extend(bytes.iter().take(MAX_TEXT_BYTES + 1 - kept.len()));
            }
            Self::Tail(kept) => {
                kept.extend_from_slice(bytes);
                kept.drain(..kept.len().saturating_sub(MAX_TAIL_BYTES));
            }
            Self::Nothing | Self::Answer(_) => {}
        }
        observer.printed(bytes);
        observer.worked();
    }
}

struct Source {
    pipe: PipeReader,
    stream: Stream,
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
