//! What runs beside an agent's program, and reads its output.

mod events;
mod plain_text;

use dispatch_state::{Failure, Secrets};
use runtime::{Listener, ListenerSpec};

use crate::heading::Heading;

const EVENTS: &str = "agent-events";
const PLAIN_TEXT: &str = "agent-text";

/// Creates the listener that reads an agent's output for an [`AgentRuntime`](crate::AgentRuntime).
/// Pass this function to the runtime that runs the commands, as in
/// `process_runtime::keep_if_asked_with(agents::listener)`.
///
/// # Errors
/// Fails if `spec` was written by an incompatible version.
pub fn listener(spec: &ListenerSpec) -> Result<Box<dyn Listener>, Failure> {
    let made: Option<Box<dyn Listener>> = match spec.name.as_str() {
        EVENTS => serde_json::from_str(&spec.settings)
            .ok()
            .map(|(heading, secrets)| Box::new(events::Events::new(heading, secrets)) as _),
        PLAIN_TEXT => serde_json::from_str(&spec.settings)
            .ok()
            .map(|secrets| Box::new(plain_text::PlainText::new(secrets)) as _),
        _ => None,
    };
    made.ok_or_else(|| {
        Failure::structural("it is of another version; install the keeper and the daemon together")
    })
}

/// Asks for the listener of a known program. The secrets stay out of the heading, which is logged.
pub(crate) fn for_events(secrets: &Secrets, heading: &Heading) -> ListenerSpec {
    spec(EVENTS, &(heading, secrets))
}

pub(crate) fn for_plain_text(secrets: &Secrets) -> ListenerSpec {
    spec(PLAIN_TEXT, secrets)
}

fn spec(name: &str, settings: &impl serde::Serialize) -> ListenerSpec {
    // Strings and numbers always serialise.
    ListenerSpec::new(name, serde_json::to_string(settings).unwrap_or_default())
}
