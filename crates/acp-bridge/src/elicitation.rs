//! An agent's question, which comes as a form. Each field is put to a person in turn.

use serde_json::{Map, Value, json};

use crate::Host;
use crate::report::Report;

const MAX_FIELDS: usize = 16;
/// Claude Code's adapter pairs each choice with such a field, for an answer in the person's own words.
const OWN_WORDS: &str = "_custom";

/// Gives the response to `elicitation/create`.
pub(crate) async fn answer(request: &Value, host: &impl Host) -> Value {
    let fields = request["requestedSchema"]["properties"]
        .as_object()
        .filter(|fields| fields.len() <= MAX_FIELDS);
    let (Some(fields), mut content) = (fields, Map::new()) else {
        return json!({ "action": "decline" });
    };
    let message = request["message"].as_str().unwrap_or_default();
    if fields.is_empty() {
        let is_accepted = ask(message.into(), vec!["accept".into(), "decline".into()], true, host)
            .await
            .is_some_and(|it| it == "accept");
        return if is_accepted {
            json!({ "action": "accept", "content": {} })
        } else {
            json!({ "action": "decline" })
        };
    }
    for (name, field) in fields
        .iter()
        .filter(|(name, _)| !name.strip_suffix(OWN_WORDS).is_some_and(|it| fields.contains_key(it)))
    {
        let own_words = Some(format!("{name}{OWN_WORDS}")).filter(|name| fields.contains_key(name));
        let options = options_of(field);
        let about =
            [message, field["description"].as_str().or(field["title"].as_str()).unwrap_or(name)];
        let mut question = about.join("\n");
        let is_open = own_words.is_some() || field["type"] == "array";
        if is_open && !options.is_empty() {
            question += &format!("\nOptions: {}", options.join(", "));
        }
        let choices = if is_open { Vec::new() } else { options.clone() };
        loop {
            let Some(text) = ask(question.clone(), choices.clone(), false, host).await else {
                return json!({ "action": "decline" });
            };
            match (value_of(&text, field, &options), &own_words) {
                (Some(value), _) => content.insert(name.clone(), value),
                (None, Some(own_words)) => content.insert(own_words.clone(), text.into()),
                (None, None) => continue,
            };
            break;
        }
    }
    json!({ "action": "accept", "content": content })
}

async fn ask(
    question: String,
    choices: Vec<String>,
    is_a_permission: bool,
    host: &impl Host,
) -> Option<String> {
    Report::Asked { text: question.clone() }.write();
    host.ask(question, choices, is_a_permission)
        .await
        .inspect(|text| Report::Told { text: text.clone() }.write())
}

fn options_of(field: &Value) -> Vec<String> {
    if field["type"] == "boolean" {
        return vec!["yes".into(), "no".into()];
    }
    let field = field.get("items").unwrap_or(field);
    let listed =
        ["enum", "oneOf", "anyOf"].into_iter().filter_map(|name| field[name].as_array()).flatten();
    listed
        .filter_map(|option| option.as_str().or(option["const"].as_str()))
        .map(Into::into)
        .collect()
}

/// `None` if the text does not fit the field.
fn value_of(text: &str, field: &Value, options: &[String]) -> Option<Value> {
    let option = |text: &str| {
        options
            .iter()
            .find(|option| option.eq_ignore_ascii_case(text.trim()))
            .map(|it| Value::from(it.as_str()))
    };
    match field["type"].as_str() {
        Some("boolean") => Some((text == "yes").into()),
        Some("integer") => text.trim().parse::<i64>().ok().map(Value::from),
        Some("number") => text.trim().parse::<serde_json::Number>().ok().map(Value::from),
        Some("array") => text.split(',').map(option).collect::<Option<Vec<_>>>().map(Value::from),
        _ if options.is_empty() => Some(text.into()),
        _ => option(text),
    }
}
