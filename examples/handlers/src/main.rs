//! Runs an async function as a durable task: `example-handlers LEDGER FILE`.

use dispatch_state::{DispatchState, NewTask, View};
use dispatcher::{Call, Dispatcher, Failure, FailureKind, Job};

async fn count_words(job: Job, file: String) -> Result<usize, Failure> {
    println!("attempt {}", job.run().attempt);
    let text = job.blocking(|_| std::fs::read_to_string(file)).await?;
    let text = text.map_err(|error| Failure::new(FailureKind::Failed, error.to_string()))?;
    Ok(text.split_whitespace().count())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place| std::env::args().nth(place).ok_or("give a ledger and a file");
    let (state, file) = (DispatchState::open(argument(1)?)?, argument(2)?);
    let dispatcher = Dispatcher::builder(state).handler("count_words", count_words).start();

    // The key makes a second start find the same task, done or not.
    let task = NewTask::from(Call::new("count_words", &file)?).key(file).retries(1);
    let task = dispatcher.submit(task).await?.id;
    let rest = dispatcher.wait(task.into(), None).await?.remove(0);
    let words = dispatcher.state().snapshot()?.output(task)?.ok_or(rest.cause.to_string())?;
    println!("task {task}: {} words", words.as_str());
    Ok(())
}
