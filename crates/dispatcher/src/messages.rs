//! Words for work that is under way: messages for agents, signals, and questions with their answers.

use dispatch_state::{EventId, Json, Question, Status, Task, TaskId, Token, View, WaitTerms};
use serde::Serialize;

use crate::{Cause, DispatchError, Dispatcher};

impl Dispatcher {
    /// Gives a prompt's agent a message, and resolves once that is durable. The agent gets it in
    /// mid-turn if it can, and otherwise as another turn before the task may end.
    ///
    /// # Errors
    /// When the task is no prompt, its agent has finished, or the message is over 8 KiB.
    pub async fn tell(
        &self,
        task: TaskId,
        message: impl Into<String>,
    ) -> Result<Task, DispatchError> {
        let message = message.into();
        Ok(self.engine.write(move |txn| txn.tell(task, &message)).await?)
    }

    /// Waits until the run that holds `caller` has notes after this event that it has not heard.
    #[doc(hidden)]
    pub async fn unheard_notes(
        &self,
        caller: Token,
        after: Option<EventId>,
    ) -> Result<Vec<(EventId, String)>, DispatchError> {
        let (mut changes, mut seen) = (self.state().changes(), None);
        loop {
            let view = self.state().snapshot()?;
            let run = view.run_of(caller)?;
            if let Some(end) = run.end {
                return Err(dispatch_state::Refusal::run_ended(run.id, end).into());
            }
            let task = view.task(run.task)?;
            if seen.replace(task.version) != Some(task.version) {
                let mut notes = view.dated_notes(&task)?;
                notes.retain(|(event, _)| {
                    Some(*event) > after.max(task.heard) && Some(*event) <= task.noted
                });
                if !notes.is_empty() {
                    return Ok(notes);
                }
            }
            drop(view);
            changes.changed().await.map_err(|_| dispatch_state::StateError::Closed)?;
        }
    }

    /// Sends a handler's task a signal, and resolves once that is durable. It is kept until the
    /// handler [asks for it](crate::Job::signal).
    ///
    /// # Errors
    /// When the data cannot be written as JSON, or the task is no handler's or has ended.
    pub async fn signal(
        &self,
        task: TaskId,
        name: impl Into<String>,
        data: &impl Serialize,
    ) -> Result<(), DispatchError> {
        let data = serde_json::to_string(data)
            .map_err(|error| DispatchError::NotJson(error.to_string()))?;
        let name = name.into();
        Ok(self.engine.write(move |txn| txn.signal(task, &name, &Json::from_text(data))).await?)
    }

    /// Answers a question, and gives its row.
    ///
    /// # Errors
    /// When the task is not a question that is open, or the answer is empty or not among its choices.
    pub async fn answer(
        &self,
        question: TaskId,
        answer: impl Into<String>,
    ) -> Result<Task, DispatchError> {
        let answer = answer.into();
        let to_json = |text: &str| Json::from_text(serde_json::Value::from(text).to_string());
        Ok(self.engine.write(move |txn| txn.answer(question, &answer, to_json)).await?)
    }

    /// Asks a person for the run that holds `caller`, and gives the question's task. A later run
    /// that asks the same gets the same task. A request that is sent again bears the same `request_id`.
    #[doc(hidden)]
    pub async fn ask_as(
        &self,
        caller: Token,
        (question, digest): (Question, u128),
        request_id: Option<String>,
    ) -> Result<dispatch_state::Submitted, DispatchError> {
        let asking = self.engine.write(move |txn| {
            let run = txn.claimant(caller)?;
            let mut task = question.task().parent(run.task);
            if !question.is_for_one_run {
                task = task.called_by(run.id, digest);
            }
            if let Some(id) = request_id {
                task = task.request_id(id);
            }
            txn.ask(task, &question)
        });
        Ok(asking.await?)
    }

    /// Waits for the answer to a question, for the run that holds `caller`, which gives up its slot meanwhile.
    #[doc(hidden)]
    pub async fn answer_for(
        &self,
        caller: Token,
        question: TaskId,
        is_timed: bool,
    ) -> Result<String, DispatchError> {
        let terms = WaitTerms { has_a_deadline: is_timed, outlasts_review: true };
        self.until_at_rest(question.into(), Some(caller), terms).await?;
        let view = self.state().snapshot()?;
        let Task { status, reason, .. } = view.task(question)?;
        let answer = view.output(question)?.filter(|_| status == Status::Done);
        let unanswered = || DispatchError::Unanswerable {
            question,
            cause: Box::new(Cause::Ended { status, reason }),
        };
        answer.and_then(|json| serde_json::from_str(json.as_str()).ok()).ok_or_else(unanswered)
    }
}
