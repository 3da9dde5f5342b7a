//! Counts of what the seeds reached. A fault counts when it strikes, not when it is armed.

use std::collections::BTreeMap;
use std::fmt;

macro_rules! counted {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $(#[doc = $text] $variant,)*
        }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn text(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

counted! {
    /// Something that the simulation does to the product.
    Fault {
        Crash = "the daemon is killed",
        CrashInCommit = "the daemon is killed inside a write to its disk",
        CrashInRecovery = "the daemon is killed during restart recovery",
        CrashInOpening = "the daemon is killed while it opens the ledger",
        InCheckpoint = "a fault of the daemon, power or disk strikes inside a checkpoint",
        Upgrade = "the daemon exits and another starts",
        PowerLoss = "the power fails",
        DroppedWrites = "the power fails, and drops unsynced writes",
        TornWrites = "the power fails, and tears unsynced writes",
        FailedWrite = "a write fails",
        FailedSync = "a sync fails",
        FullDisk = "the disk fills",
        SlowCommit = "the writer stalls",
        ClockJump = "the wall clock jumps",
        FailedRun = "a run fails",
        UsageLimit = "an agent meets a usage limit",
        HungRun = "a run hangs",
        ZombieRun = "a run goes quiet, and reports later",
        VanishedRun = "a run loses its keeper",
        LingeringRun = "a run reports, and does not exit",
        FailedLaunch = "a launch fails",
        SlowLaunch = "a launch is slow",
        SlowStop = "a stop is slow",
        SlowProbe = "a probe is slow, or never answers",
        CannotTell = "a probe or stop cannot tell",
        RouterFailure = "a router fails",
        SlowRouter = "a router is slow",
        Cancel = "an operator cancels",
        Retry = "an operator retries",
        Move = "an operator moves a task",
        Strand = "an operator moves a task to in_progress",
        Pause = "an operator pauses",
        Prioritise = "an operator sets a priority",
        Edit = "an operator edits a task",
        Approve = "an operator approves",
        Reject = "an operator rejects",
        Answer = "an operator answers a question",
        AddChild = "an operator adds a child",
        Merge = "an operator asks for a merge",
    }
}

counted! {
    /// A way that the product can go. The first are the rows of the verdict table.
    Path {
        ReadFailed = "verdict: a read fails, so leave",
        RowChanged = "verdict: another status or version, so leave",
        ScopeChanged = "verdict: another scope, so leave",
        Superseded = "verdict: still stale, so supersede",
        BlockedExhausted = "verdict: stranded with recoveries used up, so block",
        BlockedOnLost = "verdict: stranded with on_lost block, so block",
        Recovered = "verdict: stranded, so back to todo",
        LeftAlone = "verdict: anything else, so leave",
        Alerted = "verdict: alert only",
        RestartLaunched = "restart: not started, so launched",
        RestartAdopted = "restart: alive, so adopted",
        RestartSettled = "restart: exited, so settled",
        RestartLost = "restart: gone, so lost",
        RestartCannotTell = "restart: cannot tell, so left",
        WorkflowRecovered = "a workflow is recovered",
        LateReport = "a late report is refused",
        OutcomeUnknown = "a request's outcome is unknown",
        RefusedForRoom = "a request is refused for want of room",
        TimedOut = "a run times out",
        Deadlock = "a deadlock is named",
        SlotLent = "a slot is lent",
        ChildAdded = "a run adds a child",
        ExternalClaim = "a worker claims a task",
        Batch = "a batch is submitted",
        KeyRepeated = "two clients submit under one key",
        NestedStep = "a step of a nested workflow starts",
        MapItem = "an item of a map starts",
        Rewind = "a rejection rewinds a workflow",
        TeamPick = "a team's member starts a task",
        ParkedUntilReset = "an account is parked until its reset",
        ParkedWithNoReset = "an account is parked, with no time of reset",
        Probe = "a run probes a parked account",
        ProbePassed = "a probe unparks its account",
        ProbeTurnedAway = "a probe is turned away",
        StepReplayed = "a recorded step is replayed",
        Suspended = "a handler is suspended",
        ChildJoined = "a handler joins its child",
        ChildFailureHandled = "a handler goes past its child's failure",
        ChildRejoined = "a handler is recovered while its child works",
        SignalTaken = "a handler takes a signal",
        AnswerGiven = "a handler gets its answer",
        EditRefused = "an edit is refused, as when a claim came first",
        EditedRun = "a run gets an edit",
        OverBudget = "a task waits for its agent's budget",
        Fired = "a schedule adds a task",
        FireSkipped = "a fire is skipped, as its last task still goes",
        FireMissed = "a fire is missed",
        Overtaken = "a later fire calls off a failed one",
        Removed = "a finished task is removed",
        Landed = "a merge lands",
        MergeCalledOff = "a merge is called off",
        MergeFailed = "a merge fails",
        TornDown = "a cancelled workflow has torn down",
        ManyTasks = "a seed has more than two tasks",
        Commit = "a commit is checked",
    }
}

/// How often each fault struck and each path was taken. `Display` gives a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub(crate) faults: BTreeMap<Fault, u64>,
    pub(crate) paths: BTreeMap<Path, u64>,
}

impl Coverage {
    /// Adds another seed's counts.
    pub fn add(&mut self, other: &Self) {
        other.faults.iter().for_each(|(fault, n)| *self.faults.entry(*fault).or_default() += n);
        other.paths.iter().for_each(|(path, n)| *self.paths.entry(*path).or_default() += n);
    }

    /// The faults and paths that were never reached.
    pub fn missed(&self) -> Vec<&'static str> {
        self.rows().filter(|(_, count)| *count == 0).map(|(text, _)| text).collect()
    }

    fn rows(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let faults = Fault::ALL.iter().map(|fault| (fault.text(), self.faults.get(fault)));
        let paths = Path::ALL.iter().map(|path| (path.text(), self.paths.get(path)));
        faults.chain(paths).map(|(text, count)| (text, count.copied().unwrap_or(0)))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rows().try_for_each(|(text, count)| writeln!(f, "{count:>10}  {text}"))
    }
}
