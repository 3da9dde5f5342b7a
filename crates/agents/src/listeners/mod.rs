//! What runs beside an agent's program, and reads its output.

mod events;
mod plain_text;

use runtime::{Listener, ListenerSpec};

use crate::heading::Heading;

const EVENTS: &str = "agent-events";
const PLAIN_TEXT: &str = "agent-text";

/// Makes the listeners that an [`AgentRuntime`](crate::AgentRuntime)'s commands ask for. Give it to
/// the runtime that runs them, as in `process_runtime::keep_if_asked_with(agents::listener)`.
///
/// # Errors
/// When the command comes from another version.
pub fn listener(spec: &ListenerSpec) -> Result<Box<dyn Listener>, String> {
    match (spec.name.as_str(), serde_json::from_str(&spec.settings)) {
        (EVENTS, Ok(heading)) => Ok(Box::new(events::Events::new(heading))),
        (PLAIN_TEXT, _) => Ok(Box::<plain_text::PlainText>::default()),
        _ => Err("it is of another version; install the keeper and the daemon together".into()),
    }
}

pub(crate) fn for_events(heading: &Heading) -> ListenerSpec {
    ListenerSpec::new(EVENTS, heading.to_json())
}

pub(crate) fn for_plain_text() -> ListenerSpec {
    ListenerSpec::new(PLAIN_TEXT, "")
}
