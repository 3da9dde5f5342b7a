//! Runs a limited number of futures at once, within one task.
//!
//! This is `buffered` from futures-util, which would add four packages to every watchdog's build.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;

/// Runs the futures, at most `limit` at once, and returns their outputs in the order given.
///
/// Each wake polls every running future, so `limit` should be small.
pub(crate) async fn run_all<F: Future>(
    limit: usize,
    mut futures: impl Iterator<Item = F>,
) -> Vec<F::Output> {
    let mut outputs = Vec::new();
    let mut window = VecDeque::new();
    loop {
        let room = limit - window.len();
        window.extend(futures.by_ref().take(room).map(|future| (Box::pin(future), None)));
        if window.is_empty() {
            return outputs;
        }
        poll_fn(|context| {
            for (future, output) in window.iter_mut().filter(|(_, output)| output.is_none()) {
                if let Poll::Ready(ready) = future.as_mut().poll(context) {
                    *output = Some(ready);
                }
            }
            if window[0].1.is_some() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        while let Some(output) = window.front_mut().and_then(|(_, output)| output.take()) {
            outputs.push(output);
            window.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn outputs_keep_their_order_and_the_limit_is_reached_but_not_passed() {
        let (running, most) = (&Cell::new(0), &Cell::new(0));
        let slower_first = (0..10).map(|number| async move {
            running.set(running.get() + 1);
            most.set(most.get().max(running.get()));
            for _ in number..10 {
                tokio::task::yield_now().await;
            }
            running.set(running.get() - 1);
            number
        });
        assert_eq!(run_all(3, slower_first).await, Vec::from_iter(0..10));
        assert_eq!(most.get(), 3);
    }
}
