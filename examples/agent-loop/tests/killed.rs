//! The example, killed with SIGKILL at every step in turn.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// It ends when it is told to, or with the test's folder.
const BUILD: &str =
    "echo started >> starts; while [ -e starts ] && [ ! -e finish ]; do sleep 0.05; done";

struct Example<'a> {
    folder: &'a Path,
    process: Child,
    prompts: BufReader<ChildStdout>,
}

#[test]
fn at_most_the_step_in_flight_repeats() {
    let folder = tempfile::tempdir().unwrap();
    let mut example = Example::start(folder.path());
    let turns = (1..=20).map(|turn| format!("turn {turn}"));
    let others = ["review style", "review tests", "review safety", "summary"].map(String::from);
    for (reply, prompt) in turns.chain(others).enumerate() {
        example = example.killed_at(&prompt, reply);
    }

    // The build has outlived four processes, and the job joins it while it runs.
    example.until("/v1/tasks/1/why", "its child, task 2");
    example = example.restarted();
    example.until("/v1/tasks/2/why", r#""kind":"running""#);
    std::fs::write(folder.path().join("finish"), "").unwrap();

    example.until("/v1/tasks/1/why", "the answer to task 6");
    example = example.restarted();
    example.until("/v1/tasks/6", "Ship it?");
    assert!(example.http("POST /v1/tasks/1/answer", r#"{"text":"YES"}"#).contains(" 200 "));
    example = example.restarted();
    example.until("/v1/tasks/1/steps", r#""kind":"sleep""#);
    assert!(example.http("GET /v1/tasks/1", "").contains(r#""children":[2,3,4,5,6]"#));
    example = example.restarted().killed_at("announce yes", 24);

    let replies: Vec<_> = (0..25).map(|reply| reply.to_string()).collect();
    assert_eq!(example.line(), format!("done: {}", replies.join(" ")));
    assert_eq!(std::fs::read_to_string(folder.path().join("starts")).unwrap(), "started\n");
}

impl<'a> Example<'a> {
    fn start(folder: &'a Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_example-agent-loop"));
        command.current_dir(folder).arg("home").arg(format!("cd '{}'; {BUILD}", folder.display()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { folder, prompts: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn restarted(self) -> Self {
        let folder = self.folder;
        drop(self);
        Self::start(folder)
    }

    /// Kills it as it gives this prompt. The next process must begin with the same, and gets a reply.
    fn killed_at(mut self, prompt: &str, reply: usize) -> Self {
        assert_eq!(self.line(), prompt);
        let mut next = self.restarted();
        assert_eq!(next.line(), prompt);
        writeln!(next.process.stdin.as_ref().unwrap(), "{reply}").unwrap();
        next
    }

    fn line(&mut self) -> String {
        (&mut self.prompts).lines().next().expect("it has exited").unwrap()
    }

    fn until(&self, path: &str, part: &str) {
        let began = Instant::now();
        while let answer = self.http(&format!("GET {path}"), "")
            && !answer.contains(part)
        {
            assert!(began.elapsed() < Duration::from_secs(60), "no {part:?} in {answer}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn http(&self, request: &str, body: &str) -> String {
        let mut answer = String::new();
        if let Ok(mut socket) = UnixStream::connect(self.folder.join("home/dogwatch.sock")) {
            let head = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
            write!(socket, "{request} HTTP/1.0\r\n{head}\r\n\r\n{body}").unwrap();
            socket.read_to_string(&mut answer).unwrap();
        }
        answer
    }
}

impl Drop for Example<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
