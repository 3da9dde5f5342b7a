//! Runs a shell line in a worktree of the current repository, checks the work, merges it and cleans up.
//!
//! Usage: `example-merge FOLDER LINE CHECK`, where `FOLDER` is for the service's own files.

use std::env;
use std::error::Error;

use service::dispatcher::{Status, TaskId};
use service::worktrees::Detail;
use service::{Clean, Service, Submission, Work};

fn main() -> Result<(), Box<dyn Error>> {
    // First of all: this same program serves as the keeper of each command.
    service::keep_if_asked();
    change_and_merge()
}

#[tokio::main(flavor = "current_thread")]
async fn change_and_merge() -> Result<(), Box<dyn Error>> {
    let arguments: Result<[String; 3], _> = env::args().skip(1).collect::<Vec<_>>().try_into();
    let [folder, line, check] = arguments.map_err(|_| "usage: example-merge FOLDER LINE CHECK")?;
    let service = Service::builder(folder).start()?;

    let mut change = Submission::new(Work::Shell(line.into()));
    change.cwd = Some(env::current_dir()?.into());
    change.env = Some(vec![format!("PATH={}", env::var("PATH")?).into()]);
    (change.check, change.retries) = (Some(check), Some(0));
    (change.worktree, change.review) = (true, true);
    let task = service.submit(change).await?.id;
    wait_until(&service, task, Status::Review).await?;

    for file in service.diff(task, Detail::Files).await?.files {
        println!("changed {}", file.path);
    }
    service.merge(task).await?;
    wait_until(&service, task, Status::Done).await?;
    println!("merged task {task}");

    for owner in service.clean(Clean::default()).await?.worktrees.removed {
        println!("removed the worktree of task {owner}");
    }
    service.shutdown().await;
    Ok(())
}

async fn wait_until(service: &Service, task: TaskId, status: Status) -> Result<(), Box<dyn Error>> {
    match service.dispatcher().wait(task).await?.pop() {
        Some(rest) if rest.status != status => Err(rest.cause.to_string().into()),
        _ => Ok(()),
    }
}
