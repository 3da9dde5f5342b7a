//! What one workflow file means, and how each fault in it is reported.

use std::time::Duration;

use dispatch_state::{OnLost, StuckAfter};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::definition::{Action, Bindings, Body, Bundle, Compiled, Names, OnFailure, Problems};

#[test]
fn each_fault_is_reported_where_it_stands() {
    for (source, expected) in [
        // The file as a whole.
        ("", "1:1: the file is empty"),
        ("# nothing yet\n", "1:1: the file is empty"),
        ("- run: a", "1:1: a workflow must be a mapping"),
        ("name: a", "1:1: a workflow needs `steps`"),
        ("step:\n- run: a", "1:1: unknown key `step`; did you mean `steps`?"),
        ("steps: []", "1:8: a workflow needs at least one step"),
        ("steps:\n  a: {run: a}", "2:3: `steps` must be a list"),
        ("steps:\n- make", "2:3: a step must be a mapping"),
        ("steps: [run: a]\n---\nsteps: [run: b]", "3:1: a second YAML document"),
        ("steps:\n\t- run: a", "2:2: bad YAML: tabs"),
        ("steps:\n- run: echo a: b", "2:14: bad YAML…put all of it in quotes"),
        ("steps:\n- run: *gone", "2:8: bad YAML"),
        ("steps: &a [*a]", "1:12: this alias is inside its own anchor"),
        ("steps:\n- run: a\n  run: b", "3:3: duplicate key `run`"),
        ("steps:\n- run: ! grep a b", "2:8: YAML takes a leading `!` as a tag"),
        (
            "steps:\n- gate: {{ inputs.a }}",
            "2:9: a value that starts with `{{` must be put in quotes",
        ),
        (
            "steps:\n- gate: {{ inputs.a }} now",
            "a value that starts with `{{` must be put in quotes",
        ),
        ("inputs: {a: main}\nsteps: [run: a]", "1:13: an input must be `{ default: VALUE }`"),
        ("inputs: {a: {defualt: 1}}\nsteps: [run: a]", "1:14: …did you mean `default`?"),
        ("inputs: {a b: {}}\nsteps: [run: a]", "1:10: bad input name `a b`"),
        // A step's shape.
        ("steps:\n- id: a", "2:3: step `a` does nothing"),
        ("steps:\n- rnu: a", "2:3: unknown key `rnu`; did you mean `run`?"),
        ("steps:\n- Run: a", "2:3: unknown key `Run`; did you mean `run`?"),
        ("steps:\n- command: a", "2:3: unknown key `command`; did you mean `run`?"),
        ("steps:\n- run:", "2:3: `run` must be text, but is empty"),
        ("steps:\n- run: [ -f a ]", "2:8: `run` must be text, not a list"),
        ("steps:\n- run: \"a\\0\"", "2:8: `run` must be text without a NUL"),
        ("steps:\n- gate: a\n  run: b", "3:3: step `step-1` has both `gate` and `run`"),
        ("steps:\n- prompt: a", "2:3: a `prompt` needs an `agent`"),
        ("steps:\n- run: a\n  agent: fixer", "3:3: `agent` belongs to a step that has `prompt`"),
        (
            "steps:\n- run: a\n  max_parallel: 2",
            "3:3: `max_parallel` belongs to a step that has `map`",
        ),
        (
            "steps:\n- map: [1]\n  gate: a",
            "3:3: a map's body is `run`, `prompt`, `workflow` or `handler`",
        ),
        ("steps:\n- {id: a.b, run: a}", "2:8: bad id `a.b`"),
        ("steps:\n- {id: a, run: a}\n- {id: a, run: b}", "3:8: duplicate id `a`; step 1 has it"),
        // Options.
        ("steps:\n- run: a\n  timeout: 30", "3:12: `timeout` must be a duration such as"),
        ("steps:\n- run: a\n  timeout: 30M", "3:12: `timeout` must be a duration such as"),
        ("steps:\n- run: a\n  timeout: 0s", "3:12: `timeout` must be longer than zero"),
        ("steps:\n- run: a\n  timeout: 99y", "3:12: `timeout` must be at most 3650 days"),
        ("steps:\n- run: a\n  stuck_after: soon", "3:16: …or `off`, not `soon`"),
        ("steps:\n- run: a\n  retries: -1", "3:12: `retries` must be a whole number from 0"),
        ("steps:\n- run: a\n  map: [1]\n  max_parallel: 0", "4:17: …a whole number from 1"),
        ("steps:\n- run: a\n  on_failure: contineu", "3:15: …did you mean `continue`?"),
        ("steps:\n- run: a\n  on_lost: panic", "3:12: …expected `retry`, `block`"),
        ("steps:\n- run: a\n  env: {A=B: c}", "3:9: bad variable name `A=B`"),
        ("steps:\n- run: a\n  env: {1A: c}", "3:9: bad variable name `1A`"),
        ("steps:\n- run: a\n  env: {A: [b]}", "3:12: `A` must be text, not a list"),
        ("steps:\n- run: a\n  env: [A=b]", "3:8: `env` must be a mapping"),
        (
            "steps:\n- run: a\n  output_schema: a.json",
            "3:18: `output_schema` must be a JSON Schema",
        ),
        ("steps:\n- run: a\n  output_schema: {type: strnig}", "3:25: bad `output_schema`"),
        ("steps:\n- run: a\n  output_schema: {$ref: other.json}", "3:18: bad `output_schema`"),
        // Names from the config.
        ("steps:\n- prompt: a\n  agent: fixr", "3:10: unknown agent `fixr`; did you mean `fixer`?"),
        ("steps:\n- prompt: a\n  agent: team:dve", "3:10: unknown team `dve`; did you mean `dev`?"),
        (
            "steps:\n- prompt: a\n  agent: dev",
            "3:10: unknown agent `dev`; did you mean `team:dev`?",
        ),
        ("steps:\n- run: a\n  pool: tape", "3:9: unknown pool `tape`; expected `gpu`"),
        // Order.
        (
            "steps:\n- {id: build, run: a}\n- {run: a, needs: [biuld]}",
            "3:20: unknown step `biuld`; did you mean `build`?",
        ),
        ("steps:\n- run: a\n  needs:", "3:3: `needs` must be a list of steps (`[]` for none)"),
        ("steps:\n- {id: a, run: a, needs: a}", "2:26: a cycle of steps…: a -> a"),
        (
            "steps:\n- {id: a, run: a, needs: c}\n- {id: b, run: a}\n- {id: c, run: a}",
            "2:26: a cycle of steps…: a -> c -> b -> a (a step without `needs`",
        ),
        (
            "steps:\n- {id: a, gate: a, on_reject: {goto: a}}",
            "2:38: `goto` must be a step that this gate needs",
        ),
        (
            "steps:\n- {id: a, run: a}\n- {gate: a, needs: [], on_reject: {goto: a}}",
            "3:42: `goto` must be a step that this gate needs",
        ),
        ("steps:\n- {gate: a, on_reject: {max: 1}}", "2:13: `on_reject` needs `goto`"),
        // References.
        (
            "steps:\n- {id: my-step, run: a}\n- gate: a {{ steps.my-stpe.output }}",
            "3:20: …did you mean `my-step`?",
        ),
        (
            "steps:\n- {id: a, run: a}\n- gate: |\n    b\n    b {{ steps.b.output }}",
            "5:16: unknown step `b`",
        ),
        (
            "steps:\n- {id: a, run: a}\n- {run: a, if: steps.a.outputs}",
            "3:24: …did you mean `output`?",
        ),
        (
            "steps:\n- {id: a, run: a}\n- {run: a, needs: [], if: steps.a.output}",
            "3:33: …add it to this step's `needs`",
        ),
        (
            "steps:\n- {run: a, if: steps.b.output}\n- {id: b, run: a}",
            "2:22: step `b` runs after this one",
        ),
        ("steps:\n- {id: a, run: a, if: steps.a.output}", "2:29: step `a` cannot refer to itself"),
        ("steps:\n- run: a\n  if: steps[1]", "3:7: name the step"),
        ("output: steps['b'].output\nsteps: [run: a]", "1:16: unknown step `b`"),
        (
            "inputs: {branch: {}}\nsteps:\n- gate: é {{ inputs.brnach }}",
            "3:21: …did you mean `branch`?",
        ),
        (
            "inputs: {n: {}}\nsteps:\n- gate: a {{ inputs.n-1 }}",
            "3:21: …to subtract, put spaces around `-`",
        ),
        ("steps:\n- gate: a {{ input.n }}", "2:14: unknown name `input`; did you mean `inputs`?"),
        ("steps:\n- gate: a {{ item }}", "2:14: `item` and `index` exist only inside a map"),
        ("steps:\n- gate: a {{ item[1:] }}", "2:14: `item` and `index` exist only inside a map"),
        (
            "steps:\n- {run: a, map: [1], if: item}",
            "2:26: `item` and `index` exist only inside a map",
        ),
        (
            "steps:\n- gate: a {% for item in [] %}{% endfor %}{{ item }}",
            "2:46: `item` and `index` exist",
        ),
        ("output: rejection\nsteps: [run: a]", "1:9: `rejection` exists only in a step"),
        // Templates.
        ("steps:\n- gate: a {{ 1 + }}", "2:18: bad template or expression"),
        ("steps:\n- gate: a ${#list}", "{% raw %}"),
        ("steps:\n- run: a\n  if: 1 && 2", "3:9: …`and`, `or` and `not`"),
        ("steps:\n- run: a\n  if: '{{ 1 }} == 1'", "3:7: this must be one expression"),
        (
            "steps:\n- gate: a {{ 1 | lenght }}",
            "2:18: unknown filter `lenght`; did you mean `length`?",
        ),
        ("steps:\n- gate: a {{ 1 is done }}", "2:19: unknown test `done`"),
        (
            "steps:\n- gate: a {{ 'a'.upper() }}",
            "2:18: values have no methods; use a filter, as in `| upper`",
        ),
        (
            "inputs: {a: {}}\nsteps:\n- gate: a {{ inputs.a.my-key }}",
            "3:26: …is written `['my-key']`",
        ),
        ("steps:\n- gate: a {% include 'b' %}", "bad template or expression"),
        ("steps:\n- gate: a {% set a = 1, 2 %}", "put brackets around the whole list"),
    ] {
        let problems = compile(source).err().unwrap_or_else(|| panic!("accepted: {source}"));
        assert_one(source, &problems.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn what_is_legal_but_surprising_gets_a_warning() {
    for (source, expected) in [
        ("steps:\n- run: echo {{ inputs.a }}", "2:13: warning: …only through `env`"),
        ("steps:\n- run: a\n  check: test {{item}}", "3:15: warning: …only through `env`"),
        ("steps:\n- run: a\n  cwd: a/{{ index }}", "3:10: warning: …is left as text"),
        ("steps:\n- run: a\n  map: ['{{ inputs.a }}']", "3:10: warning: …this is data"),
        ("steps:\n- gate: a\n  check: b", "3:3: warning: a gate runs nothing, so `check` has"),
        ("steps:\n- gate: ${{ 1 }}", "2:9: warning: the `$` stays"),
        (
            "inputs: {a: {default: 1.10}}\nsteps: [run: a]",
            "1:23: warning: `1.10` is read as the number 1.1",
        ),
    ] {
        let compiled = compile(source).unwrap();
        assert_one(
            source,
            &compiled.warnings().iter().map(ToString::to_string).collect::<Vec<_>>(),
            expected,
        );
    }
    let docker = "steps:\n- run: docker inspect -f '{{.Id}} {{ index .Args 0 }}' a";
    assert_eq!(compile(docker).unwrap().warnings(), []);
}

#[test]
fn every_problem_is_shown_in_order_with_its_line_and_a_caret() {
    let source = "steps:\n  - run: a\n    timeout: soon\n    retrys: 2\n";
    let expected = "\
flow.yaml:3:14: `timeout` must be a duration such as `500ms`, `1.5s`, `30m` or `2h`, not `soon`
  3 |     timeout: soon
    |              ^
flow.yaml:4:5: unknown key `retrys`; did you mean `retries`?
  4 |     retrys: 2
    |     ^";
    for saved in as_users_save(source) {
        assert_eq!(compile(&saved).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_report_is_short_and_carries_no_terminal_escape() {
    let long = "x".repeat(500);
    for source in [
        "steps: [run: a]\n\"\\e[2J\\u202e\\n\": 1".to_owned(),
        "steps: [run: a]\nbad: '\x1b]0;title\x07'".to_owned(),
        "steps: [{run: a, output_schema: {type: \"\\e[2J\"}}]".to_owned(),
        format!("{{name: {long}, {long}: 1, steps: [run: {long}]}}"),
    ] {
        let shown = compile(&source).unwrap_err().to_string();
        assert!(!shown.contains(['\x1b', '\x07', '\u{202e}']), "{shown:?}");
        assert!(shown.lines().count() == 3 && shown.len() < 700, "{shown}");
    }
    let many = compile(&format!("steps:\n{}", "- oops: 1\n".repeat(5_000))).unwrap_err();
    assert_eq!(many.iter().count(), 100);
    assert!(many.to_string().ends_with("stopped after 100 errors"));
}

#[test]
fn each_key_reaches_the_step_however_the_file_was_saved() {
    let source = "\
x-patient: &patient {retries: 2, timeout: 1.5s, on_lost: Block}
output: steps.2.output
inputs:
  who: {description: A name}
steps:
  - id: 2
    run: true
    needs: [no]
    <<: *patient
    retries: 5
  - id: no
    needs: []
    run: |
      echo {{.Id}}
      echo $(date)
    stuck_after: off
    on_failure: continue
    cwd: sub
    pool: gpu
    check: false
    env: {A: 1.10, B: on, C: True, D: , E: 007, F: ~, G: \"a\\n\"}
  - map: [a, 1, no, 0x1f, '2', !!str 3, 99999999999999999999]
    max_parallel: 3
    stuck_after: 1h 30m
    agent: team:dev
    prompt: '{{ item }} {{ inputs.who }} {{ steps.no.status }}'
  - gate: Go?
    on_reject: {goto: no}
---
";
    for saved in as_users_save(source) {
        let compiled = compile(&saved).unwrap();
        let workflow = compiled.root();
        let bindings = Bindings::new([]);
        let [first, second, map, gate] = &workflow.steps[..] else { panic!() };
        assert_eq!(workflow.name, "flow");
        assert_eq!(workflow.output_references.steps, [0].into());
        let outline: Vec<_> = workflow.steps.iter().map(|step| (&step.id, &step.needs)).collect();
        assert_eq!(
            json!(outline),
            json!([["2", [1]], ["no", []], ["step-3", [1]], ["step-4", [2]]])
        );
        assert!(workflow.is_upstream(1, 3) && !workflow.is_upstream(0, 3));

        assert!(matches!(&first.body, Body::Single(Action::Run(line)) if line == "true"));
        assert_eq!((first.retries, first.timeout), (Some(5), Some(Duration::from_millis(1_500))));
        assert_eq!((first.on_lost, first.on_failure), (Some(OnLost::Block), OnFailure::Block));

        assert!(
            matches!(&second.body, Body::Single(Action::Run(line)) if line == "echo {{.Id}}\necho $(date)\n")
        );
        assert_eq!((second.stuck_after, second.on_failure), (StuckAfter::Off, OnFailure::Continue));
        assert_eq!(
            json!([second.spec.cwd, second.pool, second.spec.check]),
            json!(["sub", "gpu", "false"])
        );
        let env: Vec<_> =
            second.env.values().map(|value| value.render(&bindings).unwrap()).collect();
        assert_eq!(env, ["1.10", "on", "True", "", "007", "~", "a\n"]);

        let Body::Map { items, max_parallel: Some(3), action: Action::Prompt { .. } } = &map.body
        else {
            panic!()
        };
        assert_eq!(
            items.evaluate(&bindings),
            Ok(json!(["a", 1, "no", 31, "2", "3", "99999999999999999999"]))
        );
        assert_eq!(map.stuck_after, StuckAfter::After(Duration::from_secs(5_400)));
        assert_eq!(json!((&map.references.steps, &map.references.inputs)), json!([[1], ["who"]]));

        assert!(
            matches!(gate.body, Body::Gate { on_reject: Some(rewind), .. } if (rewind.goto, rewind.max) == (1, 3))
        );
    }
}

#[test]
fn inputs_take_defaults_and_the_type_of_their_default() {
    let compiled = compile("{inputs: {name: , n: {default: 1}, go: {default: true}, all: {default: []}}, steps: [run: a]}").unwrap();
    for (given, expected) in [
        (json!({"name": "7"}), Ok(json!({"name": "7", "n": 1, "go": true, "all": []}))),
        (
            json!({"name": [1], "n": "2", "go": "False", "all": "[3]"}),
            Ok(json!({"name": [1], "n": 2, "go": false, "all": [3]})),
        ),
        (
            json!({"name": null, "n": "1.10"}),
            Ok(json!({"name": null, "n": "1.10", "go": true, "all": []})),
        ),
        (json!({}), Err("no value was given for the required input `name`")),
        (json!({"nmae": 1}), Err("unknown input `nmae`; did you mean `name`?")),
        (json!({"name": 1, "go": "no"}), Err("input `go` is `true` or `false`, not `no`")),
    ] {
        let bound = compiled.root().bind_inputs(given.as_object().unwrap().clone());
        assert_eq!(
            bound.map(Value::Object).map_err(|error| error.to_string()),
            expected.map_err(str::to_owned)
        );
    }
}

#[test]
fn an_output_off_its_schema_is_told_where() {
    let source = "
steps:
- run: a
  output_schema: {required: [files], properties: {files: {items: {type: string, pattern: '^src/'}}}}
- run: a
  output_schema: {$ref: '#', type: array}
";
    let compiled = compile(source).unwrap();
    let check = |step: usize, output| {
        compiled.root().steps[step].output_schema.as_ref().unwrap().check(&output)
    };
    assert_eq!(check(0, json!({"files": ["src/a"]})), Ok(()));
    assert_eq!(check(0, json!({})).unwrap_err(), "\"files\" is a required property");
    assert!(
        check(0, json!({"files": ["src/a", 1]})).unwrap_err().starts_with("at /files/1: 1 is not")
    );
    assert!(check(0, json!({"files": vec!["x".repeat(1_000); 100]})).unwrap_err().len() < 500);
    assert!(check(1, json!(1)).is_err());
}

#[test]
fn yaml_past_a_limit_is_refused_without_being_expanded() {
    let tower = |base: &str, floors: usize, shape: &str| {
        let floor =
            |n: usize| format!("x-{}: &a{0} {}\n", n + 1, shape.replace('@', &format!("*a{n}")));
        format!("x-0: &a0 {base}\n{}steps: [run: a]", String::from_iter((0..floors).map(floor)))
    };
    for (source, expected) in [
        (tower("a", 60, "[@, @, @, @]"), "passes the limit of 1 million nodes"),
        (tower("{a: b}", 60, "{<<: [@, @, @]}"), "passes the limit of 1 million nodes"),
        (tower(&"a".repeat(100_000), 9, "[@, @, @]"), "passes the limit of 16 MiB"),
        (tower("a", 500, "[@]"), "nest deeper than the limit of 100"),
        (
            format!("x-a: {}{}", "[".repeat(200), "]".repeat(200)),
            "nest deeper than the limit of 100",
        ),
        ("[".repeat(100_000), "bad YAML"),
        (format!("steps:\n{}", "- run: a\n".repeat(10_001)), "at most 10000 steps"),
        (format!("steps: [run: a]\n#{}", " ".repeat(1 << 20)), "larger than 1 MiB"),
    ] {
        let shown = compile(&source).unwrap_err().to_string();
        assert!(shown.contains(expected), "{expected}: {shown}");
    }
    compile(&tower("a", 8, "[@, @, @, @]")).unwrap();
    let longest = compile(&format!("steps:\n{}", "- run: a\n".repeat(10_000))).unwrap();
    assert!(longest.root().is_upstream(0, 9_999));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_compiles_or_points_at_a_line(
        damage in prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, "[-{}%#&*!|:'\"\\[\\]\\\\.,~ \n\ré語1a]{0,3}"), 1..4),
    ) {
        let mut source: Vec<char> = "inputs: {é-1: {}}\nsteps:\n- {id: a-1, run: &x a, check: *x}\n- gate: >\n    \
            {% for i in [1, 2] * 2 %}{{ steps.a-1.output ~ inputs.é-1 }}{% endfor %}\n  if: ' steps[\"a-1\"].status'\n"
            .chars()
            .collect();
        for (at, cut, added) in damage {
            let at = at.index(source.len() - cut);
            source.splice(at..at + cut, added.chars());
        }
        if let Err(problems) = compile(&String::from_iter(source)) {
            prop_assert!(problems.iter().next().is_some_and(|problem| problem.line > 0));
        }
    }
}

fn compile(source: &str) -> Result<Compiled, Problems> {
    let names = Names::new().agents(["fixer"]).teams(["dev"]).pools(["gpu"]);
    Bundle::from_source("flow.yaml", source).compile(&names)
}

fn as_users_save(source: &str) -> [String; 4] {
    let windows = source.replace('\n', "\r\n");
    [source.to_owned(), format!("\u{feff}{windows}"), windows, source.replace('\n', "\r")]
}

/// In `expected`, `…` stands for any text.
#[track_caller]
fn assert_one(source: &str, shown: &[String], expected: &str) {
    let fits = |problem: &String| expected.split('…').all(|part| problem.contains(part));
    assert!(
        matches!(shown, [only] if fits(only)),
        "{source}\nexpected {expected}\n{}",
        shown.join("\n")
    );
}
