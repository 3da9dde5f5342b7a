//! Nothing lands that the review did not show, and nothing that it showed is left behind.

use serde_json::json;

use super::{commit, inside, project, reviewed, sh, subjects};
use crate::support::{COMMIT, column, until_exists};

#[test]
fn work_in_a_submodule_fails_the_run_unless_others_can_have_it() {
    let scratch = project();
    sh(&scratch, &format!(
        "git init -qb main ../lib; cd ../lib; echo 1 > code; git add code; {COMMIT} -m One; cd - >/dev/null
         git -c protocol.file.allow=always submodule -q add ~/lib lib; {COMMIT} -m Lib .gitmodules lib
         cd ../lib; echo 2 > code; {COMMIT} -m Two code"
    ));
    for (line, what) in [
        ("echo 3 > lib/code".into(), "edits"),
        (format!("cd lib; {COMMIT} -m Own"), "a commit that"),
    ] {
        scratch
            .run(&["run", "--worktree", "--shell", &line])
            .exits(1)
            .notes("submodule `lib`")
            .notes(what);
    }
    let bump =
        "grep -q 1 lib/code && git -C lib fetch -q origin && git -C lib checkout -q origin/main";
    let id = reviewed(&scratch, bump, &["--check", "grep -q 2 lib/code"]);
    scratch.ok(&["approve", "--merge", &id]);
    assert_eq!(
        sh(&scratch, "git rev-parse main:lib"),
        sh(&scratch, "git -C ../lib rev-parse main")
    );
    assert_eq!(scratch.json(&["clean"])["worktrees"]["removed"], json!([3]));
}

#[test]
fn the_merge_checks_exactly_its_commit_without_the_tasks_ignored_files() {
    let scratch = project();
    reviewed(&scratch, "echo needed > x.log; echo x.log > a", &["--check", "cat $(cat a)"]);
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("x.log: No such file");
    assert_eq!(subjects(&scratch), "First\n");
    assert_eq!([&scratch.task("1")["status"], &scratch.task("2")["status"]], ["blocked"; 2]);
}

#[test]
fn an_edit_during_the_merge_stays_where_it_is_and_is_pointed_out() {
    let scratch = project();
    let check =
        format!("if [ -e ~/hold ]; then touch ~/checking; {}; fi", until_exists("$HOME/go"));
    reviewed(&scratch, "echo two > a", &["--check", &check]);
    scratch.write("../hold", "");
    let approval = scratch.spawn(&["approve", "--merge", "1"]);
    scratch.await_file("../checking");
    inside(&scratch, "1", "echo late > b; touch ~/go");
    approval.finish().exits(0).notes("did not land; they are still in");
    scratch.run(&["clean"]).prints("uncommitted edits to `b`");
    assert_eq!(sh(&scratch, "cat a b"), "two\none\n");
    sh(&scratch, "dogwatch move 1 review; dogwatch approve --merge --refresh-env 1");
    assert_eq!(sh(&scratch, "cat b; git rev-list --count main"), "late\n3\n");
}

#[test]
fn files_that_appeared_after_the_run_stop_the_approval_even_past_another_run() {
    let scratch = project();
    reviewed(&scratch, "echo more >> a", &[]);
    inside(&scratch, "1", "echo KEY > .env.local; echo wanted > 'my *notes'");
    for _ in 0..2 {
        scratch
            .run(&["approve", "--merge", "1"])
            .exits(1)
            .notes("`.env.local`, `my *notes` appeared");
        scratch.run(&["approve", "1"]).exits(1);
        scratch.ok(&["reject", "1", "--retry", "--reason", "again"]);
        scratch.run(&["wait", "1"]).exits(3);
    }
    inside(&scratch, "1", "rm .env.local; git add my*");
    scratch.ok(&["approve", "--merge", "1"]);
    assert_eq!(sh(&scratch, "cat my*; git log --all --oneline -- .env.local"), "wanted\n");
}

#[test]
fn after_a_plain_approval_the_branch_has_what_diff_showed() {
    let scratch = project();
    reviewed(&scratch, "echo two > a", &[]);
    inside(&scratch, "1", "echo by hand > b");
    scratch.run(&["run", "--worktree", "--shell", "echo new > new; false"]).exits(1);
    scratch.ok(&["move", "2", "review"]);
    for id in ["1", "2"] {
        let shown = scratch.ok(&["diff", id]);
        scratch.ok(&["approve", id]);
        assert_eq!(sh(&scratch, &format!("git diff main dogwatch/{id}")), shown);
    }
}

#[test]
fn an_approval_that_names_a_tree_or_a_version_is_refused_for_any_other() {
    let scratch = project();
    reviewed(&scratch, "echo more >> a", &[]);
    let tree = || scratch.json(&["diff", "1"])["tree"].as_str().unwrap().to_owned();
    let (seen, version) = (tree(), scratch.task("1")["version"].clone());
    sh(&scratch, "dogwatch reject 1 --retry --reason again; dogwatch wait 1 || :");
    scratch.run(&["approve", "--merge", "--tree", &seen, "1"]).exits(1).notes("has changed since");
    let stale = json!({ "version": version }).to_string();
    assert_eq!(
        scratch.http("POST /v1/tasks/1/approve", None, &stale).1["error"]["code"],
        "changed"
    );
    scratch.ok(&["approve", "--merge", "--tree", &tree(), "1"]);
}

#[test]
fn the_files_of_a_step_that_may_fail_are_set_aside_unless_its_retry_succeeds() {
    let scratch = project();
    scratch.write(
        "../flow.yaml",
        "steps:
  - { id: twice, run: echo x >> count, check: '[ $(wc -l < count) = 2 ]', on_failure: continue }
  - { id: bad, run: echo broken | tee a bad, check: 'false', retries: 0, on_failure: continue }
  - { id: good, run: echo good > good }",
    );
    scratch.run(&["run", "../flow.yaml", "--worktree", "--review"]).exits(3);
    assert_eq!(column(&scratch.json(&["diff", "1"])["files"], "path"), ["count", "good"]);
    scratch.run(&["wait", "1"]).prints("the files of failed task 3 are set aside");
    scratch.run(&["show", "3"]).prints("`git show refs/dogwatch/");
    assert_eq!(
        sh(&scratch, "git show $(git rev-parse --glob='refs/dogwatch/*/failed-3*'):bad"),
        "broken\n"
    );
}

#[test]
fn a_step_that_failed_beside_another_needs_an_approval_that_names_the_tree() {
    let scratch = project();
    let (first, second) = (until_exists("bad"), until_exists("good"));
    let steps = json!({ "steps": [
        { "id": "bad", "run": format!("touch bad; {second}; false"), "on_failure": "continue" },
        { "id": "good", "needs": [], "run": format!("{first}; touch good") },
    ]});
    scratch.write("../flow.yaml", steps.to_string());
    scratch.run(&["run", "../flow.yaml", "--worktree", "--review"]).exits(3);
    scratch
        .run(&["approve", "--merge", "1"])
        .exits(1)
        .notes("task 2 failed beside other runs")
        .notes("--tree");
}

#[test]
fn a_commands_arguments_are_in_no_commit() {
    let scratch = project();
    commit(&scratch, "gen", "echo more >> a");
    sh(
        &scratch,
        "dogwatch run --worktree --review -- sh ./gen --token 'hunter2 x' || :
        dogwatch run --worktree --review --shell 'TOKEN=hunter2 touch new' || :
        dogwatch run --worktree --review -- sh -c 'touch newer # hunter2' || :
        dogwatch approve --merge 1; dogwatch approve --merge --squash 2 3",
    );
    assert_eq!(subjects(&scratch), "Run touch (task 3)\nTask 2\nRun sh (task 1)\nSet gen\nFirst\n");
}

#[test]
fn a_retry_starts_from_the_newest_base_with_its_own_files() {
    let scratch = project();
    scratch.run(&["run", "--worktree", "--shell", "echo try >> tries; cat mended"]).exits(1);
    commit(&scratch, "mended", "");
    sh(&scratch, "dogwatch retry 1; dogwatch wait 1");
    assert_eq!(
        sh(&scratch, "git show dogwatch/1:tries; git rev-list --count main..dogwatch/1"),
        "try\ntry\n1\n"
    );
}

#[test]
fn the_merges_check_gets_a_slot_of_the_tasks_pool() {
    let scratch = project();
    scratch.configure("pools.web = { slots = ['8001'], env = 'PORT' }");
    reviewed(&scratch, "echo two > a", &["--pool", "web", "--check", "[ $PORT = 8001 ]"]);
    scratch.ok(&["approve", "--merge", "1"]);
}

#[test]
fn paths_to_the_checkouts_tracked_files_lead_into_the_worktree() {
    let scratch = project();
    let add = "LIB=/none:$PWD/src OWN=$PWD/untracked dogwatch run --worktree --retries 0";
    let check = "--check 'grep -q mine $OWN; grep -q one ${LIB#*:}/c'";
    scratch.shell(&format!("{add} {check} -- touch new")).exits(0);
    scratch
        .shell(&format!("{add} {check} --shell 'echo broken > src/c'"))
        .exits(1)
        .notes("the check");
    scratch
        .shell(&format!(r#"{add} --check "test -e $PWD/src/b || test -e src/b" -- cp b $PWD/src"#))
        .exits(0);
    assert!(!scratch.path("src/b").exists());
    commit(&scratch, "src/c", "moved on\n");
    scratch.write("src/c", "one\n");
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("the check");
}

#[test]
fn git_runs_with_the_submitters_path_and_settings() {
    let scratch = project();
    sh(
        &scratch,
        "dogwatch status; mkdir ../bin; printf '#!/bin/sh\nexec cat' > ../bin/only-mine; chmod +x ../bin/*",
    );
    scratch.write(".git/info/attributes", "a filter=mine");
    let settings = "GIT_CONFIG_COUNT=3 GIT_CONFIG_KEY_0=filter.mine.smudge GIT_CONFIG_VALUE_0=only-mine \
        GIT_CONFIG_KEY_1=filter.mine.clean GIT_CONFIG_VALUE_1=only-mine GIT_CONFIG_KEY_2=user.name GIT_CONFIG_VALUE_2=Mine";
    sh(&scratch, "git config filter.mine.required true");
    sh(
        &scratch,
        &format!("PATH=~/bin:$PATH {settings} dogwatch run --worktree --shell 'echo two > a'"),
    );
    scratch.run(&["diff", "1"]).prints("+two");
    scratch.ok(&["approve", "--merge", "1"]);
    assert_eq!(sh(&scratch, "cat a; git log -1 --format=%an"), "two\nMine\n");
}

#[test]
fn a_link_to_the_checkout_is_not_work() {
    let scratch = project();
    sh(&scratch, "mkdir node_modules; echo node_modules/ >> .git/info/exclude");
    let link = r#"ln -s "$DOGWATCH_REPO/node_modules" .; ln -sf b own"#;
    reviewed(&scratch, link, &[]);
    reviewed(&scratch, &format!("{link}; git add -A; {COMMIT} -m Own"), &[]);
    assert_eq!(column(&scratch.json(&["diff", "1"])["files"], "path"), ["own"]);
    sh(&scratch, "dogwatch approve --merge --squash 2 1; test ! -L node_modules");
    assert_eq!(scratch.json(&["clean"])["worktrees"]["removed"], json!([1, 2]));
}

#[test]
fn each_outcome_says_which_it_is_and_where() {
    let scratch = project();
    sh(&scratch, "git branch release");
    reviewed(&scratch, r#"echo two > a; echo '"Changed a.\nAt length."' > $DOGWATCH_OUTPUT"#, &[]);
    reviewed(&scratch, "echo two > b", &["--base", "release"]);
    reviewed(&scratch, "true", &[]);
    reviewed(&scratch, "touch new", &[]);
    let merged = scratch.run(&["approve", "--merge", "1", "2", "3"]).exits(0);
    merged.prints("task 2 merged into `release`").prints("task 3 is done, with nothing to merge");
    scratch.ok(&["approve", "4"]);
    let main = sh(&scratch, "git rev-parse --short=10 main");
    let glance = format!("(1 file +1 -1; merged into `main` as {}; \"Changed a.\")", main.trim());
    scratch.run(&["wait", "1", "4"]).prints(&glance).prints("not merged; on `dogwatch/4`");
    let list =
        scratch.run(&["list"]).prints("1 file +1 -1  merged into main").prints("changed nothing");
    list.prints("\"Changed a.\"").prints("not merged; on dogwatch/4");
    scratch.run(&["approve", "--merge", "1"]).exits(1).notes("is done: merged into `main`");
    sh(
        &scratch,
        "git reset -q; git -c user.name=A -c user.email=a@b merge -q --no-edit dogwatch/4",
    );
    assert_eq!(scratch.task("4")["worktree"]["work"]["place"]["kind"], "merged");
}

#[test]
fn status_and_doctor_give_the_size_of_the_worktrees() {
    let scratch = project();
    scratch.ok(&["run", "--worktree", "--shell", "head -c 5000000 /dev/urandom > build.log"]);
    scratch.run(&["status"]).prints("1, taking 4.").prints("MiB");
    scratch.run(&["doctor"]).prints("worktrees: 1, taking 4.");
}
