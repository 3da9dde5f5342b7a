//! `/metrics`.

use crate::support::tcp::Remote;
use crate::support::{Scratch, until_exists};

#[track_caller]
fn figure(remote: &Remote, series: &str) -> f64 {
    let text = remote.ask("GET /metrics", "").body;
    assert!(text.ends_with("# EOF\n"), "{text}");
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("dogwatch_{series} ")));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

#[test]
fn metrics_show_the_queue_the_pools_and_the_lock() {
    let scratch =
        Scratch::with_config("[dispatch]\nmax_concurrent = 1\n[pools.'a\"\\b']\nslots = 3");
    for _ in 0..3 {
        scratch.add(&["--shell", &until_exists("never")]);
    }
    scratch.await_status("1", "in_progress");
    let remote = scratch.sign_in();
    for (series, value) in [
        (r#"tasks{status="todo"}"#, 2.0),
        (r#"tasks{status="blocked"}"#, 0.0),
        (r#"pool_busy_slots{pool=""}"#, 1.0),
        (r#"pool_slots{pool="a\"\\b"}"#, 3.0),
        ("live_runs", 1.0),
        (r#"events_total{kind="task_added"}"#, 3.0),
    ] {
        assert_eq!(figure(&remote, series), value, "{series}");
    }
    for timing in ["lock_wait", "lock_hold", "commit"] {
        let before = figure(&remote, &format!("{timing}_seconds_count"));
        scratch.add(&["--external", "more"]);
        assert!(figure(&remote, &format!("{timing}_seconds_count")) > before, "{timing}");
        assert!(figure(&remote, &format!("{timing}_seconds_sum")) > 0.0, "{timing}");
    }
}

#[test]
fn each_verdict_since_the_start_counts_once_and_restart_recoverys_too() {
    let scratch = Scratch::new();
    let recovered = r#"verdicts_total{verdict="task_recovered"}"#;
    scratch.add(&["--external", "stranded"]);
    assert_eq!(figure(&scratch.sign_in(), recovered), 0.0);
    for _ in 0..2 {
        scratch.ok(&["move", "1", "in_progress"]);
        scratch.kill_daemon();
        scratch.await_status("1", "todo");
        let remote = scratch.sign_in();
        assert_eq!([figure(&remote, recovered), figure(&remote, recovered)], [1.0, 1.0]);
    }
}
