//! `config.toml`.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Scratch, column};

fn slots(scratch: &Scratch) -> Vec<Value> {
    column(&scratch.json(&["status"])["pools"], "slots")
}

#[test]
fn a_bad_config_is_named_with_its_line_and_a_suggestion() {
    let scratch = Scratch::new();
    for (config, place, message) in [
        (
            "[dispatch]\nmax_concurent = 2",
            "2:1",
            "unknown key `max_concurent`; did you mean `max_concurrent`?",
        ),
        ("\n[Watchdog]", "2:2", "did you mean `watchdog`?"),
        ("[pools.gpu]\nslots = 1\ncolour = 1", "3:1", "expected one of `slots`, `env`"),
        ("[watchdog]\nquiet_commands = 'recovr'", "2:18", "did you mean `recover`?"),
        ("[watchdog]\ninterval = '5'", "2:12", "is not a duration"),
        ("[watchdog]\ninterval = 5", "2:12", "as in \"30m\""),
        ("[watchdog]\ninterval = '0s'", "2:12", "longer than zero"),
        ("[watchdog]\ninterval = '500us'", "2:12", "longer than zero"),
        ("[dispatch]\nmax_concurrent = 0", "2:18", "from 1 to"),
        ("[dispatch]\nmax_log_size = 'big'", "2:16", "64MiB"),
        ("[pools.gpu]\nslots = []", "2:9", "at least one slot"),
        ("[dispatch]\nmax_concurrent =\u{a0}3", "2:17", "no-break space"),
        ("[dispatch", "1:10", "]"),
    ] {
        scratch.configure(config);
        for command in ["serve", "list"] {
            scratch
                .run(&[command])
                .exits(2)
                .notes(&format!("config.toml:{place}: "))
                .notes(message);
        }
    }
    scratch.configure(b"\xFF\xFE[\0");
    scratch.run(&["list"]).exits(2).notes("line 1 is not UTF-8");
    scratch.run(&["--config", "missing.toml", "list"]).exits(2).notes("missing.toml");
}

#[test]
fn every_key_is_read_from_a_file_saved_on_windows() {
    let config = r#"[dispatch]
        max_concurrent = 7
        stop_grace = "1.5s"
        max_log_size = "2KiB"
        idle_exit = "off"

        [watchdog]
        interval = "5s"
        stuck_after = "30m"
        max_recoveries = 3
        auto_recover = true
        quiet_commands = "alert"

        [pools.gpu]
        slots = [0, 1]
        env = "CUDA_VISIBLE_DEVICES"
    "#;
    let scratch = Scratch::with_config(&format!("\u{FEFF}{}", config.replace('\n', "\r\n")));
    assert_eq!(slots(&scratch), [7, 2]);
    scratch.ok(&["run", "--", "seq", "10000"]);
    assert!(scratch.run(&["logs", "1"]).prints("bytes cut").stdout.len() < 2200);
}

#[test]
fn a_string_of_several_lines_is_the_same_with_windows_line_ends() {
    let config = "[agents.own]\nkind = 'command'\ncommand = ['sh', '-c', '''\necho a\necho b\n''']";
    let scratch = Scratch::with_config(&config.replace('\n', "\r\n"));
    assert_eq!(scratch.ok(&["run", "--prompt", "Speak.", "--agent", "own"]), "a\nb\n");
}

#[test]
fn sighup_rereads_the_config_and_keeps_the_old_one_if_the_new_is_bad() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
    let daemon = scratch.serve();

    scratch.configure("dispatch.max_concurrent = 2\npools.gpu.slots = 3");
    daemon.signal(Signal::HUP);
    daemon.await_stderr("reloaded");
    assert_eq!(slots(&scratch), [2, 3]);

    scratch.configure("dispatch.max_concurrent = 5\ndispatch.oops = 1");
    daemon.signal(Signal::HUP);
    daemon.await_stderr("keeping the old config");
    assert_eq!(slots(&scratch), [2, 3]);
}

#[test]
fn a_named_config_reaches_an_autostarted_daemon() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
    scratch.write("other.toml", "dispatch.max_concurrent = 9");
    scratch.ok(&["--config", "other.toml", "list"]);
    assert_eq!(slots(&scratch), [9]);

    let same = scratch.run(&["--config", "../work/other.toml", "status"]);
    assert_eq!(same.prints("work/other.toml\n").stderr, "");
    scratch.run(&["--config", "third.toml", "list"]).exits(0).notes("--config is ignored");

    scratch.ok(&["shutdown"]);
    assert_eq!(slots(&scratch), [9], "and the next one too");
    scratch.ok(&["shutdown"]);
    std::fs::remove_file(scratch.path("other.toml")).unwrap();
    scratch.run(&["list"]).exits(2).notes("other.toml`, is gone").notes("last-config");
}

#[test]
fn without_a_home_the_xdg_folders_are_used() {
    let scratch = Scratch::with_home(".local/state/dogwatch");
    let line = r#"mkdir -p xdg/dogwatch && echo 'dispatch.max_concurrent = 6' > xdg/dogwatch/config.toml &&
        unset DOGWATCH_HOME && XDG_CONFIG_HOME="$PWD/xdg" dogwatch list"#;
    scratch.shell(line).exits(0);
    assert_eq!(slots(&scratch), [6]);
}

#[test]
fn the_default_home_has_the_same_config_when_it_is_named() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", "steps: [{run: make, pool: mine}]");
    let line = r#"export XDG_STATE_HOME="$PWD/state" XDG_CONFIG_HOME="$PWD/xdg"
        mkdir -p xdg/dogwatch && echo 'pools.mine.slots = 1' > xdg/dogwatch/config.toml
        DOGWATCH_HOME="$PWD/state/dogwatch" dogwatch check flow.yaml"#;
    scratch.shell(line).exits(0);
}
