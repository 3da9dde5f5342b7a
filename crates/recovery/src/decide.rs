//! What recovery does with the lock held. Both functions take the caller's `Txn`.

use dispatch_state::{Decider, Failure, Reason, Run, StateError, Status, TaskId, Txn, View};

use crate::deadlock::cycle_of;
use crate::scan::{nominate, stale_run};
use crate::verdict::verdict;
use crate::{Because, Candidate, Observation, Policy, Verdict};

/// Decides and writes in one section, so no claim can land in between.
///
/// # Errors
/// When a read or a write fails. Pass the error up, and the task is left as it was.
pub fn decide(txn: &mut Txn<'_>, seen: &Candidate, policy: &Policy) -> Result<Verdict, StateError> {
    let task = txn.task(seen.task)?;
    if task.version != seen.version {
        return Ok(Verdict::Leave(Because::RowChanged));
    }
    // A child's claim does not touch this row, so the version alone proves nothing.
    let scope = topology::scope(txn, task.id)?;
    if scope != seen.scope {
        return Ok(Verdict::Leave(Because::ScopeChanged));
    }
    // Nobody probes a run while this section waits for the lock, so that wait is not its silence.
    if seen.stale_run.is_some_and(|(run, sign)| txn.last_news(run) > sign) {
        return Ok(Verdict::Leave(Because::NotStuck));
    }
    let verdict = verdict(txn, &task, &scope, policy, seen.by)?;
    match &verdict {
        Verdict::Leave(_) => {}
        // It was nominated for something else, so nobody has probed it. It may have exited.
        Verdict::Supersede(_, evidence) | Verdict::Alert(evidence)
            if seen.stale_run.is_none() && stale_run(&evidence.finding).is_some() =>
        {
            return Ok(Verdict::Leave(Because::NotStuck));
        }
        Verdict::Supersede(run, evidence) => {
            txn.supersede(*run, evidence.clone())?;
            rule_on_death(txn, task.id, policy, seen.by)?;
        }
        Verdict::Alert(evidence) => _ = txn.raise_alert(task.id, evidence.clone())?,
        Verdict::Recover(evidence) => _ = txn.recover(task.id, evidence.clone())?,
        Verdict::Block(reason, evidence) => {
            _ = txn.give_up(task.id, reason.clone(), evidence.clone())?
        }
    }
    Ok(verdict)
}

/// Writes down what was seen of a run. If that is the death of a lost or superseded run, its task
/// gets a verdict at once, which is returned. Repeating this changes nothing.
///
/// # Errors
/// When the observation cannot be written. A verdict that fails is left to the watchdog.
#[doc(hidden)]
pub fn record(
    txn: &mut Txn<'_>,
    run: &Run,
    observation: Observation,
    policy: &Policy,
    by: Decider,
) -> Result<Option<Verdict>, StateError> {
    match observation {
        // The report came after the run was read, so its runtime judged the exit without it.
        Observation::Exited(exit)
            if exit.result.is_err() && txn.run(run.id)?.reported != run.reported =>
        {
            return Ok(None);
        }
        Observation::Exited(exit) => {
            let keeps_a_limit = exit.suspension.is_some() && !run.limits.is_empty();
            txn.settle(run.id, exit)?;
            if keeps_a_limit {
                break_deadlock(txn, run.task, policy)?;
            }
        }
        Observation::Finishing => return txn.begin_finishing(run.id).map(|_| None),
        Observation::Gone => _ = txn.lose(run.id)?,
        Observation::Dead => txn.confirm_dead(run.id)?,
        _ => return Ok(None),
    }
    Ok(txn.attempt(|txn| rule_on_death(txn, run.task, policy, by)).unwrap_or_else(|error| {
        logger::warn!(task = %run.task, %error, "cannot rule on a task whose run died");
        None
    }))
}

fn rule_on_death(
    txn: &mut Txn<'_>,
    task: TaskId,
    policy: &Policy,
    by: Decider,
) -> Result<Option<Verdict>, StateError> {
    if txn.has_status(task, Status::Done)? || !txn.task(task)?.interrupted {
        return Ok(None);
    }
    nominate(txn, task, policy, by)?.map(|candidate| decide(txn, &candidate, policy)).transpose()
}

/// Blocks a task that has just closed a cycle of waits by suspending, which frees its limits. No
/// scan would find that cycle, since none of its tasks need have a run.
fn break_deadlock(txn: &mut Txn<'_>, task: TaskId, policy: &Policy) -> Result<(), StateError> {
    let cycle = cycle_of(txn, task, policy)?;
    let Some(cycle) = cycle.filter(|_| txn.task(task).is_ok_and(|it| it.suspension.is_some()))
    else {
        return Ok(());
    };
    let cycle: Vec<_> = cycle.iter().map(ToString::to_string).collect();
    let fault =
        format!("its wait could never end: tasks {} wait for one another", cycle.join(", "));
    txn.block(task, Reason::Failed(Failure::structural(fault))).map(drop)
}
