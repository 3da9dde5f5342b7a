//! A notifier that posts to a URL.
//!
//! Any part of the URL, and any header, may be a secret. So no error passes on the words of the
//! server, which can quote them.

use std::sync::Arc;
use std::time::Duration;

use dispatcher::{Notice, Notifier, NotifyError, async_trait};
use http_client::header::{
    CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, TRANSFER_ENCODING,
};
use http_client::{HeaderMap, Method, Request, Server, Tls, Uri};

use super::format::{Format, heading};
use crate::ServiceError;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Posts each notice. Any 2xx status means delivered, and no redirect is followed.
#[derive(Clone)]
#[must_use]
pub struct Webhook {
    server: Arc<Server>,
    headers: HeaderMap,
    timeout: Duration,
    format: Format,
}

impl Webhook {
    /// Posts to this URL, through the proxy that variables such as `HTTPS_PROXY` name. The format is
    /// JSON, unless the URL is Slack's, Discord's or ntfy.sh's.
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
            format: Format::for_url(server.url()),
            server: Arc::new(server.through_proxy(|name| std::env::var(name).ok())),
            headers: HeaderMap::new(),
            timeout: TIMEOUT,
        })
    }

    /// Words each notice in this format.
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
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
        let mut request = Request::new(self.format.body(notice)?.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.server.url().clone();
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.format == Format::Ntfy {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
            headers.insert("title", heading(notice).try_into().map_err(NotifyError::new)?);
        }
        headers.extend(self.headers.clone());
        let post =
            async { self.server.connect(self.timeout).await?.send(request, self.timeout).await };
        let unreachable =
            |error| NotifyError::new(format_args!("cannot reach the webhook: {error}"));
        let answer = post.await.map_err(unreachable)?;
        let error = NotifyError::new(format_args!("the webhook answered {}", answer.status()));
        match (answer.status().as_u16(), answer.headers().get(RETRY_AFTER).and_then(delay_in)) {
            (200..300, _) => Ok(()),
            // It refuses this body. A bad token or URL is tried again, since that can be mended.
            (400 | 413 | 415 | 422, _) => Err(error.for_good()),
            (_, Some(delay)) => Err(error.retry_after(delay)),
            (_, None) => Err(error),
        }
    }
}

/// Reads `Retry-After`, which is seconds or a date.
fn delay_in(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    date.duration_since(jiff::Timestamp::now()).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chat_services_own_address_picks_its_format() {
        for (url, format) in [
            ("https://hooks.slack.com/services/T/B/x", Format::Slack),
            ("https://Discord.com/api/webhooks/1/x", Format::Discord),
            ("https://ntfy.sh/mine", Format::Ntfy),
            ("https://example.com/ntfy.sh", Format::Json),
        ] {
            assert_eq!(Webhook::new(url).unwrap().format, format, "{url}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let delay = |text| delay_in(&HeaderValue::from_static(text));
        assert_eq!(delay("1.5"), Some(Duration::from_millis(1500)));
        assert!(delay("Thu, 01 Jan 2099 00:00:00 GMT") > Some(Duration::from_secs(3600)));
        assert_eq!([delay("-1"), delay("soon"), delay("inf")], [None; 3]);
    }
}
