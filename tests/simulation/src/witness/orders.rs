//! Work is called off only for a cause: an operator's order, or what has become of a related task.

use dispatch_state::{Event, EventKind, Kind, Pause, Reason, Status, Task, TaskId};

use super::Witness;
use super::tear_downs::is_named;
use crate::Promise;
use crate::world::State;

/// Something that an operator asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Cancel(TaskId),
    Retry(TaskId),
    Move(TaskId, Status),
    Pause(Pause),
    /// For an agent, this also unparks its account.
    Resume(Pause, Option<String>),
}

/// A task's status and reason, by the events so far. Its row may be many events further on.
pub(super) type Standing = (Status, Option<Reason>);

impl State {
    pub(crate) fn see_order(&mut self, order: Order) {
        self.witness.orders.push(order);
    }

    /// An order that has been answered accounts for nothing that happens later.
    pub(crate) fn see_order_answered(&mut self, order: &Order) {
        let Witness { orders, is_current, .. } = &mut self.witness;
        if let Some(place) = orders.iter().position(|it| it == order).filter(|_| *is_current) {
            orders.remove(place);
        }
    }

    /// `next` is the event after this one, if that has been committed.
    pub(super) fn see_cause(&mut self, task: &Task, event: &Event, next: Option<&Event>) {
        let (id, witness) = (task.id, &self.witness);
        let was_ordered = |order| witness.orders.contains(&order);
        let has_cause = match &event.kind {
            EventKind::RunCancelled => next.is_some_and(|next| {
                next.task == Some(id)
                    && matches!(
                        next.kind,
                        EventKind::TaskCancelled(_) | EventKind::TaskMoved { .. }
                    )
            }),
            EventKind::TaskCancelled(reason) | EventKind::CancelBegun(reason) => {
                witness.may_cancel(task, reason)
            }
            // A task that has only had an alert is retried by way of `blocked`.
            EventKind::TaskMoved { to, .. } => {
                was_ordered(Order::Move(id, *to))
                    || (was_ordered(Order::Retry(id))
                        && next.is_some_and(|next| witness.carries_out(next, &Order::Retry(id))))
            }
            // A handler's next run tries again the child whose failure ended its last.
            EventKind::TaskRetried if witness.line(id).any(|it| it.is_spawned) => true,
            EventKind::TaskRetried => witness.line(id).any(|it| was_ordered(Order::Retry(it.id))),
            _ => true,
        };
        if !has_cause {
            self.breach(
                Promise::P5,
                format_args!("nothing called for this, of task {id}: {event}"),
            );
        }
        self.see_tear_down(task, &event.kind);
        self.witness.standings.extend(standing_after(&event.kind).map(|standing| (id, standing)));
    }

    /// No row changes its status, or spends a retry, without an event that accounts for it.
    pub(super) fn see_standings(&mut self) {
        let Witness { tasks, failures, .. } = &self.witness;
        let overspends = |it: &&Task| {
            it.failures + it.transient_failures > failures.get(&it.id).copied().unwrap_or(0)
        };
        if let Some(id) = tasks.values().find(overspends).map(|task| task.id) {
            self.breach(Promise::Sound, format_args!("task {id} spent a retry without a failure"));
        }
        let Witness { tasks, standings, .. } = &self.witness;
        let differs = |it: &&Task| standings.get(&it.id) != Some(&(it.status, it.reason.clone()));
        if let Some((id, status)) = tasks.values().find(differs).map(|it| (it.id, it.status)) {
            let detail =
                format!("task {id} is {status}, and by its events {:?}", standings.get(&id));
            self.breach(Promise::Sound, detail);
        }
    }
}

impl Witness {
    /// Whether this event shows that what was ordered has come about.
    pub(super) fn carries_out(&self, event: &Event, order: &Order) -> bool {
        let puts = |task: &TaskId, status| {
            event.task == Some(*task)
                && standing_after(&event.kind).is_some_and(|it| it.0 == status)
        };
        match order {
            Order::Cancel(task) => {
                puts(task, Status::Cancelled)
                    || (event.task == Some(*task)
                        && matches!(event.kind, EventKind::CancelBegun(_)))
            }
            Order::Move(task, status) => puts(task, *status),
            Order::Retry(task) => {
                event.kind == EventKind::TaskRetried
                    && event.task.is_some_and(|retried| self.is_in_scope(retried, *task))
            }
            Order::Pause(pause) => matches!(&event.kind, EventKind::Paused(it) if it == pause),
            Order::Resume(pause, account) => match &event.kind {
                EventKind::Resumed(it) => it == pause,
                EventKind::AccountUnparked(it) => Some(it) == account.as_ref(),
                _ => false,
            },
        }
    }

    fn may_cancel(&self, task: &Task, reason: &Reason) -> bool {
        let standing = |task: &TaskId| self.standings.get(task);
        let is_step = task.step.is_some();
        if self.cancelling.get(&task.id) == Some(reason) {
            return true;
        }
        // A workflow or a handler may give up on a child that is blocked, which keeps its reason.
        if (is_step || task.is_spawned)
            && standing(&task.id) == Some(&(Status::Blocked, Some(reason.clone())))
        {
            return true;
        }
        // A merge is called off once its task no longer waits for it.
        let is_unawaited = |parent: TaskId| {
            let own = self.history.iter().rev().filter(|event| event.task == Some(parent));
            let mut moves = own.filter(|event| standing_after(&event.kind).is_some());
            moves.next().is_some_and(|event| event.kind != EventKind::MergeRequested(task.id))
        };
        if task.merges && task.parent.is_some_and(is_unawaited) {
            return true;
        }
        match reason {
            Reason::Overtaken { by } => {
                task.schedule().is_some()
                    && task.id < *by
                    && standing(&task.id).is_some_and(|it| it.0 == Status::Blocked)
                    && standing(by).is_some_and(|it| matches!(it.0, Status::Done | Status::Review))
            }
            Reason::Operator => self.orders.contains(&Order::Cancel(task.id)),
            Reason::Withdrawn { by } => {
                (task.is_spawned || is_named(task, "down")) && task.parent == Some(*by)
            }
            Reason::Rejected { .. } if task.is_question => true,
            Reason::Abandoned { by } => {
                let stops_it = self.cancelling.contains_key(by) && !is_named(task, "down");
                task.parent == Some(*by)
                    && (stops_it || standing(by).is_some_and(|it| it.0.has_ended()))
            }
            Reason::StepFailed { task: step, .. } => {
                task.kind == Kind::Workflow
                    && self.tasks.get(step).is_some_and(|step| step.parent == Some(task.id))
                    && standing(step).is_some_and(|it| it.0 == Status::Cancelled)
            }
            Reason::Rejected { .. }
                if is_step && self.rejected().any(|it| Some(it) == task.parent) =>
            {
                true
            }
            Reason::Rejected { .. } => self.tasks.values().any(|gate| {
                is_step
                    && (gate.kind, gate.parent) == (Kind::Gate, task.parent)
                    && standing(&gate.id).is_some_and(|it| it.1.as_ref() == Some(reason))
            }),
            _ => false,
        }
    }
}

fn standing_after(event: &EventKind) -> Option<Standing> {
    let status = match event {
        EventKind::TaskBlocked(reason) => return Some((Status::Blocked, Some(reason.clone()))),
        EventKind::TaskCancelled(reason) => return Some((Status::Cancelled, Some(reason.clone()))),
        EventKind::TaskAdded
        | EventKind::TaskRetried
        | EventKind::TaskSuspended
        | EventKind::TurnAdded(_)
        | EventKind::TaskRecovered { .. }
        | EventKind::RetryScheduled { .. } => Status::Todo,
        EventKind::TaskStarted | EventKind::RunClaimed { .. } | EventKind::MergeRequested(_) => {
            Status::InProgress
        }
        EventKind::TaskDone
        | EventKind::TaskMerged
        | EventKind::TaskApproved
        | EventKind::QuestionAnswered(_) => Status::Done,
        EventKind::TaskSkipped => Status::Skipped,
        EventKind::ReviewRequested | EventKind::QuestionAsked => Status::Review,
        EventKind::TaskMoved { to, .. } => *to,
        _ => return None,
    };
    Some((
        status,
        matches!(status, Status::Blocked | Status::Cancelled).then_some(Reason::Operator),
    ))
}
