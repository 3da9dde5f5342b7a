//! The socket between `dogwatch run` and the keeper of the command that it waits for.
//!
//! | From | Says |
//! |---|---|
//! | client | if it lends its standard input: here is the descriptor, or an earlier attempt has read from it |
//! | keeper | that the command has consumed some input |
//! | keeper | that the input has ended, and asks whether that end is a true one |
//! | client | that it is. Ctrl-C ends the writer too, and then the client is not there to say so |
//! | client | how far it has read the log |

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use runtime::Attachment;
use rustix::event::{PollFd, PollFlags};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use crate::linux;

const HERE_IS_INPUT: u8 = b'i';
const INPUT_IS_SPENT: u8 = b'x';
const CONSUMED: u8 = b'c';
const ENDED: u8 = b'e';
/// In place of an attempt's number, says that the input's end is a true one.
const WHOLE: u64 = 0;
/// An attempt's number, and an offset in its log.
const NEWS_BYTES: usize = 16;
/// A client that takes longer to hand over its input counts as gone.
const MAX_HANDOVER: Duration = Duration::from_secs(10);

/// The client's end.
pub struct Offer {
    listener: tokio::net::UnixListener,
    attachment: Attachment,
    keepers_user: u32,
    read_to: watch::Sender<(u32, u64)>,
}

impl Offer {
    /// Listens for keepers that run as this user.
    pub fn new(lends_input: bool, reads_log: bool, keepers_user: u32) -> io::Result<Self> {
        let socket = format!("dogwatch-{:032x}", linux::random()?);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: tokio::net::UnixListener::from_std(listener)?,
            attachment: Attachment { socket, lends_input, reads_log },
            keepers_user,
            read_to: watch::Sender::new((1, 0)),
        })
    }

    /// What the command must carry for its keeper to find this offer.
    pub fn attachment(&self) -> Attachment {
        self.attachment.clone()
    }

    /// Lets the command print further, since its log has been read to here.
    pub fn has_read(&self, attempt: u32, offset: u64) {
        self.read_to.send_replace((attempt, offset));
    }

    /// Serves the keeper of each attempt in turn.
    pub async fn serve(&self) -> io::Result<Infallible> {
        let start = rustix::fs::tell(io::stdin()).ok();
        let mut is_spent = false;
        loop {
            let (keeper, _) = self.listener.accept().await?;
            if keeper.peer_cred().is_ok_and(|peer| peer.uid() == self.keepers_user) {
                is_spent |= rustix::fs::tell(io::stdin()).ok() != start;
                // A keeper may go at any moment, and the ledger tells what became of its run.
                let _ = self.serve_one(keeper, &mut is_spent).await;
            }
        }
    }

    async fn serve_one(
        &self,
        mut keeper: tokio::net::UnixStream,
        is_spent: &mut bool,
    ) -> io::Result<()> {
        if self.attachment.lends_input {
            hand_over(keeper.as_fd(), (!*is_spent).then_some(io::stdin().as_fd()))?;
        }
        let mut read_to = self.read_to.subscribe();
        read_to.mark_changed();
        loop {
            let (attempt, offset) = tokio::select! {
                biased;
                said = keeper.read_u8() => match said? {
                    ENDED => (WHOLE, 0),
                    _ => {
                        *is_spent = true;
                        continue;
                    }
                },
                _ = read_to.changed(), if self.attachment.reads_log => {
                    let (attempt, offset) = *read_to.borrow_and_update();
                    (attempt.into(), offset)
                }
            };
            keeper.write_all(&[attempt.to_le_bytes(), offset.to_le_bytes()].concat()).await?;
        }
    }
}

/// The keeper's end. It goes on working, as a client that has left, if there is nobody there.
#[derive(Default)]
pub(crate) struct Client {
    socket: Option<UnixStream>,
    attempt: u64,
    read_to: Option<u64>,
    input_is_whole: bool,
}

/// What a keeper gets for its command to read.
pub(crate) enum LentInput {
    Descriptor(OwnedFd),
    /// An earlier attempt has read from it.
    Spent,
    /// The client has left, or is on another machine.
    Gone,
}

impl Client {
    pub(crate) fn connect(attachment: &Attachment, attempt: u64) -> (Self, Option<LentInput>) {
        let connect = || {
            let socket =
                UnixStream::connect_addr(&SocketAddr::from_abstract_name(&attachment.socket)?)?;
            // Anyone can take the name once the client has left.
            let user = rustix::net::sockopt::socket_peercred(&socket)?.uid;
            if !user.is_root() && user != rustix::process::geteuid() {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            socket.set_read_timeout(Some(MAX_HANDOVER))?;
            let input = attachment.lends_input.then(|| take_over(&socket)).transpose()?;
            socket.set_nonblocking(true)?;
            io::Result::Ok((socket, input))
        };
        let Ok((socket, input)) = connect() else {
            return (Self::default(), attachment.lends_input.then_some(LentInput::Gone));
        };
        let read_to = attachment.reads_log.then_some(0);
        (Self { socket: Some(socket), attempt, read_to, input_is_whole: false }, input)
    }

    pub(crate) fn interest(&self) -> Option<PollFd<'_>> {
        self.socket.as_ref().map(|socket| PollFd::new(socket, PollFlags::IN))
    }

    /// Takes in what the client has said, without waiting.
    pub(crate) fn listen(&mut self) {
        let Some(socket) = &mut self.socket else { return };
        let mut news = [0; 64 * NEWS_BYTES];
        match socket.read(&mut news) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => (self.socket, self.read_to) = (None, None),
            Ok(length) => {
                for [attempt, offset] in news[..length].as_chunks().0.as_chunks().0 {
                    let (attempt, offset) =
                        (u64::from_le_bytes(*attempt), u64::from_le_bytes(*offset));
                    self.input_is_whole |= attempt == WHOLE;
                    if attempt == self.attempt {
                        self.read_to = self.read_to.map(|_| offset);
                    }
                }
            }
        }
    }

    /// How far the client has read the log, while it wants all of it.
    pub(crate) fn read_to(&self) -> Option<u64> {
        self.read_to
    }

    pub(crate) fn has_left(&self) -> bool {
        self.socket.is_none()
    }

    pub(crate) fn input_is_whole(&self) -> bool {
        self.input_is_whole
    }

    pub(crate) fn say_consumed(&self) {
        self.say(CONSUMED);
    }

    pub(crate) fn ask_if_whole(&self) {
        self.say(ENDED);
    }

    fn say(&self, word: u8) {
        let _ = self.socket.as_ref().map(|mut socket| socket.write(&[word]));
    }
}

fn hand_over(socket: BorrowedFd<'_>, input: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let word = if input.is_some() { HERE_IS_INPUT } else { INPUT_IS_SPENT };
    linux::send_descriptors(socket, word, input.as_slice())
}

fn take_over(socket: &UnixStream) -> io::Result<LentInput> {
    let (word, descriptors) = linux::receive_descriptors(socket.as_fd())?;
    Ok(match descriptors.into_iter().next() {
        Some(descriptor) => LentInput::Descriptor(descriptor),
        None if word == INPUT_IS_SPENT => LentInput::Spent,
        None => LentInput::Gone,
    })
}
