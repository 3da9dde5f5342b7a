//! What happens when a run ends.

use dispatch_state::{Failure, FailureKind, RunEnd};
use runtime::{Probe, Stop, Supervisor};

use crate::rig::{Rig, assert_fails, finishing};

const LOG: &str = "git log --format=%s dogwatch/1";

#[tokio::test]
async fn success_commits_everything_once_however_many_ask() {
    let (rig, everything) = (Rig::new(), "git show --format=%an --name-status; git status -s");
    let launch = rig.start(rig.claim(1)).await;
    rig.inside(1, "echo two > a; rm b; echo new > ./-n; echo noise > x.log");
    rig.commands.exit(launch.run.id, Ok(None));
    let (run, rival) = (&finishing(&launch.run), rig.rival());
    let answers = tokio::join!(rig.runtime.stop(run), rig.runtime.stop(run), rival.stop(run));
    assert!(matches!(&answers.0, Stop::Dead(Some(exit)) if exit.result.is_ok()));
    assert!(answers.0 == answers.1 && answers.1 == answers.2);
    assert_eq!(rig.inside(1, everything), "Tester\n\nA\t-n\nM\ta\nD\tb");

    rig.inside(1, "echo later > a");
    rig.runtime.stop(run).await;
    assert_eq!(rig.user(LOG), "Work 1\nFirst");
}

#[tokio::test]
async fn nothing_is_committed_or_merged_before_the_ledger_holds_the_intent() {
    let rig = Rig::new();
    rig.work(2, "echo other > b").await;
    for launch in [rig.claim(1), rig.claim_merge(2)] {
        let run = rig.start(launch).await.run;
        rig.inside(1, "echo two > a");
        rig.commands.exit(run.id, Ok(None));
        let branches = rig.user("git for-each-ref refs/heads");

        assert_eq!(rig.runtime.probe(&run).await, Probe::Finishing);
        assert_eq!(rig.runtime.probe(&finishing(&run)).await, Probe::Finishing);
        rig.runtime.stop(&run).await;

        assert_eq!(rig.user("git for-each-ref refs/heads"), branches);
    }
}

#[tokio::test]
async fn failed_or_cancelled_run_commits_nothing_and_its_retry_finds_its_files() {
    let rig = Rig::new();
    let failed = rig.start(rig.claim(1)).await;
    rig.inside(1, "echo half > a");
    rig.commands.exit(failed.run.id, Err(Failure::new(FailureKind::Failed, "no")));
    let stop = rig.runtime.stop(&finishing(&failed.run)).await;
    assert!(matches!(stop, Stop::Dead(Some(exit)) if exit.result.is_err()));

    let mut cancelled = rig.start(rig.claim(1)).await.run;
    rig.commands.exit(cancelled.id, Ok(None));
    (cancelled.finishing, cancelled.end) = (true, Some(RunEnd::Cancelled));
    rig.runtime.probe(&cancelled).await;
    rig.runtime.stop(&cancelled).await;
    assert_eq!((&*rig.user(LOG), &*rig.inside(1, "cat a")), ("First", "half"));
}

#[tokio::test]
async fn run_that_reported_success_is_committed_before_it_counts_as_dead() {
    let rig = Rig::new();
    let mut run = rig.start(rig.claim(1)).await.run;
    rig.inside(1, "echo task > a");
    run.end = Some(RunEnd::Succeeded);
    assert_eq!(rig.rival().stop(&run).await, Stop::Dead(None));
    assert_eq!(rig.user(LOG), "Work 1\nFirst");
}

#[tokio::test]
async fn any_title_makes_a_subject() {
    let rig = Rig::new();
    for (title, subject) in [("# --amend\n\0$(x)", "# --amend  $(x)"), (" \n", "Task 2")] {
        let mut launch = rig.claim(1);
        launch.title = title.into();
        let launch = rig.start(launch).await;
        rig.inside(1, "echo more >> a");
        rig.finish(&launch).await.unwrap();
        assert_eq!(rig.inside(1, "git log -1 --format=%B"), subject);
    }
}

#[tokio::test]
async fn the_daemons_own_git_runs_no_hook() {
    let rig = Rig::new();
    rig.user(
        "mkdir -p .git/hooks; cd .git/hooks
         for hook in pre-commit commit-msg post-checkout pre-rebase reference-transaction; do
           printf '#!/bin/sh\nexit 1\n' > $hook; chmod +x $hook
         done
         git config hook.mine.event pre-commit; git config hook.mine.command false",
    );
    rig.work(1, "echo one > one").await;
    rig.work(2, "echo two > two").await;
    assert_eq!((rig.merge(1).await, rig.merge(2).await), (Ok(()), Ok(())));
    assert_eq!(rig.user("git log --format=%s"), "Work 2\nWork 1\nFirst");
}

#[tokio::test]
async fn own_commits_are_kept_and_work_on_a_side_branch_is_taken_back() {
    let rig = Rig::new();
    rig.work(1, "echo 1 > a; git commit -qam Own").await;
    rig.work(1, "git switch -qc side; echo 2 > a; git commit -qam Side; echo 3 > a").await;
    rig.work(1, "git switch -q --detach; echo 4 > a").await;
    assert_eq!(rig.user(LOG), "Work 1\nWork 1\nSide\nOwn\nFirst");
    assert_eq!(rig.user("git log -1 --format=%s side"), "Side");
}

#[tokio::test]
async fn nothing_is_committed_on_a_branch_of_the_user() {
    let rig = Rig::new();
    rig.user("git branch mine");
    rig.work(1, "echo 1 > a").await;
    let strayed = rig.try_work(1, "git switch -q mine; echo 2 > b").await;
    assert_fails(strayed, FailureKind::Failed, "git switch dogwatch/1");
    assert_eq!(rig.user("git log --format=%s mine"), "First");
    assert_eq!(rig.user(LOG), "Work 1\nFirst");
}

#[tokio::test]
async fn index_lock_of_a_killed_run_is_cleared_unless_another_run_may_hold_it() {
    let (rig, lock) = (Rig::new(), r#""$(git rev-parse --git-path index.lock)""#);
    let parallel = rig.start(rig.claim(1)).await;
    rig.work(1, &format!("echo task > a; touch -t 200001010000 {lock}")).await;
    rig.inside(1, &format!("test -e {lock}"));
    rig.finish(&parallel).await.unwrap();
    assert_eq!(rig.user("git show dogwatch/1:a"), "task");
}

#[tokio::test]
async fn nested_repository_fails_the_run_until_its_files_can_be_committed() {
    let (rig, clone) = (Rig::new(), "git clone -q ../../project inner");
    let committed = format!("{clone}; git add inner; git commit -qm Own");
    for (task, line) in
        (1..).zip([clone, committed.as_str(), "git init -q inner; echo one > inner/a"])
    {
        assert_fails(rig.try_work(task, line).await, FailureKind::Failed, "at `inner`");
        assert_fails(rig.merge(task).await, FailureKind::Structural, "remove its `.git`");
        rig.work(task, "rm -rf inner/.git").await;
        assert_eq!(rig.user(&format!("git show dogwatch/{task}:inner/a")), "one");
    }
}
