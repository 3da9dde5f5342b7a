//! `list`, `why`, `status` and `events`.

use serde_json::json;

use crate::support::{Scratch, column, eventually};

#[test]
fn list_shows_a_first_page_and_json_gives_every_task() {
    let scratch = Scratch::new();
    scratch.run(&["run", "--title", "needs a person", "--", "false"]).exits(1);
    scratch.ok(&["pause"]);
    scratch.write("jobs", "true\n".repeat(1200));
    scratch.add(&["--batch", "jobs"]);

    let page = scratch.run(&["list"]).exits(0).prints("needs a person").notes("there are more");
    assert_eq!(page.stdout.lines().count(), 1 + 50);
    assert_eq!(scratch.ok(&["list", "--all"]).lines().count(), 1 + 1201);
    assert_eq!(column(&scratch.json(&["list"]), "id"), Vec::from_iter(1..=1201));
    assert_eq!(column(&scratch.json(&["list", "--limit", "2"]), "id"), [1200, 1201]);
    assert_eq!(column(&scratch.json(&["list", "--status", "blocked,done"]), "id"), [1]);
    assert!(scratch.json(&["events"]).as_array().unwrap().len() > 1200);
    assert_eq!(scratch.ok(&["events"]).lines().count(), 100);
}

#[test]
fn why_names_what_each_task_waits_for() {
    let scratch = Scratch::new();
    let external = scratch.add(&["--external", "sign"]);
    let dependent = scratch.add(&["--after", &external, "--", "true"]);
    scratch.ok(&["pause", "--group", "later"]);
    let paused = scratch.add(&["--group", "later", "--", "true"]);
    for (id, kind) in
        [(&external, "awaiting_worker"), (&dependent, "dependency"), (&paused, "paused")]
    {
        assert_eq!(scratch.json(&["why", id])["cause"]["kind"], kind);
    }
    scratch.run(&["why", &dependent]).prints("waits for task 1");
}

#[test]
fn status_shows_counts_pools_pauses_and_alerts() {
    let scratch = Scratch::with_config("[watchdog]\ninterval = '100ms'\nstuck_after = '300ms'");
    scratch.add(&["--", "sleep", "600"]);
    scratch.ok(&["pause", "--group", "later"]);
    scratch.add(&["--group", "later", "--", "true"]);
    eventually("the quiet command raises an alert", || {
        scratch.json(&["status"])["alerts"] != json!([])
    });

    let status =
        scratch.run(&["status"]).prints("1 todo, 1 in_progress").prints("1 of 4 slots busy");
    status.prints("group `later`").prints("task 1: run 1 made no progress");
    assert_eq!(scratch.json(&["status", "--group", "later"])["counts"]["in_progress"], 0);
}

/// Scenario: the real watchdog, on a task that an operator has stranded.
#[test]
fn an_external_task_moved_to_in_progress_goes_back_to_todo_with_an_event_that_says_why() {
    let scratch = Scratch::with_config("[watchdog]\ninterval = \"200ms\"\nstuck_after = \"1.5s\"");
    let id = scratch.add(&["--external", "resize"]);
    assert_eq!(scratch.json(&["move", &id, "in_progress"])["runs"], json!([]));

    scratch.await_status(&id, "todo");

    assert_eq!(scratch.task(&id)["recoveries"], 1);
    assert_eq!(scratch.event_kinds(&id), ["task_added", "task_moved", "task_recovered"]);
    let evidence = &scratch.json(&["events", &id])[2]["evidence"];
    assert_eq!((&evidence["by"], &evidence["finding"]), (&json!("watchdog"), &json!("runless")));
    let quiet: server::api::Span = evidence["quiet"].as_str().unwrap().parse().unwrap();
    assert!(quiet.get().as_millis() >= 1500);
    scratch.run(&["events", &id]).prints("in progress with no live run");
}

#[test]
fn logs_ends_although_the_task_never_stops_printing() {
    let scratch = Scratch::with_config("dispatch.max_log_size = '64KiB'");
    let id = scratch.add(&["--shell", "echo first; touch began; exec yes"]);
    scratch.await_file("began");
    eventually("the log has begun", || scratch.ok(&["logs", &id]).starts_with("first\ny\n"));
}

#[test]
fn a_blocked_task_is_listed_with_the_time_of_its_runs_alone() {
    let scratch = Scratch::new();
    scratch.run(&["run", "--retries", "1", "--", "false"]).exits(1);
    let at =
        |value: &serde_json::Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let task = scratch.task("1");
    let runs = task["runs"].as_array().unwrap().iter();
    let ran = runs.map(|run| at(&run["ended_at"]).duration_since(at(&run["started_at"])));
    let (_, page) = scratch.http("GET /v1/summaries", None, "");
    let time: server::api::Span = page["items"][0]["time"].as_str().unwrap().parse().unwrap();
    assert_eq!(time.get(), ran.map(|span| span.unsigned_abs()).sum());
    scratch.run(&["list"]).prints("TIME");
}
