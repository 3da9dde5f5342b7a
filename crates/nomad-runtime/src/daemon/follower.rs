//! The task that deals with Nomad for one run: its job is registered, looked at while there is
//! cause, and purged. A run whose relay reports on time costs Nomad nothing.

use std::io;
use std::time::Duration;

use dispatch_state::{Run, StateError, Watched};
use tokio::time::timeout;

use super::remote::{Remote, Stage};

/// Looks at Nomad back off between these.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// What the follower remembers between its looks.
#[derive(Default)]
pub(super) struct Notes {
    /// Looks since there was last news.
    pub(super) looks: u32,
    /// Whether this follower has tried to register the job.
    pub(super) has_registered: bool,
    pub(super) refused_since: Option<Watched>,
    /// The last message before the silence that has had its alert.
    pub(super) alerted: Option<Watched>,
}

impl Remote {
    /// Returns once the ledger is done with the run.
    pub(super) async fn follow(&self) {
        let mut notes = Notes::default();
        loop {
            // Boxed, or each of thousands would hold room for its largest call.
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
                let left = contact.until_silent(self.now());
                drop(standing);
                if left.is_zero() { self.see_to_silence(run, notes).await } else { Ok(left) }
            }
            _ => Ok(LONGEST_REST),
        }
    }
}

impl Notes {
    pub(super) fn back_off(&mut self) -> Duration {
        let rest = FIRST_REST.saturating_mul(2_u32.saturating_pow(self.looks));
        self.looks = self.looks.saturating_add(1);
        rest.min(LONGEST_REST)
    }
}
