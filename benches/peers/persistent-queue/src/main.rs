//! No-op items on persistent-queue over redb. With `stock` it syncs each push and each acknowledgement.
//! With `unsynced-acks` pushes share syncs, and acknowledgements have none.
//!
//! It has one consumer and no bulk call, and stores no claim.

#[allow(dead_code, reason = "it has no number of workers")]
#[path = "../../protocol.rs"]
mod protocol;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use persistent_queue::{Builder, Consumer, Durability, Producer, RedbStore};
use tokio::task::spawn_blocking;

use protocol::{Queue, Request, Result, Tally};

const POLL: Duration = Duration::from_millis(1);

#[derive(Clone)]
struct Persistent {
    producer: Arc<Producer<RedbStore>>,
    /// It deletes a finished item, so its storage cannot count them.
    acknowledged: Arc<AtomicU64>,
}

#[tokio::main]
async fn main() -> Result {
    let request = Request::read()?;
    let builder = Builder::new(RedbStore::open(request.folder.join("queue.redb"))?);
    let builder = match request.setting.as_str() {
        "stock" => builder.durability(Durability::Sync),
        "unsynced-acks" => builder.durability(Durability::Group).durable_acks(false),
        other => return Err(format!("there is no setting `{other}`").into()),
    };
    // Its default capacity would hold the submitters back.
    let (producer, consumer) = builder.capacity(request.tasks.try_into()?).open()?;
    let queue = Persistent { producer: producer.into(), acknowledged: Arc::default() };
    let tally = Tally::up_to(request.tasks);
    let (worker, counting, tasks) = (queue.clone(), tally.clone(), request.tasks);
    let working = std::thread::spawn(move || worker.work(&consumer, &counting, tasks));
    let elapsed = request.time(queue.clone(), &tally).await?;
    working.join().map_err(|_| "the worker panicked")??;
    match queue.producer.len() {
        0 => protocol::answer(elapsed),
        left => Err(format!("{left} items are left").into()),
    }
}

impl Persistent {
    fn work(&self, consumer: &Consumer<RedbStore>, tally: &Tally, tasks: u64) -> Result {
        while self.acknowledged.load(Relaxed) < tasks {
            let Some(item) = consumer.reserve()? else {
                std::thread::sleep(POLL);
                continue;
            };
            tally.count();
            item.ack()?;
            self.acknowledged.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}

impl Queue for Persistent {
    async fn submit(&mut self) -> Result {
        let producer = self.producer.clone();
        Ok(spawn_blocking(move || producer.push(b"noop")).await??)
    }

    async fn submit_in_bulk(&mut self, tasks: u64) -> Result {
        let producer = self.producer.clone();
        Ok(spawn_blocking(move || (0..tasks).try_for_each(|_| producer.push(b"noop"))).await??)
    }

    async fn done(&self) -> Result<u64> {
        Ok(self.acknowledged.load(Relaxed))
    }
}
