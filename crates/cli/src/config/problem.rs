//! Telling a user what is wrong with a config file, and where.

use std::path::Path;

use topology::definition::closest_name;

/// As in ``config.toml:2:1: unknown key `intervall`; did you mean `interval`?``
pub(super) fn explain(path: &Path, text: &str, error: &toml::de::Error) -> String {
    let message = suggestion(error.message()).unwrap_or_else(|| unquoted(error.message().trim()));
    let is_pasted = error
        .span()
        .and_then(|span| text.get(span.start..))
        .is_some_and(|rest| rest.starts_with('\u{a0}'));
    let message =
        if is_pasted { "this is a no-break space; type a plain one".into() } else { message };
    at(path, text, error.span().map(|span| span.start), &message)
}

/// A message about this byte of the file.
pub(crate) fn at(path: &Path, text: &str, offset: Option<usize>, message: &str) -> String {
    match offset.and_then(|offset| text.get(..offset)) {
        Some(before) => {
            let line = before.split('\n').count();
            let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
            format!("{}:{line}:{column}: {message}", path.display())
        }
        None => format!("{}: {message}", path.display()),
    }
}

/// Removes the quoted string from serde's "expected a table" error.
/// That string may be a secret, as in `notify = "https://…"`.
fn unquoted(message: &str) -> String {
    let found = message.strip_prefix("invalid type: string ");
    match found.and_then(|rest| rest.rsplit_once(", expected a table")) {
        Some((_, keys)) => format!("invalid type: string, expected a table{keys}"),
        None => message.into(),
    }
}

/// serde gives an unknown name and the known ones only as text, each between backticks. Taking them
/// from there means that a new key needs no entry in any list.
fn suggestion(message: &str) -> Option<String> {
    let (what, rest) = [("key", "unknown field `"), ("value", "unknown variant `")]
        .into_iter()
        .find_map(|(what, opening)| Some((what, message.strip_prefix(opening)?)))?;
    let (name, expected) = rest.rsplit_once("`, expected ")?;
    let known = expected.split('`').skip(1).step_by(2);
    Some(match closest_name(name, known) {
        Some(known) => {
            format!("unknown {what} `{name}`; did you mean `{known}`?")
        }
        _ => format!("unknown {what} `{name}`; expected {expected}"),
    })
}
