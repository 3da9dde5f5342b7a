//! Reading the ledger after each commit, and P3: what was shown or acknowledged stays.

use dispatch_state::{
    DispatchState, EventId, EventKind, Filter, RunEnd, RunId, StateError, Submitted, TaskId, Token,
    Version, View, audit,
};

use super::{Order, Witness};
use crate::world::State;
use crate::{Path, Promise};

/// Something that a client was told has happened.
#[derive(Debug)]
pub(crate) enum Ack {
    /// These tasks exist, with this title.
    Submitted(Submitted, String),
    Claimed(Token),
    Ended(RunId, RunEnd),
    LateReport(RunId),
    Row(TaskId, Version),
    /// After this many events comes one that carries out this order.
    Event(usize, Order),
}

impl State {
    /// Looks at the ledger after a step of its writer.
    pub(crate) fn see_ledger(&mut self, ledger: &DispatchState) {
        let was_current = self.witness.is_current;
        if was_current {
            self.witness.read_until = self.now();
        }
        let seen = ledger.snapshot().and_then(|view| {
            let is_unchanged = self.disk.syncs() == self.witness.syncs
                && Some(view.last_event()) == self.witness.last_event;
            if was_current && is_unchanged { Ok(()) } else { self.read(&view, !was_current) }
        });
        self.witness.is_current = seen.is_ok();
        match seen {
            Ok(()) => self.verify_acks(),
            Err(error @ (StateError::Storage(_) | StateError::DiskFull)) => {
                self.note(format_args!("the ledger cannot be read: {error}"));
            }
            Err(error) => self.breach(Promise::P3, error),
        }
    }

    pub(crate) fn see_restart(&mut self, ledger: &DispatchState) {
        self.witness.is_current = false;
        self.witness.inherited.clear();
        self.see_ledger(ledger);
        self.forget_silences();
        let undead = self.witness.undead_processes().into_iter();
        self.witness.inherited = undead.filter(|run| self.witness.end_of(*run).is_none()).collect();
    }

    /// It must be in the ledger already, or if that cannot be read just now, as soon as it can.
    pub(crate) fn see_ack(&mut self, ack: Ack) {
        self.note(format_args!("acknowledged: {ack:?}"));
        self.witness.unverified.push(ack);
        if self.witness.is_current {
            self.verify_acks();
        }
    }

    /// A submission was told that nothing of it was saved.
    pub(crate) fn see_refusal(&mut self, title: String) {
        self.witness.refused.insert(title);
        self.verify_refusals();
    }

    /// `from_the_start` is for a ledger that has been opened again.
    fn read(&mut self, view: &impl View, from_the_start: bool) -> Result<(), StateError> {
        self.took(Path::Commit);
        self.witness.syncs = self.disk.syncs();
        let mut tasks =
            view.tasks(&Filter::new())?.into_iter().map(|task| (task.id, task)).collect();
        self.see_removals(&mut tasks);
        for (id, before) in std::mem::replace(&mut self.witness.tasks, tasks) {
            let now = self.witness.tasks.get(&id);
            if !now.is_some_and(|now| now.version > before.version || *now == before) {
                self.breach(Promise::P3, format_args!("task {id} lost version {}", before.version));
            }
        }

        let known = self.witness.last_event.replace(view.last_event()).map_or(0, EventId::get);
        let after = if from_the_start { 0 } else { known.saturating_sub(1) };
        let mut old = view.events(None, EventId::new(after), usize::MAX)?;
        let news = old.split_off(old.partition_point(|event| event.id.get() <= known));
        let witness = &self.witness;
        let shown = witness.history.iter().filter(|it| it.id.get() > after && self.must_keep(it));
        if !shown.eq(old.iter().filter(|it| self.must_keep(it))) {
            self.breach(Promise::P3, format_args!("some of the first {known} events are lost"));
            return Ok(());
        }
        let fenced = self
            .witness
            .attempts
            .values()
            .filter(|it| it.end.is_some())
            .map(|it| it.run.id)
            .collect();
        for (place, event) in news.iter().enumerate() {
            self.see_event(view, event, news.get(place + 1))?;
            self.witness.history.push(event.clone());
        }
        self.see_standings();
        self.see_schedule(view)?;
        self.see_records(view, &fenced)?;
        self.see_deaths(view)?;
        self.verify_refusals();
        if let Some(violation) = audit(view)?.first() {
            self.breach(Promise::Sound, violation);
        }
        Ok(())
    }

    fn verify_acks(&mut self) {
        for ack in std::mem::take(&mut self.witness.unverified) {
            if !self.witness.bears_out(&ack) {
                let promise =
                    if matches!(ack, Ack::LateReport(_)) { Promise::P4 } else { Promise::P3 };
                self.breach(
                    promise,
                    format_args!("the ledger lacks what it acknowledged: {ack:?}"),
                );
            }
        }
    }

    fn verify_refusals(&mut self) {
        let Witness { tasks, refused, .. } = &self.witness;
        if let Some(task) =
            tasks.values().find(|task| refused.contains(&task.title)).map(|it| it.id)
        {
            self.breach(Promise::P3, format_args!("task {task} was refused, and yet it exists"));
        }
    }
}

impl Witness {
    fn bears_out(&self, ack: &Ack) -> bool {
        match ack {
            // What was written in the commit that removed it was never to be seen.
            Ack::LateReport(run) if self.is_removed(*run) => true,
            Ack::Row(task, _)
            | Ack::Event(_, Order::Cancel(task) | Order::Retry(task) | Order::Move(task, _))
                if self.removed.contains(task) =>
            {
                true
            }
            Ack::Submitted(submitted, title) => {
                let titled = self.tasks.values().filter(|task| task.title == *title);
                titled.map(|task| task.id).eq(submitted.ids())
            }
            Ack::Claimed(token) => {
                self.attempts.get(&token.run()).is_some_and(|it| it.run.token == *token)
            }
            Ack::Ended(run, end) => {
                self.end_of(*run) == Some(*end)
                    || (*end == RunEnd::Succeeded && self.has_reported(*run))
            }
            Ack::LateReport(run) => self.history.iter().any(|event| {
                event.run == Some(*run) && matches!(event.kind, EventKind::ReportRefused(_))
            }),
            Ack::Row(task, version) => {
                self.tasks.get(task).is_some_and(|it| it.version >= *version)
            }
            Ack::Event(since, order) => {
                self.history.iter().skip(*since).any(|event| self.carries_out(event, order))
            }
        }
    }
}
