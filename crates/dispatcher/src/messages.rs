//! Words for work that is under way: signals, and questions with their answers.

use dispatch_state::{Json, Question, Status, Task, TaskId, Token, View, WaitTerms};
use serde::Serialize;

use crate::{Cause, DispatchError, Dispatcher};

impl Dispatcher {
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
            let mut task = question.task().parent(run.task).called_by(run.id, digest);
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
