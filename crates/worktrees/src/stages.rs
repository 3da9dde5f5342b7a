//! The stages that a worktree adds to a run: set-up before it, and hooks after it. They run under
//! the run's keeper, so they are in its log, stop with it, and outlive the daemon.

use std::path::Path;
use std::time::Duration;

use runtime::{Command, OsText, RunSpec, ShellText, Stage};

use crate::project::Project;

const SCRIPT: &str = include_str!("stages.sh");

/// Where and how one run's stages are run.
pub(crate) struct Stages<'a> {
    pub(crate) project: &'a Project,
    /// The run's options, with the top of its checkout as the folder.
    pub(crate) spec: RunSpec,
    /// The options of the stages that only note what the set-up does. They are never confined.
    pub(crate) outside: RunSpec,
    pub(crate) notes: &'a Path,
    /// Half of the run's `stuck_after`, so that a stage which hangs is named before the watchdog acts.
    pub(crate) quiet_limit: Option<Duration>,
}

impl Stages<'_> {
    pub(crate) fn setup(&self) -> Vec<Stage> {
        const NAME: &str = "the set-up";
        let Project { setup, copy, .. } = self.project;
        if setup.is_none() && copy.is_empty() {
            return Vec::new();
        }
        let files = copy.iter().map(|file| file.0.as_str().into());
        let own = setup.iter().map(|script| self.script(NAME.into(), script, self.spec.clone()));
        let (before, after) = (
            self.ours(NAME, "before_setup", files, &self.outside),
            self.ours(NAME, "after_setup", [], &self.outside),
        );
        [before].into_iter().chain(own).chain([after]).collect()
    }

    /// `stage` is `hooks_for_work` or `hooks_for_merge`.
    pub(crate) fn hooks(&self, stage: &str, arguments: [OsText; 2]) -> Option<Stage> {
        let mut spec = self.spec.clone();
        if spec.sandbox.is_some() {
            spec.env.insert("DOGWATCH_SCRATCH".into(), "/tmp".into());
        }
        self.project
            .hooks
            .then(|| self.ours("the repository's commit hook", stage, arguments, &spec))
    }

    /// Packs what a confined run has committed and staged since `start`.
    pub(crate) fn export(&self, start: String, branch: String) -> Stage {
        self.ours("saving its commits", "export_commits", [start.into(), branch.into()], &self.spec)
    }

    pub(crate) fn script(&self, name: String, script: &str, spec: RunSpec) -> Stage {
        let command = Command::in_shell(script, ShellText::Script, spec);
        Stage { name, command, quiet_limit: self.quiet_limit }
    }

    fn ours(
        &self,
        name: &str,
        stage: &str,
        arguments: impl IntoIterator<Item = OsText>,
        spec: &RunSpec,
    ) -> Stage {
        let start = ["/bin/sh", "-c", SCRIPT, "dogwatch", stage].map(OsText::from);
        let command = Command::new(start.into_iter().chain([self.notes.into()]).chain(arguments));
        let command = command.with_spec(spec.clone());
        Stage { name: name.into(), command, quiet_limit: self.quiet_limit }
    }
}
