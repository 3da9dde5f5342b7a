//! What the example prints.

use std::process::Command;

#[test]
fn the_next_process_recovers_the_lost_item_and_repeats_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let run = |fatal_word: &[&str]| {
        let mut example = Command::new(env!("CARGO_BIN_EXE_example-own-engine"));
        let output =
            example.current_dir(folder.path()).arg("ledger.redb").args(fatal_word).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };

    assert_eq!(run(&["two"]), "recovered 0\nada shouts \"one\"\n");
    let rest = "recovered 1\nbob shouts \"two\"\nada shouts \"three\"\n";
    assert_eq!(run(&[]), format!("{rest}[\"ONE\",\"TWO\",\"THREE\"]\n"));
}
