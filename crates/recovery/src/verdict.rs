//! The one verdict function. It only reads, so a scan and a decision both call it.

use dispatch_state::{
    Decider, Evidence, Finding, Kind, OnLost, Reason, Run, RunEnd, RunId, StateError, Status, Task,
    View,
};
use topology::Scope;

use crate::Policy;
use crate::deadlock::cycle_of;

/// What recovery does with one task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing.
    Leave(Because),
    /// Say that it looks stuck, and move nothing.
    Alert(Evidence),
    /// Take the claim from its own stale run. That run's death gets a fresh verdict.
    Supersede(RunId, Evidence),
    /// Put it back in `todo`.
    Recover(Evidence),
    /// Block it.
    Block(Reason, Evidence),
}

/// Why a task is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Because {
    /// It is no longer in progress, or its row was written after the scan.
    RowChanged,
    /// A task in its scope was added or written after the scan. The next scan looks again.
    ScopeChanged,
    /// Nothing is wrong with it yet: its run makes progress or is being stopped, or its row is fresh.
    NotStuck,
    /// It has no run, and a descendant's run is live.
    DescendantLive,
    /// It waits for a child, which has its own named cause or its own verdict.
    ChildOpen,
    /// It is a workflow that has yet to see that a child came to rest.
    AboutToAdvance,
    /// Its run could not be probed, and unreachable is not stuck.
    CannotTell,
    /// This incident has its alert already.
    AlreadyAlerted,
}

/// What is wrong with a task, going by its own row and run. Cheap, since it walks no scope.
pub(crate) fn finding(
    view: &impl View,
    task: &Task,
    policy: &Policy,
    by: Decider,
) -> Result<Option<Finding>, StateError> {
    let now = view.now().watched;
    let threshold = policy.threshold(task);
    let last_run = task.last_run.filter(|_| task.live_run.is_some() || task.interrupted);
    Ok(match last_run.map(|run| view.run(run)).transpose()? {
        _ if task.status != Status::InProgress => None,
        // Once it is quiet it is stopped, and its report stands.
        Some(run) if run.end.is_none() && run.reported => None,
        // Its processes have ended, and saving its work has a time limit of its own.
        Some(run) if run.end.is_none() && run.finishing => None,
        Some(run) if run.end.is_none() && view.awaited_by(run.id)?.is_some() => {
            cycle_of(view, task.id, policy)?.map(|cycle| Finding::Deadlock { run: run.id, cycle })
        }
        Some(Run { id: run, end: None, .. }) => {
            let too_long = |since| {
                Some(now.since(since)).filter(|quiet| threshold.is_some_and(|it| *quiet >= it))
            };
            let stale =
                too_long(view.last_progress(run)).map(|quiet| Finding::Stale { run, quiet });
            let looping = view.looping(run);
            let is_plain = threshold.is_some()
                && policy.stop_loops
                && looping.is_some_and(|(_, is_sure)| is_sure);
            let repeated =
                too_long(view.last_news(run)).or(is_plain.then(|| now.since(view.last_news(run))));
            stale.or(repeated.map(|quiet| match looping {
                Some((pattern, _)) => Finding::Looping { run, pattern, quiet },
                None => Finding::Repeating { run, quiet },
            }))
        }
        Some(run) if !run.dead => None,
        Some(run) if run.end == Some(RunEnd::Superseded) => {
            Some(Finding::Superseded { run: run.id })
        }
        Some(run) => Some(Finding::Lost { run: run.id }),
        None => {
            let holds_a_lock = task.kind == Kind::Workflow && !task.policy.limits.is_empty();
            if holds_a_lock && let Some(cycle) = cycle_of(view, task.id, policy)? {
                return Ok(Some(Finding::CrossedLocks { cycle }));
            }
            let unchanged = now.since(task.changed.watched);
            let is_due = |limit: &_| by == Decider::RestartRecovery || unchanged >= *limit;
            threshold.filter(is_due).map(|_| Finding::Runless { unchanged })
        }
    })
}

/// Rules on a task, given its scope as this same view shows it.
pub(crate) fn verdict(
    view: &impl View,
    task: &Task,
    scope: &Scope,
    policy: &Policy,
    by: Decider,
) -> Result<Verdict, StateError> {
    let Some(finding) = finding(view, task, policy, by)? else {
        return Ok(Verdict::Leave(Because::NotStuck));
    };
    let evidence = Evidence::new(by, finding.clone(), scope.size());
    let alert = || {
        Ok(view
            .alert(task)?
            .map_or(Verdict::Alert(evidence.clone()), |_| Verdict::Leave(Because::AlreadyAlerted)))
    };
    let rejoins = task.kind == Kind::Handler && !task.succeeded && scope.is_rejoinable();
    let is_alone = rejoins || scope.live_descendant_runs().is_empty();
    match finding {
        Finding::Stale { run, .. }
            if is_alone && policy.may_supersede(task, view.is_unstoppable(run)) =>
        {
            return Ok(Verdict::Supersede(run, evidence));
        }
        // A command may well poll for hours. An agent that does has lost its way.
        Finding::Repeating { run, .. }
            if is_alone && policy.auto_recover && task.kind == Kind::Prompt =>
        {
            return Ok(Verdict::Supersede(run, evidence));
        }
        Finding::Looping { run, .. }
            if is_alone
                && !scope.has_open_descendant()
                && policy.auto_recover
                && policy.stop_loops
                && view.looping(run).is_some_and(|(_, is_sure)| is_sure) =>
        {
            return Ok(Verdict::Supersede(run, evidence));
        }
        Finding::Stale { .. }
        | Finding::Looping { .. }
        | Finding::Repeating { .. }
        | Finding::Deadlock { .. }
        | Finding::CrossedLocks { .. } => {
            return alert();
        }
        _ if !is_alone => return Ok(Verdict::Leave(Because::DescendantLive)),
        _ => {}
    }
    if scope.has_open_descendant() && !rejoins {
        Ok(Verdict::Leave(Because::ChildOpen))
    } else if scope.is_about_to_advance() {
        // Recovery may itself have settled the last child, a section before the workflow advances.
        Ok(Verdict::Leave(Because::AboutToAdvance))
    } else if !policy.auto_recover {
        alert()
    } else if task.policy.on_lost == OnLost::Block {
        Ok(Verdict::Block(Reason::Lost, evidence))
    } else if task.recoveries >= policy.max_recoveries && !view.was_cut_off(task)? {
        Ok(Verdict::Block(Reason::RecoveriesExhausted { recoveries: task.recoveries }, evidence))
    } else {
        Ok(Verdict::Recover(evidence))
    }
}
