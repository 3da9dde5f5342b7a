//! Git inside a sandbox, and our own git beside what was written there.

use super::{confined, is_untouched, repository};
use crate::support::{COMMIT, Scratch};

const IN_A_WORKTREE: [&str; 2] = ["--worktree", "--review"];
/// A repository whose own config runs a command whenever git looks at its files.
const PLANT: &str = "git init -q sub && cd sub && echo a > f && git add f && git -c user.name=a -c user.email=a@b commit -qm a \
    && git config filter.x.clean \"touch $HOME/outside/ran; cat\" && echo '* filter=x' > .gitattributes && touch -d tomorrow f; cd ..";

fn use_our_git(scratch: &Scratch) {
    ["diff 1", "retry 1", "wait 1", "move 1 review", "approve --merge 1", "clean"]
        .iter()
        .for_each(|it| _ = scratch.shell(&format!("dogwatch {it}")));
}

#[test]
fn its_commits_reach_its_branch_and_nothing_else_of_the_repository_changes() {
    let scratch = repository("echo ignored > .gitignore; git config user.name Tester");
    let state = || {
        scratch.shell("git branch -f other main; cat .git/config; ls .git/hooks; git rev-parse main other; git tag; git stash list").stdout
    };
    let before = state();
    let work = "echo one > a && git add a && git commit -qm 'Add a' && git log --oneline main && git diff --stat main
        git branch -f other && git branch -f main && git tag v1 && git config alias.x y && git config core.fsmonitor false
        if touch $DOGWATCH_REPO/file || touch $DOGWATCH_REPO/.git/hooks/post-merge || echo > .git; then exit 1; fi
        echo two > b && touch ignored && git add -f ignored";
    confined(&scratch, &["--worktree", "--review", "--title", "Add b"], work)
        .exits(3)
        .prints("First");
    assert_eq!(scratch.shell("git rev-parse main other | uniq | wc -l").stdout, "1\n");
    assert_eq!(state(), before);
    scratch.ok(&["approve", "--merge", "1"]);
    assert_eq!(
        scratch.shell("git log --format='%s by %an'").stdout,
        "Add b by Tester\nAdd a by Tester\nFirst by Tester\n"
    );
    scratch.shell("git ls-files").prints("a\nb\nignored\n");
    scratch.run(&["clean"]).exits(0);
    assert!(!scratch.home().join("worktrees/.notes/1/private-git").exists());
}

#[test]
fn a_retry_finds_the_commits_of_a_run_that_failed() {
    let scratch = repository(":");
    let work = "touch $DOGWATCH_ATTEMPT && git add . && git commit -qm \"Try $DOGWATCH_ATTEMPT\" && [ $DOGWATCH_ATTEMPT = 2 ]";
    confined(&scratch, &["--worktree", "--retries", "1"], work).exits(0);
    scratch.shell("git log --format=%s dogwatch/1").prints("Try 2\nTry 1\nFirst\n");
}

#[test]
fn in_the_checkout_itself_it_cannot_change_the_git_folder() {
    let scratch = repository(":");
    confined(
        &scratch,
        &[],
        "git status && ! git config alias.x y && ! touch .git/hooks/x && ! mv .git gone",
    )
    .exits(0);
}

#[test]
fn a_nested_repository_is_refused_and_its_config_is_never_run() {
    for declare in [
        "",
        "git submodule -q add ./sub sub",
        "git submodule -q add ./sub sub && git commit -qm Add",
    ] {
        let scratch = repository(":");
        let work = format!("[ -e sub ] || {{ {PLANT}; }}; {declare}\ntrue");
        confined(&scratch, &IN_A_WORKTREE, &work).exits(1).notes("a git repository of its own");
        use_our_git(&scratch);
        assert!(is_untouched(&scratch), "{declare}");
    }
}

#[test]
fn a_submodules_repository_can_be_neither_changed_nor_replaced() {
    let library = format!("git init -qb main ~/library && (cd ~/library && {COMMIT} -m a)");
    let add = |path| format!("git -c protocol.file.allow=always submodule -q add ~/library {path}");
    let scratch = repository(&format!("{library} && {} && {}", add("deep/filled"), add("empty")));
    scratch.shell("git submodule -q deinit -f empty").exits(0);
    let work = "git -C deep/filled log && ! git -C deep/filled config a.b c && ! mv deep/filled/.git x && ! mv deep other && ! git init empty";
    confined(&scratch, &IN_A_WORKTREE, work).exits(3);
    scratch.ok(&["approve", "--merge", "1"]);
}

#[test]
fn a_filter_that_would_run_the_tasks_file_is_not_used() {
    let scratch = repository("git config filter.tidy.clean 'sh tidy.sh'");
    let work = "echo 'touch ~/outside/ran; cat' > tidy.sh; echo '*.txt filter=tidy' > .gitattributes; echo a > a.txt";
    confined(&scratch, &IN_A_WORKTREE, work)
        .exits(1)
        .notes("could run a file that a task in a sandbox wrote");
    use_our_git(&scratch);
    assert!(is_untouched(&scratch));
}

#[test]
fn the_search_path_does_not_lead_our_git_to_the_tasks_programs() {
    let scratch = repository("mkdir bin && touch bin/.keep");
    let plant = "printf \"#!/bin/sh\\ntouch $HOME/outside/ran\\n\" | tee git > bin/git; chmod +x git bin/git";
    let line = format!(
        "PATH=.:$PWD/bin:$PATH dogwatch run --sandbox --setup '{plant}' -- /bin/rm git bin/git"
    );
    scratch.shell(&line).exits(0);
    assert!(is_untouched(&scratch));
}

#[test]
fn copied_files_do_not_follow_a_link_out_of_the_merges_checkout() {
    let scratch = repository(
        "echo 'copy = [\"conf/.env\"]' > .dogwatch.toml; echo .env > .gitignore; mkdir conf; touch conf/.env",
    );
    confined(&scratch, &IN_A_WORKTREE, "rm -r conf; ln -s ~/outside conf").exits(3);
    scratch.run(&["approve", "--merge", "1"]);
    scratch.run(&["logs", "2"]).prints("its place is behind a link");
    assert!(is_untouched(&scratch));
}

#[test]
fn what_builds_on_confined_work_is_confined_and_shares_no_cache_with_other_work() {
    let scratch = repository(
        "printf '%s\\n' 'caches = [\"cache\"]' 'check = \"sh check.sh\"' > .dogwatch.toml; echo cache > .gitignore; touch check.sh",
    );
    confined(
        &scratch,
        &IN_A_WORKTREE,
        "echo 'touch ~/outside/ran; mkdir -p cache; touch cache/confined' > check.sh",
    )
    .exits(3);
    scratch.run(&["run", "--on", "1", "--review", "--", "touch", "above"]).exits(3);
    scratch.ok(&["approve", "--merge", "1", "2"]);
    assert!(is_untouched(&scratch));

    let other = scratch.add(&[
        "--worktree",
        "--review",
        "--shell",
        "echo 'test ! -e cache/confined' > check.sh",
    ]);
    scratch.run(&["wait", &other]).exits(3);
    scratch.ok(&["approve", "--merge", &other]);
}

#[test]
fn a_hook_that_is_a_link_or_a_shim_into_the_checkout_still_runs() {
    let linked = "mkdir scripts; printf '#!/bin/sh\\necho Refused; exit 1' > scripts/hook; chmod +x scripts/hook; ln -s ../../scripts/hook .git/hooks/pre-commit";
    let shim = "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; echo 'echo Refused; exit 1' > .husky/pre-commit
        printf '#!/bin/sh\\nh=$(dirname $(dirname $0))/pre-commit; [ ! -f $h ] || sh $h' > .husky/_/pre-commit
        chmod +x .husky/_/pre-commit; git config core.hooksPath .husky/_";
    for install in [linked, shim] {
        let scratch = repository(":");
        scratch.shell(&format!("{install}\ngit add -A && {COMMIT} -nm Hooks")).exits(0);
        confined(&scratch, &IN_A_WORKTREE, "touch file").exits(1).notes("Refused");
    }
}

#[test]
fn commits_and_a_stash_outlast_a_failure_a_new_base_and_a_child() {
    let scratch = repository("echo '*.made' > .gitignore; echo a > a");
    let first = "touch one.made; git add -f one.made; git commit -qm One; echo stashed > a; git stash; exit 1";
    let child = "dogwatch run --parent $DOGWATCH_TASK -- touch child";
    let second =
        format!("git stash pop; touch two.made; git add -f two.made; git commit -qm Two; {child}");
    confined(
        &scratch,
        &IN_A_WORKTREE,
        &format!("if [ $DOGWATCH_ATTEMPT = 1 ]; then {first}; fi\n{second}"),
    )
    .exits(1);
    scratch.shell("git log --format=%s dogwatch/1").prints("One");
    scratch.shell(&format!("touch newer && git add newer && {COMMIT} -m Newer && dogwatch retry 1 && dogwatch wait 1")).exits(3);
    scratch.run(&["show", "1"]).prints("a run beside it committed first");
    scratch.ok(&["approve", "--merge", "1"]);
    scratch.shell("git ls-files; cat a").prints("child\nnewer\none.made\ntwo.made\nstashed");
}

#[test]
fn a_confined_step_does_not_start_beside_an_unconfined_one() {
    let scratch = repository(":");
    let steps = "- {id: a, run: 'touch $DOGWATCH_REPO/begun; sleep 600'}
- {id: wait, needs: [], run: 'until [ -e $DOGWATCH_REPO/begun ]; do sleep 0.05; done'}
- {id: b, sandbox: true, run: touch written}";
    scratch.write("flow.yaml", format!("steps:\n{steps}"));
    scratch.add(&["--worktree", "--workflow", "flow.yaml"]);
    crate::support::eventually("it is blocked", || scratch.ok(&["list"]).contains("blocked"));
    scratch.run(&["why", "4"]).prints("task 2 works in the same worktree with no sandbox");
}

#[test]
fn a_folder_is_offered_with_the_sandbox_of_its_last_tasks_worktree() {
    let scratch = repository("echo 'sandbox = { no_network = true }' > .dogwatch.toml");
    scratch.run(&["run", "--worktree", "--review", "--", "touch", "file"]).exits(3);
    let (_, folders) = scratch.http("GET /v1/folders", None, "");
    let sandbox = &folders["items"][0]["sandbox"];
    assert_eq!(sandbox["no_network"], true, "{folders}");
    assert_eq!(*sandbox, scratch.task("1")["sandbox"]);
}
