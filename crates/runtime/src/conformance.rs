//! The tests that every [`Runtime`] must pass. Nothing here is promised to stay.
//!
//! Implement [`Fixture`], and [`conformance_tests!`](crate::conformance_tests) makes a test of each
//! of the [`cases`]. They know no process, and let time pass only through [`Fixture::pass`], so a
//! simulated runtime can take them under a paused clock.
#![allow(clippy::expect_used, clippy::panic, reason = "a case fails by panicking")]

pub mod cases;
mod in_memory;
mod subject;

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{Json, Run};

pub use self::in_memory::Memory;
use crate::{Launch, Runtime};

/// A place where runs happen, and the truth about them, which must not come from the runtime.
///
/// All of its work is a puppet: once started, it does nothing but obey its orders.
#[expect(async_fn_in_trait, reason = "a case never leaves its thread")]
pub trait Fixture {
    /// The runtime under test.
    type Runtime: Runtime;

    /// Opens a runtime on this place, as a new daemon would. Where two daemons cannot be at once,
    /// it gives another handle on the one that is still open.
    async fn open(&self) -> Arc<Self::Runtime>;

    /// The launch of a puppet, as a run that this place has never seen.
    async fn prepare(&self) -> Launch;

    /// Gives a puppet its next order, and need not wait for it. Orders given before a start wait.
    async fn order(&self, run: &Run, order: Order);

    /// Does what a daemon does before [`Runtime::forget`], for a runtime that reads the ledger.
    async fn record_death(&self, _run: &Run) {}

    /// How often the run's work has really started.
    async fn starts(&self, run: &Run) -> usize;

    /// Whether any part of the run's work is really running.
    async fn is_running(&self, run: &Run) -> bool;

    /// Lets this much time pass for the runtime and its work.
    async fn pass(&self, span: Duration) {
        tokio::time::sleep(span).await;
    }
}

/// What a puppet is told to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Print these bytes, and go on.
    Print(Vec<u8>),
    /// End well, with this output.
    Succeed(Option<Json>),
    /// End as failed.
    Fail,
    /// Lose whatever would have recorded its exit. Parts of it may go on running.
    Vanish,
}

impl Order {
    /// The order for a puppet that is a shell, and the child of whatever records its exit.
    pub fn shell_line(&self) -> String {
        let print = |bytes: &[u8]| {
            let escaped: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
            format!("printf '{escaped}'")
        };
        match self {
            Self::Print(bytes) => print(bytes),
            Self::Succeed(None) => "exit".into(),
            Self::Succeed(Some(output)) => {
                format!("{} > \"$DOGWATCH_OUTPUT\"; exit", print(output.as_str().as_bytes()))
            }
            Self::Fail => "exit 3".into(),
            Self::Vanish => "kill -9 $PPID".into(),
        }
    }
}

/// Makes a test of each conformance case, given the tests' attribute and an expression for a fresh
/// [`Fixture`]: `conformance_tests!(#[tokio::test] Cluster::start().await)`.
///
/// A runtime that cannot take over an earlier daemon's runs, or keeps no log, says why after its
/// fixture: `; no_adoption = "why"; no_log = "why"`. The cases that need it then show as ignored.
/// One that needs a server says `; ignored = "why"` before those, which holds for every case.
#[macro_export]
macro_rules! conformance_tests {
    (
        #[$test:meta] $fixture:expr
        $(; ignored = $ignored:literal)?
        $(; no_adoption = $no_adoption:literal)?
        $(; no_log = $no_log:literal)?
    ) => {
        $crate::conformance_tests!(@each [#[$test] $(#[ignore = $ignored])?] $fixture;
            probing_starts_nothing_and_forbids_nothing
            success_keeps_its_output
            success_needs_no_output
            failed_work_is_of_kind_failed
            timeout_ends_the_run_as_timed_out
            repeated_and_racing_launches_start_the_work_once
            launch_after_the_end_starts_nothing
            stop_forbids_a_later_launch
            stop_that_races_a_launch_leaves_nothing_running
            stop_ends_its_own_run_alone_and_can_be_repeated
            stop_after_an_exit_gives_that_exit
            vanished_run_is_gone_and_a_stop_ends_what_is_left
            progress_moves_with_output_and_rests_without
            changed_returns_however_a_run_ends
            changed_may_be_dropped_and_shared
            later_runtime_finishes_a_stop
        );
        $crate::conformance_tests!(@each [#[$test] $(#[ignore = $ignored])? $(#[ignore = $no_adoption])?] $fixture;
            later_runtime_adopts_a_live_run
            later_runtime_finds_what_ended_unwatched
        );
        $crate::conformance_tests!(@each [#[$test] $(#[ignore = $ignored])? $(#[ignore = $no_log])?] $fixture;
            log_resumes_by_offset
            log_outlives_its_run
        );
    };
    (@each $attributes:tt $fixture:expr; $($case:ident)*) => {
        $($crate::conformance_tests!(@one $attributes $fixture; $case);)*
    };
    (@one [$($attribute:tt)*] $fixture:expr; $case:ident) => {
        $($attribute)*
        async fn $case() {
            $crate::conformance::cases::$case(&$fixture).await;
        }
    };
}
