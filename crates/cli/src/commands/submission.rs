//! The arguments of `run` and `add`, and the submission that they make.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};
use dispatch_state::{Assignee, MAX_TEXT_BYTES, OnLost, TaskId};
use process_runtime::ProcessLimits;
use runtime::{Attachment, Command, OsText};
use rustix::fs::Mode;
use rustix::process::umask;
use server::api::{BadSpan, Patience, PoolUse, Problem, Receipt, Span, Submission, Work};
use service::MAX_INPUT_BYTES;
use topology::definition::Names;

use super::selection::task_id;
use super::{check, input, status};
use crate::batch;
use crate::client::{Call, Client};
use crate::error::{Error, Result};
use crate::terminal::{self, Output};

/// The forms that a flag cannot go with. clap drops a `requires` whose target is in conflict.
const NO_PROMPT: [&str; 6] = ["file", "workflow", "command", "shell", "batch", "external"];
const NO_WORKFLOW: [&str; 5] = ["prompt", "command", "shell", "batch", "external"];

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("work").required(true)))]
#[command(group(ArgGroup::new("flow").args(["file", "workflow"])))]
#[command(group(ArgGroup::new("assignee").args(["agent", "team"]).conflicts_with_all(NO_PROMPT)))]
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
    #[arg(long, value_name = "LINE", group = "work")]
    shell: Option<OsString>,
    /// One task for each shell line of this file (`-`: standard input); all or none
    #[arg(long, value_name = "FILE", group = "work")]
    batch: Option<PathBuf>,
    /// A task for a worker to claim
    #[arg(long, value_name = "TITLE", group = "work")]
    external: Option<String>,
    /// A workflow file; the other flags are its steps' defaults
    #[arg(long, value_name = "FILE", group = "work")]
    workflow: Option<PathBuf>,
    /// Give a workflow's input its value; may be repeated
    #[arg(long, value_name = "K=V", value_parser = input, conflicts_with_all = NO_WORKFLOW)]
    input: Vec<(String, String)>,
    /// What to ask an agent (`-`: standard input)
    #[arg(
        long,
        value_name = "TEXT",
        group = "work",
        requires = "assignee",
        allow_hyphen_values = true
    )]
    prompt: Option<String>,
    /// The agent that gets the prompt
    #[arg(long, value_name = "A")]
    agent: Option<String>,
    /// The team, one of whose members gets the prompt
    #[arg(long, value_name = "T")]
    team: Option<String>,

    /// Its name in tables [default: the command line, or the workflow's name]
    #[arg(long)]
    title: Option<String>,
    /// A label to select it by
    #[arg(long, value_name = "G")]
    group: Option<String>,
    /// Start once this task is done; may be repeated
    #[arg(long, value_name = "ID", value_parser = task_id, value_delimiter = ',')]
    after: Vec<TaskId>,
    /// Make it a child of this open task, which then waits for it
    #[arg(long, value_name = "ID", value_parser = task_id)]
    parent: Option<TaskId>,
    /// The same key returns the same task
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Higher starts first
    #[arg(long, value_name = "N", default_value_t, allow_negative_numbers = true)]
    priority: i32,
    /// Run in this pool's slots
    #[arg(long, value_name = "P")]
    pool: Option<String>,
    /// Retry this many failures [default: 0, or 2 with --check]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Fail a run that takes longer, as in 90s or 2h
    #[arg(long, value_name = "D", value_parser = positive_span)]
    timeout: Option<Span>,
    /// Restart a run that makes no progress for this long, or `off`
    #[arg(long, value_name = "D")]
    stuck_after: Option<Patience>,
    /// What happens when a run is lost or stuck; `block` is for work that must not repeat
    #[arg(long, value_name = "WHAT", default_value = "retry", value_parser = on_lost())]
    on_lost: OnLost,
    /// Run in this folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Set a variable on top of the current environment; may be repeated
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(assignment))]
    env: Vec<OsString>,
    /// A shell line that must exit 0 for a run to count
    #[arg(long, value_name = "LINE", conflicts_with = "external")]
    check: Option<String>,
    /// The shell for --shell, --batch, --check and steps [default: the config's, or bash]
    #[arg(long, value_name = "SHELL", conflicts_with = "external")]
    with_shell: Option<String>,
    /// Read standard input to its end, and store it for the task; for a prompt, add it to the text
    #[arg(long, conflicts_with_all = ["file", "workflow", "batch", "external"])]
    stdin: bool,
    /// Give the task no standard input
    #[arg(long, conflicts_with = "stdin")]
    no_stdin: bool,
    /// End in review, not done
    #[arg(long)]
    review: bool,
    /// Work in a git worktree of its own, on the branch dogwatch/ID
    #[arg(long, conflicts_with = "external")]
    worktree: bool,
    /// Start the worktree from this branch, and merge into it [default: the current one]
    #[arg(long, value_name = "BRANCH", conflicts_with = "external")]
    base: Option<String>,
    /// Start the worktree from this task's work, as soon as that is in review
    #[arg(long, value_name = "ID", value_parser = task_id, conflicts_with = "external")]
    on: Option<TaskId>,
    /// A shell line that prepares a new worktree [default: the one in .dogwatch.toml]
    #[arg(long, value_name = "LINE", conflicts_with = "external")]
    setup: Option<String>,
    /// If the agent's session fails twice, ask it to split the work into subtasks
    #[arg(long, conflicts_with_all = NO_PROMPT)]
    split: bool,
}

impl Options {
    pub(super) fn is_batch(&self) -> bool {
        self.batch.is_some()
    }

    pub(super) fn is_workflow(&self) -> bool {
        self.file.is_some() || self.workflow.is_some()
    }

    pub(super) fn has_parent(&self) -> bool {
        self.parent.is_some()
    }

    pub(super) fn is_command(&self) -> bool {
        self.shell.is_some() || !self.command.is_empty()
    }

    /// True if the command is to read this process's own standard input.
    pub(super) fn lends_input(&self) -> bool {
        self.is_command() && !self.stdin && !self.no_stdin && input::may_have_data()
    }

    /// True if it asks for a run that fails or hangs to be repeated.
    pub(super) fn may_repeat(&self) -> bool {
        self.retries.map_or(self.check.is_some(), |retries| retries > 0)
            || self.stuck_after.is_some_and(|limit| limit.get().is_some())
    }

    /// Adds the task or batch exactly once, even if the daemon dies on the way.
    pub(super) async fn submit(
        self,
        attachment: Option<Attachment>,
        client: &Client,
        output: Output,
    ) -> Result<Receipt> {
        let (has_key, agent) = (self.key.is_some(), self.agent.clone());
        let leaves_input = !self.no_stdin && !attachment.as_ref().is_some_and(|it| it.lends_input);
        let submission = Submission { attachment, ..self.into_submission(client, output).await? };
        let call = Call::post("/tasks", &submission)?;
        client.replace_a_limited_daemon(&own_limits()?).await?;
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
        if output.json || receipt.differs {
            return Ok(receipt);
        } else if receipt.reused {
            terminal::note(format_args!("task {id} is reused: an earlier attempt added it"));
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
            let team = self.team.as_ref().map(|team| Assignee::Team(team.clone()).to_string());
            let agent = team.or_else(|| self.agent.clone()).unwrap_or_default();
            let text = match (text.as_str(), self.stdin) {
                ("-", _) => piped_prompt()?,
                (_, true) => format!("{text}\n\n{}", piped_prompt()?),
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
            // Only the daemon knows which agents, teams and pools it has.
            let (bundle, compiled) = check::load(file, &Names::new())?;
            check::warn(&compiled, output);
            let inputs =
                self.input.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
            Work::Workflow { bundle, inputs: BTreeMap::from_iter(inputs) }
        } else {
            Work::Command(self.command.iter().cloned().map(OsText::from).collect())
        })
    }

    /// A cluster's folders are not this machine's. A run on one may not ask about pools.
    async fn folder_on_a_node(&self, client: &Client) -> Option<PathBuf> {
        let (pool, cwd) = (self.pool.as_ref()?, self.cwd.clone().filter(|cwd| cwd.is_absolute())?);
        let is_local = |known: &PoolUse| known.name.as_ref() == Some(pool) && !known.remote;
        let overview = status::overview(client).await;
        (!overview.is_ok_and(|overview| overview.pools.iter().any(is_local))).then_some(cwd)
    }

    pub(super) async fn into_submission(
        self,
        client: &Client,
        output: Output,
    ) -> Result<Submission> {
        let cwd = match folder(self.cwd.as_deref()) {
            Err(missing) => self.folder_on_a_node(client).await.ok_or(missing)?,
            found => found?,
        };
        let work = self.work(output)?;
        let moved = self.cwd.is_some().then(|| ("PWD".into(), cwd.clone().into()));
        let stdin = (self.stdin && self.is_command())
            .then(|| input::read("standard input", MAX_INPUT_BYTES));
        let inherited = own_environment(moved)?.into_iter();
        let pass_env = self.env.iter().filter_map(|entry| name_in(entry));
        // Every field is named, so that a new option does not compile until it has its flag.
        Ok(Submission {
            work,
            pass_env: pass_env.map(OsText::from).collect(),
            env: Some(inherited.chain(self.env).map(OsText::from).collect()),
            cwd: Some(cwd.into()),
            cwd_is_implied: self.cwd.is_none(),
            request_id: Some(request_id()),
            title: self.title,
            group: self.group,
            after: self.after,
            parent: self.parent,
            key: self.key,
            priority: self.priority,
            pool: self.pool,
            retries: self.retries,
            timeout: self.timeout,
            stuck_after: self.stuck_after,
            on_lost: self.on_lost,
            check: self.check,
            shell: self.with_shell,
            stdin_base64: stdin.transpose()?.map(|bytes| BASE64_STANDARD.encode(bytes)),
            attachment: None,
            review: self.review,
            worktree: self.worktree,
            base: self.base,
            on: self.on,
            setup: self.setup,
            split: self.split,
            inherits: false,
            inherited_env: BTreeMap::new(),
        })
    }
}

/// clap's own would leave out the `--` that a command needs before it.
pub(super) fn usage(verb: &str) -> String {
    let workflow =
        if verb == "run" { "FILE [--input K=V]..." } else { "--workflow FILE [--input K=V]..." };
    let prompt = "--prompt TEXT (--agent A | --team T)";
    let forms = ["-- CMD...", "--shell LINE", workflow, prompt, "--batch FILE", "--external TITLE"];
    forms.map(|form| format!("dogwatch {verb} [OPTIONS] {form}")).join("\n       ")
}

/// For a submission that names something which the daemon does not have.
async fn how_to_configure(agent: Option<String>, client: &Client) -> Option<String> {
    let overview = status::overview(client).await.ok()?;
    let is_an_agent = |name: &String| overview.agents.iter().any(|known| known.name == *name);
    let is_a_team = |name: &String| overview.agents.iter().any(|known| known.teams.contains(name));
    Some(match agent.filter(|name| is_a_team(name) && !is_an_agent(name)) {
        Some(team) => format!("it is a team: use `--team {team}`"),
        None => status::how_to_reload(overview.daemon.pid),
    })
}

fn piped_prompt() -> Result<String> {
    const WHAT: &str = "the prompt on standard input";
    String::from_utf8(input::read(WHAT, MAX_TEXT_BYTES)?)
        .map_err(|_| Error::Usage(format!("{WHAT} is not UTF-8")))
}

fn folder(named: Option<&Path>) -> Result<PathBuf> {
    let Some(named) = named else {
        return current_folder().map_err(|error| {
            Error::Usage(format!("cannot run in the current folder: {error}; pass --cwd DIR"))
        });
    };
    let checked = named.metadata().and_then(|found| match found.is_dir() {
        true if named.is_absolute() => path::absolute(named),
        true => path::absolute(current_folder()?.join(named)),
        false => Err(std::io::Error::other("it is not a folder")),
    });
    checked.map_err(|error| Error::Usage(format!("cannot run in `{}`: {error}", named.display())))
}

/// The path by which the user came here, as `pwd` prints it, so that a link in it can move later.
fn current_folder() -> std::io::Result<PathBuf> {
    let real = std::env::current_dir()?;
    let leads_here =
        |path: &PathBuf| path.is_absolute() && path.canonicalize().is_ok_and(|it| it == real);
    Ok(std::env::var_os("PWD").map(PathBuf::from).filter(leads_here).unwrap_or(real))
}

fn own_limits() -> Result<ProcessLimits> {
    ProcessLimits::of(0).map_err(Error::cannot("read this process's limits"))
}

/// As a variable, so that steps and children inherit it. A umask can be read only by setting it.
fn own_umask() -> (OsString, OsString) {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    (Command::UMASK_VARIABLE.into(), format!("{:03o}", mask.bits()).into())
}

/// It begins with the time, because the ledger stores ascending keys much faster.
pub(super) fn request_id() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    format!("{now:016x}{:016x}", fastrand::u64(..))
}

fn positive_span(text: &str) -> Result<Span, BadSpan> {
    text.parse::<Span>()?.positive()
}

fn on_lost() -> impl TypedValueParser<Value = OnLost> {
    let read = |word: String| if word == "block" { OnLost::Block } else { OnLost::Retry };
    PossibleValuesParser::new(["retry", "block"]).map(read)
}

fn assignment(text: OsString) -> Result<OsString, &'static str> {
    if name_in(&text).is_some() { Ok(text) } else { Err("write it as NAME=value") }
}

fn name_in(assignment: &OsStr) -> Option<&OsStr> {
    let equals = assignment.as_bytes().iter().position(|byte| *byte == b'=')?;
    (equals > 0).then(|| OsStr::from_bytes(&assignment.as_bytes()[..equals]))
}

fn input(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=value")?;
    Ok((name.into(), value.into()))
}

/// This process's environment as `NAME=value`, with its umask and limits, and with `more`.
pub(super) fn own_environment(more: Option<(OsString, OsString)>) -> Result<Vec<OsString>> {
    let limits = (Command::LIMITS_VARIABLE.into(), terminal::json(&own_limits()?)?.into());
    let variables = std::env::vars_os().chain([own_umask(), limits]).chain(more);
    Ok(variables
        .map(|(name, value)| OsString::from_iter([&*name, "=".as_ref(), &*value]))
        .collect())
}
