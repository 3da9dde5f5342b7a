//! From what a program said to a typed failure. Nothing else in Dogwatch looks at such text.

use dispatch_state::{Failure, FailureKind, MAX_TEXT_BYTES};
use runtime::Ending;

use crate::event::Fault;
use crate::heading::Heading;
use crate::reset;
use crate::turn::Outcome;

const MAX_QUOTE_BYTES: usize = 1000;

const OVERFLOW: &[&str] = &[
    "context window",
    "context_length_exceeded",
    "context length",
    "context limit",
    "prompt is too long",
    "input token count",
];
/// It comes as a 429 when one request is over a limit for a minute, which no wait can mend.
const TOO_LARGE: &[&str] = &["request too large"];
const CREDENTIALS: &[&str] = &[
    "api key not valid",
    "api_key_invalid",
    "invalid api key",
    "incorrect api key",
    "missing environment variable",
    "not logged in",
    "/login",
    "sign in again",
];
const LIMIT: &[&str] = &[
    "usage limit",
    "rate limit",
    "hit your",
    "quota",
    "too many requests",
    "resource_exhausted",
    "out of credits",
];
/// A quota that no wait renews.
const FULL_DISK: &[&str] = &["disk quota"];
const BAD_USAGE: &[&str] =
    &["unknown option", "unknown argument", "unexpected argument", "cannot be used"];

/// The answer, or the failure. `now` is in the program's own time zone.
pub(crate) fn judge(
    outcome: Outcome,
    heading: &Heading,
    ending: &Ending,
    now: &jiff::ZonedDateTime,
) -> Result<Option<String>, Failure> {
    let (program, fate) = (heading.program, &ending.description);
    let (name, by_code) =
        (program.name(), ending.code.map(program.description().exit_fault).unwrap_or_default());
    let recognised = |fault: &Fault| recognise(fault.clone().or(by_code.clone()), heading, now);
    let failure = |kind, what: String, fault: &Fault| Failure::new(kind, what + &quote(fault));
    Err(match (outcome, &heading.resumes) {
        (Outcome::Answered(answer), _)
            if answer.as_ref().is_none_or(|text| text.len() <= MAX_TEXT_BYTES) =>
        {
            return Ok(answer);
        }
        (Outcome::Answered(_) | Outcome::Unreadable, _) => Failure::new(
            FailureKind::BadOutput,
            format!(
                "the answer is over the limit of {} MiB; store the data in a file, and give its path",
                MAX_TEXT_BYTES >> 20
            ),
        ),
        // It may be a limit in new words, so it is the kind that backs the whole account off.
        (Outcome::Failed(fault), _) => recognised(&fault)
            .unwrap_or_else(|| failure(FailureKind::Transient, format!("{name} failed"), &fault)),
        // Stray words on standard error prove nothing about a crash. Only a typed sign does.
        (Outcome::BrokenOff(fault), _) => Some(fault.clone().or(by_code.clone()))
            .filter(|fault| {
                ending.code.is_some() && (fault.kind.is_some() || fault.http_status.is_some())
            })
            .and_then(|fault| recognised(&fault))
            .unwrap_or_else(|| {
                failure(FailureKind::SessionDied, format!("{name} {fate} in mid-turn"), &fault)
            }),
        // The next run starts afresh, and finds out whether more than the session is wrong.
        (Outcome::NeverOpened(fault), Some(session)) => failure(
            FailureKind::Transient,
            format!("{name} could not resume session {session}, and {fate}"),
            &fault,
        ),
        (Outcome::NeverOpened(fault), None) => recognised(&fault).unwrap_or_else(|| {
            let what = format!("{name} {fate} before it began a session");
            if matches!(ending.code, Some(0 | 2 | 126 | 127)) || mentions(&fault, BAD_USAGE) {
                failure(
                    FailureKind::Structural,
                    what + "; check the agent's `command` and `args`",
                    &fault,
                )
            } else {
                failure(FailureKind::Transient, what, &fault)
            }
        }),
    })
}

fn recognise(fault: Fault, heading: &Heading, now: &jiff::ZonedDateTime) -> Option<Failure> {
    use FailureKind::{ContextOverflow, Failed, RateLimited, Structural};
    let advice = heading.program.description().how_to_sign_in;
    let sign_in = || format!("has no valid credentials; {advice}");
    let limited = || (RateLimited, "met a usage limit".to_owned());
    let overflowed = || (ContextOverflow, "ran out of context".to_owned());
    let (kind, what) = match (fault.kind, fault.http_status) {
        (Some(Structural), _) => {
            (Structural, "refused to work; check its own settings, and the agent's `args`".into())
        }
        (Some(Failed), _) => (Failed, "stopped at a limit that was set for it".into()),
        (Some(ContextOverflow), _) => overflowed(),
        _ if mentions(&fault, TOO_LARGE) => overflowed(),
        (_, Some(401)) => (Structural, sign_in()),
        (Some(RateLimited), _) | (_, Some(429)) => limited(),
        (_, Some(402)) => (Structural, "was refused for billing; add credit to its account".into()),
        (_, Some(404)) => {
            (Structural, "found no such model or address; check the agent's `model`".into())
        }
        _ if mentions(&fault, OVERFLOW) => overflowed(),
        _ if mentions(&fault, CREDENTIALS) => (Structural, sign_in()),
        _ if mentions(&fault, LIMIT) && !mentions(&fault, FULL_DISK) => limited(),
        (_, Some(403)) => (Structural, sign_in()),
        _ => return None,
    };
    let failure = Failure::new(kind, format!("{} {what}{}", heading.program.name(), quote(&fault)));
    let reset = fault.resets_at.or_else(|| reset::in_prose(&fault.message, now));
    Some(reset.filter(|_| kind == RateLimited).into_iter().fold(failure, Failure::resetting_at))
}

fn mentions(fault: &Fault, phrases: &[&str]) -> bool {
    let message = fault.message.to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

fn quote(fault: &Fault) -> String {
    match fault.message.trim() {
        "" => String::new(),
        said => format!(". It said: {}", &said[..said.floor_char_boundary(MAX_QUOTE_BYTES)]),
    }
}
