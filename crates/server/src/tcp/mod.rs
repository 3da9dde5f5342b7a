//! The API on TCP, where anyone may knock: the listener, and who is let in.

mod connections;
mod names;
mod token;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use socket2::SockRef;
use tokio::sync::watch;

pub(crate) use connections::serve;
pub use names::{BadHostName, HostName};
pub use token::OperatorToken;

/// Thousands of remote runs call within moments of a restart, and one that is dropped waits a second.
const BACKLOG: i32 = 4096;

/// A [`Server`](crate::Server)'s TCP side. It is shut until [`listen`](Self::listen) is called, or
/// an operator asks for a listener over the socket. Clones share it.
#[derive(Clone)]
pub struct Tcp(Arc<Shared>);

/// What a TCP listener lets in, and for how long.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TcpSettings {
    /// The names that clients may know it by, beside `localhost` and IP addresses.
    pub hosts: Vec<HostName>,
    /// How long a client may take over a request's head, or stall in its body or in reading.
    pub client_timeout: Duration,
    /// How many connections are served at once. Further ones wait in the kernel's queue.
    pub max_connections: usize,
}

/// Why there is no TCP listener.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TcpError {
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, io::Error),
    /// The token's file cannot be read or made, or holds no fit token.
    #[error("cannot use the token in `{}`: {}", .0.display(), .1)]
    Token(PathBuf, io::Error),
}

/// Marks a request that came over TCP.
#[derive(Clone)]
pub(crate) struct Remote(pub(crate) Arc<TcpSettings>);

struct Shared {
    token_file: PathBuf,
    /// Held while the listener or the token is changed, so that two callers make one of each.
    changing: Mutex<()>,
    token: watch::Sender<Option<OperatorToken>>,
    listener: watch::Sender<Option<(Arc<TcpListener>, SocketAddr)>>,
    settings: watch::Sender<Arc<TcpSettings>>,
}

impl Tcp {
    /// The operator's token is kept in this file, which is made when it is first needed.
    pub fn new(token_file: impl Into<PathBuf>) -> Self {
        Self(Arc::new(Shared {
            token_file: token_file.into(),
            changing: Mutex::new(()),
            token: watch::Sender::new(None),
            listener: watch::Sender::new(None),
            settings: watch::Sender::default(),
        }))
    }

    /// Applies to connections that are made from now on.
    pub fn reconfigure(&self, settings: TcpSettings) {
        self.0.settings.send_replace(Arc::new(settings));
    }

    /// Listens on `address`, unless it listens already, and says where it does.
    ///
    /// Each call reads the token's file again. If the token is another one, every connection that
    /// was made before is closed.
    ///
    /// # Errors
    /// If the token cannot be had, or the address cannot be bound. Nothing is opened then.
    pub fn listen(&self, address: SocketAddr) -> Result<SocketAddr, TcpError> {
        let _changing = self.0.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let token = OperatorToken::read_or_make(&self.0.token_file)?;
        self.0.token.send_if_modified(|known| {
            let is_new = !known.as_ref().is_some_and(|known| known.matches(token.reveal()));
            *known = Some(token);
            is_new
        });
        if let Some(address) = self.address() {
            return Ok(address);
        }
        let bind = || {
            let listener = TcpListener::bind(address)?;
            SockRef::from(&listener).listen(BACKLOG)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        };
        let (bound, listener) = bind().map_err(|error| TcpError::Bind(address, error))?;
        self.0.listener.send_replace(Some((Arc::new(listener), bound)));
        Ok(bound)
    }

    /// Where it listens, if it does.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.listener.borrow().as_ref().map(|(_, address)| *address)
    }

    pub(crate) fn is_operator(&self, bearer: &str) -> bool {
        self.0.token.borrow().as_ref().is_some_and(|token| token.matches(bearer))
    }
}

impl Default for TcpSettings {
    fn default() -> Self {
        // A quarter of the usual limit on open files, so that strangers cannot starve the runs.
        Self { hosts: Vec::new(), client_timeout: Duration::from_secs(30), max_connections: 256 }
    }
}
