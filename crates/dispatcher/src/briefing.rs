//! What a run is told of its task's past.

use dispatch_state::{EventId, EventKind, Kind, Reason, Run, StateError, Task, View};
use runtime::{Briefing, Launch, Prompt};

/// Adds every note and rejection so far and, for an agent, its earlier runs and the answer that was sent back.
pub(crate) fn add_history(
    view: &impl View,
    task: &Task,
    run: &Run,
    launch: &mut Launch,
) -> Result<(), StateError> {
    let briefing = &mut launch.briefing;
    briefing.notes = view.notes(task)?;
    if task.feedback.is_some() {
        for event in view.events(Some(task.id), EventId::new(0), usize::MAX)? {
            if let EventKind::TaskBlocked(Reason::Rejected { comment }) = event.kind {
                briefing.rejections.push(comment);
            }
        }
    }
    if run.kind != Kind::Prompt {
        return Ok(());
    }
    let was_sent_back = |prompt: Prompt| prompt.env.contains_key(Briefing::REJECTION_VARIABLE);
    let mut tasks = Vec::new();
    if task.step.is_some() && Prompt::from_payload(&launch.payload).is_ok_and(was_sent_back) {
        tasks = topology::replaced_tasks(view, task)?;
        briefing.was_rewound = !tasks.is_empty();
    }
    // A session that was given other words, or another folder, is not resumed.
    let counts = |earlier: &Run| earlier.id < run.id && Some(earlier.id) > task.fresh_after;
    briefing.was_edited = task.fresh_after.is_some();
    for task in tasks.iter().chain([task]) {
        briefing.earlier.extend(view.runs(task)?.into_iter().filter(counts));
        if let Some(answer) = view.output(task.id)? {
            let text = serde_json::from_str(answer.as_str());
            briefing.draft = Some(text.unwrap_or_else(|_| answer.as_str().to_owned()));
        }
    }
    Ok(())
}
