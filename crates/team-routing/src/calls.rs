//! Asks a slow router once, however many callers want its answer.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::OnceCell;

use crate::{Answer, Inquiry, Question, RouterError, SlowRouter};

/// A router that takes longer has failed.
const ANSWER_WITHIN: Duration = Duration::from_secs(300);

/// The calls to slow routers that are in progress, at most one for each [`Inquiry`].
#[derive(Debug, Default)]
pub struct Calls(Mutex<BTreeMap<Inquiry, Weak<OnceCell<Answer>>>>);

/// A handle to one call to a slow router. The call lasts until its last handle is dropped, so keep
/// this until the answer is recorded.
#[derive(Debug)]
pub struct Call {
    answer: Arc<OnceCell<Answer>>,
    is_first: bool,
}

impl Calls {
    /// Creates an empty set of calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a handle to the call for this inquiry, and opens that call if there is none.
    pub fn join(&self, inquiry: &Inquiry) -> Call {
        let mut calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = calls.get(inquiry).and_then(Weak::upgrade) {
            return Call { answer, is_first: false };
        }
        calls.retain(|_, call| call.strong_count() > 0);
        let answer = Arc::new(OnceCell::new());
        calls.insert(inquiry.clone(), Arc::downgrade(&answer));
        Call { answer, is_first: true }
    }
}

impl Call {
    /// Returns true if this handle opened the call.
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// Returns the router's answer. One handle asks the router, and the others wait for it. A
    /// router that panics, or takes more than five minutes, has failed.
    pub async fn answer(&self, router: &dyn SlowRouter, question: &Question) -> Answer {
        let ask = || async {
            match tokio::time::timeout(
                ANSWER_WITHIN,
                AssertUnwindSafe(router.pick(question)).catch_unwind(),
            )
            .await
            {
                Ok(Ok(answer)) => answer,
                Ok(Err(_)) => Err(RouterError::new("it panicked")),
                Err(_) => Err(RouterError::new(format!(
                    "it gave no answer in {}s",
                    ANSWER_WITHIN.as_secs()
                ))),
            }
        };
        self.answer.get_or_init(ask).await.clone()
    }
}
