//! Bounds that the engine's fuel does not give.
//!
//! Fuel pays for a list by its slots, and nothing for a lazy one. So `[x] * 10**8`, or `[x, x]` nested
//! forty times, is cheap to build and endless to print or compare. Each literal and operator that
//! can multiply a value is therefore wrapped in a call that charges for its full size.

use std::collections::HashSet;
use std::ops::Range;

use minijinja::machinery::ast::{BinOpKind, CallArg, Expr, Stmt};
use minijinja::machinery::{self, Span, Token};

use super::engine::{BOUNDED, ENGINE, TEXT};
use super::{Edit, Fault, NAME, Tokens, syntax_fault};
use crate::definition::limits::{MAX_BLOCKS, MAX_BRACKETS, MAX_BRANCHES, MAX_EXPRESSION_TERMS};

/// Refuses a template that is too long or too deep to compile. The compiler recurses, and its own
/// limit neither covers chains nor fits a thread's stack.
pub(super) fn check_size(tokens: &Tokens) -> Result<(), Fault> {
    let (mut terms, mut brackets, mut blocks, mut branches) = (0, 0_usize, 0_usize, 0);
    for (index, (token, range)) in tokens.iter().enumerate() {
        match token {
            Token::VariableStart => terms = 0,
            Token::BlockStart => {
                (terms, blocks) = (0, blocks.saturating_add_signed(nesting(&tokens[index + 1..])));
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                (terms, brackets) = (terms + 1, brackets + 1);
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                brackets = brackets.saturating_sub(1);
            }
            Token::Ident("elif") => branches += 1,
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => {}
            Token::Comma | Token::Colon | Token::TemplateData(_) => {}
            _ => terms += 1,
        }
        for (count, limit, what) in [
            (terms, MAX_EXPRESSION_TERMS, "names and operators in one expression"),
            (brackets, MAX_BRACKETS, "brackets within each other"),
            (blocks, MAX_BLOCKS, "blocks within each other"),
            (branches, MAX_BRANCHES, "`elif` branches in one template"),
        ] {
            if count > limit {
                return Err((range.clone(), format!("the limit is {limit} {what}")));
            }
        }
    }
    Ok(())
}

/// What one walk over a template's syntax tree finds.
#[derive(Default)]
pub(super) struct Walk {
    /// They wrap what can multiply a value, and the operands of `~`, which must be spelled as JSON.
    pub(super) edits: Vec<Edit>,
    /// Where each variable starts that the template does not set itself. The engine's own list of
    /// these misses the subject of a slice.
    pub(super) free: HashSet<usize>,
    locals: HashSet<String>,
}

pub(super) fn walk(source: &str, tokens: &Tokens) -> Result<Walk, Fault> {
    let tree = machinery::parse(source, NAME, ENGINE.syntax().clone())
        .map_err(|error| syntax_fault(&error))?;
    let mut walk = Walk::default();
    walk.statement(&tree)?;
    // Each `~` closes one call and opens the next.
    let tildes = tokens.iter().filter(|(token, _)| matches!(token, Token::Tilde));
    walk.edits.extend(tildes.map(|(_, range)| (range.clone(), format!(") ~ {TEXT}("))));
    Ok(walk)
}

pub(super) fn range(span: Span) -> Range<usize> {
    span.start_offset as usize..span.end_offset as usize
}

/// Whether the statement that these tokens start opens a block (1), closes one (-1), or neither.
fn nesting(tokens: &Tokens) -> isize {
    let mut statement = tokens.iter().map(|(token, _)| token);
    match statement.next() {
        Some(Token::Ident("else" | "elif")) => 0,
        Some(Token::Ident(word)) if word.starts_with("end") => -1,
        Some(Token::Ident("set")) => {
            let sign = statement
                .find(|token| matches!(token, Token::Assign | Token::Pipe | Token::BlockEnd));
            isize::from(!matches!(sign, Some(Token::Assign)))
        }
        _ => 1,
    }
}

impl Walk {
    fn statement(&mut self, statement: &Stmt) -> Result<(), Fault> {
        match statement {
            Stmt::Template(node) => self.body(&node.children)?,
            Stmt::EmitRaw(_) => {}
            Stmt::EmitExpr(node) => self.expression(&node.expr)?,
            Stmt::IfCond(node) => {
                self.expression(&node.expr)?;
                self.body(&node.true_body)?;
                self.body(&node.false_body)?;
            }
            Stmt::ForLoop(node) => {
                self.expression(&node.iter)?;
                let mut added = self.bind(&node.target);
                added.extend(self.add_local("loop"));
                node.filter_expr.iter().try_for_each(|filter| self.expression(filter))?;
                self.body(&node.body)?;
                self.forget(&added);
                self.body(&node.else_body)?;
            }
            Stmt::WithBlock(node) => {
                let mut added = Vec::new();
                for (target, value) in &node.assignments {
                    self.expression(value)?;
                    added.extend(self.bind(target));
                }
                self.body(&node.body)?;
                self.forget(&added);
            }
            Stmt::Set(node) => {
                self.expression(&node.expr)?;
                self.bind(&node.target);
            }
            Stmt::SetBlock(node) => {
                node.filter.iter().try_for_each(|filter| self.expression(filter))?;
                self.body(&node.body)?;
                self.bind(&node.target);
            }
            Stmt::FilterBlock(node) => {
                self.expression(&node.filter)?;
                self.body(&node.body)?;
            }
            _ => {
                return Err((
                    0..0,
                    "the only statements are `if`, `for`, `set`, `with`, `filter` and `raw`"
                        .to_owned(),
                ));
            }
        }
        Ok(())
    }

    fn body(&mut self, statements: &[Stmt]) -> Result<(), Fault> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    /// Makes the names in an assignment's target local, and returns those that were not before.
    fn bind(&mut self, target: &Expr) -> Vec<String> {
        match target {
            // Hyphens after these two are masked wherever they stand, so they are always checked.
            Expr::Var(variable) if matches!(variable.id, "inputs" | "steps") => Vec::new(),
            Expr::Var(variable) => Vec::from_iter(self.add_local(variable.id)),
            _ => operands(target).into_iter().flat_map(|part| self.bind(part)).collect(),
        }
    }

    fn add_local(&mut self, name: &str) -> Option<String> {
        self.locals.insert(name.to_owned()).then(|| name.to_owned())
    }

    fn forget(&mut self, names: &[String]) {
        for name in names {
            self.locals.remove(name);
        }
    }

    fn expression(&mut self, expression: &Expr) -> Result<(), Fault> {
        let Range { start, end } = range(expression.span());
        if matches!(expression, Expr::Var(variable) if !self.locals.contains(variable.id)) {
            self.free.insert(start);
        }
        let wrapper = match expression {
            // In `set pair = a, b` the span misses the first item.
            Expr::Tuple(node)
                if node.items.first().is_some_and(|first| range(first.span()).end <= start) =>
            {
                return Err((start..end, "put brackets around the whole list".to_owned()));
            }
            Expr::List(_) | Expr::Tuple(_) | Expr::Map(_) => Some(BOUNDED),
            Expr::BinOp(node) => match node.op {
                BinOpKind::Add | BinOpKind::Mul => Some(BOUNDED),
                BinOpKind::Concat => Some(TEXT),
                _ => None,
            },
            _ => None,
        };
        if let Some(function) = wrapper {
            self.insert(start, format!(" {function}("));
        }
        for operand in operands(expression) {
            self.expression(operand)?;
        }
        if wrapper.is_some() {
            self.insert(end, ")".to_owned());
        }
        Ok(())
    }

    fn insert(&mut self, offset: usize, text: String) {
        self.edits.push((offset..offset, text));
    }
}

fn operands<'e, 's>(expression: &'e Expr<'s>) -> Vec<&'e Expr<'s>> {
    let with_arguments = |subject: Option<&'e Expr<'s>>, arguments: &'e [CallArg<'s>]| {
        let arguments = arguments.iter().map(|argument| match argument {
            CallArg::Pos(value)
            | CallArg::Kwarg(_, value)
            | CallArg::PosSplat(value)
            | CallArg::KwargSplat(value) => value,
        });
        subject.into_iter().chain(arguments).collect()
    };
    match expression {
        Expr::Var(_) | Expr::Const(_) => vec![],
        Expr::UnaryOp(node) => vec![&node.expr],
        Expr::GetAttr(node) => vec![&node.expr],
        Expr::GetItem(node) => vec![&node.expr, &node.subscript_expr],
        Expr::BinOp(node) => {
            // A chain such as `a * b / c * d` is wrapped once, or its length would become depth.
            let mut chain = match &node.left {
                Expr::BinOp(left)
                    if level(left.op) == level(node.op)
                        && left.span().start_offset == node.span().start_offset =>
                {
                    operands(&node.left)
                }
                first => vec![first],
            };
            chain.push(&node.right);
            chain
        }
        Expr::Compare(node) => {
            [&node.expr].into_iter().chain(node.ops.iter().map(|next| &next.expr)).collect()
        }
        Expr::Slice(node) => [&node.expr]
            .into_iter()
            .chain(&node.start)
            .chain(&node.stop)
            .chain(&node.step)
            .collect(),
        Expr::IfExpr(node) => {
            [&node.true_expr, &node.test_expr].into_iter().chain(&node.false_expr).collect()
        }
        Expr::Filter(node) => with_arguments(node.expr.as_ref(), &node.args),
        Expr::Test(node) => with_arguments(Some(&node.expr), &node.args),
        Expr::Call(node) => with_arguments(Some(&node.expr), &node.args),
        Expr::List(node) => node.items.iter().collect(),
        Expr::Tuple(node) => node.items.iter().collect(),
        Expr::Map(node) => node.keys.iter().chain(&node.values).collect(),
    }
}

/// Operators that chain with each other share a level. Those that are never wrapped share the last.
fn level(operator: BinOpKind) -> u8 {
    match operator {
        BinOpKind::Mul | BinOpKind::Div | BinOpKind::FloorDiv | BinOpKind::Rem => 0,
        BinOpKind::Concat => 1,
        BinOpKind::Add | BinOpKind::Sub => 2,
        _ => 3,
    }
}
