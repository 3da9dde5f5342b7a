//! Logs as people read them.

use agents::Transcript;
use dispatch_state::TaskId;
use runtime::Stream;
use serde_json::json;

use crate::rig::launch;
use crate::streams::{codex, completed, delta, gemini, said};

fn read(log: &[u8], piece: usize) -> Vec<u8> {
    let mut transcript = Transcript::of(launch([]).run.task);
    let mut text: Vec<u8> = log.chunks(piece).flat_map(|piece| transcript.feed(piece)).collect();
    text.extend(transcript.finish());
    text
}

#[test]
fn a_transcript_shows_what_was_said_and_done_with_escapes_as_text() {
    let output: String = (1..=12).map(|number| format!("{number}\n")).collect();
    let item = |status| json!({"id": "2", "type": "command_execution", "command": "seq 12", "aggregated_output": output, "status": status});
    let mut played = codex().events([
        json!({"type": "item.started", "item": item("in_progress")}),
        json!({"type": "item.completed", "item": item("failed")}),
        json!({"type": "something.new"}),
        said("Red: \u{1b}[31m\u{202e}\r\nDone ✓"),
    ]);
    played.hear(Stream::Error, b"\x1b]0;title\x07\n");
    let log = played.events([completed()]).log;
    let expected = "-- codex session s-1\n$ seq 12\n  | 1\n  | 2\n  | 3\n  | 4\n  | 5\n  | … 2 more\n  | 8\n  | 9\n  | 10\n  | 11\n  | 12\n  (failed)\n\
                    Red: \\u{1b}[31m\\u{202e}\nDone ✓\n! \\u{1b}]0;title\\u{7}\n-- finished\n";
    for piece in [1, 5, log.len()] {
        assert_eq!(String::from_utf8(read(&log, piece)).unwrap(), expected);
    }
}

#[test]
fn parts_of_a_message_are_joined() {
    let call =
        json!({"type": "tool_use", "tool_name": "read_file", "parameters": {"file_path": "a.txt"}});
    let log =
        gemini().events([delta("Let me"), delta(" look."), call, delta("Do"), delta("ne")]).log;
    assert_eq!(read(&log, 64), b"-- gemini session s-1\nLet me look.\n$ read_file a.txt\nDone\n");
}

#[test]
fn any_other_log_passes_through_even_if_it_quotes_an_agents() {
    for log in [&b"\xff\x1b[1m no line end"[..], b"{\"type\":", b""] {
        assert_eq!(read(log, 1), log);
    }
    let quoted = codex().log;
    assert_eq!(Transcript::of(TaskId::new(12345)).feed(&quoted), quoted);
}
