//! The scanner for JSON lines.
//!
//! Between two values a log repeats the same few bytes on every line, such as `","status":`. The scanner parses each such
//! stretch once, remembers it as an edge between two nodes, which are places in the record, and afterwards
//! only compares bytes. It also remembers which edge followed which, so its first guess is nearly always right.

use std::collections::HashMap;
use std::ops::Range;

use super::lockstep::{DASH, Lockstep, NULL};
use super::values::{Values, is_missing, undo_backslashes};
use crate::format::binding::FieldSlot;
use crate::format::keys::Keys;
use crate::input::bytes::{Literal, Needles, closing_quote, find};
use crate::model::tally::Skip;

pub const MAX_DEPTH: usize = 32;
pub const MAX_FIELDS: usize = 4096;
/// Records whose keys never repeat must fill neither memory nor any one node with edges.
const MAX_EDGES: usize = 16_384;
const MAX_EDGES_OF_NODE: usize = 32;

/// The bytes that end a value without quotes: a number, `true`, `false` or `null`.
const AFTER_BARE: [u8; 5] = *b",}] \"";
const STRING_END: Needles = Needles::new(b'"', b'\\');

#[derive(Default)]
pub struct JsonScanner {
    nodes: Vec<JsonNode>,
    /// The first edge stands for the start of a line.
    edges: Vec<JsonEdge>,
    /// Finds a node by its path, and by whether its value is a string.
    index: HashMap<(Vec<PathSegment>, bool), u32>,
}

/// The end of a value, or the start of the line.
#[derive(Default)]
struct JsonNode {
    edges: Vec<u32>,
    path: Vec<PathSegment>,
    in_string: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum PathSegment {
    Key(String),
    /// Items past the second share one node.
    Item(u8),
}

/// The fixed text from the end of one value to the start of the next.
struct JsonEdge {
    literal: Literal,
    leads_to: EdgeTarget,
    node: u32,
    /// The edge that followed it last time.
    usually_then: u32,
    slot: FieldSlot,
    /// The format's marks that the next value's path shows, a bit each.
    marks: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EdgeTarget {
    String,
    Bare,
    End,
    /// Nothing leads to the start of a line.
    Start,
}

impl JsonEdge {
    #[inline(always)]
    fn is_at(&self, text: &[u8], at: usize, end: usize) -> bool {
        let after = at + self.literal.bytes.len();
        self.literal.is_at(text, at, end)
            && match self.leads_to {
                EdgeTarget::String => true,
                EdgeTarget::Bare => after < end && starts_bare_value(text[after]),
                EdgeTarget::End => after == end,
                EdgeTarget::Start => false,
            }
    }
}

#[inline(always)]
fn starts_bare_value(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'-' | b't' | b'f' | b'n')
}

impl JsonScanner {
    #[inline(never)]
    pub fn scan(&mut self, keys: &Keys, text: &[u8], line: Range<usize>, values: &mut Values) -> Result<(), Skip> {
        if self.edges.is_empty() || self.edges.len() > MAX_EDGES {
            self.start_over();
        }
        values.clear();
        let mut at = line.start;
        let end = line.end;
        let mut previous = 0;
        let mut guess = self.edges[0].usually_then as usize;
        for _ in 0..=MAX_FIELDS {
            if !self.edges[guess].is_at(text, at, end) {
                guess = self.find_edge(keys, previous, text, at..end)?;
            }
            let edge = &self.edges[guess];
            let start = at + edge.literal.bytes.len();
            let stop = match edge.leads_to {
                EdgeTarget::String => match STRING_END.find(text, start, end) {
                    Some((stop, first)) if stop < end && text[stop] == b'"' => {
                        values.set(edge.slot, start..stop, is_missing(stop - start, first));
                        stop
                    }
                    _ => scan_escaped(edge.slot, text, start..end, values),
                },
                EdgeTarget::Bare => {
                    let stop = find(text, start, end, AFTER_BARE);
                    values.set(edge.slot, start..stop, text[start] == b'n');
                    stop
                }
                EdgeTarget::End | EdgeTarget::Start => return Ok(()),
            };
            values.marks |= edge.marks;
            at = stop;
            previous = guess;
            guess = edge.usually_then as usize;
        }
        Err(Skip::TooManyFields)
    }

    /// Scans a batch whose lines have the keys of the one that [`Self::scan`] saw last. Says whether it could.
    pub fn scan_all(&self, keys: &Keys, mut lines: Lockstep<'_>) -> bool {
        let mut edge = &self.edges[0];
        let mut marks = 0;
        // The loop is bounded, since the edges of a long array lead in a circle.
        for _ in 0..self.edges.len() {
            edge = &self.edges[edge.usually_then as usize];
            lines.expect(&edge.literal.bytes);
            match edge.leads_to {
                EdgeTarget::String => {
                    lines.seek([b'"', b'\\']);
                    lines.store(edge.slot, DASH);
                }
                EdgeTarget::Bare => {
                    lines.seek(AFTER_BARE);
                    lines.require(|text, start, _| text.get(start).copied().is_some_and(starts_bare_value));
                    lines.store(edge.slot, NULL);
                }
                EdgeTarget::End => {
                    lines.finish(&[]);
                    return marks == keys.all_marks();
                }
                EdgeTarget::Start => break,
            }
            marks |= edge.marks;
        }
        false
    }

    #[cold]
    fn start_over(&mut self) {
        let start = JsonEdge {
            literal: Literal::default(),
            leads_to: EdgeTarget::Start,
            node: 0,
            usually_then: 0,
            slot: None.into(),
            marks: 0,
        };
        *self = Self { nodes: vec![JsonNode::default()], edges: vec![start], index: HashMap::new() };
    }

    /// The edge at the start of `text[rest]`, which becomes the guess after `previous`.
    #[inline(never)]
    fn find_edge(&mut self, keys: &Keys, previous: usize, text: &[u8], rest: Range<usize>) -> Result<usize, Skip> {
        let node = self.edges[previous].node as usize;
        let known = self.nodes[node]
            .edges
            .iter()
            .copied()
            .find(|&edge| self.edges[edge as usize].is_at(text, rest.start, rest.end));
        let edge = match known {
            Some(edge) => edge,
            None => self.learn(keys, node, &text[rest])?,
        };
        self.edges[previous].usually_then = edge;
        Ok(edge as usize)
    }

    #[cold]
    fn learn(&mut self, keys: &Keys, from: usize, rest: &[u8]) -> Result<u32, Skip> {
        let mut path = self.nodes[from].path.clone();
        let (length, leads_to) = walk_to_value(rest, self.nodes[from].in_string, from == 0, &mut path)?;
        let segments: Vec<&str> = path
            .iter()
            .map(|frame| match frame {
                PathSegment::Key(key) => key.as_str(),
                PathSegment::Item(index) => ["0", "1", "*"][usize::from(*index)],
            })
            .collect();
        let (target, marks) = keys.resolve(&segments);
        let in_string = leads_to == EdgeTarget::String;
        let node = *self.index.entry((path.clone(), in_string)).or_insert_with(|| {
            self.nodes.push(JsonNode { edges: Vec::new(), path, in_string });
            self.nodes.len() as u32 - 1
        });
        let edge = self.edges.len() as u32;
        self.edges.push(JsonEdge {
            literal: Literal::new(&rest[..length]),
            leads_to,
            node,
            usually_then: 0,
            slot: target.into(),
            marks,
        });
        self.nodes[from].edges.truncate(MAX_EDGES_OF_NODE - 1);
        self.nodes[from].edges.push(edge);
        Ok(edge)
    }
}

#[inline(never)]
fn scan_escaped(slot: FieldSlot, text: &[u8], rest: Range<usize>, values: &mut Values) -> usize {
    let (stop, escaped) = closing_quote(text, rest.start, rest.end);
    values.set_with_escapes(slot, text, rest.start..stop, escaped);
    stop
}

/// Parses the punctuation and keys up to the next scalar, and moves `path` there. Returns the bytes used.
fn walk_to_value(
    text: &[u8],
    in_string: bool,
    at_start: bool,
    path: &mut Vec<PathSegment>,
) -> Result<(usize, EdgeTarget), Skip> {
    #[derive(PartialEq)]
    enum NextToken {
        Value,
        Key,
        Colon,
        Separator,
    }
    if in_string && text.first() != Some(&b'"') {
        return Err(Skip::Malformed);
    }
    let mut at = usize::from(in_string);
    let mut may_close = !at_start;
    let mut expect = if at_start { NextToken::Value } else { NextToken::Separator };
    while let Some(&byte) = text.get(at) {
        at += 1;
        if byte.is_ascii_whitespace() {
            continue;
        }
        expect = match (expect, byte, path.last_mut()) {
            (_, b'}', Some(PathSegment::Key(_))) | (_, b']', Some(PathSegment::Item(_))) if may_close => {
                path.pop();
                NextToken::Separator
            }
            (NextToken::Separator, b',', Some(PathSegment::Key(_))) => NextToken::Key,
            (NextToken::Separator, b',', Some(PathSegment::Item(index))) => {
                *index = (*index + 1).min(2);
                NextToken::Value
            }
            (NextToken::Key, b'"', Some(PathSegment::Key(key))) => {
                let (stop, _) = closing_quote(text, at, text.len());
                let mut name = Vec::new();
                undo_backslashes(&text[at..stop], &mut name);
                *key = String::from_utf8_lossy(&name).into_owned();
                at = stop + 1;
                NextToken::Colon
            }
            (NextToken::Colon, b':', _) => NextToken::Value,
            (NextToken::Value, b'{', _) => {
                path.push(PathSegment::Key(String::new()));
                NextToken::Key
            }
            (NextToken::Value, b'[', _) => {
                path.push(PathSegment::Item(0));
                NextToken::Value
            }
            (NextToken::Value, b'"', Some(_)) => return Ok((at, EdgeTarget::String)),
            (NextToken::Value, _, Some(_)) if starts_bare_value(byte) => return Ok((at - 1, EdgeTarget::Bare)),
            _ => return Err(Skip::Malformed),
        };
        may_close = expect == NextToken::Separator || matches!(byte, b'{' | b'[');
        if path.len() > MAX_DEPTH {
            return Err(Skip::TooDeep);
        }
    }
    if path.is_empty() && expect == NextToken::Separator { Ok((at, EdgeTarget::End)) } else { Err(Skip::Malformed) }
}
