//! The template engine, set up to be strict, bounded, and to speak JSON.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, StringInput, Value, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, Error, State, UndefinedBehavior, filters};

use super::json::{self, Capped};
use crate::definition::limits::{MAX_FUEL, MAX_RENDERED_BYTES};

/// Functions that only the rewritten source calls.
pub(super) const BOUNDED: &str = "__bounded";
pub(super) const DEFINED: &str = "__defined";
pub(super) const TEXT: &str = "__text";

/// The engine's own price for serialising.
const BYTES_PER_FUEL: usize = 4;
/// Lower, so that a value of the greatest size can be built and still be used.
const MEASURED_BYTES_PER_FUEL: usize = 24;

pub(super) static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_syntax(
        SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default(),
    );
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    // Only in this mode does an error say what was undefined.
    engine.set_debug(true);
    engine.set_fuel(Some(MAX_FUEL));
    engine.set_auto_escape_callback(|_| AutoEscape::None);
    engine.set_formatter(|out, state, value| {
        Ok(out.write_str(text(state, value)?.as_str().unwrap_or_default())?)
    });
    // These could build values behind the guards' back.
    for function in ["debug", "dict", "namespace"] {
        engine.remove_global(function);
    }
    engine.add_global("null", ());
    engine.add_function(BOUNDED, bounded);
    // The result of each of these can hold an argument many times over.
    for (name, filter) in [
        ("batch", Value::from_function(filters::batch)),
        ("chain", Value::from_function(filters::chain)),
        ("map", Value::from_function(filters::map)),
        ("slice", Value::from_function(filters::slice)),
        ("zip", Value::from_function(filters::zip)),
    ] {
        engine.add_filter(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let result = filter.call(state, &arguments.into_values())?;
            bounded(state, &result)
        });
    }
    engine.add_function(DEFINED, defined);
    engine.add_function(TEXT, text);
    engine.add_filter("string", text);
    engine.add_filter("join", join);
    engine.add_filter("tojson", tojson);
    engine.remove_filter("pprint");
    engine
});

/// Passes a value on, once it has been paid for at its full size.
fn bounded(state: &State, value: &Value) -> Result<Value, Error> {
    if value.as_object().is_some() {
        state.consume_fuel((json::size(value)? / MEASURED_BYTES_PER_FUEL) as u64)?;
    }
    Ok(value.clone())
}

fn defined(state: &State, value: &Value) -> Result<Value, Error> {
    if value.is_undefined() {
        // The engine's own refusal names the thing, and lets an `if` without `else` through.
        filters::string(state, value)?;
    }
    Ok(value.clone())
}

/// Converts a value to text, as JSON unless it is text already. The engine would write `True`,
/// `None` and `['a']`, as Python does.
fn text(state: &State, value: &Value) -> Result<Value, Error> {
    if defined(state, value)?.as_str().is_some() {
        return Ok(value.clone());
    }
    let mut out = Capped::new(MAX_RENDERED_BYTES);
    let written = json::write_text(value, &mut out);
    let text = out.finish(written)?;
    state.consume_fuel((text.len() / BYTES_PER_FUEL) as u64)?;
    Ok(Value::from(text))
}

/// Replaces the engine's `tojson`, which would escape for HTML, and allocate any indent before it
/// pays for it.
fn tojson(
    state: &State,
    value: &Value,
    indent: Option<u8>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = indent.or(options.get("indent")?);
    options.assert_all_used()?;
    let text = json::to_json(&defined(state, value)?, indent)?;
    state.consume_fuel((text.len() / BYTES_PER_FUEL) as u64)?;
    Ok(text)
}

/// The engine's `join`, with each item spelled as by [`text`].
fn join(
    state: &mut State,
    list: &Value,
    joiner: Option<StringInput>,
    options: Kwargs,
) -> Result<Value, Error> {
    let attribute: Option<&str> = options.get("attribute")?;
    let mut texts = Vec::new();
    for item in defined(state, list)?.try_iter()? {
        state.consume_fuel(1)?;
        let mut path = attribute.iter().flat_map(|path| path.split('.'));
        texts.push(text(state, &path.try_fold(item, |item, key| item.get_attr(key))?)?);
    }
    let no_options = Kwargs::from_iter::<[(&str, Value); 0]>([]);
    options.assert_all_used()?;
    filters::join(state, &Value::from_object(texts), joiner, None, no_options)
}
