//! Reads the fields of a program's JSON events. A field of an unexpected type reads as empty, so no
//! change of format is fatal.

use std::hash::{DefaultHasher, Hash, Hasher};

use dispatch_state::Usage;
use serde_json::Value;

pub(crate) fn text(field: &Value) -> String {
    field.as_str().unwrap_or_default().to_owned()
}

pub(crate) fn count(field: &Value) -> u64 {
    field.as_u64().unwrap_or(0)
}

pub(crate) fn list(field: &Value) -> impl Iterator<Item = &Value> {
    field.as_array().into_iter().flatten()
}

pub(crate) fn usage(input: u64, cached: u64, output: u64) -> Usage {
    let mut usage = Usage::default();
    (usage.input_tokens, usage.cached_tokens, usage.output_tokens) = (input, cached, output);
    usage
}

/// A tool's name, and the one argument that says most.
pub(crate) fn call(name: &Value, arguments: &Value) -> String {
    const TELLING: [&str; 7] =
        ["command", "file_path", "pattern", "path", "url", "query", "description"];
    match TELLING.iter().find_map(|key| arguments[key].as_str()) {
        Some(argument) => format!("{} {argument}", text(name)),
        None if arguments.is_null() => text(name),
        None => format!("{} {arguments}", text(name)),
    }
}

/// A digest of a call, without the model's own description of it.
pub(crate) fn digest(name: &Value, arguments: &Value) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    name.as_str().hash(&mut hasher);
    match arguments.as_object() {
        Some(fields) => {
            let mut telling =
                Vec::from_iter(fields.iter().filter(|(name, _)| *name != "description"));
            telling.sort_by_key(|(name, _)| *name);
            telling.iter().for_each(|(name, value)| (name, value.to_string()).hash(&mut hasher));
        }
        None => arguments.to_string().hash(&mut hasher),
    }
    Some(hasher.finish())
}

/// A tool's result, which is text or a list of blocks.
pub(crate) fn content(result: &Value) -> String {
    let blocks = || list(result).filter_map(|block| block["text"].as_str()).collect::<Vec<_>>();
    result.as_str().map_or_else(|| blocks().join("\n"), str::to_owned)
}
