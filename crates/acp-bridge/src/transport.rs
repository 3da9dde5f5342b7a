//! The agent's two pipes, as lines for the protocol's crate. Its queues have no bounds, so the bounds are here.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use agent_client_protocol::Lines;
use futures_util::{Sink, Stream, sink, stream};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;

use crate::report::Report;

const MAX_LINE_MIB: u64 = 16;
/// Some agents print a banner or a log line among their messages.
const MAX_STRAY_LINES: u32 = 100;
const MAX_OPEN_REQUESTS: usize = 64;
/// More than this within `WINDOW` is a flood.
const MAX_MESSAGES: u32 = 100_000;
const MAX_MIB: usize = 256;
const WINDOW: Duration = Duration::from_secs(60);
/// This much text in chunks, with no other message between, is a flood however slowly it comes.
const MAX_TALK_MIB: usize = 32;
const MAX_QUOTE_BYTES: usize = 200;

/// Why nothing more will be read.
pub(crate) enum Closed {
    End,
    Breach(String),
}

struct Reader {
    pipe: BufReader<ChildStdout>,
    open_requests: Arc<AtomicUsize>,
    /// How many lines so far were not JSON-RPC.
    strays: u32,
    /// The bytes of message and thought chunks since any other line.
    talk: usize,
    window: Window,
}

/// What has been read since `start`.
struct Window {
    start: Instant,
    lines: u32,
    bytes: usize,
}

/// The stream never ends by itself. It tells `closed` why it has stopped, so that the cause is not lost.
pub(crate) fn lines(
    input: ChildStdin,
    output: ChildStdout,
    closed: mpsc::UnboundedSender<Closed>,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send>
{
    let open_requests = Arc::new(AtomicUsize::new(0));
    let reader = Reader {
        pipe: BufReader::new(output),
        open_requests: open_requests.clone(),
        strays: 0,
        talk: 0,
        window: Window { start: Instant::now(), lines: 0, bytes: 0 },
    };
    let incoming = stream::unfold((reader, closed), async |(mut reader, closed)| {
        // Or a full pipe would be read faster than its messages are handled.
        tokio::task::yield_now().await;
        match reader.next_message().await {
            Ok(line) => Some((Ok(line), (reader, closed))),
            Err(why) => {
                let _ = closed.send(why);
                std::future::pending().await
            }
        }
    });
    let outgoing =
        sink::unfold((input, open_requests), async |(mut input, open_requests), line: String| {
            // An agent that has gone is noticed by its output.
            let _ = input.write_all(format!("{line}\n").as_bytes()).await;
            if serde_json::from_str::<Value>(&line)
                .is_ok_and(|message| message.get("method").is_none())
            {
                let _ = open_requests.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
            }
            Ok((input, open_requests))
        });
    Lines::new(Box::pin(outgoing), Box::pin(incoming))
}

impl Reader {
    async fn next_message(&mut self) -> Result<String, Closed> {
        loop {
            let line = self.next_line().await?;
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            let is_talk = message["params"]["update"]["sessionUpdate"]
                .as_str()
                .is_some_and(|it| it.ends_with("_chunk"));
            self.talk = if is_talk { self.talk + line.len() } else { 0 };
            if self.talk > MAX_TALK_MIB << 20 {
                return Err(Closed::Breach(format!(
                    "it sent a flood: over {MAX_TALK_MIB} MiB in one message"
                )));
            }
            let (is_a_call, has_an_id) =
                (message["method"].is_string(), message.get("id").is_some());
            let is_an_answer =
                has_an_id && (message.get("result").is_some() || message.get("error").is_some());
            if message["jsonrpc"] == "2.0" && (is_a_call || is_an_answer) {
                if is_a_call
                    && has_an_id
                    && self.open_requests.fetch_add(1, Relaxed) >= MAX_OPEN_REQUESTS
                {
                    return Err(Closed::Breach(format!(
                        "it has more than {MAX_OPEN_REQUESTS} requests open"
                    )));
                }
                return Ok(line);
            } else if !line.trim().is_empty() {
                let quote =
                    line.trim()[..line.trim().floor_char_boundary(MAX_QUOTE_BYTES)].to_owned();
                self.strays += 1;
                if self.strays > MAX_STRAY_LINES {
                    return Err(Closed::Breach(format!(
                        "it keeps printing lines that are not JSON-RPC, such as: {quote}"
                    )));
                }
                Report::Notice { text: quote }.write();
            }
        }
    }

    async fn next_line(&mut self) -> Result<String, Closed> {
        let (mut bytes, most) = (Vec::new(), MAX_LINE_MIB << 20);
        let length = (&mut self.pipe).take(most).read_until(b'\n', &mut bytes).await.unwrap_or(0);
        if self.window.start.elapsed() > WINDOW {
            self.window = Window { start: Instant::now(), lines: 0, bytes: 0 };
        }
        self.window.lines += 1;
        self.window.bytes += length;
        if length == 0 {
            Err(Closed::End)
        } else if length as u64 == most {
            Err(Closed::Breach(format!("it sent a line of over {MAX_LINE_MIB} MiB")))
        } else if self.window.lines > MAX_MESSAGES || self.window.bytes > MAX_MIB << 20 {
            Err(Closed::Breach(format!(
                "it sent a flood: over {MAX_MESSAGES} lines or {MAX_MIB} MiB in a minute"
            )))
        } else {
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        }
    }
}
