//! Tasks that build on one another; squashing, pushing and discarding.

use serde_json::json;

use super::{commit, hook, project, reviewed, sh, subjects};
use crate::support::{COMMIT, Scratch, column};

fn files(scratch: &Scratch, id: &str) -> Vec<serde_json::Value> {
    column(&scratch.json(&["diff", id])["files"], "path")
}

fn stack() -> Scratch {
    let scratch = project();
    reviewed(&scratch, "echo low >> low", &["--title", "Low"]);
    reviewed(&scratch, "cp low high", &["--title", "High", "--on", "1"]);
    scratch
}

#[test]
fn a_task_after_unmerged_work_starts_from_it_and_brings_it_along() {
    let scratch = project();
    scratch.add(&["--worktree", "--title", "One", "--shell", "echo 1 > one"]);
    scratch.add(&["--worktree", "--title", "Two", "--shell", "echo 2 > two"]);
    reviewed(&scratch, "cat one two > both", &["--title", "Both", "--after", "1,2"]);
    assert_eq!(files(&scratch, "3"), ["both"]);
    scratch.ok(&["approve", "--merge", "3"]);
    assert_eq!(
        (subjects(&scratch), scratch.read("both")),
        ("Both\nTwo\nOne\nFirst\n".into(), "1\n2\n".into())
    );
    scratch.run(&["wait", "1"]).prints("merged into `main`");
}

#[test]
fn the_upper_task_lands_only_after_the_lower_and_follows_its_squash() {
    let scratch = stack();
    sh(&scratch, "git remote add origin ~/nowhere");
    for way in ["--merge", "--push"] {
        scratch
            .run(&["approve", "2", way])
            .exits(1)
            .notes("builds on task 1, which is not approved");
    }
    commit(&scratch, "a", "moved on");
    scratch.ok(&["approve", "--merge", "--squash", "2", "1"]);
    assert_eq!(subjects(&scratch), "High\nLow\nSet a\nFirst\n");
    assert_eq!(
        (files(&scratch, "1"), files(&scratch, "2")),
        (vec![json!("low")], vec![json!("high")])
    );
    assert_eq!(scratch.json(&["clean"])["worktrees"]["removed"], json!([1, 2]));
}

#[test]
fn redoing_the_lower_task_voids_the_upper_ones_approval_and_a_rerun_follows_it() {
    let scratch = stack();
    sh(
        &scratch,
        "dogwatch approve 2; dogwatch reject 1 --retry --reason more; dogwatch wait 1 || :",
    );
    assert_eq!(scratch.task("2")["status"], "review");
    assert!(scratch.event_kinds("2").contains(&"approval_voided".into()));
    sh(
        &scratch,
        "dogwatch reject 2 --retry --reason follow; dogwatch wait 2 || :; dogwatch approve --merge 1 2",
    );
    assert_eq!(scratch.read("high"), "low\nlow\n");
}

#[test]
fn a_failed_merge_below_calls_off_the_one_above() {
    let scratch = stack();
    commit(&scratch, "low", "in the way");
    scratch.ok(&["pause"]);
    let approval = scratch.spawn(&["approve", "--merge", "1", "2"]);
    scratch.await_status("2", "in_progress");
    scratch.ok(&["resume"]);
    approval
        .finish()
        .exits(1)
        .prints("conflicts with `main` in `low`")
        .prints("task 2 waits for review");
}

#[test]
fn a_discarded_task_leaves_nothing_and_the_upper_one_says_what_it_needs() {
    let scratch = stack();
    scratch.run(&["discard", "1"]).exits(2).notes("add `--yes`");
    scratch.run(&["discard", "--yes", "1"]).exits(0).prints("its branch was at");
    assert_eq!(
        sh(&scratch, "git for-each-ref | grep -c '/1[-/]\\|/1$' || :; ls $DOGWATCH_HOME/worktrees"),
        "0\n2\n"
    );
    scratch.run(&["list"]).prints("discarded");
    scratch.run(&["approve", "--merge", "2"]).exits(1).notes("`dogwatch move 1 skipped`");
    sh(&scratch, "dogwatch move 1 skipped; dogwatch approve --merge 2; test ! -e low");
    assert_eq!(subjects(&scratch), "High\nFirst\n");
}

#[test]
fn a_push_loses_nothing_when_refused_and_counts_for_clean() {
    let scratch = stack();
    scratch.run(&["approve", "--push", "1"]).exits(1).notes("has no remote `origin`");
    sh(&scratch, "git init -q --bare ../remote; git remote add hub ../remote");
    hook(&scratch, "pre-push", "echo not today >&2; [ -e ~/allowed ]");
    scratch
        .run(&["approve", "--push", "hub", "1"])
        .exits(1)
        .prints("not today")
        .prints("still on its branch");
    sh(&scratch, "touch ../allowed");
    scratch
        .run(&["approve", "--squash", "--push", "hub", "1", "2"])
        .exits(0)
        .prints("pushed to `hub` as `dogwatch/2`");
    let pushed = sh(&scratch, "cd ../remote; git log --format=%s dogwatch/1..dogwatch/2");
    assert_eq!((&*pushed, &*subjects(&scratch)), ("High\n", "First\n"));
    assert_eq!(scratch.json(&["clean"])["worktrees"]["removed"], json!([1, 2]));
    scratch.ok(&["approve", "--merge", "--squash", "2"]);
    assert_eq!(subjects(&scratch), "High\nLow\nFirst\n");
}

#[test]
fn clean_knows_work_that_was_squashed_or_pushed_by_hand() {
    let scratch = project();
    for line in [&format!("touch x; git add x; {COMMIT} -m wip; echo 2 > x"), "touch y", "touch z"]
    {
        scratch.ok(&["run", "--worktree", "--shell", line]);
    }
    sh(&scratch, &format!("git checkout -q dogwatch/1 -- x; {COMMIT} -m Squashed x"));
    sh(
        &scratch,
        "git init -q --bare ../remote; git remote add hub ../remote; git push -q hub dogwatch/2:mine",
    );
    assert_eq!(scratch.json(&["clean"])["worktrees"]["removed"], json!([1, 2]));
    scratch.run(&["list"]).prints("pushed to hub as mine");
}

#[test]
fn two_tries_at_one_change_can_be_compared() {
    let scratch = project();
    reviewed(&scratch, "echo left | tee a b", &[]);
    reviewed(&scratch, "echo left > a; echo right > b", &[]);
    let patch = scratch.ok(&["diff", "1", "2"]);
    assert!(patch.ends_with("-left\n+right\n") && !patch.contains("a/a"), "{patch}");
}
