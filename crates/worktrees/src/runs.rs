//! What is done in a worktree before a run, and after it.
//!
//! A note for each run carries what its end needs from its launch, and then how that went. So every
//! caller, of this daemon or a later one, gets the same answer.

use std::fs;
use std::path::{Path, PathBuf};

use dispatch_state::{
    Environment, Failure, FailureKind, Json, Kind, Reason, Run, TaskId, Workspace,
};
use runtime::{Command, Launch, Mount, RunSpec};
use serde::{Deserialize, Serialize};

use crate::approval::Landing;
use crate::aside::Found;
use crate::commit::subject;
use crate::confinement::CACHES;
use crate::error::{Files, Result, WorktreeError};
use crate::locked::LockedWorktree;
use crate::merge::Candidate;
use crate::notes;
use crate::origin::resolved;
use crate::paths::Paths;
use crate::private_git::PrivateGit;
use crate::project::Project;
use crate::rebase::OnConflict;
use crate::stages::Stages;
use crate::worktree::{Worktree, Worktrees};

const NOTE_EXTENSION: &str = "run";

#[derive(Serialize, Deserialize)]
struct RunNote {
    description: String,
    task: Option<TaskId>,
    /// The subject of its commit.
    title: String,
    candidate: Option<Candidate>,
    found: Option<Found>,
    outcome: Option<Result<(), Failure>>,
    /// True if it does work again that was sent back.
    #[serde(default)]
    redoes: bool,
    #[serde(default)]
    is_confined: bool,
    /// What the run's row is to say.
    #[serde(default)]
    remarks: Vec<String>,
}

/// What came of a run's work.
#[derive(Default)]
pub(crate) struct Conclusion {
    pub(crate) failure: Option<Failure>,
    pub(crate) remarks: Vec<String>,
}

impl Worktree {
    /// Readies the worktree, once for each run, and gives the launch as it is to happen there.
    pub(crate) fn begin(&self, mut launch: Launch) -> Result<Launch, Failure> {
        let mut command = Command::from_payload(&launch.payload).map_err(|error| {
            Failure::structural(format!("only a command can run in a worktree: {error}"))
        })?;
        self.move_in(&mut launch, &mut command).map_err(|error| error.before_a_run())?;
        (launch.payload, launch.workspace) = (command.to_payload(), None);
        launch.environment.set("DOGWATCH_BRANCH", self.branch());
        launch.environment.set("DOGWATCH_REPO", self.origin.repository());
        Ok(launch)
    }

    fn move_in(&self, launch: &mut Launch, command: &mut Command) -> Result<()> {
        let (mut locked, mut project) = (self.lock()?, self.origin.project(&self.variables)?);
        locked.confine(command, &project, launch.run.task)?;
        let path = self.home.run_note(self.owner, &launch.run);
        let note = match notes::read(&path)? {
            Some(note) => note,
            None => locked.prepare(launch, command, &project, &path)?,
        };
        let top = note.candidate.as_ref().map_or_else(|| self.folder(), Candidate::folder);
        let asked = command.cwd.as_ref().map(|cwd| Path::new(cwd.as_os_str()));
        command.cwd = Some(self.folder_for(asked, &top)?.into());
        let has_the_works_check = launch.run.merges || launch.run.task == self.owner;
        if has_the_works_check && command.check.as_deref() == self.origin.check() {
            command.check.clone_from(&project.check);
        }
        let paths = Paths::new(&locked, &top);
        paths.lead_command(command, launch.run.kind);
        paths.lead_script(&mut project.setup);
        let led = paths.lead_variables(&launch.environment);
        let outside = locked.is_confined().then(|| locked.outside(&top, &launch.environment, &led));
        launch.environment = led;
        locked.add_stages(launch, command, &project, &note, outside)
    }

    fn folder_for(&self, asked: Option<&Path>, top: &Path) -> Result<PathBuf> {
        let (asked, own) = (asked.unwrap_or(self.origin.folder()), self.folder());
        let place = self.place_of(asked);
        let Some(inside) = place.as_ref().and_then(|it| it.strip_prefix(own).ok()) else {
            return Ok(asked.into());
        };
        let place: PathBuf = top.components().chain(inside.components()).collect();
        // Git brings along no folder that is empty, untracked or ignored.
        if asked.is_dir() && resolved(&place).starts_with(top) {
            fs::create_dir_all(&place).map_err(WorktreeError::at(&place))?;
        }
        Ok(place)
    }
}

impl Worktrees {
    /// Does what is left once a run is dead: for one that `counts`, commits or lands its work. An
    /// error means that it must be asked again.
    pub(crate) fn conclude(
        &self,
        owner: TaskId,
        run: &Run,
        counts: bool,
        variables: Environment,
    ) -> Result<Conclusion> {
        let path = self.run_note(owner, run);
        let unknown = || Conclusion {
            failure: run
                .merges
                .then(|| Failure::new(FailureKind::Transient, "nothing says what was checked")),
            remarks: Vec::new(),
        };
        let Some(note) = notes::read::<RunNote>(&path)? else { return Ok(unknown()) };
        let tree = self.of(&Workspace::new(owner, Json::from_text(note.description)))?;
        let tree = tree.with_environment(variables);
        let mut locked = tree.lock()?;
        // Read again: another caller may have had the lock first.
        let Some(mut note) = notes::read::<RunNote>(&path)? else { return Ok(unknown()) };
        if note.outcome.is_none() {
            let outcome = match note.candidate.as_ref() {
                Some(candidate) if counts => match locked.land(candidate) {
                    Err(error) if locked.may_have_landed(candidate, &error) => return Err(error),
                    landed => landed,
                },
                Some(_) => Ok(None),
                None => locked.take_in_commits(run.task).and_then(|remark| {
                    note.remarks.extend(remark);
                    locked.save_work(run, counts, &note)
                }),
            };
            note.remarks.extend(outcome.iter().flatten().cloned());
            if counts && note.candidate.is_none() {
                note.remarks.extend(locked.remark_on_made_files());
            }
            note.outcome = Some(outcome.map(drop).map_err(|error| error.after_a_run(run)));
            notes::write(&path, &note)?;
        }
        Ok(Conclusion { failure: note.outcome.and_then(Result::err), remarks: note.remarks })
    }

    pub(crate) fn forget(&self, owner: TaskId, run: &Run) -> Result<()> {
        notes::remove(&self.run_note(owner, run))
    }

    fn run_note(&self, owner: TaskId, run: &Run) -> PathBuf {
        self.notes(owner).join(run.key()).with_extension(NOTE_EXTENSION)
    }
}

impl LockedWorktree<'_> {
    /// The runs that have been launched in the worktree, and not concluded or forgotten.
    pub(crate) fn unsettled_runs(&self) -> usize {
        self.run_notes()
            .filter(|(_, note)| note.outcome.is_none() && note.candidate.is_none())
            .count()
    }

    /// Finds another task whose run is at work here with no sandbox.
    pub(crate) fn unconfined_beside(&self, task: TaskId) -> Option<TaskId> {
        let mut notes = self.run_notes().map(|(_, note)| note);
        notes.find(|it| it.outcome.is_none() && !it.is_confined && it.task != Some(task))?.task
    }

    fn run_notes(&self) -> impl Iterator<Item = (PathBuf, RunNote)> {
        let files = fs::read_dir(self.tree.notes()).into_iter().flatten().flatten();
        let paths = files.map(|file| file.path());
        let paths =
            paths.filter(|path| path.extension().is_some_and(|found| found == NOTE_EXTENSION));
        paths.filter_map(|path| Some((path.clone(), notes::read(&path).ok()??)))
    }

    fn prepare(
        &mut self,
        launch: &Launch,
        command: &Command,
        project: &Project,
        path: &Path,
    ) -> Result<RunNote> {
        let (run, umask) = (&launch.run, launch.environment.get(Command::UMASK_VARIABLE));
        let umask = umask.and_then(|text| u32::from_str_radix(text.to_str()?, 8).ok());
        self.record.umask = umask.or(self.record.umask);
        // A task has one live run, so any other note of its is that of a run which a restore gave up.
        let mut stale = self.run_notes().filter(|(_, note)| note.task == Some(run.task));
        stale.try_for_each(|(path, _)| notes::remove(&path))?;
        drop(stale);
        self.make_ready()?;
        let mut note = RunNote {
            description: self.tree.origin.to_description().as_str().into(),
            task: Some(run.task),
            title: subject(run.task, &launch.title, (run.kind == Kind::Command).then_some(command)),
            candidate: None,
            found: None,
            outcome: None,
            redoes: launch.briefing.feedback.is_some(),
            is_confined: command.sandbox.is_some(),
            remarks: Vec::new(),
        };
        if run.merges {
            let candidate = self.prepare_merge(Landing::of(&launch.payload)?, path, project)?;
            note.candidate = Some(Candidate { push_limit: launch.stuck_after, ..candidate });
        } else {
            self.prepare_work(launch, &mut note)?;
        }
        notes::write(path, &note).map(|()| note)
    }

    fn prepare_work(&mut self, launch: &Launch, note: &mut RunNote) -> Result<()> {
        let (is_alone, feedback) = (self.unsettled_runs() == 0, &launch.briefing.feedback);
        let strays = if is_alone { self.note_strays()? } else { Vec::new() };
        if !strays.is_empty() {
            let files = Files::of(&strays);
            note.remarks.push(format!("files that appeared after the last run are not committed, unless `git add` names them: {files}"));
        }
        if self.record.launches == 0
            && Project::is_edited(self.git_in(self.tree.origin.repository()))
        {
            note.remarks.push(
                "your checkout's changes to `.dogwatch.toml` do not count until they are committed"
                    .into(),
            );
        }
        if self.private_git(launch.run.task).holds_unsaved_commits() && feedback.is_none() {
            note.remarks
                .push("it stays on its base, since its last run was cut short in a sandbox".into());
        } else if is_alone && (launch.run.attempt > 1 || feedback.is_some()) {
            let is_a_repair = matches!(feedback, Some(Reason::MergeFailed(_)));
            match self.catch_up(if is_a_repair { OnConflict::Mark } else { OnConflict::Stay }) {
                Err(error @ WorktreeError::Conflict { .. }) => {
                    note.remarks.push(format!("it stays on its older base: {error}"))
                }
                // The run can mend these, and fails if it does not.
                Err(error) if error.is_fixable_by_task() => {}
                caught_up => caught_up?,
            }
        }
        self.note(|record| record.launches += 1)?;
        note.found = launch
            .is_optional
            .then(|| self.before_an_optional_run(launch.run.task, is_alone))
            .transpose()?;
        Ok(())
    }

    fn add_stages(
        &self,
        launch: &mut Launch,
        command: &mut Command,
        project: &Project,
        note: &RunNote,
        outside: Option<RunSpec>,
    ) -> Result<()> {
        let (own, quiet_limit) = (self.tree.notes(), launch.stuck_after.map(|limit| limit / 2));
        let spec = RunSpec { check: None, ..command.spec() };
        let at = |top: PathBuf| RunSpec { cwd: Some(top.into()), ..spec.clone() };
        let outside = |top: PathBuf| outside.clone().unwrap_or_else(|| at(top));
        let Some(candidate) = &note.candidate else {
            let top = self.tree.folder();
            let stages = Stages {
                project,
                spec: at(top.clone()),
                outside: outside(top.clone()),
                notes: &own,
                quiet_limit,
            };
            command.before = stages.setup();
            command.before_is_done =
                (!command.before.is_empty()).then(|| own.join("set-up").into());
            let excludes = self.users_excludes()?.unwrap_or_default();
            command.after.extend(
                stages.hooks("hooks_for_work", [note.title.as_str().into(), excludes.into()]),
            );
            if let Some(start) = self.mount(command, &top, &self.private_git(launch.run.task))? {
                command.last = Some(stages.export(start, self.tree.branch_ref()).into());
            }
            return Ok(());
        };
        let notes = &Path::new(candidate.place.as_os_str()).join("notes");
        notes::remove_folder(notes)?;
        fs::create_dir(notes).map_err(WorktreeError::at(notes))?;
        let top = candidate.folder();
        self.mount(command, &top, &PrivateGit::at(notes.join("private-git")))?;
        let stages =
            Stages { project, spec: at(top.clone()), outside: outside(top), notes, quiet_limit };
        command.before = stages.setup();
        let arguments = [candidate.onto.clone(), format!("{}-merge", self.tree.branch_ref())];
        let hooks = stages.hooks("hooks_for_merge", arguments.map(Into::into));
        command.after.extend(hooks.filter(|_| candidate.commit != candidate.onto));
        // As a stage it has a limit on its silence, and cannot hold up the next merge for ever.
        command.after.extend(
            command.check.take().map(|check| stages.script("the check".into(), &check, spec)),
        );
        // With its token, a check could report the merge as done when nothing had been merged.
        launch.environment.retain(|name, _| name != "DOGWATCH_RUN_TOKEN");
        Ok(())
    }

    /// Lays out a confined command's sandbox round the checkout at `top`, and returns the commit that
    /// its private repository starts from.
    fn mount(
        &self,
        command: &mut Command,
        top: &Path,
        private: &PrivateGit,
    ) -> Result<Option<String>> {
        if command.sandbox.is_none() {
            command.mounts = None;
            return Ok(None);
        }
        let (mounts, notes) = (command.mounts.get_or_insert_default(), self.tree.notes());
        (mounts.folder, mounts.caches) = (Some(top.into()), Some(notes.join(CACHES).into()));
        mounts.more.extend(["made", "strays"].map(|name| Mount::in_place(notes.join(name), false)));
        self.pin_submodules(top, &mut mounts.more)?;
        self.mount_private_git(private, top, &mut mounts.more).map(Some)
    }

    /// Commits the work of a run that counts, or sets aside that of an optional step which does not.
    fn save_work(&mut self, run: &Run, counts: bool, note: &RunNote) -> Result<Option<String>> {
        if !counts {
            self.undo_unfinished_set_up()?;
            self.note(|record| record.unsaved = Some(note.title.clone()))?;
        }
        let committed = counts.then(|| match self.commit_all(&note.title, note.redoes) {
            // A parallel step is inside git. Its own commit, or the approval, takes this work along.
            Err(WorktreeError::Busy { .. }) => Ok(None),
            committed => Ok(committed?
                .map(|why| format!("its commit is not signed, which a merge tries again: {why}"))),
        });
        let saved = match (committed, &note.found) {
            (Some(Ok(remark)), _) => {
                let size = self.measure().ok();
                self.note(|record| (record.size, _) = (size, record.mixed.remove(&run.task)))
                    .map(|()| remark)
            }
            (Some(Err(error)), Some(found)) => self.set_aside(run.task, found).and(Err(error)),
            (Some(Err(error)), None) => Err(error),
            (None, Some(found)) => self.set_aside(run.task, found),
            (None, None) => Ok(None),
        };
        let noted = self.note_what_is_left();
        saved.and_then(|remark| noted.map(|()| remark))
    }
}

/// True if the run with this note has been launched, and not concluded or forgotten.
pub(crate) fn is_unsettled(run_note: &Path) -> bool {
    notes::read::<RunNote>(run_note).is_ok_and(|note| note.is_some_and(|it| it.outcome.is_none()))
}
