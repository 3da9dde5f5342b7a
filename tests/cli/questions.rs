//! `ask`, `answer` and `signal`, durable scripts, and the home of a program that embeds a dispatcher.

use std::time::Duration;

use dispatch_state::DispatchState;
use dispatcher::{Call, Dispatcher, Failure, Job};
use serde_json::json;

use crate::support::{Scratch, eventually};

#[test]
fn a_script_that_is_killed_after_each_step_repeats_nothing_and_asks_once() {
    let scratch = Scratch::new();
    // A client that outlived the script would keep its run alive.
    scratch.write("kill", "pid=$(cat pid); kill -9 $pid $(cat /proc/$pid/task/$pid/children)");
    // Each child kills the script, and ends only once the next attempt has begun.
    let script = r#"echo $$ > pid; touch attempt-$DOGWATCH_ATTEMPT
        for n in 2 3; do
          dogwatch run --parent $DOGWATCH_TASK --shell "echo before $n >> ran; sh kill
            until [ -e attempt-$n ]; do sleep 0.05; done"
        done
        answer=$(dogwatch ask 'Ship it?' --choice yes --choice no)
        dogwatch run --parent $DOGWATCH_TASK --shell "echo $answer >> ran"
        [ $DOGWATCH_ATTEMPT != 4 ] || kill -9 $$"#;
    let id = scratch.add(&["--retries", "4", "--shell", script]);

    eventually("the question", || scratch.task(&id)["children"][2].is_number());
    scratch.shell("sh kill").exits(0);
    scratch.await_file("attempt-4");
    scratch
        .run(&["show", "4"])
        .prints("Ship it?")
        .prints("`dogwatch answer 4` and one of: yes, no");
    scratch.run(&["answer", &id, "maybe"]).exits(2).notes("must be one of: yes, no");
    scratch.run(&["approve", "4"]).exits(1).notes("is a question");
    assert_eq!(scratch.ok(&["answer", &id, "YES"]), "answered task 4\n");

    scratch.run(&["wait", &id]).exits(0);
    assert_eq!(scratch.read("ran"), "before 2\nbefore 3\nyes\n");
    assert_eq!(scratch.task(&id)["children"], json!([2, 3, 4, 5]));
}

#[test]
fn a_question_outlives_the_daemon_and_its_asker_holds_no_slot() {
    let scratch = Scratch::new();
    let askers =
        [0; 4].map(|_| scratch.add(&["--shell", "dogwatch ask 'Which name?' > $DOGWATCH_TASK"]));
    assert_eq!(scratch.ok(&["run", "--", "echo", "through"]), "through\n");
    for id in &askers {
        eventually("a question", || scratch.task(id)["children"][0].is_number());
    }

    scratch.kill_daemon();
    for id in &askers {
        scratch.ok(&["answer", id, "-$(x) \"y\""]);
    }

    scratch.run(&["wait", "--all"]).exits(0);
    assert_eq!(scratch.read(&askers[0]), "-$(x) \"y\"\n");
    scratch.run(&["answer", &askers[0], "again"]).exits(1).notes("has no open question");
}

#[test]
fn a_rejected_question_fails_its_asker_and_no_run_answers_its_own() {
    let scratch = Scratch::new();
    let own = "until dogwatch show 2; do sleep 0.1; done; env -u DOGWATCH_RUN_TOKEN dogwatch answer 2 yes";
    let line =
        format!("({own}; touch tried) 2> own & dogwatch ask 'May I?' 2> said || touch refused");
    let id = scratch.add(&["--shell", &line]);
    eventually("its try", || scratch.path("tried").exists());

    scratch.ok(&["reject", "2", "--reason", "not today"]);

    scratch.run(&["wait", &id]).exits(0);
    assert!(scratch.read("own").contains("its own work depends on that"));
    assert!(scratch.read("said").contains("was not answered: cancelled: rejected: not today"));
    assert!(scratch.path("refused").exists());
    scratch.run(&["ask", "Anyone?"]).exits(2).notes("has no token");
}

#[test]
fn a_question_shows_no_secret_and_its_asker_can_go_on_if_it_is_cancelled() {
    let scratch = Scratch::new();
    let script = r#"! dogwatch ask Which? --choice $MY_TOKEN
        dogwatch ask "Is it $MY_TOKEN?" > answer
        dogwatch ask More? || true"#;
    let id = scratch.add(&["--env", "MY_TOKEN=swordfish", "--shell", script]);

    eventually("a question", || scratch.run(&["answer", &id, "swordfish"]).code == Some(0));
    eventually("the next", || scratch.run(&["cancel", "3"]).code == Some(0));

    scratch.run(&["wait", &id]).exits(0);
    assert_eq!(scratch.read("answer"), "swordfish\n");
    scratch.run(&["logs", &id]).prints("the choice `[MY_TOKEN]` holds a secret");
    assert!(!scratch.ok(&["events"]).contains("swordfish"));
    scratch.run(&["show", "2"]).prints("Is it [MY_TOKEN]?");
}

#[test]
fn a_secret_in_a_steps_own_variables_is_masked_in_all_that_is_said_of_it() {
    let scratch = Scratch::new();
    let run = r#"dogwatch ask "Use $MY_TOKEN? ($DOGWATCH_ATTEMPT)"; dogwatch fail --reason "bad $MY_TOKEN""#;
    scratch
        .write("flow.yaml", format!("steps: [{{ run: '{run}', env: {{ MY_TOKEN: swordfish }} }}]"));
    scratch.add(&["--workflow", "flow.yaml"]);

    eventually("a question", || scratch.run(&["answer", "1", "use swordfish"]).code == Some(0));
    scratch.run(&["wait", "1"]).exits(1);
    scratch.run(&["show", "3"]).prints("Use [MY_TOKEN]?");
    scratch.run(&["why", "2"]).prints("bad [MY_TOKEN]");
    scratch.ok(&["retry", "2", "--note", "swordfish is renewed"]);
    let reject = ["reject", "4", "--reason", "not swordfish"];
    eventually("a question", || scratch.run(&reject).code == Some(0));

    let events = scratch.run(&["events"]);
    events.prints("use [MY_TOKEN]").prints("[MY_TOKEN] is renewed").prints("not [MY_TOKEN]");
}

#[test]
fn an_embedded_dispatcher_is_served_by_one_call_and_never_replaced() {
    let (scratch, tokio) = (Scratch::new(), tokio::runtime::Runtime::new().unwrap());
    let order = async |job: Job, item: String| {
        let price: u32 = job.step("price", async || Ok(12)).await?;
        job.log("priced");
        job.progress(1, 3);
        let paid: u32 = job.signal("paid").await?;
        job.sleep("pack", Duration::from_secs(7200)).await?;
        Ok::<_, Failure>((item, price, paid))
    };
    std::fs::create_dir_all(scratch.home()).unwrap();
    let state = DispatchState::open(scratch.home().join("ledger.redb")).unwrap();
    let serving = tokio.spawn(async move {
        let dispatcher = Dispatcher::builder(state).handler("order", order).start();
        dispatcher.submit(Call::new("order", &"lamp").unwrap()).await.unwrap();
        server::Server::new(dispatcher.clone()).serve_home().await.unwrap();
        dispatcher.shutdown().await;
    });
    eventually("its socket", || scratch.home().join("dogwatch.sock").exists());
    let until_why = |part| eventually(part, || scratch.run(&["why", "1"]).stdout.contains(part));

    until_why("waits for the signal `paid`");
    assert_eq!(scratch.ok(&["logs", "1"]), "priced\n");
    scratch.run(&["signal", "1", "paid", "twelve"]).exits(2).notes("not JSON");
    assert_eq!(scratch.json(&["signal", "1", "paid", "12"])["handler"], "order");
    until_why("sleeps, and wakes in");
    scratch
        .run(&["show", "1"])
        .prints(r#""lamp""#)
        .prints("1 of 3")
        .prints("price")
        .prints("until 20");
    assert_eq!(scratch.json(&["show", "1"])["recorded"][1]["result"], 12);
    scratch.run(&["ui"]).prints("http://127.0.0.1:");

    scratch.ok(&["shutdown"]);
    tokio.block_on(serving).unwrap();
    scratch.run(&["list"]).notes("which is not serving it");
    DispatchState::open(scratch.home().join("ledger.redb")).unwrap();
}
