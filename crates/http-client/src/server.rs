//! Connecting to a server: its name, TCP, perhaps a proxy, and TLS.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, oneshot};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::connection::Stream;
use crate::{Connection, Error, Tls, proxy};

/// An `http` or `https` server, and the way to it.
pub struct Server {
    url: Uri,
    proxy: Option<Uri>,
    tls: Tls,
    /// Made on first use, since reading the system's certificates is slow and may fail.
    connector: OnceCell<TlsConnector>,
}

impl Server {
    /// The server at this URL's scheme, host and port.
    pub fn new(url: Uri, tls: Tls) -> Self {
        Self { url, proxy: None, tls, connector: OnceCell::new() }
    }

    /// Goes through the proxy that variables such as `HTTPS_PROXY` and `NO_PROXY` choose, if any.
    pub fn through_proxy(self, variable: impl Fn(&str) -> Option<String>) -> Self {
        Self { proxy: proxy::choose(host(&self.url), variable), ..self }
    }

    /// The URL that it was made with.
    pub fn url(&self) -> &Uri {
        &self.url
    }

    /// Opens a new connection, or gives up after `limit`. No request has been sent if this fails.
    pub async fn connect(&self, limit: Duration) -> Result<Connection, Error> {
        let connecting = async {
            let first_hop = self.proxy.as_ref().unwrap_or(&self.url);
            let mut stream: Box<dyn Stream> = Box::new(connect_tcp(first_hop, limit).await?);
            if let Some(proxy) = &self.proxy {
                stream = self.secure(stream, proxy).await?;
                let target = format!("{}:{}", self.url.host().unwrap_or_default(), port(&self.url));
                proxy::open_tunnel(&mut stream, proxy, &target).await?;
            }
            Connection::over(self.secure(stream, &self.url).await?).await
        };
        timeout(limit, connecting).await?
    }

    /// Starts TLS on the stream, if the URL is `https`.
    async fn secure(&self, stream: Box<dyn Stream>, url: &Uri) -> Result<Box<dyn Stream>, Error> {
        if url.scheme_str() != Some("https") {
            return Ok(stream);
        }
        let make = async || self.tls.config().map(|config| Arc::new(config).into());
        let connector = self.connector.get_or_try_init(make).await.map_err(Error::Tls)?;
        let own = self.tls.server_name.as_deref().filter(|_| *url == self.url);
        let name = ServerName::try_from(own.unwrap_or(host(url)).to_owned());
        let name = name.map_err(|_| Error::Tls(rustls::Error::UnsupportedNameType))?;
        Ok(Box::new(connector.connect(name, stream).await?))
    }
}

/// Tries each of the host's addresses in turn, so that a silent one cannot use up all the time.
async fn connect_tcp(url: &Uri, limit: Duration) -> Result<TcpStream, Error> {
    let addresses = resolve(host(url), port(url)).await?;
    let mut failure = Error::Io(io::Error::other("its host was not found"));
    for address in &addresses {
        match timeout(limit / addresses.len() as u32, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
            Ok(Err(error)) => failure = error.into(),
            Err(late) => failure = late.into(),
        }
    }
    Err(failure)
}

async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![(address, port).into()]);
    }
    let (name, (sender, found)) = ((host.to_owned(), port), oneshot::channel());
    // Not one of tokio's threads, which a daemon that leaves would wait for.
    std::thread::Builder::new().spawn(move || _ = sender.send(name.to_socket_addrs()))?;
    Ok(found.await.map_err(io::Error::other)??.collect())
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })
}
