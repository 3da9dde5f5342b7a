//! The resolver, inside its caller's section.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use dispatch_state::testing::Disk;
use dispatch_state::{
    Assignee, DispatchState, Json, Kind, NewTask, Pause, StateError, Status, Task, TaskId, Txn,
    View,
};
use team_routing::Load::{Free, Full, Parked};
use team_routing::{
    Answer, Calls, Inquiry, Load, Pick, ProcessRouter, Question, Recorded, Resolution, Router,
    RouterError, SlowRouter, Team, record, resolve,
};

/// Counts its calls, and then does what it was made with.
struct Scripted(AtomicUsize, fn() -> Option<Answer>);

#[async_trait]
impl SlowRouter for Scripted {
    async fn pick(&self, _: &Question) -> Answer {
        self.0.fetch_add(1, SeqCst);
        tokio::task::yield_now().await;
        match self.1() {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }
}

fn scripted(answer: fn() -> Option<Answer>) -> Scripted {
    Scripted(AtomicUsize::new(0), answer)
}

fn team(router: Router) -> Team {
    Team::new(["a", "b", "c"], router)
}

fn slow_team() -> Team {
    team(Router::Slow(Arc::new(scripted(|| None))))
}

/// Runs a section on a new ledger that holds one task for team `dev`. Also gives that task as committed.
fn in_section<T: Send + 'static>(
    section: impl FnOnce(&mut Txn<'_>, TaskId) -> Result<T, StateError> + Send + 'static,
) -> (T, Task) {
    let state = Disk::new().open(DispatchState::builder()).unwrap();
    let new = NewTask::new(Kind::Prompt, "fix it").assignee(Assignee::Team("dev".into()));
    let new = new.payload(Json::from_text(r#"{"text": "Fix $(it).", "env": {"SECRET": "1"}}"#));
    let done = state.with_lock(move |txn| {
        txn.submit(new).and_then(|task| Ok((section(txn, task.id)?, task.id)))
    });
    let (result, task) = std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(done)
    })
    .join()
    .unwrap()
    .unwrap();
    (result, state.snapshot().unwrap().task(task).unwrap())
}

fn resolve_with(
    txn: &mut Txn<'_>,
    task: TaskId,
    team: &Team,
    loads: [Load; 3],
) -> Result<Resolution, StateError> {
    resolve(txn, task, Some(team), |_, agent| {
        Ok(loads[team.members.iter().position(|member| member == agent).unwrap()])
    })
}

fn inquire(txn: &mut Txn<'_>, task: TaskId) -> Inquiry {
    match resolve_with(txn, task, &slow_team(), [Full, Free(3), Parked]) {
        Ok(Resolution::Ask(inquiry)) => Some(inquiry),
        _ => None,
    }
    .unwrap()
}

fn asked() -> (Inquiry, Question) {
    let ask = |txn: &mut Txn<'_>, task| {
        let inquiry = inquire(txn, task);
        Ok((inquiry.clone(), inquiry.question(txn, &slow_team())?.unwrap()))
    };
    in_section(ask).0
}

#[test]
fn rule_routers_pick_by_load_and_store_the_pick_with_its_reason() {
    for (team, loads, expected) in [
        (
            team(Router::LeastBusy),
            [Free(2), Free(1), Free(1)],
            Some(("b", "least busy, with 1 running")),
        ),
        (
            team(Router::LeastBusy),
            [Parked, Full, Free(9)],
            Some(("c", "least busy, with 9 running")),
        ),
        (team(Router::LeastBusy), [Parked, Full, Full], None),
        (
            team(Router::Ordered),
            [Parked, Free(5), Free(0)],
            Some(("b", "first that is not parked")),
        ),
        (team(Router::Ordered), [Parked, Full, Free(0)], None),
        (team(Router::Ordered), [Parked; 3], None),
        (slow_team(), [Parked, Full, Full], None),
    ] {
        let (resolution, task) = in_section(move |txn, task| resolve_with(txn, task, &team, loads));

        assert_eq!(
            resolution,
            expected.map_or(Resolution::Wait, |(agent, _)| Resolution::Agent(agent.into())),
            "{loads:?}"
        );
        assert_eq!(task.agent.as_deref().zip(task.pick_reason.as_deref()), expected);
    }
}

#[test]
fn first_pick_sticks() {
    let (second, _) = in_section(|txn, task| {
        resolve_with(txn, task, &team(Router::LeastBusy), [Full, Free(0), Full])?;
        resolve_with(txn, task, &team(Router::LeastBusy), [Free(0), Full, Full])
    });
    assert_eq!(second, Resolution::Agent("b".into()));
}

#[test]
fn pause_costs_nothing_and_picks_nobody() {
    let (resolution, task) = in_section(|txn, task| {
        txn.pause(Pause::All).and(resolve_with(txn, task, &slow_team(), [Free(0); 3]))
    });
    assert_eq!((resolution, task.version.get()), (Resolution::Wait, 1));
}

#[test]
fn unknown_or_empty_team_blocks_the_task() {
    for (team, told) in [
        (None, "team `dev` is not configured"),
        (Some(Team::new([""; 0], Router::Ordered)), "team `dev` has no members"),
    ] {
        let (resolution, task) =
            in_section(move |txn, task| resolve(txn, task, team.as_ref(), |_, _| Ok(Free(0))));
        assert_eq!(
            (resolution, task.reason.unwrap().to_string()),
            (Resolution::Blocked, told.into())
        );
    }
}

#[test]
fn transient_failure_returns_to_the_caller_that_holds_the_lock_and_is_committed_with_its_section() {
    let (recorded, task) = in_section(|txn, task| {
        let inquiry = inquire(txn, task);
        record(txn, &inquiry, &slow_team(), Err(RouterError::new("it timed out")))
    });
    assert_eq!(
        (recorded, task.status, task.transient_failures, task.attempts),
        (Recorded::Failed, Status::Todo, 1, 0)
    );
    assert!(task.timer.is_some());
}

#[test]
fn only_a_member_can_be_picked_and_only_the_first_answer_counts() {
    for (first, outcome, agent) in
        [("c", Recorded::Picked, Some("c")), ("zed", Recorded::Failed, None)]
    {
        let (recorded, task) = in_section(move |txn, task| {
            let inquiry = inquire(txn, task);
            assert_eq!((inquiry.task(), inquiry.team()), (task, "dev"));
            let recorded = [first, "a"].map(|agent| {
                record(txn, &inquiry, &slow_team(), Ok(Pick::new(agent, "why not"))).unwrap()
            });
            assert!(inquiry.question(txn, &slow_team())?.is_none());
            Ok(recorded)
        });
        assert_eq!((recorded, task.agent.as_deref()), ([outcome, Recorded::Stale], agent));
    }
}

#[tokio::test]
async fn concurrent_callers_share_one_call_for_as_long_as_any_holds_it() {
    let (router, calls, (inquiry, question)) =
        (scripted(|| Some(Ok(Pick::new("a", "")))), Calls::new(), asked());
    let first = calls.join(&inquiry);
    let _unrelated = calls
        .join(&in_section(|txn, task| txn.set_priority(task, 1).map(|_| inquire(txn, task))).0);
    let second = calls.join(&inquiry);

    let answers = tokio::join!(first.answer(&router, &question), second.answer(&router, &question));

    assert_eq!(answers, (Ok(Pick::new("a", "")), Ok(Pick::new("a", ""))));
    assert_eq!((router.0.load(SeqCst), first.is_first(), second.is_first()), (1, true, false));
    drop((first, second));
    assert!(calls.join(&inquiry).is_first());
}

#[test]
fn call_that_has_ended_leaves_nothing_behind() {
    let ended = asked().0;
    let open = in_section(|txn, task| txn.set_priority(task, 1).map(|_| inquire(txn, task))).0;
    let (used, fresh) = (Calls::new(), Calls::new());
    drop(used.join(&ended));

    let _shares = [used.join(&open), fresh.join(&open)];

    assert_eq!(format!("{used:?}"), format!("{fresh:?}"));
}

#[tokio::test(start_paused = true)]
async fn router_that_hangs_or_panics_has_failed() {
    let (inquiry, question) = asked();
    for (router, told) in [
        (scripted(|| None), "it gave no answer in 300s"),
        (scripted(|| panic!("no")), "it panicked"),
    ] {
        assert_eq!(
            Calls::new().join(&inquiry).answer(&router, &question).await,
            Err(RouterError::new(told))
        );
    }
}

#[tokio::test]
async fn program_gets_the_task_and_members_and_anything_but_a_choice_is_a_failure() {
    let (folder, (_, question)) = (tempfile::tempdir().unwrap(), asked());
    let no_choice = Err(r#"it did not print {"agent": "…", "reason": "…"}"#);
    for (line, expected) in [
        (r#"cat > asked; echo '{"agent": "b", "reason": "rested"}'"#, Ok(("b", "rested"))),
        (r#"head -c 2000000 /dev/zero >&2; echo '{"agent": "b"}'"#, Ok(("b", ""))),
        (r#"head -c 900000 /dev/zero | tr '\0' ' '; echo '{"agent": "b"}'"#, Ok(("b", ""))),
        (
            r#"echo '{"agent": "b"}'; echo no key >&2; exit 3"#,
            Err("it ended with exit status: 3: no key"),
        ),
        (r#"echo 'I pick {"agent": "b"}'"#, no_choice),
        ("true", no_choice),
    ] {
        let answer =
            ProcessRouter::command(["sh", "-c", line]).cwd(folder.path()).pick(&question).await;
        assert_eq!(
            answer,
            expected.map(|(agent, reason)| Pick::new(agent, reason)).map_err(RouterError::new),
            "{line}"
        );
    }
    let asked: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("asked")).unwrap()).unwrap();
    let task = serde_json::json!({"id": 1, "title": "fix it", "step": null, "group": null, "priority": 0, "prompt": "Fix $(it)."});
    assert_eq!(asked, serde_json::json!({"task": task, "members": ["a", "b", "c"]}));

    let missing = ProcessRouter::command(["./no-such-router"]).pick(&question).await.unwrap_err();
    assert!(missing.to_string().starts_with("cannot run `./no-such-router`"), "{missing}");
}

#[tokio::test]
async fn agent_is_asked_in_prose_and_its_last_choice_counts() {
    let line = r#"grep -q 'Choose which' && echo 'Not {"agent": "a"} {so}: {"agent": "c", "reason": "{x}"}, then.'"#;
    assert_eq!(
        ProcessRouter::agent(["sh", "-c", line]).pick(&asked().1).await,
        Ok(Pick::new("c", "{x}"))
    );
}

#[tokio::test]
async fn dropped_call_ends_the_program_and_its_children() {
    let (folder, (_, question)) = (tempfile::tempdir().unwrap(), asked());
    let pipe = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let router = ProcessRouter::command(["sh", "-c", "sleep 600 > pipe & wait"]).cwd(folder.path());

    // The pipe opens once the grandchild has it, and ends once that is dead.
    let opened = tokio::select! {
        opened = tokio::task::spawn_blocking(|| std::fs::File::open(pipe)) => opened.ok(),
        _ = router.pick(&question) => None,
    };

    assert_eq!(std::io::read_to_string(opened.unwrap().unwrap()).unwrap(), "");
}
