//! Real builds and tests, with default settings. The test's own user has their toolchains.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{COMMIT, Finished, Running, Scratch};

fn passes_and_merges(
    scratch: &Scratch,
    variables: &[(&str, PathBuf)],
    setup: &str,
    check: &str,
) -> Finished {
    scratch.shell(&format!("git init -qb main && git add -A && {COMMIT} -m First")).exits(0);
    let mut run = scratch.command(&[
        "run",
        "--sandbox",
        "--review",
        "--setup",
        setup,
        "--check",
        check,
        "--",
        "touch",
        "work",
    ]);
    let ran = Running::start(run.envs(variables.iter().cloned())).finish().exits(3);
    scratch.ok(&["approve", "--merge", "1"]);
    ran
}

#[test]
fn cargo_test() {
    let scratch = Scratch::new();
    let folder = |name, usual| {
        (
            name,
            env::var_os(name).map_or_else(|| env::home_dir().unwrap().join(usual), PathBuf::from),
        )
    };
    scratch
        .write("Cargo.toml", "[package]\nname = 'fence'\nedition = '2021'\n[lib]\npath = 'lib.rs'");
    scratch.write("lib.rs", "#[test] fn has_a_temporary_folder() { std::fs::write(std::env::temp_dir().join(\"a\"), \"\").unwrap() }");
    scratch.write(".gitignore", "target\nCargo.lock");
    let toolchain = [folder("CARGO_HOME", ".cargo"), folder("RUSTUP_HOME", ".rustup")];
    passes_and_merges(&scratch, &toolchain, "cargo fetch", "cargo test").notes("1 passed");
}

#[test]
#[ignore = "needs npm"]
fn npm_ci_and_npm_test() {
    let scratch = Scratch::new();
    scratch.write(
        "package.json",
        r#"{"name": "fence", "scripts": {"test": "node -p \"require('paint')\""}}"#,
    );
    scratch.write(".gitignore", "node_modules");
    scratch.write(".npmrc", "offline=true\naudit=false\nupdate-notifier=false");
    let library = r#"mkdir paint && echo '{"name": "paint", "version": "1.0.0"}' > paint/package.json && echo 'module.exports = "green"' > paint/index.js"#;
    scratch
        .shell(&format!("{library} && npm pack ./paint && npm install ./paint-1.0.0.tgz"))
        .exits(0);
    passes_and_merges(&scratch, &[], "npm ci", "npm test").notes("green");
}

#[test]
#[ignore = "needs Python, and installs pytest"]
fn pytest_in_a_venv() {
    let scratch = Scratch::new();
    let venv = scratch.home().with_file_name("venv");
    let install = "python3 -m venv \"$0\" && \"$0/bin/pip\" install --quiet pytest==8.4.2";
    assert!(Command::new("sh").args(["-c", install]).arg(&venv).status().unwrap().success());
    scratch.write(
        "test_fence.py",
        "def test_it_has_a_temporary_folder(tmp_path):\n    (tmp_path / 'a').write_text('')\n",
    );
    scratch.write(".gitignore", "__pycache__");
    let path = format!("{}/bin:{}", venv.display(), env::var("PATH").unwrap());
    passes_and_merges(
        &scratch,
        &[("PATH", path.into()), ("VIRTUAL_ENV", venv)],
        "pip --version",
        "pytest",
    )
    .notes("1 passed");
}
