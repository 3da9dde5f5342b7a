//! What a line and a script mean.

use super::reason;
use crate::support::Scratch;

#[test]
fn a_line_means_what_it_means_in_bash() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--shell", "sh -c 'sleep 0.2; echo out; echo err >&2' &> log"]);
    assert_eq!(scratch.read("log"), "out\nerr\n");
    scratch.run(&["run", "--shell", "sh -c 'exit 3' &> log"]).exits(1).notes("status 3");

    scratch.write("batch", "[[ a == a ]] && echo {1..3} > one\nfalse; echo on > two\n");
    scratch.ok(&["run", "--batch", "batch"]);
    assert_eq!([scratch.read("one"), scratch.read("two")], ["1 2 3\n", "on\n"]);

    scratch.shell("echo 'false &> log' > job; chmod +x job; dogwatch run -- ./job").exits(1);
}

#[test]
fn a_script_stops_at_a_failed_command_and_names_its_line() {
    let scratch = Scratch::new();
    for (script, place) in [
        ("echo start\ncd /missing\ntouch went-on", "line 2 (`cd /missing`)"),
        ("false | gzip > f\ntouch went-on", "line 1 (`false | gzip > f`)"),
        ("x=$(false; echo a)\ntouch went-on", "line 1"),
        ("f() {\n  false\n}\nf\ntouch went-on", "line 4 (`f`)"),
        ("seq 3 | while read n; do false; echo; done | cat\ntouch went-on", "line 1"),
        ("false | gzip > f && touch went-on\ntest -e went-on", "line 2"),
    ] {
        scratch.run(&["run", "--shell", script]).exits(1).notes(place);
        assert!(!scratch.path("went-on").exists(), "{script}");
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let script = r#"
        seq 1000000 | head -1
        if seq 1000000 | grep -q 1; then echo then; else echo else; fi
        yes | cat 2>&1 | head -1 && echo and
        true && seq 1000000 2>/dev/null | head -1
        ! seq 1000000 | grep -q 1 || echo not
        echo "$(seq 1000000 | head -1) `yes | head -1`"
        while :; do echo loop; done | head -1
        false | true || echo caught
    "#;
    let printed = Scratch::new().ok(&["run", "--shell", script]);
    assert_eq!(printed, "1\nthen\ny\nand\n1\nnot\n1 y\nloop\ncaught\n");
}

#[test]
fn a_reader_may_leave_early_beside_syntax_that_is_hard_to_parse() {
    let scratch = Scratch::new();
    for line in [
        "m=08; : $((10#$m)) $((1<<20))",
        "exec 3<> f; cat > f <<< a",
        "cat <<EOF >f; :\n$(( 1 | 2 ))\nEOF",
        "shopt -s extglob\n: !(x)",
        "printf 'b\\na\\n' | sort | uniq > /dev/null\necho a | sort | uniq >&2\ntrue",
        "IFS=_",
    ] {
        let script = format!(
            "{line}\nif seq 1000000 2>&1 | grep -q 1; then echo then; fi\ntime seq 1000000 | head -1"
        );
        assert_eq!(scratch.ok(&["run", "--shell", &script]), "then\n1\n", "{line}");
    }
    let chunks = "if seq 100000 | xargs -n 1000 echo | grep -q 1; then echo then; fi\n:";
    assert_eq!(scratch.ok(&["run", "--shell", chunks]), "then\n");
}

#[test]
fn a_script_with_pipes_means_what_it_means_in_bash() {
    let scratch = Scratch::new();
    for script in [
        "printf 'b\\na\\n' | sort | uniq\nseq 3 2>/dev/null | sha256sum",
        "echo a | sort | uniq\necho mid\nseq 1 2>&1 | wc -l",
        "echo a | sort | uniq\nf() { x=1; }\nf\nseq 1000000 2>&1 | head -1\necho $x",
        "cat <<EOF\n  \\$(ls | head -1)\nEOF",
        "cat <<'EOF' | cat\n  EOF\nls | wc -l\nEOF\ncat <<E\"O\"F\nls | wc\nEOF",
        "time { echo a; } | cat\ntime for i in 1; do echo $i; done | cat",
        "if ! { echo a; } | grep -q b; then echo no; fi\n:",
        "seq 2 > f\nif ! while read -r x; do echo $x; done < f | grep -q z; then echo no; fi",
        "x=`echo \\`echo a | cat\\` | cat`\necho $x",
        "notify() { echo \"ended $?\"; }\nsh -c 'exit 3' || notify | cat",
        "mkdir -p zz\nls -d \"$_\" | cat",
        "sh -c 'echo e >&2' 2>/dev/null |& cat\n:",
        "sleep 0.2 &\nLC_ALL=C jobs -p | wc -l",
        "f() { echo a | cat; }\nexport -f f; bash -c f; bash -c \"$(declare -f f); f\"",
    ] {
        let direct = crate::support::Running::start(scratch.program("bash").args(["-ec", script]));
        let direct = direct.finish().exits(0).stdout;
        assert_eq!(scratch.ok(&["run", "--shell", script]), direct, "{script}");
    }
}

#[test]
fn a_writer_whose_death_cuts_work_short_fails_the_script() {
    let scratch = Scratch::new();
    for line in [
        "seq 1000000 | tee >(gzip > /missing/f) | wc -l",
        "seq 1000000 | tee copy | head -1",
        "f() { false; echo on; }; f | cat",
    ] {
        scratch.run(&["run", "--shell", &format!("{line}\necho ok")]).exits(1).notes("at line 1");
    }
}

#[test]
fn a_step_and_every_check_are_scripts_even_on_one_line() {
    let scratch = Scratch::with_config("agents.cat = { kind = 'command', command = ['cat'] }");
    scratch.write("flow.yaml", "steps:\n  - run: false | gzip > f\n  - run: touch deployed");
    scratch.run(&["run", "flow.yaml"]).exits(1);
    assert!(!scratch.path("deployed").exists());

    scratch.write("fine.yaml", "steps: [run: 'true']");
    let check = ["run", "--retries", "0", "--check", "false | cat"];
    for work in [&["--", "true"][..], &["--agent", "cat", "--prompt", "hi"], &["fine.yaml"]] {
        scratch.run(&[&check, work].concat()).exits(1).notes("status 1");
    }
}

#[test]
fn the_shell_can_be_chosen_and_sh_is_left_as_it_is() {
    let scratch = Scratch::with_config("dispatch.shell = 'sh'");
    assert_eq!(scratch.ok(&["run", "--shell", "false\necho $0"]), "sh\n");
    assert_eq!(scratch.ok(&["run", "--with-shell", "bash", "--shell", "echo $0"]), "bash\n");
    let steps = "steps:\n  - run: echo $0 >> shells\n  - { run: echo $0 >> shells, shell: sh }";
    scratch.write("flow.yaml", format!("shell: bash\n{steps}"));
    scratch.ok(&["run", "flow.yaml"]);
    assert_eq!(scratch.read("shells"), "bash\nsh\n");
}

#[test]
fn a_missing_or_malformed_shell_is_named() {
    let scratch = Scratch::with_config("dispatch.shell = '/no/bash'");
    scratch.run(&["run", "--shell", "true"]).exits(1);
    assert!(reason(&scratch, "1").contains("the shell `/no/bash` is not installed"));
    scratch.write("flow.yaml", "shell: bash {0}\nsteps: [run: 'true']");
    scratch.run(&["check", "flow.yaml"]).exits(2).notes("flow.yaml:1:8").notes("leave out");
    Scratch::with_config("dispatch.shell = ''").run(&["status"]).exits(2).notes("config.toml");
}

#[test]
fn a_plain_line_starts_no_shell_unless_bash_would_read_it_otherwise() {
    let scratch = Scratch::new();
    assert_eq!(scratch.ok(&["run", "--env", "SHLVL=7", "--shell", "printenv SHLVL"]), "7\n");
    scratch.write("start-up", "export SEEN=yes");
    assert_eq!(
        scratch.ok(&["run", "--env", "BASH_ENV=start-up", "--shell", "printenv SEEN"]),
        "yes\n"
    );
    scratch.run(&["run", "--shell", "no-such-program"]).exits(1).notes("command not found");
}

#[test]
fn a_batch_line_that_would_only_change_its_own_shell_is_refused() {
    let scratch = Scratch::new();
    for line in ["cd /srv", "export A=1", "MAILTO=\"a b\""] {
        scratch.write("batch", format!("A=1 true\ncd / && true\n{line}\ntrue\n"));
        scratch.run(&["add", "--batch", "batch"]).exits(2).notes("line 3");
    }
}
