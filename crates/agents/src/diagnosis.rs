//! From what a program said to a typed failure. Nothing else in Dogwatch looks at such text.

use dispatch_state::{Failure, FailureKind, MAX_TEXT_BYTES};
use runtime::Ending;

use crate::event::{Category, Fault};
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
    "api key expired",
    "api key has expired",
    "token has expired",
    "token is expired",
    "api_key_invalid",
    "invalid api key",
    "incorrect api key",
    "missing environment variable",
    "not logged in",
    "/login",
    "sign in again",
];
const LIMIT: &[&str] =
    &["usage limit", "rate limit", "hit your", "quota", "too many requests", "resource_exhausted"];
/// These often come as a limit, which no wait ends.
const NO_CREDIT: &[&str] = &[
    "credit balance",
    "out of credits",
    "insufficient_quota",
    "insufficient credits",
    "quota exceeded. check your plan",
    "limit: 0,",
];
const OVERLOADED: &[&str] = &["overloaded", "at capacity", "high demand"];
const REFUSAL: &[&str] =
    &["invalid prompt", "content policy", "usage polic", "flagged", "content_filter"];
/// In a message that speaks of a model.
const NO_SUCH_MODEL: &[&str] = &[
    "does not exist",
    "not found",
    "not_found",
    "is not supported",
    "unknown model",
    "invalid model",
];
/// A quota that no wait renews.
const FULL_DISK: &[&str] = &["disk quota"];
const BAD_USAGE: &[&str] = &[
    "unknown option",
    "unknown argument",
    "unexpected argument",
    "cannot be used",
    "is invalid",
    "invalid value",
    "error loading config",
];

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
                ending.code.is_some() && (fault.category.is_some() || fault.http_status.is_some())
            })
            .and_then(|fault| recognised(&fault))
            .unwrap_or_else(|| {
                failure(FailureKind::SessionDied, format!("{name} {fate} in mid-turn"), &fault)
            }),
        (Outcome::NeverOpened(fault), _)
            if matches!(
                fault.category,
                Some(Category::Protocol | Category::Settings | Category::Credentials)
            ) =>
        {
            failure_of(fault.category.unwrap_or(Category::Settings), &fault, heading, now)
        }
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
                // It has not reached its provider, so this is no reason to park the account.
                failure(FailureKind::SessionDied, what, &fault)
            }
        }),
    })
}

fn recognise(fault: Fault, heading: &Heading, now: &jiff::ZonedDateTime) -> Option<Failure> {
    category_of(&fault).map(|category| failure_of(category, &fault, heading, now))
}

fn category_of(fault: &Fault) -> Option<Category> {
    use Category::*;
    Some(match (fault.category, fault.http_status) {
        // Providers put both of these under the category and the status of a limit.
        (None | Some(Limit), _) if mentions(fault, TOO_LARGE) => Overflow,
        (None | Some(Limit), _) if mentions(fault, NO_CREDIT) => NoCredit,
        (Some(category), _) => category,
        (_, Some(401)) => Credentials,
        (_, Some(402)) => NoCredit,
        (_, Some(404)) => UnknownModel,
        (_, Some(429)) => Limit,
        (_, Some(503 | 529)) => Overloaded,
        _ if mentions(fault, OVERFLOW) => Overflow,
        _ if mentions(fault, CREDENTIALS) => Credentials,
        _ if mentions(fault, LIMIT) && !mentions(fault, FULL_DISK) => Limit,
        _ if mentions(fault, OVERLOADED) => Overloaded,
        _ if mentions(fault, REFUSAL) => Refusal,
        _ if mentions(fault, &["model"]) && mentions(fault, NO_SUCH_MODEL) => UnknownModel,
        (_, Some(403)) => Credentials,
        (_, Some(400 | 413 | 422)) => BadRequest,
        _ => return None,
    })
}

fn failure_of(
    category: Category,
    fault: &Fault,
    heading: &Heading,
    now: &jiff::ZonedDateTime,
) -> Failure {
    use FailureKind::{ContextOverflow, Failed, NoCredit, RateLimited, SessionDied, Structural};
    let sign_in =
        format!("has no valid credentials; {}", heading.program.description().how_to_sign_in);
    let (kind, what) = match category {
        Category::Limit => (RateLimited, "met a usage limit"),
        Category::Overloaded => (RateLimited, "found its provider overloaded"),
        Category::NoCredit => {
            (NoCredit, "has no credit; add some, and run `dogwatch resume --agent` for it")
        }
        Category::Credentials => (Structural, sign_in.as_str()),
        Category::UnknownModel => {
            (Structural, "found no such model or address; check the agent's `model`")
        }
        Category::Overflow => (ContextOverflow, "ran out of context"),
        Category::Refusal => (Failed, "was refused this work by its model"),
        Category::BadRequest => (Failed, "sent a request that its provider refused"),
        Category::Settings => (
            Structural,
            "refused to work; check its own settings, and the agent's `command` and `args`",
        ),
        Category::OwnLimit => (Failed, "stopped at a limit that was set for it"),
        Category::TaskBudget => (
            Structural,
            "was stopped at the agent's `task_tokens` or `task_cost`; raise that, and retry",
        ),
        Category::Loop => (Failed, "found that it was in a loop, and stopped"),
        Category::LocalCommand => (
            Structural,
            "took the prompt for a command of its own, and asked no model; begin the prompt with a word",
        ),
        Category::WorkCutShort => {
            (Failed, "ended its turn, but cut short work that it had left in the background")
        }
        Category::Protocol => {
            (Structural, "agent does not keep to the protocol; check its `command`")
        }
        Category::Died => (SessionDied, "agent stopped in mid-turn"),
    };
    let failure = Failure::new(kind, format!("{} {what}{}", heading.program.name(), quote(fault)));
    let asked = fault.retry_after.and_then(|delay| reset::after(delay, now.timestamp()));
    match fault.resets_at.or(asked).or_else(|| reset::in_prose(&fault.message, now)) {
        Some(reset) if kind == RateLimited => failure.resetting_at(reset),
        _ => failure,
    }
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
