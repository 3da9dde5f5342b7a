//! A merge happens whole or not at all, whatever comes in between.

use super::{assert_unharmed, commit, project, reviewed, sh};
use crate::support::{Running, Scratch, eventually, until_exists};

/// Runs `script` as git writes `b` for the user's own checkout.
fn as_it_lands(scratch: &Scratch, script: &str) {
    scratch
        .write("../filter", format!("case $PWD in */worktrees/*) ;; *) {script};; esac; exec cat"));
    scratch.write(".git/info/attributes", "b filter=trap");
    sh(scratch, r#"git config filter.trap.smudge 'exec sh "$HOME/filter"'"#);
}

#[test]
fn a_merge_that_is_cancelled_in_its_check_does_not_land() {
    let scratch = project();
    let check = format!(
        "if [ -e ~/hold ]; then trap '' TERM; touch ~/checking; {}; fi",
        until_exists("$HOME/go")
    );
    reviewed(&scratch, "echo two > b", &["--check", &check]);
    scratch.write("../hold", "");
    let approval = scratch.spawn(&["approve", "--merge", "1"]);
    scratch.await_file("../checking");
    scratch.ok(&["cancel", "2"]);
    scratch.write("../go", "");
    approval.finish().exits(1).prints("waits for review");
    assert_eq!(scratch.read("b"), "one\n");
}

#[test]
fn a_merge_whose_landing_is_decided_cannot_be_cancelled_and_is_recorded() {
    let scratch = project();
    reviewed(&scratch, "echo two | tee a b", &[]);
    as_it_lands(&scratch, &format!("touch ~/landing; {}", until_exists("$HOME/go")));
    let approval = scratch.spawn(&["approve", "--merge", "1"]);
    scratch.await_file("../landing");
    for order in
        [&["cancel", "1"][..], &["cancel", "2"], &["move", "1", "review"], &["discard", "-y", "1"]]
    {
        scratch.run(order).exits(1).notes("can no longer be called off");
    }
    assert_eq!(scratch.read("a"), "one\n");
    scratch.write("../go", "");
    approval.finish().exits(0).prints("task 1 merged");
    assert_eq!(sh(&scratch, "cat a b"), "two\ntwo\n");
    scratch.run(&["reject", "1", "--reason", "late"]).exits(1);
}

#[test]
fn two_homes_take_turns_at_one_checkout_and_need_no_branch_of_the_same_name() {
    let scratch = project();
    let other = |line: &str| {
        Running::start(
            scratch
                .program("sh")
                .args(["-ec", line])
                .env("DOGWATCH_HOME", scratch.path("../other")),
        )
    };
    reviewed(&scratch, "echo two > b", &[]);
    other("dogwatch run --worktree --review --check 'touch ~/checked' --shell 'echo two > a'")
        .finish()
        .exits(3);
    as_it_lands(
        &scratch,
        &format!("rm -f ~/checked; touch ~/landing; {}", until_exists("$HOME/go")),
    );
    let first = scratch.spawn(&["approve", "--merge", "1"]);
    scratch.await_file("../landing");
    let second = other("dogwatch approve --merge 1");
    scratch.await_file("../checked");
    scratch.write("../go", "");
    first.finish().exits(0);
    second.finish().exits(0);
    assert_eq!(sh(&scratch, "cat a b; git show main:a main:b"), "two\n".repeat(4));
    assert_unharmed(&scratch);
}

#[test]
fn a_folder_that_cannot_be_written_leaves_the_checkout_unchanged() {
    let scratch = project();
    // Root may write anywhere, so its daemon gives that up.
    let plain = "$([ $(id -u) != 0 ] || echo setpriv --bounding-set=-dac_override --inh-caps=-dac_override)";
    sh(&scratch, &format!("{plain} dogwatch status"));
    reviewed(&scratch, "echo two | tee a src/c; rm b; mkdir new; touch new/file", &[]);
    sh(&scratch, "chmod a-w src");
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("is unchanged").prints("src/c");
    assert_eq!(sh(&scratch, "cat a b src/c; ls"), "one\none\none\na\nb\ndirty\nsrc\nuntracked\n");
    assert_unharmed(&scratch);
    sh(&scratch, "chmod u+w src; dogwatch approve --merge 1; test -e new/file; test ! -e b");
}

#[test]
fn a_landing_whose_daemon_and_git_died_is_finished_at_the_restart() {
    for at_the_branch in [false, true] {
        let scratch = project();
        // The filter's parent, or this wrapper, is the git that the daemon has started.
        let die = |git| {
            format!(
                "if mkdir ~/dying 2>/dev/null; then {}; kill -9 {git}; fi",
                until_exists("$HOME/go")
            )
        };
        let wrapper = format!(
            "#!/bin/sh\ncase \"$*\" in *'merge task 1'*) for last; do new=$old old=$last; done
            [ -e ~/dying ] || echo $new > {}; {};; esac\nexec {} \"$@\"",
            scratch.path(".git/refs/heads/main.lock").display(),
            die("$$"),
            sh(&scratch, "command -v git").trim()
        );
        sh(&scratch, "mkdir ../bin");
        if at_the_branch {
            scratch.write("../bin/git", wrapper);
            sh(&scratch, "chmod +x ../bin/git");
        }
        let work = "echo two | tee a b; rm -r src; echo file > src";
        scratch
            .shell(&format!("PATH=~/bin:$PATH dogwatch run --worktree --review --shell '{work}'"))
            .exits(3);
        if !at_the_branch {
            as_it_lands(&scratch, &die("$PPID"));
        }
        let (status, _) = scratch.http("POST /v1/tasks/1/approve", None, r#"{"merge": true}"#);
        assert_eq!(status, 200);
        scratch.await_file("../dying");
        scratch.kill_daemon();
        assert_eq!(scratch.read("a"), if at_the_branch { "two\n" } else { "one\n" });
        scratch.write("../go", "");

        scratch.run(&["wait", "1"]).exits(0).prints("merged into `main`");
        assert_eq!(sh(&scratch, "cat a b src; find .git -name '*.lock'"), "two\ntwo\nfile\n");
        assert_unharmed(&scratch);
    }
}

#[test]
fn a_lock_that_is_not_ours_is_named_and_left() {
    let scratch = project();
    reviewed(&scratch, "echo two > b", &[]);
    scratch.write(".git/refs/heads/main.lock", "");
    let _approval = scratch.spawn(&["approve", "--merge", "1"]);
    eventually("a run has failed", || scratch.run(&["events", "2"]).stdout.contains("main.lock"));
    sh(&scratch, "rm .git/refs/heads/main.lock");
    scratch.run(&["wait", "1"]).exits(0);
    assert_unharmed(&scratch);
}

#[test]
fn a_sparse_checkout_stays_sparse_and_work_outside_it_lands() {
    let scratch = project();
    sh(&scratch, "git reset -q --hard; rm untracked; mkdir far");
    commit(&scratch, "far/old", "one\n");
    sh(&scratch, "git sparse-checkout init --cone; git sparse-checkout set src");
    reviewed(&scratch, "mkdir -p far; echo two | tee far/old far/new src/c", &[]);
    scratch.ok(&["approve", "--merge", "1"]);
    let state = sh(&scratch, "git show main:far/old main:far/new; cat src/c; git status -s; ls");
    assert_eq!(state, "two\ntwo\ntwo\na\nb\ndirty\nsrc\n");
}

#[test]
fn a_merge_that_hangs_holds_up_no_other_repository() {
    let scratch = project();
    reviewed(
        &scratch,
        "echo two > b",
        &["--check", "if [ -e ~/hold ]; then touch ~/held; sleep 600; fi"],
    );
    scratch.write("../hold", "");
    let _stuck = scratch.spawn(&["approve", "--merge", "1"]);
    scratch.await_file("../held");
    sh(
        &scratch,
        "git clone -q . ../second; cd ../second; dogwatch run --worktree -- touch new; dogwatch approve --merge 3",
    );
    reviewed(&scratch, "echo two > a", &[]);
    let _behind = scratch.spawn(&["approve", "--merge", "5"]);
    scratch.await_status("5", "in_progress");
    scratch.run(&["why", "6"]).prints("which task 2 holds");
    scratch.ok(&["cancel", "2"]);
    scratch.ok(&["wait", "5"]);
}

#[test]
fn a_git_that_is_killed_just_after_the_base_has_moved_does_not_fail_the_merge() {
    let scratch = project();
    let shim = r#"mkdir ~/bin; cat > ~/bin/git <<END
#!/bin/sh
if rm ~/moved 2>/dev/null; then kill -9 \$\$; fi
case "\$*" in *"dogwatch: merge task"*) touch ~/moved;; esac
exec $(command -v git) "\$@"
END
chmod +x ~/bin/git; PATH=~/bin:$PATH dogwatch add --worktree --review --shell 'echo 1 > one'"#;
    sh(&scratch, shim);
    scratch.run(&["wait", "1"]).exits(3);
    scratch.run(&["approve", "--merge", "1"]).exits(0).prints("merged into `main`");
    assert_eq!(scratch.json(&["show", "2"])["runs"].as_array().unwrap().len(), 1);
}
