//! Rebasing, fast-forwarding, and mending a conflict.

use dispatch_state::FailureKind::{Failed, MergeConflict, Structural, Transient};

use crate::rig::{Rig, assert_fails};

#[tokio::test]
async fn merge_rebases_and_keeps_the_edits_of_a_dirty_checkout() {
    let rig = Rig::new();
    rig.work(1, "echo task > a").await;
    rig.inside(1, "git branch mine; echo reviewer > extra; git add extra");
    rig.user("git config rebase.updateRefs true; git config branch.main.mergeOptions --squash");
    rig.user("echo 10 >> src/numbers; git commit -qam Second");
    rig.user("echo staged > b; git add b; echo edited > b; echo mine > new");
    let mine = rig.user("git rev-parse mine");
    rig.merge(1).await.unwrap();
    let log = rig.user("git log --format=%s");
    assert_eq!(log, "Add the changes made in review\nWork 1\nSecond\nFirst");
    assert_eq!(
        rig.user("cat a b; git show :b; git status -s"),
        "task\nedited\nstaged\nMM b\n?? new"
    );
    assert_eq!(rig.user("git rev-parse mine"), mine);

    assert_eq!(rig.merge(1).await, Ok(()));
    assert_eq!(rig.user("git log --format=%s"), log);
}

#[tokio::test]
async fn whatever_of_the_user_is_in_the_way_blocks_the_merge_and_stays() {
    for edit in ["echo mine > a", "echo mine > a; git add a", "echo mine > new", "echo key > x.log"]
    {
        let rig = Rig::new();
        rig.work(1, "echo task | tee a new x.log; git add -f x.log").await;
        rig.user(&format!("git config merge.autoStash true; {edit}"));
        let before = rig.checkout();
        assert_fails(rig.merge(1).await, Structural, "commit or stash what is in the way");
        assert_eq!(rig.checkout(), before);
    }
}

#[tokio::test]
async fn base_is_moved_when_it_is_checked_out_nowhere_or_elsewhere() {
    let rig = Rig::new();
    rig.work(1, "echo task > a").await;
    rig.work(2, "echo task > b").await;
    rig.user("git switch -qc other");
    let before = rig.checkout();
    rig.merge(1).await.unwrap();
    rig.user("git worktree add -q ../elsewhere main");
    rig.merge(2).await.unwrap();
    assert_eq!(rig.checkout(), before);
    assert_eq!(rig.user("cd ../elsewhere; cat a b; git status -s"), "task\ntask");
}

#[tokio::test]
async fn base_that_the_user_is_rebasing_is_not_moved() {
    let rig = Rig::new();
    rig.user("git commit -qm Second --allow-empty");
    rig.work(1, "echo task > a").await;
    rig.user("git rebase -q --exec false HEAD~ || :");
    assert_fails(rig.merge(1).await, Structural, "`main` is in use");
    rig.user("git rebase --continue");
}

#[tokio::test]
async fn only_the_commit_that_was_checked_is_merged_and_only_onto_its_base() {
    let rig = Rig::new();
    rig.user("git commit -qm Second --allow-empty");
    rig.work(1, "echo task > a").await;
    for moving in ["git commit -qm Third --allow-empty", "git reset -q --hard HEAD~2"] {
        let merge = rig.start(rig.claim_merge(1)).await;
        rig.user(moving);
        assert_fails(rig.finish(&merge).await, Transient, "`main` moved");
    }
    let merge = rig.start(rig.claim_merge(1)).await;
    rig.inside(1, "echo unchecked > a; git commit -qam Unchecked");
    rig.finish(&merge).await.unwrap();
    assert_eq!(rig.user("git log --format=%s"), "Work 1\nFirst");
}

#[tokio::test]
async fn submodule_whose_git_folder_lies_elsewhere_has_its_checkout_updated() {
    let mut rig = Rig::new();
    rig.user("git init -q ../outer; cd ../outer; git -c protocol.file.allow=always submodule -q add ../project");
    rig.repository = rig.root.join("outer/project");
    rig.origin = worktrees::Origin::discover(&rig.repository).unwrap();
    rig.work(1, "echo task > a").await;
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("git status -s; cat a"), "task");
}

#[tokio::test]
async fn conflict_names_its_files_and_changes_nothing() {
    let rig = Rig::with_conflict().await;
    let state = || (rig.checkout(), rig.inside(1, "git status; git rev-parse HEAD; cat a"));
    let before = state();
    assert_fails(rig.merge(1).await, MergeConflict, "conflicts with `main` in `a`.");
    assert_eq!(state(), before);
}

#[tokio::test]
async fn rebase_that_a_person_has_begun_is_left_to_them() {
    let rig = Rig::with_conflict().await;
    rig.inside(1, "git rebase -q main || echo both > a");
    assert_fails(rig.merge(1).await, Structural, "a rebase is unfinished");
    rig.inside(1, "git add a; git rebase --continue");
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("cat a"), "both");
}

#[tokio::test]
async fn conflict_that_was_resolved_in_a_merge_commit_does_not_come_back() {
    let rig = Rig::with_conflict().await;
    rig.inside(1, "git merge -q main || :");
    assert_fails(rig.merge(1).await, Structural, "markers remain in `a`");
    rig.inside(1, "echo both > a");
    rig.user("echo user > b; git commit -qam Third");
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("cat a b"), "both\nuser");
}

#[tokio::test]
async fn retry_after_a_conflict_gets_markers_and_succeeds_only_without_them() {
    let rig = Rig::with_conflict().await;
    let old = rig.user("git rev-parse dogwatch/1");
    rig.merge(1).await.unwrap_err();

    let idle = rig.start(rig.claim_repair(1)).await;
    assert_eq!(rig.inside(1, "cut -c-7 a; cat new"), "<<<<<<<\nuser\n=======\ntask\n>>>>>>>\nnew");
    assert_fails(rig.finish(&idle).await, Failed, "markers remain in `a`");

    let careless = rig.start(rig.claim_repair(1)).await;
    rig.inside(1, "git commit -qam Careless");
    assert_fails(rig.finish(&careless).await, Failed, "markers remain in `a`");
    assert_fails(rig.merge(1).await, Structural, "markers remain in `a`");

    let diligent = rig.start(rig.claim_repair(1)).await;
    rig.inside(1, "echo both > a; echo '<<<<<<< data' > fixture");
    rig.finish(&diligent).await.unwrap();
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("cat a new"), "both\nnew");
    assert!(rig.user(&format!("git for-each-ref --contains {old}")).contains("/before-"));
}

#[tokio::test]
async fn retry_after_a_conflict_with_no_markers_keeps_the_tasks_side() {
    let rig = Rig::new();
    rig.work(1, r"printf 'task\0' > a; rm b").await;
    rig.user(r"printf 'user\0' > a; echo user > b; git commit -qam Second");
    rig.merge(1).await.unwrap_err();

    let repair = rig.start(rig.claim_repair(1)).await;
    rig.finish(&repair).await.unwrap();

    assert_eq!(rig.user("git diff --name-status main dogwatch/1"), "M\ta\nD\tb");
}

#[tokio::test]
async fn files_get_the_submitters_umask() {
    let rig = Rig::new();
    let mut launch = rig.claim(1);
    launch.environment.set(runtime::Command::UMASK_VARIABLE, "037");
    let launch = rig.start(launch).await;
    assert_eq!(rig.inside(1, "echo task > a; stat -c %a a"), "640");
    rig.finish(&launch).await.unwrap();
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("stat -c %a a"), "640");
}

#[tokio::test]
async fn retry_after_a_failed_check_keeps_its_commits_on_the_newest_base() {
    let rig = Rig::new();
    rig.work(1, "echo task > a").await;
    rig.user("echo user > b; git commit -qam Second");
    rig.start(rig.claim_repair(1)).await;
    assert_eq!(rig.inside(1, "git log --format=%s; git status -s"), "Work 1\nSecond\nFirst");
}
