//! Collects errors and warnings about workflow files, and shows each with its source line.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::bundle::File;
use super::limits::MAX_PROBLEMS;

/// How many characters of the source line are shown on each side of the caret.
const EXCERPT_RADIUS: usize = 70;
const MAX_QUOTED_CHARS: usize = 120;
const MAX_MESSAGE_CHARS: usize = 2_000;

/// Why a bundle was refused: at least one error, with any warnings, in file order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problems {
    problems: Vec<Problem>,
    /// Whether checking stopped at [`MAX_PROBLEMS`].
    truncated: bool,
}

impl Problems {
    /// Iterates over the errors and warnings, in file order.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter()
    }
}

/// One error or warning about a workflow file. Its texts are safe to print: control characters are spelled out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// Whether it stops the workflow from being run.
    pub severity: Severity,
    /// The file's name.
    pub file: String,
    /// The line number, counted from 1; 0 if the problem is with the file as a whole.
    pub line: usize,
    /// The column in characters, counted from 1; 0 if the problem is with the file as a whole.
    pub column: usize,
    /// What is wrong, and what to do.
    pub message: String,
    /// The source line and a caret under it.
    excerpt: String,
}

/// Whether a [`Problem`] is an error or a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// The workflow is refused.
    Error,
    /// The workflow runs, but perhaps not as meant.
    Warning,
}

impl std::error::Error for Problems {}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.iter().map(Problem::to_string).collect();
        f.write_str(&shown.join("\n"))?;
        if self.truncated {
            write!(f, "\nstopped after {MAX_PROBLEMS} errors")?;
        }
        Ok(())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, message, excerpt, .. } = self;
        match (line, self.severity) {
            (0, _) => write!(f, "{file}: {message}"),
            (_, Severity::Error) => write!(f, "{file}:{line}:{column}: {message}\n{excerpt}"),
            (_, Severity::Warning) => {
                write!(f, "{file}:{line}:{column}: warning: {message}\n{excerpt}")
            }
        }
    }
}

/// A byte of one of a bundle's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) file: usize,
    pub(super) offset: usize,
}

/// Collects findings. An anchor's fault is found once for each alias, and kept once.
#[derive(Default)]
pub(super) struct Report {
    errors: BTreeSet<(Place, String)>,
    warnings: BTreeSet<(Place, String)>,
    errors_seen: usize,
    is_of_stored_files: bool,
}

impl Report {
    /// A report on files that have been accepted once, perhaps by an earlier release.
    pub(super) fn of_stored_files() -> Self {
        Self { is_of_stored_files: true, ..Self::default() }
    }

    /// Reports an error that an earlier release did not find, unless the files are stored: those
    /// must still run.
    pub(super) fn objection(&mut self, place: Place, message: impl Into<String>) {
        if !self.is_of_stored_files {
            self.error(place, message);
        }
    }

    pub(super) fn error(&mut self, place: Place, message: impl Into<String>) {
        if !self.is_full() {
            self.errors.insert((place, message.into()));
            self.errors_seen += 1;
        }
    }

    pub(super) fn warning(&mut self, place: Place, message: impl Into<String>) {
        if self.warnings.len() < MAX_PROBLEMS {
            self.warnings.insert((place, message.into()));
        }
    }

    /// True once no more errors are kept, so that callers can skip the search for a suggestion.
    pub(super) fn is_full(&self) -> bool {
        self.errors_seen >= MAX_PROBLEMS
    }

    /// The warnings, if there was no error.
    pub(super) fn finish(self, files: &[File]) -> Result<Vec<Problem>, Problems> {
        let (failed, truncated) = (!self.errors.is_empty(), self.is_full());
        let errors = self.errors.into_iter().map(|found| (found, Severity::Error));
        let warnings = self.warnings.into_iter().map(|found| (found, Severity::Warning));
        let in_order: BTreeSet<_> = errors.chain(warnings).collect();
        let problems = in_order
            .into_iter()
            .map(|((place, message), severity)| {
                locate(&files[place.file], place.offset, &message, severity)
            })
            .collect();
        if failed { Err(Problems { problems, truncated }) } else { Ok(problems) }
    }
}

impl Problems {
    pub(super) fn whole_file(name: &str, message: &str) -> Self {
        let problem = Problem {
            severity: Severity::Error,
            file: printable(name),
            line: 0,
            column: 0,
            message: printable(message),
            excerpt: String::new(),
        };
        Self { problems: vec![problem], truncated: false }
    }
}

/// A user's text, fit to stand inside a message.
pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", shortened(text, MAX_QUOTED_CHARS))
}

/// A whole message, with nothing in it that a terminal would act on.
pub(super) fn printable(text: &str) -> String {
    shortened(text, MAX_MESSAGE_CHARS)
}

fn shortened(text: &str, limit: usize) -> String {
    let mut characters = text.chars();
    let mut shown = String::new();
    for character in characters.by_ref().take(limit) {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character {
            '\t' => shown.push(' '),
            _ if character.is_control() || reorders_text => {
                shown.extend(character.escape_default())
            }
            _ => shown.push(character),
        }
    }
    shown.extend(characters.next().map(|_| '…'));
    shown
}

fn locate(file: &File, offset: usize, message: &str, severity: Severity) -> Problem {
    let text = file.text();
    let (earlier, later) = text.split_at_checked(offset).unwrap_or((text, ""));
    let line = 1 + earlier.matches(['\r', '\n']).count() - earlier.matches("\r\n").count();
    let before = earlier.rsplit(['\r', '\n']).next().unwrap_or_default();
    let after = later.split(['\r', '\n']).next().unwrap_or_default();
    let column = 1 + before.chars().count();

    let before = match before.char_indices().nth_back(EXCERPT_RADIUS) {
        Some((cut, _)) => format!("…{}", printable(&before[cut..])),
        None => printable(before),
    };
    let after = shortened(after, EXCERPT_RADIUS);
    let (gutter, indent) = (line.to_string().len(), before.chars().count());
    Problem {
        severity,
        file: printable(&file.name),
        line,
        column,
        message: printable(message),
        excerpt: format!("  {line} | {before}{after}\n  {:gutter$} | {:indent$}^", "", ""),
    }
}
