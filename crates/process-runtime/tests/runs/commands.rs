//! What a command is given, and what its end is taken to mean.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use dispatch_state::{Exit, FailureKind, Json, MAX_TEXT_BYTES};
use runtime::{Command, Launch, Runtime};

use crate::rig::{Rig, failure};

fn output(exit: Exit) -> Option<String> {
    exit.result.unwrap().map(|json| json.as_str().to_owned())
}

fn assert_fails(exit: Exit, kind: FailureKind, words: &str) {
    let failure = failure(exit);
    assert_eq!(failure.kind, kind, "{failure:?}");
    assert!(failure.message.contains(words), "{failure:?} lacks {words:?}");
}

#[tokio::test]
async fn the_real_status_or_signal_is_reported() {
    let mut rig = Rig::new();
    let exit = rig.finish_line("true").await;
    assert_eq!((exit.result, exit.code, exit.signal), (Ok(None), Some(0), None));

    let exit = rig.finish_line("exit 7").await;
    assert_eq!((exit.code, exit.signal), (Some(7), None));
    assert_fails(exit, FailureKind::Failed, "exited with status 7");

    let exit = rig.finish_line("kill -9 0").await;
    assert_eq!((exit.code, exit.signal), (None, Some(9)));
    assert_fails(exit, FailureKind::Failed, "was killed by signal 9 (SIGKILL)");
}

#[tokio::test]
async fn what_cannot_start_is_structural_and_says_what_to_change() {
    let mut rig = Rig::new();
    rig.touch("plain");
    rig.script("crlf", "#!/bin/sh\r\ntrue\r");
    let here = |argv: &[&str]| Command::new(argv).cwd(rig.path(""));
    let cases = [
        (here(&["no-such-program"]), "`no-such-program` is not on the task's PATH"),
        (here(&["ls -l"]), "needs a shell"),
        (here(&["./missing"]), "`./missing` does not exist"),
        (here(&["./plain"]), "chmod +x"),
        (here(&["./runs"]), "is a folder"),
        (here(&["./crlf"]), "CRLF"),
        (here(&[]), "empty"),
        (here(&["echo", "a\0b"]), "NUL"),
        (here(&["echo", &"x".repeat(8 << 20)]), "too long"),
        (here(&["true"]).cwd(rig.path("nowhere")), "nowhere`"),
    ];
    for (command, words) in cases {
        assert_fails(rig.finish(&command).await, FailureKind::Structural, words);
    }
    let not_a_command = Launch::new(rig.run.clone(), Json::from_text("7"));
    assert_eq!(rig.runtime.launch(not_a_command).await.unwrap_err().kind, FailureKind::Structural);
}

#[tokio::test]
async fn a_program_is_found_on_the_tasks_path_and_gets_its_arguments_as_they_are() {
    let mut rig = Rig::new();
    rig.script("no-interpreter-line", r#"printf '%s|' "$@""#);
    let mut command =
        Command::new(["no-interpreter-line".as_ref(), "a $b".as_ref(), OsStr::from_bytes(b"\xff")]);
    command.env.insert("PATH".into(), rig.path("").display().to_string());
    rig.finish(&command).await.result.unwrap();
    assert_eq!(rig.log_bytes().await, b"a $b|\xff|");
}

#[tokio::test]
async fn the_environment_is_the_launchs_under_the_commands() {
    let rig = Rig::new();
    let mut command = Command::new(["env"]).cwd("/usr");
    command.env.insert("B".into(), "over".into());
    let mut launch = rig.launch_of(&command);
    for (name, value) in [("A", "1"), ("B", "under"), ("PWD", "/elsewhere")] {
        launch.environment.set(name, value);
    }
    rig.runtime.launch(launch).await.unwrap();
    rig.exit().await;
    let log = rig.log().await;
    let theirs: Vec<_> = log.lines().filter(|line| !line.starts_with("DOGWATCH_")).collect();
    assert_eq!(theirs, ["A=1", "B=over", "PATH=/usr/bin:/bin", "PWD=/usr", "PYTHONUNBUFFERED=1"]);
}

#[tokio::test]
async fn the_environment_never_reaches_the_run_folder() {
    let mut rig = Rig::new();
    let mut command = rig.shell(r#"echo hi; grep -r -D skip "$SECRET" runs; test $? = 1"#);
    command.env.insert("SECRET".into(), "swordfish".into());
    rig.finish(&command).await.result.unwrap();
}

#[tokio::test]
async fn a_command_inherits_no_signal_state_and_no_descriptor() {
    let mut rig = Rig::new();
    rig.runtime = rig.runtime_after("trap '' HUP INT TERM; exec 7> leaked");
    rig.finish(&Command::new(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])).await;
    assert_eq!(rig.log().await, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");

    rig.finish_line("ls /proc/$$/fd; ls -l /proc/$PPID/fd 2>&1 | grep -c leaked").await;
    assert_eq!(rig.log().await, "0\n1\n2\n0\n");
}

#[tokio::test]
async fn input_is_written_whole_and_closed_whether_or_not_it_is_read() {
    let mut rig = Rig::new();
    let text = "0123456789abcde\n".repeat(1 << 16);
    for (line, stdin, log) in [
        ("cat", Some(text.as_str()), text.as_str()),
        ("echo unread", Some(&text), "unread\n"),
        ("cat", Some(""), ""),
        ("readlink /proc/self/fd/0", None, "/dev/null\n"),
    ] {
        let mut command = rig.shell(line);
        command.stdin = stdin.map(Into::into);
        rig.finish(&command).await.result.unwrap();
        assert!(rig.log().await == log, "{line}");
    }
}

#[tokio::test]
async fn an_answer_is_standard_output_alone_within_the_limit() {
    let mut rig = Rig::new();
    let mut command = rig.shell(r#"echo 'say "hi"'; echo noise >&2"#);
    command.answers_on_stdout = true;
    assert_eq!(output(rig.finish(&command).await).unwrap(), r#""say \"hi\"\n""#);
    assert_eq!(rig.log().await, "say \"hi\"\nnoise\n");

    command.argv = rig.shell("yes | head -c 3000000").argv;
    assert_fails(rig.finish(&command).await, FailureKind::BadOutput, "1 MiB");
}

#[tokio::test]
async fn the_output_file_is_json_as_users_really_save_it() {
    let mut rig = Rig::new();
    for (bytes, expected) in [
        (r#"{"a": 1}"#, Some(r#"{"a": 1}"#)),
        (r"\357\273\277[1]\r\n", Some("[1]")),
        (r" \n", None),
    ] {
        let exit = rig.finish_line(&format!("printf '{bytes}' > $DOGWATCH_OUTPUT")).await;
        assert_eq!(output(exit).as_deref(), expected);
    }
    let exit = rig.finish_line(&format!("printf %{MAX_TEXT_BYTES}s 1 > $DOGWATCH_OUTPUT")).await;
    assert_eq!(output(exit).unwrap(), "1");
}

#[tokio::test]
async fn a_bad_output_file_is_named_and_hangs_nothing() {
    let mut rig = Rig::new();
    for (line, words) in [
        (r"printf '[\n1,]' >", "line 2 column 3"),
        (
            r#"printf '[\n"\377"]' >"#,
            "is not UTF-8: invalid utf-8 sequence of 1 bytes from index 3",
        ),
        ("mkfifo", "not a regular file"),
        ("mkdir", "not a regular file"),
        ("ln -s /dev/zero", "not a regular file"),
        ("truncate -s 1G", "1 MiB"),
    ] {
        let exit = rig.finish_line(&format!("{line} $DOGWATCH_OUTPUT")).await;
        assert_fails(exit, FailureKind::BadOutput, words);
    }
}

#[tokio::test]
async fn a_check_follows_success_in_the_same_folder_environment_and_log() {
    let mut rig = Rig::new();
    let mut command = rig.shell("echo work | tee made");
    command.env.insert("WHO".into(), "check".into());
    command.check = Some("test -e made && echo $WHO".into());
    rig.finish(&command).await.result.unwrap();
    assert_eq!(rig.log().await, "work\ncheck\n");

    command.argv = rig.shell("exit 3").argv;
    assert_fails(rig.finish(&command).await, FailureKind::Failed, "status 3");
    assert_eq!(rig.log().await, "");
}

#[tokio::test]
async fn a_failed_check_is_quoted_however_much_it_prints() {
    let mut rig = Rig::new();
    let mut command = rig.shell("true");
    for noise in ["seq 100000", "head -c 100000 /dev/zero"] {
        command.check = Some(format!("{noise}; echo 2 tests failed >&2; exit 4"));
        let failure = failure(rig.finish(&command).await);
        assert_eq!(failure.kind, FailureKind::CheckFailed);
        assert!(failure.message.starts_with("the check exited with status 4"), "{failure:?}");
        assert!(failure.message.ends_with("2 tests failed"), "{failure:?}");
    }
}
