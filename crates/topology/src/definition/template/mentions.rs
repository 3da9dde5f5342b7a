//! Finds the names in a template, and makes `steps.my-step` mean one of them.
//!
//! To the engine that is a subtraction, and `steps.2nd` is not even a token. So whatever looks like
//! such a name is first masked with as many underscores. The engine's own tokenizer then says which
//! of those are code, and only they are rewritten, to `steps["my-step"]`.

use std::collections::HashSet;
use std::ops::Range;

use minijinja::machinery::Token;
use minijinja::tests::{is_filter, is_test};

use super::engine::ENGINE;
use super::{Edit, Parsed, Template, Tokens};
use crate::definition::limits::MAX_PROBLEMS;
use crate::definition::names::{suggest, unknown};
use crate::definition::problems::quoted;
use crate::definition::reader::is_name_character;

const ROOTS: [&str; 5] = ["inputs", "steps", "item", "index", "rejection"];
/// Offered for a misspelt filter. The engine cannot list them.
const COMMON_FILTERS: [&str; 22] = [
    "default",
    "first",
    "float",
    "indent",
    "int",
    "items",
    "join",
    "last",
    "length",
    "lines",
    "list",
    "lower",
    "map",
    "rejectattr",
    "replace",
    "selectattr",
    "sort",
    "split",
    "tojson",
    "trim",
    "unique",
    "upper",
];

pub(in crate::definition) struct Mention {
    pub(in crate::definition) named: Named,
    pub(in crate::definition) range: Range<usize>,
}

pub(in crate::definition) enum Named {
    Step(String),
    /// What follows `steps.ID.`.
    StepField(String),
    Input(String),
    AllInputs,
    Variable(Variable),
}

pub(in crate::definition) enum Variable {
    Item,
    Index,
    Rejection,
    /// A call of `always`, `failure` or `success`.
    Status,
}

pub(super) struct Masked<'s> {
    source: &'s str,
    /// As long as the source, so that an offset means the same in both.
    pub(super) text: String,
}

impl<'s> Masked<'s> {
    pub(super) fn new(source: &'s str) -> Self {
        let mut text = source.to_owned();
        for (start, root) in source.match_indices("steps.").chain(source.match_indices("inputs.")) {
            let before = &source[..start];
            if before.ends_with(|last: char| last.is_alphanumeric() || last == '_')
                || before.trim_end().ends_with('.')
            {
                continue;
            }
            let start = start + root.len();
            let word =
                source[start..].split(|next| !is_name_character(next)).next().unwrap_or_default();
            // A hyphen at the end belongs to `-}}`.
            let name = word.trim_end_matches('-');
            if !is_identifier(name) && !name.is_empty() {
                text.replace_range(start..start + name.len(), &"_".repeat(name.len()));
            }
        }
        Self { source, text }
    }

    /// Records each mention and each name that is wrong wherever it stands. Returns the rewrites.
    pub(super) fn scan(
        &self,
        tokens: &Tokens,
        free: HashSet<usize>,
        parsed: &mut Parsed<Template>,
    ) -> Vec<Edit> {
        let mut scan = Scan { source: self.source, free, parsed, edits: Vec::new() };
        for (index, (token, range)) in tokens.iter().enumerate() {
            if let Token::Ident(name) = token
                && scan.parsed.faults.len() < MAX_PROBLEMS
                && let Err(message) =
                    scan.identifier(name, range, &tokens[..index], &tokens[index + 1..])
            {
                scan.parsed.faults.push((range.clone(), message));
            }
        }
        scan.edits
    }
}

struct Scan<'a> {
    source: &'a str,
    /// Where the variables start that the template does not set itself.
    free: HashSet<usize>,
    parsed: &'a mut Parsed<Template>,
    edits: Vec<Edit>,
}

impl Scan<'_> {
    fn identifier(
        &mut self,
        name: &str,
        range: &Range<usize>,
        before: &Tokens,
        after: &Tokens,
    ) -> Result<(), String> {
        let is_called = matches!(after, [(Token::ParenOpen, _), ..]);
        match before {
            [.., (Token::Ident("loop"), _), (Token::Dot, _)] => Ok(()),
            [.., (Token::Dot, _)] if is_called => {
                Err(format!("values have no methods; use a filter, as in `| {name}`"))
            }
            [.., (Token::Dot, _)] => Ok(()),
            [.., (Token::Pipe, _)] if is_filter(&ENGINE.empty_state(), name) => Ok(()),
            [.., (Token::Pipe, _)] => Err(unknown("filter", name, COMMON_FILTERS)),
            [.., (Token::Ident("is"), _)]
            | [.., (Token::Ident("is"), _), (Token::Ident("not"), _)] => {
                let known = name == "not" || is_test(&ENGINE.empty_state(), name);
                known
                    .then_some(())
                    .ok_or_else(|| format!("unknown test `{name}`; to compare, write `==`"))
            }
            _ if !self.free.contains(&range.start) => Ok(()),
            _ if matches!(name, "always" | "failure" | "success") => {
                self.mention(Named::Variable(Variable::Status), range);
                let has_no_arguments = matches!(after, [_, (Token::ParenClose, _), ..]);
                (is_called && has_no_arguments)
                    .then_some(())
                    .ok_or_else(|| format!("write `{name}()`"))
            }
            _ if name == "steps" => self.step(after),
            _ if name == "inputs" => {
                if self.member(after, Named::Input).is_none() {
                    self.mention(Named::AllInputs, range);
                }
                Ok(())
            }
            _ => self.variable(name, range, before),
        }
    }

    fn step(&mut self, after: &Tokens) -> Result<(), String> {
        // Only the outputs that a step names are loaded for it.
        let rest =
            self.member(after, Named::Step).ok_or("name the step, as in `steps.ID.output`")?;
        self.member(rest, Named::StepField);
        Ok(())
    }

    /// Takes `.name` or `["name"]`, and returns the tokens after it.
    fn member<'t, 's>(
        &mut self,
        tokens: &'t Tokens<'s>,
        named: fn(String) -> Named,
    ) -> Option<&'t Tokens<'s>> {
        let (range, rest) = match tokens {
            [(Token::Dot, dot), (Token::Ident(_), range), rest @ ..] => {
                let name = self.source.get(range.clone())?;
                if !is_identifier(name) {
                    self.edits.push((dot.start..range.end, format!("[\"{name}\"]")));
                }
                (range.clone(), rest)
            }
            [
                (Token::BracketOpen, _),
                (Token::Str(_), range),
                (Token::BracketClose, _),
                rest @ ..,
            ] => (range.start + 1..range.end - 1, rest),
            _ => return None,
        };
        self.mention(named(self.source.get(range.clone())?.to_owned()), &range);
        Some(rest)
    }

    fn variable(
        &mut self,
        name: &str,
        range: &Range<usize>,
        before: &Tokens,
    ) -> Result<(), String> {
        let variable = match (name, before) {
            ("item", _) => Variable::Item,
            ("index", _) => Variable::Index,
            ("rejection", _) => Variable::Rejection,
            ("range" | "null", _) => return Ok(()),
            (_, [.., (Token::Dot, _), (Token::Ident(_), left), (Token::Minus, _)])
                if left.end + 1 == range.start =>
            {
                let key = quoted(&format!(
                    "['{}']",
                    self.source.get(left.start..range.end).unwrap_or(name)
                ));
                return Err(format!("unknown name `{name}`; a key with a hyphen is written {key}"));
            }
            _ => return Err(format!("unknown name {}{}", quoted(name), suggest(name, ROOTS))),
        };
        self.mention(Named::Variable(variable), range);
        Ok(())
    }

    fn mention(&mut self, named: Named, range: &Range<usize>) {
        self.parsed.mentions.push(Mention { named, range: range.clone() });
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}
