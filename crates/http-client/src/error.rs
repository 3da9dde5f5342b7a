//! Why a request got no answer.

use std::io;

/// Why a request got no answer. The message never quotes a URL, a header or the server, since any
/// of them may hold a secret. [`Tls`](Self::Tls) holds the details.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The two sides do not trust each other, which waiting will not mend.
    #[error("{}", describe_tls(.0))]
    Tls(rustls::Error),
    #[error("it took too long")]
    TimedOut,
    #[error("the proxy failed")]
    Proxy,
    #[error("the answer is too large")]
    TooLarge,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Http(hyper::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        tls_error_in(&error).unwrap_or(Self::Io(error))
    }
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        // In TLS 1.3 a server refuses a client's certificate only after the handshake.
        let mut causes =
            std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
        causes.find_map(|cause| tls_error_in(cause.downcast_ref()?)).unwrap_or(Self::Http(error))
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}

fn tls_error_in(error: &io::Error) -> Option<Error> {
    error.get_ref()?.downcast_ref().cloned().map(Error::Tls)
}

fn describe_tls(error: &rustls::Error) -> &'static str {
    match error {
        rustls::Error::InvalidCertificate(_) => {
            "its certificate is not trusted, has expired, or is for another host"
        }
        rustls::Error::General(_) => "this machine has no certificates to trust",
        _ => "the TLS handshake failed",
    }
}
