//! The task that deals with Nomad for one run: its job is registered, looked at while there is
//! cause, and purged. A run whose relay reports on time costs Nomad nothing.

use std::io;
use std::time::Duration;

use dispatch_state::{Run, StateError, Watched};
use tokio::time::timeout;

use super::remote::{RemoteRun, Stage};

/// Looks at Nomad back off between these.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// What the follower remembers between its looks.
#[derive(Default)]
pub(super) struct FollowerState {
    /// Looks since there was last news.
    pub(super) looks: u32,
    /// Whether this follower has tried to register the job.
    pub(super) has_registered: bool,
    pub(super) refused_since: Option<Watched>,
    /// The last message before the silence that has had its alert.
    pub(super) alerted: Option<Watched>,
}

impl RemoteRun {
    /// Returns once the ledger is done with the run.
    pub(super) async fn follow(&self) {
        let mut notes = FollowerState::default();
        loop {
            // Boxed, or each of thousands would hold room for its largest call.
            let looked = match self.live_row() {
                Ok(Some(run)) => Box::pin(self.look(&run, &mut notes)).await,
                Ok(None) => return Box::pin(self.release()).await,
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
    async fn look(&self, run: &Run, notes: &mut FollowerState) -> io::Result<Duration> {
        let run_state = self.run_state().await?;
        match &run_state.stage {
            Stage::Placing(_) if run_state.orders.is_some() => {
                drop(run_state);
                self.handle_placement(run, notes).await.map(|()| notes.back_off())
            }
            Stage::Started(contact) => {
                let left = contact.until_silent(self.now());
                drop(run_state);
                if left.is_zero() { self.handle_silence(run, notes).await } else { Ok(left) }
            }
            _ => Ok(LONGEST_REST),
        }
    }
}

impl FollowerState {
    pub(super) fn back_off(&mut self) -> Duration {
        let rest = FIRST_REST.saturating_mul(2_u32.saturating_pow(self.looks));
        self.looks = self.looks.saturating_add(1);
        rest.min(LONGEST_REST)
    }
}
