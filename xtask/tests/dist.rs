//! `dist`, with a script in the program's place.
#![cfg(test)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const REPOSITORY: &str =
    "mkdir docs examples; touch examples/main.rs README.md CHANGELOG.md LICENSE-MIT LICENSE-APACHE docs/page docs/tool
    chmod +x docs/tool; git init -q; git add .; touch docs/untracked
    git -c user.name=Tester -c user.email=tester@example.com commit -qm First";

#[test]
fn an_archive_is_whole_matches_its_checksum_and_is_the_same_each_time() {
    let folder = tempfile::tempdir().unwrap();
    sh(folder.path(), REPOSITORY);
    let program = folder.path().join("program");
    let script = "#!/bin/sh\n[ \"$1\" = --version ] && echo dogwatch 9.8.7 || echo \"$*\"\n";
    for (out, mode) in [("first", 0o700), ("second", 0o777)] {
        fs::write(&program, script).unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(mode)).unwrap();
        let mut dist = Command::new(env!("CARGO_BIN_EXE_xtask"));
        dist.current_dir(folder.path()).args(["dist", "--binary", "program", "--out", out]);
        sh(folder.path(), &format!("touch -d @{mode} README.md"));
        assert!(dist.status().unwrap().success());
    }

    sh(folder.path(), "diff -r first second; cd first; sha256sum -c *.sha256; tar xzf *.tar.gz");
    let unpacked = format!("first/dogwatch-9.8.7-{}-linux", std::env::consts::ARCH);
    let unpacked = folder.path().join(unpacked);
    assert_eq!(
        sh(&unpacked, "LC_ALL=C ls; ./dogwatch --version; cat completions/_dogwatch"),
        "CHANGELOG.md\nLICENSE-APACHE\nLICENSE-MIT\nREADME.md\ncompletions\ndocs\ndogwatch\nexamples\n\
         dogwatch 9.8.7\ncompletions zsh\n"
    );
    sh(
        &unpacked,
        "test -x docs/tool; test -f docs/page; test ! -x docs/page; test ! -e docs/untracked",
    );
}

fn sh(folder: &Path, line: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", line]).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let ran = shell.output().unwrap();
    assert!(ran.status.success(), "{line}: {ran:?}");
    String::from_utf8(ran.stdout).unwrap()
}
