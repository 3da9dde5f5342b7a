//! A relay's work once it has been answered: watching the keeper, and telling the daemon.

use std::io;
use std::time::Duration;

use dispatch_state::{Exit, Failure};
use process_runtime::remote::{Job, Moment, TetheredRun};
use runtime::{Probe, Stop};
use tokio::signal::unix::Signal;
use tokio::time::{sleep, timeout};

use super::link::Link;
use crate::wire::{Answer, Message, Outcome, Report};

/// A piece of log is halved after each report that fails, for a slow link or a strict proxy.
const MAX_PIECE_BYTES: usize = 1 << 20;
const MIN_PIECE_BYTES: usize = 4 << 10;
/// A piece ends early rather than change its source more often than this.
const MAX_SOURCES: usize = 4096;
/// A report may take this share of the lease, so that one that stalls leaves time for another.
const TRIES_A_LEASE: u32 = 4;
/// Between full pieces of a live run's log, so that a flood takes at most 10 MiB a second.
const FLOOD_REST: Duration = Duration::from_millis(100);
const STOP_AGAIN_AFTER: Duration = Duration::from_millis(200);
/// Between the reports of a relay that has no orders.
const CLEARING_REST: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    run: TetheredRun,
    link: Link,
    allocation: String,
    lease: Option<Duration>,
    every: Duration,
    progress: u64,
    log_end: u64,
    piece_bytes: usize,
    must_stop: bool,
    /// Why the work could not be started.
    failure: Option<Failure>,
}

impl Reporter {
    pub(super) fn new(run: TetheredRun, link: Link, allocation: String) -> Self {
        Self {
            run,
            link,
            allocation,
            lease: None,
            every: CLEARING_REST,
            progress: 0,
            log_end: 0,
            piece_bytes: MAX_PIECE_BYTES,
            must_stop: false,
            failure: None,
        }
    }

    pub(super) async fn start(
        &mut self,
        job: io::Result<Job>,
        asked: Moment,
        lease: Option<Duration>,
        every: Duration,
    ) {
        (self.lease, self.every) = (lease, every);
        let unready = |error| Failure::transient(format!("cannot prepare its folder: {error}"));
        let until = lease.map_or(Moment::NEVER, |lease| asked + lease);
        let started = async { self.run.start(job.map_err(unready)?, until).await };
        self.failure = started.await.err();
        self.must_stop = self.failure.is_some();
    }

    pub(super) fn clear_up(&mut self) {
        self.must_stop = true;
    }

    /// Reports until the daemon wants no more. Nomad's request to end is passed on to the keeper.
    pub(super) async fn report_until_done(mut self, shutdown: &mut Signal) -> io::Result<()> {
        loop {
            let outcome = self.look()?;
            let is_ending = self.must_stop;
            let Some(rest) = self.report(outcome).await? else {
                return kill_what_is_left(&self.run).await;
            };
            tokio::select! {
                () = sleep(rest) => {}
                () = self.run.finished(), if !is_ending => {}
                _ = shutdown.recv() => drop(self.run.abandon()),
            }
        }
    }

    /// Gives the outcome once nothing of the work is left.
    fn look(&mut self) -> io::Result<Option<Outcome>> {
        match self.run.probe()? {
            Probe::Alive { progress } => self.progress = progress,
            // A keeper that was killed may have left survivors.
            _ => self.must_stop = true,
        }
        let Some(Stop::Dead(exit)) = self.must_stop.then(|| self.run.stop()).transpose()? else {
            return Ok(None);
        };
        let exit = exit.or_else(|| self.failure.clone().map(|failure| Exit::new(Err(failure))));
        Ok(Some(exit.map_or(Outcome::Lost, |exit| Outcome::Exited(Box::new(exit)))))
    }

    /// Gives how long to rest before the next report, or `None` if no more is wanted.
    async fn report(&mut self, outcome: Option<Outcome>) -> io::Result<Option<Duration>> {
        let is_over = outcome.is_some();
        let (log_offset, chunk) = self.run.log(self.log_end, self.piece_bytes)?;
        let (mut piece, mut log_sources) = (chunk.bytes, chunk.sources);
        if let Some(&(end, _)) = log_sources.get(MAX_SOURCES) {
            piece.truncate(end);
            log_sources.truncate(MAX_SOURCES);
        }
        let reach = log_offset + piece.len() as u64;
        let (next_offset, next_byte) = self.run.log(reach, 1)?;
        let log_length = next_offset + next_byte.bytes.len() as u64;
        let report = Message::Report(Report {
            allocation: self.allocation.clone(),
            progress: self.progress,
            every: self.every,
            log_from: self.log_end,
            log_offset,
            log_sources,
            log_length,
            outcome,
        });
        // The lease runs from before the daemon has the report, so it ends here first.
        let sent = Moment::now();
        let limit = self.lease.filter(|_| !is_over).map_or(Duration::MAX, |it| it / TRIES_A_LEASE);
        let (log_end, must_stop) = match timeout(limit, self.link.send(&report, &piece)).await {
            Ok(Some(Answer::Heard { log_end, must_stop })) => (log_end, must_stop),
            Ok(Some(Answer::Leave)) => return Ok(None),
            _ => {
                self.piece_bytes = MIN_PIECE_BYTES.max(piece.len() / 2);
                return Ok(Some(self.every));
            }
        };
        self.piece_bytes = MAX_PIECE_BYTES.min(self.piece_bytes + self.piece_bytes / 8);
        if let Some(lease) = self.lease {
            self.run.renew(sent + lease);
        }
        let has_moved = std::mem::replace(&mut self.log_end, log_end) != log_end;
        let is_told_to_stop = must_stop && !self.must_stop;
        self.must_stop |= must_stop;
        let rest = match (is_over, has_moved) {
            (true, true) => Duration::ZERO,
            _ if is_told_to_stop => Duration::ZERO,
            (false, true) if log_length > reach => FLOOD_REST,
            (false, _) if self.must_stop => STOP_AGAIN_AFTER,
            _ => self.every,
        };
        Ok(Some(rest.min(self.every)))
    }
}

/// Kills the run's processes and waits for their death. There is no grace, since a retry may be
/// running.
pub(super) async fn kill_what_is_left(run: &TetheredRun) -> io::Result<()> {
    run.renew(Moment::now());
    while !matches!(run.stop()?, Stop::Dead(_)) {
        sleep(STOP_AGAIN_AFTER).await;
    }
    Ok(())
}
