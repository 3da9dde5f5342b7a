//! The tools and their arguments. A model reads the doc comments on the variants and fields.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum ToolCall {
    /// Add a subtask, and get its id. It starts when a slot is free, or when you wait for it. Your task is not done until it is.
    AddSubtask(Subtask),
    /// Call off a subtask that is no longer wanted, or that is blocked and would hold up your task.
    CancelSubtask {
        /// The subtask's id.
        id: u64,
    },
    /// Report that your task is done. You are stopped a few seconds later.
    Complete {
        /// Your answer. If the task asks for JSON, that JSON as text.
        answer: String,
    },
    /// Report that you cannot do your task. You are stopped a few seconds later.
    Fail {
        /// What went wrong, and what a person could do about it.
        reason: String,
    },
    /// Get a task's status, output and subtasks.
    GetTask {
        /// A subtask's id; your own task if absent.
        id: Option<u64>,
    },
    /// Say that you are still working, so that you are not restarted as stuck.
    Heartbeat(NoArguments),
    /// Wait until subtasks have ended or need a person, and get their outputs. If the outcome is `timed_out`, call it again.
    WaitForSubtasks {
        /// The subtasks' ids; all your subtasks if empty.
        #[serde(default)]
        ids: Vec<u64>,
        /// How long to wait at most. The default is 50.
        timeout_seconds: Option<u32>,
    },
}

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

// Any that are given are ignored.
#[derive(Deserialize, JsonSchema)]
pub(super) struct NoArguments {}

/// Describes each variant of [`ToolCall`] as `tools/list` does.
pub(super) fn describe_tools() -> Vec<Value> {
    let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<ToolCall>().to_value();
    let mut tools = Vec::new();
    for variant in schema["oneOf"].as_array().into_iter().flatten() {
        for (name, arguments) in variant["properties"].as_object().into_iter().flatten() {
            let mut input = arguments.clone();
            match input.get("properties") {
                Some(_) => input["$schema"] = schema["$schema"].clone(),
                None => input["properties"] = json!({}),
            }
            let description = &variant["description"];
            tools.push(json!({ "name": name, "description": description, "inputSchema": input }));
        }
    }
    tools
}
