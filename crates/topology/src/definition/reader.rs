//! Reads YAML nodes as the values that a workflow is made of.
//!
//! A method that returns `None` has reported why. Callers go on to read the rest, so that one check
//! finds every problem.

use std::ops::Range;
use std::time::Duration;

use serde_json::Value;

use super::Names;
use super::bundle::File;
use super::duration::parse_duration;
use super::limits::{MAX_DURATION_DAYS, MAX_NAME_BYTES};
use super::names::unknown;
use super::problems::{Place, Report, quoted};
use super::yaml::{Entry, Kind, Node};

pub(super) struct Reader<'a> {
    index: usize,
    pub(super) file: &'a File,
    pub(super) names: &'a Names,
    pub(super) report: &'a mut Report,
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub(super) struct Field<'n> {
    pub(super) name: &'n str,
    pub(super) key: &'n Node,
    pub(super) value: &'n Node,
}

impl<'n> Field<'n> {
    fn new((key, value): &'n Entry) -> Self {
        Self { name: key.text().unwrap_or_default(), key, value }
    }

    /// One item of this field's list.
    pub(super) fn item(self, value: &'n Node) -> Self {
        Self { value, ..self }
    }
}

/// A mapping with a fixed set of keys.
pub(super) struct Fields<'n> {
    known: Vec<Field<'n>>,
    /// A misspelt key explains one that seems to be missing, which is then not reported as well.
    pub(super) has_unknown: bool,
}

impl<'n> Fields<'n> {
    pub(super) fn get(&self, name: &str) -> Option<Field<'n>> {
        self.known.iter().copied().find(|field| field.name == name)
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        index: usize,
        file: &'a File,
        names: &'a Names,
        report: &'a mut Report,
    ) -> Self {
        Self { index, file, names, report }
    }

    pub(super) fn place(&self, offset: usize) -> Place {
        Place { file: self.index, offset }
    }

    /// Where a part of a scalar's text stands in the file. Quotes, escapes and folded lines shift it,
    /// so it is found by counting occurrences.
    pub(super) fn place_within(&self, node: &Node, part: Range<usize>) -> Place {
        let find = || {
            let text = node.text()?;
            let needle = text.get(part.clone()).filter(|needle| !needle.is_empty())?;
            let earlier = text[..part.start].matches(needle).count();
            let written = self.file.text().get(node.span.clone())?;
            Some(written.match_indices(needle).nth(earlier)?.0)
        };
        self.place(node.span.start + find().unwrap_or(0))
    }

    pub(super) fn warning(&mut self, node: &Node, message: impl Into<String>) {
        self.report.warning(self.place(node.span.start), message);
    }

    pub(super) fn error(&mut self, node: &Node, message: impl Into<String>) {
        self.report.error(self.place(node.span.start), message);
    }

    pub(super) fn refuse<T>(&mut self, node: &Node, message: impl Into<String>) -> Option<T> {
        self.error(node, message);
        None
    }

    pub(super) fn expected<T>(&mut self, field: Field, wanted: &str) -> Option<T> {
        let (node, found) = match &field.value.kind {
            Kind::Scalar { text, .. } if text.trim().is_empty() => {
                (field.key, "but is empty".to_owned())
            }
            Kind::Scalar { text, .. } => (field.value, format!("not {}", quoted(text))),
            Kind::List(_) => (field.value, "not a list".to_owned()),
            Kind::Map(_) => (field.value, "not a mapping".to_owned()),
        };
        self.refuse(node, format!("{} must be {wanted}, {found}", quoted(field.name)))
    }

    /// A mapping whose keys the user chooses. One that was left empty has none.
    pub(super) fn entries<'n>(&mut self, field: Field<'n>, wanted: &str) -> Option<Vec<Field<'n>>> {
        match &field.value.kind {
            Kind::Map(entries) => Some(entries.iter().map(Field::new).collect()),
            _ if field.value.is_null() => Some(Vec::new()),
            _ => self.expected(field, wanted),
        }
    }

    /// A mapping with only the given keys, and any that start with `x-`: a home for anchors and notes.
    pub(super) fn fields<'n>(
        &mut self,
        node: &'n Node,
        keys: &[String],
        otherwise: &str,
    ) -> Option<Fields<'n>> {
        let entries = match &node.kind {
            Kind::Map(entries) => entries.as_slice(),
            _ if node.is_null() => &[],
            _ => return self.refuse(node, otherwise),
        };
        let mut fields = Fields { known: Vec::new(), has_unknown: false };
        for field in entries.iter().map(Field::new) {
            if keys.iter().any(|key| key == field.name) {
                fields.known.push(field);
            } else if !field.name.starts_with("x-") && !self.report.is_full() {
                fields.has_unknown = true;
                self.error(field.key, unknown_key(field.name, keys));
            }
        }
        Some(fields)
    }

    /// Any scalar, as it was written.
    pub(super) fn scalar<'n>(&mut self, field: Field<'n>) -> Option<&'n str> {
        match field.value.text() {
            Some(text) if text.contains('\0') => {
                self.expected(field, "text without a NUL character")
            }
            Some(text) => Some(text),
            None => self.expected(field, "text"),
        }
    }

    /// A scalar that says something.
    pub(super) fn text<'n>(&mut self, field: Field<'n>) -> Option<&'n str> {
        match self.scalar(field)? {
            text if text.trim().is_empty() => self.expected(field, "text"),
            text => Some(text),
        }
    }

    pub(super) fn shell(&mut self, field: Field) -> Option<String> {
        let shell = self.text(field)?.trim();
        match runtime::shell_fault(shell) {
            Some(fault) => self.refuse(field.value, fault),
            None => Some(shell.to_owned()),
        }
    }

    /// Reports a step's id or an input's name that could not follow a dot in an expression.
    pub(super) fn check_name(&mut self, node: &Node, kind: &str, name: &str) {
        let well_formed = name.chars().all(is_name_character) && name.trim_matches('-') == name;
        if !well_formed || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let rule = format!("up to {MAX_NAME_BYTES} letters, digits, `_` and inner `-`");
            self.error(node, format!("bad {kind} {}; use {rule}", quoted(name)));
        }
    }

    pub(super) fn count(&mut self, field: Field, least: u32) -> Option<u32> {
        let count = field.value.text().and_then(|text| text.parse().ok());
        count.filter(|count| *count >= least).or_else(|| {
            self.expected(field, &format!("a whole number from {least} to {}", u32::MAX))
        })
    }

    pub(super) fn duration(&mut self, field: Field, alternative: &str) -> Option<Duration> {
        match field.value.text().map(parse_duration) {
            Some(Ok(Duration::ZERO)) => {
                self.expected(field, &format!("longer than zero{alternative}"))
            }
            Some(Ok(duration)) if duration.as_secs() > MAX_DURATION_DAYS * 24 * 60 * 60 => {
                self.expected(field, &format!("at most {MAX_DURATION_DAYS} days{alternative}"))
            }
            Some(Ok(duration)) => Some(duration),
            _ => self.expected(
                field,
                &format!("a duration such as `500ms`, `1.5s`, `30m` or `2h`{alternative}"),
            ),
        }
    }

    pub(super) fn choice<T: Copy>(&mut self, field: Field, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(field)?;
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        chosen.map(|choice| choice.1).or_else(|| {
            let words = choices.iter().map(|choice| choice.0);
            self.refuse(field.value, unknown(&format!("`{}` value", field.name), text, words))
        })
    }

    /// Data that is passed on as it is, with a warning where that may surprise.
    pub(super) fn data(&mut self, node: &Node) -> Value {
        self.warn_about_data(node);
        node.to_json()
    }

    fn warn_about_data(&mut self, node: &Node) {
        match &node.kind {
            Kind::List(items) => items.iter().for_each(|item| self.warn_about_data(item)),
            Kind::Map(entries) => entries.iter().for_each(|(_, value)| self.warn_about_data(value)),
            Kind::Scalar { text, .. } => match node.to_json() {
                Value::Number(number) if number.to_string() != *text => {
                    let message = format!(
                        "{} is read as the number {number}; quote it to keep it as written",
                        quoted(text)
                    );
                    self.warning(node, message);
                }
                _ => self.warn_if_templated(node, "this is data, not a template"),
            },
        }
    }

    /// Warns of `{{ inputs… }}` and the like in text that is no template. Other braces, such as
    /// Docker's `{{.Id}}`, belong to some other program.
    pub(super) fn warn_if_templated(&mut self, node: &Node, advice: &str) {
        let text = node.text().unwrap_or_default();
        let names_ours = |(start, _): &(usize, &str)| {
            let inside = text[start + 2..].trim_start_matches(['-', ' ']);
            let (word, rest) =
                inside.split_at(inside.find(|c| !is_name_character(c)).unwrap_or(inside.len()));
            match word {
                "inputs" | "steps" | "item" | "rejection" => true,
                // Go's templates have a function of this name.
                "index" => rest.trim_start().starts_with(['}', '|', '+']),
                _ => false,
            }
        };
        if let Some((start, _)) = text.match_indices("{{").find(names_ours) {
            let message = format!("`{{{{ … }}}}` is left as text here; {advice}");
            self.report.warning(self.place_within(node, start..start + 2), message);
        }
    }
}

pub(super) fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-')
}

/// Words the error for an unknown key. It also suggests our key for those of other workflow tools,
/// which no spelling distance would find.
fn unknown_key(name: &str, keys: &[String]) -> String {
    let ours = match name {
        "name" => "id",
        "cmd" | "command" | "script" => "run",
        "after" | "depends" | "depends_on" | "dependencies" => "needs",
        "when" | "condition" => "if",
        "foreach" | "for_each" | "matrix" => "map",
        "uses" => "workflow",
        "team" => "agent",
        "retry" => "retries",
        "environment" => "env",
        "dir" | "workdir" | "working-directory" => "cwd",
        "timeout-minutes" => "timeout",
        "jobs" | "tasks" => "steps",
        _ => "",
    };
    if keys.iter().any(|key| key == ours) {
        return format!("unknown key `{name}`; did you mean `{ours}`?");
    }
    unknown("key", name, keys.iter().map(String::as_str))
}
