//! The last resort for a prompt that is too much for one session: asking only for a plan.

use dispatch_state::{Failure, FailureKind, Json, Kind, NewTask, StateError, Task, View};
use runtime::{Prompt, RunSpec};
use serde::Deserialize;

const MAX_SUBTASKS: usize = 20;

#[derive(Deserialize)]
struct Plan {
    subtasks: Vec<Subtask>,
}

#[derive(Deserialize)]
struct Subtask {
    title: String,
    prompt: String,
}

/// The prompt of a task that is to be split now.
pub(crate) fn wanted(view: &impl View, task: &Task) -> Result<Option<Prompt>, StateError> {
    if task.kind != Kind::Prompt || !task.is_splitting() {
        return Ok(None);
    }
    Ok(Prompt::from_payload(&view.payload(task.id)?).ok())
}

/// What the agent is asked instead of the work.
pub(crate) fn request(mut prompt: Prompt) -> Prompt {
    prompt.text = format!(
        "The task below has proved too large for one session. Do not work on it, and change no file. \
         Split what is left of it into 2 to {MAX_SUBTASKS} subtasks. They will run one after another in this folder, \
         each in a new session that sees only its own prompt. Answer with only this JSON:\n\
         {{\"subtasks\": [{{\"title\": \"a few words\", \"prompt\": \"all that is needed to do it\"}}]}}\n\n\
         The task:\n\n{}",
        prompt.text
    );
    (prompt.check, prompt.output_schema) = (None, None);
    prompt
}

/// The children that an answer asks for. The last has the task's check, which is about the whole.
pub(crate) fn subtasks(
    task: &Task,
    prompt: &Prompt,
    answer: Option<&Json>,
) -> Result<Vec<NewTask>, Failure> {
    let plan = read(answer).map_err(|fault| {
        Failure::new(FailureKind::BadOutput, format!("the plan for a split {fault}"))
    })?;
    let last = plan.len() - 1;
    let child = |(place, subtask): (usize, Subtask)| {
        let check = prompt.check.clone().filter(|_| place == last);
        let spec = RunSpec { check, ..RunSpec::default() }.inheriting(&prompt.spec());
        let work = Prompt::new(subtask.prompt).with_spec(spec);
        subtask_of(task, subtask.title).payload(work.to_payload())
    };
    Ok(plan.into_iter().enumerate().map(child).collect())
}

fn read(answer: Option<&Json>) -> Result<Vec<Subtask>, String> {
    let text: String =
        answer.and_then(|answer| serde_json::from_str(answer.as_str()).ok()).unwrap_or_default();
    let plan: Plan = serde_json::from_str(topology::unfenced(&text))
        .map_err(|error| format!("is not the JSON that was asked for: {error}"))?;
    if !(2..=MAX_SUBTASKS).contains(&plan.subtasks.len()) {
        return Err(format!("has {} subtasks, not 2 to {MAX_SUBTASKS}", plan.subtasks.len()));
    }
    if plan.subtasks.iter().any(|subtask| subtask.prompt.trim().is_empty()) {
        return Err("has an empty prompt".into());
    }
    Ok(plan.subtasks)
}

/// Makes a subtask with its parent's limits and agent. It is not reviewed by itself, nor split again.
fn subtask_of(parent: &Task, title: String) -> NewTask {
    let mut task = NewTask::new(Kind::Prompt, title).inheriting(parent);
    if let Some(retries) = parent.policy.retries {
        task = task.retries(retries);
    }
    if let Some(assignee) = &parent.assignee {
        task = task.assignee(assignee.clone());
    }
    task
}
