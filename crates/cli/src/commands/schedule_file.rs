//! `schedule apply`: making the schedules match a TOML file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Deserialize;
use server::api::{Applied, ScheduleSet};
use toml::{Spanned, Value};

use super::schedule::Add;
use super::toml_flags::{self, Fault, Keys};
use crate::client::{Call, Client};
use crate::config::{self, problem};
use crate::error::{Error, Result};
use crate::terminal::{self, Output, inert};

/// The flags of `schedule add` that mean nothing in a file.
const BARRED: [&str; 3] = ["replace", "stdin", "no_stdin"];

#[derive(Args)]
pub(crate) struct Options {
    /// A TOML file with a [schedules.NAME] table for each. Its keys are `cron`, and the flags of `schedule add`
    file: PathBuf,
    /// Remove every schedule that is not in the file
    #[arg(long)]
    prune: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Give this shell's environment to the unchanged ones too
    #[arg(long)]
    refresh_env: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    defaults: Keys,
    // Required, so that `--prune` with an empty file removes nothing.
    schedules: BTreeMap<Spanned<String>, Keys>,
}

pub(super) async fn apply(options: Options, client: &Client, output: Output) -> Result<()> {
    let mut set = ScheduleSet::default();
    (set.prune, set.dry_run, set.refresh_env) =
        (options.prune, options.dry_run, options.refresh_env);
    for (place, schedule) in read(&options.file)? {
        set.schedules.push(schedule.into_request(client, output).await.map_err(
            |error| match error {
                Error::Usage(fault) => Error::Usage(format!("{place}{fault}")),
                other => other,
            },
        )?);
    }
    let applied: Applied = client.ask(Call::post("/apply-schedules", &set)?).await?;
    if !applied.others.is_empty() && !output.json {
        terminal::note(format_args!(
            "not in the file, and left: {}; `--prune` removes them",
            applied.others.join(", ")
        ));
    }
    output.show(&applied, |applied| {
        let would = if options.dry_run { "would be " } else { "" };
        let kinds = [
            (&applied.added, "added"),
            (&applied.changed, "changed"),
            (&applied.removed, "removed"),
        ];
        let lines = kinds.iter().flat_map(|(names, verb)| {
            names.iter().map(move |name| inert(&format!("schedule `{name}` {would}{verb}")))
        });
        Vec::from_iter(lines.chain([format!("{} unchanged", applied.unchanged.len())])).join("\n")
    })
}

/// Each schedule comes with the words that an error about it begins with.
fn read(path: &Path) -> Result<Vec<(String, Add)>> {
    let unreadable = |error| Error::Usage(format!("{}: {error}", path.display()));
    let text = config::read_toml(path).map_err(unreadable)?;
    let file: File = config::parse(path, &text)?;
    let real = path.canonicalize().map_err(unreadable)?;
    let schedule = |(name, own): (Spanned<String>, Keys)| {
        let place = |offset: Option<usize>| {
            problem::at(
                path,
                &text,
                offset.or(Some(name.span().start)),
                &format!("schedule `{name}`: "),
            )
        };
        let mut add = parse(name.get_ref(), with_defaults(own, &file.defaults))
            .map_err(|Fault { offset, message }| Error::Usage(place(offset) + &message))?;
        add.task.start_from(real.parent().unwrap_or(&real));
        Ok((place(None), add))
    };
    file.schedules.into_iter().map(schedule).collect()
}

fn parse(name: &str, mut keys: Keys) -> Result<Add, Fault> {
    let fault = |message| Fault { offset: None, message };
    dispatch_state::Schedule::check_name(name).map_err(|refusal| fault(refusal.to_string()))?;
    let cron = keys.remove("cron");
    let cron = cron.as_ref().and_then(Value::as_str).filter(|cron| !cron.starts_with('-'));
    let cron =
        cron.ok_or_else(|| fault("it needs a `cron`, as in cron = \"30 2 * * *\"".into()))?;
    toml_flags::parse(&keys, vec![name.into(), cron.into()], &BARRED)
}

/// A schedule's own `env` is laid over the default one. Any other key replaces its default.
fn with_defaults(mut own: Keys, defaults: &Keys) -> Keys {
    for (key, default) in defaults {
        if let (Value::Table(own), Value::Table(default)) =
            (own.entry(key.clone()).or_insert_with(|| default.clone()), default)
        {
            for (name, value) in default {
                own.entry(name).or_insert_with(|| value.clone());
            }
        }
    }
    own
}
