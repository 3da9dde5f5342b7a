//! Questions that runs ask, and the answers that people give.

use std::time::Duration;

use dispatch_state::{Question, Run, Submitted, Task, TaskId, View};
use tokio::time::timeout;

use crate::error::Result;
use crate::review::questions_below;
use crate::sameness::digest_of;
use crate::{Service, ServiceError};

impl Service {
    /// Answers a question, or the one that is open below this task. Gives the question's row.
    ///
    /// # Errors
    /// When there is not exactly one such question, or the answer is empty or not among its choices.
    pub async fn answer(&self, task: TaskId, answer: &str) -> Result<Task, ServiceError> {
        let finding = self.blocking(move |service| {
            let view = service.snapshot()?;
            if view.task(task)?.is_question {
                return Ok(task);
            }
            match questions_below(&view, task)?[..] {
                [only] => Ok(only),
                ref questions => {
                    Err(ServiceError::NotOneQuestion { task, questions: questions.into() })
                }
            }
        });
        Ok(self.dispatcher.answer(finding.await?, answer).await?)
    }

    /// Asks a person for a run, and waits for the answer for at most `patience`.
    #[doc(hidden)]
    pub async fn ask_as(
        &self,
        run: &Run,
        mut question: Question,
        request_id: Option<String>,
        patience: Option<Duration>,
    ) -> Result<(Submitted, Option<String>)> {
        let digest = digest_of(&question)?;
        let secrets = self.snapshot()?.secrets(run)?;
        question.text = secrets.mask(&question.text);
        // A choice cannot be masked, since the asker would not recognise it as the answer.
        if let Some(choice) = question.choices.iter().find(|it| secrets.mask(it) != **it) {
            let choice = secrets.mask(choice);
            return Err(ServiceError::Invalid(format!("the choice `{choice}` holds a secret")));
        }
        let asked = self.dispatcher.ask_as(run.token, (question, digest), request_id).await?;
        let answering = self.dispatcher.answer_for(run.token, asked.id, patience.is_some());
        let answer = match patience {
            Some(patience) => timeout(patience, answering).await.ok(),
            None => Some(answering.await),
        };
        Ok((asked, answer.transpose()?))
    }
}
