//! Whether two submissions ask for the same work: under one key, or in two runs of one parent.

use std::mem::take;
use std::path::Path;

use dispatch_state::{Assignee, Kind, Run, Task, TaskId, View};
use runtime::{Command, OsText, Payload};
use sha2::{Digest, Sha256};
use topology::CheckedWorkflow;

use crate::environment::{RUN_VARIABLES, environment, name_in};
use crate::error::Result;
use crate::new_task::{is_title_of, spec_of};
use crate::table::Row;
use crate::{ServiceError, Submission, Work};

/// Variables that a shell keeps for itself.
const OF_THE_SHELL: [&str; 3] = ["_", "OLDPWD", "SHLVL"];
/// Variables that differ between two allocations on a cluster, besides Nomad's own.
const OF_A_NODE: [&str; 6] = ["DOGWATCH_LIMITS", "HOME", "HOSTNAME", "PATH", "PWD", "TMPDIR"];

/// A digest of all that a run's submission asks for, without what differs from one attempt to the next.
pub(crate) fn digest(new: &mut Submission, caller: &Run) -> Result<u128> {
    let is_remote = caller.is_remote();
    let counts = |entry: &&OsText| {
        let name = String::from_utf8_lossy(name_in(entry));
        let is_the_nodes = is_remote && (name.starts_with("NOMAD_") || OF_A_NODE.contains(&&*name));
        !(is_the_nodes || RUN_VARIABLES.contains(&&*name) || OF_THE_SHELL.contains(&&*name))
    };
    // These are put back, so that a batch's lines need not be copied.
    let aside = (
        take(&mut new.request_id),
        take(&mut new.attachment),
        take(&mut new.env),
        take(&mut new.cwd),
    );
    // A parent's sandbox may be edited between two attempts.
    let parents = new.sandbox.take_if(|it| it.handed_down.is_some());
    let env: Vec<_> = aside.2.iter().flatten().filter(counts).collect();
    let cwd = aside.3.as_ref().filter(|_| !(is_remote && new.cwd_is_implied));
    let digest = digest_of(&(&*new, env, cwd));
    (new.request_id, new.attachment, new.env, new.cwd) = aside;
    new.sandbox = parents.or(new.sandbox.take());
    digest
}

/// A digest of a value's JSON, which stays the same from one release to the next.
pub(crate) fn digest_of(value: &impl serde::Serialize) -> Result<u128> {
    let text = serde_json::to_vec(value).map_err(ServiceError::cannot("read the submission"))?;
    let hash = Sha256::digest(text);
    Ok(hash.iter().take(16).fold(0, |number, byte| number << 8 | u128::from(*byte)))
}

/// True if the tasks from `first` do what this submission asks. Their titles and limits may differ,
/// and so may variables that the submitter merely happened to have.
pub(crate) fn is_same_work(
    view: &impl View,
    (first, count): (TaskId, u64),
    new: &Submission,
    workflow: Option<&CheckedWorkflow>,
) -> Result<bool> {
    // A large batch gets its rows a chunk at a time.
    let Some(task) = view.task_if_kept(first)? else { return Ok(true) };
    let work = Payload::of(view, &task)?;
    let is_same = match (&new.work, &work, workflow) {
        (Work::External(title), ..) => {
            return Ok(task.kind == Kind::External
                && is_title_of(&task.title, new.title.as_ref().unwrap_or(title)));
        }
        (Work::Batch(lines), Some(Payload::Command(_)), _) => {
            let mut is_same = lines.len() as u64 == count;
            for (id, line) in (first.get()..first.get() + count).zip(lines) {
                let command = Command::from_payload(&view.payload(TaskId::new(id))?);
                is_same = is_same && command.ok().is_none_or(|command| runs_text(&command, line));
            }
            is_same
        }
        _ if count > 1 => false,
        (Work::Command(argv), Some(Payload::Command(old)), _) => {
            old.argv == *argv && has_same_input(view, &task, old, new)?
        }
        (Work::Shell(text), Some(Payload::Command(old)), _) => {
            runs_text(old, text) && has_same_input(view, &task, old, new)?
        }
        (Work::Prompt { text, agent }, Some(Payload::Prompt(old)), _) => {
            old.text == *text && task.assignee == Some(Assignee::from_address(agent))
        }
        (_, _, Some(workflow)) => {
            task.kind == Kind::Workflow && workflow.is_stored_as(view, first)?
        }
        _ => false,
    };
    let spec = spec_of(view, &task)?;
    let real = |cwd: &OsText| {
        Path::new(cwd.as_os_str()).canonicalize().unwrap_or_else(|_| cwd.as_os_str().into())
    };
    let is_on_a_node = view.runs(&task)?.iter().any(Run::is_remote) && new.cwd_is_implied;
    Ok(is_same
        && (workflow.is_some() || spec.check == new.check)
        && (spec.sandbox.is_some() || new.sandbox.is_none())
        && (is_on_a_node || spec.cwd.as_ref().map(real) == new.cwd.as_ref().map(real))
        && has_same_variables(view, &task, new)?)
}

/// Finds the first of these tasks that does not do what its row of a table asks.
pub(crate) fn first_that_differs<'a>(
    view: &impl View,
    rows: impl IntoIterator<Item = (TaskId, &'a Row)>,
    new: &Submission,
) -> Result<Option<TaskId>> {
    for (place, (id, row)) in rows.into_iter().enumerate() {
        let Some(task) = view.task_if_kept(id)? else { continue };
        let same_folder = |old: Payload| {
            let (mut spec, own) = (old.spec(), row.work.spec());
            spec.cwd_is_implied = own.cwd_is_implied;
            // Its agent may have confined it since.
            spec.sandbox = spec.sandbox.and(own.sandbox);
            old.with_spec(spec)
        };
        if Payload::of(view, &task)?.map(same_folder).as_ref() != Some(&row.work)
            || (place == 0 && !has_same_variables(view, &task, new)?)
        {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

fn runs_text(command: &Command, text: &OsText) -> bool {
    matches!(command.argv.as_slice(), [.., flag, last] if flag.as_bytes() == b"-c" && last == text)
}

/// True if both have the same standard input. What a run has read from a pipe is not kept, so a
/// new pipe then counts as other input.
fn has_same_input(view: &impl View, task: &Task, old: &Command, new: &Submission) -> Result<bool> {
    let lends_anew = new.attachment.as_ref().is_some_and(|it| it.lends_input)
        && new.attachment != old.attachment;
    let had_none = !old.attachment.as_ref().is_some_and(|it| it.lends_input);
    Ok(old.stdin_base64 == new.stdin_base64
        && !(lends_anew && (had_none || view.runs(task)?.iter().any(|run| run.consumed_input))))
}

/// Compares the variables that either submission has set by name.
fn has_same_variables(view: &impl View, task: &Task, new: &Submission) -> Result<bool> {
    let (Some(old), Some(entries)) = (view.environment(task)?, &new.env) else { return Ok(true) };
    let new = environment(entries, &new.pass_env)?;
    let mut named =
        old.iter().chain(new.iter()).filter(|(name, _)| old.is_passed(name) || new.is_passed(name));
    Ok(named.all(|(name, _)| old.get(name) == new.get(name)))
}
