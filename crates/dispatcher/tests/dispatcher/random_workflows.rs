//! Random trees of workflows, with random failures, reviews and orders of finishing.
//!
//! Every command is named by its path in the tree, and succeeds with that name as its output.

use std::collections::{BTreeMap, BTreeSet};

use dispatch_state::{Filter, Kind, Reason, Snapshot, Status, Task, View};
use dispatcher::Cause;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::dispatching;
use crate::flows::{Flow, Started, failed, workflow};

/// More turns than the largest tree needs, so that a workflow that never ends is a failure.
const MAX_TURNS: usize = 5000;

#[derive(Clone, Debug)]
struct Step {
    body: Body,
    /// A bit for each earlier step that it needs.
    needs: u8,
    on_failure: &'static str,
    skipped: bool,
}

#[derive(Clone, Debug)]
enum Body {
    Run,
    Gate { rewinds: bool },
    Nested(Vec<Step>),
    Map { items: usize, max_parallel: u32, nested: Option<Vec<Step>> },
}

fn steps(depth: u32) -> BoxedStrategy<Vec<Step>> {
    let map = |nested: BoxedStrategy<_>| {
        (0..4usize, 1..4u32, nested).prop_map(|(items, max_parallel, nested)| Body::Map {
            items,
            max_parallel,
            nested,
        })
    };
    let leaf = prop_oneof![3 => Just(Body::Run), 1 => any::<bool>().prop_map(|rewinds| Body::Gate { rewinds }), 1 => map(Just(None).boxed())];
    let body = match depth {
        0 => leaf.boxed(),
        _ => prop_oneof![3 => leaf, 1 => steps(depth - 1).prop_map(Body::Nested), 1 => map(steps(depth - 1).prop_map(Some).boxed())].boxed(),
    };
    let on_failure = prop_oneof![4 => Just("block"), 2 => Just("continue"), 1 => Just("cancel")];
    let step = (body, any::<u8>(), on_failure, prop::bool::weighted(0.1));
    prop::collection::vec(
        step.prop_map(|(body, needs, on_failure, skipped)| Step {
            body,
            needs,
            on_failure,
            skipped,
        }),
        1..4,
    )
    .boxed()
}

/// Adds the file for these steps, as JSON, which is YAML too. Gives its name.
fn write_file(steps: &[Step], files: &mut Vec<(String, String)>) -> String {
    let (place, name) = (files.len(), format!("{}.yaml", files.len()));
    files.push((name.clone(), String::new()));
    let written = steps.iter().enumerate().map(|(index, step)| {
        let needs: Vec<_> = (0..index)
            .filter(|earlier| step.needs >> earlier & 1 == 1)
            .map(|earlier| format!("s{earlier}"))
            .collect();
        let path = format!("{{{{ inputs.at }}}}/s{index}");
        let mut action = |nested: Option<&Vec<Step>>, path: String| match nested {
            Some(steps) => json!({"workflow": write_file(steps, files), "with": {"at": path}}),
            None => json!({"run": "do", "env": {"X": path}}),
        };
        let mut yaml = match &step.body {
            Body::Run => action(None, path),
            Body::Nested(steps) => action(Some(steps), path),
            Body::Gate { rewinds: true } if !needs.is_empty() => {
                json!({"gate": "?", "on_reject": {"goto": needs[0], "max": 1}})
            }
            Body::Gate { .. } => json!({"gate": "?"}),
            Body::Map { items, max_parallel, nested } => {
                let mut yaml = action(nested.as_ref(), path + "[{{ item }}]");
                (yaml["map"], yaml["max_parallel"]) =
                    (json!((0..*items).collect::<Vec<_>>()), json!(max_parallel));
                yaml
            }
        };
        (yaml["id"], yaml["needs"], yaml["on_failure"]) =
            (json!(format!("s{index}")), json!(needs), json!(step.on_failure));
        yaml["if"] = json!(!step.skipped);
        yaml
    });
    let written: Vec<_> = written.collect();
    files[place].1 = json!({"inputs": {"at": {"default": ""}}, "steps": written}).to_string();
    name
}

/// A task's path, as its commands name it.
fn path(view: &impl View, task: &Task) -> String {
    let (Some(parent), Some(step)) = (task.parent, &task.step) else { return String::new() };
    let above = path(view, &view.task(parent).unwrap());
    step.item.map_or_else(|| format!("{above}/{}", step.name), |item| format!("{above}[{item}]"))
}

/// Plays the workflow by the dice until it ends, or needs a person and the dice say to leave it.
async fn play(flow: &mut Flow, mut dice: impl Iterator<Item = u8>) {
    let mut roll = |sides: usize| usize::from(dice.next().unwrap_or(1)) % sides;
    let mut running: BTreeMap<_, Started> = BTreeMap::new();
    let mut finished = BTreeSet::new();
    for _ in 0..MAX_TURNS {
        // What the watchdog settles, the planner takes up in a later section.
        let is_planned = |view: &Snapshot| {
            view.lanes().unwrap().is_empty() || !view.live_runs(None).unwrap().is_empty()
        };
        flow.rig.until(|view| !view.has_joins().unwrap() && is_planned(view)).await;
        let view = flow.rig.view();
        let is_working = |run| view.run(run).unwrap().end.is_none();
        let live = view.live_runs(None).unwrap();
        if live.iter().any(|run| is_working(*run) && !running.contains_key(run)) {
            let step = flow.next().await;
            assert!(!finished.contains(&step.name), "{} ran again, and was not rewound", step.name);
            running.insert(step.run.id, step);
            continue;
        }
        if let Some(dying) = live.iter().find(|run| !is_working(**run)) {
            flow.rig.until(|view| view.run(*dying).unwrap().dead).await;
            continue;
        }
        running.retain(|run, _| live.contains(run));
        let gates = view.tasks(&Filter::new().statuses(&[Status::Review])).unwrap();
        if !gates.is_empty() && (live.is_empty() || roll(2) == 0) {
            let gate = &gates[roll(gates.len())];
            if roll(3) == 0 {
                flow.dispatcher.reject(gate.id, "no").await.unwrap();
                let file = path(&view, &view.task(gate.parent.unwrap()).unwrap()) + "/";
                finished.retain(|name: &String| !name["do".len()..].starts_with(&file));
            } else {
                flow.dispatcher.approve(gate.id).await.unwrap();
            }
        } else if !live.is_empty() {
            let step = &running[&live[roll(live.len())]];
            let succeeds = roll(6) != 0;
            flow.end(step, if succeeds { Ok(step.name.clone().into()) } else { failed() });
            flow.rig.until(|view| view.run(step.run.id).unwrap().dead).await;
            finished.extend(succeeds.then(|| step.name.clone()));
        } else if flow.status() == Status::Done || roll(3) == 0 {
            return;
        } else {
            assert_eq!(flow.dispatcher.retry(flow.root).await.unwrap().refused, []);
        }
    }
    panic!("the workflow never came to rest");
}

async fn check_the_end(flow: &Flow) {
    let view = flow.rig.view();
    assert!(matches!(
        flow.rest().await.cause,
        Cause::Ended { .. } | Cause::Blocked(Reason::StepFailed { .. })
    ));
    assert_eq!(
        view.counts().open(),
        view.counts().of(Status::Blocked),
        "nothing waits without a cause"
    );
    for map in view.tasks(&Filter::new().statuses(&[Status::Done])).unwrap() {
        let items = view.tasks(&Filter::new().parent(map.id)).unwrap();
        if items.first().is_none_or(|item| {
            item.kind != Kind::Command || item.step.as_ref().unwrap().item.is_none()
        }) {
            continue;
        }
        let result = |item: &Task| {
            if item.status == Status::Done {
                json!(format!("do{}", path(&view, item)))
            } else {
                Value::Null
            }
        };
        let output: Value =
            serde_json::from_str(view.output(map.id).unwrap().unwrap().as_str()).unwrap();
        assert_eq!(output, items.iter().map(result).collect::<Value>());
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, max_shrink_time: 20_000, ..Config::with_cases(96) })]

    #[test]
    fn workflow_ends_or_names_its_cause_repeats_nothing_unless_rewound_and_keeps_map_order(
        tree in steps(2),
        dice in prop::collection::vec(any::<u8>(), 0..200),
        slots in 1..4u32,
    ) {
        let mut files = Vec::new();
        write_file(&tree, &mut files);
        let files: Vec<_> = files.iter().map(|(name, source)| (name.as_str(), source.as_str())).collect();
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let mut flow = Flow::on(dispatching(slots), workflow(&files)).await;
            play(&mut flow, dice.into_iter()).await;
            check_the_end(&flow).await;
        });
    }
}
