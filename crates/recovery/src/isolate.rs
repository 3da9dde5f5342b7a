//! Calling code that may hang or panic, such as an embedder's runtime, without harm to the caller.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use dispatch_state::panic_message;

/// Awaits a runtime's answer. If the runtime hangs or panics, the error says so, and the caller goes on.
#[doc(hidden)]
pub async fn ask_runtime<T>(limit: Duration, call: impl Future<Output = T>) -> Result<T, String> {
    let answer = tokio::time::timeout(limit, catch_panic(call)).await;
    let answer = answer.map_err(|_| "its runtime does not answer")?;
    answer.map_err(|message| format!("its runtime panicked: {message}"))
}

/// Awaits a future, and turns its panic into an error that holds the panic's message.
#[doc(hidden)]
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, String> {
    let mut work = pin!(work);
    poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context))) {
        Ok(polled) => polled.map(Ok),
        Err(panic) => Poll::Ready(Err(panic_message(&*panic).into())),
    })
    .await
}
