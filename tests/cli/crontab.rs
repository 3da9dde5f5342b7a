//! Schedules in place of a crontab: `apply`, `show`, `run`, `pause` and `resume`.

use serde_json::{Value, json};

use crate::support::{Scratch, column, eventually, until_exists};

const EIGHT: &str = include_str!("../../examples/schedules.toml");

fn fire(scratch: &Scratch, name: &str) -> String {
    scratch.ok(&["schedule", "run", name]).trim().into()
}

fn add_yearly(scratch: &Scratch, flags: &[&str]) {
    scratch.ok(&[&["schedule", "add", "job", "@yearly", "--tz", "UTC"], flags].concat());
}

#[test]
fn a_file_that_is_applied_twice_changes_nothing_from_any_shell_or_folder() {
    let scratch = Scratch::new();
    scratch.write("jobs.toml", EIGHT);
    scratch
        .run(&["schedule", "apply", "jobs.toml", "--dry-run"])
        .exits(0)
        .prints("`backup` would be added");
    assert_eq!(scratch.json(&["schedule", "list"]), json!([]));
    assert_eq!(
        scratch.json(&["schedule", "apply", "jobs.toml"])["added"].as_array().unwrap().len(),
        8
    );
    let added = || scratch.ok(&["events"]).lines().filter(|line| line.ends_with("` added")).count();
    assert_eq!(added(), 8);

    scratch.write("jobs.toml", format!("\u{feff}{}", EIGHT.replace('\n', "\r\n")));
    let again =
        scratch.shell("cd .. && OTHER=shell dogwatch schedule apply work/jobs.toml --prune");
    assert_eq!((again.exits(0).stdout.as_str(), added()), ("8 unchanged\n", 8));
    scratch
        .run(&["schedule", "show", "backup"])
        .prints("30 2 * * *")
        .prints("pg_dump")
        .prints("locks")
        .prints("then");

    scratch.write("jobs.toml", "[schedules.new]\ncron = '@daily'\ntz = 'UTC'\ncommand = ['true']");
    scratch.run(&["schedule", "apply", "jobs.toml"]).exits(0).notes("`--prune` removes them");
    scratch.run(&["schedule", "apply", "jobs.toml", "--prune"]).exits(0).prints("`backup` removed");
    assert_eq!(column(&scratch.json(&["schedule", "list"]), "name"), ["new"]);
}

#[test]
fn applying_edits_loses_no_fire() {
    let scratch = Scratch::new();
    let (mut edition, mut fires) = (0, Vec::new());
    eventually("it has fired under four editions", || {
        edition += 1;
        let job = format!(
            "cron = '* * * * * *'\ntz = 'UTC'\noverlap = 'allow'\ncatch_up = 'all'\nexternal = '{edition}'"
        );
        scratch.write("jobs.toml", format!("[schedules.tick]\n{job}"));
        scratch.ok(&["schedule", "apply", "jobs.toml"]);
        let tasks = scratch.json(&["list"]);
        fires = column(&tasks, "key");
        let mut titles = column(&tasks, "title");
        titles.dedup();
        titles.len() >= 4
    });
    let second = |key: &Value| {
        key.as_str()
            .unwrap()
            .split_once('@')
            .unwrap()
            .1
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    assert!(fires.windows(2).all(|pair| second(&pair[1]) == second(&pair[0]) + 1), "{fires:?}");
}

#[test]
fn a_bad_file_is_refused_with_its_place_and_changes_nothing() {
    let scratch = Scratch::new();
    add_yearly(&scratch, &["--", "true"]);
    let before = scratch.json(&["schedule", "list"]);
    for (keys, cause) in [
        (
            "cron = '@daily'\nshell = 'x'\nRetries = 1",
            "jobs.toml:7:1: schedule `b`: unknown key `Retries`; did you mean `retries`?",
        ),
        ("cron = '@daily'\nshell = 'x'\ntimeout = 5", "jobs.toml:7:1: schedule `b`: `timeout`: "),
        ("cron = '@daily'\nshell = 'x'\noverlap = 'no'", "`overlap` is one of skip, queue, allow"),
        ("cron = '@daily'\nshell = 'x'\ncommand = ['y']", "cannot go with"),
        ("cron = '@daily'\ncommand = 'ls -l'", "for a line, use `shell`"),
        ("cron = '@daily'", "jobs.toml:4:12: schedule `b`: it needs `shell`"),
        ("shell = 'x'", "it needs a `cron`"),
        ("cron = '@daily'\nshell = 'x'\ncwd = 'gone'", "schedule `b`: cannot run in"),
        ("cron = '61 * * * *'\nshell = 'x'", "schedule `b`: `61 * * * *` is not a cron expression"),
        ("cron = '0 0 30 2 *'\nshell = 'x'", "its time never comes"),
        ("cron = '@reboot'\nshell = 'x'", "`@reboot` names no time"),
        ("cron = '@daily'\nshell = 'x'\npool = 'gpu'", "pool `gpu`"),
    ] {
        scratch.write("jobs.toml", format!("[defaults]\ntz = 'UTC'\n[schedules]\n[schedules.b]\n{keys}\n[schedules.a]\ncron = '@daily'\nshell = 'x'"));
        scratch.run(&["schedule", "apply", "jobs.toml", "--prune"]).exits(2).notes(cause);
    }
    scratch.write("jobs.toml", "");
    scratch.run(&["schedule", "apply", "jobs.toml", "--prune"]).exits(2).notes("`schedules`");
    assert_eq!(scratch.json(&["schedule", "list"]), before);
}

#[test]
fn a_paused_schedule_stays_so_when_it_is_replaced_and_still_fires_by_hand() {
    let scratch = Scratch::new();
    add_yearly(&scratch, &["--", "false"]);
    scratch.run(&["schedule", "pause", "job"]).exits(0).prints("is paused");
    add_yearly(&scratch, &["--replace", "--", "true"]);
    scratch.kill_daemon();
    let shown = scratch.json(&["schedule", "show", "job"]);
    assert_eq!([&shown["paused"], &shown["next"]], [&json!(true), &json!(null)]);
    scratch.ok(&["wait", &fire(&scratch, "job")]);
    scratch.run(&["schedule", "resume", "job"]).exits(0).prints("is next due");
}

#[test]
fn overlap_holds_for_retries_and_fires_by_hand() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 8");
    add_yearly(&scratch, &["--shell", &format!("test -e mended && {}", until_exists("go"))]);
    for _ in 0..4 {
        scratch.run(&["wait", &fire(&scratch, "job")]).exits(1);
    }
    scratch.write("mended", "");
    scratch.ok(&["retry", "--group", "job"]);
    scratch.await_status("1", "in_progress");
    assert_eq!(column(&scratch.json(&["list"]), "status"), ["in_progress", "todo", "todo", "todo"]);
    scratch.run(&["schedule", "run", "job"]).exits(1).notes("is still going");
    scratch.write("go", "");
    scratch.ok(&["wait", "--group", "job"]);
}

#[test]
fn failed_fires_stop_being_blocked_once_a_later_one_has_succeeded() {
    let scratch = Scratch::new();
    add_yearly(&scratch, &["--", "test", "-e", "mended"]);
    scratch.run(&["wait", &fire(&scratch, "job")]).exits(1);
    scratch.run(&["run", "--group", "job", "--", "false"]).exits(1);
    scratch.write("mended", "");
    scratch.ok(&["wait", &fire(&scratch, "job")]);
    assert_eq!(column(&scratch.json(&["list"]), "status"), ["cancelled", "blocked", "done"]);
    scratch.run(&["why", "1"]).prints("task 3");
}

#[test]
fn a_sandboxs_paths_start_from_the_files_folder() {
    let scratch = Scratch::new();
    scratch.shell("mkdir -p jobs/out").exits(0);
    let file =
        "[schedules.one]\ncron = '@daily'\ntz = 'UTC'\ncommand = ['true']\nallow_write = ['out']";
    scratch.write("jobs/jobs.toml", file);
    scratch
        .shell("dogwatch pause; dogwatch schedule apply jobs/jobs.toml; dogwatch schedule run one")
        .exits(0);
    let allowed = &scratch.task("1")["sandbox"]["allow_write"][0];
    assert_eq!(allowed.as_str(), scratch.path("jobs/out").to_str());
}
