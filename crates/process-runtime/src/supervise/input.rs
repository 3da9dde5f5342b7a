//! A command's standard input: stored bytes, or the input of the client that waits for it.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice, tee};

use super::tree::all_descendants;
use crate::attachment::Client;
use crate::linux;

/// The size of the pipe through which a stream is lent. With room for one page, it has room only
/// when it is empty, so `poll` tells when the command has read all.
const PAGE_BYTES: usize = 4096;

#[derive(Default)]
pub(super) enum Input {
    #[default]
    Empty,
    Stored {
        pipe: PipeWriter,
        bytes: Vec<u8>,
        written: usize,
    },
    /// The command shares the client's open file, and so its offset. `start` is the offset before
    /// the command ran.
    File {
        file: OwnedFd,
        start: Option<u64>,
    },
    Stream(LentStream),
}

/// The client's pipe or socket. The command gets a copy of its next bytes, and only those that it
/// has read are taken from it, so the rest stays for the client's own caller.
pub(super) struct LentStream {
    /// `None` once it has been given back.
    source: Option<OwnedFd>,
    is_socket: bool,
    /// Stays open unless the input has truly ended, so that a cut never reads as an end.
    pipe: Option<PipeWriter>,
    unread: PipeReader,
    discard: File,
    /// How many bytes are in both `pipe` and `source`.
    copied: usize,
    has_asked_if_whole: bool,
    has_consumed: bool,
}

impl Input {
    /// Creates an empty input. Each constructor also returns the descriptor that the command reads.
    pub(super) fn empty() -> io::Result<(Self, OwnedFd)> {
        Ok((Self::Empty, File::open("/dev/null")?.into()))
    }

    pub(super) fn stored(bytes: Vec<u8>) -> io::Result<(Self, OwnedFd)> {
        let (theirs, pipe) = io::pipe()?;
        ioctl_fionbio(&pipe, true)?;
        Ok((Self::Stored { pipe, bytes, written: 0 }, theirs.into()))
    }

    /// With no source, the command fails if it reads.
    pub(super) fn lent(source: Option<OwnedFd>) -> io::Result<(Self, OwnedFd)> {
        let kind = source.as_ref().map(rustix::fs::fstat).transpose()?;
        let kind = kind.map(|stat| FileType::from_raw_mode(stat.st_mode));
        let source = match source {
            Some(file) if !matches!(kind, Some(FileType::Fifo | FileType::Socket)) => {
                let (theirs, start) = (file.try_clone()?, rustix::fs::tell(&file).ok());
                return Ok((Self::File { file, start }, theirs));
            }
            stream => stream,
        };
        let (theirs, pipe) = io::pipe()?;
        fcntl_setpipe_size(&pipe, PAGE_BYTES)?;
        ioctl_fionbio(&pipe, true)?;
        let stream = LentStream {
            source,
            is_socket: kind == Some(FileType::Socket),
            pipe: Some(pipe),
            unread: theirs.try_clone()?,
            discard: File::options().write(true).open("/dev/null")?,
            copied: 0,
            has_asked_if_whole: false,
            has_consumed: false,
        };
        Ok((Self::Stream(stream), theirs.into()))
    }

    pub(super) fn add_interests<'a>(&'a self, client: &Client, to: &mut Vec<PollFd<'a>>) {
        match self {
            Self::Stored { pipe, .. } => to.push(PollFd::new(pipe, PollFlags::OUT)),
            Self::Stream(stream) => stream.add_interests(client, to),
            Self::Empty | Self::File { .. } => {}
        }
    }

    /// Passes on what can be, without waiting. A command need not read its input.
    pub(super) fn feed(&mut self, client: &Client) {
        match self {
            Self::Stored { pipe, bytes, written } => match pipe.write(&bytes[*written..]) {
                Ok(count) if *written + count < bytes.len() => *written += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => *self = Self::Empty,
            },
            Self::Stream(stream) => stream.feed(client),
            Self::Empty | Self::File { .. } => {}
        }
    }

    /// True if the command has read, or waits to read, input whose rest will never come. To see the
    /// second takes a look at every process.
    pub(super) fn is_cut_short(&self, may_look: bool) -> bool {
        let Self::Stream(stream @ LentStream { source: None, pipe: Some(pipe), .. }) = self else {
            return false;
        };
        let has_reader = |pipe: rustix::fs::Stat| {
            let tree = all_descendants();
            tree.iter().any(|process| linux::is_blocked_reading(process.identity.pid, pipe.st_ino))
        };
        stream.has_consumed
            || ioctl_fionread(pipe).is_ok_and(|unread| unread < stream.copied as u64)
            || (may_look && rustix::fs::fstat(pipe).is_ok_and(has_reader))
    }

    pub(super) fn has_consumed(&self) -> bool {
        match self {
            Self::File { file, start } => rustix::fs::tell(file).ok() != *start,
            Self::Stream(stream) => stream.has_consumed,
            Self::Empty | Self::Stored { .. } => false,
        }
    }
}

impl LentStream {
    fn add_interests<'a>(&'a self, client: &Client, to: &mut Vec<PollFd<'a>>) {
        let (Some(source), Some(pipe)) = (&self.source, &self.pipe) else { return };
        if self.copied > 0 {
            to.push(PollFd::new(pipe, PollFlags::OUT));
        }
        // A source whose writer has gone is always ready, so it is left out until the client answers.
        match (self.has_asked_if_whole, self.copied) {
            (false, 0) => to.push(PollFd::new(source, PollFlags::IN | PollFlags::RDHUP)),
            (false, _) => to.push(PollFd::new(source, PollFlags::RDHUP)),
            (true, 0) if client.input_is_whole() => to.push(PollFd::new(source, PollFlags::IN)),
            (true, _) => {}
        }
    }

    fn feed(&mut self, client: &Client) {
        if self.try_to_feed(client).is_err() || (client.has_left() && !client.input_is_whole()) {
            self.source = None;
        }
    }

    fn try_to_feed(&mut self, client: &Client) -> io::Result<()> {
        let (Some(source), Some(pipe)) = (&self.source, &self.pipe) else { return Ok(()) };
        let mut page = [0; PAGE_BYTES];
        let mut read = self.copied.saturating_sub(ioctl_fionread(&self.unread)? as usize);
        if read > 0 && !std::mem::replace(&mut self.has_consumed, true) {
            client.say_consumed();
        }
        while read > 0 {
            let taken = match self.is_socket {
                true => recv(source, &mut page[..read], RecvFlags::DONTWAIT)?.0,
                false => splice(source, None, &self.discard, None, read, SpliceFlags::NONBLOCK)?,
            };
            // Another reader has taken what this command was given.
            if taken == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            (read, self.copied) = (read - taken, self.copied - taken);
        }
        if !self.has_asked_if_whole && has_hung_up(source) {
            self.has_asked_if_whole = true;
            client.ask_if_whole();
        }
        if self.copied > 0 {
            return Ok(());
        }
        let copied = match self.is_socket {
            true => recv(source, &mut page, RecvFlags::PEEK | RecvFlags::DONTWAIT)
                .and_then(|(length, _)| rustix::io::write(pipe, &page[..length])),
            false => tee(source, pipe, PAGE_BYTES, SpliceFlags::NONBLOCK),
        };
        match copied {
            Ok(0) if client.input_is_whole() => (self.source, self.pipe) = (None, None),
            Ok(0) if !std::mem::replace(&mut self.has_asked_if_whole, true) => {
                client.ask_if_whole()
            }
            Ok(count) => self.copied = count,
            Err(Errno::AGAIN) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(())
    }
}

fn has_hung_up(source: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(source, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}
