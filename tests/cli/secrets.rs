//! No secret stays behind, no run judges its own work, and a lost or damaged ledger is not made worse.

use serde_json::json;

use crate::support::{Scratch, eventually, until_exists};
use crate::worktrees::{project, sh};

const SECRET: &str = "s3cret-0f-the-night";

#[test]
fn no_byte_of_an_environment_is_left_once_each_kind_of_task_has_ended() {
    let scratch = project();
    scratch.configure(
        "agents.a = { kind = 'command', command = ['sh', '-c', 'echo fine'] }
        notify = { command = ['sh', '-c', 'cat >> ~/notices'], on = ['blocked', 'finished'] }",
    );
    scratch.write(
        "../flow.yaml",
        "steps: [{ id: each, map: '[1, 2]', run: 'test -n \"$API_TOKEN\"' }]",
    );
    let tasks = r#"dogwatch run -- true
        dogwatch run --agent a --prompt work
        dogwatch run ~/flow.yaml
        echo true | dogwatch run --batch -
        dogwatch run --shell 'dogwatch run --parent $DOGWATCH_TASK -- true'
        id=$(dogwatch add --external work); dogwatch complete --token $(dogwatch claim)
        id=$(dogwatch add --worktree --shell 'echo 1 > one'); dogwatch wait $id; dogwatch approve --merge $id
        dogwatch schedule add later @daily -- true; dogwatch schedule remove later
        id=$(dogwatch add --retries 0 --check 'echo "$API_TOKEN $DATABASE"; false' -- true); dogwatch wait $id || :
        dogwatch why $id; dogwatch move $id done"#;
    let said =
        sh(&scratch, &format!("export API_TOKEN=/{SECRET} DATABASE=pg://me:{SECRET}2@db; {tasks}"));
    assert!(said.contains("[API_TOKEN] pg://me:[DATABASE]@db"), "{said}");
    eventually("the notices are out", || scratch.json(&["status"])["notices"]["waiting"] == 0);

    sh(
        &scratch,
        "dogwatch backup ~/copy; dogwatch events > ~/events; git log --all -p > ~/history",
    );
    let search = format!("cd; grep -rlas -D skip {SECRET} . | grep -v '/runs/.*/log' || :");
    assert_eq!(sh(&scratch, &search), "");
    scratch.run(&["move", "1", "todo"]).exits(1).notes("--refresh-env");
}

#[test]
fn a_cancelled_task_keeps_its_environment_and_one_that_is_done_takes_a_fresh_one() {
    let scratch = Scratch::new();
    sh(
        &scratch,
        "dogwatch pause; WORD=old dogwatch add --shell 'echo $WORD >> seen'; dogwatch cancel 1",
    );
    sh(
        &scratch,
        "dogwatch clean; dogwatch resume; dogwatch retry 1; dogwatch wait 1; dogwatch clean",
    );
    scratch.run(&["move", "1", "todo"]).exits(1).notes("erased");
    sh(&scratch, "WORD=new dogwatch move 1 todo --refresh-env; dogwatch wait 1");
    assert_eq!(scratch.read("seen"), "old\nnew\n");
}

#[test]
fn a_run_cannot_judge_its_own_work_by_any_route() {
    let scratch = Scratch::new();
    let unmarked = "env -u DOGWATCH_RUN_TOKEN -u DOGWATCH_TASK dogwatch";
    let tries = [
        format!("{unmarked} move 1 done"),
        format!("{unmarked} set 1 --priority 9"),
        format!(
            "until dogwatch why 1 | grep -q review || dogwatch show 1 | grep -q review; do sleep 0.05; done; {unmarked} approve 1"
        ),
        format!("{unmarked} run -- dogwatch approve 1"),
        "dogwatch schedule add sly '* * * * * *' -- dogwatch approve 1".into(),
    ];
    let script: String = tries.iter().map(|line| format!("{line} >> said 2>&1 || :\n")).collect();
    scratch.write("try.sh", script);
    scratch.write(
        "flow.yaml",
        "steps: [{ id: try, run: sh try.sh }, { id: ask, needs: [], gate: Ship }]",
    );
    scratch.run(&["run", "flow.yaml"]).exits(3);
    assert_eq!(
        scratch.read("said").matches("cannot approve, reject, move or edit").count(),
        4,
        "{}",
        scratch.read("said")
    );
    eventually("the schedule was refused too", || {
        scratch.ok(&["list", "--group", "sly"]).contains("blocked")
    });
    assert_eq!(scratch.task("1")["status"], "in_progress");

    scratch.ok(&["run", "--", "dogwatch", "approve", "1"]);
    scratch.ok(&["wait", "1"]);
    scratch.run(&["events"]).prints("approved (by run ");
}

#[test]
fn a_missing_ledger_is_refused_beside_its_runs() {
    let scratch = Scratch::new();
    sh(&scratch, "dogwatch run -- true; dogwatch shutdown; rm $DOGWATCH_HOME/ledger.redb");
    assert_ne!(scratch.run(&["list"]).notes("is missing").notes("dogwatch restore").code, Some(0));
    assert!(!scratch.home().join("ledger.redb").exists());
}

#[test]
fn a_restore_does_not_run_again_what_must_not_repeat_and_leaves_no_draft() {
    let scratch = Scratch::new();
    let add = "dogwatch add --on-lost block --shell";
    sh(
        &scratch,
        &format!(
            "dogwatch pause; {add} 'echo 1 >> ran'; {add} 'echo 2 >> ran; false'; dogwatch backup copy"
        ),
    );
    sh(&scratch, "dogwatch resume; dogwatch wait 1 2 || :; dogwatch shutdown --drain");
    let drafts = "$DOGWATCH_HOME/ledger.redb.18d0000000000000.part copy.18d0000000000000.part";
    sh(&scratch, &format!("touch {drafts}; echo -n $PWD/copy > $DOGWATCH_HOME/backup-under-way"));
    sh(&scratch, "dogwatch restore copy; dogwatch resume; dogwatch wait 1 2 || :");
    assert_eq!([&scratch.task("1")["status"], &scratch.task("2")["status"]], ["done", "blocked"]);
    assert_eq!(sh(&scratch, &format!("sort ran; ls {drafts} 2>/dev/null || :")), "1\n2\n");
    scratch.run(&["doctor"]).prints("ledger.redb.replaced-1").prints("secrets");
}

#[test]
fn a_flipped_bit_in_a_finished_row_is_salvaged_and_live_work_goes_on() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--title", "finished-long-ago", "--", "true"]);
    scratch.add(&["--shell", &format!("echo started >> ran; {}", until_exists("go"))]);
    sh(&scratch, "WORD=kept dogwatch add --after 1,2 --shell 'echo $WORD >> ran'");
    scratch.await_file("ran");
    assert_eq!(scratch.json(&["salvage"]), json!({ "salvaged": false }));
    let bytes = damage_the_title(&scratch);

    scratch.run(&["list"]).notes("dogwatch salvage");
    scratch
        .run(&["salvage"])
        .exits(0)
        .prints("task 1: its row is lost; it was done")
        .prints("paused");
    assert!(std::fs::read(scratch.home().join("ledger.redb.damaged-1")).unwrap() == bytes);
    scratch.run(&["doctor"]).exits(0).prints("ledger.redb.damaged-1");
    sh(&scratch, "touch go; dogwatch resume; dogwatch wait 3");
    assert_eq!(scratch.read("ran"), "started\nkept\n");
}

#[test]
fn a_batch_of_too_many_lines_is_refused_as_it_is_read() {
    let scratch = Scratch::new();
    scratch.ok(&["status"]);
    // The text never ends, so only a count can refuse it as too large.
    let body = format!(r#"{{"work":{{"batch":[{}"#, r#""","#.repeat(5_000_001));
    let (status, answer) = scratch.http("POST /v1/tasks", None, &body);
    assert_eq!((status, &answer["error"]["code"]), (413, &json!("over_limit")));
}

#[test]
fn a_variable_that_was_set_by_name_never_vanishes_in_a_refresh() {
    let scratch = Scratch::new();
    sh(
        &scratch,
        "dogwatch run --env DRY=1 --shell 'echo $DRY >> seen; test -e fine' || touch fine",
    );
    sh(&scratch, "dogwatch retry 1 --refresh-env; dogwatch wait 1; dogwatch clean");
    scratch.run(&["move", "1", "todo", "--refresh-env"]).exits(1).notes("set DRY");
    sh(&scratch, "DRY=2 dogwatch move 1 todo --refresh-env; dogwatch wait 1");
    assert_eq!(scratch.read("seen"), "1\n1\n2\n");
}

#[test]
fn a_run_outlives_its_lost_row_and_a_later_restore_does_not_repeat_it() {
    let scratch = Scratch::new();
    let line = format!("echo started >> ran; {}", until_exists("go"));
    scratch.ok(&["pause"]);
    scratch.add(&["--title", "finished-long-ago", "--on-lost", "block", "--shell", &line]);
    sh(&scratch, "dogwatch backup copy; dogwatch resume");
    scratch.await_file("ran");
    damage_the_title(&scratch);
    scratch.run(&["salvage"]).exits(0).prints("its run goes on");
    scratch.write("go", "");
    scratch.await_status("1", "review");
    sh(&scratch, "dogwatch shutdown --drain; dogwatch restore copy; dogwatch resume");
    assert_eq!(scratch.task("1")["status"], "blocked");
}

/// Ends the daemon, flips a bit in one task's row, and gives the file as it then is.
fn damage_the_title(scratch: &Scratch) -> Vec<u8> {
    scratch.ok(&["shutdown"]);
    let ledger = scratch.home().join("ledger.redb");
    let mut bytes = std::fs::read(&ledger).unwrap();
    let title = bytes.windows(17).rposition(|it| it == b"finished-long-ago").unwrap();
    bytes[title] ^= 1;
    std::fs::write(&ledger, &bytes).unwrap();
    bytes
}
