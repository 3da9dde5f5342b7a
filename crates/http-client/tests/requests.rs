//! Requests to servers and proxies that the tests play, in memory or on loopback.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::time::Duration;

use http_client::{Bytes, Connection, Error, Request, Server, Tls, read_body};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, duplex};
use tokio::net::TcpListener;

const STALL: Duration = Duration::from_secs(15);
const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nfine";

fn post(url: &str, body: Vec<u8>) -> Request<Bytes> {
    Request::post(url).body(body.into()).unwrap()
}

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    head
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

fn server(address: &str, variables: &[(&str, &str)]) -> Server {
    let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
    Server::new(format!("http://{address}").parse().unwrap(), Tls::default())
        .through_proxy(variable)
}

#[tokio::test]
async fn host_and_user_of_the_url_become_headers_and_the_connection_is_used_again() {
    let (near, mut far) = duplex(4096);
    let mut connection = Connection::over(near).await.unwrap();
    for (limit, expected) in [(4, Ok(b"fine".to_vec())), (3, Err("the answer is too large"))] {
        assert!(connection.is_reusable().await);
        let serve = async { (read_head(&mut far).await, far.write_all(OK).await).0 };
        let request = post("http://me:pw@example.test:81?a=b", vec![]);
        let (answer, head) = tokio::join!(connection.send(request, STALL), serve);
        for line in ["POST /?a=b ", "host: example.test:81\r", "authorization: Basic bWU6cHc=\r"] {
            assert!(head.contains(line), "{head}");
        }
        let body = read_body(answer.unwrap().into_body(), limit, STALL).await;
        assert_eq!(body.map_err(|error| error.to_string()), expected.map_err(Into::into));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_upload_goes_on_while_it_moves_and_a_silent_server_is_given_up() {
    let (near, mut far) = duplex(4096);
    let mut connection = Connection::over(near).await.unwrap();
    let serve = async {
        read_head(&mut far).await;
        for _ in 0..8 {
            tokio::time::sleep(STALL / 3).await;
            far.read_exact(&mut vec![0; 512 << 10]).await.unwrap();
        }
        far.write_all(OK).await.unwrap();
    };
    let (answer, ()) =
        tokio::join!(connection.send(post("http://a/", vec![0; 4 << 20]), STALL), serve);
    read_body(answer.unwrap().into_body(), 4, STALL).await.unwrap();

    assert!(connection.is_reusable().await);
    let unanswered = connection.send(post("http://a/", vec![]), STALL).await;
    assert!(matches!(unanswered, Err(Error::TimedOut)));
}

#[tokio::test]
async fn proxy_is_asked_for_a_tunnel_with_its_own_credentials() {
    let ((proxy, proxy_address), (_target, address)) = (listen().await, listen().await);
    let variables =
        [("https_proxy", &*format!("me:p%77@{proxy_address}")), ("NO_PROXY", "other,.test,")];
    let server = server(&address, &variables);
    for (status, outcome) in [("200 Connected", None), ("407 No", Some("the proxy failed"))] {
        let serve = async {
            let mut stream = proxy.accept().await.unwrap().0;
            let head = read_head(&mut stream).await;
            stream.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await.unwrap();
            head
        };
        let (connected, head) = tokio::join!(server.connect(STALL), serve);
        assert!(head.starts_with(&format!("CONNECT {address} ")), "{head}");
        assert!(head.contains("Proxy-Authorization: Basic bWU6cHc=\r"), "{head}");
        assert_eq!(connected.err().map(|error| error.to_string()).as_deref(), outcome);
    }
}

#[tokio::test]
async fn host_that_no_proxy_covers_is_reached_directly() {
    let ((_proxy, proxy_address), (target, address)) = (listen().await, listen().await);
    for exempt in ["*", "a, 127.0.0.1", ".0.1", "*0.1", "127.", "127*"] {
        let server = server(&address, &[("HTTP_PROXY", &proxy_address), ("no_proxy", exempt)]);
        let _connection = server.connect(STALL).await.unwrap();
        target.accept().await.unwrap();
    }
}
