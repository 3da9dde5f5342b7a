//! A command's two output streams.

use super::bash;
use crate::support::{Scratch, until_exists};

const FAILS_ONCE: &str = "echo try $DOGWATCH_ATTEMPT; [ $DOGWATCH_ATTEMPT = 2 ]";

#[test]
fn the_streams_are_kept_apart_and_a_check_prints_to_neither_of_the_works() {
    let scratch = Scratch::new();
    let line = "echo warning >&2; echo data";
    let ran = scratch.run(&["run", "--check", "echo checked", "--shell", line]).exits(0);
    assert_eq!(ran.notes("warning\nchecked\n").stdout, "data\n");
    assert_eq!(scratch.ok(&["logs", "1"]), "warning\ndata\nchecked\n");
    assert_eq!(scratch.ok(&["logs", "1", "--stdout"]), "data\n");
    assert_eq!(scratch.ok(&["logs", "1", "--stderr"]), "warning\nchecked\n");
}

#[test]
fn a_file_or_pipe_gets_only_the_attempt_that_counted() {
    let scratch = Scratch::new();
    let run = format!("dogwatch run --retries 1 --shell '{FAILS_ONCE}'");
    bash(
        &scratch,
        &format!(
            "echo before > appended; {run} > file & {run} >> appended & {run} | cat > piped; wait"
        ),
    );
    assert_eq!([scratch.read("file"), scratch.read("piped")], ["try 2\n", "try 2\n"]);
    assert_eq!(scratch.read("appended"), "before\ntry 2\n");
}

#[test]
fn a_pipe_that_has_had_a_lost_attempts_output_makes_run_fail() {
    let scratch = Scratch::new();
    let line = format!(
        "echo try; [ $DOGWATCH_ATTEMPT = 2 ] || {{ {}; kill -9 $PPID; }}",
        until_exists("go")
    );
    let run = scratch.spawn(&["run", "--shell", &line]);
    run.await_stdout("try");
    scratch.write("go", "");
    run.finish().exits(1).notes("an attempt that did not count");
    assert_eq!(scratch.task("1")["status"], "done");
}

#[test]
fn output_past_the_logs_cap_reaches_a_slow_reader_whole_and_is_an_error_afterwards() {
    let scratch = Scratch::with_config("dispatch.max_log_size = '256KiB'");
    let line = "set -o pipefail; dogwatch run -- seq 500000 | { sleep 1; cmp - <(seq 500000); }";
    bash(&scratch, line).exits(0);
    scratch.run(&["logs", "1", "--stdout"]).exits(1).notes("max_log_size");
}
