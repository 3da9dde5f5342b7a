//! Steps, maps, gates and their joins.

use std::time::Duration;

use dispatch_state::{
    Claim, Kind, Lane, NewTask, Reason, Refusal, RunEnd, StateError, Status, Step, View,
};
use dispatcher::{AgentLimits, DispatchError};
use recovery::testing::{AGES, Rig};
use recovery::{Because, Policy, Verdict};
use runtime::Probe;
use serde_json::json;
use topology::Workflows;
use topology::definition::Names;
use watchdog::Watchdog;

use crate::flows::{Flow, failed, workflow};
use crate::{dispatching, settings, start};

const LEAF: (&str, &str) =
    ("leaf.yaml", "{inputs: {x: }, steps: [{id: leaf, run: leaf, env: {X: '{{ inputs.x }}'}}]}");

fn map_with(on_failure: &str) -> String {
    format!(
        "steps:
           - {{id: each, map: [a, b, c], max_parallel: 1, on_failure: {on_failure}, run: do-, env: {{X: '{{{{ item }}}}'}}}}
           - {{id: after, run: after, env: {{X: '{{{{ steps.each.output }}}}'}}}}"
    )
}

#[tokio::test]
async fn steps_run_in_order_and_pass_data_on_as_text() {
    let source = "
        inputs: {who: }
        output: steps.second.output
        steps:
          - {id: first, run: 'echo {{ inputs.who }}', env: {WHO: '{{ inputs.who }}'}}
          - {id: never, if: steps.first.output.again, run: never}
          - {id: second, run: second, env: {GOT: '{{ steps.first.output.text }}', WAS: '{{ steps.never.status }}'}}";
    let sly = "$(rm -rf x) {{ inputs.who }}";
    let mut flow =
        Flow::on(dispatching(4), workflow(&[("main.yaml", source)]).input("who", sly)).await;

    let first = flow.next().await;
    assert_eq!((&*first.name, &*first.env["WHO"]), ("echo {{ inputs.who }}", sly));
    flow.end(&first, Ok(json!({"text": sly, "again": false})));
    let second = flow.next().await;
    assert_eq!((&*second.env["GOT"], &*second.env["WAS"]), (sly, "skipped"));
    flow.end(&second, Ok(json!([1])));

    flow.rest().await;
    assert_eq!(flow.output(), json!([1]));
}

#[tokio::test]
async fn eight_nested_parents_finish_on_two_slots() {
    let steps: Vec<_> =
        (0..8).map(|n| format!("{{needs: [], workflow: leaf.yaml, with: {{x: {n}}}}}")).collect();
    let source = format!("steps: [{}]", steps.join(","));
    let mut flow = Flow::on(dispatching(2), workflow(&[("main.yaml", &source), LEAF])).await;

    assert_eq!(flow.succeed().await.len(), 8);
    assert_eq!(flow.output(), "leaf7");
}

#[tokio::test]
async fn workflows_nest_thirty_two_deep_with_a_map_at_each_level() {
    let files: Vec<_> = (1..=32)
        .map(|level| match level {
            32 => (format!("{level}.yaml"), "steps: [{run: bottom}]".to_owned()),
            _ => (
                format!("{level}.yaml"),
                format!("steps: [{{map: [0], workflow: {}.yaml}}]", level + 1),
            ),
        })
        .collect();
    let files: Vec<_> =
        files.iter().map(|(name, source)| (name.as_str(), source.as_str())).collect();
    let mut flow = Flow::on(dispatching(1), workflow(&files)).await;

    assert_eq!(flow.succeed().await, ["bottom"]);
    assert_eq!(flow.output(), (1..32).fold(json!("bottom"), |inner, _| json!([inner])));
}

#[tokio::test]
async fn outer_map_waits_for_one_slow_leaf_of_an_inner_map_and_keeps_the_order() {
    let outer = "steps: [{map: [[a, b], [c]], workflow: inner.yaml, with: {list: '{{ item }}'}}]";
    let inner = "{inputs: {list: }, steps: [{map: inputs.list, run: do-, env: {X: '{{ item }}'}}]}";
    let mut flow =
        Flow::on(dispatching(4), workflow(&[("main.yaml", outer), ("inner.yaml", inner)])).await;
    let mut leaves = vec![flow.next().await, flow.next().await, flow.next().await];
    leaves.sort_by(|a, b| b.name.cmp(&a.name));
    let slow = leaves.pop().unwrap();

    for leaf in &leaves {
        flow.end(leaf, Ok(leaf.name.clone().into()));
        flow.rig.until_status(leaf.run.task, Status::Done).await;
    }
    assert_eq!(flow.status(), Status::InProgress);
    flow.end(&slow, Ok("slow".into()));

    flow.rest().await;
    assert_eq!(flow.output(), json!([["slow", "do-b"], ["do-c"]]));
}

#[tokio::test]
async fn map_opens_its_items_as_they_are_needed() {
    let flow = Flow::of("steps: [{id: wide, map: range(1000)|list, run: x}, {id: narrow, needs: [], map: range(9)|list, max_parallel: 2, run: x}]").await;

    let open = |name| flow.rig.view().child_counts(flow.step(name).id).unwrap().total();
    assert_eq!((open("wide"), open("narrow")), (8, 2));
}

#[tokio::test]
async fn failed_item_blocks_its_map_by_name_and_a_retry_of_either_reruns_only_that_item() {
    for retried in ["each[1]", "each", "the workflow"] {
        let mut flow = Flow::of(&map_with("block")).await;
        let played =
            flow.play(|step| if step.name == "do-b" { failed() } else { Ok(json!(1)) }).await;
        let (item, map) = (flow.step("each[1]"), flow.step("each"));

        assert_eq!(played, ["do-a", "do-b", "do-c"]);
        assert_eq!(
            map.reason,
            Some(Reason::StepFailed { task: item.id, step: Step::item("each", 1) })
        );
        assert_eq!(
            flow.rig.task(flow.root).reason,
            Some(Reason::StepFailed { task: map.id, step: Step::new("each") })
        );

        let task = if retried == "the workflow" { flow.root } else { flow.step(retried).id };
        flow.dispatcher.retry(task).await.unwrap();
        assert_eq!(flow.succeed().await, ["do-b", r#"after[1,"do-b",1]"#], "{retried}");
        assert_eq!(flow.status(), Status::Done);
    }
}

#[tokio::test]
async fn item_blocks_only_once_its_retries_are_used_up() {
    let mut flow = Flow::of("steps: [{id: each, map: [a], retries: 1, run: x}]").await;
    let first = flow.next().await;
    flow.end(&first, failed());
    flow.rig.until_status(first.run.task, Status::Todo).await;
    assert_eq!(flow.status(), Status::InProgress);

    flow.rig.clock.advance(Duration::from_secs(1));
    flow.play(|_| failed()).await;

    assert_eq!((flow.status(), flow.step("each[0]").attempts), (Status::Blocked, 2));
}

#[tokio::test]
async fn failed_item_gives_null_when_the_map_continues() {
    let mut flow = Flow::of(&map_with("continue")).await;

    let played = flow.play(|step| if step.name == "do-b" { failed() } else { Ok(json!(1)) }).await;

    assert_eq!(played, ["do-a", "do-b", "do-c", "after[1,null,1]"]);
    let item = flow.step("each[1]");
    assert_eq!(
        (item.status, item.reason.unwrap().name(), flow.status()),
        (Status::Cancelled, "failed", Status::Done)
    );
}

#[tokio::test]
async fn failed_item_cancels_the_rest_and_a_retry_goes_on_from_there() {
    let mut flow = Flow::of(&map_with("cancel")).await;

    let played = flow.play(|step| if step.name == "do-b" { failed() } else { Ok(json!(1)) }).await;
    assert_eq!((played.len(), flow.status()), (2, Status::Cancelled));

    flow.dispatcher.retry(flow.root).await.unwrap();
    assert_eq!(flow.play(|_| Ok(json!(2))).await, ["do-b", "do-c", "after[1,2,2]"]);
}

#[tokio::test]
async fn blocked_step_holds_only_what_needs_it() {
    let mut flow = Flow::of(
        "steps: [{id: bad, run: bad}, {run: held}, {needs: [], run: free}, {run: also-free}]",
    )
    .await;

    let played = flow.play(|step| if step.name == "bad" { failed() } else { Ok(json!(1)) }).await;
    assert_eq!(
        (played, flow.status()),
        (["bad", "free", "also-free"].map(String::from).to_vec(), Status::Blocked)
    );

    flow.dispatcher.move_to(flow.step("bad").id, Status::Skipped).await.unwrap();
    assert_eq!(flow.succeed().await, ["held"]);
}

#[tokio::test]
async fn workflow_resumes_after_its_daemon_and_workers_are_killed_and_repeats_no_finished_step() {
    let mut flow = Flow::of(&map_with("block")).await;
    let finished = flow.next().await;
    flow.end(&finished, Ok(json!(1)));
    let killed = flow.next().await;

    flow.rig.disk.crash();
    flow.rig.runtime.set(killed.run.id, Probe::Gone);
    flow.restart();

    assert_eq!(flow.play(|_| Ok(json!(2))).await, ["do-b", "do-c", "after[1,2,2]"]);
    assert_eq!(["each[1]", "each"].map(|name| flow.step(name).recoveries), [1, 0]);
}

#[tokio::test]
async fn empty_map_and_a_gate_as_the_first_step_proceed() {
    let mut flow =
        Flow::of("steps: [{id: ask, gate: 'Go, {{ 1 + 1 }}?'}, {id: none, map: [], run: never}]")
            .await;
    let gate = flow.step("ask");
    assert_eq!(
        (flow.rest().await.held_by, &*gate.title),
        (Some((gate.id, Status::Review)), "Go, 2?")
    );

    flow.dispatcher.approve(gate.id).await.unwrap();

    assert_eq!((flow.succeed().await.len(), flow.output()), (0, json!([])));
}

#[tokio::test]
async fn rejection_rewinds_onto_a_nested_step_which_sees_the_reason_up_to_the_limit() {
    let source = "
        steps:
          - {id: before, run: before}
          - {id: draft, workflow: leaf.yaml, with: {x: \"{{ rejection or '' }}\"}}
          - {id: polish, run: polish}
          - {id: ask, gate: Good?, on_reject: {goto: draft, max: 2}}";
    let mut flow = Flow::on(dispatching(4), workflow(&[("main.yaml", source), LEAF])).await;
    assert_eq!(flow.succeed().await, ["before", "leaf", "polish"]);

    for (reason, all) in [("-shorter", "-shorter"), ("-kinder", "-shorter\n\n-kinder")] {
        flow.dispatcher.reject(flow.step("ask").id, reason).await.unwrap();
        let played =
            flow.play(|step| Ok(json!(assert_eq!(step.env["DOGWATCH_REJECTION"], all)))).await;
        assert_eq!(played, [format!("leaf{all}"), "polish".into()]);
    }
    flow.dispatcher.reject(flow.step("ask").id, "no").await.unwrap();

    assert_eq!((flow.succeed().await.len(), flow.status()), (0, Status::Blocked));
}

#[tokio::test]
async fn rewound_step_does_not_start_again_while_its_old_run_lives() {
    let source = "
        steps:
          - {id: draft, run: draft}
          - {id: side, workflow: leaf.yaml, with: {x: ''}}
          - {id: ask, needs: draft, gate: Good?, on_reject: {goto: draft}}";
    let mut flow = Flow::on(dispatching(4), workflow(&[("main.yaml", source), LEAF])).await;
    let draft = flow.next().await;
    flow.end(&draft, Ok(json!(1)));
    let (old, old_side, old_gate) = (flow.next().await, flow.step("side").id, flow.step("ask").id);
    flow.rig.runtime.ignore_stop(old.run.id);

    flow.dispatcher.reject(old_gate, "again").await.unwrap();
    let draft = flow.next().await;
    flow.end(&draft, Ok(json!(2)));
    flow.rig.until(|_| flow.step("ask").id != old_gate).await;
    assert_eq!(flow.step("side").id, old_side);

    flow.end(&old, failed());
    assert_eq!(flow.next().await.name, "leaf");
}

#[tokio::test]
async fn cancelling_a_workflow_stops_every_run_under_it() {
    let source =
        "steps: [{map: [a, b], workflow: leaf.yaml, with: {x: '{{ item }}'}}, {run: never}]";
    let mut flow = Flow::on(dispatching(4), workflow(&[("main.yaml", source), LEAF])).await;
    let leaves = [flow.next().await, flow.next().await];

    flow.dispatcher.cancel(flow.root).await.unwrap();
    flow.rest().await;

    assert!(leaves.iter().all(|leaf| flow.rig.runtime.was_stopped(leaf.run.id)));
    assert_eq!(flow.rig.view().counts().of(Status::Cancelled), flow.rig.view().counts().total());
}

#[tokio::test]
async fn output_off_its_schema_fails_the_run_and_an_agents_answer_is_parsed() {
    let rig = Rig::new();
    let mut settings = settings(1);
    settings.agents.insert("ada".into(), AgentLimits::default());
    let dispatcher = start(&rig, settings);
    let source = "steps: [{id: ask, agent: ada, prompt: count, output_schema: {type: object, required: [n]}}]";
    let mut flow = Flow::on((rig, dispatcher), workflow(&[("main.yaml", source)])).await;

    let first = flow.next().await;
    assert!(matches!(
        flow.dispatcher.complete(first.run.token, None).await,
        Err(DispatchError::BadOutput(_))
    ));
    flow.end(&first, Ok(json!(r#"{"m": 1}"#)));
    flow.rest().await;
    assert_eq!(
        flow.step("ask").reason.unwrap().to_string(),
        r#"the output is off its schema: "n" is a required property"#
    );

    flow.dispatcher.retry(flow.root).await.unwrap();
    flow.play(|_| Ok(json!("Here you are:\n```json\n{\"n\": 3}\n```\n"))).await;
    assert_eq!(flow.output(), json!({"n": 3}));
}

#[tokio::test]
async fn step_that_cannot_be_made_is_blocked_with_the_cause() {
    for (step, cause) in [
        ("map: steps.a.output, run: x", "`map` needs a list, but `steps.a.output` is an object"),
        ("run: x, env: {X: '{{ steps.a.output.gone }}'}", "gone"),
        ("agent: '{{ steps.a.output.who }}', prompt: x", "agent `nobody` is not configured"),
        ("map: steps.a.output.long, run: x", "the map has 100001 items; the limit is 100000"),
    ] {
        let mut flow = Flow::of(&format!("steps: [{{id: a, run: a}}, {{id: b, {step}}}]")).await;

        flow.play(|_| Ok(json!({"who": "nobody", "long": vec![0; 100_001]}))).await;

        let reason = flow.step("b").reason.unwrap().to_string();
        assert!(reason.contains(cause), "{reason}");
        assert_eq!(flow.status(), Status::Blocked);
    }
}

#[tokio::test]
async fn nested_steps_take_what_they_do_not_say_from_the_step_that_names_them() {
    let source = "steps: [{workflow: leaf.yaml, with: {x: ''}, retries: 4, timeout: 1h, env: {OUTER: '1'}, check: verify}]";
    let mut flow = Flow::on(dispatching(1), workflow(&[("main.yaml", source), LEAF])).await;
    flow.dispatcher.set_priority(flow.root, 7).await.unwrap();

    assert_eq!(flow.play(|step| Ok(step.env["OUTER"].clone().into())).await, ["leaf", "verify"]);

    let leaf = flow.step("leaf");
    assert_eq!((leaf.policy.retries, leaf.policy.timeout, leaf.priority), (Some(4), Some(AGES), 7));
}

#[tokio::test]
async fn only_the_stale_one_of_two_parallel_steps_starts_again() {
    let source = "steps: [{id: both, workflow: both.yaml}]";
    let both = "steps: [{id: stale, run: stale, stuck_after: 1m}, {id: calm, needs: [], run: calm, stuck_after: off}]";
    let mut flow =
        Flow::on(dispatching(4), workflow(&[("main.yaml", source), ("both.yaml", both)])).await;
    let (stale, calm) = (flow.next().await, flow.next().await);

    flow.rig.clock.advance(AGES);

    assert_eq!(flow.next().await.name, "stale");
    assert_eq!(
        [&stale, &calm].map(|step| flow.rig.view().run(step.run.id).unwrap().end),
        [Some(RunEnd::Superseded), None]
    );
    assert_eq!(
        [flow.rig.task(flow.root), flow.step("both"), flow.step("stale")]
            .map(|task| task.recoveries),
        [0, 0, 1]
    );
}

/// No dispatcher runs here, so the test chooses the moment at which the workflow is advanced.
#[tokio::test]
async fn real_nested_or_map_child_claimed_during_the_scan_leaves_the_workflow_alone() {
    for step in ["workflow: leaf.yaml, with: {x: 1}", "map: [a], run: x"] {
        let rig = Rig::new();
        let new =
            workflow(&[("main.yaml", &format!("steps: [{{id: a, run: a}}, {{{step}}}]")), LEAF]);
        let new = new.validate(&Names::new()).unwrap();
        let advance_and_claim = |txn: &mut dispatch_state::Txn<'_>| {
            Workflows::new(|_| Ok(Default::default())).advance(txn, 1)?;
            let ready = txn.next_ready(&Lane::DEFAULT_POOL)?.unwrap();
            txn.claim(ready.id, Claim::new())
        };
        let stranded = rig.write(move |txn| {
            let root = Workflows::new(|_| Ok(Default::default()))
                .submit(txn, NewTask::new(Kind::Workflow, "main"), new)?
                .id;
            let first = advance_and_claim(txn)?;
            txn.settle(first.id, dispatch_state::Exit::new(Ok(None)))?;
            // With this news lost, the workflow really is stranded.
            txn.take_join().map(|_| (root, first.task))
        });
        let (root, first) = stranded.await;
        rig.clock.advance(AGES);
        let watchdog = Watchdog::new(rig.recovery(Policy::default()));
        let (candidates, _) = watchdog.scan().await;
        let before = rig.task(root);

        rig.write(move |txn| {
            txn.move_to(first, Status::Skipped).and_then(|_| advance_and_claim(txn))
        })
        .await;

        assert_eq!(
            watchdog.decide(candidates).await.verdicts,
            [(root, Verdict::Leave(Because::ScopeChanged))]
        );
        assert_eq!(rig.task(root), before);
    }
}

#[tokio::test]
async fn retry_reruns_every_failed_item_and_no_more_at_once_than_max_parallel() {
    let cancels = ("cancels.yaml", "steps: [{run: x, on_failure: cancel}]");
    for body in ["run: x", "workflow: leaf.yaml, with: {x: 1}", "workflow: cancels.yaml"] {
        let source = format!("steps: [{{map: [1, 2, 3, 4], max_parallel: 1, {body}}}]");
        let mut flow =
            Flow::on(dispatching(4), workflow(&[("main.yaml", &source), LEAF, cancels])).await;
        assert_eq!(flow.play(|_| failed()).await.len(), 4);

        flow.dispatcher.retry(flow.root).await.unwrap();
        let rig = flow.rig.clone();
        let played = flow.play(|_| Ok(json!(rig.view().live_runs(None).unwrap().len()))).await;

        assert_eq!((played.len(), flow.output()), (4, json!([1, 1, 1, 1])), "{body}");
    }
}

#[tokio::test]
async fn step_that_a_rewind_has_replaced_cannot_be_reopened() {
    let mut flow =
        Flow::of("steps: [{id: a, run: a}, {id: ask, gate: Good?, on_reject: {goto: a}}]").await;
    flow.succeed().await;
    let old = flow.step("a").id;
    flow.dispatcher.reject(flow.step("ask").id, "no").await.unwrap();
    let new = flow.next().await.run.task;

    let moved = flow.dispatcher.move_to(old, Status::Todo).await;

    let Err(DispatchError::State(StateError::Refused(refusal))) = moved else {
        panic!("{moved:?}")
    };
    assert!(matches!(refusal, Refusal::Replaced { by, .. } if by == new));
}

#[tokio::test]
async fn rewound_prompt_is_told_the_reason_once_whatever_its_own_words() {
    for (prompt, again) in [
        (
            "notes on rejection",
            "notes on rejection\n\nAn earlier attempt was rejected in review: no",
        ),
        ("{{ 'rejection' }}", "rejection\n\nAn earlier attempt was rejected in review: no"),
        ("notes{{ rejection or '' }}", "notesno"),
    ] {
        let (rig, mut settings) = (Rig::new(), settings(1));
        settings.agents.insert("ada".into(), AgentLimits::default());
        let source = format!(
            "steps: [{{id: a, agent: ada, prompt: \"{prompt}\"}}, {{id: ask, gate: Good?, on_reject: {{goto: a}}}}]"
        );
        let mut flow =
            Flow::on((rig.clone(), start(&rig, settings)), workflow(&[("main.yaml", &source)]))
                .await;
        flow.succeed().await;

        flow.dispatcher.reject(flow.step("ask").id, "no").await.unwrap();

        assert_eq!(flow.succeed().await, [again]);
    }
}
