//! Polls the simulation's own actors, in an order that the seed decides.
//!
//! They are not tokio tasks because a `watch` channel wakes its receivers in an order that tokio
//! draws at random, and any number of actors may be inside `Dispatcher::wait`.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use crate::world::World;

pub(crate) type Actor = Pin<Box<dyn Future<Output = ()> + Send>>;

struct Alarm {
    rang: AtomicBool,
    executor: Waker,
}

/// Returns once the world is over, and drops whichever actors are left.
pub(crate) async fn run(world: &World) {
    let mut actors: Vec<(Actor, Arc<Alarm>)> = Vec::new();
    std::future::poll_fn(|context| {
        let mut state = world.lock();
        state.executor = Some(context.waker().clone());
        for actor in state.newcomers.drain(..) {
            let alarm = Alarm { rang: AtomicBool::new(true), executor: context.waker().clone() };
            actors.push((actor, Arc::new(alarm)));
        }
        state.chance.shuffle(&mut actors);
        drop(state);

        actors.retain_mut(|(actor, alarm)| {
            !alarm.rang.swap(false, SeqCst)
                || actor.as_mut().poll(&mut Context::from_waker(&alarm.clone().into())).is_pending()
        });
        if world.lock().is_over { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rang.store(true, SeqCst);
        self.executor.wake_by_ref();
    }
}
