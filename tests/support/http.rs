//! Plain HTTP on a scratch home's socket. It starts no daemon.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use super::{DEADLINE, Scratch};

impl Scratch {
    /// Sends a request such as `GET /v1/status`, and gives the status and the JSON of its answer.
    pub(crate) fn http(&self, request: &str, token: Option<&str>, body: &str) -> (u16, Value) {
        let header = token.map(|token| format!("Authorization: Bearer {token}\r\n"));
        let mut answer = String::new();
        self.send(request, &header.unwrap_or_default(), body).read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let json = serde_json::from_str(body).unwrap_or_else(|error| panic!("{error} in {answer}"));
        (head.split(' ').nth(1).unwrap().parse().unwrap(), json)
    }

    /// Sends a request, and leaves its answer unread. In HTTP/1.0 no answer comes in chunks.
    pub(crate) fn send(&self, request: &str, headers: &str, body: &str) -> UnixStream {
        let mut stream = UnixStream::connect(self.home().join("dogwatch.sock")).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let length = body.len();
        let request =
            format!("{request} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }
}
