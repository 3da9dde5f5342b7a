//! What a killed daemon, a killed git, or a caller that gives up leaves behind.
//!
//! A filter of the repository stops git at the chosen moment.

use std::time::Duration;

use dispatch_state::FailureKind;
use runtime::{Runtime, Stop, Supervisor};
use tokio::time::{sleep, timeout};

use crate::rig::{Rig, assert_fails, sh};

/// Runs `script` whenever git reads (`clean`) or writes (`smudge`) the file `b`.
fn intercept(rig: &Rig, moment: &str, script: &str) {
    std::fs::write(rig.root.join("filter"), format!("{script}\nexec cat")).unwrap();
    rig.user("mkdir -p .git/info; echo 'b filter=trap' > .git/info/attributes");
    rig.user(&format!("git config filter.trap.{moment} 'exec sh ../../filter'"));
}

/// The filter's parent is the git that this test started.
const KILL_GIT_ONCE: &str = "mkdir ../../killed 2>/dev/null && kill -9 $PPID";
const WAIT_FOR_GO: &str = "touch ../../waiting
    for i in $(seq 1200); do [ -e ../../go ] && break; sleep 0.05; done";

async fn until_git_waits(rig: &Rig) {
    while !rig.root.join("waiting").exists() {
        sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn half_made_worktree_is_made_again() {
    let rig = Rig::new();
    intercept(&rig, "smudge", KILL_GIT_ONCE);
    assert_fails(rig.runtime.launch(rig.claim(1)).await, FailureKind::Transient, "git reset");
    rig.work(1, "test -e src/numbers; echo task > a").await;
    assert_eq!(rig.user("git diff --name-only main dogwatch/1; ls .git/worktrees"), "a\n1");
}

#[tokio::test]
async fn worktree_that_was_deleted_is_made_again_from_its_branch() {
    let rig = Rig::new();
    rig.work(1, "echo task > a").await;
    rig.user("git worktree add -q ../unmounted; rm -r ../unmounted ../trees/1");
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("cat a; ls .git/worktrees"), "task\n1\nmerge\nunmounted");
}

#[tokio::test]
async fn rebase_whose_git_was_killed_is_undone_and_done_again() {
    let rig = Rig::new();
    rig.work(1, "echo task | tee a b new").await;
    rig.user("echo 10 >> src/numbers; git commit -qam Second");
    intercept(&rig, "smudge", KILL_GIT_ONCE);
    assert_fails(
        rig.runtime.launch(rig.claim_repair(1)).await,
        FailureKind::Transient,
        "git rebase",
    );
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("git log --format=%s; cat b"), "Work 1\nSecond\nFirst\ntask");
}

#[tokio::test]
async fn rebase_that_a_dead_daemon_left_is_undone_and_edits_made_since_are_saved() {
    let rig = Rig::new();
    rig.work(1, "echo task | tee a b").await;
    rig.user("echo user > a; git commit -qam Second");
    intercept(&rig, "smudge", "cp -n ../.notes/1/record.json ../../record");
    let mut retry = rig.claim(1);
    retry.run.attempt = 2;
    rig.finish(&rig.start(retry).await).await.unwrap();
    // As if the daemon had died in that rebase, and git had gone on to the conflict.
    rig.inside(1, "git rebase -q main || cp ../../record ../.notes/1/record.json");
    rig.inside(1, "echo precious > notes");

    assert_fails(rig.merge(1).await, FailureKind::MergeConflict, "conflicts with `main`");
    assert_eq!(rig.inside(1, "git status -sb; cat a"), "## dogwatch/1\ntask");
    let saved = "git show $(git rev-parse --glob='refs/dogwatch/*/interrupted-*'):notes";
    assert_eq!(rig.user(saved), "precious");
}

#[tokio::test]
async fn commit_goes_on_when_its_caller_gives_up_and_nobody_hears_of_the_exit_before_it() {
    let rig = Rig::new();
    let run = crate::rig::finishing(&rig.start(rig.claim(1)).await.run);
    rig.inside(1, "echo task > b");
    intercept(&rig, "clean", WAIT_FOR_GO);
    rig.commands.exit(run.id, Ok(None));
    tokio::select! {
        early = rig.runtime.stop(&run) => panic!("it answered {early:?} before the commit"),
        () = until_git_waits(&rig) => {}
    }
    let rival = rig.rival();
    for runtime in [&rig.runtime, &rival] {
        assert!(timeout(Duration::from_millis(200), runtime.stop(&run)).await.is_err());
    }
    sh(&rig.root, "touch go");
    assert!(matches!(rival.stop(&run).await, Stop::Dead(Some(exit)) if exit.result.is_ok()));
    assert_eq!(rig.user("git log --format=%s dogwatch/1"), "Work 1\nFirst");
}

#[tokio::test]
async fn git_holds_the_lock_itself_so_that_it_may_outlive_the_daemon() {
    let rig = Rig::new();
    intercept(&rig, "smudge", "readlink /proc/$PPID/fd/0 > ../../input");
    rig.start(rig.claim(1)).await;
    assert!(sh(&rig.root, "cat input").ends_with("/.notes/1/lock"));
}
