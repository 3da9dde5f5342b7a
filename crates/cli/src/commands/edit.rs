//! `edit`: a task's options as a TOML file, in the user's editor.

use std::fs;
use std::path::Path;
use std::process::Command;

use clap::{Args, ValueEnum};
use dispatch_state::{Kind, OnLost, TaskId};
use runtime::{OsText, Size};
use server::api::{Change, Task};
use toml::Value;

use super::selection::{as_ranges, task_id};
use super::set::{self, Changes, Removable};
use super::toml_flags::{self, Fault, Keys};
use crate::client::Client;
use crate::config::{self, problem};
use crate::error::{Error, Exit, Result};
use crate::terminal::Output;

#[derive(Args)]
pub(crate) struct Options {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// Also retry it, if it is blocked or cancelled
    #[arg(long)]
    retry: bool,
}

/// Only what the user changes is sent, so that an edit by another in the meantime is not undone.
pub(super) async fn edit(
    Options { id, retry }: Options,
    client: &Client,
    output: Output,
) -> Result {
    let task = client.task(id).await?;
    let (before, cannot_write) = (form(&task), || Error::cannot("write a temporary file"));
    let file = tempfile::Builder::new().prefix(&format!("task-{id}-")).suffix(".toml").tempfile();
    let mut file = file.map_err(cannot_write())?.into_temp_path();
    fs::write(&file, &before).map_err(cannot_write())?;
    open_in_editor(&file)?;

    let changed = match read_changes(&file, &before, output) {
        Ok(None) if !retry => {
            return Exit::Fine
                .after(output.show(&task, |_| format!("task {id} is left as it was")));
        }
        Ok(change) => {
            let mut change = change.unwrap_or_default();
            change.retry |= retry;
            set::change_one(id, &change, client, output).await
        }
        Err(error) => Err(error),
    };
    file.disable_cleanup(changed.is_err());
    changed.map_err(|mut error| {
        if let Error::Usage(message)
        | Error::Refused { problem: server::api::Problem { message, .. }, .. } = &mut error
        {
            *message += &format!("; your text is kept in `{}`", file.display());
        }
        error
    })
}

/// Runs the editor through a shell, as git does, since `$VISUAL` or `$EDITOR` may hold flags.
fn open_in_editor(file: &Path) -> Result<()> {
    let mut named = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let editor = named.find(|editor| !editor.trim().is_empty()).unwrap_or_else(|| "vi".into());
    let ended =
        Command::new("sh").args(["-c", &format!("{editor} \"$@\""), "sh"]).arg(file).status();
    match ended.map_err(Error::cannot("start the editor"))? {
        status if status.success() => Ok(()),
        status => {
            Err(Error::Failed(format!("`{editor}` ended with {status}; nothing was changed")))
        }
    }
}

/// `None` if nothing differs, or the file was emptied.
fn read_changes(file: &Path, before: &str, output: Output) -> Result<Option<Change>> {
    let text = config::read_toml(file).map_err(Error::cannot("read the edited file"))?;
    let old: Keys = config::parse(file, before)?;
    let mut new: Keys = config::parse(file, &text)?;
    if new.is_empty() || new == old {
        return Ok(None);
    }
    let is_off = |value: &Value| {
        value.as_bool() == Some(false) || value.as_array().is_some_and(Vec::is_empty)
    };
    let gone = old
        .keys()
        .filter(|key| new.get(*key).is_none_or(is_off))
        .map(|key| key.get_ref().replace('_', "-"));
    let flag_for = |flag: String| match flag.as_str() {
        "retries" | "priority" => Some(format!("--{flag}=0")),
        "slots" => Some("--slots=1".into()),
        "on-lost" => Some("--on-lost=retry".into()),
        _ => Removable::from_str(&flag, false).ok().map(|_| format!("--unset={flag}")),
    };
    let flags = Vec::from_iter(gone.filter_map(flag_for));
    new.retain(|key, value| old.get(key) != Some(value));
    // For `set`, `--group` selects tasks, and `--to-group` is what changes their group.
    if let Some((key, group)) = new.remove_entry("group") {
        new.insert(toml::Spanned::new(key.span(), "to_group".into()), group);
    }
    let changes = toml_flags::parse::<Changes>(&new, flags, &[]);
    let changes = changes.map_err(|Fault { offset, message }| {
        Error::Usage(problem::at(file, &text, offset, &message))
    })?;
    changes.into_change(output).map(Some)
}

/// Writes a task's options. One that is not set is a comment, with an example.
fn form(task: &Task) -> String {
    let options = &task.options;
    let text = |text: &OsText| text.as_os_str().to_str().map(Value::from);
    let list = |items: Vec<String>| (!items.is_empty()).then(|| Value::from(items));
    let words = options.command.iter().flatten().map(text).collect::<Option<Vec<_>>>();
    let (is_a_prompt, runs) = (task.kind == Kind::Prompt, options.cwd.is_some());
    let keys = [
        ("title", Some(task.title.as_str().into()), None),
        ("shell", options.shell_text().and_then(text), None),
        (
            "command",
            words.filter(|words| !words.is_empty() && !options.is_shell_text).map(Value::from),
            None,
        ),
        ("prompt", options.prompt.clone().map(Value::from), None),
        ("team", task.team.clone().map(Value::from), None),
        (
            "agent",
            task.agent.clone().filter(|_| is_a_prompt && task.team.is_none()).map(Value::from),
            None,
        ),
        ("workflow", None, (task.kind == Kind::Workflow).then_some("\"corrected.yaml\"")),
        ("check", options.check.clone().map(Value::from), runs.then_some("\"make test\"")),
        ("cwd", options.cwd.as_ref().and_then(text), None),
        ("env", None, Some("{ NAME = \"value\" }")),
        ("group", task.group.clone().map(Value::from), Some("\"name\"")),
        ("priority", Some(options.priority.into()), None),
        ("after", list(as_ranges(&task.after)), Some("[7, \"190-195\"]")),
        ("after_group", options.after_group.clone().map(Value::from), Some("\"name\"")),
        ("at", task.not_before.map(|at| at.to_string().into()), Some("\"22:00\"")),
        ("pool", options.pool.clone().map(Value::from), Some("\"name\"")),
        ("slots", Some(options.slots.unwrap_or(1).into()), None),
        (
            "memory",
            options.memory.map(|bytes| Size::from(bytes).to_string().into()),
            Some("\"4GiB\""),
        ),
        ("sandbox", options.sandbox.as_ref().map(|_| true.into()), runs.then_some("true")),
        ("lock", list(options.locks.clone()), Some("[\"name\"]")),
        ("max_failures", options.max_failures.map(Value::from), None),
        ("retries", Some(options.retries.into()), None),
        ("timeout", options.timeout.map(|it| it.to_string().into()), Some("\"2h\"")),
        ("stuck_after", options.stuck_after.map(|it| it.to_string().into()), Some("\"30m\"")),
        (
            "on_lost",
            Some(if options.on_lost == OnLost::Block { "block" } else { "retry" }.into()),
            None,
        ),
        ("review", options.review.then_some(true.into()), Some("true")),
        ("split", options.split.then_some(true.into()), is_a_prompt.then_some("true")),
        ("note", None, Some("\"what its next run should know\"")),
    ];
    let lines = keys.into_iter().filter_map(|(key, value, example)| match value {
        Some(value) => Some(format!("{key} = {value}\n")),
        None => example.map(|example| format!("# {key} = {example}\n")),
    });
    let (id, status) = (task.id, task.status);
    format!(
        "# Task {id}, {status}. Each key is a flag of `dogwatch set`. An empty file changes nothing.\n{}",
        String::from_iter(lines)
    )
}
