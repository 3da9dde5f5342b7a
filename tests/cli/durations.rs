//! A duration means the same as a flag and in a workflow file.

use crate::support::Scratch;

#[test]
fn a_flag_and_a_workflow_accept_the_same_durations_with_the_same_values() {
    let scratch = Scratch::new();
    for (written, shown) in
        [("500us", "500us"), ("30MIN", "30m"), ("1H 30m", "1h 30m"), ("1.5S", "1s 500ms")]
    {
        let flags = ["--timeout", written, "--stuck-after", written, "--", "true"];
        let by_flag = scratch.add(&flags);

        let step = format!("{{ run: 'true', timeout: {written}, stuck_after: {written} }}");
        scratch.write("flow.yaml", format!("steps: [{step}]"));
        let workflow = scratch.add(&["--workflow", "flow.yaml"]);
        scratch.run(&["wait", &workflow]);
        let by_workflow = scratch.json(&["list", "--parent", &workflow])[0]["id"].to_string();

        for task in [scratch.task(&by_flag), scratch.task(&by_workflow)] {
            assert_eq!([&task["timeout"], &task["stuck_after"]], [shown, shown], "{task}");
        }
    }
}

#[test]
fn a_flag_and_a_workflow_refuse_the_same_durations() {
    let scratch = Scratch::new();
    for written in ["1M", "30", "0s", "3651d", "18446744073709551615s 1000ms"] {
        scratch.run(&["add", "--timeout", written, "--", "true"]).exits(2).notes("--timeout");
        scratch.write("flow.yaml", format!("steps: [{{ run: 'true', timeout: {written} }}]"));
        scratch.run(&["check", "flow.yaml"]).exits(2).notes("`timeout` must be");
    }
}
