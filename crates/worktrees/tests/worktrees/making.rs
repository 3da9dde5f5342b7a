//! Finding the origin, making the worktree, and putting a run in it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use dispatch_state::{Exit, FailureKind, Json};
use runtime::{Command, Launch, Probe, Runtime, Supervisor};
use worktrees::{Origin, WorktreeError, Worktrees};

use crate::rig::{Rig, assert_fails, sh};

#[test]
fn origin_needs_a_checkout_a_commit_and_a_branch() {
    let rig = Rig::new();
    sh(&rig.root, "git init -q empty; git init -q --bare bare");
    rig.user("git switch -q --detach");
    let refusal = |name| Origin::discover(rig.root.join(name)).unwrap_err();
    assert!(matches!(refusal("missing"), WorktreeError::NoRepository { .. }));
    assert!(matches!(refusal("bare"), WorktreeError::NoRepository { .. }));
    assert!(matches!(refusal("empty"), WorktreeError::NoCommit { .. }));
    assert!(matches!(refusal("project/src"), WorktreeError::DetachedHead { .. }));
}

#[tokio::test]
async fn run_with_no_workspace_passes_through_and_touches_no_file() {
    let rig = Rig::new();
    let launch = rig.start(Launch::new(dispatch_state::testing::run(1), Json::default())).await;
    rig.commands.exit(launch.run.id, Ok(None));
    assert_eq!(rig.runtime.probe(&launch.run).await, Probe::Exited(Exit::new(Ok(None))));
    assert_eq!(rig.commands.launches()[0].payload, Json::default());
    assert!(!rig.root.join("trees").exists());
}

#[tokio::test]
async fn worktree_starts_from_the_base_at_launch_and_leaves_a_dirty_checkout_alone() {
    let rig = Rig::new();
    rig.user("echo two > a; git commit -qam Second; git switch -qc other; git rm -q b");
    rig.user("git commit -qm Other; echo staged > a; git add a; echo edited > a; echo mine > new");
    let before = rig.checkout();
    rig.work(1, "test $(cat a) = two; test -e b; test ! -e new; echo task > a").await;
    assert_eq!(rig.checkout(), before);
    assert_eq!(rig.user("git log --format=%s dogwatch/1"), "Work 1\nSecond\nFirst");
}

#[tokio::test]
async fn folder_inside_the_repository_becomes_the_same_place_in_the_worktree() {
    let rig = Rig::new();
    rig.user("mkdir -p untracked/deep; ln -s project ../link");
    let (top, within) = (rig.tree(1).folder(), |path| rig.root.join(path));
    for (asked, expected, exists) in [
        (within("project"), top.clone(), true),
        (within("link/src"), top.join("src"), true),
        (within("project/untracked/deep"), top.join("untracked/deep"), true),
        (within("project/src/../made/later"), top.join("made/later"), false),
        (top.join("src"), top.join("src"), true),
        (within("project/.."), within("project/.."), true),
    ] {
        let mut launch = rig.claim(1);
        launch.payload = Command::new(["true"]).cwd(asked).to_payload();
        rig.start(launch).await;
        let command = Command::from_payload(&rig.commands.launches().pop().unwrap().payload);
        let folder = PathBuf::from(command.unwrap().cwd.unwrap().as_os_str());
        assert_eq!((&folder, folder.exists()), (&expected, exists));
    }
}

#[tokio::test]
async fn run_learns_its_branch_and_loses_variables_that_point_at_the_checkout() {
    let rig = Rig::new();
    let mut launch = rig.claim(7);
    launch.environment =
        [("GIT_DIR", ".git"), ("GIT_INDEX_FILE", "x"), ("GIT_SSH", "mine")].into_iter().collect();
    rig.start(launch).await;
    let expected = [
        ("DOGWATCH_BRANCH", OsStr::new("dogwatch/7")),
        ("DOGWATCH_REPO", rig.repository.as_os_str()),
        ("GIT_SSH", OsStr::new("mine")),
    ];
    let given = rig.commands.launches().remove(0).environment;
    assert!(given == expected.into_iter().collect(), "{:?}", Vec::from_iter(given.iter()));
}

#[tokio::test]
async fn repository_whose_path_is_not_text_works_to_the_end() {
    let mut rig = Rig::new();
    let odd = rig.root.join(OsStr::from_bytes(b"-\xff\nodd "));
    std::fs::rename(&rig.repository, &odd).unwrap();
    (rig.origin, rig.repository) = (Origin::discover(odd.join("src")).unwrap(), odd);
    rig.work(1, "echo task > a").await;
    rig.merge(1).await.unwrap();
    assert_eq!(rig.user("cat a"), "task");
}

#[tokio::test]
async fn branch_that_another_made_is_never_adopted() {
    let rig = Rig::new();
    rig.user("git branch dogwatch/1; git commit -qm Second --allow-empty");
    rig.work(1, "echo task > a").await;
    assert!(rig.tree(1).branch().starts_with("dogwatch/1-"));
    assert_eq!(rig.user("git log --format=%s dogwatch/1"), "First");

    let rig = Rig::new();
    rig.user("git branch dogwatch");
    rig.work(1, "echo task > a").await;
    assert_eq!(rig.user("git show dogwatch-1:a"), "task");
}

#[tokio::test]
async fn worktree_of_an_earlier_ledger_is_never_adopted() {
    let mut rig = Rig::new();
    rig.start(rig.claim(1)).await;
    rig.inside(1, "echo unsaved > a");
    rig.origin = Origin::discover(&rig.repository).unwrap();
    assert_fails(rig.runtime.launch(rig.claim(1)).await, FailureKind::Structural, "move it away");
    assert_eq!(rig.inside(1, "cat a"), "unsaved");
}

#[tokio::test]
async fn many_worktrees_are_made_at_once_in_one_repository() {
    let rig = Rig::new();
    let (runtime, mut launches) = (Arc::new(rig.rival()), tokio::task::JoinSet::new());
    for launch in (1..=12).chain(1..=4).map(|task| rig.claim(task)) {
        let runtime = runtime.clone();
        launches.spawn(async move { runtime.launch(launch).await });
    }
    assert_eq!(launches.join_all().await, vec![Ok(()); 16]);
    for task in 1..=12 {
        assert_eq!(rig.inside(task, "git status -sb"), format!("## dogwatch/{task}"));
    }
}

#[tokio::test]
async fn worktree_that_lost_its_link_never_acts_on_the_repository_around_it() {
    let mut rig = Rig::new();
    rig.worktrees = Worktrees::new(rig.repository.join("home"));
    rig.runtime = rig.rival();
    rig.user("echo edited > b");
    let outcome = rig.try_work(1, "echo task > a; rm .git").await;
    assert_fails(outcome, FailureKind::Structural, "is not committed");
    assert_eq!(rig.user("git log --format=%s; git status -s"), "First\n M b\n?? home/");
}

#[test]
fn a_relative_folder_starts_from_the_current_one() {
    let rig = Rig::new();
    let up = "../".repeat(std::env::current_dir().unwrap().components().count());
    let relative = format!("src/../{up}{}", rig.repository.display());
    assert_eq!(worktrees::Origin::discover(relative).unwrap().repository(), rig.repository);
}
