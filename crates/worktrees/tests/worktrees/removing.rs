//! Only what is wholly merged is removed.

use worktrees::{Keep, Removal};

use crate::rig::Rig;

fn remove(rig: &Rig, task: u64, terms: Removal) -> Vec<&'static str> {
    rig.tree(task).remove(terms, || true).unwrap().iter().map(Keep::name).collect()
}

#[tokio::test]
async fn worktree_with_anything_unsaved_or_unmerged_is_kept_whole() {
    let rig = Rig::new();
    rig.user("git config status.showUntrackedFiles no");
    let cases = [
        ("echo edit > a", "edits"),
        ("echo edit > a; git add a; git show HEAD:a > a", "edits"),
        ("echo new > new", "untracked"),
        ("echo result > x.log", "ignored"),
        ("git update-index --assume-unchanged a; echo edit > a", "unwatched"),
        ("echo edit > a; git commit -qam Own", "unmerged"),
        ("git switch -q --detach; echo edit > a; git commit -qam Own", "unmerged"),
    ];
    for (task, (line, reason)) in (1..).zip(cases) {
        rig.work(task, "true").await;
        rig.inside(task, line);
        let state = || rig.inside(task, "git for-each-ref; git ls-files -s; grep -r . | sort");
        let before = state();
        assert_eq!(remove(&rig, task, Removal::new()), [reason]);
        assert_eq!(state(), before);
    }
}

#[tokio::test]
async fn repository_inside_a_merged_worktree_is_kept() {
    let rig = Rig::new();
    rig.work(1, "git -c protocol.file.allow=always submodule -q add \"$PWD/../../project\" inner")
        .await;
    rig.merge(1).await.unwrap();
    rig.inside(1, "echo edit > inner/a");
    assert_eq!(remove(&rig, 1, Removal::new().ignored_files(true)), ["repositories"]);
}

#[tokio::test]
async fn merged_worktree_goes_without_a_trace_and_can_be_made_anew() {
    let rig = Rig::new();
    rig.work(1, "echo task > a; echo noise > x.log").await;
    rig.user("git merge -q --no-ff dogwatch/1");
    let (terms, tree) = (Removal::new().ignored_files(true), rig.tree(1));
    assert_eq!(tree.remove(terms, || false).unwrap(), [Keep::InUse]);
    assert!(remove(&rig, 1, terms.dry_run(true)).is_empty() && tree.folder().exists());
    assert_eq!(rig.worktrees.owners().unwrap(), [tree.owner()]);

    assert!(remove(&rig, 1, terms).is_empty() && !tree.folder().exists());
    let traces = "git for-each-ref --format='%(refname)'; git worktree list | wc -l";
    assert_eq!(rig.user(traces), "refs/heads/main\n1");
    assert_eq!(rig.worktrees.owners().unwrap(), []);
    rig.work(1, "test $(cat a) = task").await;
}

#[tokio::test]
async fn branch_that_is_foreign_or_checked_out_by_the_user_is_not_deleted() {
    let rig = Rig::new();
    rig.work(1, "true").await;
    rig.user("git worktree remove ../trees/1; git switch -q dogwatch/1; git branch dogwatch/2");
    assert!(rig.tree(1).remove(Removal::new(), || true).is_err());
    assert!(remove(&rig, 2, Removal::new()).is_empty());
    rig.user("git rev-parse dogwatch/1 dogwatch/2");
}
