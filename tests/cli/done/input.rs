//! A command's standard input.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::Signal;

use super::{bash, reason};
use crate::support::{Running, Scratch, column, until_exists};

#[test]
fn run_passes_on_a_pipe_a_file_or_a_socket() {
    let scratch = Scratch::new();
    assert_eq!(scratch.shell("seq 1000 | dogwatch run -- wc -l").exits(0).stdout, "1000\n");
    assert_eq!(scratch.shell("seq 900 > f; dogwatch run -- wc -l < f").exits(0).stdout, "900\n");
    assert_eq!(scratch.shell("seq 9 | dogwatch run --no-stdin -- wc -l").exits(0).stdout, "0\n");

    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let run = Running::start(
        scratch.command(&["run", "--", "wc", "-c"]).stdin(std::os::fd::OwnedFd::from(theirs)),
    );
    ours.write_all(&vec![7; 100_000]).unwrap();
    drop(ours);
    assert_eq!(run.finish().exits(0).stdout, "100000\n");
}

#[test]
fn only_what_the_command_reads_is_consumed() {
    let scratch = Scratch::new();
    for command in ["add -- cat", "run -- true"] {
        let line =
            format!("seq 3 | while read n; do dogwatch {command} > /dev/null; echo $n; done");
        let looped = bash(&scratch, &line).exits(0);
        assert_eq!(looped.stdout, "1\n2\n3\n");
        assert!(!looped.stderr.contains("standard input"), "{}", looped.stderr);
    }
    let shared = bash(&scratch, "seq 3 | { dogwatch run --shell 'read a; echo got $a'; cat; }");
    assert_eq!(shared.exits(0).stdout, "got 1\n2\n3\n");
}

#[test]
fn a_pipe_that_nobody_closes_holds_up_nothing() {
    let scratch = Scratch::new();
    let (reader, _writer) = std::io::pipe().unwrap();
    for verb in ["run", "add"] {
        let stdin = Stdio::from(reader.try_clone().unwrap());
        Running::start(scratch.command(&[verb, "--", "true"]).stdin(stdin)).finish().exits(0);
    }
}

#[test]
fn input_that_is_cut_short_fails_the_run_before_it_sees_an_end() {
    let scratch = Scratch::new();
    for (id, given, signal) in [("1", "a\n", Signal::INT), ("2", "", Signal::KILL)] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let line = "echo started; cat > got; touch ended";
        let run = Running::start(scratch.command(&["run", "--shell", line]).stdin(reader));
        writer.write_all(given.as_bytes()).unwrap();
        run.await_stdout("started");
        run.signal(signal);
        run.finish();
        drop(writer);
        scratch.run(&["wait", id]).exits(1);
        assert!(reason(&scratch, id).contains("its input was cut short"));
        assert!(!scratch.path("ended").exists());
    }
}

#[test]
fn a_command_that_reads_nothing_outlives_its_client() {
    let scratch = Scratch::new();
    let (reader, _writer) = std::io::pipe().unwrap();
    let line = format!("echo started; {}", until_exists("go"));
    let run = Running::start(scratch.command(&["run", "--shell", &line]).stdin(reader));
    run.await_stdout("started");
    run.signal(Signal::INT);
    run.finish().exits(130);
    scratch.write("go", "");
    scratch.ok(&["wait", "1"]);
}

#[test]
fn a_run_that_consumed_input_is_not_retried_on_the_rest_of_it() {
    let scratch = Scratch::new();
    let fails_once = "--retries 1 --shell 'read a; echo $a; [ $DOGWATCH_ATTEMPT = 2 ]'";
    scratch.shell(&format!("seq 2 | dogwatch run {fails_once}")).exits(1).notes("`--stdin`");
    scratch.shell(&format!("seq 2 > f; dogwatch run {fails_once} < f")).exits(1);
    assert_eq!(column(&scratch.task("2")["runs"], "attempt"), [1]);

    scratch.ok(&["retry", "1"]);
    scratch.run(&["wait", "1"]).exits(1).prints("cut short");

    let stored = scratch.shell(&format!("seq 2 | dogwatch run --stdin {fails_once}"));
    assert_eq!(stored.exits(0).stdout, "1\n");
    let unread = "--retries 1 --shell '[ $DOGWATCH_ATTEMPT = 2 ] && cat'";
    assert_eq!(scratch.shell(&format!("seq 2 | dogwatch run {unread}")).exits(0).stdout, "1\n2\n");
}

#[test]
fn stored_input_is_kept_exactly_up_to_its_limit() {
    let scratch = Scratch::with_config("agents.cat = { kind = 'command', command = ['cat'] }");
    let at_the_limit =
        "head -c 4M /dev/urandom > f; dogwatch wait $(dogwatch add --stdin -- cmp - f < f)";
    scratch.shell(at_the_limit).exits(0);
    scratch.shell("yes | dogwatch add --stdin -- cat").exits(2).notes("the limit is 4 MiB");
    let prompt = scratch.shell("echo b | dogwatch run --stdin --agent cat --prompt a");
    assert_eq!(prompt.exits(0).stdout, "a\n\nb\n");
    bash(&scratch, "dogwatch add -- cat < f; true")
        .exits(0)
        .notes("does not get this standard input");
}
