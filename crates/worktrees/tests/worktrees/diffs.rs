//! What a task has changed, at each point of its life.

use worktrees::{Detail, Diff, Removal};

use crate::rig::Rig;

fn diff(rig: &Rig) -> Diff {
    rig.tree(1).diff(Detail::Patch).unwrap()
}

fn files(rig: &Rig) -> Vec<String> {
    diff(rig).files.into_iter().map(|file| file.path).collect()
}

#[tokio::test]
async fn diff_holds_uncommitted_and_untracked_files_and_leaves_the_index_alone() {
    let (rig, index) = (Rig::new(), r#"cksum < "$(git rev-parse --git-path index)""#);
    assert_eq!(diff(&rig), Diff::default());
    rig.work(1, "echo committed > a").await;
    rig.user("git config diff.external false; git config diff.noprefix true");
    rig.inside(1, r"rm b; mv src/numbers 'é	t'; echo new > new; printf '\0' > bin; touch x.log");
    let before = rig.inside(1, index);

    let diff = diff(&rig);
    let changes = diff.files.iter().map(|file| {
        (file.renamed_from.as_deref(), file.path.as_str(), file.added.zip(file.removed))
    });
    let expected = [
        (None, "a", Some((1, 1))),
        (None, "b", Some((0, 1))),
        (None, "bin", None),
        (None, "new", Some((1, 0))),
        (Some("src/numbers"), "é\tt", Some((0, 0))),
    ];
    assert_eq!(Vec::from_iter(changes), expected);
    assert!(diff.patch.contains("+++ b/new\n@@ -0,0 +1 @@\n+new\n"), "{}", diff.patch);
    assert_eq!(rig.inside(1, index), before);
}

#[tokio::test]
async fn diff_is_the_task_alone_as_the_base_moves_and_after_merge_and_removal() {
    let rig = Rig::new();
    rig.work(1, "echo task > a").await;
    rig.user("echo user > b; git commit -qam Second");
    assert_eq!(files(&rig), ["a"]);
    rig.inside(1, "git rebase -q main");
    assert_eq!(files(&rig), ["a"]);
    rig.merge(1).await.unwrap();
    rig.user("echo later > a; git commit -qam Third");
    rig.merge(1).await.unwrap();
    let merged = diff(&rig);
    assert_eq!(files(&rig), ["a"]);
    assert_eq!(rig.tree(1).remove(Removal::new(), || true).unwrap(), []);
    assert_eq!(diff(&rig), merged);
}

#[tokio::test]
async fn diff_during_a_repair_shows_the_markers_against_the_new_base() {
    let rig = Rig::with_conflict().await;
    rig.start(rig.claim_repair(1)).await;
    assert_eq!(files(&rig), ["a", "new"]);
    assert!(diff(&rig).patch.contains("+<<<<<<< HEAD\n user\n+=======\n+task\n"));
}

#[tokio::test]
async fn large_patch_is_cut_at_a_line_and_says_so() {
    let rig = Rig::new();
    rig.start(rig.claim(1)).await;
    rig.inside(1, "seq -f %0100g 60000 > large");
    let diff = diff(&rig);
    assert!(diff.truncated && diff.patch.ends_with('\n') && diff.patch.len() <= 4 << 20);
    assert_eq!(diff.files[0].added, Some(60_000));
    assert!(!rig.tree(1).diff(Detail::Files).unwrap().truncated);
}
