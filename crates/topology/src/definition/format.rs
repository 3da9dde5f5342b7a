//! The file format as editors see it.
//!
//! These types are never built. They yield the JSON Schema, whose descriptions are their doc
//! comments, and the keys that the reader accepts, so the two cannot drift apart.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema, schema_for};
use serde_json::{Value, json};

/// Returns the JSON Schema of a workflow file, for editors. It checks only keys and types;
/// [`Bundle::compile`](super::Bundle::compile) checks the rest.
pub fn json_schema() -> Value {
    let generator = SchemaSettings::draft07().into_generator();
    generator.into_root_schema_for::<Workflow>().to_value()
}

pub(super) struct Keys {
    pub(super) workflow: Vec<String>,
    pub(super) input: Vec<String>,
    pub(super) step: Vec<String>,
    pub(super) on_reject: Vec<String>,
}

pub(super) static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys {
    workflow: keys::<Workflow>(),
    input: keys::<Input>(),
    step: keys::<Step>(),
    on_reject: keys::<OnReject>(),
});

fn keys<T: JsonSchema>() -> Vec<String> {
    let schema = schema_for!(T);
    let properties = schema.get("properties").and_then(Value::as_object);
    properties.into_iter().flatten().map(|(key, _)| key.clone()).collect()
}

/// Steps that Dogwatch runs in order, side by side, or once for each item of a list.
#[derive(JsonSchema)]
#[schemars(title = "Dogwatch workflow", transform = closed(Some("steps")))]
struct Workflow {
    /// The title of the workflow's task. Default: the file's name.
    name: Text,
    /// What the workflow is for.
    description: Text,
    /// What the workflow takes, by name. Expressions read `inputs.NAME`.
    inputs: BTreeMap<String, Option<Input>>,
    /// An expression that gives the workflow's result. Default: the last step's output.
    output: Text,
    /// Environment variables for every step. Each value is a template that may read `inputs`.
    #[schemars(extend("propertyNames" = {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}))]
    env: BTreeMap<String, Option<Text>>,
    /// The shell of every step's `run` and `check`. Default: bash, which stops at a failed command.
    shell: String,
    /// The most that the whole workflow may take, such as `30m` or `2h`.
    timeout: String,
    /// They run in file order unless they say `needs`.
    #[schemars(length(min = 1))]
    steps: Vec<Step>,
}

#[derive(JsonSchema)]
#[schemars(transform = closed(None))]
struct Input {
    /// The value when none is given. An input without a default is required.
    default: Value,
    /// What the input is for.
    description: Text,
}

#[derive(JsonSchema)]
#[schemars(transform = closed(None))]
#[schemars(extend(
    "oneOf" = [{"required": ["run"]}, {"required": ["prompt"]}, {"required": ["workflow"]}, {"required": ["handler"]}, {"required": ["gate"]}],
    "not" = {"required": ["map", "gate"]},
    "dependencies" = {
        "prompt": ["agent"], "agent": ["prompt"], "with": ["workflow"], "input": ["handler"], "on_reject": ["gate"], "max_parallel": ["map"]
    },
))]
struct Step {
    /// Letters, digits, `_` and `-`. Expressions read `steps.ID.output` and `steps.ID.status`.
    id: Text,
    /// The steps to wait for. Default: the step before. `[]` starts at once.
    needs: TextOrList<Text>,
    /// What the step is for. It becomes the title of the step's task.
    description: Text,
    /// An expression. If it is false, the step is skipped. With `always()` or `failure()` it is asked after a failure or a cancel too.
    r#if: Text,
    /// A shell script. It is never a template: pass data through `env`.
    run: Text,
    /// The shell of `run` and `check`: a program that takes `-c`, and any options.
    shell: String,
    /// A template for what `agent` is asked.
    prompt: Text,
    /// An agent's name, or `team:NAME`. A template.
    agent: Text,
    /// Another workflow file, found beside this one.
    workflow: Text,
    /// The inputs of `workflow`. Text is a template, and one that is a single `{{ … }}` keeps its type.
    with: BTreeMap<String, Value>,
    /// The name of a handler, in a program that embeds Dogwatch.
    handler: Text,
    /// What `handler` is given. Text is a template, and one that is a single `{{ … }}` keeps its type.
    input: Value,
    /// A template for a question. The workflow waits until a person approves or rejects.
    gate: Text,
    /// Where a rejection of this gate sends the workflow.
    on_reject: OnReject,
    /// A list, or an expression that gives one. The step runs for each `item`, and results keep the order.
    map: TextOrList<Value>,
    /// How many items of `map` may run at once.
    max_parallel: NonZeroU32,
    /// What a failure of the step, or of one of its items, does to the rest. Default: block.
    #[schemars(extend("enum" = ["block", "continue", "cancel"]))]
    on_failure: String,
    /// How often a failed run is repeated.
    retries: u32,
    /// The most that a run may take, such as `90s`, `30m` or `2h`.
    timeout: String,
    /// How long a run may go without progress, such as `10m`, or `off`.
    stuck_after: Text,
    /// Whether a run that was lost is repeated unasked. Default: retry.
    #[schemars(extend("enum" = ["retry", "block"]))]
    on_lost: String,
    /// Environment variables. Each value is a template.
    #[schemars(extend("propertyNames" = {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}))]
    env: BTreeMap<String, Option<Text>>,
    /// The folder to run in.
    cwd: Text,
    /// The pool that the step takes a slot of.
    pool: Text,
    /// How many slots of that pool it takes.
    slots: NonZeroU32,
    /// Its share of memory, such as `512MiB`. It starts once that is free, and is stopped if it uses more.
    memory: String,
    /// Whether it is confined, and what it may reach besides its folder.
    sandbox: SandboxKey,
    /// A template for a name. The step never runs beside another task with that lock.
    lock: Text,
    /// How long it waits once its turn has come, such as `10m`.
    delay: String,
    /// A shell script that must exit 0 for a run to count. It is never a template.
    check: Text,
    /// A JSON Schema that the step's output must fit.
    output_schema: Schema,
}

/// Stops compiling when a run option is added, as a reminder to give [`Step`] its key.
fn each_run_option_has_a_key(spec: runtime::RunSpec) {
    let runtime::RunSpec {
        cwd: _,
        cwd_is_implied: _,
        env: _,
        check: _,
        shell: _,
        sandbox: _,
        non_exhaustive: (),
    } = spec;
}

#[derive(JsonSchema)]
#[schemars(transform = closed(Some("goto")))]
struct OnReject {
    /// The step to run again, which the gate must need. It sees the reason as `rejection`.
    goto: Text,
    /// How often the gate may send the workflow back. Default: 3.
    max: NonZeroU32,
}

#[derive(JsonSchema)]
#[schemars(inline, untagged, deny_unknown_fields)]
enum SandboxKey {
    Switch(bool),
    Allowing {
        /// The files and folders that it may also write.
        allow_write: Option<Vec<String>>,
        /// The files and folders that it may also read.
        allow_read: Option<Vec<String>>,
        /// The variables that it gets even if they look like secrets.
        allow_env: Option<Vec<String>>,
        /// The agents that it may add prompts for, beside its own.
        allow_agent: Option<Vec<String>>,
        /// Whether it has no network.
        no_network: Option<bool>,
    },
}

#[derive(JsonSchema)]
#[schemars(inline)]
struct Text(#[schemars(schema_with = "any_scalar")] String);

#[derive(JsonSchema)]
#[schemars(inline, untagged)]
enum TextOrList<T> {
    Text(Text),
    List(Vec<T>),
}

/// Where text is wanted, `true` and `1` are read as they are written.
fn any_scalar(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["string", "number", "boolean"]})
}

/// Names the required key, if any, and allows no unknown one unless it starts with `x-`.
fn closed(required: Option<&'static str>) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("required".into(), json!(required.as_slice()));
        schema.insert("patternProperties".into(), json!({"^x-": true}));
        schema.insert("additionalProperties".into(), json!(false));
    }
}
