//! An agent loop that resumes where it was killed: `example-agent-loop FOLDER BUILD_LINE`.
//!
//! You play the model: each prompt is a line on standard output, and takes a line in reply. Kill it
//! anywhere and start it again. `dogwatch --home FOLDER` shows its steps, and answers its question.

use std::error::Error;
use std::time::Duration;

use server::Server;
use service::Service;
use service::dispatcher::runtime::Command;
use service::dispatcher::{Failure, Handler, Handlers, Job, Limit, Question};

const AGENT: Handler<String, String> = Handler::new("agent");
const REVIEW: Handler<String, String> = Handler::new("review");
const TURNS: u64 = 20;

async fn agent(job: Job, build_line: String) -> Result<String, Failure> {
    let mut replies = Vec::new();
    for turn in 1..=TURNS {
        replies.push(job.step("turn", || model(&job, format!("turn {turn}"))).await?);
        job.progress(turn, TURNS);
    }

    // A real process, which goes on while this one is dead.
    let build = job.spawn("build", Command::shell(build_line)).await?;
    let mut reviews = Vec::new();
    for aspect in ["style", "tests", "safety"] {
        // There is only one of you to ask.
        let review = REVIEW.call(&aspect.into())?.with(|task| task.limit(Limit::lock("model")));
        reviews.push(job.spawn("review", review).await?);
    }
    for review in &reviews {
        replies.push(job.join(review).await?);
    }
    replies.push(job.step("summary", || model(&job, "summary".into())).await?);
    job.join(&build).await?;

    let answer = job.ask("ship", Question::new("Ship it?").choices(["yes", "no"])).await?;
    job.sleep("soak", Duration::from_secs(2)).await?;
    replies.push(job.step("announce", || model(&job, format!("announce {answer}"))).await?);
    Ok(replies.join(" "))
}

async fn review(job: Job, aspect: String) -> Result<String, Failure> {
    job.step("read", || model(&job, format!("review {aspect}"))).await
}

/// The costly call.
async fn model(job: &Job, prompt: String) -> Result<String, Failure> {
    println!("{prompt}");
    let reply = job.blocking(|_| std::io::stdin().lines().next()).await?;
    reply.ok_or_else(|| Failure::failed("the model has left"))?.map_err(Failure::failed)
}

fn main() -> Result<(), Box<dyn Error>> {
    // First of all: this same program serves as the keeper of each command.
    service::keep_if_asked();
    run()
}

#[tokio::main(flavor = "current_thread")]
async fn run() -> Result<(), Box<dyn Error>> {
    let argument = |place| std::env::args().nth(place).ok_or("give a folder and a shell line");
    let handlers = Handlers::new(()).on(AGENT, agent).on(REVIEW, review);
    let service = Service::builder(argument(1)?).dispatcher(|it| it.handlers(handlers)).start()?;

    // The key makes each start find the same task.
    let dispatcher = service.dispatcher();
    let task =
        dispatcher.enqueue(AGENT.call(&argument(2)?)?.with(|task| task.key("agent"))).await?;
    tokio::select! {
        result = dispatcher.result(task) => println!("done: {}", result?),
        served = Server::for_service(service.clone()).serve_home() => served?,
    }
    service.shutdown().await;
    Ok(())
}
