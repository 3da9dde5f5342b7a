//! Schemas for the types of crates that know nothing of schemas. A field of such a type says
//! `#[schemars(with = "stand_in::ITS_TYPE")]`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, Visitor};

pub type TaskId = u64;
pub type RunId = u64;
pub type EventId = u64;
pub type Version = u64;
pub type Counts = BTreeMap<Status, u64>;

/// An argument, path or variable: a string, or an array of bytes if it is not UTF-8.
#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum OsText {
    Text(String),
    Bytes(Vec<u8>),
}

/// A workflow file and every file that it names, the root first.
#[derive(JsonSchema)]
#[schemars(example = serde_json::json!({"files": [{"name": "ask.yaml", "source": "steps: [{id: ask, gate: Go on?}]"}]}))]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Bundle {
    files: Vec<WorkflowFile>,
}

/// One file of a workflow.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct WorkflowFile {
    /// Its name, for messages.
    name: String,
    /// Its YAML.
    source: String,
    /// For each `workflow:` path in it, as written, that file's index in the bundle.
    #[schemars(default)]
    links: BTreeMap<String, usize>,
}

/// What confines a run. It can read the system and toolchains, write its own folder, and reach what
/// is allowed here. A path may start with `~/`; a relative one starts from the run's folder.
#[derive(Default, JsonSchema)]
#[schemars(default, deny_unknown_fields)]
#[allow(dead_code, reason = "only its schema is used")]
pub struct Sandbox {
    /// The files and folders that it may also write.
    allow_write: Vec<String>,
    /// The files and folders that it may also read.
    allow_read: Vec<String>,
    /// The variables that it gets even if they look like secrets.
    allow_env: Vec<String>,
    /// The agents that it may add prompts for, beside its own.
    allow_agent: Vec<String>,
    /// Whether it has no network, not even this machine's loopback.
    no_network: bool,
}

macro_rules! schema {
    ($type:ty as $name:ident, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// The ledger's enums that are one word in JSON.
macro_rules! words {
    ($($name:ident: $about:literal,)*) => {$(
        pub struct $name;
        schema!($name as $name, {
            "description": $about,
            "type": "string",
            "enum": variants::<dispatch_state::$name>(),
        });
    )*};
}

words! {
    Status: "Where a task stands.",
    Kind: "What carries a task out.",
    OnLost: "What happens when a run is lost.",
    Decider: "Who ruled.",
    Overlap: "What a schedule does when its last task is still going.",
    CatchUp: "Which of a schedule's missed occurrences are made up for.",
}

pub struct Timestamp;
pub struct Size;

schema!(Size as Size, {
    "description": "An amount of memory, of at least 1 MiB: a number of bytes, or a number and a unit.",
    "type": ["integer", "string"],
    "examples": [1073741824, "512MiB"],
});
schema!(Timestamp as Time, {"type": "string", "format": "date-time"});
schema!(crate::Span as Span, {
    "description": "A duration: a number and a unit, up to 3650d.",
    "type": "string",
    "examples": ["500ms", "1.5s", "30m", "2h"],
});
schema!(crate::Patience as Patience, {
    "description": "A duration longer than zero, or `off`.",
    "type": "string",
    "examples": ["30m", "off"],
});

/// Lists an enum's variants as JSON spells them, by asking its `Deserialize`.
pub fn variants<T: Deserialize<'static>>() -> &'static [&'static str] {
    let mut found = [].as_slice();
    let _ = T::deserialize(VariantNames(&mut found));
    found
}

struct VariantNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for VariantNames<'_> {
    type Error = de::value::Error;

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = variants;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is nothing to read"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
