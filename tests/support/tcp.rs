//! Plain HTTP on a scratch daemon's TCP listener.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Instant;

use serde_json::Value;

use super::{DEADLINE, Scratch, eventually};

/// A listener, and the operator's token.
pub(crate) struct Remote {
    pub(crate) address: SocketAddr,
    pub(crate) token: String,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Scratch {
    /// Follows the link that `ui` prints.
    #[track_caller]
    pub(crate) fn sign_in(&self) -> Remote {
        let link = self.ok(&["ui"]);
        let rest = link.trim().strip_prefix("http://").unwrap();
        let (address, token) = rest.split_once("/#token=").unwrap();
        Remote { address: address.parse().unwrap(), token: token.into() }
    }
}

impl Remote {
    /// A request such as `GET /v1/status`, as the operator.
    pub(crate) fn ask(&self, request: &str, body: &str) -> Reply {
        self.ask_as(&self.token, request, body)
    }

    pub(crate) fn ask_as(&self, token: &str, request: &str, body: &str) -> Reply {
        self.ask_with(request, &self.headers(token), body)
    }

    /// With these header lines and no others.
    pub(crate) fn ask_with(&self, request: &str, headers: &str, body: &str) -> Reply {
        Reply::read(self.send(request, headers, body))
    }

    /// The header lines of a proper request.
    pub(crate) fn headers(&self, token: &str) -> String {
        format!("Host: {}\r\nAuthorization: Bearer {token}\r\n", self.address)
    }

    /// Leaves the answer unread. In HTTP/1.0 no answer comes in chunks.
    pub(crate) fn send(&self, request: &str, headers: &str, body: &str) -> TcpStream {
        let length = body.len();
        self.write(&format!(
            "{request} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
        ))
    }

    /// A new connection, on which just this has been sent.
    pub(crate) fn write(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }
}

impl Reply {
    /// Reads until the server closes the connection.
    pub(crate) fn read(mut stream: TcpStream) -> Self {
        let (began, mut answer, mut piece) = (Instant::now(), Vec::new(), [0; 8192]);
        while let length @ 1.. = stream.read(&mut piece).unwrap() {
            // A stream's keep-alives would never let the read time out.
            assert!(began.elapsed() < DEADLINE, "the connection was never closed");
            answer.extend_from_slice(&piece[..length]);
        }
        let answer = String::from_utf8_lossy(&answer);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Self { status, head: head.to_lowercase(), body: body.into() }
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// It is an error in the API's one shape, with this status and code.
    #[track_caller]
    pub(crate) fn is_refused(&self, status: u16, code: &str) {
        let error = &self.json()["error"];
        assert_eq!((self.status, error["code"].as_str()), (status, Some(code)), "{self:?}");
        assert!(error["message"].is_string(), "{self:?}");
        assert!(self.head.contains("content-type: application/json"), "{self:?}");
    }
}

/// The next `POST` that the product makes to a test's listener: its connection, head and JSON body.
pub(crate) fn next_post(listener: &TcpListener) -> (TcpStream, String, Value) {
    listener.set_nonblocking(true).unwrap();
    let (mut head, mut reader) = (String::new(), None);
    eventually("a POST comes", || {
        reader = listener.accept().ok().map(|(stream, _)| BufReader::new(stream));
        head.clear();
        while reader.as_mut().is_some_and(|reader| reader.read_line(&mut head).unwrap() > 2) {}
        head.starts_with("POST")
    });
    let mut reader = reader.unwrap();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let body = serde_json::from_reader((&mut reader).take(length.parse().unwrap())).unwrap();
    (reader.into_inner(), head, body)
}
