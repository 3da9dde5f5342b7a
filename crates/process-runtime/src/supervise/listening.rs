//! Making a job's listener, and holding its recap to what an exit record has room for.

use dispatch_state::{Failure, Recap};
use runtime::{Listener, ListenerSpec, Listeners};

/// The largest recap, as JSON. With a failed check's output beside it, it fits in an exit record.
const MAX_RECAP_BYTES: usize = 1100;

/// For a keeper whose `main` brought none.
pub(crate) fn no_listeners(_: &ListenerSpec) -> Result<Box<dyn Listener>, Failure> {
    Err(Failure::structural(
        "it has no listeners; pass them to `process_runtime::keep_if_asked_with` in its `main`",
    ))
}

pub(super) fn make(
    listeners: Listeners,
    spec: &ListenerSpec,
) -> Result<Box<dyn Listener>, Failure> {
    listeners(spec).map_err(|why| {
        let message = format!("the keeper cannot make the listener `{}`: {why}", spec.name);
        Failure::new(why.kind, message)
    })
}

/// Shrinks a recap to [`MAX_RECAP_BYTES`]: drops the start of its last words, and then a session id
/// that is too long to be real.
pub(super) fn shrink_to_fit(mut recap: Recap) -> Recap {
    while serde_json::to_vec(&recap).is_ok_and(|json| json.len() > MAX_RECAP_BYTES) {
        match recap.last_words.take() {
            Some(words) => {
                let kept = &words[words.ceil_char_boundary(words.len() / 8 + '…'.len_utf8() + 1)..];
                recap.last_words = (!kept.is_empty()).then(|| format!("…{kept}"));
            }
            None => recap.session = None,
        }
    }
    recap
}

#[cfg(test)]
mod tests {
    use dispatch_state::FailureKind;

    use super::*;

    #[test]
    fn a_keeper_without_listeners_blocks_the_run_and_says_what_to_do() {
        let failure = make(no_listeners, &ListenerSpec::new("mine", "")).err().unwrap();
        assert_eq!(failure.kind, FailureKind::Structural);
        assert!(failure.message.contains("keep_if_asked_with"), "{failure}");
    }

    #[test]
    fn a_recap_keeps_its_session_and_the_end_of_its_last_words() {
        for filler in ["a", "\u{1}", "語"] {
            let mut recap = Recap::default();
            recap.session = Some("s-1".into());
            recap.last_words = Some(filler.repeat(9000) + "the end");
            let recap = shrink_to_fit(recap);
            assert!(serde_json::to_vec(&recap).unwrap().len() <= MAX_RECAP_BYTES);
            assert_eq!(recap.session.as_deref(), Some("s-1"));
            assert!(recap.last_words.unwrap().ends_with("the end"));
        }
    }

    #[test]
    fn a_session_that_cannot_fit_is_dropped() {
        let mut recap = Recap::default();
        (recap.session, recap.last_words) = (Some("s".repeat(9000)), Some("done".into()));
        assert_eq!(shrink_to_fit(recap), Recap::default());
    }
}
