//! TLS in both directions, on loopback. It needs `openssl`.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use http_client::{Bytes, Error, Request, Server, Tls, certificates, private_key};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

const LIMIT: Duration = Duration::from_secs(600);

/// A new key and its self-signed certificate, as PEM.
fn new_identity() -> Vec<u8> {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -keyout -";
    Command::new("openssl").args(arguments.split(' ')).output().unwrap().stdout
}

/// Serves those who show the server's own certificate, and returns its URL.
#[allow(deprecated, reason = "there is only one provider to choose")]
async fn serve(pem: &[u8]) -> String {
    let (chain, mut roots) = (certificates(pem).unwrap(), RootCertStore::empty());
    roots.add(chain[0].clone()).unwrap();
    let clients = WebPkiClientVerifier::builder(roots.into()).build().unwrap();
    let config = ServerConfig::builder().with_client_cert_verifier(clients);
    let config = config.with_single_cert(chain, private_key(pem).unwrap()).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        // Kept open, so that no reset overtakes what was written.
        let mut open = Vec::new();
        while let Ok((stream, _)) = listener.accept().await {
            let mut accepted = acceptor.accept(stream).into_fallible().await;
            if let Ok(stream) = &mut accepted {
                stream.read_u8().await.unwrap();
                stream.write_all(b"HTTP/1.1 204 Fine\r\n\r\n").await.unwrap();
            }
            open.push(accepted);
        }
    });
    url
}

#[tokio::test]
async fn distrust_on_either_side_is_a_tls_error() {
    let (ours, other) = (new_identity(), new_identity());
    let url = serve(&ours).await;
    let get = async |trusted: &[u8], shown: Option<&[u8]>| {
        let identity = shown.map(|pem| (certificates(pem).unwrap(), private_key(pem).unwrap()));
        let tls = Tls { roots: certificates(trusted).ok(), identity, server_name: None };
        let mut connection = Server::new(url.parse().unwrap(), tls).connect(LIMIT).await?;
        connection.send(Request::get(&url).body(Bytes::new()).unwrap(), LIMIT).await
    };
    assert_eq!(get(&ours, Some(&ours)).await.unwrap().status(), 204);
    for refused in [get(&other, Some(&ours)).await, get(&ours, None).await] {
        assert!(matches!(refused, Err(Error::Tls(_))), "{refused:?}");
    }
}
