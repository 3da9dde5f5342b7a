//! `schedule add`, `list` and `remove`.

use serde_json::{Value, json};

use crate::support::{Running, Scratch, column, eventually};

const EACH_SECOND: &str = "* * * * * *";

fn done_in(scratch: &Scratch, group: &str) -> Vec<Value> {
    column(&scratch.json(&["list", "--group", group, "--status", "done"]), "id")
}

#[test]
fn schedule_runs_its_command_as_it_was_submitted_and_never_shows_the_environment() {
    let scratch = Scratch::new();
    let line = r#"echo "$WORD" >> out"#;
    let add = ["schedule", "add", "tick", EACH_SECOND, "--tz", "UTC", "--env", "WORD=swordfish"];
    let added = scratch.ok(&[&add[..], &["--shell", line]].concat());
    assert!(added.starts_with("schedule `tick` is next due 2"), "{added}");
    eventually("it has fired twice", || done_in(&scratch, "tick").len() >= 2);
    assert!(scratch.read("out").starts_with("swordfish\nswordfish\n"));

    let listed = scratch.json(&["schedule", "list"]);
    assert!(listed[0]["next"].is_string() && listed[0]["last"]["due"].is_string(), "{listed}");
    let shown = [scratch.ok(&["schedule", "list"]), listed.to_string(), scratch.ok(&["events"])];
    assert!(shown.iter().all(|text| text.contains("tick") && !text.contains("swordfish")));
    assert_eq!(scratch.json(&["status"])["schedules"], 1);

    scratch.ok(&["schedule", "remove", "tick"]);
    assert_eq!(scratch.json(&["schedule", "list"]), json!([]));
    scratch.run(&["schedule", "remove", "tick"]).exits(1).notes("there is no schedule `tick`");
}

#[test]
fn scheduled_workflow_outlasts_its_files_and_its_daemon() {
    let scratch = Scratch::new();
    scratch.write(
        "flow.yaml",
        "name: flow\ninputs: {who: {default: nobody}}\nsteps:\n  - id: a\n    \
         run: echo \"$WHO\" >> out\n    env: {WHO: \"{{ inputs.who }}\"}\n",
    );
    let add = ["schedule", "add", "flow", EACH_SECOND, "--tz", "UTC", "--workflow", "flow.yaml"];
    scratch.ok(&[&add[..], &["--input", "who=me"]].concat());
    std::fs::remove_file(scratch.path("flow.yaml")).unwrap();
    scratch.kill_daemon();

    let before = done_in(&scratch, "flow").len();
    eventually("it has fired again", || done_in(&scratch, "flow").len() >= before + 4);
    assert!(scratch.read("out").starts_with("me\nme\n"));
}

#[test]
fn each_fire_has_a_worktree_of_its_own() {
    let scratch = Scratch::new();
    scratch.make_repository();
    let line = r#"echo "$DOGWATCH_BRANCH" >> "$DOGWATCH_REPO/branches""#;
    scratch.ok(&[
        "schedule",
        "add",
        "s",
        EACH_SECOND,
        "--tz",
        "UTC",
        "--worktree",
        "--shell",
        line,
    ]);

    let both = "dogwatch/1\ndogwatch/2\n";
    eventually("it has fired twice", || scratch.read("branches").starts_with(both));
}

#[test]
fn zone_is_the_submitters_and_not_the_daemons() {
    let scratch = Scratch::new();
    scratch.ok(&["status"]);
    let mut add = scratch.command(&["--json", "schedule", "add", "s", "0 9 * * *", "--", "true"]);
    let added = Running::start(add.env("TZ", "Asia/Tokyo")).finish().exits(0).json();

    assert_eq!(added["tz"], "Asia/Tokyo");
    assert!(added["next"].as_str().unwrap().ends_with("T00:00:00Z"));
    assert!(scratch.ok(&["schedule", "list"]).contains(" 09:00:00"));
}

#[test]
fn bad_schedule_is_refused_with_its_cause_and_changes_nothing() {
    let scratch = Scratch::new();
    scratch.write("lines", "true\n");
    scratch.ok(&["schedule", "add", "kept", "@yearly", "--tz", "utc", "--", "true"]);
    for (arguments, code, cause) in [
        ("s '61 * * * *' -- true", 2, "`61 * * * *` is not a cron expression"),
        ("s '* * *' -- true", 2, "is not a cron expression"),
        ("s '0 0 30 2 *' -- true", 2, "its time never comes"),
        ("s @daily --tz Mars/Olympus -- true", 2, "`Mars/Olympus` is not in this machine's"),
        ("a/b @daily -- true", 2, "a schedule's name is"),
        ("s @daily --key k -- true", 2, "it takes no key"),
        ("s @daily --after 1 -- true", 2, "it takes no `after`"),
        ("s @daily --parent 1 -- true", 2, "it takes no parent"),
        ("s @daily --batch lines", 2, "not a batch"),
        ("s @daily --pool gpu -- true", 1, "pool `gpu` is not configured"),
        ("kept @daily -- true", 1, "there is a schedule `kept` already"),
    ] {
        let line = format!("TZ=UTC dogwatch schedule add {arguments}");
        scratch.shell(&line).exits(code).notes(cause);
    }
    assert_eq!(column(&scratch.json(&["schedule", "list"]), "cron"), ["@yearly"]);

    scratch.ok(&["schedule", "add", "kept", "@monthly", "--tz", "UTC", "--replace", "--", "true"]);
    assert_eq!(scratch.http("GET /v1/schedules/kept", None, "").1["cron"], "@monthly");
}

#[test]
fn run_token_reaches_no_schedule() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "work"]);
    let token = scratch.ok(&["claim"]);
    for request in
        ["GET /v1/schedules", "POST /v1/schedules", "GET /v1/schedules/s", "DELETE /v1/schedules/s"]
    {
        assert_eq!(scratch.http(request, Some(token.trim()), "").0, 403, "{request}");
    }
}

#[test]
fn autostarted_daemon_stays_for_as_long_as_there_is_a_schedule() {
    let scratch = Scratch::with_config("[dispatch]\nidle_exit = '100ms'\n");
    let line = "echo >> out";
    scratch.ok(&["schedule", "add", "s", "*/2 * * * * *", "--tz", "UTC", "--shell", line]);
    eventually("it has fired twice with no client", || scratch.read("out").len() >= 2);

    scratch.ok(&["schedule", "remove", "s"]);
    eventually("the daemon has left", || !scratch.home().join("dogwatch.sock").exists());
}

#[test]
fn restore_repeats_no_fire_and_no_submission_can_take_a_fires_key() {
    let scratch = Scratch::new();
    scratch.run(&["add", "--key", "schedule:tick@soon", "--", "true"]).exits(2).notes("schedule:");
    let policies = ["--catch-up", "all", "--overlap", "allow"];
    scratch
        .ok(&[&["schedule", "add", "tick", EACH_SECOND], &policies[..], &["--external", "x"]]
            .concat());
    scratch.ok(&["backup", "copy"]);
    let keys = || column(&scratch.json(&["list"]), "key");
    let backed_up = keys().len();
    eventually("it has fired since", || keys().len() >= backed_up + 2);
    let since = keys().split_off(backed_up);
    scratch.ok(&["shutdown"]);

    scratch.ok(&["restore", "copy"]);

    scratch.ok(&["resume"]);
    eventually("it has fired again", || keys().len() > backed_up);
    assert!(keys().iter().all(|key| !since.contains(key)), "{since:?} and {:?}", keys());
}
