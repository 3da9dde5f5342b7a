//! The HTTP client that both ends use, and its certificates.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{Request, StatusCode, Uri};
use ureq::tls::{Certificate, ClientCert, PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Error};

/// The largest answer: orders with the longest prompt and environment, every byte escaped.
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const MAX_STALL: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Client(Agent);

impl Client {
    /// With no `roots`, it trusts what this system does.
    pub(crate) fn new(roots: Option<&[Certificate<'static>]>, own: Option<ClientCert>) -> Self {
        #[allow(deprecated, reason = "the one with post-quantum keys is a far larger C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(roots.map_or(RootCerts::PlatformVerifier, RootCerts::new_with_certs))
            .client_cert(own)
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("dogwatch/", env!("CARGO_PKG_VERSION")))
            // A redirect or a proxy would take a token to a host that nobody named.
            .max_redirects(0)
            .proxy(None)
            .http_status_as_error(false)
            .timeout_resolve(Some(CONNECT_WITHIN))
            .timeout_connect(Some(CONNECT_WITHIN))
            .timeout_per_read(Some(MAX_STALL))
            .timeout_per_write(Some(MAX_STALL));
        Self(config.build().new_agent())
    }

    /// If the caller is dropped, the exchange still runs to its end.
    pub(crate) async fn send(
        &self,
        request: Request<Vec<u8>>,
    ) -> Result<(StatusCode, Vec<u8>), Error> {
        let agent = self.0.clone();
        let exchange = tokio::task::spawn_blocking(move || {
            let (head, body) = agent.run(request)?.into_parts();
            Ok((head.status, body.into_with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?))
        });
        exchange.await.map_err(io::Error::from)?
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

pub(crate) fn certificates(pem: &[u8]) -> io::Result<Vec<Certificate<'static>>> {
    let mut found = Vec::new();
    for item in parse_pem(pem) {
        if let PemItem::Certificate(certificate) = item.map_err(io::Error::other)? {
            found.push(certificate);
        }
    }
    if found.is_empty() { Err(io::Error::other("it holds no PEM certificate")) } else { Ok(found) }
}

/// Whether the two sides do not trust each other, which waiting will not mend.
pub(crate) fn is_distrust(error: &Error) -> bool {
    match error {
        Error::Io(error) => error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
        other => matches!(other, Error::Rustls(_) | Error::Tls(_)),
    }
}
