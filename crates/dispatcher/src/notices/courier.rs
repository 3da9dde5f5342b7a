//! One queue's loop: it reads the history past its outbox, and delivers what is worth a notice.
//!
//! The outbox passes an event only after its delivery, so a crash in between sends it again.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dispatch_state::{DispatchState, Event, EventId, EventKind, Outbox, StateError, View, Watched};
use recovery::catch_panic;
use tokio::sync::watch;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::topic::{Worth, task_if_kept};
use super::{Notice, Notices, NotifyError, Queue, Subscription, Topic};
use crate::engine::{Engine, RETRY_AFTER};

/// How often a notice is tried before it is given up. That takes about an hour.
const NOTICE_ATTEMPTS: u32 = 20;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(5 * 60);
const LONGEST_ASKED_DELAY: Duration = Duration::from_secs(3600);
/// A notice goes without its log rather than wait longer for it.
const MAX_LOG_READING: Duration = Duration::from_secs(5);
/// Between two deliveries. Events that come faster pile up, and are then sent together.
const PACE: Duration = Duration::from_millis(50);
/// Between two looks at the history, so that a busy ledger does not wake it at each commit.
const REST: Duration = Duration::from_millis(250);
/// More events of one topic in a row than this make one notice.
const FLOOD: usize = 100;
/// How many events are held in memory, and so the most that one notice stands for.
const MAX_WAITING: usize = 1000;
/// How many events are read before other work gets the thread.
const PAGE: usize = 512;

struct Courier<'a> {
    engine: &'a Engine,
    state: &'a DispatchState,
    queue: &'a Queue,
    notices: Notices,
    outbox: Outbox,
    /// The outbox as the ledger has it.
    saved: Option<Outbox>,
    /// The last event that has been looked at.
    read: EventId,
    waiting: VecDeque<(Topic, Event)>,
    not_before: Watched,
    /// A notice that is given up and not yet recorded: its event, and how many more it stood for.
    given_up: Option<(EventId, u64)>,
}

/// Serves each new subscription in turn, until the ledger closes.
pub(super) async fn serve(
    engine: &Engine,
    queue: &Queue,
    mut subscription: watch::Receiver<Subscription>,
) {
    loop {
        let Subscription { mut notices, since } = subscription.borrow_and_update().clone();
        if let Some(notices) = &mut notices {
            notices.topics.retain(|topic| queue.topics.contains(topic));
        }
        let served = match notices.filter(|notices| !notices.topics.is_empty()) {
            Some(notices) => match Courier::new(engine, queue, notices, since) {
                Ok(courier) => courier.work(&mut subscription).await,
                Err(error) => Err(error),
            },
            None => remove_outbox(&engine.state, queue, &mut subscription).await,
        };
        match served {
            Ok(()) => {}
            Err(StateError::Closed) => return,
            Err(_) => sleep(RETRY_AFTER).await,
        }
    }
}

/// Deletes the outbox of a queue that is turned off, and waits for the next subscription. The queue
/// then neither keeps history from being removed, nor replays it later.
async fn remove_outbox(
    state: &DispatchState,
    queue: &Queue,
    subscription: &mut watch::Receiver<Subscription>,
) -> Result<(), StateError> {
    let name = queue.outbox;
    if state.snapshot()?.outbox(name)?.is_some() {
        state.with_lock(move |txn| txn.remove_outbox(name)).await?;
    }
    subscription.changed().await.map_err(|_| StateError::Closed)
}

impl<'a> Courier<'a> {
    fn new(
        engine: &'a Engine,
        queue: &'a Queue,
        notices: Notices,
        since: Option<EventId>,
    ) -> Result<Self, StateError> {
        let view = engine.state.snapshot()?;
        let saved = view.outbox(queue.outbox)?;
        let outbox = saved.clone().unwrap_or(Outbox::new(since.unwrap_or(view.last_event())));
        Ok(Self {
            engine,
            state: &engine.state,
            queue,
            notices,
            read: outbox.after,
            outbox,
            saved,
            waiting: VecDeque::new(),
            not_before: Watched::default(),
            given_up: None,
        })
    }

    /// Returns when the subscription changes, but never in the middle of a delivery.
    async fn work(
        mut self,
        subscription: &mut watch::Receiver<Subscription>,
    ) -> Result<(), StateError> {
        let mut changes = self.state.changes();
        loop {
            changes.mark_unchanged();
            let (rest, is_done) = match self.round().await {
                Ok(()) if self.has_one_ready() => (PACE, false),
                Ok(()) => (REST, self.waiting.is_empty()),
                Err(StateError::Closed) => return Err(StateError::Closed),
                // What was delivered is remembered, so a full disk repeats nothing.
                Err(error) => {
                    logger::error!(%error, "cannot send notices; trying again shortly");
                    (RETRY_AFTER, false)
                }
            };
            let next_round = async {
                sleep(rest).await;
                if is_done {
                    let _ = changes.changed().await;
                }
            };
            tokio::select! {
                biased;
                changed = subscription.changed() => return changed.map_err(|_| StateError::Closed),
                () = next_round => {}
            }
        }
    }

    async fn round(&mut self) -> Result<(), StateError> {
        // A new outbox must be durable before a delivery, which may be slow, and a crash.
        self.save().await?;
        while self.read_page()? {
            yield_now().await;
        }
        self.queue.waiting.store(self.waiting.len(), Relaxed);
        if let Some(mut notice) = self.next_notice()? {
            notice.log = self.log_of(&notice).await;
            self.deliver(&notice).await;
            self.queue.waiting.store(self.waiting.len(), Relaxed);
        }
        self.outbox.after =
            self.waiting.front().map_or(self.read, |(_, first)| EventId::new(first.id.get() - 1));
        self.save().await
    }

    /// Queues the notices in the next page of events. True if the page after it should be read too.
    fn read_page(&mut self) -> Result<bool, StateError> {
        if self.waiting.len() == MAX_WAITING {
            return Ok(false);
        }
        let view = self.state.snapshot()?;
        let page = view.events(None, self.read, PAGE)?;
        let is_full = page.len() == PAGE;
        for event in page {
            let id = event.id;
            if let Some(topic) = Topic::of(&event).filter(|it| self.notices.topics.contains(it)) {
                match topic.worth(&view, &event)? {
                    Worth::Notice if self.waiting.len() < MAX_WAITING => {
                        self.waiting.push_back((topic, event));
                    }
                    Worth::Nothing => {}
                    Worth::Notice | Worth::Undecided => return Ok(false),
                }
            }
            self.read = id;
        }
        Ok(is_full)
    }

    fn has_one_ready(&self) -> bool {
        !self.waiting.is_empty() && self.state.now().watched >= self.not_before
    }

    fn next_notice(&self) -> Result<Option<Notice>, StateError> {
        let Some((topic, event)) = self.waiting.front().filter(|_| self.has_one_ready()).cloned()
        else {
            return Ok(None);
        };
        let alike = self.waiting.iter().take_while(|(other, _)| *other == topic);
        let together = Some(alike.clone().count()).filter(|count| *count > FLOOD).unwrap_or(1);
        let more = alike.take(together).skip(1).map(|(_, event)| event.clone()).collect();

        let view = self.state.snapshot()?;
        let (task, mut root) = (task_if_kept(&view, event.task)?, None);
        while let Some(above) =
            task_if_kept(&view, root.as_ref().or(task.as_ref()).and_then(|below| below.parent))?
        {
            root = Some(above);
        }
        let schedule = match &event.kind {
            EventKind::ScheduleFired { schedule, .. } => Some(schedule.clone()),
            _ => root.as_ref().or(task.as_ref()).and_then(|top| top.schedule()).map(Into::into),
        };
        Ok(Some(Notice { topic, event, task, root, more, schedule, log: None }))
    }

    async fn log_of(&self, notice: &Notice) -> Option<String> {
        let lines = self.notices.log_lines;
        let is_wanted = lines > 0 && matches!(notice.topic, Topic::Blocked | Topic::Stuck);
        let reading = self.engine.log_tail(notice.task.as_ref().filter(|_| is_wanted)?, lines);
        timeout(MAX_LOG_READING, catch_panic(reading)).await.ok()?.ok()?
    }

    async fn deliver(&mut self, notice: &Notice) {
        let (event, more) = (notice.event.id, notice.more.len());
        let Err(why) = self.try_once(notice).await else {
            self.outbox = Outbox::new(self.outbox.after);
            self.waiting.drain(..=more);
            return;
        };
        logger::warn!("the notice of event {event} failed: {why}");
        self.outbox.fail(why.message);
        if self.outbox.failures < NOTICE_ATTEMPTS && !why.is_final {
            let own =
                FIRST_DELAY.saturating_mul(1 << (self.outbox.failures - 1)).min(LONGEST_DELAY);
            let asked = why.retry_after.map(|delay| delay.clamp(FIRST_DELAY, LONGEST_ASKED_DELAY));
            self.not_before = self.state.now().watched + asked.unwrap_or(own);
            return;
        }
        logger::error!("giving up the notice of event {event}");
        self.outbox.failures = 0;
        self.outbox.given_up += 1 + more as u64;
        self.given_up = Some((event, more as u64));
        self.waiting.drain(..=more);
    }

    async fn try_once(&self, notice: &Notice) -> Result<(), NotifyError> {
        let limit = self.notices.timeout;
        let call = async { self.notices.notifier.notify(notice).await };
        match timeout(limit, catch_panic(call)).await {
            Ok(Ok(delivered)) => delivered,
            Ok(Err(_)) => Err(NotifyError::new("the notifier panicked")),
            Err(_) => {
                let limit = humantime::format_duration(limit);
                Err(NotifyError::new(format_args!("it took longer than {limit}")))
            }
        }
    }

    async fn save(&mut self) -> Result<(), StateError> {
        if self.saved.as_ref() == Some(&self.outbox) {
            return Ok(());
        }
        let (name, outbox, given_up) = (self.queue.outbox, self.outbox.clone(), self.given_up);
        let saving = self.state.with_lock(move |txn| {
            // An earlier try, whose outcome was unknown, may have landed.
            let is_news = txn.outbox(name)?.as_ref() != Some(&outbox);
            if let Some((event, more)) = given_up.filter(|_| is_news) {
                txn.give_up_notice(event, more, outbox.error.clone().unwrap_or_default())?;
            }
            txn.set_outbox(name, &outbox).map(|()| outbox)
        });
        (self.saved, self.given_up) = (Some(saving.await?), None);
        Ok(())
    }
}
