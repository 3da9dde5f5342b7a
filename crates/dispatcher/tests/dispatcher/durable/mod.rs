//! Durable functions, on a test bed.

mod children;
mod faults;
mod options;
mod races;
mod replay;
mod waits;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dispatch_state::{NewTask, Status, Task, TaskId, View, audit};
use dispatcher::{Failure, Handler, Handlers, Job, TestBed};
use serde_json::Value;
use tempfile::TempDir;

const MAIN: Handler<(), Value> = Handler::new("main");
/// Gives twice its input, and fails for an odd one until the world is mended.
const DOUBLE: Handler<u32, u32> = Handler::new("double");
const HOUR: Duration = Duration::from_secs(3600);

/// What the handlers have really done, and a switch that stands for a change of their code.
#[derive(Clone, Default)]
struct World(Arc<Mutex<(Vec<String>, bool)>>);

struct Bed {
    bed: TestBed,
    world: World,
    _folder: TempDir,
}

impl World {
    fn did(&self, what: impl ToString) {
        self.0.lock().unwrap().0.push(what.to_string());
    }

    fn deeds(&self) -> String {
        self.0.lock().unwrap().0.join(" ")
    }

    fn mend(&self) {
        self.0.lock().unwrap().1 = true;
    }

    fn is_mended(&self) -> bool {
        self.0.lock().unwrap().1
    }
}

impl Bed {
    fn of<Work>(main: impl Fn(Job<World>) -> Work + Clone + Send + Sync + 'static) -> Self
    where
        Work: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        let (folder, world) = (tempfile::tempdir().unwrap(), World::default());
        let shared = world.clone();
        let bed = TestBed::new(folder.path().join("ledger.redb"), move |builder| {
            let main = main.clone();
            let handlers = Handlers::new(shared.clone()).on(MAIN, move |job, ()| main(job));
            builder.handlers(handlers.on(DOUBLE, double)).settings(crate::settings(1))
        });
        Self { bed: bed.unwrap(), world, _folder: folder }
    }

    /// Submits the main handler, and lets it get as far as it can without time passing.
    async fn start(&self, options: impl FnOnce(NewTask) -> NewTask) -> TaskId {
        let task =
            self.dispatcher().submit(MAIN.call(&()).unwrap().with(options)).await.unwrap().id;
        self.settle().await.unwrap();
        task
    }

    async fn task(&self, task: TaskId) -> Task {
        self.settle().await.unwrap();
        let view = self.dispatcher().state().snapshot().unwrap();
        assert_eq!(audit(&view).unwrap(), []);
        view.task(task).unwrap()
    }

    async fn output(&self, task: TaskId) -> Value {
        assert_eq!(self.task(task).await.status, Status::Done, "{}", self.why(task).await);
        self.dispatcher().output(task).await.unwrap()
    }

    async fn why(&self, task: TaskId) -> String {
        self.settle().await.unwrap();
        self.dispatcher().why(task).await.unwrap().to_string()
    }
}

impl std::ops::Deref for Bed {
    type Target = TestBed;

    fn deref(&self) -> &TestBed {
        &self.bed
    }
}

async fn double(job: Job<World>, number: u32) -> Result<u32, Failure> {
    job.state().did(format!("double({number})"));
    match number.is_multiple_of(2) || job.state().is_mended() {
        true => Ok(2 * number),
        false => Err(Failure::failed("odd")),
    }
}

/// A step that does nothing but leave a trace.
async fn act(job: &Job<World>, name: &str) -> Result<(), Failure> {
    job.step(name, async || {
        job.state().did(name);
        Ok(())
    })
    .await
}

/// A step that fails until the world is mended.
async fn flaky(job: &Job<World>) -> Result<(), Failure> {
    job.step("flaky", async || {
        job.state().did("flaky");
        if job.state().is_mended() { Ok(()) } else { Err(Failure::failed("not yet")) }
    })
    .await
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}

fn plain(task: NewTask) -> NewTask {
    task
}
