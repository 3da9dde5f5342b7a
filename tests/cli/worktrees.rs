//! `--worktree`, `diff`, `approve --merge` and `clean`, beside a checkout that is dirty.

use serde_json::json;

use crate::support::{COMMIT, Scratch, column, until_exists};

const DIRT: &str = "MM dirty\n?? untracked\n";

/// The working folder is a repository on `main`, with staged, unstaged and untracked work in it.
pub(crate) fn project() -> Scratch {
    let scratch = Scratch::new();
    let lines = [
        "git init -qb main; mkdir src; echo one | tee a b dirty src/c; echo '*.log' > .gitignore",
        &format!("git add .; {COMMIT} -m First"),
        "echo staged > dirty; git add dirty; echo edited > dirty; echo mine > untracked",
    ];
    sh(&scratch, &lines.join("\n"));
    scratch
}

#[track_caller]
pub(crate) fn sh(scratch: &Scratch, line: &str) -> String {
    scratch.shell(&format!("set -e; {line}")).exits(0).stdout
}

/// Runs a shell line in a worktree until it waits in review, and gives its task.
#[track_caller]
pub(crate) fn reviewed(scratch: &Scratch, line: &str, flags: &[&str]) -> String {
    let id = scratch.add(&[&["--worktree", "--review", "--shell", line], flags].concat());
    scratch.run(&["wait", &id]).exits(3);
    id
}

#[track_caller]
pub(crate) fn assert_unharmed(scratch: &Scratch) {
    let state = sh(scratch, "git status -s; git show :dirty; cat dirty untracked");
    assert_eq!(state, format!("{DIRT}staged\nedited\nmine\n"));
}

#[test]
fn work_is_shown_merged_and_cleaned_away_beside_a_dirty_checkout() {
    let scratch = project();
    let line = r#"echo "$DOGWATCH_BRANCH $(cat "$DOGWATCH_REPO/dirty" ../dirty)" > c"#;
    reviewed(&scratch, line, &["--cwd", "src", "--title", "Change c"]);
    reviewed(&scratch, "echo two > b", &["--title", "Change b", "--env", "GIT_AUTHOR_NAME=Me"]);
    assert_eq!(scratch.read("src/c"), "one\n");
    scratch.run(&["show", "1"]).prints("dogwatch/1").prints("worktrees/1");
    let patch = scratch.ok(&["diff", "1"]);
    assert!(patch.ends_with("+dogwatch/1 edited\n one\n"), "{patch}");
    scratch.run(&["diff", "2", "--stat"]).prints("1 file: 1 line added, 1 removed");

    let merged = scratch.run(&["approve", "--merge", "2", "1"]).exits(0);
    merged.prints("task 2 merged into `main` as ").prints("\ntask 1 merged into `main` as ");
    let log = sh(&scratch, "git log --format='%s, by %an'");
    assert_eq!(log, "Change c, by Dogwatch\nChange b, by Me\nFirst, by Tester\n");
    assert_eq!((&*scratch.read("b"), &scratch.task("1")["status"]), ("two\n", &json!("done")));

    scratch.run(&["clean", "--older-than", "1h"]).prints("task 1: its task ended under 1h ago");
    scratch.run(&["clean", "--dry-run"]).prints("would remove the worktree and branch of task 2");
    assert_eq!(scratch.json(&["clean"])["worktrees"], json!({ "removed": [1, 2], "kept": [] }));
    assert_eq!(scratch.ok(&["clean"]), "nothing to clean\n");
    assert_eq!(sh(&scratch, "git branch"), "* main\n");
    assert_eq!(scratch.ok(&["diff", "1"]), patch);
    assert_unharmed(&scratch);
}

#[test]
fn conflict_blocks_one_merge_alone_and_a_retry_resolves_it() {
    let scratch = project();
    reviewed(&scratch, "echo first > a", &[]);
    reviewed(
        &scratch,
        "if grep -q '^<<<<<<<' a; then echo both; else echo second; fi > n; mv n a",
        &[],
    );
    reviewed(&scratch, "echo third > b", &[]);
    let merged = scratch.run(&["approve", "--merge", "1", "2", "3"]).exits(1);
    merged
        .prints("conflicts with `main` in `a`")
        .prints("dogwatch retry 2")
        .prints("task 3 merged");
    assert_eq!(scratch.task("2")["reason"]["kind"], "merge_failed");

    scratch.ok(&["retry", "2"]);
    scratch.run(&["wait", "2"]).exits(3);
    assert_eq!(scratch.json(&["approve", "--merge", "2"])["merged"], json!([2]));
    assert_eq!(scratch.read("a"), "both\n");
    assert_unharmed(&scratch);
}

#[test]
fn check_runs_again_on_the_rebased_work_and_cannot_report_for_the_merge() {
    let scratch = project();
    reviewed(&scratch, "rm b", &[]);
    let check = r#"test -e b || { dogwatch complete || echo "b is $WORD"; false; }"#;
    reviewed(&scratch, "echo two > a", &["--check", check, "--env", "WORD=missing"]);
    scratch.run(&["approve", "--merge", "1", "2"]).exits(1).prints("b is missing");
    assert_eq!((&*scratch.read("a"), &scratch.task("2")["status"]), ("one\n", &json!("blocked")));
}

#[test]
fn edits_in_the_way_block_a_merge_until_they_are_gone() {
    let scratch = project();
    reviewed(&scratch, "echo task | tee a dirty", &[]);
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("is unchanged").prints("dirty");
    assert_unharmed(&scratch);
    sh(&scratch, "git checkout -q HEAD dirty");
    scratch.ok(&["approve", "--merge", "1"]);
    assert_eq!(scratch.read("a"), "task\n");
}

#[test]
fn clean_deletes_no_edit_untracked_file_or_unmerged_commit_and_says_why() {
    let scratch = project();
    for line in ["echo edit > a; false", "echo new > new; false", "echo two > a", "echo x > x.log"]
    {
        scratch.add(&["--worktree", "--shell", line]);
    }
    reviewed(&scratch, "true", &[]);
    scratch.run(&["wait", "1", "2", "3", "4"]).exits(1);
    scratch.ok(&["cancel", "1", "2"]);
    let files = || sh(&scratch, r#"git branch -v; grep -r . "$DOGWATCH_HOME"/worktrees/* | sort"#);
    let before = files();

    let cleaned = scratch.run(&["clean"]).exits(0).notes("clean --ignored");
    let expected = "kept the worktree of task 1: it has uncommitted edits to `a`
kept the worktree of task 2: it has untracked files: `new`
kept the worktree of task 3: it has 1 commit that `main` lacks
kept the worktree of task 4: it has files that git ignores: `x.log`
kept the worktree of task 5: its task's status is review\n";
    assert_eq!(cleaned.stdout, expected);
    assert_eq!(files(), before);
    assert_eq!(scratch.json(&["clean", "--ignored"])["worktrees"]["removed"], json!([4]));
}

#[test]
fn steps_and_children_share_a_worktree_and_a_batch_does_not() {
    let scratch = project();
    let flow = r#"steps:
  - { id: make, run: mkdir made && echo 1 > made/one }
  - { id: beside, needs: [], run: echo 2 > two }
  - id: nest
    needs: [make, beside]
    cwd: made
    run: dogwatch run --worktree --parent "$DOGWATCH_TASK" -- cp one three
"#;
    scratch.write("../flow.yaml", flow);
    let flags = ["--worktree", "--review", "--check", r#"cat two >> "$HOME/checked""#];
    scratch.run(&[&["run", "../flow.yaml"], flags.as_slice()].concat()).exits(3);
    let files = column(&scratch.json(&["diff", "2"])["files"], "path");
    assert_eq!(files, ["made/one", "made/three", "two"]);
    scratch.ok(&["approve", "--merge", "1"]);
    assert_eq!((&*scratch.read("made/three"), &*scratch.read("../checked")), ("1\n", "2\n2\n"));

    sh(&scratch, "printf 'touch x\ntouch y\n' | dogwatch run --worktree --batch -");
    assert_eq!(sh(&scratch, "git branch --no-merged main | wc -l"), "2\n");
    assert_unharmed(&scratch);
}

#[test]
fn git_variables_of_the_daemon_and_the_submitter_never_reach_the_checkout() {
    let scratch = project();
    let variables = "GIT_DIR=$PWD/.git GIT_WORK_TREE=$PWD GIT_INDEX_FILE=$PWD/.git/index";
    let work = "echo two > a; git add -A; echo two > b";
    sh(&scratch, &format!("export {variables}; dogwatch run --worktree --shell '{work}'"));
    assert_eq!(sh(&scratch, "git diff --name-only main dogwatch/1"), "a\nb\n");
    assert_unharmed(&scratch);
}

#[test]
fn work_and_merge_that_end_while_the_daemon_is_dead_are_committed_and_merged() {
    let scratch = project();
    let wait =
        |name| format!(r#"touch "$HOME/{name}"; {}"#, until_exists(&format!("$HOME/{name}.go")));
    let check = format!(r#"if [ -e "$HOME/merging" ]; then {}; fi"#, wait("check"));
    let line = format!("echo two > a; {}", wait("work"));
    scratch.add(&["--worktree", "--review", "--check", &check, "--shell", &line]);
    scratch.await_file("../work");
    scratch.kill_daemon();
    sh(&scratch, "touch ../work.go");
    scratch.run(&["wait", "1"]).exits(3);

    sh(&scratch, "touch ../merging");
    let approval = scratch.spawn(&["approve", "--merge", "1"]);
    scratch.await_file("../check");
    scratch.kill_daemon();
    sh(&scratch, "touch ../check.go");
    approval.finish().exits(0).prints("task 1 merged");
    assert_eq!(sh(&scratch, "git rev-list --count main; cat a"), "2\ntwo\n");
}

#[test]
fn git_that_outlives_a_killed_daemon_is_waited_for() {
    let scratch = project();
    let filter = format!(
        "echo start >> $HOME/checkouts; {}; echo end >> $HOME/checkouts; cat",
        until_exists("$HOME/go")
    );
    sh(&scratch, &format!("git config filter.slow.smudge '{filter}'; mkdir -p .git/info"));
    scratch.write(".git/info/attributes", "b filter=slow");
    scratch.add(&["--worktree", "--shell", "echo two > a"]);
    scratch.await_file("../checkouts");
    scratch.kill_daemon();
    scratch.run(&["wait", "1", "--timeout", "500ms"]).exits(124);
    scratch.write("../go", "");
    scratch.ok(&["wait", "1"]);
    assert_eq!(scratch.read("../checkouts"), "start\nend\nstart\nend\n");
    assert_eq!(sh(&scratch, "git diff --name-only main dogwatch/1"), "a\n");
}

#[test]
fn approval_alone_merges_nothing_and_says_how_to() {
    let scratch = project();
    reviewed(&scratch, "echo two > a", &[]);
    scratch.run(&["wait", "1"]).notes("`dogwatch diff 1`").notes("`dogwatch approve --merge 1`");
    scratch.run(&["approve", "1"]).exits(0).notes("dogwatch approve --merge 1");
    assert_eq!(scratch.read("a"), "one\n");
    sh(&scratch, "dogwatch approve --merge 1");
    assert_eq!(scratch.read("a"), "two\n");
}

#[test]
fn workflow_that_conflicts_is_merged_once_a_person_has_rebased_it() {
    let scratch = project();
    scratch.write("../flow.yaml", "steps: [{ run: echo flow > a }]");
    scratch.run(&["run", "../flow.yaml", "--worktree", "--review"]).exits(3).notes("--merge 1");
    sh(&scratch, &format!("echo user > a; {COMMIT} -m Second a"));
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("git rebase main");
    scratch.ok(&["retry", "1"]);
    scratch.run(&["wait", "1"]).exits(3);

    let rebase = "git -c user.name=Tester -c user.email=tester@example.com rebase -X theirs main";
    sh(&scratch, &format!(r#"cd "$DOGWATCH_HOME/worktrees/1"; {rebase}"#));
    scratch.ok(&["approve", "--merge", "1"]);
    assert_eq!(scratch.read("a"), "flow\n");
}

#[test]
fn rejection_with_retry_sends_the_work_back_with_its_reason() {
    let scratch = project();
    reviewed(&scratch, r#"echo "[$DOGWATCH_REJECTION]" >> a"#, &[]);
    scratch.ok(&["reject", "1", "--reason", "longer", "--retry"]);
    scratch.run(&["wait", "1"]).exits(3);
    scratch.run(&["diff", "1"]).prints("+[]\n+[longer]\n");
}

#[test]
fn diff_keeps_escapes_as_text_on_a_terminal_and_is_exact_in_a_pipe() {
    let scratch = project();
    reviewed(&scratch, r"printf '\033[2Jgone\r\n' > a", &[]);
    let drawn = scratch.on_terminal(&["diff", "1"], |_| "");
    assert!(drawn.contains(r"+\u{1b}[2Jgone") && !drawn.contains('\x1b'), "{drawn}");
    sh(&scratch, "dogwatch diff 1 | git apply");
    assert_eq!(scratch.read("a"), "\x1b[2Jgone\r\n");
}

#[test]
fn what_cannot_have_or_has_no_worktree_is_refused_with_the_reason() {
    let (scratch, add) = (Scratch::new(), ["add", "--worktree", "--", "true"]);
    scratch.run(&add).exits(1).notes("is not in one");
    sh(&scratch, "git init -qb main");
    scratch.run(&add).exits(1).notes("has none yet");
    sh(&scratch, &format!("{COMMIT} -m First --allow-empty; git switch -q --detach"));
    scratch.run(&add).exits(1).notes("HEAD is detached");
    scratch.run(&["add", "--worktree", "--external", "x"]).exits(2);
    scratch.run(&["add", "--split", "--", "true"]).exits(2);
    for (flag, words) in [("worktree", "needs a `cwd`"), ("split", "only a prompt")] {
        let body = json!({ "work": { "shell": "true" }, flag: true }).to_string();
        let (status, answer) = scratch.http("POST /v1/tasks", None, &body);
        assert!(status == 400 && answer.to_string().contains(words), "{answer}");
    }

    scratch.run(&["run", "--review", "--", "true"]).exits(3);
    scratch.run(&["diff", "1"]).exits(1).notes("without --worktree");
    scratch.run(&["approve", "--merge", "1"]).exits(1).notes("without --worktree");
    assert_eq!(scratch.task("1")["status"], "review");

    let gitless = project();
    let line = r#"PATH=$(dirname "$(command -v dogwatch)") dogwatch add --worktree -- true"#;
    gitless.shell(line).exits(1).notes("needs the `git` program");
}

#[test]
fn files_that_a_merges_check_leaves_are_not_merged_and_do_not_keep_the_worktree() {
    let scratch = project();
    let check = "mkdir -p cov; echo x > cov/$DOGWATCH_TASK.out";
    reviewed(&scratch, "echo task > dirty", &["--check", check]);
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("is unchanged");
    assert_eq!(column(&scratch.json(&["diff", "1"])["files"], "path"), ["cov/1.out", "dirty"]);
    sh(&scratch, "git checkout -q HEAD dirty; dogwatch approve --merge 1");
    assert_eq!(sh(&scratch, "git ls-files cov"), "cov/1.out\n");
    assert_eq!(scratch.json(&["clean"])["worktrees"]["removed"], json!([1]));
}

#[test]
fn merge_whose_check_hangs_blocks_its_task_and_lets_the_next_merge_through() {
    let scratch = project();
    scratch.configure("watchdog = { interval = '50ms', stuck_after = '4s' }");
    let check = r#"if [ -e "$HOME/hang" ]; then echo once >> "$HOME/hang"; sleep 600; fi"#;
    reviewed(&scratch, "echo two > a", &["--check", check]);
    reviewed(&scratch, "echo two > b", &[]);
    scratch.write("../hang", "");
    let merged = scratch.run(&["approve", "--merge", "1", "2"]).exits(1);
    merged.prints("the check made no progress for 4s").prints("task 2 merged");
    assert_eq!(scratch.read("../hang"), "once\n");
    sh(&scratch, "rm ../hang; dogwatch approve --merge 1");
}

#[test]
fn agent_is_told_to_resolve_a_conflict_and_not_what_a_person_would_do() {
    let scratch = project();
    let agent = r#"cat > "$HOME/told"; echo agent > a"#;
    scratch
        .configure(format!("agents.a = {{ kind = 'command', command = ['sh', '-c', '{agent}'] }}"));
    scratch.run(&["run", "--worktree", "--review", "--prompt", "p", "--agent", "a"]).exits(3);
    sh(&scratch, &format!("echo user > a; {COMMIT} -m Second a"));
    scratch.run(&["approve", "--merge", "1"]).exits(1);
    scratch.ok(&["retry", "1"]);
    scratch.run(&["wait", "1"]).exits(3);
    let told = scratch.read("../told");
    assert!(told.contains("`main` in `a`") && told.contains("Resolve the markers"), "{told}");
    assert!(!told.contains("git rebase") && !told.contains("dogwatch"), "{told}");
}

#[test]
fn task_that_failed_its_check_is_given_a_way_on() {
    let scratch = project();
    let flags = ["--worktree", "--review", "--retries", "0", "--check", "test -e $HOME/fine"];
    scratch.run(&[&["run", "--shell", "echo two > a"], flags.as_slice()].concat()).exits(1);
    for command in ["why 1", "wait 1", "reject 1 --reason no", "approve --merge 1"] {
        let words: Vec<_> = command.split(' ').collect();
        scratch.run(&words).notes("`dogwatch retry 1`").notes("`dogwatch move 1 review`");
    }
    sh(&scratch, "touch ../fine; dogwatch move 1 review; dogwatch approve --merge 1");
    assert_eq!(scratch.read("a"), "two\n");
}

#[test]
fn clean_keeps_a_childs_work_with_its_history_and_a_worktree_that_an_open_task_works_in() {
    let scratch = project();
    let parent = scratch.add(&["--external", "parent"]);
    scratch.ok(&["run", "--parent", &parent, "--worktree", "--shell", "echo work > y"]);
    scratch.ok(&["move", &parent, "done"]);
    scratch.ok(&["pause", "--group", "later"]);
    scratch.ok(&[
        "run",
        "--worktree",
        "--",
        "dogwatch",
        "add",
        "--group",
        "later",
        "--",
        "cat",
        "a",
    ]);

    scratch
        .run(&["clean", "--older-than", "0s"])
        .exits(0)
        .prints("task 4 is open, and works in it");

    scratch.run(&["diff", "2"]).exits(0).prints("+work");
    scratch.ok(&["resume", "--group", "later"]);
    scratch.ok(&["wait", "4"]);
}
