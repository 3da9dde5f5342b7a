//! The arguments of `run` and `add`, and the submission that they make.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{ArgGroup, Args};
use dispatch_state::TaskId;
use runtime::{Attachment, OsText};
use server::api::{PoolUse, Problem, Receipt, Submission, Work};
use service::MAX_INPUT_BYTES;
use topology::definition::Names;

use super::selection::{expand, task_id};
use super::surroundings::{folder, own_environment, own_limits};
use super::task_flags::{NAMES, SURROUNDINGS, Slots, TaskFlags, WHEN, WORK, WORKTREE, name_in};
use super::{check, input, start_time, status};
use crate::client::{Call, Client, request_id};
use crate::error::{Error, Result};
use crate::terminal::{self, Output};
use crate::{batch, table_file};

/// The forms that a flag cannot go with. clap drops a `requires` whose target is in conflict.
const NO_PROMPT: [&str; 6] = ["file", "workflow", "command", "shell", "batch", "external"];
const NO_WORKFLOW: [&str; 5] = ["prompt", "command", "shell", "batch", "external"];
const NOT_ONE_RUN: [&str; 4] = ["file", "workflow", "batch", "external"];

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("work").required(true)))]
#[command(group(ArgGroup::new("flow").args(["file", "workflow"])))]
#[command(group(ArgGroup::new("assignee").args(["agent", "team"]).conflicts_with_all(NO_PROMPT)))]
#[command(group(ArgGroup::new("for_a_prompt").arg("split").conflicts_with_all(NO_PROMPT)))]
#[command(group(ArgGroup::new("for_a_workflow").arg("input").conflicts_with_all(NO_WORKFLOW)))]
pub(crate) struct Options {
    /// A workflow file
    #[arg(group = "work")]
    file: Option<PathBuf>,
    /// Taken only to say that a command needs its `--`
    #[arg(hide = true)]
    stray: Vec<OsString>,
    /// The program and its arguments, passed as they are
    #[arg(last = true, value_name = "CMD", group = "work")]
    command: Vec<OsString>,
    /// A line for bash; several lines stop at a command that fails
    #[arg(long, value_name = "LINE", group = "work", help_heading = WORK)]
    shell: Option<OsString>,
    /// What to ask an agent (`-`: standard input)
    #[arg(long, value_name = "TEXT", group = "work", requires = "assignee")]
    #[arg(allow_hyphen_values = true, help_heading = WORK)]
    prompt: Option<String>,
    /// A workflow file; the other flags are its steps' defaults
    #[arg(long, value_name = "FILE", group = "work", help_heading = WORK)]
    workflow: Option<PathBuf>,
    /// One task for each shell line of this file (`-`: standard input); all or none
    #[arg(long, value_name = "FILE", group = "work", help_heading = WORK)]
    batch: Option<PathBuf>,
    /// One task for each row of this CSV or JSON Lines file; a column is $name, or {{ name }} in a prompt
    #[arg(long, value_name = "FILE", conflicts_with_all = NOT_ONE_RUN, conflicts_with = "stdin")]
    #[arg(help_heading = WORK)]
    table: Option<PathBuf>,
    /// A task for a worker to claim
    #[arg(long, value_name = "TITLE", group = "work", help_heading = WORK)]
    #[arg(conflicts_with_all = ["check", "with_shell", "worktree", "base", "on", "setup"])]
    external: Option<String>,

    #[command(flatten)]
    flags: TaskFlags,

    /// A label to select it by
    #[arg(long, value_name = "G", help_heading = NAMES)]
    group: Option<String>,
    /// The same key returns the same task
    #[arg(long, value_name = "K", help_heading = NAMES)]
    key: Option<String>,
    /// Make it a child of this open task, which then waits for it
    #[arg(long, value_name = "ID", value_parser = task_id, help_heading = WHEN)]
    parent: Option<TaskId>,
    /// Read standard input to its end, and store it for the task; for a prompt, add it to the text
    #[arg(long, conflicts_with_all = NOT_ONE_RUN, help_heading = SURROUNDINGS)]
    stdin: bool,
    /// Give the task no standard input
    #[arg(long, conflicts_with = "stdin", help_heading = SURROUNDINGS)]
    no_stdin: bool,
    /// Work in a git worktree of its own, on the branch dogwatch/ID
    #[arg(long, help_heading = WORKTREE)]
    worktree: bool,
    /// Start the worktree from this branch, and merge into it [default: the current one]
    #[arg(long, value_name = "BRANCH", help_heading = WORKTREE)]
    base: Option<String>,
    /// Start the worktree from this task's work, as soon as that is in review
    #[arg(long, value_name = "ID", value_parser = task_id, help_heading = WORKTREE)]
    on: Option<TaskId>,

    /// The folder that takes the current one's place.
    #[arg(skip)]
    root: Option<PathBuf>,
}

impl Options {
    /// Reads its paths from this folder, and runs there by default.
    pub(super) fn start_from(&mut self, root: &Path) {
        for path in self.flags.cwd.iter_mut().chain(&mut self.workflow) {
            let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
            *path = in_home.map_or_else(|| root.join(&path), |(rest, home)| home.join(rest));
        }
        self.flags.confinement.start_from(root);
        self.root = Some(root.into());
    }

    /// True for a batch or a table.
    pub(super) fn is_many(&self) -> bool {
        self.batch.is_some() || self.table.is_some()
    }

    pub(super) fn is_workflow(&self) -> bool {
        self.file.is_some() || self.workflow.is_some()
    }

    pub(super) fn has_parent(&self) -> bool {
        self.parent.is_some()
    }

    /// True for a single command or shell line.
    pub(super) fn is_command(&self) -> bool {
        self.table.is_none() && (self.shell.is_some() || !self.command.is_empty())
    }

    /// True if the command is to read this process's own standard input.
    pub(super) fn lends_input(&self) -> bool {
        self.is_command() && !self.stdin && !self.no_stdin && input::may_have_data()
    }

    /// True if it asks for a run that fails or hangs to be repeated.
    pub(super) fn may_repeat(&self) -> bool {
        self.flags.retries.map_or(self.flags.check.is_some(), |retries| retries > 0)
            || self.flags.stuck_after.is_some_and(|limit| limit.get().is_some())
    }

    /// Adds the task or batch exactly once, even if the daemon dies on the way.
    pub(super) async fn submit(
        self,
        attachment: Option<Attachment>,
        client: &Client,
        output: Output,
    ) -> Result<Receipt> {
        let (has_key, agent) = (self.key.is_some(), self.flags.agent.clone());
        let at = self.flags.at;
        let leaves_input = !self.no_stdin && !attachment.as_ref().is_some_and(|it| it.lends_input);
        let submission = Submission { attachment, ..self.into_submission(client, output).await? };
        let call = Call::post("/tasks", &submission)?;
        client.replace_a_limited_daemon(own_limits()?).await?;
        let receipt: Receipt = match client.ask(call.repeatable()).await {
            Err(Error::Refused { status, mut problem })
                if problem.code == Problem::NOT_CONFIGURED =>
            {
                let advice = how_to_configure(agent, client).await;
                problem.message.extend(advice.map(|advice| format!(" ({advice})")));
                return Err(Error::Refused { status, problem });
            }
            answer => answer?,
        };
        let id = receipt.id;
        start_time::warn_if_past(at, output);
        if output.json || receipt.differs {
            return Ok(receipt);
        } else if receipt.reused {
            terminal::note(format_args!("task {id} is reused: an earlier attempt added it"));
        } else if !receipt.rows.is_empty() && !receipt.created {
            terminal::note("each row has a task with its key already; nothing was added");
        } else if has_key && !receipt.created {
            terminal::note(format_args!(
                "task {id} already exists with that key; nothing was added"
            ));
        } else if leaves_input && input::has_data_for_us() {
            terminal::note(format_args!(
                "task {id} does not get this standard input; `--stdin` stores it for a command or prompt"
            ));
        }
        Ok(receipt)
    }

    fn work(&self, output: Output) -> Result<Work> {
        if let Some(word) = self.stray.first() {
            return Err(Error::Usage(format!(
                "unexpected argument `{}`; a command goes after `--`, as in `dogwatch add -- echo hi`",
                word.display()
            )));
        }
        Ok(if let Some(line) = &self.shell {
            Work::Shell(line.clone().into())
        } else if let Some(file) = &self.batch {
            Work::Batch(batch::read(file)?)
        } else if let Some(title) = &self.external {
            Work::External(title.clone())
        } else if let Some(text) = &self.prompt {
            let agent = self.flags.assignee().unwrap_or_default();
            let text = match (text.as_str(), self.stdin) {
                ("-", _) => input::prompt()?,
                (_, true) => format!("{text}\n\n{}", input::prompt()?),
                _ => text.clone(),
            };
            Work::Prompt { text, agent }
        } else if let Some(file) = self.file.as_ref().or(self.workflow.as_ref()) {
            if self.file.is_some() && !file.exists() && file.extension().is_none() {
                let file = file.display();
                return Err(Error::Usage(format!(
                    "there is no workflow file `{file}`; a command goes after `--`"
                )));
            }
            workflow(file, &self.flags, output)?
        } else {
            Work::Command(self.command.iter().cloned().map(OsText::from).collect())
        })
    }

    /// Accepts an absolute `--cwd` that is missing here, unless its pool is known to be local: a
    /// cluster's nodes have other folders. A run on a node may not list pools, so a refusal counts
    /// as not known.
    async fn folder_on_a_node(&self, client: &Client) -> Option<PathBuf> {
        let (pool, cwd) =
            (self.flags.pool.as_ref()?, self.flags.cwd.clone().filter(|cwd| cwd.is_absolute())?);
        let is_local = |known: &PoolUse| known.name.as_ref() == Some(pool) && !known.remote;
        let overview = client.overview().await;
        (!overview.is_ok_and(|overview| overview.pools.iter().any(is_local))).then_some(cwd)
    }

    pub(super) async fn into_submission(
        self,
        client: &Client,
        output: Output,
    ) -> Result<Submission> {
        let cwd = match folder(self.flags.cwd.as_deref().or(self.root.as_deref())) {
            Err(missing) => self.folder_on_a_node(client).await.ok_or(missing)?,
            found => found?,
        };
        let work = self.work(output)?;
        let moved = self
            .flags
            .cwd
            .as_ref()
            .or(self.root.as_ref())
            .map(|_| ("PWD".into(), cwd.clone().into()));
        let stdin = (self.stdin && self.is_command())
            .then(|| input::read("standard input", MAX_INPUT_BYTES));
        let inherited = own_environment(moved)?.into_iter();
        let (mut table, mut slots) =
            (self.table.as_deref().map(table_file::read).transpose()?, None);
        let flags = self.flags;
        match (flags.slots, &mut table) {
            (Some(Slots::Count(count)), _) => slots = Some(count),
            (Some(Slots::Column(column)), Some(table)) => table.slots = Some(column),
            (Some(Slots::Column(_)), None) => {
                return Err(Error::Usage("--slots names a column, and there is no --table".into()));
            }
            (None, _) => {}
        }
        let pass_env = flags.env.iter().filter_map(|entry| name_in(entry));
        // Every field is named, so that a new option does not compile until it has its flag.
        Ok(Submission {
            work,
            table,
            pass_env: pass_env.map(OsText::from).collect(),
            env: Some(inherited.chain(flags.env).map(OsText::from).collect()),
            cwd: Some(cwd.into()),
            cwd_is_implied: flags.cwd.is_none(),
            request_id: Some(request_id()),
            title: flags.title,
            group: self.group,
            after: expand(&flags.after)?,
            after_group: flags.after_group,
            at: flags.at,
            delay: flags.delay,
            parent: self.parent,
            key: self.key,
            priority: flags.priority.unwrap_or_default(),
            pool: flags.pool,
            slots,
            memory: flags.memory,
            sandbox: flags.confinement.into_sandbox()?,
            locks: flags.lock,
            max_parallel: flags.jobs,
            max_failures: flags.max_failures,
            retries: flags.retries,
            timeout: flags.timeout,
            stuck_after: flags.stuck_after,
            on_lost: flags.on_lost.unwrap_or_default(),
            check: flags.check,
            shell: flags.with_shell,
            stdin_base64: stdin.transpose()?.map(|bytes| BASE64_STANDARD.encode(bytes)),
            attachment: None,
            review: flags.review,
            worktree: self.worktree,
            base: self.base,
            on: self.on,
            setup: flags.setup,
            split: flags.split,
            inherits: false,
            inherited_env: BTreeMap::new(),
        })
    }
}

/// Reads a workflow's files. Only the daemon knows which agents, teams and pools it has.
pub(super) fn workflow(file: &Path, flags: &TaskFlags, output: Output) -> Result<Work> {
    let (bundle, compiled) = check::load(file, &Names::new())?;
    check::warn(&compiled, output);
    Ok(Work::Workflow { bundle, inputs: flags.inputs() })
}

/// The usage lines of `run` or `add`. clap's own would leave out the `--` that a command needs before it.
pub(super) fn usage(verb: &str) -> String {
    let workflow =
        if verb == "run" { "FILE [--input K=V]..." } else { "--workflow FILE [--input K=V]..." };
    let prompt = "--prompt TEXT (--agent A | --team T)";
    let forms = [
        "-- CMD...",
        "--shell LINE",
        workflow,
        prompt,
        "--batch FILE",
        "--table FILE (--shell LINE | --prompt TEXT ...)",
        "--external TITLE",
    ];
    forms.map(|form| format!("dogwatch {verb} [OPTIONS] {form}")).join("\n       ")
}

/// For a submission that names something which the daemon does not have.
async fn how_to_configure(agent: Option<String>, client: &Client) -> Option<String> {
    let overview = client.overview().await.ok()?;
    let is_an_agent = |name: &String| overview.agents.iter().any(|known| known.name == *name);
    let is_a_team = |name: &String| overview.agents.iter().any(|known| known.teams.contains(name));
    Some(match agent.filter(|name| is_a_team(name) && !is_an_agent(name)) {
        Some(team) => format!("it is a team: use `--team {team}`"),
        None => status::HOW_TO_RELOAD.into(),
    })
}
