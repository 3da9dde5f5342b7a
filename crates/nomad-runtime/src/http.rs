//! Calls to Nomad or to the daemon: their limits, and the reuse of connections.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http_client::{Bytes, Connection, Error, Request, Server, StatusCode, Tls, Uri, read_body};

/// The largest answer: orders with the longest prompt and environment, every byte escaped.
const MAX_ANSWER_BYTES: usize = 64 << 20;
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const MAX_STALL: Duration = Duration::from_secs(15);
/// A connection that has been idle for longer may have been dropped by a firewall without a word.
const MAX_IDLE: Duration = Duration::from_secs(15);

/// Sends requests to one server.
pub(crate) struct Client {
    server: Server,
    /// Open connections, each with the time of its last use.
    idle: Mutex<Vec<(Instant, Connection)>>,
}

impl Client {
    pub(crate) fn new(url: Uri, tls: Tls) -> Arc<Self> {
        Arc::new(Self { server: Server::new(url, tls), idle: Mutex::default() })
    }

    /// Sends a request and reads its answer. If the call is dropped, that still runs to its end.
    pub(crate) async fn send(
        self: &Arc<Self>,
        request: Request<Bytes>,
    ) -> Result<(StatusCode, Vec<u8>), Error> {
        let client = self.clone();
        let exchange = tokio::spawn(async move {
            let mut connection = client.connection().await?;
            let (head, body) = connection.send(request, MAX_STALL).await?.into_parts();
            let body = read_body(body, MAX_ANSWER_BYTES, MAX_STALL).await?;
            client.idle().push((Instant::now(), connection));
            Ok((head.status, body))
        });
        exchange.await.map_err(std::io::Error::from)?
    }

    async fn connection(&self) -> Result<Connection, Error> {
        self.idle().retain(|(used, _)| used.elapsed() < MAX_IDLE);
        loop {
            let Some((_, mut connection)) = self.idle().pop() else { break };
            let reusable = tokio::time::timeout(MAX_STALL, connection.is_reusable());
            if reusable.await == Ok(true) {
                return Ok(connection);
            }
        }
        self.server.connect(CONNECT_WITHIN).await
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Instant, Connection)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `url` without a last slash, if paths can be put after it.
pub(crate) fn base(url: &str) -> Option<String> {
    let url = url.trim().trim_end_matches('/');
    let parts: Uri = url.parse().ok()?;
    let is_plain =
        !url.contains(['@', '?', '#']) && parts.host().is_some_and(|host| !host.is_empty());
    (is_plain && matches!(parts.scheme_str(), Some("http" | "https"))).then(|| url.into())
}
