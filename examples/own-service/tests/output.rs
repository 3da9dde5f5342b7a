//! What the example answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

#[test]
fn a_report_that_hangs_is_made_again_and_its_neighbour_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let service = Service::start(folder.path(), "2");

    // The second takes longer than it may be quiet for.
    assert_eq!(service.ask("POST /reports", "13"), "1");
    assert_eq!(service.ask("POST /reports", "250"), "2");

    service.expect("GET /reports/1", "done: superseded, succeeded");
    service.expect("GET /reports/2", "done: succeeded");
    assert_eq!(service.ask("GET /reports/3", ""), "there is no task 3");
}

#[test]
fn a_report_that_a_crash_cut_off_is_made_again() {
    let folder = tempfile::tempdir().unwrap();
    let service = Service::start(folder.path(), "3600");
    service.ask("POST /reports", "13");
    service.expect("GET /reports/1", "in_progress: running");

    drop(service);

    Service::start(folder.path(), "3600").expect("GET /reports/1", "done: lost, succeeded");
}

/// It is killed when it is dropped.
struct Service {
    process: Child,
    address: String,
}

impl Service {
    fn start(folder: &Path, stuck_seconds: &str) -> Self {
        let mut example = Command::new(env!("CARGO_BIN_EXE_example-own-service"));
        example.current_dir(folder).args(["ledger.redb", stuck_seconds]).stdout(Stdio::piped());
        let mut service = Self { process: example.spawn().unwrap(), address: String::new() };
        let mut lines = BufReader::new(service.process.stdout.as_mut().unwrap()).lines();
        let line = lines.next().unwrap().unwrap();
        service.address = line.strip_prefix("listening on ").unwrap().to_owned();
        service
    }

    fn ask(&self, request: &str, body: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let headers = format!("content-type: application/json\r\ncontent-length: {}", body.len());
        let request = format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    fn expect(&self, request: &str, expected: &str) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.ask(request, "") != expected && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(self.ask(request, ""), expected);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
