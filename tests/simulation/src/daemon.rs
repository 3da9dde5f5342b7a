//! The daemon's lives: the real dispatcher on the real ledger, whose writer is stepped from here.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};

use dispatch_state::testing::SteppedWriter;
use dispatch_state::{DispatchState, Kind, StateError};
use dispatcher::{DispatchError, Dispatcher};
use recovery::Recovery;
use team_routing::{Router, Team};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::link::Link;
use crate::scenario::{AGENTS, PULSE, TEAMS};
use crate::world::{State, World};
use crate::{Fault, Path, Promise, durable, faults};

/// A daemon that is up.
#[derive(Clone)]
pub(crate) struct Daemon {
    pub(crate) dispatcher: Dispatcher,
    /// For the rival, on the same ledger and machine as the dispatcher's own.
    pub(crate) recovery: Recovery,
    life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Death {
    Exit,
    Kill,
    PowerLoss,
}

/// Whether one daemon still lives.
#[derive(Clone, Default)]
pub(crate) struct Life(Arc<(AtomicBool, Notify)>);

/// Wakes the writer when every task is idle and a section waits. Tokio would otherwise move the
/// clock on, since a stepped writer has nothing to wait on.
#[derive(Default)]
pub(crate) struct Doorbell {
    ledger: Mutex<Option<DispatchState>>,
    bell: Notify,
}

struct Entropy(fastrand::Rng);

/// Starts a daemon, serves its lock until it dies, and starts the next.
pub(crate) async fn keep_running(world: World, doorbell: Arc<Doorbell>) {
    loop {
        world.lock().doom = None;
        faults::before_start(&world);
        let (disk, clock) = {
            let state = world.lock();
            (state.disk.clone(), state.clock.clone())
        };
        let open = || disk.open_stepped(DispatchState::builder().clock(clock));
        match faults::with_trap(&world, open) {
            Ok((ledger, writer)) => live(&world, &doorbell, ledger, writer).await,
            Err(error) => {
                let mut state = world.lock();
                state.note(format_args!("the ledger does not open: {error}"));
                if matches!(error, StateError::Damaged(_)) && state.doom.is_none() {
                    state.breach(Promise::P3, error);
                }
                state.step();
            }
        }
        let is_quick = world.lock().chance.bool();
        world.weather(..if is_quick { 20 } else { 2_500 }).await;
    }
}

async fn live(
    world: &World,
    doorbell: &Doorbell,
    ledger: DispatchState,
    mut writer: SteppedWriter,
) {
    if world.lock().doom.is_some() {
        return;
    }
    writer.set_entropy(Entropy(world.lock().chance.fork()));
    let daemon = start(world, &ledger);
    faults::after_start(world);
    let doomed = world.lock().doomed.clone();
    let serving = async {
        while world.lock().doom.is_none() {
            doorbell.wait_for_a_section(&ledger).await;
            world.jitter().await;
            if world.lock().strikes(Fault::SlowCommit, 25) {
                world.weather(..4_000).await;
            }
            commit(world, &ledger, &mut writer);
        }
    };
    tokio::select! {
        biased;
        () = doomed.notified() => {}
        () = serving => {}
    }
    doorbell.answer_for(None);
    daemon.life.end();
    // Outside the world's lock, which a handler takes as it is dropped.
    let last = world.lock().daemon.take();
    drop((last, daemon));
    // A daemon that was not killed makes a last checkpoint.
    faults::with_trap(world, || drop(writer));
}

fn start(world: &World, ledger: &DispatchState) -> Daemon {
    let mut state = world.lock();
    state.note("a daemon starts");
    state.see_restart(ledger);
    let life = Life::default();
    let machine = state.machine.clone();
    let link = Arc::new(Link { world: world.clone(), machine, life: life.clone() });
    let mut settings = state.scenario.settings.clone();
    settings.teams.insert(TEAMS[2].into(), Team::new(AGENTS, Router::Slow(link.clone())));
    let saga = {
        let (world, life) = (world.clone(), life.clone());
        move |job, parts| durable::run(world.clone(), life.clone(), job, parts)
    };
    let daemon = Daemon {
        recovery: Recovery::new(ledger.clone(), link.clone(), settings.recovery.clone()),
        dispatcher: Dispatcher::builder(ledger.clone())
            .runtime(Kind::Command, link.clone())
            .runtime(Kind::Prompt, link)
            .handler(durable::HANDLER, saga)
            .settings(settings)
            .start(),
        life,
    };
    state.daemon = Some(daemon.clone());
    daemon
}

fn commit(world: &World, ledger: &DispatchState, writer: &mut SteppedWriter) {
    let group = {
        let mut state = world.lock();
        if !state.step() || state.doom.is_some() {
            return;
        }
        state.see_sections_begin();
        if state.one_in(3) { state.chance.usize(1..=2) } else { usize::MAX }
    };
    faults::with_trap(world, || writer.step(group));
    let mut state = world.lock();
    // What a killed process has in its memory is nobody's business.
    if state.doom.is_none() {
        state.see_ledger(ledger);
    }
}

impl World {
    /// Makes a request. `None` if no daemon is up, or if it dies without having answered.
    pub(crate) async fn call<T, F>(
        &self,
        request: impl FnOnce(Daemon) -> F,
    ) -> Option<Result<T, DispatchError>>
    where
        F: Future<Output = Result<T, DispatchError>>,
    {
        let daemon = self.lock().daemon.clone()?;
        let life = daemon.life.clone();
        // An answer that was sent before the death counts, so it is looked for first.
        let answer = tokio::select! {
            biased;
            answer = request(daemon) => answer,
            () = life.ended() => return None,
        };
        match &answer {
            Err(_) if life.is_over() => return None,
            Err(DispatchError::State(error)) => self.lock().see_error(error),
            _ => {}
        }
        Some(answer)
    }

    /// Repeats a request, as a client does, until the rules have answered it.
    pub(crate) async fn insist<T, F>(
        &self,
        request: impl Fn(Daemon) -> F,
    ) -> Result<T, DispatchError>
    where
        F: Future<Output = Result<T, DispatchError>>,
    {
        loop {
            match self.call(&request).await {
                Some(Err(DispatchError::State(error)))
                    if !matches!(error, StateError::Refused(_)) => {}
                Some(answer) => return answer,
                None => {}
            }
            sleep(PULSE).await;
        }
    }
}

impl State {
    /// The disk is cut off at once, even in the middle of a commit.
    pub(crate) fn kill_daemon(&mut self, death: Death) {
        if death != Death::Exit {
            self.disk.crash();
        }
        if death == Death::Kill && self.daemon.is_some() && !self.witness.inherited.is_empty() {
            self.struck(Fault::CrashInRecovery);
        }
        self.doom = Some(death);
        self.witness.is_current = false;
        self.doomed.notify_waiters();
    }

    fn see_error(&mut self, error: &StateError) {
        match error {
            StateError::OutcomeUnknown(_) => self.took(Path::OutcomeUnknown),
            StateError::DiskFull => self.took(Path::RefusedForRoom),
            StateError::Refused(_) | StateError::Storage(_) => {}
            unexpected => {
                self.breach(Promise::Sound, format_args!("a request failed: {unexpected}"))
            }
        }
    }
}

impl std::io::Read for Entropy {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        self.0.fill(bytes);
        Ok(bytes.len())
    }
}

impl Life {
    pub(crate) fn is_over(&self) -> bool {
        self.0.0.load(SeqCst)
    }

    fn end(&self) {
        self.0.0.store(true, SeqCst);
        self.0.1.notify_waiters();
    }

    async fn ended(&self) {
        if !self.is_over() {
            self.0.1.notified().await;
        }
    }
}

impl Doorbell {
    pub(crate) fn ring_if_sections_wait(&self) {
        let ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        if ledger.as_ref().is_some_and(|ledger| ledger.queued() > 0) {
            self.bell.notify_waiters();
        }
    }

    async fn wait_for_a_section(&self, ledger: &DispatchState) {
        self.answer_for(Some(ledger.clone()));
        self.bell.notified().await;
    }

    fn answer_for(&self, ledger: Option<DispatchState>) {
        *self.ledger.lock().unwrap_or_else(PoisonError::into_inner) = ledger;
    }
}
