//! Telling a user what is wrong with a config file, and where.

use std::path::Path;

/// A name must be at least this like a known one, from 0 to 1, to be taken for a slip of it.
const SUGGEST_FROM: f64 = 0.8;

/// As in ``config.toml:2:1: unknown key `intervall`; did you mean `interval`?``
pub(super) fn explain(path: &Path, text: &str, error: &toml::de::Error) -> String {
    let message = suggestion(error.message()).unwrap_or_else(|| error.message().trim().into());
    match error.span().and_then(|span| text.get(..span.start)) {
        Some(before) => {
            let line = before.split('\n').count();
            let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
            format!("{}:{line}:{column}: {message}", path.display())
        }
        None => format!("{}: {message}", path.display()),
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
    let scored = known.map(|known| (strsim::jaro_winkler(&name.to_lowercase(), known), known));
    Some(match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((SUGGEST_FROM.., known)) => {
            format!("unknown {what} `{name}`; did you mean `{known}`?")
        }
        _ => format!("unknown {what} `{name}`; expected {expected}"),
    })
}
