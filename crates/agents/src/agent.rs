//! An agent's program and options, and its command for one run.

use std::ffi::OsString;

use dispatch_state::{Environment, Failure, RunId, Secrets, TaskId, Usage};
use runtime::{Command, Launch, OsText, Prompt};

use crate::heading::Heading;
use crate::message::Hang;
use crate::programs::{Options, Program, Purpose};
use crate::session::Session;
use crate::surroundings::{Surroundings, set_by};
use crate::{belongings, listeners, message};

/// The program that runs an agent's prompts, with its options.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Agent {
    program: Option<Program>,
    launcher: Vec<OsString>,
    options: Options,
    bridge: Vec<OsString>,
    task_tokens: Option<u64>,
    task_cost_micros: Option<u64>,
}

/// What happens when an agent of [`Program::Acp`] asks for permission. It may always read and edit
/// within its folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Permissions {
    /// A person is asked.
    #[default]
    Ask,
    /// It is granted.
    Allow,
    /// It is refused.
    Deny,
}

impl Agent {
    /// Creates an agent that runs a known program, found on the task's `PATH`. The agent may edit
    /// its workspace, and do whatever else the program allows without asking.
    pub fn of(program: Program) -> Self {
        Self { program: Some(program), ..Self::command([program.name()]) }
    }

    /// Creates an agent from any program that reads the prompt on standard input and prints its
    /// answer on standard output.
    ///
    /// It reports a usage limit by exiting with status 75, after a line such as `Retry-After: 3600`
    /// or `Retry-After: 2030-01-01T05:00:00Z` if it knows the reset.
    pub fn command(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let launcher = argv.into_iter().map(Into::into).collect();
        Self {
            program: None,
            launcher,
            options: Options::default(),
            bridge: vec!["dogwatch".into(), "acp".into()],
            task_tokens: None,
            task_cost_micros: None,
        }
    }

    /// Replaces the command that starts the program, as in `["npx", "@openai/codex"]`.
    pub fn launcher(mut self, argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.launcher = argv.into_iter().map(Into::into).collect();
        self
    }

    /// Adds arguments. One that sets a [`Program`]'s sandbox or approvals replaces the default.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets the model that a [`Program`] uses.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.options.model = Some(model.into());
        self
    }

    /// Turns a [`Program`]'s sandbox and approvals off, so that it can do all that its user can.
    pub fn unrestricted(mut self, unrestricted: bool) -> Self {
        self.options.unrestricted = unrestricted;
        self
    }

    /// Sets the command of Dogwatch's MCP server, as in `["dogwatch", "mcp"]`. A program that
    /// [takes one](Program::takes_mcp_server) may call its tools without asking.
    pub fn mcp(mut self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.mcp_server = argv.into_iter().map(Into::into).collect();
        self
    }

    /// Sets the command of the bridge that an agent of [`Program::Acp`] runs under. The default is
    /// `["dogwatch", "acp"]`. Name the agent's own command with [`launcher`](Self::launcher).
    pub fn bridge(mut self, argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.bridge = argv.into_iter().map(Into::into).collect();
        self
    }

    /// Sets what happens when an agent of [`Program::Acp`] asks for permission.
    pub fn permissions(mut self, permissions: Permissions) -> Self {
        self.options.permissions = permissions;
        self
    }

    /// Sets the mode of an agent of [`Program::Acp`], by the id that the agent has for it.
    pub fn mode(mut self, mode: impl Into<String>) -> Self {
        self.options.mode = Some(mode.into());
        self
    }

    /// Caps the [tokens](Usage::tokens) of each task, over all of its runs.
    pub fn task_tokens(mut self, tokens: u64) -> Self {
        self.task_tokens = Some(tokens);
        self
    }

    /// Caps the cost of each task, over all of its runs, in millionths of a US dollar.
    pub fn task_cost_micros(mut self, micros: u64) -> Self {
        self.task_cost_micros = Some(micros);
        self
    }

    /// Returns the name or path of the agent's own program.
    pub fn executable(&self) -> Option<&OsString> {
        self.launcher.first()
    }

    /// Picks the secrets that its own command sets, as `env API_KEY=… codex` does.
    pub(crate) fn launchers_secrets(&self) -> Secrets {
        Secrets::among(set_by(&self.launcher))
    }

    /// Builds a command that answers one question, with a listener that reads the answer and its usage.
    #[doc(hidden)]
    pub fn command_for_a_question(&self) -> Command {
        let mut command = Command::new(
            self.argv(Purpose::Question { with_events: true }).into_iter().map(OsText::from),
        );
        let secrets = Environment::current().secrets().and_among(set_by(&self.launcher));
        command.listener = Some(match self.program {
            None => listeners::for_plain_text(&secrets),
            Some(program) => {
                listeners::for_events(&secrets, &Heading::new(TaskId::new(0), program))
            }
        });
        command
    }

    /// Returns the command line that answers one question in plain text. It has no permission to
    /// edit files, unless [`args`](Self::args) grant it.
    pub fn argv_for_a_question(&self) -> Vec<OsString> {
        self.argv(Purpose::Question { with_events: false })
    }

    /// Builds the command for one run, unless its task has used up what this agent may spend on it.
    pub(crate) fn command_for(
        &self,
        launch: &Launch,
        prompt: &Prompt,
        hang: Option<&(RunId, Hang)>,
    ) -> Result<Command, Failure> {
        let (tokens_left, cost_left) = self.left_for(launch)?;
        let session = self.program.and_then(|_| Session::to_resume(&launch.run, &launch.briefing));
        let resume = session.as_ref().map(|session| session.id);
        let around = Surroundings { launch, prompt, launcher: &self.launcher };
        let argv =
            self.argv(Purpose::Work { resume, cost_left, tokens_left, around: Some(&around) });
        let mut command = Command::new(argv.into_iter().map(OsText::from)).with_spec(prompt.spec());
        // A worktree may yet confine it.
        if command.sandbox.is_some() || launch.workspace.is_some() {
            let args = Vec::from_iter(self.options.args.iter().map(OsString::from));
            let words = self.launcher.iter().chain(&args);
            command.mounts.get_or_insert_default().agent =
                belongings::files_for(self.program, words, &around);
        }
        let is_in_a_worktree = self.program.is_some() && launch.workspace.is_some();
        command.stdin =
            Some(message::compose(launch, prompt, session.as_ref(), is_in_a_worktree, hang));
        let secrets = prompt.spec().secrets(&launch.environment).and_among(set_by(&self.launcher));
        let Some(program) = self.program else {
            command.listener = Some(listeners::for_plain_text(&secrets));
            return Ok(command);
        };
        let unset = program
            .description()
            .variables
            .iter()
            .filter(|(name, _)| around.variable(name).is_none());
        command.env.extend(unset.map(|(name, value)| ((*name).into(), (*value).into())));
        let heading = Heading {
            resumes: resume.map(str::to_owned),
            spent: session.as_ref().map(|session| session.spent).unwrap_or_default(),
            is_aside: launch.briefing.split,
            // A program gives the end of a usage limit in its local time.
            time_zone: around.variable("TZ").map(str::to_owned),
            told: launch.briefing.notes.clone(),
            tokens_left,
            cost_left,
            ..Heading::new(launch.run.task, program)
        };
        command.listener = Some(listeners::for_events(&secrets, &heading));
        Ok(command)
    }

    /// The tokens and the cost that a task has left.
    fn left_for(&self, launch: &Launch) -> Result<(Option<u64>, Option<u64>), Failure> {
        let spent: Usage = launch.briefing.earlier.iter().map(dispatch_state::Run::usage).sum();
        let left = |cap: Option<u64>, spent: u64, key: &str| match cap
            .map(|cap| cap.saturating_sub(spent))
        {
            Some(0) => Err(Failure::structural(format!(
                "the task has used up its agent's `{key}`; raise that, and retry"
            ))),
            left => Ok(left),
        };
        Ok((
            left(self.task_tokens, spent.tokens(), "task_tokens")?,
            left(self.task_cost_micros, spent.cost_micros.unwrap_or(0), "task_cost")?,
        ))
    }

    fn argv(&self, purpose: Purpose<'_>) -> Vec<OsString> {
        let words = |words: Vec<String>| Vec::from_iter(words.into_iter().map(OsString::from));
        let (launcher, args) = (self.launcher.clone(), words(self.options.args.clone()));
        match self
            .program
            .map(|program| (program, words(program.arguments(&self.options, purpose))))
        {
            None => [launcher, args].concat(),
            Some((Program::Acp, flags)) => {
                [self.bridge.clone(), flags, vec!["--".into()], launcher, args].concat()
            }
            Some((_, arguments)) => [launcher, arguments].concat(),
        }
    }
}
