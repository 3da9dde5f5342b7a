//! What the tools take. A model reads these comments.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Subtask {
    /// What an agent is to do. It sees nothing else of your work but the folder.
    pub(super) prompt: Option<String>,
    /// A shell line to run, instead of a prompt. Only if the user has allowed that.
    pub(super) shell: Option<String>,
    /// A few words, for people.
    pub(super) title: Option<String>,
    /// Who gets the prompt, if not your own agent or team. Only one that the user has allowed.
    pub(super) agent: Option<String>,
    /// A shell line that must exit 0 for the subtask to count. Only if the user has allowed that.
    pub(super) check: Option<String>,
    /// The ids of subtasks that must finish first. Subtasks share your folder.
    #[serde(default)]
    pub(super) after: Vec<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Patience {
    /// The subtasks' ids; all your subtasks if empty.
    #[serde(default)]
    pub(super) ids: Vec<u64>,
    /// How long to wait at most. The default is 50.
    pub(super) timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Query {
    /// The question, with all that a person needs to answer it.
    pub(super) question: String,
    /// The answers that you accept; any if empty.
    #[serde(default)]
    pub(super) choices: Vec<String>,
    /// How long to wait at most. The default is 50.
    pub(super) timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Which {
    /// A subtask's id; your own task if absent.
    pub(super) id: Option<u64>,
    /// The byte at which to go on in a long output.
    #[serde(default)]
    pub(super) offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Unwanted {
    /// The subtask's id.
    pub(super) id: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Success {
    /// Your answer. If the task asks for JSON, that JSON as text.
    pub(super) answer: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GivingUp {
    /// What went wrong, and what a person could do about it.
    pub(super) reason: String,
}
