//! The part of routing that happens in the claiming section.

use dispatch_state::{Assignee, Failure, FailureKind, StateError, TaskId, Txn, View};

use crate::{Inquiry, Load, Router, Team};

/// How far a task's routing has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// This agent has the task, and the ledger says so.
    Agent(String),
    /// The task cannot start yet, or no member can take it yet. Nothing was written or spent.
    Wait,
    /// A slow router must be asked, outside the lock. Then [`record`](crate::record) its answer.
    Ask(Inquiry),
    /// It cannot be routed, and is now blocked with the reason.
    Blocked,
}

/// Picks a member of `team` for a task that is about to be claimed, and stores the pick with its
/// reason. A task that has an agent keeps it. `team` is `None` if the task's team is not configured.
///
/// # Errors
/// When the ledger fails. A task that cannot be routed is an `Ok`, since that must be recorded.
pub fn resolve(
    txn: &mut Txn<'_>,
    task: TaskId,
    team: Option<&Team>,
    load: impl Fn(&Txn<'_>, &str) -> Result<Load, StateError>,
) -> Result<Resolution, StateError> {
    let task = txn.task(task)?;
    if let Some(agent) = task.agent {
        return Ok(Resolution::Agent(agent));
    }
    if txn.obstacle(&task)?.is_some() {
        return Ok(Resolution::Wait);
    }
    let (name, team) = match (&task.assignee, team) {
        (Some(Assignee::Team(name)), Some(team)) if !team.members.is_empty() => (name, team),
        (Some(Assignee::Team(name)), Some(_)) => {
            return block(txn, task.id, format!("team `{name}` has no members"));
        }
        (Some(Assignee::Team(name)), None) => {
            return block(txn, task.id, format!("team `{name}` is not configured"));
        }
        _ => return block(txn, task.id, "it is addressed to no agent or team".into()),
    };

    let loads = team.members.iter().map(|member| load(txn, member));
    match team.choose(&loads.collect::<Result<Vec<_>, _>>()?) {
        Choice::Member { name, reason } => {
            txn.assign(task.id, name, reason)?;
            Ok(Resolution::Agent(name.to_owned()))
        }
        Choice::AskRouter => Ok(Resolution::Ask(Inquiry::about(&task, name))),
        Choice::Nobody => Ok(Resolution::Wait),
    }
}

/// What a team's router does with a task, given how busy the members are.
#[doc(hidden)]
pub enum Choice<'a> {
    Member { name: &'a str, reason: String },
    AskRouter,
    Nobody,
}

impl Team {
    /// Chooses among the members, whose loads are given in their order. It writes nothing.
    #[doc(hidden)]
    pub fn choose(&self, loads: &[Load]) -> Choice<'_> {
        let loads: Vec<_> = self.members.iter().zip(loads.iter().copied()).collect();
        let member = |name, reason| Choice::Member { name: String::as_str(name), reason };
        let choice = match &self.router {
            Router::LeastBusy => least_busy(&loads)
                .map(|(name, runs)| member(name, format!("least busy, with {runs} running"))),
            Router::Ordered => {
                first_unparked(&loads).map(|name| member(name, "first that is not parked".into()))
            }
            Router::Slow(_) => least_busy(&loads).map(|_| Choice::AskRouter),
        };
        choice.unwrap_or(Choice::Nobody)
    }
}

fn least_busy<'a>(loads: &[(&'a String, Load)]) -> Option<(&'a String, usize)> {
    let free = loads.iter().filter_map(|(member, load)| match load {
        Load::Free(runs) => Some((*member, *runs)),
        _ => None,
    });
    free.min_by_key(|(_, runs)| *runs)
}

/// Returns the first member that is not parked, but only if it is free. A pick is stored for good,
/// and a busy member may be parked before it comes free.
fn first_unparked<'a>(loads: &[(&'a String, Load)]) -> Option<&'a String> {
    let (member, load) = loads.iter().find(|(_, load)| *load != Load::Parked)?;
    (*load != Load::Full).then_some(*member)
}

fn block(txn: &mut Txn<'_>, task: TaskId, message: String) -> Result<Resolution, StateError> {
    txn.fail_to_start(task, Failure::new(FailureKind::Structural, message))
        .map(|_| Resolution::Blocked)
}
