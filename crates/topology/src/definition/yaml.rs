//! YAML as a tree that remembers where each node was written, and how.
//!
//! The tree is built from the parser's events rather than through serde, for three reasons. A scalar
//! keeps its spelling, so `run: true` and `VERSION: 1.10` stay text. An alias shares its anchor's
//! node and is only counted, so a bomb is refused without being expanded. And a tag is seen:
//! `run: ! grep …` would otherwise lose its `!` in silence.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScanError, Span};
use serde_json::{Number, Value};

use super::limits::{MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_NODES};
use super::problems::quoted;

const QUOTE_THE_TEMPLATE: &str = "a value that starts with `{{` must be put in quotes";

pub(super) struct Node {
    pub(super) span: Range<usize>,
    pub(super) kind: Kind,
    depth: usize,
}

pub(super) enum Kind {
    /// Only a `plain` scalar, one without quotes, can be something other than text.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Rc<Node>>),
    /// Merge keys are resolved, and each key is a scalar that occurs once.
    Map(Vec<Entry>),
}

pub(super) type Entry = (Rc<Node>, Rc<Node>);

/// A byte offset, and what is wrong there.
pub(super) type Fault = (usize, String);

/// The size of a bundle's YAML so far, were its aliases expanded.
#[derive(Clone, Copy, Default)]
pub(super) struct ExpandedSize {
    nodes: usize,
    bytes: usize,
}

impl Node {
    /// A scalar as it was written, less quotes and escapes.
    pub(super) fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Scalar { text, plain: true } if is_null(text))
    }

    pub(super) fn to_json(&self) -> Value {
        match &self.kind {
            Kind::Scalar { text, plain: true } => plain_value(text),
            Kind::Scalar { text, .. } => text.as_str().into(),
            Kind::List(items) => items.iter().map(|item| item.to_json()).collect(),
            Kind::Map(entries) => (entries.iter())
                .map(|(key, value)| (key.text().unwrap_or_default(), value.to_json()))
                .collect(),
        }
    }

    /// The node that a JSON pointer leads to, or the last one on the way.
    pub(super) fn descend(&self, pointer: &str) -> &Node {
        pointer.split('/').skip(1).fold(self, |node, part| {
            let child = match &node.kind {
                Kind::List(items) => part.parse().ok().and_then(|index: usize| items.get(index)),
                Kind::Map(entries) => {
                    entries.iter().find(|(key, _)| key.text() == Some(part)).map(|entry| &entry.1)
                }
                Kind::Scalar { .. } => None,
            };
            child.map_or(node, Rc::as_ref)
        })
    }
}

/// The one document in `source`, if it can be read, and all that is wrong with it.
pub(super) fn parse(source: &str, size: &mut ExpandedSize) -> (Option<Rc<Node>>, Vec<Fault>) {
    let mut builder =
        Builder { size, open: Vec::new(), anchors: HashMap::new(), root: None, faults: Vec::new() };
    match builder.build(source) {
        Ok(root) => (Some(root), builder.faults),
        Err(fault) => {
            builder.faults.push(fault);
            (None, builder.faults)
        }
    }
}

struct Builder<'a> {
    size: &'a mut ExpandedSize,
    open: Vec<OpenNode>,
    anchors: HashMap<usize, (Rc<Node>, ExpandedSize)>,
    root: Option<Rc<Node>>,
    faults: Vec<Fault>,
}

/// A node whose end has not been seen.
struct OpenNode {
    start: usize,
    anchor: Option<usize>,
    size_before: ExpandedSize,
    children: Vec<Rc<Node>>,
}

impl Builder<'_> {
    fn build(&mut self, source: &str) -> Result<Rc<Node>, Fault> {
        if let Some(offset) = source.find('\0') {
            return Err((offset, "a NUL byte; save the file as UTF-8, not as UTF-16".to_owned()));
        }
        for next in Parser::new_from_str(source) {
            let (event, span) = next.map_err(|error| explain(source, &error))?;
            self.take(&event, span)?;
        }
        let empty = || (0, "the file is empty; a workflow needs `steps`".to_owned());
        self.root.take().ok_or_else(empty)
    }

    fn take(&mut self, event: &Event, span: Span) -> Result<(), Fault> {
        let Range { start, end } = span.byte_range().unwrap_or_default();
        let tag = event.tag().map(|tag| tag.core_suffix());
        if tag == Some(None) {
            let at = span.tag_start().and_then(|marker| marker.byte_offset());
            let message = "YAML takes a leading `!` as a tag; put the value in quotes, or in an expression write `not`";
            return Err((at.unwrap_or(start), message.to_owned()));
        }
        match event {
            Event::Scalar { value, style, .. } => {
                // The parser spells a value that was left out as `~`.
                let text = if style.is_omitted() { "" } else { value.as_ref() };
                let plain = style.is_plain() && tag != Some(Some("str"));
                self.begin(event, start, text.len())?;
                self.end(end, |_, _| Ok(Kind::Scalar { text: text.to_owned(), plain }))
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => self.begin(event, start, 0),
            Event::SequenceEnd { .. } => self.end(end, |items, _| Ok(Kind::List(items))),
            Event::MappingEnd { .. } => self.end(end, mapping),
            Event::Alias { anchor_id, .. } => {
                let inside = || (start, "this alias is inside its own anchor".to_owned());
                let (node, size) = self.anchors.get(anchor_id).cloned().ok_or_else(inside)?;
                self.add_size(size, start)?;
                self.attach(node, start)
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, event: &Event, start: usize, bytes: usize) -> Result<(), Fault> {
        let (anchor, size_before) = (event.anchor_id(), *self.size);
        self.open.push(OpenNode { start, anchor, size_before, children: Vec::new() });
        self.add_size(ExpandedSize { nodes: 1, bytes }, start)
    }

    fn end(
        &mut self,
        end: usize,
        kind: impl FnOnce(Vec<Rc<Node>>, &mut Vec<Fault>) -> Result<Kind, Fault>,
    ) -> Result<(), Fault> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let depth = open.children.iter().map(|child| child.depth + 1).max().unwrap_or(0);
        let kind = kind(open.children, &mut self.faults)?;
        let node = Rc::new(Node { span: open.start..end, kind, depth });
        if let Some(anchor) = open.anchor {
            let nodes = self.size.nodes - open.size_before.nodes;
            let bytes = self.size.bytes - open.size_before.bytes;
            self.anchors.insert(anchor, (Rc::clone(&node), ExpandedSize { nodes, bytes }));
        }
        self.attach(node, open.start)
    }

    fn attach(&mut self, node: Rc<Node>, at: usize) -> Result<(), Fault> {
        if self.open.len() + node.depth > MAX_DEPTH {
            return Err((
                at,
                format!("lists and mappings nest deeper than the limit of {MAX_DEPTH}"),
            ));
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if node.is_null() => {}
            None if self.root.is_none() => self.root = Some(node),
            None => {
                return Err((at, "a second YAML document; a file holds one workflow".to_owned()));
            }
        }
        Ok(())
    }

    fn add_size(&mut self, more: ExpandedSize, at: usize) -> Result<(), Fault> {
        self.size.nodes += more.nodes;
        self.size.bytes += more.bytes;
        let limit = match *self.size {
            ExpandedSize { nodes, .. } if nodes > MAX_NODES => {
                format!("{} million nodes", MAX_NODES / 1_000_000)
            }
            ExpandedSize { bytes, .. } if bytes > MAX_EXPANDED_BYTES => {
                format!("{} MiB", MAX_EXPANDED_BYTES >> 20)
            }
            _ => return Ok(()),
        };
        Err((at, format!("with its aliases expanded, the workflow passes the limit of {limit}")))
    }
}

/// Pairs up keys and values. A mapping's own keys win over merged ones, and earlier merges over later.
fn mapping(children: Vec<Rc<Node>>, faults: &mut Vec<Fault>) -> Result<Kind, Fault> {
    let mut entries = Vec::new();
    let mut merges = Vec::new();
    let mut seen = HashSet::new();
    for [key, value] in children.as_chunks().0 {
        match (&key.kind, &value.kind) {
            (Kind::Scalar { text, plain: true }, Kind::List(maps)) if text == "<<" => {
                merges.extend(maps)
            }
            (Kind::Scalar { text, plain: true }, _) if text == "<<" => merges.push(value),
            (Kind::Scalar { text, .. }, _) if seen.insert(text.as_str()) => {
                entries.push((Rc::clone(key), Rc::clone(value)));
            }
            (Kind::Scalar { text, .. }, _) => {
                faults.push((key.span.start, format!("duplicate key {}", quoted(text))))
            }
            (Kind::Map(_), _) => {
                return Err((key.span.start.saturating_sub(1), QUOTE_THE_TEMPLATE.to_owned()));
            }
            (Kind::List(_), _) => {
                return Err((key.span.start, "a list cannot be a key".to_owned()));
            }
        }
    }
    for merge in merges {
        let Kind::Map(merged) = &merge.kind else {
            return Err((merge.span.start, "`<<` merges only mappings".to_owned()));
        };
        let unseen = merged.iter().filter(|(key, _)| seen.insert(key.text().unwrap_or_default()));
        entries.extend(unseen.cloned());
    }
    Ok(Kind::Map(entries))
}

fn explain(source: &str, error: &ScanError) -> Fault {
    let offset = error.marker().byte_offset().unwrap_or(0);
    let line = source.lines().nth(error.marker().line().saturating_sub(1)).unwrap_or_default();
    let value = line.split_once(": ").map_or("", |(_, value)| value.trim_start());
    // The parser may stumble only on the line after.
    let lines = (1..).zip(source.lines()).take(error.marker().line());
    let pasted = lines.filter(|(_, line)| {
        line.contains(":\u{a0}") || line.trim_start_matches(' ').starts_with('\u{a0}')
    });
    let advice = if let Some((number, _)) = pasted.last() {
        format!("; line {number} has a no-break space where a plain one belongs")
    } else if value.starts_with("{{") {
        format!("; {QUOTE_THE_TEMPLATE}")
    } else if value.contains(": ") || value.starts_with(['"', '\'', '[', '*', '@', '`', '%']) {
        "; if the value is meant as text, put all of it in quotes or in a `|` block".to_owned()
    } else {
        String::new()
    };
    (offset, format!("bad YAML: {}{advice}", error.info()))
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// YAML 1.2's reading of an unquoted scalar, in which `no` and `on` are text. So is a number that
/// JSON cannot hold.
fn plain_value(text: &str) -> Value {
    let radix = |prefix, radix| u64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
    match text {
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ if is_null(text) => Value::Null,
        _ => (text.parse().ok().and_then(Number::from_i128))
            .or_else(|| radix("0x", 16).or(radix("0o", 8)).map(Number::from))
            .or_else(|| {
                text.parse()
                    .ok()
                    .filter(|_| text.contains(['.', 'e', 'E']))
                    .and_then(Number::from_f64)
            })
            .map_or_else(|| text.into(), Value::Number),
    }
}
