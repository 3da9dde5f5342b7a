//! What the example prints.

use std::process::Command;

const EXPECTED: &str = r#"fetch: done with {"attempt":2}
  task_added
  run_claimed
  run_failed
  retry_scheduled
  run_claimed
  run_succeeded
  task_done
resize: done with {"attempt":1}
  task_added
  run_claimed
  run_succeeded
  task_done
"#;

#[test]
fn a_failure_is_retried_and_a_second_start_repeats_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut example = Command::new(env!("CARGO_BIN_EXE_example-own-workers"));
    example.arg(folder.path().join("ledger.redb"));

    for _start in 0..2 {
        let output = example.output().unwrap();

        assert!(output.status.success(), "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), EXPECTED);
    }
}
