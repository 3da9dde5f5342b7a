//! Work that is sent back, edited or rewritten between its first run and its landing.

use serde_json::json;

use super::{commit, hook, inside, project, reviewed, sh, subjects};
use crate::support::{COMMIT, Scratch};

fn send_back(scratch: &Scratch, id: &str) {
    scratch.ok(&["reject", id, "--retry", "--reason", "again"]);
    scratch.run(&["wait", id]).exits(3);
}

#[test]
fn paths_to_removed_and_new_files_lead_into_the_worktree_too() {
    let scratch = project();
    commit(&scratch, "old", "old\n");
    let add = "dogwatch add --worktree --review --setup \"touch $PWD/made\"";
    sh(&scratch, &format!("echo mine >> old; {add} --shell \"rm -f $PWD/old; touch $PWD/new\""));
    scratch.run(&["wait", "1"]).exits(3);
    send_back(&scratch, "1");
    assert_eq!(sh(&scratch, "cat old; ls new made 2>/dev/null || :"), "old\nmine\n");
    scratch.run(&["diff", "1"]).prints("b/new");
}

#[test]
fn rejected_work_is_in_no_commit_that_lands() {
    let scratch = project();
    let line = "echo low > low; if [ -e key ]; then rm key; else echo secret > key; fi";
    reviewed(&scratch, line, &["--title", "Low"]);
    reviewed(&scratch, "echo high > a", &["--title", "High", "--on", "1"]);
    send_back(&scratch, "1");
    scratch.ok(&["approve", "--merge", "1"]);
    commit(&scratch, "a", "mine\n");
    scratch.run(&["approve", "--merge", "2"]).exits(1).prints("git rebase --onto main");

    let old = inside(&scratch, "2", "git rev-parse HEAD");
    let rebase = "git -c user.name=u -c user.email=u@example.com rebase -q -X theirs";
    inside(&scratch, "2", &format!("{rebase} main"));
    let log = inside(&scratch, "2", "git log --format=%s main..");
    assert_eq!(log, "High\nLow\n");
    scratch.run(&["approve", "--merge", "2"]).exits(1).notes("a copy of one from a task below");
    inside(
        &scratch,
        "2",
        &format!("git reset -q --hard {}; {rebase} --onto main HEAD~", old.trim()),
    );
    scratch.ok(&["approve", "--merge", "2"]);
    assert_eq!(sh(&scratch, "git log --oneline main -- key; cat a"), "high\n");
}

#[test]
fn an_edit_below_that_came_after_its_approval_does_not_land_with_the_task_above() {
    let scratch = project();
    reviewed(&scratch, "echo low > low", &[]);
    reviewed(&scratch, "echo high > high", &["--on", "1"]);
    scratch.ok(&["approve", "1"]);
    inside(&scratch, "1", "echo DEBUG >> low");
    scratch.run(&["approve", "--merge", "2"]).exits(1).notes("task 1 has changed");
    assert_eq!(subjects(&scratch), "First\n");
}

#[test]
fn a_stack_goes_on_after_the_base_is_rewritten() {
    for (rewrite, again) in [
        (format!("{COMMIT} --amend --only -m Other"), false),
        ("git reset -q --keep HEAD~".into(), true),
    ] {
        let scratch = project();
        reviewed(&scratch, "echo low > low", &[]);
        reviewed(&scratch, "echo high > high", &["--on", "1"]);
        scratch.ok(&["approve", "--merge", "1"]);
        scratch.ok(&["clean"]);
        sh(&scratch, &rewrite);
        if again {
            scratch.run(&["approve", "--merge", "2"]).exits(1).prints("approve --merge 1");
            scratch.ok(&["approve", "--merge", "1"]);
        }
        scratch.ok(&["approve", "--merge", "2"]);
        assert_eq!(sh(&scratch, "cat low high"), "low\nhigh\n");
    }
}

#[test]
fn work_that_differs_from_a_merged_try_only_in_white_space_is_kept() {
    let scratch = project();
    reviewed(&scratch, "echo '    b()' > p.py", &[]);
    reviewed(&scratch, "echo 'b()' > p.py", &[]);
    scratch.ok(&["approve", "1"]);
    scratch.ok(&["approve", "--merge", "2"]);
    assert_eq!(scratch.json(&["clean"])["worktrees"]["removed"], json!([2]));
}

#[test]
fn a_task_starts_from_the_work_of_one_that_was_moved_to_review() {
    let scratch = project();
    scratch.add(&["--worktree", "--check", "false", "--retries", "0", "--shell", "echo new > a"]);
    scratch.run(&["wait", "1"]).exits(1);
    scratch.ok(&["move", "1", "review"]);
    reviewed(&scratch, "cp a seen", &["--on", "1"]);
    assert_eq!(inside(&scratch, "2", "cat seen"), "new\n");
}

#[test]
fn a_retry_on_a_newer_base_is_set_up_again() {
    let scratch = project();
    reviewed(&scratch, "cmp a have && echo x >> work", &["--setup", "cp a have"]);
    commit(&scratch, "a", "newer\n");
    send_back(&scratch, "1");
}

#[test]
fn a_failed_set_up_leaves_no_edit_and_a_change_to_its_files_is_named() {
    let scratch = project();
    let setup = "echo junk >> a; echo made > lock; test -e ~/go";
    scratch.add(&[
        "--worktree",
        "--review",
        "--setup",
        setup,
        "--shell",
        "sleep 0.05; echo x | tee -a lock > b2",
    ]);
    scratch.run(&["wait", "1"]).exits(1);
    sh(&scratch, "touch ~/go; dogwatch retry 1");
    scratch.run(&["wait", "1"]).exits(3);
    assert!(!scratch.ok(&["diff", "1"]).contains("junk"));
    scratch.run(&["show", "1"]).prints("that the set-up made are not committed").prints("`lock`");
}

#[test]
fn hooks_see_a_branch_and_every_message_that_lands() {
    let scratch = project();
    hook(&scratch, "pre-commit", "git symbolic-ref --short HEAD");
    hook(&scratch, "commit-msg", "grep -q ^feat: \"$1\"");
    reviewed(&scratch, "echo 1 > one", &["--title", "feat: one"]);
    inside(&scratch, "1", "echo 2 >> one");
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("--squash -m");
    scratch.ok(&["approve", "--merge", "--squash", "-m", "feat: all", "1"]);
    assert_eq!(sh(&scratch, "git branch --list '*-merge'; git log -1 --format=%s"), "feat: all\n");
}

#[test]
fn a_task_can_hide_neither_its_changes_nor_an_argument_in_its_commit() {
    let scratch = project();
    sh(
        &scratch,
        "printf '#!/bin/sh\\necho hidden >> a; echo \"* -diff\" > .gitattributes' > ~/gen; chmod +x ~/gen",
    );
    sh(
        &scratch,
        "echo 'check = \"false\"' > .dogwatch.toml; dogwatch add --worktree --review -- ~/gen -c s3cret",
    );
    scratch.run(&["wait", "1"]).exits(3);
    scratch.run(&["diff", "1"]).prints("+hidden");
    scratch.run(&["show", "1"]).prints("do not count until they are committed");
    assert_eq!(inside(&scratch, "1", "git log -1 --format=%s"), "Run gen (task 1)\n");
}
