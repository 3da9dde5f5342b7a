//! Sending requests over one connection, and reading their answers.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{ACCEPT, AUTHORIZATION, HOST, USER_AGENT};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::Error;

/// A request's body is handed over in pieces of this size, so that a slow upload shows progress.
const PIECE_BYTES: usize = 16 << 10;

/// An open connection. Dropping it, and any answer that is being read, closes it.
pub struct Connection {
    sender: SendRequest<Upload>,
    /// The task that does the reading and writing, until its result has been taken.
    driver: Option<JoinHandle<hyper::Result<()>>>,
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

/// A request's body, which reports each piece that is taken from it.
struct Upload {
    rest: Bytes,
    progress: Arc<Notify>,
}

impl Connection {
    /// Speaks HTTP over a stream that is already open, such as a Unix socket.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, Error> {
        let stream: Box<dyn Stream> = Box::new(stream);
        let (sender, driver) = handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, driver: Some(tokio::spawn(driver)) })
    }

    /// Waits until the last answer has been read. False if the connection has closed instead.
    pub async fn is_reusable(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    /// Sends a request that has a whole URL, and returns once the head of its answer has come.
    /// It fails if nothing moves for `max_stall`. [`Duration::MAX`] waits for ever.
    pub async fn send(
        &mut self,
        request: Request<Bytes>,
        max_stall: Duration,
    ) -> Result<Response<Incoming>, Error> {
        let progress = Arc::new(Notify::new());
        let request =
            for_the_wire(request)?.map(|rest| Upload { rest, progress: progress.clone() });
        let mut answer = pin!(self.sender.send_request(request));
        let mut error = loop {
            tokio::select! {
                biased;
                answer = &mut answer => match answer {
                    Ok(answer) => return Ok(answer),
                    Err(error) => break error,
                },
                () = progress.notified() => {}
                () = sleep(max_stall) => return Err(Error::TimedOut),
            }
        };
        // If the connection failed before it was given the request, only its task knows why.
        if let Some(driver) = self.driver.take_if(|_| error.is_canceled())
            && let Ok(Ok(Err(cause))) = timeout(max_stall, driver).await
        {
            error = cause;
        }
        Err(error.into())
    }
}

/// Reads the next piece of an answer's body. `None` at its end.
pub async fn next_piece(body: &mut Incoming) -> Result<Option<Bytes>, Error> {
    Ok(body.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Reads a whole body of at most `max_bytes`. It fails if nothing comes for `max_stall`.
pub async fn read_body(
    mut body: Incoming,
    max_bytes: usize,
    max_stall: Duration,
) -> Result<Vec<u8>, Error> {
    let mut whole = Vec::new();
    while let Some(piece) = timeout(max_stall, next_piece(&mut body)).await?? {
        if piece.len() > max_bytes - whole.len() {
            return Err(Error::TooLarge);
        }
        whole.extend_from_slice(&piece);
    }
    Ok(whole)
}

/// Moves the URL's host and user into headers, and adds the usual ones. The caller's own win.
fn for_the_wire(request: Request<Bytes>) -> io::Result<Request<Bytes>> {
    let (mut head, body) = request.into_parts();
    let (user, host) = split_authority(&head.uri);
    let credentials = user.map(basic_credentials);
    let agent = concat!("dogwatch/", env!("CARGO_PKG_VERSION"));
    let defaults = [(HOST, host), (USER_AGENT, agent), (ACCEPT, "*/*")].into_iter();
    for (name, value) in defaults.chain(credentials.as_deref().map(|it| (AUTHORIZATION, it))) {
        head.headers.entry(name).or_insert(value.parse().map_err(io::Error::other)?);
    }
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{}{query}", head.uri.path()).parse().map_err(io::Error::other)?;
    Ok(Request::from_parts(head, body))
}

/// A URL's `user:password`, if it has one, and its `host:port`.
pub(crate) fn split_authority(url: &Uri) -> (Option<&str>, &str) {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host))
}

/// The value of an authorization header for a URL's `user:password`, or for a user alone.
pub(crate) fn basic_credentials(user: &str) -> String {
    let mut user = Vec::from_iter(percent_encoding::percent_decode_str(user));
    if !user.contains(&b':') {
        user.push(b':');
    }
    format!("Basic {}", BASE64_STANDARD.encode(user))
}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.progress.notify_one();
        let length = self.rest.len().min(PIECE_BYTES);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}
