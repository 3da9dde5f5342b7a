//! `.dogwatch.toml` and `--setup`.

use serde_json::json;

use super::{commit, inside, project, reviewed, sh};
use crate::support::column;

#[test]
fn set_up_runs_once_for_a_worktree_and_what_it_makes_is_not_work() {
    let scratch = project();
    sh(&scratch, "echo secret > env.log");
    let settings = r#"
        setup = "echo setting up; echo x >> ~/set-ups; mkdir 'de ps'; touch 'de ps/[one]' made.log; echo touched > b"
        check = "test -e env.log; test -e 'de ps/[one]'"
        copy = ["*.log"]"#;
    commit(&scratch, ".dogwatch.toml", settings);
    let line = "echo 'check = \"true\"' > ../.dogwatch.toml; touch '../de ps/own'; [ $DOGWATCH_ATTEMPT = 2 ]";
    reviewed(&scratch, line, &["--cwd", "src"]);
    scratch.run(&["logs", "1", "--attempt", "1"]).prints("setting up").prints("put back");
    assert_eq!(
        column(&scratch.json(&["diff", "1"])["files"], "path"),
        [".dogwatch.toml", "de ps/own"]
    );
    assert_eq!(scratch.read("../set-ups"), "x\n");
    scratch.run(&["approve", "--merge", "1"]).exits(1).prints("the set-up exited");
    inside(&scratch, "1", "git rm -q 'de ps/own'; dogwatch approve --merge 1");
    assert_eq!(scratch.json(&["clean"])["worktrees"], json!({ "removed": [1], "kept": [] }));
}

#[test]
fn a_failed_set_up_blocks_the_task_before_its_work_and_a_mended_one_is_read_on_retry() {
    let scratch = project();
    commit(&scratch, ".dogwatch.toml", "setup = 'touch half; echo no registry; false'");
    let run =
        scratch.run(&["run", "--worktree", "--retries", "2", "--shell", "touch ~/worked new"]);
    run.exits(1).notes("the set-up exited with status 1").notes("no registry");
    assert_eq!(
        (scratch.path("../worked").exists(), scratch.task("1")["runs"].as_array().unwrap().len()),
        (false, 1)
    );
    commit(&scratch, ".dogwatch.toml", "setup = 'touch whole'");
    sh(&scratch, "dogwatch retry 1; dogwatch wait 1");
    assert_eq!(column(&scratch.json(&["diff", "1"])["files"], "path"), ["new"]);
    scratch.ok(&["run", "--setup", "touch own", "--shell", "test -e own -a ! -e whole"]);
}

#[test]
fn steps_that_start_together_share_one_set_up() {
    let scratch = project();
    scratch.write("../flow.yaml", "steps: [{ map: [1, 2, 3], run: test -e ready }]");
    scratch.ok(&["run", "../flow.yaml", "--setup", "echo x >> ~/set-ups; sleep 0.3; touch ready"]);
    assert_eq!(scratch.read("../set-ups"), "x\n");
}

#[test]
fn only_declared_caches_stay_between_merges() {
    let scratch = project();
    let check = "ls -d *.log stray >> ~/found 2>/dev/null || :; mkdir -p cache.log; touch cache.log/x other.log; \
        case $PWD in *.merges*) touch stray; esac";
    commit(&scratch, ".dogwatch.toml", format!("caches = ['cache.log/']\ncheck = '{check}'"));
    reviewed(&scratch, "echo two > a", &[]);
    reviewed(&scratch, "echo two > b", &[]);
    scratch.ok(&["approve", "--merge", "1", "2"]);
    assert_eq!(scratch.read("../found"), "cache.log\n");
}

#[test]
fn a_bad_project_file_or_base_is_named_and_one_saved_on_windows_is_not_bad() {
    let scratch = project();
    for (text, fault) in [
        (&b"setup = 'x'\n  chek = 'y'"[..], ".dogwatch.toml:2:3: unknown field `chek`"),
        (b"copy = ['../up']", "not a path inside the repository"),
        (b"check = ''", ".dogwatch.toml:1:9: the script is empty"),
        (b"hooks = 'no", ".dogwatch.toml:1:"),
        (b"\xff\xfec\0h\0", "not UTF-8"),
    ] {
        commit(&scratch, ".dogwatch.toml", text);
        scratch.run(&["add", "--worktree", "--", "true"]).exits(2).notes(fault);
    }
    commit(
        &scratch,
        ".dogwatch.toml",
        "\u{feff}\r\nsetup = '''\r\ntouch one\r\ntouch two\r\n'''\r\n",
    );
    scratch.ok(&["run", "--worktree", "--", "cat", "one", "two"]);
    scratch.run(&["add", "--base", "mian", "--", "true"]).exits(1).notes("has no branch `mian`");
}
