//! A notifier that posts to a URL.
//!
//! Any part of the URL, and any header, may be a secret. So no error passes on the words of the
//! client or the server, which can quote them.

use std::time::Duration;

use async_trait::async_trait;
use dispatcher::{Notice, Notifier, NotifyError};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Request, Uri};
use tokio::sync::oneshot;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Error};

use super::json_line;

/// Posts each notice as JSON. Any 2xx status means delivered.
pub(crate) struct Webhook {
    agent: Agent,
    url: Uri,
    headers: HeaderMap,
}

impl Webhook {
    pub(crate) fn new(url: Uri, mut headers: HeaderMap, timeout: Duration) -> Self {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(crate::tls::provider());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("dogwatch/", env!("CARGO_PKG_VERSION")))
            // A redirect would take the headers to a host that nobody named.
            .max_redirects(0)
            .http_status_as_error(false)
            // Dropping a call does not stop its thread.
            .timeout_global(Some(timeout));
        Self { agent: config.build().new_agent(), url, headers }
    }
}

#[async_trait]
impl Notifier for Webhook {
    async fn notify(&self, notice: &Notice) -> Result<(), NotifyError> {
        let mut request = Request::new(json_line(notice)?);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.url.clone();
        *request.headers_mut() = self.headers.clone();
        let (agent, (answered, answer)) = (self.agent.clone(), oneshot::channel());
        let post = move || _ = answered.send(agent.run(request).map(|answer| answer.status()));
        // Not one of tokio's, which a daemon that leaves would wait for.
        std::thread::Builder::new().name("webhook".into()).spawn(post).map_err(NotifyError::new)?;
        match answer.await.map_err(|_| NotifyError::new("the HTTP client failed"))? {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(NotifyError::new(format_args!("the webhook answered {status}"))),
            Err(error) => {
                Err(NotifyError::new(format_args!("cannot reach the webhook: {}", cause(&error))))
            }
        }
    }
}

fn cause(error: &Error) -> String {
    match error {
        Error::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(error) => tls_cause(error).into(),
            // The system's words, and its resolver's, name no host.
            None => error.to_string(),
        },
        Error::Rustls(error) => tls_cause(error).into(),
        Error::Timeout(_) => "it took too long".into(),
        Error::HostNotFound => "its host was not found".into(),
        Error::ConnectProxyFailed(_) | Error::InvalidProxyUrl => "the proxy failed".into(),
        Error::ConnectionFailed => "the connection failed".into(),
        _ => "the exchange is not valid HTTP".into(),
    }
}

fn tls_cause(error: &rustls::Error) -> &'static str {
    match error {
        rustls::Error::InvalidCertificate(_) => {
            "its certificate is not trusted, has expired, or is for another host"
        }
        rustls::Error::General(_) => "this machine has no certificates to trust",
        _ => "the TLS handshake failed",
    }
}
