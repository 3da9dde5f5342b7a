//! A web service's jobs: `example-web-jobs LEDGER CUSTOMER…`. It runs until it gets SIGTERM.

use std::time::Duration;

use dispatcher::dispatch_state::NewSchedule;
use dispatcher::{
    DispatchState, Dispatcher, Failure, Handler, Handlers, Job, Limit, Request, Timetable,
};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

const MAIL: Handler<Mail> = Handler::new("mail");
const REPORT: Handler<()> = Handler::new("report");
pub const WELCOME: Handler<String> = Handler::new("welcome");
pub const DAY: Duration = Duration::from_secs(86_400);

/// What every handler shares: here, the way to send a mail.
pub struct App(pub Box<Mailer>);
type Mailer = dyn Fn(&str, &str) + Send + Sync;

#[derive(Serialize, Deserialize)]
pub struct Mail {
    to: String,
    text: String,
}

/// No customer gets more than two mails in an hour, and none holds up another's.
pub fn mail(to: &str, text: &str) -> Result<Request<()>, Failure> {
    let limit = Limit::rate(format!("mail:{to}"), 2, DAY / 24);
    let request = MAIL.call(&Mail { to: to.into(), text: text.into() })?;
    Ok(request.with(|task| task.limit(limit).retries(5)))
}

async fn send(job: Job<App>, mail: Mail) -> Result<(), Failure> {
    (job.state().0)(&mail.to, &mail.text);
    Ok(())
}

async fn welcome(job: Job<App>, customer: String) -> Result<(), Failure> {
    job.submit("greet", mail(&customer, "Welcome!")?).await?;
    job.sleep("settle in", 3 * DAY).await?;
    job.submit("remind", mail(&customer, "How is it going?")?).await.map(drop)
}

async fn report(job: Job<App>, (): ()) -> Result<(), Failure> {
    job.submit("send", mail("ops", "The nightly report")?).await.map(drop)
}

pub fn handlers(app: App) -> Handlers<App> {
    Handlers::new(app).on(MAIL, send).on(WELCOME, welcome).on(REPORT, report)
}

pub async fn schedule(jobs: &Dispatcher) -> Result<(), Box<dyn std::error::Error>> {
    let nightly = NewSchedule::new("report", REPORT.call(&())?.into()).replace(true);
    Ok(jobs.add_schedule(nightly, Timetable::new("0 2 * * *", "UTC")?).await.map(drop)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let state = DispatchState::open(std::env::args().nth(1).ok_or("give a ledger")?)?;
    let app = App(Box::new(|to, text| println!("to {to}: {text}")));
    let jobs = Dispatcher::builder(state).handlers(handlers(app)).try_start()?;
    schedule(&jobs).await?;
    for customer in std::env::args().skip(2) {
        jobs.enqueue(WELCOME.call(&customer)?.with(|task| task.unique(&customer))).await?;
    }
    tokio::select! {
        stopped = jobs.stopped() => stopped?,
        _ = terminate.recv() => {}
    }
    // A deploy: what is running may finish, and the next process goes on with the rest.
    jobs.shutdown_within(Duration::from_secs(20)).await;
    Ok(())
}
