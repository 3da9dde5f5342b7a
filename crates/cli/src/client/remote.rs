//! The way to the daemon from inside a run on a cluster's node.

use std::time::{Duration, Instant};

use http_client::{Connection, Server, Tls, Uri, certificates};

use crate::error::{Error, Result};
use crate::home::{Home, enclosing_run_token, variable};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// The daemon's URL, and the token that every request to it bears.
pub(super) struct Remote {
    pub(super) url: Uri,
    pub(super) token: String,
}

impl Remote {
    /// `None` outside a remote run, and in one that names a home: that means a daemon on its node.
    pub(super) fn of_enclosing_run(home: &Home) -> Option<Self> {
        let url = variable("DOGWATCH_URL").filter(|_| !home.is_named())?;
        Some(Self { url: url.to_str()?.parse().ok()?, token: enclosing_run_token()? })
    }

    /// Connects to the daemon, and waits up to `max_absence` for one that is away.
    pub(super) async fn connect(&self, max_absence: Duration) -> Result<Connection> {
        let (began, url) = (Instant::now(), &self.url);
        let action = format!("reach the daemon at {url}");
        let file = variable("DOGWATCH_CACERT").filter(|_| url.scheme_str() == Some("https"));
        let roots = file.map(|file| certificates(&std::fs::read(file)?));
        let roots = roots.transpose().map_err(Error::cannot(&action))?;
        let server = Server::new(url.clone(), Tls { roots, ..Tls::default() });
        loop {
            match server.connect(CONNECT_WITHIN).await {
                Ok(connection) => return Ok(connection),
                Err(http_client::Error::Tls(error)) => return Err(Error::cannot(action)(error)),
                Err(error) if began.elapsed() > max_absence => {
                    return Err(Error::Unreachable(format!("no daemon answers at {url}: {error}")));
                }
                Err(_) => tokio::time::sleep(RETRY_EVERY).await,
            }
        }
    }
}
