//! What an agent is told: the task, and what has happened to it so far.

use dispatch_state::{FailureKind, Loop, Reason, Run, RunEnd, RunId};
use runtime::{Briefing, Launch, Prompt};

use crate::session::{Session, history, last_words};

const GO_ON: &str = "Go on with the task from where it stands, and end with your complete answer.";
const LOOK_FIRST: &str =
    "The working folder may hold changes from earlier attempts. Look at them before you go on.";
/// A sandbox keeps an agent out of the repository that a linked worktree belongs to.
const LEAVE_UNCOMMITTED: &str = "You are in a git worktree made for this task. Leave your changes uncommitted: they are committed for you.";
const RESOLVE: &str = "Your earlier work is in place on top of that branch, with conflict markers in those files. Resolve the markers, keeping what both sides meant. Do not rebase or merge, and leave the result uncommitted.";
const MEND: &str = "Your earlier work is in place on top of the newest base branch. Mend it if it is at fault. Change nothing outside your worktree, and leave the result uncommitted.";

/// How much a run's end says about the work. A later end hides an earlier one only if it says as much.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    /// The work was held up from outside.
    Interruption,
    /// The session broke down.
    Breakdown,
    /// The work was found wanting.
    Verdict,
}

/// What the log shows of why a run was stopped as stuck.
pub(crate) enum Hang {
    /// Its agent had finished, and its check had not.
    Check,
    /// Its agent kept making these calls.
    Loop(Loop, String),
}

pub(crate) fn compose(
    launch: &Launch,
    prompt: &Prompt,
    session: Option<&Session<'_>>,
    is_in_a_worktree: bool,
    hang: Option<&(RunId, Hang)>,
) -> String {
    let briefing = &launch.briefing;
    let tells_the_task = session.is_none_or(|session| !session.knows_the_task(launch.run.task));
    let mut parts = Vec::new();
    parts.extend(tells_the_task.then(|| prompt.text.clone()));
    parts.extend(handover(&launch.run, briefing, session));
    parts.extend(earlier_rejections(briefing));
    parts.extend(briefing.feedback.as_ref().map(feedback));
    parts.extend(setbacks(briefing, hang, prompt));
    parts.extend(briefing.answers.iter().map(|(question, answer)| {
        format!(
            "Earlier, the person who runs this task was asked:\n{}\nThey answered:\n{}",
            quoted(question),
            quoted(answer)
        )
    }));
    let note =
        |note: &String| format!("The person who runs this task left a note:\n{}", quoted(note));
    parts.extend(briefing.notes.iter().map(note));
    parts.extend(draft(briefing, session).or_else(|| last_words_section(briefing, session)));
    match session {
        Some(_) => parts.push(GO_ON.into()),
        None if briefing.was_edited || history(briefing).next().is_some() => {
            parts.push(LOOK_FIRST.into())
        }
        None => {}
    }
    if is_in_a_worktree && tells_the_task && !briefing.split {
        parts.push(LEAVE_UNCOMMITTED.into());
    }
    parts.extend(prompt.output_schema.as_ref().map(|schema| {
        format!("Your final answer must be JSON alone, and fit this JSON Schema:\n{schema}")
    }));
    parts.join("\n\n")
}

/// The runs that this session has not seen.
fn unseen<'a>(
    briefing: &'a Briefing,
    session: Option<&Session<'_>>,
) -> impl DoubleEndedIterator<Item = &'a Run> {
    let seen = session.and_then(|session| session.runs.last()).map(|run| run.id);
    history(briefing).filter(move |run| Some(run.id) > seen)
}

fn handover(run: &Run, briefing: &Briefing, session: Option<&Session<'_>>) -> Option<String> {
    let other =
        unseen(briefing, session).rfind(|earlier| earlier.agent != run.agent)?.agent.as_ref()?;
    Some(format!(
        "You are taking over this task from another agent, `{other}`, which may have changed files."
    ))
}

/// The rejections before the one that `feedback` tells of, so that mending one undoes no other.
fn earlier_rejections(briefing: &Briefing) -> Option<String> {
    let told = usize::from(matches!(briefing.feedback, Some(Reason::Rejected { .. })));
    let earlier = &briefing.rejections[..briefing.rejections.len().saturating_sub(told)];
    let quotes: Vec<_> = earlier.iter().map(|reason| quoted(reason)).collect();
    let heading = "Earlier reviews said this, oldest first, and it still holds:";
    (!quotes.is_empty()).then(|| format!("{heading}\n{}", quotes.join("\n\n")))
}

/// The rejected answer, unless this session gave it.
fn draft(briefing: &Briefing, session: Option<&Session<'_>>) -> Option<String> {
    let is_unseen = unseen(briefing, session).any(|run| run.end == Some(RunEnd::Succeeded));
    let draft = briefing.draft.as_ref().filter(|_| is_unseen && !briefing.is_another_turn)?;
    Some(format!("The answer that was sent back was:\n{}", quoted(draft)))
}

fn feedback(reason: &Reason) -> String {
    match reason {
        Reason::Rejected { comment } => {
            format!("A reviewer rejected the work, and said:\n{}", quoted(comment))
        }
        Reason::MergeFailed(failure) => {
            let order = if failure.kind == FailureKind::MergeConflict { RESOLVE } else { MEND };
            format!(
                "The work was approved, but could not be merged:\n{}\n{order}",
                quoted(&failure.message)
            )
        }
        other => format!("The work was sent back:\n{}", quoted(&other.to_string())),
    }
}

/// The latest end of each weight that nothing has hidden, oldest first.
fn setbacks(briefing: &Briefing, hang: Option<&(RunId, Hang)>, prompt: &Prompt) -> Vec<String> {
    let mut notes: Vec<(Severity, String)> = Vec::new();
    for run in history(briefing) {
        let hung = hang.filter(|(id, _)| *id == run.id);
        match hung.map(|(_, hang)| hang_of(hang, prompt)).or_else(|| setback(run)) {
            Some((weight, note)) => {
                notes.retain(|(earlier, _)| *earlier > weight);
                notes.push((weight, format!("Attempt {} {note}", run.attempt)));
            }
            None => notes.clear(),
        }
    }
    notes.into_iter().map(|(_, note)| note).collect()
}

fn hang_of(hang: &Hang, prompt: &Prompt) -> (Severity, String) {
    if let Hang::Loop(pattern, calls) = hang {
        let advice = "Try another way, or end your turn and say what stands in the way. If you are waiting for something, sleep between looks.";
        return (
            Severity::Breakdown,
            format!("was stopped, because it kept {pattern}:\n{}\n{advice}", quoted(calls)),
        );
    }
    let check = prompt.check.as_deref().unwrap_or_default();
    let what = "finished its turn, but then the task's check hung, and was stopped. Find out whether the work makes it hang; if you run it, give it a time limit. The check is";
    (Severity::Verdict, format!("{what}:\n{}", quoted(check)))
}

/// `None` for a success.
fn setback(run: &Run) -> Option<(Severity, String)> {
    let Some(failure) = &run.failure else {
        return Some(match run.end? {
            RunEnd::Succeeded => return None,
            RunEnd::Superseded => (
                Severity::Breakdown,
                "made no progress for too long, and was stopped. Avoid commands that wait for input or never end, and stop any server of yours before you end your turn.".into(),
            ),
            RunEnd::Lost => (Severity::Interruption, "was lost in a crash.".into()),
            _ => (Severity::Interruption, "was stopped before it had finished.".into()),
        });
    };
    let (weight, what) = match failure.kind {
        FailureKind::CheckFailed => {
            (Severity::Verdict, "failed the task's check. Fix what it reports")
        }
        FailureKind::BadOutput => {
            (Severity::Verdict, "gave an answer that was refused. Correct it")
        }
        FailureKind::Failed => (Severity::Breakdown, "failed"),
        FailureKind::TimedOut => (Severity::Breakdown, "ran out of time"),
        FailureKind::OutOfMemory => (Severity::Breakdown, "ran out of memory. Run less at once"),
        FailureKind::SessionDied => (Severity::Breakdown, "died before it had finished"),
        FailureKind::ContextOverflow => (
            Severity::Breakdown,
            "overflowed its context. Read less at a time, and keep outputs short",
        ),
        FailureKind::RateLimited | FailureKind::NoCredit => {
            return Some((Severity::Interruption, "was cut short by a usage limit.".into()));
        }
        _ => {
            return Some((
                Severity::Interruption,
                "was cut short by a fault outside the work.".into(),
            ));
        }
    };
    Some((weight, format!("{what}:\n{}", quoted(&failure.message))))
}

fn last_words_section(briefing: &Briefing, session: Option<&Session<'_>>) -> Option<String> {
    let (run, words) =
        unseen(briefing, session).rev().find_map(|run| Some((run, last_words(run)?)))?;
    Some(format!("The last words of attempt {} were:\n{}", run.attempt, quoted(words)))
}

/// Sets others' text apart, so that none of it passes for an instruction of ours.
fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
}
