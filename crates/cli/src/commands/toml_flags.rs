//! TOML tables whose keys are a command's flags, as in a file of schedules and in `edit`.
//!
//! Each key is turned into its flag, and read by clap. So both spellings always mean the same.

use std::collections::BTreeMap;

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Command};
use toml::{Spanned, Value};
use topology::definition::closest_name;

/// The key whose words go after `--`.
const COMMAND: &str = "command";

pub(super) type Keys = BTreeMap<Spanned<String>, Value>;

/// What is wrong with a table, and where in its text, if it is one key.
pub(super) struct Fault {
    pub(super) offset: Option<usize>,
    pub(super) message: String,
}

/// Reads `keys` as the flags of `A`, after the words of `first`. `barred` flags are no keys.
pub(super) fn parse<A: Args>(keys: &Keys, first: Vec<String>, barred: &[&str]) -> Result<A, Fault> {
    let syntax = A::augment_args(Command::new("").no_binary_name(true).disable_help_flag(true));
    let flags = syntax.get_arguments().filter(|flag| !flag.is_hide_set());
    let flags = flags.filter_map(|flag| {
        Some((flag.get_long()?.replace('-', "_"), flag.get_action().takes_values()))
    });
    let mut known = BTreeMap::from_iter(flags.filter(|(name, _)| !barred.contains(&name.as_str())));
    known.insert(COMMAND.into(), true);

    let (mut words, mut command) = (first, Vec::new());
    for (key, value) in keys {
        let fault = |message| Fault { offset: Some(key.span().start), message };
        let name = key.get_ref().as_str();
        let Some(takes_values) = known.get(name) else {
            let closest = closest_name(&name.to_lowercase(), known.keys().map(String::as_str));
            let advice = closest.map(|known| format!("; did you mean `{known}`?"));
            return Err(fault(format!("unknown key `{name}`{}", advice.unwrap_or_default())));
        };
        let flag = format!("--{}", name.replace('_', "-"));
        let values = || {
            values(name, value).ok_or_else(|| {
                fault(match name {
                    "env" => "each value in `env` is text, so put it in quotes".into(),
                    _ => format!("`{name}` takes text, a number, or a list of those"),
                })
            })
        };
        match value {
            Value::Array(_) if name == COMMAND => command = values()?,
            _ if name == COMMAND => {
                return Err(fault("`command` is a list of words; for a line, use `shell`".into()));
            }
            _ if *takes_values => {
                words.extend(values()?.iter().map(|value| format!("{flag}={value}")))
            }
            Value::Boolean(is_on) => words.extend(is_on.then_some(flag)),
            _ => return Err(fault(format!("`{name}` is true or false"))),
        }
    }
    let matches =
        syntax.try_get_matches_from(words.into_iter().chain(["--".into()]).chain(command));
    matches.and_then(|matches| A::from_arg_matches(&matches)).map_err(|error| explain(&error, keys))
}

/// A table of variables or inputs becomes `NAME=value` for each.
fn values(key: &str, value: &Value) -> Option<Vec<String>> {
    let is_a_map = matches!(key, "env" | "input");
    let word = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Array(_) | Value::Table(_) => None,
        // A variable's value must be a string: the number `3.10` would become `3.1`.
        _ if key == "env" => None,
        Value::Boolean(_) if !is_a_map => None,
        other => Some(other.to_string()),
    };
    match value {
        Value::Array(items) => items.iter().map(word).collect(),
        Value::Table(table) if is_a_map => {
            table.iter().map(|(name, it)| Some(format!("{name}={}", word(it)?))).collect()
        }
        other => word(other).map(|word| vec![word]),
    }
}

/// Words clap's error in the file's terms.
fn explain(error: &clap::Error, keys: &Keys) -> Fault {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let key_in = |kind| {
        let flag = context(kind);
        let name = flag.strip_prefix("--").and_then(|rest| rest.split([' ', ',']).next());
        name.unwrap_or(COMMAND).replace('-', "_")
    };
    let (key, other) = (key_in(ContextKind::InvalidArg), key_in(ContextKind::PriorArg));
    let message = match (error.kind(), std::error::Error::source(error)) {
        (ErrorKind::MissingRequiredArgument, _) => {
            let message = "it needs `shell`, `command`, `workflow`, `external`, or `prompt` with `agent` or `team`";
            return Fault { offset: None, message: message.into() };
        }
        (ErrorKind::ArgumentConflict, _) if key == other => format!("`{key}` takes one value"),
        (ErrorKind::ArgumentConflict, _) => format!("`{key}` cannot go with `{other}`"),
        (_, Some(cause)) => format!("`{key}`: {cause}"),
        (ErrorKind::InvalidValue, _) if !context(ContextKind::ValidValue).is_empty() => {
            format!("`{key}` is one of {}", context(ContextKind::ValidValue))
        }
        (kind, None) => format!("`{key}`: {kind}"),
    };
    Fault { offset: keys.keys().find(|it| *it.get_ref() == key).map(|it| it.span().start), message }
}
