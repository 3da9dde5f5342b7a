//! Reads one step's body and options.

use std::collections::BTreeMap;

use dispatch_state::{OnLost, StuckAfter};
use runtime::{RunSpec, Sandbox, SandboxSetting, Size};
use serde_json::Value;

use super::format::KEYS;
use super::links::Call;
use super::problems::quoted;
use super::read_workflow::StepHeader;
use super::reader::{Field, Reader};
use super::references::VisibleNames;
use super::yaml::Kind;
use super::{Action, Body, Data, Expression, OnFailure, OutputSchema, Rewind, Step, Template};

const BODIES: [&str; 5] = ["run", "prompt", "workflow", "handler", "gate"];
/// Keys that mean something only beside another.
const COMPANIONS: [(&str, &str); 5] = [
    ("agent", "prompt"),
    ("with", "workflow"),
    ("input", "handler"),
    ("on_reject", "gate"),
    ("max_parallel", "map"),
];
/// Any step takes these, but they are about its runs, and a gate has none.
const ABOUT_RUNS: [&str; 14] = [
    "check",
    "cwd",
    "env",
    "lock",
    "memory",
    "on_lost",
    "output_schema",
    "pool",
    "retries",
    "sandbox",
    "shell",
    "slots",
    "stuck_after",
    "timeout",
];
const DEFAULT_MAX_REWINDS: u32 = 3;

const ON_FAILURE: [(&str, OnFailure); 3] =
    [("block", OnFailure::Block), ("continue", OnFailure::Continue), ("cancel", OnFailure::Cancel)];
const ON_LOST: [(&str, OnLost); 2] = [("retry", OnLost::Retry), ("block", OnLost::Block)];

pub(super) struct StepReader<'a, 'r> {
    pub(super) reader: &'a mut Reader<'r>,
    pub(super) visible: VisibleNames<'a>,
    pub(super) index: usize,
    pub(super) header: &'a StepHeader<'a>,
    pub(super) calls: &'a mut Vec<Call>,
}

impl<'a> StepReader<'a, '_> {
    pub(super) fn read(mut self, needs: Vec<usize>) -> Option<Step> {
        self.visible.sees_status = true;
        let condition =
            self.get("if").and_then(|field| self.reader.expression(field, &mut self.visible));
        self.visible.sees_status = false;
        let items = self.get("map").map(|field| self.items(field));
        self.visible.sees_item = items.is_some();
        let body = self.body(items);
        let env = self.get("env").and_then(|field| self.reader.env(field, &mut self.visible));
        let lock = self.get("lock").and_then(|field| self.template(field));
        let on_failure =
            self.get("on_failure").and_then(|field| self.reader.choice(field, &ON_FAILURE));
        let on_lost = self.get("on_lost").and_then(|field| self.reader.choice(field, &ON_LOST));
        let stuck_after = self.get("stuck_after").and_then(|field| self.stuck_after(field));
        Some(Step {
            id: self.header.id.clone(),
            needs,
            condition,
            tears_down: self.visible.reads_status,
            description: self
                .get("description")
                .and_then(|field| self.reader.text(field))
                .map(|it| it.trim().into()),
            on_failure: on_failure.unwrap_or_default(),
            retries: self.get("retries").and_then(|field| self.reader.count(field, 0)),
            timeout: self.get("timeout").and_then(|field| self.reader.duration(field, "")),
            stuck_after: stuck_after.unwrap_or_default(),
            on_lost,
            env: env.unwrap_or_default(),
            spec: RunSpec {
                cwd: self.get("cwd").and_then(|field| self.cwd(field)).map(Into::into),
                cwd_is_implied: false,
                env: BTreeMap::new(),
                check: self.get("check").and_then(|field| self.shell_line(field)),
                shell: self.get("shell").and_then(|field| self.reader.shell(field)),
                sandbox: self.get("sandbox").and_then(|field| self.sandbox(field)),
                non_exhaustive: (),
            },
            pool: self.get("pool").and_then(|field| self.pool(field)),
            slots: self.get("slots").and_then(|field| self.reader.count(field, 1)),
            memory: self.get("memory").and_then(|field| self.memory(field)),
            lock,
            delay: self.get("delay").and_then(|field| self.reader.duration(field, "")),
            output_schema: self.get("output_schema").and_then(|field| self.output_schema(field)),
            references: self.visible.references,
            // Last, so that the options are checked even if the body is bad.
            body: body?,
        })
    }

    fn get(&self, name: &str) -> Option<Field<'a>> {
        self.header.fields.get(name)
    }

    fn body(&mut self, items: Option<Option<Expression>>) -> Option<Body> {
        let field = self.body_field()?;
        for (companion, owner) in COMPANIONS {
            if let (Some(stray), None) = (self.get(companion), self.get(owner)) {
                self.reader.error(
                    stray.key,
                    format!("`{companion}` belongs to a step that has `{owner}`"),
                );
            }
        }
        match (field.name, items) {
            ("gate", None) => {
                for idle in ABOUT_RUNS.map(|name| self.get(name)).into_iter().flatten() {
                    let message = format!("a gate runs nothing, so `{}` has no effect", idle.name);
                    self.reader.warning(idle.key, message);
                }
                let on_reject = self.get("on_reject").and_then(|field| self.rewind(field));
                Some(Body::Gate { question: self.template(field)?, on_reject })
            }
            ("gate", Some(_)) => self.reader.refuse(
                field.key,
                "a map's body is `run`, `prompt`, `workflow` or `handler`; put the gate in a workflow",
            ),
            (_, None) => self.action(field).map(Body::Single),
            (_, Some(items)) => {
                let max_parallel =
                    self.get("max_parallel").and_then(|field| self.reader.count(field, 1));
                Some(Body::Map { action: self.action(field)?, items: items?, max_parallel })
            }
        }
    }

    fn body_field(&mut self) -> Option<Field<'a>> {
        let step = format!("step {}", quoted(&self.header.id));
        let mut bodies: Vec<_> = BODIES.iter().filter_map(|name| self.get(name)).collect();
        bodies.sort_by_key(|field| field.key.span.start);
        match bodies[..] {
            [only] => Some(only),
            [] if self.header.fields.has_unknown => None,
            [] => {
                let message =
                    format!("{step} does nothing; give it `run`, `prompt`, `workflow` or `gate`");
                self.reader.refuse(self.header.node, message)
            }
            [first, second, ..] => {
                let message = format!(
                    "{step} has both `{}` and `{}`; make them two steps",
                    first.name, second.name
                );
                self.reader.refuse(second.key, message)
            }
        }
    }

    fn action(&mut self, field: Field) -> Option<Action> {
        match field.name {
            "run" => self.shell_line(field).map(Action::Run),
            "prompt" => {
                let (prompt, agent) = (self.template(field), self.agent(field));
                Some(Action::Prompt { prompt: prompt?, agent: agent? })
            }
            "handler" => self.handler(field),
            _ => self.call(field),
        }
    }

    fn handler(&mut self, field: Field) -> Option<Action> {
        if let Some(check) = self.get("check") {
            self.reader.error(check.key, "a handler takes no `check`; make that the next step");
        }
        if let Some(sandbox) = self.get("sandbox") {
            self.reader.error(sandbox.key, "a handler is no process, so no sandbox can confine it");
        }
        for idle in ["cwd", "env", "shell"].map(|name| self.get(name)).into_iter().flatten() {
            let message = format!("a handler is no process, so `{}` has no effect", idle.name);
            self.reader.warning(idle.key, message);
        }
        self.reader.warn_if_templated(field.value, "a handler's name is fixed");
        let input = match self.get("input") {
            Some(input) => self.data(input),
            None => Some(Data::One(Template::constant(Value::Null))),
        };
        Some(Action::Handler { name: self.reader.text(field)?.to_owned(), input: input? })
    }

    fn data(&mut self, field: Field) -> Option<Data> {
        match &field.value.kind {
            Kind::List(items) => {
                let items = items.iter().map(|value| self.data(Field { value, ..field }));
                items.collect::<Option<_>>().map(Data::List)
            }
            Kind::Map(_) => {
                let entries = self.reader.entries(field, "a mapping")?.into_iter();
                let entries = entries.map(|entry| Some((entry.name.to_owned(), self.data(entry)?)));
                entries.collect::<Option<_>>().map(Data::Map)
            }
            _ => self.value(field).map(Data::One),
        }
    }

    /// Text is a template, and anything else is taken as it is.
    fn value(&mut self, field: Field) -> Option<Template> {
        match field.value.text().is_some() && field.value.to_json().is_string() {
            true => self.reader.template(field, &mut self.visible),
            false => Some(Template::constant(self.reader.data(field.value))),
        }
    }

    fn shell_line(&mut self, field: Field) -> Option<String> {
        let advice =
            "data reaches a shell only through `env`, so set a variable there and use \"$NAME\"";
        self.reader.warn_if_templated(field.value, advice);
        self.reader.text(field).map(str::to_owned)
    }

    fn template(&mut self, field: Field) -> Option<Template> {
        self.reader.text(field)?;
        self.reader.template(field, &mut self.visible)
    }

    fn agent(&mut self, prompt: Field) -> Option<Template> {
        let field = match self.get("agent") {
            Some(field) => field,
            None if self.header.fields.has_unknown => return None,
            None => {
                return self
                    .reader
                    .refuse(prompt.key, "a `prompt` needs an `agent`: a name, or `team:NAME`");
            }
        };
        let agent = self.template(field)?;
        if let Some(Err(message)) =
            agent.as_literal().map(|name| self.reader.names.check_agent(name))
        {
            self.reader.error(field.value, message);
        }
        Some(agent)
    }

    fn call(&mut self, field: Field) -> Option<Action> {
        let entries = match self.get("with") {
            Some(with) => self.reader.entries(with, "a mapping of inputs to values")?,
            None => Vec::new(),
        };
        let mut with = BTreeMap::new();
        for &entry in &entries {
            with.extend(self.value(entry).map(|value| (entry.name.to_owned(), value)));
        }
        let path = self.reader.text(field)?.to_owned();
        self.reader
            .warn_if_templated(field.value, "files are read at submission, so the path is fixed");
        let given =
            |entry: &Field| (entry.name.to_owned(), self.reader.place(entry.key.span.start));
        self.calls.push(Call {
            step: self.index,
            path,
            place: self.reader.place(field.value.span.start),
            with: entries.iter().map(given).collect(),
            target: None,
        });
        // `Draft::link` sets the index, once the file has been found.
        Some(Action::Workflow { workflow: usize::MAX, with })
    }

    fn items(&mut self, field: Field) -> Option<Expression> {
        match field.value.kind {
            Kind::List(_) => Some(Expression::constant(&self.reader.data(field.value))),
            _ => self.reader.expression(field, &mut self.visible),
        }
    }

    fn rewind(&mut self, field: Field) -> Option<Rewind> {
        let shape = "`on_reject` must be a mapping such as `{ goto: STEP, max: 3 }`";
        let fields = self.reader.fields(field.value, &KEYS.on_reject, shape)?;
        let max = fields.get("max").and_then(|field| self.reader.count(field, 1));
        let Some(target) = fields.get("goto") else {
            return self
                .reader
                .refuse(field.key, "`on_reject` needs `goto`, the step to run again");
        };
        let goto = self.reader.step_named(target, self.visible.order)?;
        if !self.visible.order.is_upstream(goto, self.index) {
            return self
                .reader
                .expected(target, "a step that this gate needs, directly or through others");
        }
        Some(Rewind { goto, max: max.unwrap_or(DEFAULT_MAX_REWINDS) })
    }

    fn stuck_after(&mut self, field: Field) -> Option<StuckAfter> {
        match field.value.text().map(str::to_lowercase).as_deref() {
            // A YAML 1.1 tool rewrites `off` as `false`.
            Some("off" | "false") => Some(StuckAfter::Off),
            _ => self.reader.duration(field, ", or `off`").map(StuckAfter::After),
        }
    }

    fn sandbox(&mut self, field: Field) -> Option<Sandbox> {
        match serde_json::from_value(self.reader.data(field.value)) {
            Ok(SandboxSetting(sandbox)) => sandbox,
            Err(error) => self.reader.refuse(field.value, format!("bad `sandbox`: {error}")),
        }
    }

    fn memory(&mut self, field: Field) -> Option<u64> {
        let size = field.value.text().and_then(|text| text.parse().ok()).map(Size::bytes);
        size.or_else(|| self.reader.expected(field, "a size such as `512MiB` or `4GiB`"))
    }

    fn cwd(&mut self, field: Field) -> Option<String> {
        self.reader.warn_if_templated(field.value, "pass the folder through `env`, and `cd` to it");
        self.reader.text(field).map(str::to_owned)
    }

    fn pool(&mut self, field: Field) -> Option<String> {
        self.reader.warn_if_templated(field.value, "a step's pool is fixed");
        let name = self.reader.text(field)?;
        match self.reader.names.check_pool(name) {
            Ok(()) => Some(name.to_owned()),
            Err(message) => self.reader.refuse(field.value, message),
        }
    }

    fn output_schema(&mut self, field: Field) -> Option<OutputSchema> {
        let schema = field.value.to_json();
        if !schema.is_object() && !schema.is_boolean() {
            return self.reader.expected(field, "a JSON Schema such as `{ type: object }`");
        }
        self.reader.check_keywords(field.value);
        match OutputSchema::new(schema) {
            Ok(schema) => Some(schema),
            Err((pointer, cause)) => self
                .reader
                .refuse(field.value.descend(&pointer), format!("bad `output_schema`: {cause}")),
        }
    }
}
