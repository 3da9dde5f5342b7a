//! Templates and expressions, in Jinja's syntax.
//!
//! They are compiled with the file and evaluated under the ledger's lock, so all their work is
//! bounded. What they read is data: it is never evaluated in turn.

mod bindings;
mod engine;
mod guards;
mod json;
mod mentions;

use std::fmt;
use std::ops::Range;

use minijinja::machinery::{self, Token};
use minijinja::{Environment, ErrorKind};
use serde_json::Value;

pub(crate) use self::bindings::{Bindings, Course};
use self::engine::ENGINE;
use self::json::Capped;
use self::mentions::Masked;
pub(super) use self::mentions::{Mention, Named, Variable};
use super::limits::{MAX_FUEL, MAX_RENDERED_BYTES};
use super::problems::{printable, quoted};

/// The name of the one template in each template's environment.
const NAME: &str = "template";

/// Text with `{{ … }}` and `{% … %}` in it, or a plain value that stands where such text could.
pub(crate) struct Template {
    source: String,
    form: Form,
    names_rejection: bool,
}

enum Form {
    Constant(Value),
    Single(Expression),
    Mixed(Box<Environment<'static>>),
}

impl Template {
    /// The text. Lists, objects, booleans and null are written as JSON.
    pub(crate) fn render(&self, bindings: &Bindings) -> Result<String, TemplateError> {
        let mut text = Capped::new(MAX_RENDERED_BYTES);
        let written = match &self.form {
            Form::Constant(value) => json::write_text(&json::import(value), &mut text),
            Form::Single(expression) => {
                expression.run(bindings).and_then(|value| json::write_text(&value, &mut text))
            }
            Form::Mixed(environment) => environment.get_template(NAME).and_then(|template| {
                template.render_captured_to(bindings.to_value(), &mut text).map(drop)
            }),
        };
        text.finish(written).map_err(|error| TemplateError::new(&self.source, &error))
    }

    /// As [`Template::render`], but a template that is exactly one `{{ … }}` keeps that value's type,
    /// and a YAML value that is not text is given as it is.
    pub(crate) fn value(&self, bindings: &Bindings) -> Result<Value, TemplateError> {
        match &self.form {
            Form::Constant(value) => Ok(value.clone()),
            Form::Single(expression) => expression.evaluate(bindings),
            Form::Mixed(_) => self.render(bindings).map(Value::String),
        }
    }

    /// Whether it puts a reviewer's reason in by itself.
    pub(crate) fn names_rejection(&self) -> bool {
        self.names_rejection
    }

    /// The text, if it is the same whatever the bindings are.
    pub(super) fn as_literal(&self) -> Option<&str> {
        match &self.form {
            Form::Constant(value) => value.as_str(),
            _ => None,
        }
    }

    pub(super) fn constant(value: Value) -> Self {
        let source = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Self { source, form: Form::Constant(value), names_rejection: false }
    }

    pub(super) fn parse(source: &str) -> Parsed<Self> {
        let mut parsed = Parsed { value: None, mentions: Vec::new(), faults: Vec::new() };
        if !["{{", "{%", "{#"].iter().any(|opener| source.contains(opener)) {
            parsed.value = Some(Self::constant(source.into()));
            return parsed;
        }
        match compile(source, &mut parsed) {
            Ok(form) => {
                let mut named = parsed.mentions.iter().map(|mention| &mention.named);
                let names_rejection =
                    named.any(|it| matches!(it, Named::Variable(Variable::Rejection)));
                parsed.value = Some(Self { source: source.to_owned(), form, names_rejection });
            }
            Err(fault) => parsed.faults.push(fault),
        }
        parsed
    }
}

/// What stands in `if`, `map` and `output`.
pub(crate) struct Expression {
    source: String,
    form: Box<ExpressionForm>,
}

enum ExpressionForm {
    Constant(minijinja::Value),
    Compiled(minijinja::Expression<'static, 'static>),
}

impl Expression {
    /// Its value.
    pub(crate) fn evaluate(&self, bindings: &Bindings) -> Result<Value, TemplateError> {
        let value = self.run(bindings).and_then(|value| json::export(&value));
        value.map_err(|error| TemplateError::new(&self.source, &error))
    }

    /// Whether its value is other than false, null, zero or empty.
    ///
    /// The text `false` is an error. By that rule it would be true, which is never what was meant.
    pub(crate) fn is_true(&self, bindings: &Bindings) -> Result<bool, TemplateError> {
        let truth = self.run(bindings).and_then(|value| match value.as_str() {
            Some(text) if text.trim().eq_ignore_ascii_case("false") => Err(json::invalid(
                "the value is the text \"false\", not a boolean; compare it, as in `== 'true'`",
            )),
            _ => Ok(value.is_true()),
        });
        truth.map_err(|error| TemplateError::new(&self.source, &error))
    }

    /// The expression as it was written.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    pub(super) fn constant(value: &Value) -> Self {
        let form = Box::new(ExpressionForm::Constant(json::import(value)));
        Self { source: value.to_string(), form }
    }

    /// Takes an expression with or without `{{ }}` around it.
    pub(super) fn parse(source: &str) -> Parsed<Self> {
        let trimmed = source.trim();
        let (open, close) = if trimmed.starts_with("{{") { ("", "") } else { ("{{ ", " }}") };
        let Parsed { value, mut mentions, mut faults } =
            Template::parse(&format!("{open}{trimmed}{close}"));

        let indent = source.len() - source.trim_start().len();
        let unshift = |offset: usize| (offset + indent).saturating_sub(open.len());
        let ranges = mentions.iter_mut().map(|mention| &mut mention.range);
        for range in ranges.chain(faults.iter_mut().map(|fault| &mut fault.0)) {
            *range = unshift(range.start)..unshift(range.end);
        }
        let value = value.and_then(|template| match template.form {
            Form::Single(expression) => Some(Self { source: trimmed.to_owned(), ..expression }),
            _ => {
                faults.push((
                    0..0,
                    "this must be one expression, with nothing outside `{{ }}`".to_owned(),
                ));
                None
            }
        });
        Parsed { value, mentions, faults }
    }

    fn run(&self, bindings: &Bindings) -> Result<minijinja::Value, minijinja::Error> {
        match &*self.form {
            ExpressionForm::Constant(value) => Ok(value.clone()),
            ExpressionForm::Compiled(expression) => expression.eval(bindings.to_value()),
        }
    }
}

/// A template or expression could not be evaluated. The message is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct TemplateError {
    message: String,
}

impl TemplateError {
    fn new(source: &str, error: &minijinja::Error) -> Self {
        let line = error.line().and_then(|line| source.lines().nth(line - 1));
        let line = line.filter(|line| line.contains(['{', '}'])).unwrap_or(source);
        Self { message: format!("{}, in {}", printable(&describe(error)), quoted(line.trim())) }
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Template").field(&self.source).finish()
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expression").field(&self.source).finish()
    }
}

/// The result of parsing. Without a value there is at least one fault.
pub(super) struct Parsed<T> {
    pub(super) value: Option<T>,
    pub(super) mentions: Vec<Mention>,
    pub(super) faults: Vec<Fault>,
}

/// A part of the source, and what is wrong with it.
type Fault = (Range<usize>, String);
/// A part of the source, and what is compiled in its place.
type Edit = (Range<usize>, String);
type Tokens<'s> = [(Token<'s>, Range<usize>)];

fn compile(source: &str, parsed: &mut Parsed<Template>) -> Result<Form, Fault> {
    let masked = Masked::new(source);
    let tokens: Vec<_> = machinery::tokenize(&masked.text, false, ENGINE.syntax().clone())
        .map(|next| next.map(|(token, span)| (token, guards::range(span))))
        .collect::<Result<_, _>>()
        .map_err(|error| syntax_fault(&error))?;
    guards::check_size(&tokens)?;
    let guards::Walk { mut edits, free, .. } = guards::walk(&masked.text, &tokens)?;
    edits.extend(masked.scan(&tokens, free, parsed));
    let rewritten = apply(source, edits);

    let unplaced = |error| (0..0, syntax_fault(&error).1);
    if let [(Token::VariableStart, open), inner @ .., (Token::VariableEnd, close)] =
        tokens.as_slice()
        && !inner.iter().any(|(token, _)| matches!(token, Token::VariableEnd))
    {
        let inner = &rewritten[open.end..rewritten.len() - (source.len() - close.start)];
        let compiled = ENGINE.compile_expression_owned(format!("{}({inner})", engine::DEFINED));
        let form = Box::new(ExpressionForm::Compiled(compiled.map_err(unplaced)?));
        return Ok(Form::Single(Expression { source: source.to_owned(), form }));
    }
    let mut environment = Box::new(ENGINE.clone());
    environment.add_template_owned(NAME, rewritten).map_err(unplaced)?;
    Ok(Form::Mixed(environment))
}

/// Applies edits to a source. Insertions at one place keep their order.
fn apply(source: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut rewritten = String::new();
    let mut copied = 0;
    for (range, replacement) in edits {
        rewritten += source.get(copied..range.start).unwrap_or_default();
        rewritten += &replacement;
        copied = range.end;
    }
    rewritten + source.get(copied..).unwrap_or_default()
}

fn syntax_fault(error: &minijinja::Error) -> Fault {
    let detail = error.detail().unwrap_or("syntax error");
    let advice = match detail {
        "unexpected character" => {
            "; the logical operators are `and`, `or` and `not`, and text goes in quotes"
        }
        _ if detail.contains("end of input") || detail.contains("comment") => {
            "; to keep braces as text, put them between `{% raw %}` and `{% endraw %}`"
        }
        _ => "",
    };
    (error.range().unwrap_or_default(), format!("bad template or expression: {detail}{advice}"))
}

fn describe(error: &minijinja::Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => {
            format!("too much work or data: the limit is {MAX_FUEL} operations")
        }
        (_, Some(detail)) => detail.to_owned(),
        (kind, None) => kind.to_string(),
    }
}
