//! What a run is told of its task's past.

use dispatch_state::{
    EventId, EventKind, Filter, Kind, Reason, Run, RunEnd, StateError, Status, Task, View,
};
use runtime::{Briefing, Launch, Prompt};

/// How many of a task's latest finished children are looked at for answers.
const MAX_ANSWERS: usize = 64;

/// Adds every note and rejection so far and, for an agent, its earlier runs and the answer that was sent back.
pub(crate) fn add_history(
    view: &impl View,
    task: &Task,
    run: &Run,
    launch: &mut Launch,
) -> Result<(), StateError> {
    let briefing = &mut launch.briefing;
    let mut notes = view.dated_notes(task)?;
    // A prompt gets only the notes up to `heard` here, since later ones reach its agent in mid-turn
    // or in another turn. A step gets all notes, since they may be its workflow's.
    notes.retain(|(event, _)| {
        run.kind != Kind::Prompt || task.step.is_some() || Some(*event) <= task.heard
    });
    briefing.notes = notes.into_iter().map(|(_, note)| note).collect();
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
    briefing.is_another_turn = task.has_another_turn;
    briefing.answers = answers(view, task, &briefing.earlier)?;
    Ok(())
}

/// Lists the questions asked since the task's last successful run, with their answers. They are
/// repeated because a run may have died before its agent read an answer.
fn answers(
    view: &impl View,
    task: &Task,
    earlier: &[Run],
) -> Result<Vec<(String, String)>, StateError> {
    let unfinished = earlier.iter().rev().take_while(|run| run.end != Some(RunEnd::Succeeded));
    let Some(since) = unfinished.last().map(|run| run.claimed.wall) else { return Ok(Vec::new()) };
    let (done, mut answers) = (Filter::new().parent(task.id).statuses(&[Status::Done]), Vec::new());
    for child in view.tasks(&done.newest_first().limit(MAX_ANSWERS))?.into_iter().rev() {
        let question = view.question(child.id)?.filter(|_| child.created_at >= since);
        let answer =
            view.output(child.id)?.and_then(|json| serde_json::from_str(json.as_str()).ok());
        answers.extend(question.map(|question| question.text).zip(answer));
    }
    Ok(answers)
}
