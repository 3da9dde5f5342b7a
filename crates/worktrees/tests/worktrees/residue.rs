//! What a merge's check leaves is never merged, and what a person does to it is never lost.

use dispatch_state::{Failure, FailureKind};
use runtime::{Runtime, Supervisor};
use worktrees::{Detail, Keep, Removal};

use crate::rig::Rig;

const CHECK: &str = "mkdir -p cov; echo x | tee cov/one cov/two cov/three b; rm src/numbers";

/// Task 1 has changed `a`, and its merge's check has made a mess and failed.
async fn after_a_failed_check(check: &str) -> Rig {
    let rig = Rig::new();
    rig.work(1, "echo task > a").await;
    let merge = rig.start(rig.claim_merge(1)).await;
    rig.inside(1, check);
    rig.commands.exit(merge.run.id, Err(Failure::new(FailureKind::CheckFailed, "no")));
    rig.runtime.stop(&crate::rig::finishing(&merge.run)).await;
    rig.runtime.forget(&merge.run).await;
    rig
}

fn changed(rig: &Rig) -> Vec<String> {
    rig.tree(1).diff(Detail::Files).unwrap().files.into_iter().map(|file| file.path).collect()
}

#[tokio::test]
async fn what_a_check_left_is_neither_shown_nor_merged() {
    for check in [CHECK.into(), format!("{CHECK}; git add -A")] {
        let rig = after_a_failed_check(&check).await;
        assert_eq!(changed(&rig), ["a"]);
        rig.user("echo user > b; git commit -qam Second");
        rig.merge(1).await.unwrap();
        assert_eq!(rig.user("git log --format=%s"), "Work 1\nSecond\nFirst");
    }
}

#[tokio::test]
async fn what_a_person_has_since_edited_or_staged_is_their_work() {
    let rig = after_a_failed_check(CHECK).await;
    rig.inside(1, "echo mine | tee b cov/one cov/new; git add cov/two");
    let theirs = ["a", "b", "cov/new", "cov/one", "cov/two"];
    assert_eq!(changed(&rig), theirs);
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("git diff --name-only main~2 main"), theirs.join("\n"));
}

#[tokio::test]
async fn retry_starts_without_it_and_commits_what_it_writes_itself() {
    let rig = after_a_failed_check(CHECK).await;
    let repair = rig.start(rig.claim_repair(1)).await;
    rig.inside(1, "test ! -e cov; echo x > b");
    rig.finish(&repair).await.unwrap();
    assert_eq!(rig.user("git diff --name-only main dogwatch/1"), "a\nb");
}

#[tokio::test]
async fn it_keeps_no_merged_worktree_and_stays_under_a_ref() {
    let rig = Rig::new();
    rig.work(1, "echo task > a").await;
    let merge = rig.start(rig.claim_merge(1)).await;
    rig.inside(1, CHECK);
    rig.finish(&merge).await.unwrap();
    let remove = || rig.tree(1).remove(Removal::new(), || true).unwrap();

    rig.inside(1, "echo mine > cov/one");
    assert!(matches!(&remove()[..], [Keep::Untracked(files)] if files.paths() == ["cov/one"]));
    rig.inside(1, "rm cov/one");
    assert!(remove().is_empty() && !rig.tree(1).folder().exists());
    let kept = "git show $(git for-each-ref --format='%(refname)' refs/dogwatch):cov/two";
    assert_eq!(rig.user(kept), "x");
}
