//! One route's description, as its handler's arguments and answer fill it in.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::api::ErrorBody;
use crate::error::ApiError;

const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";

/// An extractor or an answer, which knows what it adds to a route's description.
pub(crate) trait Describe {
    fn describe(operation: &mut Operation<'_>);
}

/// Whose token a route takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bearer {
    Either,
    Operator,
    Run,
}

pub(crate) struct Operation<'a> {
    schemas: &'a mut Schemas,
    bearer: Option<Bearer>,
    parameters: Vec<Value>,
    described: Value,
}

/// A request may leave out a field that an answer would give as `null`, so each has its generator.
pub(super) struct Schemas {
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

impl<'a> Operation<'a> {
    /// The narrowest that any argument asks for holds.
    pub(crate) fn needs(&mut self, bearer: Bearer) {
        self.bearer = self.bearer.max(Some(bearer));
    }

    pub(crate) fn path<T: JsonSchema>(&mut self, name: &str, about: &str) {
        self.parameter("path", name, about.into(), inline::<T>(), true);
    }

    pub(crate) fn header<T: JsonSchema>(&mut self, name: &str, about: &str) {
        self.parameter("header", name, about.into(), inline::<T>(), false);
    }

    /// Each field of `T` is a parameter.
    pub(crate) fn query<T: JsonSchema>(&mut self) {
        let whole = inline::<T>();
        for (name, field) in whole["properties"].as_object().into_iter().flatten() {
            let mut schema = field.as_object().cloned().unwrap_or_default();
            let about = schema.remove("description").unwrap_or_default();
            // A query string has no `null`: what is optional is left out.
            schema.retain(|_, value| !value.is_null());
            for choices in schema.values_mut().filter_map(Value::as_array_mut) {
                choices.retain(|choice| !choice.is_null() && choice != "null");
            }
            if let Some([only]) = schema.get("type").and_then(Value::as_array).map(Vec::as_slice) {
                schema["type"] = only.clone();
            }
            self.parameter("query", name, about, schema.into(), requires(&whole, Some(name)));
        }
    }

    /// An empty body stands for `{}`, so one is required only if some field is.
    pub(crate) fn body<T: JsonSchema>(&mut self, max_mib: usize) {
        let required = requires(&T::json_schema(&mut self.schemas.requests).to_value(), None);
        self.described["requestBody"] = json!({
            "description": format!("At most {max_mib} MiB."),
            "required": required,
            "content": {JSON: {"schema": self.schemas.requests.subschema_for::<T>()}},
        });
    }

    /// Bytes go both ways.
    pub(crate) fn opaque_exchange(&mut self, max_mib: usize) {
        self.described["requestBody"] = json!({
            "description": format!("At most {max_mib} MiB, in a form that is not for other programs."),
            "required": true,
            "content": {BYTES: {"schema": {"type": "string", "format": "binary"}}},
        });
        self.raw_answer(BYTES, "The answer.");
    }

    pub(crate) fn answer<T: JsonSchema>(&mut self, status: StatusCode, about: &str) {
        let schema = self.schema_of::<T>();
        self.respond(status.as_str(), about, JSON, json!({"schema": schema}));
    }

    /// A success that is not JSON.
    pub(crate) fn raw_answer(&mut self, media_type: &str, about: &str) {
        self.respond("200", about, media_type, json!({}));
    }

    /// A success that is a stream of server-sent events, each with a `T` as its data.
    pub(crate) fn event_stream<T: JsonSchema>(&mut self, about: &str) {
        let schema = self.schema_of::<T>();
        self.respond("200", about, "text/event-stream", json!({"x-data-schema": schema}));
    }

    /// A header that a success always has.
    pub(crate) fn answer_header<T: JsonSchema>(&mut self, name: &str, about: &str) {
        self.described["responses"]["200"]["headers"][name] =
            json!({"description": about, "required": true, "schema": inline::<T>()});
    }

    pub(super) fn new(schemas: &'a mut Schemas) -> Self {
        Self { schemas, bearer: None, parameters: Vec::new(), described: json!({}) }
    }

    pub(super) fn finish(mut self, name: &str, summary: &str) -> Value {
        let error = json!({"schema": self.schema_of::<ErrorBody>()});
        self.respond("4XX", "The request was refused.", JSON, error.clone());
        self.respond("5XX", "The daemon or its disk failed, or it is leaving.", JSON, error);
        self.described["security"] = match self.bearer {
            None => json!([]),
            Some(Bearer::Either) => json!([{"operator": []}, {"run": []}]),
            Some(Bearer::Operator) => json!([{"operator": []}]),
            Some(Bearer::Run) => json!([{"run": []}]),
        };
        self.described["operationId"] = name.into();
        self.described["summary"] = summary.into();
        self.described["parameters"] = self.parameters.into();
        self.described
    }

    fn parameter(&mut self, place: &str, name: &str, about: Value, schema: Value, required: bool) {
        self.parameters.push(json!({
            "in": place, "name": name, "description": about, "required": required, "schema": schema,
        }));
    }

    fn respond(&mut self, status: &str, about: &str, media_type: &str, content: Value) {
        let response = &mut self.described["responses"][status];
        response["description"] = about.into();
        response["content"][media_type] = content;
    }

    fn schema_of<T: JsonSchema>(&mut self) -> Value {
        self.schemas.answers.subschema_for::<T>().to_value()
    }
}

impl Schemas {
    pub(super) fn new() -> Self {
        let settings = settings();
        Self {
            requests: settings.clone().for_deserialize().into_generator(),
            answers: settings.for_serialize().into_generator(),
        }
    }

    /// For a type that travels both ways, the request's schema stands: every answer fits it.
    pub(super) fn finish(mut self) -> Map<String, Value> {
        let mut all = self.answers.take_definitions(true);
        all.extend(self.requests.take_definitions(true));
        all
    }
}

impl<T> Describe for State<T> {
    fn describe(_: &mut Operation<'_>) {}
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<T>(StatusCode::OK, "Success.");
    }
}

/// The answer of a route that makes something, unless it is there already.
impl<T: JsonSchema> Describe for (StatusCode, Json<T>) {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<T>(StatusCode::CREATED, "It was made.");
        operation.answer::<T>(StatusCode::OK, "It was there already.");
    }
}

impl<T: Describe> Describe for Result<T, ApiError> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

fn settings() -> SchemaSettings {
    SchemaSettings::draft2020_12().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
        settings.meta_schema = None;
    })
}

/// A schema that refers to no other.
fn inline<T: JsonSchema>() -> Value {
    let settings = settings().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().to_value()
}

/// Whether an object's schema requires this field or, with none named, any field.
fn requires(schema: &Value, field: Option<&str>) -> bool {
    let mut required = schema["required"].as_array().into_iter().flatten();
    required.any(|name| field.is_none_or(|field| name == field))
}
