//! A notifier that posts to a URL.
//!
//! Any part of the URL, and any header, may be a secret. So no error passes on the words of the
//! server, which can quote them.

use std::time::Duration;

use async_trait::async_trait;
use dispatcher::{Notice, Notifier, NotifyError};
use http_client::header::{CONTENT_TYPE, HeaderValue};
use http_client::{HeaderMap, Method, Request, Server, Tls, Uri};

use super::json_line;

/// Posts each notice as JSON. Any 2xx status means delivered.
pub(crate) struct Webhook {
    server: Server,
    headers: HeaderMap,
    timeout: Duration,
}

impl Webhook {
    pub(crate) fn new(url: Uri, mut headers: HeaderMap, timeout: Duration) -> Self {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        let server =
            Server::new(url, Tls::default()).through_proxy(|name| std::env::var(name).ok());
        Self { server, headers, timeout }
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
