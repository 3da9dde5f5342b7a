//! What is done in a worktree before a run, and after it.
//!
//! A note for each run carries what its end needs from its launch, and then how that went. So every
//! caller, of this daemon or a later one, gets the same answer.

use std::fs;
use std::path::{Path, PathBuf};

use dispatch_state::{Failure, FailureKind, Json, Reason, Run, RunEnd, TaskId, Workspace};
use runtime::{Command, Launch};
use serde::{Deserialize, Serialize};

use crate::commit::Identity;
use crate::error::{Result, WorktreeError};
use crate::locked::LockedWorktree;
use crate::merge::Candidate;
use crate::notes;
use crate::worktree::{Worktree, Worktrees};

const NOTE_EXTENSION: &str = "run";

/// With one of these, a task's own git commands would act on the submitter's checkout.
const CHECKOUT_VARIABLES: &[&str] = &[
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

#[derive(Serialize, Deserialize)]
struct RunNote {
    description: String,
    title: String,
    identity: Identity,
    candidate: Option<Candidate>,
    outcome: Option<Result<(), Failure>>,
    /// Whether what its check left has been noted. Any later change is a person's.
    is_surveyed: bool,
}

impl Worktree {
    /// Readies the worktree, once for each run, and gives the launch as it is to happen there.
    pub(crate) fn begin(&self, mut launch: Launch) -> Result<Launch, Failure> {
        let mut command = Command::from_payload(&launch.payload).map_err(|error| {
            Failure::structural(format!("only a command can run in a worktree: {error}"))
        })?;
        let asked = command.cwd.as_ref().map(|cwd| Path::new(cwd.as_os_str()));
        let folder = self.prepare(&launch).and_then(|()| self.folder_for(asked));
        command.cwd = Some(folder.map_err(|error| error.before_a_run())?.into());
        (launch.payload, launch.workspace) = (command.to_payload(), None);

        // With its token, a check could report the merge as done when nothing had been merged.
        let token = launch.run.merges.then_some("DOGWATCH_RUN_TOKEN");
        let dropped = || CHECKOUT_VARIABLES.iter().copied().chain(token);
        let kept = launch.environment.iter().filter(|(name, _)| dropped().all(|it| *name != it));
        launch.environment = kept.collect();
        launch.environment.set("DOGWATCH_BRANCH", self.branch());
        launch.environment.set("DOGWATCH_REPO", self.origin.repository());
        Ok(launch)
    }

    fn prepare(&self, launch: &Launch) -> Result<()> {
        let (mut locked, path) = (self.lock()?, self.home.run_note(self.owner, &launch.run));
        if path.exists() {
            return Ok(());
        }
        let umask = launch.environment.get(Command::UMASK_VARIABLE);
        let umask = umask.and_then(|text| u32::from_str_radix(text.to_str()?, 8).ok());
        if umask.is_some() && umask != locked.record.umask {
            locked.note(|record| record.umask = umask)?;
        }
        locked.make_ready()?;
        locked.sweep_residue()?;
        let identity = Identity::of(&launch.environment);
        let run = &launch.run;
        let candidate =
            run.merges.then(|| locked.prepare_merge(run.task, &identity)).transpose()?;
        if candidate.is_none() && matches!(launch.briefing.feedback, Some(Reason::MergeFailed(_))) {
            locked.prepare_repair(&launch.title, &identity)?;
        }
        let (description, title) = (self.origin.to_description(), launch.title.clone());
        let description = description.as_str().into();
        let (outcome, is_surveyed) = (None, false);
        notes::write(
            &path,
            &RunNote { description, title, identity, candidate, outcome, is_surveyed },
        )
    }

    fn folder_for(&self, asked: Option<&Path>) -> Result<PathBuf> {
        let asked = asked.unwrap_or(self.origin.folder());
        let Some(place) = self.place_of(asked) else { return Ok(asked.into()) };
        // Git brings along no folder that is empty, untracked or ignored.
        if asked.is_dir() {
            fs::create_dir_all(&place).map_err(WorktreeError::at(&place))?;
        }
        Ok(place)
    }
}

impl Worktrees {
    /// Commits or merges for a run that succeeded. The outer error means that it must be asked again.
    pub(crate) fn conclude(&self, owner: TaskId, run: &Run) -> Result<Result<(), Failure>> {
        let path = self.run_note(owner, run);
        let unknown = || match run.merges {
            true => Err(Failure::new(FailureKind::Transient, "nothing says what was checked")),
            false => Ok(()),
        };
        let Some(note) = notes::read::<RunNote>(&path)? else { return Ok(unknown()) };
        let tree = self.of(&Workspace::new(owner, Json::from_text(note.description)))?;
        let mut locked = tree.lock()?;
        // Read again: another caller may have had the lock first.
        let Some(mut note) = notes::read::<RunNote>(&path)? else { return Ok(unknown()) };
        if let Some(outcome) = note.outcome {
            return Ok(outcome);
        }
        let outcome = match &note.candidate {
            Some(candidate) => locked.fast_forward(candidate),
            None => match locked.commit_all(&note.title, &note.identity) {
                // A parallel step is inside git. Its own commit, or the merge, takes this work along.
                Err(WorktreeError::Busy { .. }) => Ok(()),
                committed => committed,
            },
        };
        let outcome = outcome.map_err(|error| error.after_a_run(run));
        note.outcome = Some(outcome.clone());
        notes::write(&path, &note).map(|()| outcome)
    }

    /// Notes, once, how a merge's run ended and what its check left.
    pub(crate) fn survey(&self, owner: TaskId, run: &Run) -> Result<()> {
        let path = self.run_note(owner, run);
        let pending =
            || notes::read::<RunNote>(&path).map(|note| note.filter(|it| !it.is_surveyed));
        let Some(note) = pending()? else { return Ok(()) };
        let tree = self.of(&Workspace::new(owner, Json::from_text(note.description)))?;
        let mut locked = tree.lock()?;
        let Some(mut note) = pending()? else { return Ok(()) };
        if run.end == Some(RunEnd::Superseded) {
            locked.note(|record| record.stuck_merge = Some(run.task))?;
        }
        let noted = note.candidate.as_ref().map_or(Ok(()), |it| locked.note_residue(&it.commit));
        note.is_surveyed = true;
        notes::write(&path, &note).and(noted)
    }

    pub(crate) fn forget(&self, owner: TaskId, run: &Run) -> Result<()> {
        notes::remove(&self.run_note(owner, run))
    }

    fn run_note(&self, owner: TaskId, run: &Run) -> PathBuf {
        self.notes(owner).join(run.key()).with_extension(NOTE_EXTENSION)
    }
}

impl LockedWorktree<'_> {
    /// The runs that have been launched here, and not concluded or forgotten.
    pub(crate) fn unsettled_runs(&self) -> usize {
        let files = fs::read_dir(self.tree.home.notes(self.tree.owner)).into_iter().flatten();
        let paths = files.flatten().map(|file| file.path());
        paths
            .filter(|path| path.extension().is_some_and(|found| found == NOTE_EXTENSION))
            .filter_map(|path| notes::read::<RunNote>(&path).ok().flatten())
            .filter(|note| note.outcome.is_none())
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notes::Record;

    /// A later release must read these.
    #[test]
    fn notes_with_every_field_set_keep_their_stored_form() {
        let record = r#"{"mark":7,"umask":18,"stage":"ready","undo_to":"a1","unresolved":["f"],"merged":{"from":"b2","to":"c3"},"residue":{"from":"d4","to":"e5"},"stuck_merge":9}"#;
        let read: Record = serde_json::from_str(record).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), record);

        let failed = r#"{"Err":{"kind":"failed","message":"m","advice":"a","resets_at":null}}"#;
        for outcome in [r#"{"Ok":null}"#, failed] {
            let note = format!(
                r#"{{"description":"{{}}","title":"t","identity":{{"GIT_AUTHOR_NAME":"n"}},"candidate":{{"commit":"a1","onto":"b2"}},"outcome":{outcome},"is_surveyed":true}}"#
            );
            let read: RunNote = serde_json::from_str(&note).unwrap();
            assert_eq!(serde_json::to_string(&read).unwrap(), note);
        }
    }
}
