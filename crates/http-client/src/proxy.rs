//! Choosing a proxy from the environment, and opening a tunnel through it.

use hyper::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Error;
use crate::connection::{Stream, basic_credentials, split_authority};

/// The first of these that holds an HTTP proxy is used, whatever the server's scheme.
const VARIABLES: [&str; 6] =
    ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// The `http` or `https` proxy to use for this host, if any.
pub(crate) fn choose(host: &str, variable: impl Fn(&str) -> Option<String>) -> Option<Uri> {
    let exempt = variable("NO_PROXY").or_else(|| variable("no_proxy")).unwrap_or_default();
    let (exempt, host) = (exempt.to_ascii_lowercase(), host.to_ascii_lowercase());
    if exempt.split(',').any(|pattern| matches(pattern.trim().trim_matches(['[', ']']), &host)) {
        return None;
    }
    VARIABLES.into_iter().filter_map(variable).find_map(|url| {
        let scheme = if url.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{url}").parse::<Uri>().ok();
        url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
    })
}

/// Asks the proxy at the other end of `stream` to connect it to `target`, a host and port.
pub(crate) async fn open_tunnel(
    stream: &mut Box<dyn Stream>,
    proxy: &Uri,
    target: &str,
) -> Result<(), Error> {
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
    if let (Some(user), _) = split_authority(proxy) {
        let credentials = basic_credentials(user);
        request += &format!("Proxy-Authorization: {credentials}\r\n");
    }
    stream.write_all((request + "\r\n").as_bytes()).await?;
    stream.flush().await?;
    // A byte at a time, since what follows the head belongs to the server.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_ANSWER_BYTES {
        head.push(stream.read_u8().await.map_err(|_| Error::Proxy)?);
    }
    match head.split(|byte| *byte == b' ').nth(1) {
        Some([b'2', ..]) if head.len() < MAX_ANSWER_BYTES => Ok(()),
        _ => Err(Error::Proxy),
    }
}

/// Whether an entry of `NO_PROXY` covers the host. A `*` or `.` at either end stands for more.
fn matches(pattern: &str, host: &str) -> bool {
    pattern == host
        || pattern.starts_with(['*', '.']) && host.ends_with(pattern.trim_start_matches('*'))
        || pattern.ends_with(['*', '.']) && host.starts_with(pattern.trim_end_matches('*'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socks_proxy_does_not_hide_one_that_can_be_used() {
        let variable = |name: &str| match name {
            "ALL_PROXY" => Some("socks5://socks.example:1080".into()),
            "HTTPS_PROXY" => Some("http://web.example:3128".into()),
            _ => None,
        };
        assert_eq!(choose("hooks.example", variable).unwrap().host(), Some("web.example"));
    }

    #[test]
    fn credentials_in_a_url_are_decoded() {
        assert_eq!(basic_credentials("u:p%40ss"), basic_credentials("u:p@ss"));
    }
}
