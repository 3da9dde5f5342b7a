//! Files that name each other, their stored form, and the schema for editors.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::definition::{Action, Bindings, Body, Bundle, Compiled, Names, json_schema};

const EXAMPLE: &str = r#"
name: fix-lints
inputs:
  branch: { default: main }
output: steps.summary.output      # default: the last step's
steps:
  - id: find
    run: ./list-crates --json > "$DOGWATCH_OUTPUT"
  - id: fix
    map: steps.find.output        # an expression that gives a list; results keep its order
    max_parallel: 4
    on_failure: block             # or continue, cancel
    workflow: fix-one.yaml        # a map's body is any of run, prompt, workflow
    with: { crate: "{{ item }}" }
  - id: summary
    agent: team:dev
    prompt: "Summarise these fixes: {{ steps.fix.output }}"
  - id: sign-off
    gate: Merge these?
    on_reject: { goto: summary, max: 3 }   # the step sees the reason
  - id: merge
    run: git switch "$BRANCH" && ./merge-fixes
    env: { BRANCH: "{{ inputs.branch }}" }
"#;
const LEAF: &str = "steps: [run: a]";

#[test]
fn sources_in_memory_name_each_other_as_files_on_disk_do() {
    let main = "steps: [{id: a, workflow: ./leaf.yaml}, {id: b, workflow: ../up.yaml}]";
    let sources = [("flows/main.yaml", main), ("flows/leaf.yaml", LEAF), ("./up.yaml", LEAF)];
    let bundle = Bundle::from_sources(&sources, &Names::new());
    assert_eq!(bundle.map(drop).map_err(|problems| problems.to_string()), Ok(()));
}

#[test]
fn a_stored_bundle_is_the_sources_and_compiles_without_the_disk() {
    let nested = "inputs: {crate: {}}\nsteps: [run: a]";
    let bundle = load(&[("main.yaml", EXAMPLE), ("fix-one.yaml", nested)]).unwrap();

    let stored = serde_json::to_value(&bundle).unwrap();
    let compiled =
        serde_json::from_value::<Bundle>(stored.clone()).unwrap().compile(&Names::new()).unwrap();

    assert_eq!(stored["files"][0]["source"], EXAMPLE);
    assert_eq!(stored["files"][0]["links"], json!({"fix-one.yaml": 1}));
    assert_eq!(compiled.warnings(), []);
    assert_eq!(compiled.root().name, "fix-lints");
    let Body::Map { action: Action::Workflow { workflow, .. }, .. } =
        &compiled.root().steps[1].body
    else {
        panic!()
    };
    assert_eq!(compiled.workflow(*workflow).unwrap().name, "fix-one");
    let _: Box<dyn Send + Sync> = Box::<Compiled>::new(compiled);
}

#[test]
fn a_file_is_found_beside_the_one_that_names_it_and_is_read_once() {
    let bundle = load(&[
        ("main.yaml", "steps: [workflow: sub/a.yaml, workflow: ./leaf.yaml]"),
        ("sub/a.yaml", "steps: [workflow: leaf.yaml, workflow: ../leaf.yaml]"),
        ("leaf.yaml", "{name: outer, steps: [run: a]}"),
        ("sub/leaf.yaml", "{name: inner, steps: [run: a]}"),
    ]);

    let compiled = bundle.unwrap().compile(&Names::new()).unwrap();

    let called = |step: usize| match compiled.workflow(1).unwrap().steps[step].body {
        Body::Single(Action::Workflow { workflow, .. }) => {
            compiled.workflow(workflow).unwrap().name.as_str()
        }
        _ => panic!(),
    };
    assert_eq!([called(0), called(1)], ["inner", "outer"]);
    assert!(compiled.workflow(4).is_none());
}

#[test]
fn with_passes_what_is_not_text_as_it_is() {
    let compiled = load(&[
        (
            "main.yaml",
            "steps: [{workflow: a.yaml, with: {a: 1, b: '1', c: [no, {d: true}], d: , e: '{{ [1] }}'}}]",
        ),
        ("a.yaml", "{inputs: {a: {}, b: {}, c: {}, d: {}, e: {}}, steps: [run: a]}"),
    ]);
    let compiled = compiled.unwrap().compile(&Names::new()).unwrap();
    let Body::Single(Action::Workflow { with, .. }) = &compiled.root().steps[0].body else {
        panic!()
    };
    let values: Value =
        with.values().map(|value| value.value(&Bindings::new([])).unwrap()).collect();
    assert_eq!(values, json!([1, "1", ["no", {"d": true}], null, [1]]));
}

#[test]
fn faults_between_files_are_reported_where_they_stand() {
    let takes_branch = "inputs: {branch: {}, tag: {default: a}}\nsteps: [run: a]";
    for (main, nested, expected) in [
        ("workflow: b.yaml", LEAF, "main.yaml:2:13: cannot read `b.yaml`: No such file"),
        ("workflow: .", LEAF, "main.yaml:2:13: cannot read `.`: Is a directory"),
        ("workflow: a.yaml", "steps: [rnu: a]", "a.yaml:1:9: unknown key `rnu`"),
        ("workflow: a.yaml", takes_branch, "main.yaml:2:13: `a.yaml` requires the input `branch`"),
        (
            "{workflow: a.yaml, with: {branch: a, tga: b}}",
            takes_branch,
            "main.yaml:2:40: `a.yaml` has no input `tga`; did you mean `tag`?",
        ),
        ("workflow: main.yaml", LEAF, "main.yaml:2:13: a cycle of files: main.yaml -> main.yaml\n"),
        (
            "workflow: a.yaml",
            "steps: [workflow: ./main.yaml]",
            "a.yaml:1:19: a cycle of files: main.yaml -> a.yaml -> main.yaml\n",
        ),
    ] {
        let shown =
            load(&[("main.yaml", &*format!("steps:\n- {main}")), ("a.yaml", nested)]).unwrap_err();
        assert!(shown.starts_with(expected) && shown.lines().count() == 3, "{shown}");
    }
}

#[test]
fn a_file_that_is_not_small_utf8_text_is_refused_with_the_cause() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let padded =
        |size: usize| format!("{LEAF}\n{}", "#".repeat(size - LEAF.len() - 1)).into_bytes();
    for (bytes, expected) in [
        (utf16(&format!("\u{feff}{LEAF}")), "UTF-16"),
        (utf16(LEAF), "UTF-16"),
        (b"steps:\n- run: caf\xe9".to_vec(), "line 2 is not UTF-8"),
        (padded((1 << 20) + 1), "larger than 1 MiB"),
    ] {
        let shown = load(&[("main.yaml", bytes)]).unwrap_err();
        assert!(shown.starts_with("main.yaml:") && shown.contains(expected), "{shown}");
    }
    load(&[("main.yaml", padded(1 << 20))]).unwrap();
}

#[test]
fn thirty_two_files_nest_and_thirty_three_do_not_whatever_the_diamonds() {
    // Each level names both files of the next, so there are 2^31 ways down.
    let ladder = |levels: usize| {
        let level = |n: usize| match n == levels {
            true => LEAF.to_owned(),
            false => format!("steps: [workflow: a{0}, workflow: b{0}]", n + 1),
        };
        Vec::from_iter(
            (1..=levels).flat_map(|n| [(format!("a{n}"), level(n)), (format!("b{n}"), level(n))]),
        )
    };
    load(&ladder(32)).unwrap();
    assert!(load(&ladder(33)).unwrap_err().contains("nest deeper here than the limit of 32"));

    // The short way to a file is taken first, and must not hide the long one.
    let mut files = ladder(32);
    files.insert(0, ("main".to_owned(), "steps: [workflow: a20, workflow: a1]".to_owned()));
    assert!(load(&files).unwrap_err().contains("nest deeper here than the limit of 32"));
}

#[test]
fn a_bundle_is_bounded_as_a_whole() {
    for (count, padding, expected) in
        [(1_000, 0, "at most 1000 files"), (9, 1_000_000, "at most 8 MiB together")]
    {
        let calls: String = (0..count).map(|n| format!("- workflow: f{n}\n")).collect();
        let mut files = vec![("main".to_owned(), format!("steps:\n{calls}"))];
        files.extend(
            (0..count).map(|n| (format!("f{n}"), format!("{LEAF} #{}", " ".repeat(padding)))),
        );
        assert!(load(&files).unwrap_err().contains(expected));
    }
}

#[test]
fn a_bundle_from_elsewhere_is_not_trusted() {
    let calling = |links| json!([{"name": "a", "source": "steps: [workflow: b]", "links": links}]);
    for (files, expected) in [
        (json!([]), "holds no file"),
        (calling(json!({})), "cannot read `b`: it is not in the bundle"),
        (calling(json!({"b": 7})), "cannot read `b`: it is not in the bundle"),
        (calling(json!({"b": 0})), "a cycle of files: a -> a"),
        (json!(vec![json!({"name": "a", "source": LEAF}); 1_001]), "at most 1000 files"),
    ] {
        let bundle: Bundle = serde_json::from_value(json!({"files": files})).unwrap();
        let shown = bundle.compile(&Names::new()).unwrap_err().to_string();
        assert!(shown.contains(expected), "{shown}");
    }
}

#[test]
fn the_published_schema_is_the_generated_one() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/workflow.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, format!("{:#}\n", json_schema())).unwrap();
    }
    let published: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(published == json_schema(), "the schema is stale; run this test with UPDATE_SCHEMA=1");
}

#[test]
fn the_schema_accepts_the_example_and_refuses_wrong_shapes() {
    let schema = jsonschema::validator_for(&json_schema()).unwrap();
    for (source, valid) in [
        (EXAMPLE, true),
        (
            "{x-a: 1, inputs: {a: }, steps: [{id: 1, run: true, needs: [], env: {A: 1}, stuck_after: off}]}",
            true,
        ),
        ("steps: []", false),
        ("steps: [{run: a, retrys: 1}]", false),
        ("steps: [{run: a, gate: b}]", false),
        ("steps: [{prompt: a}]", false),
        ("steps: [{run: a, on_failure: shrug}]", false),
    ] {
        assert_eq!(schema.is_valid(&as_json(source)), valid, "{source}");
    }
}

/// Reads YAML as data, by making it an input's default.
fn as_json(yaml: &str) -> Value {
    let source = format!("{LEAF}\ninputs:\n a:\n  default:\n   {}", yaml.replace('\n', "\n   "));
    let compiled = Bundle::from_source("data.yaml", source).compile(&Names::new()).unwrap();
    compiled.root().inputs[0].default.clone().unwrap()
}

/// Loads the first of these files from a folder that is gone afterwards.
fn load(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Result<Bundle, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    let loaded = Bundle::load(folder.path().join(&files[0].0), &Names::new());
    loaded.map_err(|problems| problems.to_string().replace(&prefix, ""))
}
