//! A notifier that posts to a URL.
//!
//! Any part of the URL, and any header, may be a secret. So no error passes on the words of the
//! server, which can quote them.

use std::sync::Arc;
use std::time::Duration;

use dispatcher::{Notice, Notifier, NotifyError, async_trait};
use http_client::header::{
    CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, TRANSFER_ENCODING,
};
use http_client::{HeaderMap, Method, Request, Server, Tls, Uri};

use super::json_line;
use crate::ServiceError;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Posts each notice as JSON. Any 2xx status means delivered, and no redirect is followed.
#[derive(Clone)]
#[must_use]
pub struct Webhook {
    server: Arc<Server>,
    headers: HeaderMap,
    timeout: Duration,
}

impl Webhook {
    /// Posts to this URL, through the proxy that variables such as `HTTPS_PROXY` name.
    ///
    /// # Errors
    /// When it is not an `http` or `https` URL.
    pub fn new(url: &str) -> Result<Self, ServiceError> {
        let url = url.trim().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.filter(|url| url.host().is_some_and(|host| !host.is_empty()));
        let fault = "expected an http or https URL, as in \"https://example.com/hook\"";
        let server = Server::new(url.ok_or_else(|| ServiceError::invalid(fault))?, Tls::default());
        Ok(Self {
            server: Arc::new(server.through_proxy(|name| std::env::var(name).ok())),
            headers: [(CONTENT_TYPE, HeaderValue::from_static("application/json"))]
                .into_iter()
                .collect(),
            timeout: TIMEOUT,
        })
    }

    /// Sets a header of each request.
    ///
    /// # Errors
    /// When the name or the value cannot be sent, or the header is one that frames the body.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, ServiceError> {
        let (name, value) = Self::parse_header(name, value)?;
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Gives up on a server that is silent for this long. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Checks a header, for a caller that has no URL yet.
    #[doc(hidden)]
    pub fn parse_header(
        name: &str,
        value: &str,
    ) -> Result<(HeaderName, HeaderValue), ServiceError> {
        // A whole header line, pasted as a name, holds its secret.
        let name = HeaderName::try_from(name)
            .map_err(|_| ServiceError::invalid("a header's name is letters, digits and `-`"))?;
        let refuse = |fault| ServiceError::Invalid(format!("the header `{name}` {fault}"));
        if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
            return Err(refuse("cannot be set"));
        }
        let value = HeaderValue::try_from(value.trim());
        Ok((name.clone(), value.map_err(|_| refuse("needs one line of ASCII text"))?))
    }
}

#[async_trait]
impl Notifier for Webhook {
    async fn notify(&self, notice: &Notice) -> Result<(), NotifyError> {
        let mut request = Request::new(json_line(notice)?.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.server.url().clone();
        *request.headers_mut() = self.headers.clone();
        let post =
            async { self.server.connect(self.timeout).await?.send(request, self.timeout).await };
        match post.await.map(|answer| answer.status()) {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(NotifyError::new(format_args!("the webhook answered {status}"))),
            Err(error) => Err(NotifyError::new(format_args!("cannot reach the webhook: {error}"))),
        }
    }
}
