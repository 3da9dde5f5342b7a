//! The way to the daemon from inside a run on a cluster's node.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Connection, enclosing_run_token};
use crate::home::{Home, variable};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// The daemon's URL, and the token that every request to it bears.
pub(super) struct Remote {
    pub(super) url: Uri,
    pub(super) token: String,
}

impl Remote {
    /// A run that names a home of its own means a daemon on its node.
    pub(super) fn of_enclosing_run(home: &Home) -> Option<Self> {
        let url = variable("DOGWATCH_URL").filter(|_| !home.is_named())?;
        Some(Self { url: url.to_str()?.parse().ok()?, token: enclosing_run_token()? })
    }

    /// The outer error will not pass by itself. The inner one means that the daemon is away.
    pub(super) async fn dial(&self) -> io::Result<io::Result<Box<dyn Connection>>> {
        let is_secure = self.url.scheme_str() == Some("https");
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let connecting = tokio::time::timeout(CONNECT_WITHIN, TcpStream::connect((host, port)));
        let stream = match connecting.await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) if is_secure => stream,
            plain => return Ok(plain.map(|stream| Box::new(stream) as _)),
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let tls = TlsConnector::from(Arc::new(tls().map_err(io::Error::other)?));
        match tls.connect(name, stream).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(error),
            secured => Ok(secured.map(|stream| Box::new(stream) as _)),
        }
    }
}

fn tls() -> Result<ClientConfig, Box<dyn std::error::Error + Send + Sync>> {
    let config = ClientConfig::builder_with_provider(crate::tls::provider())
        .with_safe_default_protocol_versions()?;
    let Some(file) = variable("DOGWATCH_CACERT") else {
        return Ok(config.with_platform_verifier()?.with_no_client_auth());
    };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(file)? {
        roots.add(certificate?)?;
    }
    Ok(config.with_root_certificates(roots).with_no_client_auth())
}
