//! A command's two output streams. Nothing here waits, so neither side can block the other.

use std::io::{self, PipeReader};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use dispatch_state::MAX_TEXT_BYTES;
use runtime::{Heard, Listener, Source, Stream};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};

use super::Observer;
use super::loops::LoopWatch;
use super::repeats::RecentLines;

/// What a pipe holds by default.
const READ_BYTES: usize = 64 << 10;
/// Far more than is quoted of a failed check, so that a secret at the cut is still whole, and is masked.
const MAX_TAIL_BYTES: usize = 16 << 10;

/// What is kept in memory, besides being logged.
pub(super) enum Capture {
    Nothing,
    /// Standard output, up to one byte past the limit.
    Answer(Vec<u8>),
    /// The end of both streams of a check. They are logged as standard error, since they are not
    /// the work's output.
    Tail(Vec<u8>),
    /// What this makes of both streams. It also says what is logged, and what is progress.
    Listener(Box<dyn Listener>),
}

pub(super) struct Streams {
    pipes: Vec<Pipe>,
    /// An epoll set that is never waited on. It tells which of two pipes was written first.
    order: OwnedFd,
    capture: Capture,
    /// The end of both streams as they were printed, if that is wanted.
    tail: Option<Vec<u8>>,
    recent: RecentLines,
    loops: LoopWatch,
}

struct Pipe {
    end: PipeReader,
    stream: Stream,
    bytes: Vec<u8>,
    is_closed: bool,
}

impl Streams {
    /// Also returns the command's ends: output and error.
    pub(super) fn open(capture: Capture, keeps_tail: bool) -> io::Result<(Self, [OwnedFd; 2])> {
        let (mut pipes, order) = (Vec::new(), epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let mut pipe = |stream| {
            let (end, theirs) = io::pipe()?;
            ioctl_fionbio(&end, true)?;
            let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
            epoll::add(&order, &end, epoll::EventData::new_u64(stream as u64), edges)?;
            pipes.push(Pipe { end, stream, bytes: Vec::new(), is_closed: false });
            io::Result::Ok(OwnedFd::from(theirs))
        };
        let ends = match capture {
            // One pipe for both keeps their exact order.
            Capture::Tail(_) => pipe(Stream::Error).and_then(|end| Ok([end.try_clone()?, end]))?,
            _ => [pipe(Stream::Output)?, pipe(Stream::Error)?],
        };
        Ok((
            Self {
                pipes,
                order,
                capture,
                tail: keeps_tail.then(Vec::new),
                recent: RecentLines::default(),
                loops: LoopWatch::default(),
            },
            ends,
        ))
    }

    pub(super) fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.pipes.iter().map(|pipe| PollFd::new(&pipe.end, PollFlags::IN))
    }

    pub(super) fn has_final_word(&self) -> bool {
        matches!(&self.capture, Capture::Listener(listener) if listener.has_final_word())
    }

    pub(super) fn must_not_be_warned(&self) -> bool {
        matches!(&self.capture, Capture::Listener(listener) if listener.must_not_be_warned())
    }

    pub(super) fn is_looping(&self) -> bool {
        self.capture.looping().is_some()
    }

    pub(super) fn look_for_a_loop(
        &mut self,
        now: std::time::Duration,
        observer: &mut dyn Observer,
    ) {
        self.loops.look(now, self.capture.looping(), observer);
    }

    pub(super) fn trusts_activity(&self) -> bool {
        !matches!(&self.capture, Capture::Listener(listener) if !listener.trusts_activity())
    }

    /// Reads each pipe once, so that a flood cannot keep a stop waiting, and at most `room` bytes.
    pub(super) fn pump(&mut self, observer: &mut dyn Observer, room: usize) {
        if room == 0 {
            return;
        }
        let mut events = [MaybeUninit::uninit(); 2];
        if let Ok(([first, ..], _)) =
            epoll::wait(&self.order, &mut events, Some(&Timespec::default()))
        {
            let first = first.data.u64();
            self.pipes.sort_by_key(|pipe| pipe.stream as u64 != first);
        }
        // The later one is read first, so that nothing written before its bytes is left behind.
        for pipe in self.pipes.iter_mut().rev() {
            pipe.read(room.min(READ_BYTES));
        }
        for pipe in self.pipes.iter().filter(|pipe| !pipe.bytes.is_empty()) {
            if let Some(tail) = &mut self.tail {
                extend_tail(tail, &pipe.bytes);
            }
            let heard = self.capture.take(pipe.stream, &pipe.bytes, observer);
            if heard == Heard::Progress && matches!(self.capture, Capture::Listener(_)) {
                self.loops.note_its_own_processes();
            }
            match heard {
                _ if self.capture.looping().is_some() => {}
                Heard::Progress if self.recent.is_new(&pipe.bytes) => observer.worked(),
                Heard::Progress => observer.repeated(),
                _ => {}
            }
        }
        self.pipes.retain(|pipe| !pipe.is_closed);
    }

    /// How many bytes the fuller pipe holds now.
    pub(super) fn held(&self) -> u64 {
        let held = self.pipes.iter().filter_map(|pipe| ioctl_fionread(&pipe.end).ok());
        held.max().unwrap_or(0)
    }

    /// Takes what the pipes hold now. It never waits for their end: a stranger may hold them open.
    pub(super) fn finish(mut self, observer: &mut dyn Observer) -> (Capture, Vec<u8>) {
        for _ in 0..self.held().div_ceil(READ_BYTES as u64) {
            self.pump(observer, READ_BYTES);
        }
        (self.capture, self.tail.unwrap_or_default())
    }
}

impl Pipe {
    fn read(&mut self, limit: usize) {
        self.bytes.clear();
        self.bytes.reserve_exact(limit);
        self.bytes.shrink_to(limit);
        let read = rustix::io::read(&self.end, spare_capacity(&mut self.bytes));
        self.is_closed = !matches!(read, Ok(1..) | Err(Errno::AGAIN | Errno::INTR));
    }
}

impl Capture {
    fn looping(&self) -> Option<(dispatch_state::Loop, u64)> {
        if let Self::Listener(listener) = self { listener.looping() } else { None }
    }

    fn take(&mut self, stream: Stream, bytes: &[u8], observer: &mut dyn Observer) -> Heard {
        let source = if stream == Stream::Output { Source::Stdout } else { Source::Stderr };
        match self {
            Self::Listener(listener) => {
                let mut log = Vec::new();
                let heard = listener.hear(stream, bytes, &mut log);
                observer.printed(source, &log);
                return heard;
            }
            Self::Answer(kept) if stream == Stream::Output => {
                kept.extend(bytes.iter().take(MAX_TEXT_BYTES + 1 - kept.len()));
            }
            Self::Tail(kept) => extend_tail(kept, bytes),
            Self::Nothing | Self::Answer(_) => {}
        }
        observer.printed(source, bytes);
        Heard::Progress
    }
}

fn extend_tail(tail: &mut Vec<u8>, bytes: &[u8]) {
    tail.extend_from_slice(bytes);
    tail.drain(..tail.len().saturating_sub(MAX_TAIL_BYTES));
}
