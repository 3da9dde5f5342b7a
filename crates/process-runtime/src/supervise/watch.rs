//! The keeper's one loop: sleeps until there is output, a signal or a deadline.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use dispatch_state::Resources;
use runtime::Source;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::activity::Activity;
use super::input::Input;
use super::leftovers::{Leftovers, Unwanted};
use super::start::Started;
use super::streams::{Capture, Streams};
use super::tree::{Remaining, Tree};
use super::{Job, Observer, StopSources, Tether};
use crate::attachment::Client;
use crate::linux::{Process, Requests, Signals};

/// A limit is waited out in this many naps, so a freeze uses up at most that share of it.
const NAPS_A_LIMIT: u32 = 20;
const MIN_NAP: Duration = Duration::from_millis(10);
/// Sweeps back off between these, for a process that is stuck in the kernel or may not be killed.
const FIRST_SWEEP_GAP: Duration = Duration::from_millis(5);
const MAX_SWEEP_GAP: Duration = Duration::from_secs(2);
/// How long a command has to exit by itself, once it has given its final word.
const MAX_LINGER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interruption {
    Stop,
    Timeout,
    Shutdown,
    /// It had given its final word, so it is judged by that.
    Lingering,
    /// It reads input whose rest will never come.
    InputCut,
    /// A stage made no progress for this long.
    Quiet(Duration),
    /// Its processes hold more than this many bytes.
    OutOfMemory(u64),
}

pub(super) struct Ended {
    pub(super) status: Option<ExitStatus>,
    /// Set if the tree was told to end. Then the leader's status says nothing of its work.
    pub(super) cut_short_by: Option<Interruption>,
    /// Set if what the leader left had to be stopped at work.
    pub(super) left_at_work: Option<String>,
    pub(super) consumed_input: bool,
    pub(super) capture: Capture,
    /// The end of what it printed, if it was in a sandbox.
    pub(super) last_output: Vec<u8>,
}

/// How far a tree is on its way to death.
enum Phase {
    /// The leader runs. If it has given its final word, it must leave by this time.
    Led { leave_by: Option<Duration> },
    /// The leader has exited, and what it left may finish.
    Left(Box<Leftovers>),
    /// Whatever is alive at `kill_at` is killed, and again `gap` later.
    Stopping { kill_at: Duration, gap: Duration, is_done: bool },
}

pub(super) struct Watch<'a> {
    signals: &'a Signals,
    tether: Option<Tether<'a>>,
    observer: &'a mut dyn Observer,
    client: Client,
    /// How far the log may get ahead of a client that reads it. The cap never drops so recent a byte.
    log_window: u64,
    notes: Vec<String>,
    timeout: Option<Duration>,
    memory: Option<u64>,
    /// The CPU time of the processes that have ended, and the most bytes that one of them had.
    used: (Duration, u64),
    stop_grace: Duration,
    activity: Activity,
    /// How long the present command may go without progress.
    quiet_limit: Option<Duration>,
    last_worked: Duration,
    interruption: Option<Interruption>,
    /// Time awake and watched, which every deadline here is in.
    now: Duration,
    last_woken: Instant,
}

impl<'a> Watch<'a> {
    pub(super) fn new(
        job: &Job,
        stop_sources: StopSources<'a>,
        observer: &'a mut dyn Observer,
        client: Client,
    ) -> Self {
        Self {
            signals: stop_sources.signals,
            tether: stop_sources.tether,
            observer,
            client,
            log_window: job.max_log_size / 8 + 1,
            notes: Vec::new(),
            timeout: job.timeout,
            memory: job.memory,
            used: (Duration::ZERO, 0),
            stop_grace: job.stop_grace,
            activity: Activity::new(job.stuck_after, job.memory.is_some()),
            quiet_limit: None,
            last_worked: Duration::ZERO,
            interruption: None,
            now: Duration::ZERO,
            last_woken: Instant::now(),
        }
    }

    /// Why the job should go no further, if it should not.
    pub(super) fn interruption(&mut self) -> Option<Interruption> {
        self.hear(self.signals.take());
        self.interruption
    }

    /// Whether the tether has broken. That counts as a shutdown, but leaves no time for grace.
    pub(super) fn is_cut_off(&mut self) -> bool {
        let is_cut_off = self.tether.as_mut().is_some_and(Tether::is_broken);
        if is_cut_off {
            self.interruption.get_or_insert(Interruption::Shutdown);
        }
        is_cut_off
    }

    /// Whether a shutdown came first. A tether that breaks after the tree has died changes nothing.
    pub(super) fn was_abandoned(&mut self) -> bool {
        self.interruption() == Some(Interruption::Shutdown)
    }

    pub(super) fn log(&mut self, source: Source, bytes: &[u8]) {
        self.observer.printed(source, bytes);
    }

    /// Says something in the log, and keeps it for the run's row.
    pub(super) fn note(&mut self, note: String) {
        self.remark(&note);
        self.notes.push(note);
    }

    /// Says something in the log alone.
    pub(super) fn remark(&mut self, remark: &str) {
        self.log(Source::Note, format!("[dogwatch: {remark}]\n").as_bytes());
    }

    pub(super) fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    pub(super) fn resources(&self) -> Resources {
        let (cpu, largest_size) = self.used;
        Resources::new(
            largest_size.max(self.activity.memory.peak),
            cpu.as_millis().try_into().unwrap_or(u64::MAX),
        )
    }

    /// True if the kernel's lack of memory is the likely cause of this end.
    pub(super) fn was_killed_for_memory(&self, ended: &Ended) -> bool {
        let is_a_kill = |it: ExitStatus| {
            it.signal() == Some(libc::SIGKILL) || it.code() == Some(128 + libc::SIGKILL)
        };
        ended.cut_short_by.is_none()
            && ended.status.is_some_and(is_a_kill)
            && self.activity.memory.has_the_kernel_killed()
    }

    pub(super) fn limit_quiet(&mut self, limit: Option<Duration>) {
        (self.quiet_limit, self.last_worked) = (limit, self.now);
    }

    /// Waits for something outside the job, which is neither silence nor part of its timeout.
    pub(super) fn pause(&mut self, span: Duration) {
        std::thread::sleep(span);
        self.observer.worked();
        self.last_woken = Instant::now();
    }

    pub(super) fn until_dead(&mut self, started: Started, mut input: Input) -> Ended {
        let Started { leader, init, mut streams } = started;
        if let Ok(Some(process)) = Process::read(leader.as_raw_pid()) {
            self.observer.started(process.identity);
        }
        let (mut tree, mut phase) = (Tree::new(leader, init), Phase::Led { leave_by: None });
        let (mut cut_short_by, mut unwanted, mut stray_failure) = (None, None, None);
        let mut nap = self.nap(&phase);
        loop {
            self.sleep(&streams, &input, tree.interest(), nap);
            let logged = self.observer.logged();
            self.exchange(&mut streams, &mut input);
            streams.look_for_a_loop(self.now, self.observer);
            if self.observer.logged() > logged {
                self.last_worked = self.now;
            }
            // Before any deadline: a command that ended while we were frozen has its real status.
            let left = tree.reap();
            let outlivers = tree.take_outlivers();
            if !matches!(phase, Phase::Stopping { .. }) {
                stray_failure = stray_failure.or_else(|| outlivers.iter().find_map(failure_of));
            }
            if left == Remaining::Nothing {
                break;
            }
            let is_cut_off = self.is_cut_off();
            if self.timeout.is_some_and(|limit| self.now >= limit) {
                self.interruption.get_or_insert(Interruption::Timeout);
            }
            if input.is_cut_short(self.now >= self.activity.due()) {
                self.interruption.get_or_insert(Interruption::InputCut);
            }
            if matches!(phase, Phase::Led { .. }) && tree.status().is_some() {
                phase = Phase::Left(Box::new(Leftovers::new(
                    self.now,
                    self.stop_grace,
                    tree.bubblewrap(),
                )));
            }
            match &mut phase {
                Phase::Led { leave_by } => {
                    *leave_by =
                        streams.has_final_word().then(|| leave_by.unwrap_or(self.now + MAX_LINGER));
                    if self.interruption.is_some() || leave_by.is_some_and(|it| self.now >= it) {
                        cut_short_by =
                            leave_by.map(|_| Interruption::Lingering).or(self.interruption);
                        let is_done = leave_by.is_some();
                        phase = self.stop(&mut tree, !streams.must_not_be_warned(), is_done);
                    }
                }
                Phase::Left(leftovers) => {
                    if !outlivers.is_empty() || self.room() == 0 {
                        leftovers.note_work(self.now);
                    }
                    cut_short_by = self.interruption;
                    unwanted =
                        (self.now >= leftovers.due()).then(|| leftovers.look(self.now)).flatten();
                    if cut_short_by.is_some() || unwanted.is_some() {
                        phase = self.stop(&mut tree, true, cut_short_by.is_none());
                    }
                }
                Phase::Stopping { .. } => tree.tell_latecomers(),
            }
            if let Phase::Stopping { kill_at, gap, .. } = &mut phase
                && (self.now >= *kill_at || (is_cut_off && *gap == FIRST_SWEEP_GAP))
            {
                tree.signal_all(Signal::KILL);
                (*kill_at, *gap) = (self.now + *gap, MAX_SWEEP_GAP.min(*gap * 2));
            }
            if self.now >= self.activity.due() {
                let has_worked = self.activity.sample(self.now) && streams.trusts_activity();
                if let Some(limit) = self.memory.take_if(|limit| self.activity.memory.peak > *limit)
                {
                    // It gets no grace, in which it would go on growing.
                    self.interruption.get_or_insert(Interruption::OutOfMemory(limit));
                    cut_short_by = cut_short_by.or(self.interruption);
                    phase = self.stop(&mut tree, false, false);
                } else if has_worked && streams.is_looping() && !phase.is_leaving() {
                    self.observer.repeated();
                } else if has_worked || phase.is_leaving() || self.room() == 0 {
                    self.observer.worked();
                    self.last_worked = self.now;
                } else if let Some(limit) =
                    self.quiet_limit.filter(|it| self.now - self.last_worked >= *it)
                    && matches!(phase, Phase::Led { .. })
                {
                    cut_short_by = Some(Interruption::Quiet(limit));
                    phase = self.stop(&mut tree, true, true);
                }
            }
            nap = if left == Remaining::MoreToReap { Duration::ZERO } else { self.nap(&phase) };
        }
        // What the command read last is taken from the client's input, too.
        input.feed(&self.client);
        self.used = (self.used.0 + tree.cpu, self.used.1.max(tree.largest_size));
        let (capture, last_output) = self.drain(streams);
        let verdict = unwanted.as_ref().map(Unwanted::verdict).transpose();
        if let Ok(Some(note)) = &verdict {
            self.note(note.clone());
        }
        if let Some(fate) = stray_failure {
            self.note(format!("a process that it left in the background {fate}"));
        }
        Ended {
            status: tree.status(),
            cut_short_by,
            left_at_work: verdict.err(),
            consumed_input: input.has_consumed(),
            capture,
            last_output,
        }
    }

    fn exchange(&mut self, streams: &mut Streams, input: &mut Input) {
        self.client.listen();
        let room = self.room();
        streams.pump(self.observer, room);
        input.feed(&self.client);
        self.hear(self.signals.take());
    }

    /// Begins to stop the tree. With grace, every process gets TERM at once, since a shell runs its
    /// trap only when its child has ended.
    fn stop(&self, tree: &mut Tree, with_grace: bool, is_done: bool) -> Phase {
        let mut kill_at = self.now;
        if with_grace {
            tree.signal_all(Signal::TERM);
            kill_at = self.now.saturating_add(self.stop_grace);
        }
        Phase::Stopping { kill_at, gap: FIRST_SWEEP_GAP, is_done }
    }

    /// Logs what a dead tree's pipes hold, at the pace of a client that wants all of it.
    fn drain(&mut self, mut streams: Streams) -> (Capture, Vec<u8>) {
        while self.client.read_to().is_some()
            && streams.held() > self.room() as u64
            && self.interruption.is_none()
        {
            self.sleep(&streams, &Input::Empty, None, MAX_SWEEP_GAP);
            self.exchange(&mut streams, &mut Input::Empty);
            self.observer.worked();
        }
        streams.finish(self.observer)
    }

    /// How many bytes may be read from each stream now.
    fn room(&self) -> usize {
        let room = |read_to: u64| {
            read_to.saturating_add(self.log_window).saturating_sub(self.observer.logged())
        };
        usize::try_from(self.client.read_to().map_or(u64::MAX, room)).unwrap_or(usize::MAX)
    }

    fn hear(&mut self, requests: Requests) {
        if requests.stop {
            self.interruption.get_or_insert(Interruption::Stop);
        } else if requests.abandon {
            self.interruption.get_or_insert(Interruption::Shutdown);
        }
    }

    fn nap(&self, phase: &Phase) -> Duration {
        let wake_at = match phase {
            Phase::Led { leave_by } => leave_by.unwrap_or(Duration::MAX),
            Phase::Left(leftovers) => leftovers.due(),
            Phase::Stopping { kill_at, .. } => *kill_at,
        };
        let nap = wake_at.min(self.activity.due()).saturating_sub(self.now);
        let nap = self
            .tether
            .as_ref()
            .and_then(Tether::max_wait)
            .map_or(nap, |max_wait| nap.min(max_wait));
        match self.timeout.filter(|_| self.interruption.is_none()) {
            Some(limit) => {
                nap.min(limit.saturating_sub(self.now)).min(MIN_NAP.max(limit / NAPS_A_LIMIT))
            }
            None => nap,
        }
    }

    /// Waits for an event or for `nap`, and advances `now` by at most `nap`, since a longer wait
    /// means that this process was frozen. The monotonic clock already leaves out suspend and jumps
    /// of the wall clock.
    fn sleep(&mut self, streams: &Streams, input: &Input, tree: Option<PollFd<'_>>, nap: Duration) {
        let mut interests: Vec<_> = streams.interests().filter(|_| self.room() > 0).collect();
        input.add_interests(&self.client, &mut interests);
        interests.extend(self.client.interest().into_iter().chain(tree));
        interests.push(PollFd::new(self.signals, PollFlags::IN));
        interests.extend(self.tether.as_ref().and_then(Tether::interest));
        // Whatever ended the wait, the caller looks at everything.
        let _ = poll(&mut interests, Timespec::try_from(nap).ok().as_ref());
        let previous = std::mem::replace(&mut self.last_woken, Instant::now());
        self.now += (self.last_woken - previous).min(nap);
    }
}

impl Phase {
    /// True if the work is done, and must not go stale while its processes are waited for.
    fn is_leaving(&self) -> bool {
        match self {
            Self::Led { leave_by } => leave_by.is_some(),
            Self::Left(_) => true,
            Self::Stopping { is_done, gap, .. } => *is_done && *gap == FIRST_SWEEP_GAP,
        }
    }
}

/// Says how a process failed, unless it was only told to end, as by its own script. A shell passes a
/// signal on as 128 plus its number.
fn failure_of(status: &ExitStatus) -> Option<String> {
    let code = status.code().or(status.signal().map(|signal| 128 + signal))?;
    let orders = [Signal::TERM, Signal::INT, Signal::HUP, Signal::PIPE].map(|it| 128 + it.as_raw());
    (code != 0 && !orders.contains(&code)).then(|| super::describe(Some(*status)))
}
