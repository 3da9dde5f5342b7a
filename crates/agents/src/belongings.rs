//! What an agent's program needs of its user's files and variables, when it runs in a sandbox.

use std::ffi::OsString;
use std::path::Path;

use runtime::{AgentFiles, OsText};

use crate::Program;
use crate::surroundings::Surroundings;

/// A program's own folder and variables. Its settings can name commands, which its user's next
/// session would run, so they are only read.
pub(crate) struct Belongings {
    pub(crate) folder: &'static str,
    /// The variable that names another folder.
    pub(crate) folder_variable: Option<&'static str>,
    /// Its settings, by their names in the folder.
    pub(crate) reads: &'static [&'static str],
    /// Its sign-in and its sessions. A folder's name ends in `/`.
    pub(crate) writes: &'static [&'static str],
    /// The starts of its variables' names.
    pub(crate) variables: &'static [&'static str],
}

/// `words` come from the agent's settings. Nothing here rests on the prompt's own variables, which a
/// confined parent may have set.
pub(crate) fn files_for<'w>(
    program: Option<Program>,
    words: impl Iterator<Item = &'w OsString>,
    around: &Surroundings<'_>,
) -> AgentFiles {
    let programs = words.cloned().map(OsText::from).collect();
    let own = program.and_then(|it| {
        it.description().belongings.as_ref().or_else(|| of_an_adapter(around.launcher))
    });
    let Some(Belongings { folder, folder_variable, reads, writes, variables }) = own else {
        return AgentFiles { programs, ..AgentFiles::default() };
    };
    let named = folder_variable.and_then(|name| {
        around
            .launcher_variable(name)
            .or_else(|| around.launch.environment.get(name)?.to_str())
            .filter(|it| !it.is_empty())
    });
    let texts = |names: &[&str]| names.iter().copied().map(String::from).collect();
    AgentFiles {
        programs,
        folder: Some(named.unwrap_or(folder).into()),
        folder_variable: folder_variable.map(Into::into),
        reads: texts(reads),
        writes: texts(writes),
        variables: texts(variables),
    }
}

/// Knows a program's ACP adapter by its name, as in `codex-acp`.
fn of_an_adapter(launcher: &[OsString]) -> Option<&'static Belongings> {
    let words = launcher.iter().filter_map(|word| word.to_str()).filter(|word| !word.contains('='));
    let mut names = words.filter_map(|word| Path::new(word).file_name()?.to_str());
    let program =
        names.find_map(|name| Program::ALL.iter().find(|it| name.starts_with(it.name())))?;
    program.description().belongings.as_ref()
}
