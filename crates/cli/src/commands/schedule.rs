//! The `schedule` commands.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, Args, Subcommand};
use dispatch_state::{CatchUp, Overlap, Refusal};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use server::api::{NewSchedule, Page, Schedule, Task};

use super::{schedule_file, show, submission};
use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{Output, Table, fields, folded, inert_lines};

const USAGE: &str = "\
dogwatch schedule add [OPTIONS] NAME CRON -- CMD...
       dogwatch schedule add [OPTIONS] NAME CRON --shell LINE
       dogwatch schedule add [OPTIONS] NAME CRON --workflow FILE [--input K=V]...
       dogwatch schedule add [OPTIONS] NAME CRON --prompt TEXT (--agent A | --team T)
       dogwatch schedule add [OPTIONS] NAME CRON --external TITLE";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Submit a task at each time that a cron expression names
    #[command(override_usage = USAGE)]
    Add(Box<Add>),
    /// Make the schedules match a TOML file
    Apply(schedule_file::Options),
    /// List the schedules, with each one's next and last fire
    List,
    /// Show what a schedule runs, and when
    Show(Named),
    /// Submit a schedule's task now, and print its id
    Run(Named),
    /// Have a schedule fire no more; the tasks that it has added go on
    Pause(Named),
    /// Have a paused schedule fire again, from its next time on
    Resume(Named),
    /// Remove a schedule; the tasks that it has added go on
    Remove(Named),
}

#[derive(Args)]
pub(crate) struct Named {
    /// Its name
    #[arg(value_parser = name)]
    name: String,
}

#[derive(Args)]
#[command(mut_args(hide_if_useless))]
pub(crate) struct Add {
    /// Its name, which is also its tasks' group unless --group is given
    #[arg(value_parser = name)]
    name: String,
    /// Minute, hour, day, month and weekday, in quotes, as in "30 2 * * mon-fri"; or @daily
    cron: String,
    /// The time zone of those times, as in Europe/Oslo [default: yours]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// What happens when its last task is still going
    #[arg(long, value_name = "WHAT", default_value = "skip")]
    #[arg(value_parser = one_of([Overlap::Skip, Overlap::Queue, Overlap::Allow], Overlap::name))]
    overlap: Overlap,
    /// Which fires are made up for after the daemon was down or asleep
    #[arg(long, value_name = "WHICH", default_value = "latest")]
    #[arg(value_parser = one_of([CatchUp::None, CatchUp::Latest, CatchUp::All], CatchUp::name))]
    catch_up: CatchUp,
    /// Take the place of a schedule of this name
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    pub(super) task: submission::Options,
}

pub(super) async fn schedule(command: Command, client: &Client, output: Output) -> Result {
    Exit::Fine.after(match command {
        Command::Add(options) => {
            let call = Call::post("/schedules", &options.into_request(client, output).await?)?;
            output.show(&client.ask(call.repeatable()).await?, next_due)
        }
        Command::Apply(options) => schedule_file::apply(options, client, output).await,
        Command::Show(Named { name }) => {
            output.show(&client.ask(Call::get(&format!("/schedules/{name}"))).await?, details)
        }
        Command::Run(Named { name }) => {
            output.show(&client.ask(act(&name, "run")?).await?, |task: &Task| task.id.to_string())
        }
        Command::Pause(Named { name }) => {
            output.show(&client.ask(act(&name, "pause")?.repeatable()).await?, next_due)
        }
        Command::Resume(Named { name }) => {
            output.show(&client.ask(act(&name, "resume")?.repeatable()).await?, next_due)
        }
        Command::List => {
            let page: Page<Schedule> = client.ask(Call::get("/schedules")).await?;
            output.show(&page.items, |schedules| table(schedules))
        }
        Command::Remove(Named { name }) => {
            let removed: Schedule = client.ask(Call::delete(&format!("/schedules/{name}"))).await?;
            output.show(&removed, |_| format!("schedule `{name}` removed"))
        }
    })
}

impl Add {
    pub(super) async fn into_request(self, client: &Client, output: Output) -> Result<NewSchedule> {
        let own_zone = || TimeZone::system().iana_name().map(str::to_owned);
        let tz = self.tz.or_else(own_zone).ok_or_else(|| {
            Error::Usage("your time zone has no name; pass one, as in --tz Europe/Oslo".into())
        })?;
        let Self { name, cron, overlap, catch_up, replace, .. } = self;
        let task = self.task.into_submission(client, output).await?;
        let mut new = NewSchedule::new(&name, &cron, &tz, task);
        (new.overlap, new.catch_up, new.replace) = (overlap, catch_up, replace);
        Ok(new)
    }
}

fn act(name: &str, verb: &str) -> Result<Call> {
    Call::post(&format!("/schedules/{name}/{verb}"), &serde_json::json!({}))
}

fn next_due(schedule: &Schedule) -> String {
    let Schedule { name, tz, .. } = schedule;
    match next(schedule) {
        _ if schedule.paused => {
            format!("schedule `{name}` is paused; `dogwatch schedule resume {name}` lifts that")
        }
        next => format!("schedule `{name}` is next due {next} ({tz})"),
    }
}

fn next(schedule: &Schedule) -> String {
    let otherwise = if schedule.paused { "paused" } else { "never" };
    schedule.next.map_or(otherwise.into(), |next| in_zone(next, &schedule.tz))
}

fn details(schedule: &Schedule) -> String {
    let options = schedule.options.as_ref();
    let later = Vec::from_iter(schedule.later.iter().map(|at| in_zone(*at, &schedule.tz)));
    let reason = schedule
        .task
        .as_ref()
        .and_then(|task| Some(format!("task {}: {}", task.id, task.reason.as_ref()?.message)));
    let unfired =
        schedule.last.as_ref().filter(|fire| fire.task.is_none()).map(|fire| fire.message.clone());
    let own = [
        ("schedule", Some(schedule.name.clone())),
        ("cron", Some(format!("{} ({})", schedule.cron, schedule.tz))),
        ("next", Some(next(schedule))),
        ("then", Some(later.join(", ")).filter(|later| !later.is_empty())),
        ("last", last_fire(schedule)),
        ("why", unfired.or(reason).as_deref().map(folded)),
        ("waiting", (schedule.waiting > 0).then(|| schedule.waiting.to_string())),
        ("overlap", Some(schedule.overlap.name().into())),
        ("catch up", Some(schedule.catch_up.name().into())),
        ("title", Some(schedule.title.clone())),
        ("kind", Some(schedule.kind.to_string())),
        ("command", options.and_then(|it| it.command.as_deref()).map(server::api::command_line)),
        (
            "folder",
            options.and_then(|it| it.cwd.as_ref()).map(|it| it.as_os_str().display().to_string()),
        ),
        ("agent", schedule.agent.clone()),
        ("group", Some(schedule.group.clone())),
    ];
    let text = fields(&[&own[..], &options.map(show::options).unwrap_or_default()].concat());
    match options.and_then(|it| it.prompt.as_deref()) {
        Some(prompt) => format!("{text}\n\n{}", inert_lines(prompt)),
        None => text,
    }
}

fn table(schedules: &[Schedule]) -> String {
    if schedules.is_empty() {
        return String::new();
    }
    let mut table = Table::new(&["NAME", "CRON", "ZONE", "NEXT", "LAST", "WAITING", "TITLE"]);
    for schedule in schedules {
        table.row([
            schedule.name.clone(),
            schedule.cron.clone(),
            schedule.tz.clone(),
            next(schedule),
            last_fire(schedule).unwrap_or_default(),
            if schedule.waiting > 0 { schedule.waiting.to_string() } else { String::new() },
            schedule.title.clone(),
        ]);
    }
    table.to_string()
}

/// As in "2030-01-05 02:30:00 task 7 done".
fn last_fire(schedule: &Schedule) -> Option<String> {
    let fire = schedule.last.as_ref()?;
    let outcome = match schedule.task.as_ref().filter(|task| Some(task.id) == fire.task) {
        Some(task) => format!("task {} {}", task.id, task.status),
        None => fire.outcome.clone(),
    };
    Some(format!("{} {outcome}", in_zone(fire.due, &schedule.tz)))
}

/// A schedule's times are shown as its expression has them.
fn in_zone(at: Timestamp, zone: &str) -> String {
    match TimeZone::get(zone) {
        Ok(zone) => at.to_zoned_datetime(zone).strftime("%Y-%m-%d %H:%M:%S").to_string(),
        Err(_) => at.to_string(),
    }
}

fn name(text: &str) -> Result<String, Refusal> {
    dispatch_state::Schedule::check_name(text).map(|()| text.into())
}

fn one_of<T: Copy + Default + Send + Sync + 'static>(
    values: [T; 3],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let read = move |word: String| values.into_iter().find(|value| name(*value) == word);
    PossibleValuesParser::new(values.map(name)).map(move |word| read(word).unwrap_or_default())
}

/// Hides the flags that a schedule has no use for. They are still parsed, so that the daemon can
/// say why it refuses them.
fn hide_if_useless(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "batch" | "table" | "jobs" | "key" | "after" | "at" | "delay" | "parent" => flag.hide(true),
        _ => flag,
    }
}
