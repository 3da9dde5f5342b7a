//! Terminal escapes in what users and their programs write.

use serde_json::json;

use crate::support::Scratch;

const NASTY: &str = "a\u{1b}]0;title\u{7}\u{9b}31m\u{202e}z";
const ACTED_ON: [char; 4] = ['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}'];

#[test]
fn escapes_in_titles_logs_and_outputs_stay_text_in_every_table() {
    let scratch = Scratch::new();
    scratch.write("text", NASTY);
    scratch.write("json", json!({NASTY: [NASTY]}).to_string());
    scratch.write("string", json!(NASTY).to_string());
    scratch.write(
        "flow.yaml",
        "steps:
           - {id: object, run: 'cat json > $DOGWATCH_OUTPUT'}
           - {id: string, run: 'cat string > $DOGWATCH_OUTPUT'}
           - {id: ask, gate: '{{ steps.string.output }}'}
           - {id: broken, run: 'cat text; false', needs: [string]}
           - {id: checked, run: 'true', check: 'cat text; false', retries: 0, needs: [string]}",
    );
    let run = scratch.run(&["run", "--title", NASTY, "flow.yaml"]);
    let mut shown = vec![("run".to_owned(), run.stdout + &run.stderr)];
    let mut commands =
        Vec::from(["list", "status", "events", "wait --all", "logs 1"].map(String::from));
    commands.extend((1..=6).flat_map(|id| [format!("show {id}"), format!("why {id}")]));
    for command in commands {
        let printed = scratch.run(&Vec::from_iter(command.split(' ')));
        assert_ne!(printed.code, Some(2), "{printed:?}");
        shown.push((command, printed.stdout + &printed.stderr));
    }

    for (command, text) in &shown {
        assert!(!text.contains(ACTED_ON), "{command}: {text:?}");
        let must_show_it =
            ["run", "list", "show 1", "show 2", "show 3"].contains(&command.as_str());
        assert!(!must_show_it || text.contains(r"]0;title\u"), "{command}: {text:?}");
    }
    // `logs` gives a program's bytes as they are, as `cat` would.
    let tasks = scratch.json(&["list"]);
    let broken = tasks.as_array().unwrap().iter().find(|task| task["step"] == "broken").unwrap();
    assert_eq!(scratch.ok(&["logs", &broken["id"].to_string()]), NASTY);
}
