//! The socket between a daemon and a keeper that it started, and what is said over it.
//!
//! | From | Says |
//! |---|---|
//! | daemon | a run's [`Orders`] |
//! | daemon | if no answer comes in time, that the orders are withdrawn |
//! | keeper | [`Answer::Marked`]; after any other answer it leaves |
//! | daemon | to a tethered keeper, each new end of its lease |
//! | keeper | a [`FinishReport`], once the run is no longer alive |
//! | daemon | that the ledger has the exit. It may then send the next run's orders |
//!
//! Unless it is a [tether](crate::supervise::Tether), the socket only saves time. Either side may
//! die at any point, and the run's folder tells the rest.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use dispatch_state::{Exit, Failure, Resources};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::folder::is_disk_full;
use crate::supervise::{Job, Tether};

const FORMAT: u8 = 6;
const MAX_ERROR_BYTES: u64 = 4096;

const MARKED: u8 = b'm';
const ALREADY_TAKEN: u8 = b'b';
const NO_ROOM: u8 = b'r';
/// Followed by an error's text, up to the socket's end.
const FAILED: u8 = b'f';
/// Followed, in the same write, by the two numbers of its [`Resources`].
const PLAIN_SUCCESS: u8 = b's';
const SEE_FOLDER: u8 = b'x';
const DISMISSED: u8 = b'd';
const WITHDRAWN: u8 = b'w';

/// What a keeper is told. It comes over a socket, so that no environment reaches the disk.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    /// The name of the run's folder.
    pub(crate) key: String,
    pub(crate) job: Job,
    /// Makes the socket a tether, whose lease ends at this time since boot.
    pub(crate) tethered_until: Option<Duration>,
}

/// How the race for a run's marker went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Marked,
    /// A stop or another keeper has it.
    AlreadyTaken,
}

/// What a keeper has recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FinishReport {
    /// Status 0 and no output, which is how most runs end. Nobody need read the folder for that.
    PlainSuccess(Resources),
    SeeFolder,
}

/// The daemon's end.
#[derive(Debug)]
pub(crate) struct SocketToKeeper {
    socket: UnixStream,
    /// `None` if the keeper went without a word.
    finish: OnceCell<Option<FinishReport>>,
}

/// The keeper's end. The daemon may be dead, which changes nothing, so no write to it can fail.
pub(crate) struct SocketToDaemon(File);

/// The exit that [`FinishReport::PlainSuccess`] stands for.
pub(crate) fn plain_success(resources: Resources) -> Exit {
    let mut exit = Exit::new(Ok(None));
    (exit.code, exit.resources) = (Some(0), Some(resources));
    exit
}

impl Orders {
    /// Encodes the orders for the socket, with the job's folder made absolute: a keeper's own
    /// working folder is not its daemon's.
    pub(crate) fn encode(mut self) -> Result<Vec<u8>, Failure> {
        let folder = match &self.job.command.cwd {
            Some(folder) => std::path::absolute(folder.as_os_str()),
            None => std::env::current_dir(),
        };
        let folder = folder.map_err(|error| {
            Failure::structural(format!(
                "cannot find the folder to run in: {error}; give the task an absolute `cwd`"
            ))
        })?;
        self.job.command.cwd = Some(folder.into());
        let body = postcard::to_stdvec(&self).map_err(Failure::transient)?;
        Ok([&[FORMAT][..], &(body.len() as u64).to_le_bytes(), &body].concat())
    }
}

impl SocketToKeeper {
    pub(crate) fn over(socket: UnixStream) -> Self {
        Self { socket, finish: OnceCell::new() }
    }

    pub(crate) async fn order(&mut self, orders: &[u8], limit: Duration) -> io::Result<Answer> {
        let silent = |_| io::Error::other(format!("it gave no answer in {limit:?}"));
        timeout(limit, self.socket.write_all(orders)).await.map_err(silent)??;
        let answer = timeout(limit, self.hear_answer()).await;
        answer.inspect_err(|_| _ = self.socket.try_write(&[WITHDRAWN])).map_err(silent)?
    }

    async fn hear_answer(&mut self) -> io::Result<Answer> {
        let mut answer = [0];
        match (self.socket.read(&mut answer).await?, answer) {
            (1, [MARKED]) => Ok(Answer::Marked),
            (1, [ALREADY_TAKEN]) => Ok(Answer::AlreadyTaken),
            (1, [NO_ROOM]) => Err(io::ErrorKind::StorageFull.into()),
            (1, [FAILED]) => {
                let mut text = Vec::new();
                // If the keeper left orders unread, the text ends in a reset.
                let _ = (&mut self.socket).take(MAX_ERROR_BYTES).read_to_end(&mut text).await;
                Err(io::Error::other(String::from_utf8_lossy(&text).into_owned()))
            }
            _ => Err(io::Error::other("it exited without an answer")),
        }
    }

    /// Returns once the keeper has finished its run, or died.
    pub(crate) async fn finished(&self) {
        self.finish.get_or_init(|| self.hear_finish()).await;
    }

    /// What [`finished`](Self::finished) has heard.
    pub(crate) fn finish(&self) -> Option<FinishReport> {
        self.finish.get().copied().flatten()
    }

    /// If this is not heard, the lease ends all the sooner.
    pub(crate) fn renew(&self, until: Duration) {
        let _ = self.socket.try_write(&Tether::renewal(until));
    }

    /// Tells the keeper that the ledger has its exit. Gives the socket back if it can take orders.
    pub(crate) fn dismiss(self) -> Option<Self> {
        let is_told = self.socket.try_write(&[DISMISSED]).is_ok();
        (is_told && self.finish().is_some()).then(|| Self::over(self.socket))
    }

    async fn hear_finish(&self) -> Option<FinishReport> {
        let mut bytes = [0; 17];
        loop {
            self.socket.readable().await.ok()?;
            return match (self.socket.try_read(&mut bytes), bytes) {
                (Err(error), _) if error.kind() == io::ErrorKind::WouldBlock => continue,
                (Ok(17), [PLAIN_SUCCESS, numbers @ ..]) => {
                    let numbers = numbers.as_chunks().0;
                    let [memory, cpu] = [numbers[0], numbers[1]].map(u64::from_le_bytes);
                    Some(FinishReport::PlainSuccess(Resources::new(memory, cpu)))
                }
                (Ok(1), [SEE_FOLDER, ..]) => Some(FinishReport::SeeFolder),
                _ => None,
            };
        }
    }
}

impl SocketToDaemon {
    pub(crate) fn of_standard_input() -> io::Result<Self> {
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    /// `None` if the daemon has hung up.
    pub(crate) fn orders(&self) -> io::Result<Option<Orders>> {
        match self.read_byte() {
            None => return Ok(None),
            Some(FORMAT) => {}
            Some(_) => {
                return Err(io::Error::other("it is of another version; install the two together"));
            }
        }
        let mut length = [0; 8];
        (&self.0).read_exact(&mut length)?;
        let mut body = Vec::with_capacity(8 << 10);
        (&self.0).take(u64::from_le_bytes(length)).read_to_end(&mut body)?;
        postcard::from_bytes(&body).map(Some).map_err(io::Error::other)
    }

    pub(crate) fn answer(&self, answer: Result<Answer, &io::Error>) {
        match answer {
            Ok(Answer::Marked) => self.write_bytes(&[MARKED]),
            Ok(Answer::AlreadyTaken) => self.write_bytes(&[ALREADY_TAKEN]),
            Err(error) if is_disk_full(error) => self.write_bytes(&[NO_ROOM]),
            Err(error) => self.write_bytes(&[&[FAILED], error.to_string().as_bytes()].concat()),
        }
    }

    pub(crate) fn report(&self, finish: FinishReport) {
        match finish {
            FinishReport::PlainSuccess(used) => {
                let numbers = [used.peak_memory, used.cpu_millis].map(u64::to_le_bytes);
                self.write_bytes(&[&[PLAIN_SUCCESS], numbers.as_flattened()].concat());
            }
            FinishReport::SeeFolder => self.write_bytes(&[SEE_FOLDER]),
        }
    }

    /// Whether the daemon has said anything since its orders, or has hung up.
    pub(crate) fn has_news(&self) -> bool {
        let mut socket = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    pub(crate) fn are_orders_withdrawn(&self) -> bool {
        self.has_news() && self.read_byte() == Some(WITHDRAWN)
    }

    /// Waits for the daemon's word on a finished run. False if it has hung up.
    pub(crate) fn is_dismissed(&self) -> bool {
        self.read_byte() == Some(DISMISSED)
    }

    fn read_byte(&self) -> Option<u8> {
        let mut byte = [0];
        (&self.0).read_exact(&mut byte).ok().map(|()| byte[0])
    }

    fn write_bytes(&self, bytes: &[u8]) {
        let _ = (&self.0).write_all(bytes);
    }
}

impl AsFd for SocketToDaemon {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
