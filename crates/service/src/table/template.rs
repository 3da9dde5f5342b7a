//! `{{ name }}` in a prompt, title, key, pool, lock or agent. It is filled in once, so a cell is never read as one.

use super::Table;
use crate::ServiceError;
use crate::error::Result;

pub(super) struct Template(Vec<Part>);

enum Part {
    Text(String),
    Column(usize),
}

impl Template {
    /// `what` names the text in errors, as in "the prompt".
    pub(super) fn parse(what: &str, mut text: &str, table: &Table) -> Result<Self> {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once("{{") {
            let fault = |fault| {
                let escape = r#"for two plain braces, write `{{ "{{" }}`"#;
                ServiceError::Invalid(format!("{what}: {fault}; {escape}"))
            };
            let (name, rest) =
                rest.split_once("}}").ok_or_else(|| fault("a `{{` is never closed".into()))?;
            parts.push(Part::Text(before.into()));
            parts.push(match name.trim() {
                r#""{{""# | "'{{'" => Part::Text("{{".into()),
                name => Part::Column(table.place_of(name).ok_or_else(|| fault(table.lacks(name)))?),
            });
            text = rest;
        }
        parts.push(Part::Text(text.into()));
        Ok(Self(parts))
    }

    pub(super) fn fill(&self, row: &[String]) -> String {
        let texts = self.0.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Column(place) => &row[*place],
        });
        texts.collect()
    }
}
