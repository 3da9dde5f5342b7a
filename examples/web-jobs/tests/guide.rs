//! What the guide and the README say of this example.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

#[test]
fn the_code_that_they_quote_is_the_examples_own() {
    let unindented = |text: &str| Vec::from_iter(text.lines().map(str::trim)).join("\n");
    let code = unindented(concat!(include_str!("../src/main.rs"), include_str!("three_days.rs")));
    let guide = include_str!("../../../docs/guides/jobs-in-a-rust-service.md");
    for page in [guide, include_str!("../../../README.md")] {
        let quotes = page.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
        let quotes = Vec::from_iter(quotes.map(unindented));
        assert!(!quotes.is_empty());
        quotes.iter().for_each(|quote| assert!(code.contains(quote), "{quote}"));
    }
}

#[test]
fn a_second_start_greets_only_the_new_customer() {
    let folder = tempfile::tempdir().unwrap();
    let mails = |customers: &[&str]| {
        let mut service = Command::new(env!("CARGO_BIN_EXE_example-web-jobs"));
        service.current_dir(&folder).arg("jobs.redb").args(customers).stdout(Stdio::piped());
        let mut service = service.spawn().unwrap();
        let lines = BufReader::new(service.stdout.take().unwrap()).lines().map(Result::unwrap);
        // The report comes whenever this runs at two in the morning.
        let mut lines = lines.filter(|line| !line.starts_with("to ops"));
        let first = lines.next();
        let terminate = format!("kill {}", service.id());
        assert!(Command::new("sh").args(["-c", &terminate]).status().unwrap().success());
        let all = Vec::from_iter(first.into_iter().chain(lines));
        assert!(service.wait().unwrap().success());
        all
    };

    assert_eq!(mails(&["ada"]), ["to ada: Welcome!"]);
    assert_eq!(mails(&["ada", "bob"]), ["to bob: Welcome!"]);
}
