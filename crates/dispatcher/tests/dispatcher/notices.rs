//! Notices, to a notifier that the test plays.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dispatch_state::{EventId, EventKind, Kind, NewTask, Reason, Status, StuckAfter, TaskId, View};
use dispatcher::{Dispatcher, Notice, Notices, Notifier, NotifyError, Settings, Topic};
use recovery::testing::{AGES, Rig};
use tokio::sync::{mpsc, oneshot};

use crate::flows::{Flow, failed, workflow};
use crate::{add, command, settings, start};

type Call = (Notice, oneshot::Sender<Result<(), NotifyError>>);

struct Line(mpsc::UnboundedSender<Call>);

/// The test's end of a [`Line`].
struct Phone {
    calls: mpsc::UnboundedReceiver<Call>,
    notices: Notices,
}

#[async_trait]
impl Notifier for Line {
    async fn notify(&self, notice: &Notice) -> Result<(), NotifyError> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((notice.clone(), answer));
        answered.await.unwrap_or_else(|_| Err(NotifyError::new("busy")))
    }
}

impl Phone {
    fn on(topics: &[Topic]) -> Self {
        let (line, calls) = mpsc::unbounded_channel();
        Self {
            calls,
            notices: Notices::new(Arc::new(Line(line))).on(topics.to_vec()).timeout(AGES),
        }
    }

    fn settings(&self) -> Settings {
        let mut settings = settings(4);
        settings.notices = Some(self.notices.clone());
        settings
    }

    fn connect(&self) -> (Rig, Dispatcher) {
        let rig = Rig::new();
        let dispatcher = start(&rig, self.settings());
        (rig, dispatcher)
    }

    /// The next call, unanswered. Dropping it fails it.
    async fn ring(&mut self) -> Call {
        let call = tokio::time::timeout(Duration::from_secs(60), self.calls.recv()).await;
        call.expect("a notice comes").unwrap()
    }

    async fn take(&mut self) -> Notice {
        let (notice, answer) = self.ring().await;
        answer.send(Ok(())).unwrap();
        notice
    }

    /// Notices keep their order, so if a new one comes next, no other was waiting.
    async fn expect_nothing_urgent(&mut self, rig: &Rig) {
        let last = blocked(rig).await;
        assert_eq!(self.take().await.event.task, Some(last));
    }
}

async fn moved(rig: &Rig, count: usize, to: Status) -> TaskId {
    rig.write(move |txn| {
        let mut last = TaskId::new(0);
        for _ in 0..count {
            last = txn.submit(NewTask::new(Kind::External, "work"))?.id;
            txn.move_to(last, to)?;
        }
        Ok(last)
    })
    .await
}

async fn blocked(rig: &Rig) -> TaskId {
    moved(rig, 1, Status::Blocked).await
}

async fn until_delivered(rig: &Rig) {
    rig.until(|view| view.oldest_event_needed().unwrap().is_none()).await;
}

#[tokio::test]
async fn blocked_step_is_one_notice_however_many_workflows_it_blocks() {
    let mut phone = Phone::on(Topic::ALL);
    let files = [
        ("main.yaml", "name: main\nsteps:\n  - {id: outer, workflow: inner.yaml}\n"),
        ("inner.yaml", "name: inner\nsteps:\n  - {id: build, run: build}\n"),
    ];
    let mut flow = Flow::on(phone.connect(), workflow(&files)).await;
    let step = flow.next().await;
    flow.end(&step, failed());
    flow.rig.until_status(flow.root, Status::Blocked).await;

    let notice = phone.take().await;
    assert_eq!((notice.topic, notice.event.task), (Topic::Blocked, Some(step.run.task)));
    assert_eq!(notice.root.unwrap().id, flow.root);
    phone.expect_nothing_urgent(&flow.rig).await;
}

#[tokio::test]
async fn workflow_that_a_cancelled_step_blocks_has_a_notice_of_its_own() {
    let mut phone = Phone::on(Topic::ALL);
    let files = [("main.yaml", "name: main\nsteps:\n  - {id: build, run: build}\n")];
    let mut flow = Flow::on(phone.connect(), workflow(&files)).await;
    let step = flow.next().await.run.task;
    flow.rig.write(move |txn| txn.call_off(step, Reason::Operator)).await;

    assert_eq!(phone.take().await.event.task, Some(flow.root));
}

#[tokio::test]
async fn failure_that_a_workflow_goes_on_from_is_no_notice_and_only_the_top_finishes() {
    let mut phone = Phone::on(Topic::ALL);
    let source =
        "name: main\nsteps:\n  - {id: a, run: a, on_failure: continue}\n  - {id: b, run: b}\n";
    let mut flow = Flow::on(phone.connect(), workflow(&[("main.yaml", source)])).await;
    for result in [failed(), Ok(1.into())] {
        let step = flow.next().await;
        flow.end(&step, result);
    }

    let notice = phone.take().await;
    assert_eq!((notice.topic, notice.event.task), (Topic::Finished, Some(flow.root)));
    phone.expect_nothing_urgent(&flow.rig).await;
}

#[tokio::test]
async fn run_that_is_superseded_and_recovered_is_one_notice_and_an_alert_is_another() {
    let mut phone = Phone::on(Topic::ALL);
    let (rig, dispatcher) = phone.connect();
    let restarted = add(&dispatcher, command().stuck_after(StuckAfter::After(AGES / 2))).await;
    rig.runtime.launched(0).await;
    rig.clock.advance(AGES);
    let second = rig.runtime.launched(1).await.run;
    rig.runtime.exit(second.id, Ok(None));
    rig.until_status(restarted, Status::Done).await;
    add(&dispatcher, command()).await;
    rig.runtime.launched(2).await;
    rig.clock.advance(AGES);

    let mut stuck = Vec::new();
    while stuck.last() != Some(&"alert_raised") {
        let notice = phone.take().await;
        stuck.extend((notice.topic == Topic::Stuck).then(|| notice.event.kind.name()));
    }
    assert_eq!(stuck, ["run_superseded", "alert_raised"]);
}

#[tokio::test]
async fn turning_notices_on_replays_nothing_and_turning_them_off_keeps_nothing() {
    let mut phone = Phone::on(&[Topic::Blocked]);
    let rig = Rig::new();
    let dispatcher = start(&rig, settings(1));
    for _ in 0..2 {
        blocked(&rig).await;
        assert_eq!(rig.view().oldest_event_needed().unwrap(), None);
        assert_eq!(dispatcher.notice_backlog().unwrap(), None);

        dispatcher.reconfigure(phone.settings());
        moved(&rig, 1, Status::Review).await;
        let first = blocked(&rig).await;
        assert_eq!(phone.ring().await.0.event.task, Some(first));

        dispatcher.reconfigure(settings(1));
        until_delivered(&rig).await;
    }
}

#[tokio::test]
async fn notice_in_flight_at_a_crash_comes_again_and_a_delivered_one_does_not() {
    let mut phone = Phone::on(Topic::ALL);
    let (rig, dispatcher) = phone.connect();
    let tasks = [blocked(&rig).await, blocked(&rig).await, blocked(&rig).await];
    assert_eq!(phone.take().await.event.task, Some(tasks[0]));
    let (in_flight, _unanswered) = phone.ring().await;
    assert!(!dispatcher.is_idle());
    assert!(rig.view().oldest_event_needed().unwrap().unwrap() <= in_flight.event.id);

    let rig = rig.restart();
    let dispatcher = start(&rig, phone.settings());
    assert_eq!(phone.take().await.event, in_flight.event);
    assert_eq!(phone.take().await.event.task, Some(tasks[2]));
    until_delivered(&rig).await;
    assert!(dispatcher.is_idle());
}

#[tokio::test]
async fn failing_notice_backs_off_holds_its_place_and_is_given_up_on_record() {
    let mut phone = Phone::on(Topic::ALL);
    let (rig, dispatcher) = phone.connect();
    let second = moved(&rig, 2, Status::Blocked).await;
    let backlog = || dispatcher.notice_backlog().unwrap().unwrap();

    let first = phone.ring().await.0.event.id;
    for failures in 1..20 {
        rig.until(|_| backlog().failures == failures).await;
        assert_eq!((backlog().waiting, backlog().error.as_deref()), (2, Some("busy")));
        assert!(phone.calls.is_empty());
        rig.clock.advance(Duration::from_secs(300));
        assert_eq!(phone.ring().await.0.event.id, first);
    }

    let (next, answer) = phone.ring().await;
    assert_eq!((next.event.task, backlog().given_up), (Some(second), 1));
    let last = rig.view().events(None, EventId::new(0), usize::MAX).unwrap().pop().unwrap();
    let EventKind::NoticeGivenUp { event, more, why, .. } = last.kind else { panic!("{last}") };
    assert_eq!((event, more, &*why), (first, 0, "busy"));
    answer.send(Ok(())).unwrap();
    rig.until(|_| backlog() == Default::default()).await;
}

#[tokio::test]
async fn notifier_that_hangs_fails_at_its_timeout() {
    let mut phone = Phone::on(Topic::ALL);
    phone.notices = phone.notices.timeout(Duration::from_millis(10));
    let (rig, dispatcher) = phone.connect();
    blocked(&rig).await;
    let _unanswered = phone.ring().await;

    let error = || dispatcher.notice_backlog().unwrap().unwrap().error;
    rig.until(|_| error().as_deref() == Some("it took longer than 10ms")).await;
}

#[tokio::test]
async fn flood_of_finished_tasks_is_sent_together_and_holds_up_no_urgent_notice() {
    let mut phone = Phone::on(Topic::ALL);
    let (rig, _dispatcher) = phone.connect();
    moved(&rig, 2500, Status::Done).await;
    let (first, answer) = phone.ring().await;

    phone.expect_nothing_urgent(&rig).await;

    answer.send(Ok(())).unwrap();
    let notices = [first, phone.take().await, phone.take().await];
    let events = notices.iter().flat_map(|notice| [&notice.event].into_iter().chain(&notice.more));
    assert!(events.map(|event| event.task.unwrap().get()).eq(1..=2500));
}

#[tokio::test]
async fn a_secret_that_the_dispatcher_gives_every_run_is_masked_in_a_notices_log() {
    let (mut phone, rig) = (Phone::on(&[Topic::Blocked]), Rig::new());
    let leak = async |job: dispatcher::Job, (): ()| {
        job.log("the token is 0123456789");
        Err::<(), _>(dispatcher::Failure::structural("it broke"))
    };
    let builder = Dispatcher::builder(rig.state.clone()).settings(phone.settings());
    let dispatcher = builder.variable("API_TOKEN", "0123456789").handler("leak", leak).start();

    add(&dispatcher, dispatcher::Call::new("leak", &()).unwrap().into()).await;

    assert_eq!(phone.take().await.log.as_deref(), Some("the token is [API_TOKEN]"));
}
