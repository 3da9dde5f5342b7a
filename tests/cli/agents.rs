//! Prompts, agents and teams.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Scratch, column, until_exists};

const PAIR: &str = "
agents.loud = { kind = 'command', command = ['tr'], args = ['a-z', 'A-Z'] }
agents.plain = { kind = 'command', command = ['cat'] }
teams.dev.members = ['loud', 'plain']
";

#[test]
fn a_prompt_goes_in_on_stdin_and_the_answer_is_the_output() {
    let scratch = Scratch::with_config(PAIR);
    assert_eq!(scratch.ok(&["run", "--prompt", "- $(id)", "--agent", "loud"]), "- $(ID)");
    let piped =
        scratch.shell("printf 'a\\nb' | dogwatch run --json --prompt - --team dev").exits(0).json();
    assert_eq!([&piped["title"], &piped["agent"], &piped["output"]], ["a", "loud", "A\nB"]);
    scratch.run(&["show", "2"]).prints("least busy").prints("\n\na\nb\n");

    scratch.shell("yes | dogwatch add --prompt - --agent loud").exits(2).notes("1 MiB");
    scratch.run(&["add", "--prompt", "a", "--team", "dve"]).exits(1).notes("did you mean `dev`?");
}

#[test]
fn a_paused_agent_is_passed_over_until_it_is_resumed() {
    let scratch = Scratch::with_config(&format!("{PAIR}teams.dev.router = 'ordered'"));
    scratch.ok(&["pause", "--agent", "loud"]);
    let held = scratch.add(&["--prompt", "a", "--agent", "loud"]);
    assert_eq!(scratch.ok(&["run", "--prompt", "b", "--team", "dev"]), "b");
    assert_eq!(scratch.json(&["why", &held])["cause"]["kind"], "paused");
    scratch.ok(&["resume", "--agent", "loud"]);
    scratch.ok(&["wait", &held]);
    scratch.run(&["pause", "--agent", "luod"]).notes("did you mean `loud`?");
}

#[test]
fn an_agent_is_found_beside_the_config_and_keeps_to_its_cap() {
    let scratch = Scratch::with_config(
        "[agents.own]\nkind = 'command'\ncommand = ['./mine']\nmax_concurrent = 1",
    );
    scratch.write("mine", format!("#!/bin/sh\n{}", until_exists("go")));
    scratch.shell("install mine \"$DOGWATCH_HOME\" && rm mine").exits(0);
    let [_, second] = ["a", "b"].map(|text| scratch.add(&["--prompt", text, "--agent", "own"]));
    scratch.run(&["status"]).prints("own: 1 of 1 running");
    assert_eq!(scratch.json(&["why", &second])["cause"]["kind"], "agent_busy");
    scratch.write("go", "");
    scratch.ok(&["wait", "1", &second]);
}

#[test]
fn sighup_brings_in_new_agents_and_an_agent_as_router() {
    let scratch = Scratch::new();
    let daemon = scratch.serve();
    let boss = r#"agents.boss = { kind = 'command', command = ['echo', 'Hm. {"agent": "plain", "reason": "calm"}'] }"#;
    scratch.configure(format!("{PAIR}teams.dev.router = {{ agent = 'boss' }}\n{boss}"));
    daemon.signal(Signal::HUP);
    daemon.await_stderr("reloaded");
    let task = scratch.json(&["run", "--prompt", "a", "--team", "dev"]);
    assert_eq!([&task["output"], &task["pick_reason"]], ["a", "calm"]);
}

#[test]
fn a_router_that_is_held_delays_no_dispatch_tick_or_request() {
    let limits = "dispatch.max_concurrent = 1\nwatchdog.interval = '50ms'";
    let scratch = Scratch::with_config(&format!(
        "{limits}{PAIR}teams.dev.router.command = ['sh', '../work/pick']"
    ));
    let answer = r#"echo '{"agent": "plain", "reason": "mine"}'"#;
    scratch.write(
        "pick",
        format!("cd ../work; cat >> heard; touch asked; {}; {answer}", until_exists("go")),
    );
    let routed = scratch.add(&["--prompt", "a", "--team", "dev"]);
    scratch.await_file("asked");

    assert_eq!(scratch.ok(&["run", "--prompt", "b", "--agent", "loud"]), "B");
    let stranded = scratch.add(&["--external", "x", "--stuck-after", "100ms"]);
    scratch.ok(&["move", &stranded, "in_progress"]);
    scratch.await_status(&stranded, "todo");
    assert_eq!(scratch.json(&["why", &routed])["cause"]["kind"], "routing");

    scratch.write("go", "");
    scratch.ok(&["wait", &routed]);
    assert_eq!(column(&scratch.task(&routed)["runs"], "agent"), ["plain"]);
    // A second call would have left a second value in the file.
    let heard: serde_json::Value = serde_json::from_str(&scratch.read("heard")).unwrap();
    assert_eq!(
        (&heard["task"]["prompt"], &heard["members"]),
        (&json!("a"), &json!(["loud", "plain"]))
    );
}

#[test]
fn what_only_a_reread_config_can_change_says_how_to_have_it_read() {
    let scratch = Scratch::with_config(&format!(
        "{PAIR}agents.once = {{ kind = 'command', command = ['cat'], daily_runs = 1 }}"
    ));
    scratch.ok(&["run", "--prompt", "a", "--agent", "once"]);
    let advice = "`dogwatch reload`";
    scratch.run(&["add", "--prompt", "a", "--agent", "new"]).exits(1).notes(advice);
    scratch.run(&["add", "--prompt", "a", "--agent", "dev"]).exits(1).notes("`--team dev`");
    let held = scratch.add(&["--prompt", "a", "--agent", "once"]);
    scratch.run(&["why", &held]).prints("daily budget").notes(advice);
    scratch.run(&["status"]).prints(advice);
}

#[test]
fn a_tilde_in_a_programs_path_is_the_users_home() {
    let scratch = Scratch::with_config("agents.a = { kind = 'command', command = ['~/ag'] }");
    scratch.shell("printf '#!/bin/sh\\ncat' > ~/ag; chmod +x ~/ag").exits(0);
    assert_eq!(scratch.ok(&["run", "--prompt", "hi", "--agent", "a"]), "hi");
}

#[test]
fn a_bad_agent_or_team_is_named_with_its_line() {
    let scratch = Scratch::new();
    for (config, place, message) in [
        ("[teams.a]\nmembers = ['local',\n 'locl']", "4:2", "did you mean `local`?"),
        ("[teams.a]\nmembers = []", "3:11", "at least one member"),
        (
            "[teams.a]\nmembers = ['local']\nrouter = 'least_busy'",
            "4:10",
            "did you mean `least-busy`?",
        ),
        ("[teams.a]\nmembers = ['local']\nrouter = { agent = 'x' }", "4:10", "unknown agent `x`"),
        ("[agents.b]\nkind = 'codx'", "3:8", "did you mean `codex`?"),
        ("[agents.b]\naccount = 'my work'", "3:11", "a name is"),
        ("[agents.b]\ndaily_tokens = '2M'", "3:16", "a whole number above 0"),
        ("[agents.b]\ndaily_cost = -1", "3:14", "dollars above 0"),
        ("[agents.b]\ndaily_cost = nan", "3:14", "dollars above 0"),
        ("[agents.b]\nmodel = '--yolo'", "3:9", "a model's name"),
        ("[agents.b]\nkind = 'codex'\ndaily_cost = 5", "4:14", "reports no cost"),
        ("[agents.b]\nkind = 'codex'\nmcp = ['--alow-shell']", "4:7", "not `--alow-shell`"),
        ("[agents.b]\nkind = 'gemini'\nmcp = true", "4:7", "gemini mcp add"),
        ("[agents.b]\nkind = 'command'\ncommand = ['a']\nmodel = 'b'", "5:9", "use `args`"),
        ("[agents.b]\nkind = 'command'\ncommand = ['a']\ndaily_tokens = 9", "5:16", "no tokens"),
        ("[agents.b]\ncommand = 'cat -n'", "3:11", "a list of a program"),
        ("[agents.b]\nkind = 'command'", "2:1", "`command`"),
    ] {
        scratch.configure(format!(
            "# A crew.\n{config}\n[agents.local]\nkind = 'command'\ncommand = ['cat']"
        ));
        scratch.run(&["serve"]).exits(2).notes(&format!("config.toml:{place}: ")).notes(message);
    }
}
