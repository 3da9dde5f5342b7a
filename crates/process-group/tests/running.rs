//! Real programs, each started by `sh`.

use std::io::{self, BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use process_group::{Options, Stdout, describe_exit, run, run_blocking};
use tokio::process::Command;

fn sh(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]).stdin(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[tokio::test]
async fn program_that_floods_both_pipes_and_ignores_its_input_runs_to_its_end() {
    let options = Options {
        input: &vec![0; 1 << 20],
        stdout: Stdout::Keep(4),
        stderr_tail: 5,
        ..Options::default()
    };
    let output = run(&mut sh("seq 99999 && seq 99999 >&2 && exit 3"), options).await.unwrap();
    assert_eq!(output.stdout, b"1\n2\n");
    assert_eq!(describe_exit(&output), "exit status: 3: 9999");
}

#[tokio::test]
async fn output_that_is_read_to_its_end_may_come_after_input_and_a_flood_of_errors() {
    let options = Options { input: b"in", stdout: Stdout::CloseAfter(9), ..Options::default() };
    assert_eq!(run(&mut sh("seq 99999 >&2 && cat"), options).await.unwrap().stdout, b"in");
}

#[tokio::test]
async fn endless_output_is_cut_off_even_by_a_blocking_call_inside_a_runtime() {
    let options = Options { stdout: Stdout::CloseAfter(4), ..Options::default() };
    assert_eq!(run_blocking(&mut sh("yes"), options).unwrap().stdout, b"y\ny\n");
}

#[tokio::test]
async fn child_that_is_left_holding_the_pipe_does_not_hold_up_the_call() {
    // The child lives until this test drops `_writer`.
    let (reader, _writer) = io::pipe().unwrap();
    let mut command = sh("exec 3<&0; cat <&3 & echo answer");
    command.stdin(reader);
    let output =
        run(&mut command, Options { stdout: Stdout::Keep(99), ..Options::default() }).await;
    assert_eq!(output.unwrap().stdout, b"answer\n");
}

#[tokio::test]
async fn timeout_sends_term_and_then_kills_a_child_that_ignores_it() {
    const HOUR: Duration = Duration::from_secs(3600);
    let (reader, writer) = io::pipe().unwrap();
    let mut command = sh(
        "trap 'echo term >&2' TERM; (trap '' TERM; echo ready >&2; sleep 600; echo alive >&2) & wait",
    );
    command.stderr(writer);
    let options = Options { timeout: Some(HOUR), ..Options::default() };
    let call = tokio::spawn(async move { run(&mut command, options).await });
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let ready = tokio::task::spawn_blocking(|| (lines.next(), lines));
    let (_, lines) = ready.await.unwrap();

    tokio::time::pause();
    tokio::time::advance(HOUR).await;
    tokio::time::resume();

    assert_eq!(call.await.unwrap().unwrap_err().to_string(), "it was stopped after 3600s");
    // The pipe ends only once the whole group is dead.
    assert_eq!(lines.collect::<Vec<_>>(), ["term"]);
}
