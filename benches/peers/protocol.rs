//! What `cargo xtask bench` asks of each embedded queue, and how each is timed.
//!
//! `PROGRAM FOLDER CASE TASKS [SETTING]` keeps its data in `FOLDER`, and prints seconds. It fails
//! unless every task ran exactly once and is stored as done.
//!
//! | Case | Submits |
//! |---|---|
//! | `concurrent` | from 64 submitters, each of which awaits its own submissions |
//! | `bulk` | through the queue's own bulk call |
//! | `serial` | one awaited submission at a time |
//! | `functions`, `function` | 64 durable functions at once, or one. `TASKS` is then the steps of them all |

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::JoinSet;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const WORKERS: u16 = 64;
const SUBMITTERS: u64 = 64;
const POLL: Duration = Duration::from_millis(1);
const MAX_WAIT: Duration = Duration::from_secs(300);

pub struct Request {
    pub folder: PathBuf,
    pub case: String,
    pub tasks: u64,
    pub setting: String,
}

/// A queue whose workers are running, and whose one handler calls [`Tally::count`].
pub trait Queue: Clone + Send + 'static {
    fn submit(&mut self) -> impl Future<Output = Result> + Send;
    async fn submit_in_bulk(&mut self, tasks: u64) -> Result;
    /// How many tasks its storage holds as done.
    async fn done(&self) -> Result<u64>;
}

/// Counts the handler's calls, so that nothing polls the storage while the queue is at work.
#[derive(Debug)]
pub struct Tally {
    expected: u64,
    calls: AtomicU64,
    reached: Notify,
}

impl Request {
    /// Reads the arguments, and makes the folder.
    pub fn read() -> Result<Self> {
        let mut arguments = std::env::args().skip(1);
        let mut next = || arguments.next().ok_or("the arguments are FOLDER CASE TASKS [SETTING]");
        let (folder, case, tasks) = (next()?.into(), next()?, next()?.parse()?);
        std::fs::create_dir_all(&folder)?;
        Ok(Self { folder, case, tasks, setting: next().unwrap_or_else(|_| "stock".into()) })
    }

    /// How many durable functions the case has, and how many steps each of them.
    #[allow(dead_code, reason = "a plain queue has no such case")]
    pub fn functions(&self) -> Option<(u64, u64)> {
        let count = match self.case.as_str() {
            "functions" => SUBMITTERS,
            "function" => 1,
            _ => return None,
        };
        Some((count, self.tasks / count))
    }

    /// From the first submission until the last task is stored as done.
    pub async fn time(&self, mut queue: impl Queue, tally: &Tally) -> Result<Duration> {
        let expected = queue.done().await? + self.tasks;
        let started = Instant::now();
        let work = async {
            match self.case.as_str() {
                "concurrent" => submit_from(&queue, SUBMITTERS, self.tasks).await?,
                "serial" => submit_from(&queue, 1, self.tasks).await?,
                "bulk" => queue.submit_in_bulk(self.tasks).await?,
                other => return Err(format!("there is no case `{other}`").into()),
            }
            tally.reached.notified().await;
            while queue.done().await? < expected {
                tokio::time::sleep(POLL).await;
            }
            Result::Ok(started.elapsed())
        };
        let elapsed = tokio::time::timeout(MAX_WAIT, work).await;
        match tally.calls.load(Relaxed) {
            calls if calls != self.tasks && !matches!(elapsed, Ok(Err(_))) => {
                Err(format!("{} tasks led to {calls} calls", self.tasks).into())
            }
            _ => elapsed?,
        }
    }
}

impl Tally {
    pub fn up_to(expected: u64) -> Arc<Self> {
        Arc::new(Self { expected, calls: AtomicU64::new(0), reached: Notify::new() })
    }

    pub fn count(&self) {
        if self.calls.fetch_add(1, Relaxed) + 1 == self.expected {
            self.reached.notify_one();
        }
    }
}

pub fn answer(elapsed: Duration) -> Result {
    println!("{}", elapsed.as_secs_f64());
    Ok(())
}

async fn submit_from(queue: &impl Queue, submitters: u64, tasks: u64) -> Result {
    let (mut submitting, taken) = (JoinSet::new(), Arc::new(AtomicU64::new(0)));
    for _ in 0..submitters {
        let (mut queue, taken) = (queue.clone(), taken.clone());
        submitting.spawn(async move {
            while taken.fetch_add(1, Relaxed) < tasks {
                queue.submit().await?;
            }
            Ok(())
        });
    }
    submitting.join_all().await.into_iter().collect()
}
