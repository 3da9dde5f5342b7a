//! The workflows in `docs/examples`.

use crate::support::{COMMIT, Scratch};

fn example(name: &str) -> String {
    format!("{}/docs/examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn lines_ranks_folders_and_is_the_readmes_main_command() {
    assert!(
        include_str!("../../README.md").contains("cargo run -q -- run docs/examples/lines.yaml ")
    );
    let scratch = Scratch::new();
    let files = r#"mkdir -p crates/a 'crates/b "c'; seq 2 > crates/a/x.rs; seq 9 > crates/a/y.md; seq 3 > 'crates/b "c/x.rs'"#;
    scratch.shell(files).exits(0);
    assert_eq!(scratch.ok(&["run", &example("lines.yaml")]), "3 crates/b \"c/\n2 crates/a/\n");
}

#[test]
fn backup_packs_each_folder_and_seals_only_if_asked() {
    let scratch = Scratch::new();
    scratch.shell("mkdir -p docs a/b; seq 3 > a/b/x").exits(0);
    let is_sealed = |name| scratch.path(name).metadata().unwrap().permissions().readonly();
    scratch.ok(&["run", &example("backup.yaml")]);
    assert!(!is_sealed("target/backup/docs.tar.gz"));

    let inputs = ["--input", r#"folders=["docs", "a/b"]"#, "--input", "seal=true"];
    let packed =
        scratch.run(&[&["run", &example("backup.yaml")], &inputs[..]].concat()).exits(0).json();
    assert!(is_sealed("target/backup/docs.tar.gz"));
    scratch
        .shell("sha256sum target/backup/a-b.tar.gz")
        .prints(packed[1]["sha256"].as_str().unwrap());
}

#[test]
fn notes_are_redrafted_after_a_rejection_and_then_published() {
    let scratch = Scratch::new();
    scratch
        .shell(&format!("git init -q && {COMMIT} -m 'Add \"it\"' && {COMMIT} -m 'Fix a typo'"))
        .exits(0);
    let run = scratch.run(&[
        "--config",
        &example("notes/config.toml"),
        "run",
        &example("notes/notes.yaml"),
    ]);
    run.exits(3).notes("- Fix a typo");
    scratch.ok(&["reject", "1", "--reason", "drop typo"]);
    scratch.shell("dogwatch wait 1; dogwatch approve 1 && dogwatch wait 1").exits(0);
    assert_eq!(scratch.read("NOTES.md"), "# Changes\n\n- Add \"it\"\n");
}
