//! `--table`, `-j`, `--keep-order`, `--max-failures`, and the logs of many tasks.

use serde_json::json;

use crate::support::{Scratch, column, eventually, until_exists};

const SHOW: &str = r#"printf '%s|%s\n' "$learning_rate" "$name""#;
const CLEAN: &str = "0.1|plain\n0,2|a \"b\"; c\n3|two\nlines\n";

fn sweep(scratch: &Scratch, file: &str) -> crate::support::Finished {
    scratch.run(&["run", "--table", file, "-k", "--shell", SHOW])
}

#[test]
#[ignore = "needs GNU parallel: see .ci/run"]
fn a_sweep_with_failures_is_three_commands_and_gives_what_gnu_parallel_gives() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 4\npools.gpu.slots = 2");
    let row = |seed: u32| {
        let (cores, pool) = [(1, ""), (3, ""), (2, "gpu"), (4, "")][seed as usize % 4];
        let solver = if seed % 37 == 36 { "exact" } else { "fast" };
        format!("{seed},\"it's $(touch pwned), no. {seed}\",{solver},{cores},{pool}\n")
    };
    scratch.write(
        "rows.csv",
        format!("seed,label,solver,cores,pool\n{}", String::from_iter((0..300).map(row))),
    );
    scratch.write("solve", "[ \"$3\" = fast ] || [ \"$LIMIT\" = 2 ] || exit 9\necho \"$1 $2\" | cksum; echo \"$2\"; echo noise >&2");

    let run = r#"dogwatch run --table rows.csv --group s --slots '{{ cores }}' --pool '{{ pool }}' --shell 'sh solve "$seed" "$label" "$solver"'"#;
    scratch.shell(run).exits(1).prints("300 tasks: 8 blocked, 292 done");
    scratch
        .shell("dogwatch set --group s --env LIMIT=2 --retry")
        .exits(0)
        .prints("8 tasks changed and retried");
    let ours = scratch.shell("dogwatch logs --group s --stdout -f").exits(0).stdout;

    let theirs = r#"tail -n +2 rows.csv | LIMIT=2 parallel --will-cite -k --colsep ',"|",' sh solve {1} {2} '{=3 s/,.*// =}'"#;
    assert_eq!(ours, scratch.shell(theirs).exits(0).stdout);
    assert!(ours.lines().count() == 600 && !scratch.path("pwned").exists());
}

#[test]
fn a_table_gives_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    for saved in [
        "learning rate,name\n0.1,plain\n\"0,2\",\"a \"\"b\"\"; c\"\n3,\"two\nlines\"",
        "\u{feff}learning rate;name\r\n0.1;plain\r\n;\r\n\r\n0,2;\"a \"\"b\"\"; c\"\r\n3;\"two\r\nlines\"\r\n",
        "\n\nlearning-rate\tname\t\n0.1\tplain\t\n0,2\ta \"b\"; c\t\n3\t\"two\nlines\"\t\n",
        "sep=;\n;learning rate ;name\n0;0.1;plain\n1;0,2;\"a \"\"b\"\"; c\"\n2;3;\"two\nlines\"\n",
        "{\"learning rate\": 0.1, \"name\": \"plain\"}\r\n\r\n{\"name\": \"a \\\"b\\\"; c\", \"learning rate\": \"0,2\"}\n{\"learning rate\": 3, \"name\": \"two\\nlines\"}",
    ] {
        scratch.write("t", saved);
        assert_eq!(sweep(&scratch, "t").exits(0).stdout, CLEAN, "{saved}");
    }
}

#[test]
fn a_bad_table_is_refused_with_its_line_and_cause_and_adds_nothing() {
    let scratch = Scratch::new();
    for (saved, cause) in [
        (
            &b"March sweep\nlearning rate,name\n1,a\n"[..],
            "line 1 must name the columns, with no title above it",
        ),
        (b"March sweep;\n\nlearning rate;name\n1;a\n", "line 3 has a value in column 2"),
        (b"March sweep\nlearning rate;name\n1;a\n", "line 1 names one column"),
        (b"learning rate,name\r\n1,a\r\n\r\n2\r\n", "line 4 has 1 of the 2 cells"),
        (b"learning rate,name\n1,a\n2,\"b\n3,c\n", "line 3 opens a quote that is never closed"),
        (b"learning rate,name\n1,a\nlearning rate,name\n", "line 3 repeats the header"),
        (b"learning rate,name\n1,caf\xe9\n", "line 2 is not UTF-8"),
        (b"\xff\xfel\0", "line 1 is not UTF-8"),
        (b"learning rate,name\n", "rows below that"),
        (
            b"learning rate,name\n1,\"x\n2,y\n3,\"z\"\n",
            "line 2 opens a quote that has text after its end",
        ),
        (b"learning rate,name,name\n1,a,b\n", "`name` needs a name of its own"),
        (b"learning rate,Name\n1,a\n", "did you mean `Name`?"),
        (b"learning rate,name,PATH\n1,a,b\n", "`PATH`"),
        (b"learning rate,name,LD_PRELOAD\n1,a,b\n", "`LD_PRELOAD`"),
        (b"[{\"name\": 1}]", "a JSON array"),
        (b"{\"name\": 1}\n{\"nmae\": 1}\n", "line 2 and the first differ in `name`"),
    ] {
        scratch.write("t", saved);
        sweep(&scratch, "t").exits(2).notes(cause);
    }
    scratch.write("t", "n\n1\n\nmany\n");
    scratch
        .run(&["add", "--table", "t", "--slots", "{{ n }}", "--shell", "true"])
        .exits(2)
        .notes("line 4 of the table");
    scratch.run(&["add", "--table", "t", "--shell", "echo {{ n }}"]).exits(2).notes("$n");
    scratch
        .run(&["add", "--table", "t", "--pool", "{{ n }}", "--shell", "true"])
        .exits(1)
        .notes("pool `1`");
    for work in [
        &["--shell", "echo {}"][..],
        &["--shell", "echo \"$1\""],
        &["--", "echo", "$n"],
        &["--env", "X={{ n }}", "--", "true"],
        &["--shell", "# don't\necho $nn"],
    ] {
        scratch.run(&[&["add", "--table", "t"], work].concat()).exits(2);
    }
    assert_eq!(scratch.json(&["list"]), json!([]));
}

#[test]
fn a_rows_title_follows_a_corrected_cell_and_shows_no_secret() {
    let scratch = Scratch::new();
    scratch.write("t", "seed,API_TOKEN\n1,swordfish-12345\n");
    scratch.run(&["run", "--table", "t", "--", "false"]).exits(1);
    scratch.ok(&["set", "1", "--env", "seed=2"]);
    let title = scratch.task("1")["title"].to_string();
    assert!(title.contains("seed=2 ") && !title.contains("swordfish"), "{title}");
}

#[test]
fn a_cell_fills_a_prompt_once_and_rows_with_keys_are_added_once() {
    let scratch = Scratch::with_config("agents.echo = { kind = 'command', command = ['cat'] }");
    let add = [
        "--table",
        "t",
        "--key",
        "k{{ n }}",
        "--title",
        "no. {{ n }}",
        "--agent",
        "echo",
        "--prompt",
        "Say {{ word }}",
    ];
    scratch.write("t", "n,word\n1,{{ n }}\n2,b\n");
    assert_eq!(scratch.add(&add), "1\n2");
    scratch.write("t", "n,word\n3,c\n1,{{ n }}\n");
    assert_eq!(scratch.add(&add), "3\n1");
    let tasks = scratch.json(&["list"]);
    assert_eq!(column(&tasks, "prompt"), ["Say {{ n }}", "Say b", "Say c"]);
    assert_eq!(column(&tasks, "title"), ["no. 1", "no. 2", "no. 3"]);
    scratch.write("t", "n,word\n4,d\n1,other\n");
    scratch.run(&[&["run"], &add[..]].concat()).exits(1).notes("task 1 has that key");
}

#[test]
fn output_keeps_the_order_of_the_input_and_no_more_run_at_once_than_asked() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 8");
    let lines = [
        format!("{}; echo first", until_exists("go")),
        format!("{}; echo second", until_exists("on")),
        "touch go; echo third".into(),
    ];
    scratch.write("lines", lines.join("\n"));
    let run = scratch.spawn(&["run", "--batch", "lines", "-j", "2", "--keep-order"]);
    run.await_stderr("3 tasks");
    scratch.await_status("2", "in_progress");
    assert_eq!(scratch.json(&["why", "3"])["cause"]["kind"], "limit");
    scratch.write("on", "");
    assert_eq!(run.finish().exits(0).stdout, "first\nsecond\nthird\n");
}

#[test]
fn a_sweep_stops_after_its_failures_and_goes_on_once_they_are_settled() {
    let scratch = Scratch::new();
    scratch.write("t", "code\n0\n1\n1\n0\n0\n");
    let run = [
        "run",
        "--table",
        "t",
        "--group",
        "g",
        "-j",
        "1",
        "--max-failures",
        "2",
        "--shell",
        "echo $code; exit $code",
    ];
    scratch.run(&run).exits(1).notes("2 tasks will stay queued");
    assert_eq!(
        column(&scratch.json(&["list"]), "status"),
        ["done", "blocked", "blocked", "todo", "todo"]
    );
    scratch
        .run(&["logs", "--group", "g", "--stdout"])
        .exits(1)
        .notes("task 2 is blocked")
        .notes("task 5 is todo");

    scratch.ok(&["skip", "1-5", "--status", "blocked"]);
    scratch.ok(&["wait", "--group", "g"]);
    assert_eq!(scratch.ok(&["logs", "--group", "g", "--status", "done", "--stdout"]), "0\n0\n0\n");
}

#[test]
fn many_logs_are_each_under_their_name_and_a_tail_can_be_followed() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--group", "g", "--title", "a\x1b[2J", "--shell", "printf '1\\n2\\n3'"]);
    scratch.run(&["run", "--group", "g", "--title", "b", "--shell", "seq 100000; false"]).exits(1);
    let expected =
        "==> task 1, done: a\\u{1b}[2J <==\n2\n3\n\n==> task 2, blocked: b <==\n99999\n100000\n";
    assert_eq!(scratch.ok(&["logs", "--group", "g", "--tail", "2"]), expected);
    assert_eq!(scratch.ok(&["logs", "1-2", "-n", "1", "--json"]).lines().count(), 2);
    scratch.run(&["logs", "--group", "gg"]).exits(1).notes("no task fits");

    let id = scratch.add(&["--shell", &format!("seq 3; {}; echo 4", until_exists("go"))]);
    eventually("it has printed", || scratch.ok(&["logs", &id]) == "1\n2\n3\n");
    let following = scratch.spawn(&["logs", &id, "-f", "--tail", "1"]);
    following.await_stdout("3");
    scratch.write("go", "");
    assert_eq!(following.finish().exits(0).stdout, "3\n4\n");
}

#[test]
fn a_map_finishes_without_its_hopeless_items() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", "steps:\n- {id: each, map: [0, 1, 0], env: {CODE: '{{ item }}'}, run: 'exit $CODE'}\n- {id: sum, run: touch summed}");
    scratch.run(&["run", "flow.yaml"]).exits(1);
    scratch.ok(&["skip", "1"]);
    scratch.ok(&["wait", "1"]);
    assert!(scratch.path("summed").exists());
}
