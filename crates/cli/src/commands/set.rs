//! `set`: changing tasks that have been submitted.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, Args, ValueEnum};
use dispatch_state::{Status, TaskId};
use runtime::OsText;
use server::api::{Change, Edit, Task, Unset, Work};

use super::selection::{self, expand};
use super::surroundings::{folder, own_environment};
use super::task_flags::{NAMES, SURROUNDINGS, Slots, TaskFlags, WORK};
use super::{input, start_time, steer, submission};
use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output};

#[derive(Args)]
#[group(skip)]
#[command(mut_args(without_default))]
pub(crate) struct Options {
    #[command(flatten)]
    tasks: selection::Options,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args)]
#[group(skip)]
pub(super) struct Changes {
    /// Also retry them, if they are blocked or cancelled; a group then means its blocked tasks
    #[arg(long)]
    retry: bool,
    /// Tell their next runs this: an agent in its prompt, a command in $DOGWATCH_NOTE
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
    /// Take an option away; may be repeated
    #[arg(long, value_name = "FLAG", value_delimiter = ',')]
    unset: Vec<Removable>,

    /// A new program and its arguments
    #[arg(last = true, value_name = "CMD", group = "work")]
    command: Vec<OsString>,
    /// A new line for the shell
    #[arg(long, value_name = "LINE", group = "work", help_heading = WORK)]
    shell: Option<OsString>,
    /// A new prompt (`-`: standard input)
    #[arg(long, value_name = "TEXT", group = "work", allow_hyphen_values = true, help_heading = WORK)]
    prompt: Option<String>,
    /// A corrected file for a blocked workflow, which keeps its finished steps and goes on
    #[arg(long, value_name = "FILE", group = "work", help_heading = WORK)]
    workflow: Option<PathBuf>,
    #[command(flatten)]
    flags: TaskFlags,
    /// Move them to this group
    #[arg(long, value_name = "G", help_heading = NAMES)]
    to_group: Option<String>,
    /// Give them this shell's environment, for their next runs
    #[arg(long, help_heading = SURROUNDINGS)]
    refresh_env: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Removable {
    After,
    AfterGroup,
    At,
    Check,
    Group,
    Lock,
    MaxFailures,
    Memory,
    Pool,
    Review,
    Sandbox,
    Split,
    StuckAfter,
    Timeout,
}

pub(super) async fn set(options: Options, client: &Client, output: Output) -> Result {
    let change = options.changes.into_change(output)?;
    if terminal::json(&change)? == terminal::json(&Change::default())? {
        return Err(Error::Usage(
            "name what is to change, as in `--priority 5`; see `dogwatch set --help`".into(),
        ));
    }
    if let Some(id) = options.tasks.only_id() {
        return change_one(id, &change, client, output).await;
    }
    let verb = if change.retry { "changed and retried" } else { "changed" };
    let edit = Edit { select: options.tasks.resolve(client).await?, change };
    steer::report(&client.ask(Call::post("/edit", &edit)?).await?, verb, output)
}

pub(super) async fn change_one(
    id: TaskId,
    change: &Change,
    client: &Client,
    output: Output,
) -> Result {
    let call = Call::patch(&format!("/tasks/{id}"), change)?;
    let is_an_act =
        change.retry || change.note.is_some() || change.work.is_some() || !change.inputs.is_empty();
    let task: Task = client.ask(if is_an_act { call } else { call.repeatable() }).await?;
    Exit::Fine.after(output.show(&task, |task| match task.status {
        Status::Blocked | Status::Cancelled => {
            format!("task {id} changed; it stays {} until `dogwatch retry {id}`", task.status)
        }
        _ => format!("task {id} changed"),
    }))
}

impl Changes {
    pub(super) fn into_change(self, output: Output) -> Result<Change> {
        let mut change = Change::default();
        change.work = match (self.shell, self.workflow) {
            (Some(line), _) => Some(Work::Shell(line.into())),
            (_, Some(file)) => Some(submission::workflow(&file, &self.flags, output)?),
            _ if self.command.is_empty() => None,
            _ => Some(Work::Command(texts(self.command))),
        };
        let prompt = |text: String| if text == "-" { input::prompt() } else { Ok(text) };
        change.prompt = self.prompt.map(prompt).transpose()?;
        (change.agent, change.inputs) = (self.flags.assignee(), self.flags.inputs());
        (change.group, change.retry, change.note) = (self.to_group, self.retry, self.note);
        change.refresh_env =
            self.refresh_env.then(|| own_environment(None).map(texts)).transpose()?;
        change.unset = self.unset.iter().filter_map(|option| option.as_unset()).collect();

        // No `..`, so a new flag does not compile until `set` has a use for it.
        let TaskFlags {
            agent: _,
            team: _,
            input: _,
            title,
            after,
            after_group,
            at,
            delay,
            priority,
            pool,
            slots,
            memory,
            confinement,
            lock,
            jobs,
            max_failures,
            cwd,
            env,
            with_shell,
            check,
            review,
            retries,
            timeout,
            stuck_after,
            on_lost,
            split,
            setup,
        } = self.flags;
        let switch = |is_on: bool, option| (is_on || self.unset.contains(&option)).then_some(is_on);
        (change.review, change.split) =
            (switch(review, Removable::Review), switch(split, Removable::Split));
        change.after = Some(expand(&after)?).filter(|after| !after.is_empty());
        change.locks = Some(lock).filter(|locks| !locks.is_empty());
        change.cwd = cwd.map(|cwd| folder(Some(&cwd))).transpose()?.map(OsText::from);
        change.slots = match slots {
            Some(Slots::Column(_)) => {
                return Err(Error::Usage("here --slots takes a number".into()));
            }
            Some(Slots::Count(count)) => Some(count),
            None => None,
        };
        start_time::warn_if_past(at, output);
        (change.title, change.priority, change.pool) = (title, priority, pool);
        (change.after_group, change.at, change.delay) = (after_group, at, delay);
        (change.max_parallel, change.max_failures, change.env) = (jobs, max_failures, texts(env));
        (change.shell, change.check, change.setup) = (with_shell, check, setup);
        (change.memory, change.sandbox) = (memory, confinement.into_sandbox()?);
        (change.retries, change.timeout) = (retries, timeout);
        (change.stuck_after, change.on_lost) = (stuck_after, on_lost);
        Ok(change)
    }
}

impl Removable {
    /// `None` for a switch, which is set to false.
    fn as_unset(self) -> Option<Unset> {
        Some(match self {
            Self::After => Unset::After,
            Self::AfterGroup => Unset::AfterGroup,
            Self::At => Unset::At,
            Self::Check => Unset::Check,
            Self::Group => Unset::Group,
            Self::Lock => Unset::Lock,
            Self::MaxFailures => Unset::MaxFailures,
            Self::Memory => Unset::Memory,
            Self::Pool => Unset::Pool,
            Self::Sandbox => Unset::Sandbox,
            Self::StuckAfter => Unset::StuckAfter,
            Self::Timeout => Unset::Timeout,
            Self::Review | Self::Split => return None,
        })
    }
}

fn texts(texts: Vec<OsString>) -> Vec<OsText> {
    texts.into_iter().map(OsText::from).collect()
}

/// A flag that is left out changes nothing, so its help names no default.
fn without_default(flag: Arg) -> Arg {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    match help.split_once(" [default: ") {
        Some((help, _)) => flag.help(help.to_owned()),
        None => flag,
    }
}
