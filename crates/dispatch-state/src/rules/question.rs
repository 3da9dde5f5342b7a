//! Questions. One is a gate below the task that asks, and its output is the answer.

use serde::{Deserialize, Serialize};

use crate::model::new_task::check_name;
use crate::schema::Table;
use crate::store::key::Key;
use crate::{
    EventKind, Filter, Json, Kind, NewTask, Reason, Refusal, StateError, Status, Submitted, Task,
    TaskId, Txn, View,
};

const MAX_QUESTION_BYTES: usize = 64 << 10;
const MAX_CHOICES: usize = 64;

/// What a person is asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// The question.
    pub text: String,
    /// The answers that it takes. With none, it takes any.
    pub choices: Vec<String>,
    /// True for a request for permission, whose answer no later run may use.
    #[doc(hidden)]
    pub is_for_one_run: bool,
}

impl Question {
    /// Creates a question that takes any answer.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), choices: Vec::new(), is_for_one_run: false }
    }

    /// Has it take only these answers. Their letter case does not matter, and the asker gets the
    /// choice as it is spelled here.
    #[must_use]
    pub fn choices(mut self, choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.choices = choices.into_iter().map(Into::into).collect();
        self
    }

    /// Makes the question's task, which has no parent yet.
    #[doc(hidden)]
    pub fn task(&self) -> NewTask {
        NewTask::new(Kind::Gate, self.text.trim().lines().next().unwrap_or_default())
    }

    fn check(&self) -> Result<(), Refusal> {
        if self.text.trim().is_empty() {
            return Err(Refusal::BadQuestion("the question is empty".into()));
        }
        Refusal::check_limit("bytes in a question", self.text.len(), MAX_QUESTION_BYTES)?;
        Refusal::check_limit("choices", self.choices.len(), MAX_CHOICES)?;
        self.choices.iter().try_for_each(|choice| check_name("choice", choice.trim()))
    }

    /// Returns the answer that this text stands for.
    fn accept(&self, text: &str) -> Result<String, Refusal> {
        Refusal::check_limit("bytes in an answer", text.len(), MAX_QUESTION_BYTES)?;
        let spelled = |choice: &&String| choice.trim().to_lowercase() == text.trim().to_lowercase();
        let mut choices = self.choices.iter();
        match choices.clone().find(|choice| *choice == text).or(choices.find(spelled)) {
            Some(choice) => Ok(choice.clone()),
            None if text.trim().is_empty() => {
                Err(Refusal::BadQuestion("the answer is empty".into()))
            }
            None if self.choices.is_empty() => Ok(text.into()),
            None => Err(Refusal::BadQuestion(format!(
                "the answer must be one of: {}",
                self.choices.join(", ")
            ))),
        }
    }
}

impl<Text: Into<String>> From<Text> for Question {
    fn from(text: Text) -> Self {
        Self::new(text)
    }
}

#[doc(hidden)]
impl Txn<'_> {
    /// Adds a question's [task](Question::task), unless it was added before. It waits for its answer
    /// at once, even under a pause, since its asker is already running.
    ///
    /// # Errors
    /// [`Refusal::BadQuestion`], or as for [`submit`](Self::submit).
    pub fn ask(&mut self, task: NewTask, question: &Question) -> Result<Submitted, StateError> {
        question.check()?;
        let submitted = self.submit(task)?;
        let mut task = self.draft(submitted.id)?;
        if task.status == Status::Todo {
            task.is_question = true;
            self.put(Table::Questions, Key::of(task.id.get()), question)?;
            self.transition(task, EventKind::QuestionAsked)?;
        }
        Ok(submitted)
    }

    /// Answers a question, which is then done. `to_json` writes the answer as a JSON string.
    ///
    /// # Errors
    /// [`Refusal::BadQuestion`], or another refusal unless the task is an open question.
    pub fn answer(
        &mut self,
        task: TaskId,
        text: &str,
        to_json: impl FnOnce(&str) -> Json,
    ) -> Result<Task, StateError> {
        let row = self.in_review(task, "answered")?;
        let answer =
            self.question(task)?.ok_or_else(|| row.wrong_kind("answered"))?.accept(text)?;
        self.put_json(Table::Outputs, task.get(), &to_json(&answer))?;
        let told = crate::model::reason::clipped(self.secrets_of(&row, None).mask(&answer));
        self.pass_answer_on(&row, &answer)?;
        self.transition(row, EventKind::QuestionAnswered(told))
    }

    /// Cancels each open question of a task for which `is_such` is true. Nothing would read its
    /// answer.
    pub(super) fn withdraw_questions(
        &mut self,
        asker: TaskId,
        is_such: fn(&Question) -> bool,
    ) -> Result<(), StateError> {
        if self.child_counts(asker)?.of(Status::Review) == 0 {
            return Ok(());
        }
        for child in self.task_ids(&Filter::new().parent(asker).statuses(&[Status::Review]))? {
            if self.question(child)?.as_ref().is_some_and(is_such) {
                self.call_off(child, Reason::Withdrawn { by: asker })?;
            }
        }
        Ok(())
    }

    /// Leaves the answer as a note if the asker is an agent whose live run did not ask this
    /// question. A later run seldom asks again in the same words, so it would miss the answer.
    fn pass_answer_on(&mut self, question: &Task, answer: &str) -> Result<(), StateError> {
        let Some(asker) = question.parent.map(|parent| self.task(parent)).transpose()? else {
            return Ok(());
        };
        let run = asker
            .live_run
            .filter(|_| asker.kind == Kind::Prompt)
            .map(|run| self.run(run))
            .transpose()?;
        let Some(run) = run.filter(|run| run.end.is_none()) else { return Ok(()) };
        let is_its_own = question.created_at > run.claimed.wall
            || self.awaited_by(run.id)?.is_some_and(|tasks| tasks.contains(&question.id));
        let note = format!("You asked: {}\nThe answer is: {answer}", question.title);
        if is_its_own { Ok(()) } else { self.write_note(asker.id, &note) }
    }
}
