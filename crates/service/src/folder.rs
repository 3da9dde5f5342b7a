//! Where a service keeps its files, and how a client finds it there.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use tokio::net::{UnixListener, UnixSocket};

const SOCKET: &str = "dogwatch.sock";
const OWNER_ONLY: u32 = 0o600;
/// The kernel lowers it to its own limit.
const BACKLOG: u32 = i32::MAX as u32;

/// The layout of the folder that holds a service's ledger, runs and worktrees. The binary calls
/// such a folder a home.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Folder(PathBuf);

/// The right to serve a folder. It ends with the process, however that ends.
#[derive(Debug)]
#[doc(hidden)]
pub struct FolderLock {
    locked: File,
    path: PathBuf,
}

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("ledger.redb")
    }

    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn worktrees(&self) -> PathBuf {
        self.0.join("worktrees")
    }

    /// The folder that passes for this one inside a sandbox. It holds only a socket.
    pub(crate) fn for_sandboxes(&self) -> Self {
        Self(self.0.join(runtime::Sandbox::SOCKET_FOLDER))
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join(SOCKET)
    }

    pub fn token(&self) -> PathBuf {
        self.0.join("token")
    }

    /// Becomes the folder's daemon, unless another process is.
    ///
    /// This is a POSIX record lock: no child inherits it, and a client can ask who holds it without
    /// taking it. Nothing is written, so it works on a full disk.
    pub fn occupy(&self) -> io::Result<Option<FolderLock>> {
        let path = self.lock_file();
        let locked = File::options().append(true).create(true).mode(OWNER_ONLY).open(&path)?;
        match fcntl_lock(&locked, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Some(FolderLock { locked, path })),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// The process id of the folder's daemon; 0 if it is in another pid namespace.
    ///
    /// The daemon itself must not ask: closing any descriptor of the file would release its lock.
    pub fn occupant(&self) -> Option<u32> {
        let file = File::open(self.lock_file()).ok()?;
        let holder = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??;
        Some(holder.pid.map_or(0, |pid| pid.as_raw_nonzero().get().unsigned_abs()))
    }

    /// Listens on the socket, which only its owner can open. The caller occupies the folder, so a
    /// socket that is there already is a dead daemon's.
    pub fn listen(&self) -> io::Result<UnixListener> {
        let _ = fs::remove_file(self.socket());
        let socket = UnixSocket::new_stream()?;
        self.at_socket(|path| socket.bind(path))?;
        fs::set_permissions(self.socket(), Permissions::from_mode(OWNER_ONLY))?;
        socket.listen(BACKLOG)
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        self.at_socket(|path| UnixStream::connect(path))
    }

    /// Binds or connects by a path that fits a socket address, which holds only 107 bytes.
    fn at_socket<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.socket();
        if SocketAddr::from_pathname(&path).is_ok() {
            return act(&path);
        }
        let folder = File::open(&self.0)?;
        act(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())))
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("daemon.lock")
    }
}

impl FolderLock {
    /// False once the folder has been removed. Whatever is at its path then is another daemon's.
    pub fn lasts(&self) -> bool {
        match (self.locked.metadata(), self.path.metadata()) {
            (Ok(ours), Ok(found)) => (ours.dev(), ours.ino()) == (found.dev(), found.ino()),
            (_, Err(error)) => error.kind() != io::ErrorKind::NotFound,
            (Err(_), _) => true,
        }
    }
}
