//! One run's dealings with Nomad: its job is registered, looked at while there is cause, and purged.
//!
//! A run whose relay reports on time costs Nomad nothing.

use std::io;
use std::time::Duration;

use dispatch_state::{Exit, Failure, FailureKind, Run, StateError, View, Watched};
use runtime::Delay;
use tokio::time::{sleep, timeout};

use super::remote::{Contact, Remote, Stage};
use crate::nomad::{Allocation, Evaluation, Miss, Nomad};
use crate::wire::Outcome;

/// Looks at Nomad back off between these.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A server that has just restarted denies good tokens for a moment.
const MAX_REFUSAL: Duration = Duration::from_secs(10);
/// A silence is worth an event once it has lasted this many times what makes it one.
const PATIENCES_TO_NOTE: u32 = 3;
/// For a keeper to kill its tree, on top of a tenth of the lease for clocks that drift.
const TIME_TO_KILL: Duration = Duration::from_secs(2);
/// A job that stays behind starts nothing, and Nomad collects it in the end.
const PURGE_ATTEMPTS: u32 = 8;

/// What the follower remembers between its looks.
#[derive(Default)]
struct Notes {
    /// Looks since the run last changed its stage.
    looks: u32,
    is_registered: bool,
    refused_since: Option<Watched>,
    /// The last message before the silence that has had its event.
    noted: Option<Watched>,
}

/// Where a job whose relay has not asked for the permit has got to.
enum Placement {
    Delayed(Delay),
    Unknown,
    Failed(Failure),
}

impl Remote {
    /// Returns once the ledger is done with the run.
    pub(super) async fn follow(&self) {
        let mut notes = Notes::default();
        loop {
            let looked = match self.live_row() {
                Ok(Some(run)) => Box::pin(self.look(&run, &mut notes)).await,
                Ok(None) => return Box::pin(self.let_go()).await,
                Err(StateError::Closed) => return,
                Err(error) => Err(io::Error::other(error)),
            };
            let rest = looked.unwrap_or_else(|error| {
                logger::debug!(run = %self.id, %error, "cannot follow a run; trying again shortly");
                notes.back_off()
            });
            if timeout(rest, self.wake.notified()).await.is_ok() {
                notes.looks = 0;
            }
        }
    }

    /// Gives how long to rest before the next look.
    async fn look(&self, run: &Run, notes: &mut Notes) -> io::Result<Duration> {
        let standing = self.standing().await?;
        match &standing.stage {
            Stage::Placing(_) if standing.orders.is_some() => {
                drop(standing);
                self.see_to_placement(run, notes).await.map(|()| notes.back_off())
            }
            Stage::Started(contact) => {
                let due = contact.patience().min(contact.lapse().unwrap_or(Duration::MAX));
                let left = due.saturating_sub(self.quiet(contact));
                drop(standing);
                if left.is_zero() { self.see_to_silence(run, notes).await } else { Ok(left) }
            }
            _ => Ok(LONGEST_REST),
        }
    }

    async fn see_to_placement(&self, run: &Run, notes: &mut Notes) -> io::Result<()> {
        let placement = match self.shared.pool_of(run) {
            Ok(nomad) => self.place(&nomad, run, notes).await,
            Err(failure) => Placement::Failed(failure),
        };
        let mut standing = self.standing().await?;
        match (placement, &mut standing.stage) {
            (Placement::Delayed(news), Stage::Placing(delay)) => *delay = news,
            (Placement::Failed(failure), _) => {
                let outcome = Outcome::Exited(Box::new(Exit::new(Err(failure))));
                self.end_unstarted(&mut standing, outcome).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn place(&self, nomad: &Nomad, run: &Run, notes: &mut Notes) -> Placement {
        let starting = |how: String| Placement::Delayed(Delay::Starting(how));
        if notes.is_registered {
            // In this order, whatever a finished evaluation has placed is in the second list.
            let both = async { Ok((nomad.evaluations(run).await?, nomad.allocations(run).await?)) };
            match both.await.map(|(tries, copies)| placement(&tries, &copies, nomad)) {
                Ok(Placement::Unknown) => {}
                Ok(known) => return known,
                Err::<_, Miss>(miss) => return starting(miss.to_string()),
            }
        }
        let (registered, now) = (nomad.register(run).await, self.shared.state.now().watched);
        let refused_since = notes.refused_since.take().unwrap_or(now);
        match registered {
            Ok(()) => {
                if !std::mem::replace(&mut notes.is_registered, true) {
                    notes.looks = 0;
                }
                starting("Nomad is placing it".into())
            }
            Err(Miss::Refused(why)) if now.since(refused_since) >= MAX_REFUSAL => {
                Placement::Failed(Failure::new(FailureKind::Structural, why))
            }
            Err(Miss::Refused(why)) => {
                (notes.refused_since, notes.looks) = (Some(refused_since), notes.looks.min(2));
                starting(why)
            }
            Err(Miss::Away(why)) => starting(why),
        }
    }

    async fn see_to_silence(&self, run: &Run, notes: &mut Notes) -> io::Result<Duration> {
        // First without Nomad, which may be as far out of reach as the node.
        self.judge_silence(None, notes).await?;
        let copies = match self.shared.pool_of(run) {
            Ok(nomad) => nomad.allocations(run).await.map_err(|miss| miss.to_string()),
            Err(failure) => Err(failure.message),
        };
        let seen = copies.and_then(|copies| {
            let is_it = |copy: &Allocation| run.holder().is_some_and(|it| it.allocation == copy.id);
            copies.into_iter().find(is_it).ok_or_else(|| "Nomad no longer lists it".into())
        });
        if seen.as_ref().is_ok_and(Allocation::has_ended) {
            sleep(TIME_TO_KILL).await;
        }
        let until_due = self.judge_silence(Some(seen), notes).await?;
        Ok(notes.back_off().min(until_due))
    }

    /// Gives the time until a silence that goes on calls for something new.
    async fn judge_silence(
        &self,
        seen: Option<Result<Allocation, String>>,
        notes: &mut Notes,
    ) -> io::Result<Duration> {
        let mut standing = self.standing().await?;
        let Stage::Started(contact) = &mut standing.stage else { return Ok(Duration::ZERO) };
        let (quiet, patience) = (self.quiet(contact), contact.patience());
        let has_lapsed = contact.lapse().is_some_and(|lapse| quiet >= lapse);
        if quiet < patience && !has_lapsed {
            return Ok(Duration::ZERO);
        }
        if has_lapsed || matches!(&seen, Some(Ok(copy)) if copy.has_ended()) {
            return self.end(&mut standing, Outcome::Lost).await.map(|()| Duration::ZERO);
        }
        if seen.is_some() || contact.silence.is_none() {
            contact.silence = Some(explanation(contact, seen.as_ref()));
        }
        let noteworthy = patience.saturating_mul(PATIENCES_TO_NOTE);
        if let Some(why) = contact.silence.clone().filter(|_| quiet >= noteworthy && seen.is_some())
            && notes.noted.replace(contact.heard) != Some(contact.heard)
        {
            let id = self.id;
            let noting = self.shared.state.with_lock(move |txn| txn.note_unreachable(id, why));
            noting.await.map_err(io::Error::other)?;
        }
        let ahead = [Some(noteworthy), contact.lapse()].into_iter().flatten();
        let until_due = ahead.filter_map(|due| due.checked_sub(quiet)).min();
        self.publish(&standing);
        Ok(until_due.unwrap_or(Duration::MAX))
    }

    async fn let_go(&self) {
        // An operator may have declared it dead.
        if let Ok(mut standing) = self.standing().await
            && !matches!(standing.stage, Stage::Over(_))
        {
            standing.stage = Stage::Over(Outcome::Lost);
            self.publish(&standing);
        }
        let Ok(run) = self.shared.state.snapshot().and_then(|view| view.run(self.id)) else {
            return;
        };
        let mut notes = Notes::default();
        while let Ok(nomad) = self.shared.pool_of(&run) {
            match nomad.purge(&run).await {
                Err(Miss::Away(_)) if notes.looks < PURGE_ATTEMPTS => sleep(notes.back_off()).await,
                Err(miss) => return logger::debug!(run = %run.id, "its job stays behind: {miss}"),
                Ok(()) => return,
            }
        }
    }

    fn quiet(&self, contact: &Contact) -> Duration {
        self.shared.state.now().watched.since(contact.heard)
    }
}

impl Notes {
    fn back_off(&mut self) -> Duration {
        let rest = FIRST_REST.saturating_mul(2_u32.saturating_pow(self.looks));
        self.looks = self.looks.saturating_add(1);
        rest.min(LONGEST_REST)
    }
}

impl Contact {
    /// After this long unheard, its keeper has killed the work.
    fn lapse(&self) -> Option<Duration> {
        self.holder.lease.map(|lease| lease.saturating_add(lease / 10 + TIME_TO_KILL))
    }
}

/// None of these has the permit, so giving up on all of them is safe, whatever they are doing.
fn placement(tries: &[Evaluation], copies: &[Allocation], nomad: &Nomad) -> Placement {
    if let Some(copy) = copies.iter().find(|copy| copy.is_under_way()) {
        let (node, url) = (&copy.node_name, &nomad.cluster.daemon_url);
        return Placement::Delayed(Delay::Starting(match copy.is_running() {
            true => format!("it is on node `{node}`, and has yet to reach the daemon at {url}"),
            false => format!("on node `{node}` it is {}", copy.story()),
        }));
    }
    if let Some(shortage) = tries.iter().find_map(Evaluation::shortage) {
        return Placement::Delayed(Delay::NoRoom(shortage));
    }
    if tries.iter().any(Evaluation::is_pending) {
        return Placement::Delayed(Delay::Starting("Nomad is placing it".into()));
    }
    copies.iter().max_by_key(|copy| copy.create_index).map_or(Placement::Unknown, |last| {
        let message =
            format!("it never started: on node `{}` it is {}", last.node_name, last.story());
        // The next try may get another node.
        Placement::Failed(Failure::new(FailureKind::Transient, message))
    })
}

fn explanation(contact: &Contact, seen: Option<&Result<Allocation, String>>) -> String {
    let nomad = match seen {
        Some(Ok(copy)) => format!(", and to Nomad it is {}", copy.story()),
        Some(Err(why)) => format!(", and {why}"),
        None => String::new(),
    };
    let next = match contact.holder.lease {
        Some(lease) => {
            format!("it counts as lost after its lease of {}", humantime::format_duration(lease))
        }
        None => "if you are sure that it is dead, use `dogwatch declare-dead`".into(),
    };
    format!("node `{}` has stopped reporting{nomad}; {next}", contact.holder.node)
}
