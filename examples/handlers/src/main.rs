//! Runs an async function as a durable task: `example-handlers LEDGER FILE`.

use dispatcher::{Call, DispatchState, Dispatcher, Failure, Job, NewTask};

async fn count_words(job: Job, file: String) -> Result<usize, Failure> {
    println!("attempt {}", job.run().attempt);
    let text = job.blocking(|_| std::fs::read_to_string(file)).await?;
    Ok(text.map_err(Failure::failed)?.split_whitespace().count())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place| std::env::args().nth(place).ok_or("give a ledger and a file");
    let (state, file) = (DispatchState::open(argument(1)?)?, argument(2)?);
    let dispatcher = Dispatcher::builder(state).handler("count_words", count_words).start();

    // The key makes a second start find the same task, done or not.
    let task = NewTask::from(Call::new("count_words", &file)?).key(file).retries(1);
    let task = dispatcher.submit(task).await?.id;
    println!("task {task}: {} words", dispatcher.output::<usize>(task).await?);
    Ok(())
}
