//! An agent's program and options, and its command for one run.

use std::ffi::OsString;

use dispatch_state::RunId;
use dispatch_state::Secrets;
use runtime::{Command, Launch, OsText, Prompt};

use crate::heading::Heading;
use crate::programs::{Options, Program, Purpose};
use crate::session::Session;
use crate::{listeners, message};

/// The program that runs an agent's prompts, with its options.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Agent {
    program: Option<Program>,
    launcher: Vec<OsString>,
    options: Options,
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
        Self { program: None, launcher, options: Options::default() }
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

    /// Returns the command line that answers one question in plain text. It has no permission to
    /// edit files, unless [`args`](Self::args) grant it.
    pub fn argv_for_a_question(&self) -> Vec<OsString> {
        self.argv(Purpose::Question)
    }

    /// Builds the command for one run. `hung_check` is an earlier run that was stopped as stuck
    /// after its agent had finished.
    pub(crate) fn command_for(
        &self,
        launch: &Launch,
        prompt: &Prompt,
        hung_check: Option<RunId>,
    ) -> Command {
        let session = self.program.and_then(|_| Session::to_resume(&launch.run, &launch.briefing));
        let resume = session.as_ref().map(|session| session.id);
        let mut command =
            Command::new(self.argv(Purpose::Work { resume }).into_iter().map(OsText::from));
        let is_in_a_worktree = self.program.is_some() && launch.workspace.is_some();
        command.stdin =
            Some(message::compose(launch, prompt, session.as_ref(), is_in_a_worktree, hung_check));
        // The launcher may set some too, as `env NAME=value codex` does.
        let own = prompt.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let launchers = self.launcher.iter().filter_map(|word| word.to_str()?.split_once('='));
        let secrets = Secrets::among(launch.environment.texts().chain(own).chain(launchers));
        command.listener = Some(match self.program {
            None => listeners::for_plain_text(&secrets),
            Some(program) => listeners::for_events(
                &secrets,
                &Heading {
                    task: launch.run.task,
                    program,
                    resumes: resume.map(str::to_owned),
                    spent: session.as_ref().map(|session| session.spent).unwrap_or_default(),
                    is_aside: launch.briefing.split,
                    time_zone: time_zone(launch, prompt),
                },
            ),
        });
        command.with_spec(prompt.spec())
    }

    fn argv(&self, purpose: Purpose<'_>) -> Vec<OsString> {
        let arguments = match self.program {
            Some(program) => program.arguments(&self.options, purpose),
            None => self.options.args.clone(),
        };
        self.launcher.iter().cloned().chain(arguments.into_iter().map(Into::into)).collect()
    }
}

/// Returns the task's `TZ`, since a program gives the end of a usage limit in its local time.
fn time_zone(launch: &Launch, prompt: &Prompt) -> Option<String> {
    let inherited = || launch.environment.get("TZ")?.to_str();
    prompt.env.get("TZ").map(String::as_str).or_else(inherited).map(str::to_owned)
}
