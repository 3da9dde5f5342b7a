//! The repository's hooks, and signing.

use super::{commit, hook, inside, project, reviewed, sh, subjects};
use crate::support::COMMIT;

const NO_KEYS: &str =
    "if git diff --cached | grep -q PRIVATE; then echo 'no keys here' >&2; exit 1; fi";

#[test]
fn a_hooks_refusal_goes_back_to_the_agent() {
    let scratch = project();
    hook(&scratch, "pre-commit", NO_KEYS);
    let agent = "if grep -q \"no keys here\"; then echo safe; else echo PRIVATE; fi > key";
    scratch
        .configure(format!("agents.a = {{ kind = 'command', command = ['sh', '-c', '{agent}'] }}"));
    scratch.ok(&["run", "--worktree", "--agent", "a", "--prompt", "Add a key"]);
    assert_eq!(sh(&scratch, "git log -p main..dogwatch/1 | grep '^+[a-zA-Z]'"), "+safe\n");
    scratch
        .run(&["run", "--worktree", "--shell", "echo PRIVATE > key"])
        .exits(1)
        .notes("hook exited with status 1");
}

#[test]
fn what_got_round_the_hooks_meets_them_in_the_merge() {
    let scratch = project();
    hook(&scratch, "pre-commit", NO_KEYS);
    reviewed(&scratch, &format!("echo PRIVATE > a; {COMMIT} --no-verify -m Sneak a"), &[]);
    reviewed(&scratch, "echo two > b", &[]);
    inside(&scratch, "2", "echo PRIVATE > b");
    for id in ["1", "2"] {
        scratch.run(&["approve", "--merge", id]).exits(1).prints("no keys here");
    }
    commit(&scratch, ".dogwatch.toml", "hooks = false");
    scratch.ok(&["approve", "--merge", "2"]);
}

#[test]
fn a_hook_may_change_files_only_before_the_check_and_the_review() {
    let scratch = project();
    hook(&scratch, "pre-commit", "if grep -q messy a; then echo tidy > a; exit ${STRICT-0}; fi");
    for strict in ["STRICT=0", "STRICT=1"] {
        let id =
            reviewed(&scratch, "echo messy > a", &["--check", "grep -q tidy a", "--env", strict]);
        scratch.run(&["diff", &id]).prints("+tidy");
    }
    inside(&scratch, "1", "echo messy > a");
    scratch
        .run(&["approve", "--merge", "1"])
        .exits(1)
        .prints("changed these files after the review");
}

#[test]
fn a_message_hook_judges_a_squash_and_a_hook_that_hangs_is_named() {
    let scratch = project();
    reviewed(&scratch, "echo two > a", &[]);
    hook(&scratch, "commit-msg", "grep -q '^feat: ' \"$1\" || { echo 'say feat'; exit 1; }");
    scratch.run(&["approve", "--merge", "--squash", "-m", "wip", "1"]).exits(1).prints("say feat");
    scratch.ok(&["approve", "--merge", "--squash", "-m", "feat: two\n\n# Why not.", "1"]);
    assert_eq!(sh(&scratch, "git log -1 --format=%B"), "feat: two\n\n# Why not.\n\n");

    hook(&scratch, "pre-commit", "sleep 600");
    let hung =
        scratch.run(&["run", "--worktree", "--stuck-after", "4s", "--shell", "echo kept > b"]);
    hung.exits(1).notes("commit hook made no progress for 2s");
    scratch.run(&["diff", "4"]).prints("+kept");
}

#[test]
fn commits_are_signed_or_the_merge_says_why_not() {
    let scratch = project();
    reviewed(&scratch, "echo two > a", &[]);
    scratch.write("../signer", "#!/bin/sh\ncat > /dev/null; [ -e ~/unlocked ] || { echo 'key is locked' >&2; exit 2; }
        printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; printf -- '-----BEGIN PGP SIGNATURE-----\\n\\nx\\n-----END PGP SIGNATURE-----\\n'");
    sh(
        &scratch,
        "chmod +x ../signer; git config gpg.program ~/signer; git config commit.gpgSign true",
    );
    reviewed(&scratch, "echo two > b", &[]);
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("cannot be signed");
    scratch.run(&["show", "2"]).prints("its commit is not signed");
    assert_eq!(subjects(&scratch), "First\n");
    sh(&scratch, "touch ../unlocked; dogwatch approve --merge 1 2");
    assert_eq!(sh(&scratch, "git rev-list --header main | grep -ac ^gpgsig"), "2\n");
}
