//! What a runtime is given to start a run.

use std::time::Duration;

use dispatch_state::{Environment, Failure, Json, Reason, Run, Workspace};

use crate::Command;

/// Everything that a [`Runtime`](crate::Runtime) needs to start a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The claimed run.
    pub run: Run,
    /// The task's title.
    pub title: String,
    /// The task's payload.
    pub payload: Json,
    /// The whole environment of the work.
    pub environment: Environment,
    /// The runtime ends the run as timed out after this much time awake.
    pub timeout: Option<Duration>,
    /// The run counts as stale after this long without progress, so progress must show sooner.
    pub stuck_after: Option<Duration>,
    /// The workspace to work in. The runtime that prepares it takes it out of the launch, so that
    /// one which cannot prepare it can refuse the launch.
    pub workspace: Option<Workspace>,
    /// True if its workflow goes on when it fails, so that a failure must leave no files behind.
    pub is_optional: bool,
    /// What came before this run.
    pub briefing: Briefing,
}

/// What came before a run, for an agent to be told. Start from the default, and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Briefing {
    /// For a prompt, its task's earlier runs, oldest first. Those of a rewound step's earlier tasks
    /// come before them.
    pub earlier: Vec<Run>,
    /// Why the task's work was sent back, by a reviewer or a failed merge.
    pub feedback: Option<Reason>,
    /// What reviewers said each time that they rejected the task, oldest first.
    pub rejections: Vec<String>,
    /// What an operator has said for this run, as with `retry --note`, oldest first.
    pub notes: Vec<String>,
    /// The questions that its earlier runs have asked since it last succeeded, each with its answer.
    pub answers: Vec<(String, String)>,
    /// True if the last run that succeeded had not heard all of its notes, so that this one goes on from it.
    pub is_another_turn: bool,
    /// True if earlier runs are left out, because the work has been edited or started afresh since.
    pub was_edited: bool,
    /// True for a step that replaces one which was sent back.
    pub was_rewound: bool,
    /// The latest answer that the task, or the step that it replaces, has given.
    pub draft: Option<String>,
    /// Whether the prompt asks only for a split into subtasks.
    pub split: bool,
}

impl Briefing {
    /// The variable that tells a run why its work was sent back.
    #[doc(hidden)]
    pub const REJECTION_VARIABLE: &str = "DOGWATCH_REJECTION";

    /// Joins reviewers' reasons, oldest first, with a blank line between them. The oldest are left
    /// out if a variable could not hold them all.
    #[doc(hidden)]
    pub fn join_reasons<'a>(reasons: impl IntoIterator<Item = &'a str>) -> String {
        const MAX_BYTES: usize = 120 << 10;
        let reasons: Vec<_> = reasons.into_iter().filter(|reason| !reason.is_empty()).collect();
        let joined = reasons.join("\n\n").replace('\0', "");
        match joined.ceil_char_boundary(joined.len().saturating_sub(MAX_BYTES)) {
            0 => joined,
            cut => format!("[older reasons are left out]\n{}", &joined[cut..]),
        }
    }
}

impl Launch {
    /// Decodes the command to run, for a runtime that starts programs itself.
    ///
    /// # Errors
    /// A structural failure if the payload is not a command, or the launch still has a workspace:
    /// the command would then run in the submitter's own checkout.
    pub fn command(&self) -> Result<Command, Failure> {
        if self.workspace.is_some() {
            return Err(Failure::structural(
                "the task needs a worktree, and its runtime makes none; wrap that in a `WorktreeRuntime`",
            ));
        }
        Command::from_payload(&self.payload).map_err(|error| {
            Failure::structural(format!("the task's payload is not a command: {error}"))
        })
    }

    /// Makes a launch with an empty environment and no time limits.
    pub fn new(run: Run, payload: Json) -> Self {
        Self {
            run,
            title: String::new(),
            payload,
            workspace: None,
            is_optional: false,
            briefing: Briefing::default(),
            environment: Environment::default(),
            timeout: None,
            stuck_after: None,
        }
    }
}
